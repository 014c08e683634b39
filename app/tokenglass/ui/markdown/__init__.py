"""Streams Markdown into a text document, without passing through HTML."""
