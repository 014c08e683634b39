"""The views that show what the model did: tokens, the cache and beams."""
