"""Prompt building, prefill, decode, sampling and the KV cache. No Qt."""
