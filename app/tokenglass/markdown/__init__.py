"""Markdown as the window reads it, without Qt. Exports read it in the same way."""
