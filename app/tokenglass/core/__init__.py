"""Requests, events, settings and errors that every layer shares. Standard library only."""
