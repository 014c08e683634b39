"""Tokenglass: chat with a language model on your own machine, and watch it work."""

__version__ = "0.3.0"
