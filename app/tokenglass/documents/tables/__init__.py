"""Answers questions about tables by a query over all of their rows."""
