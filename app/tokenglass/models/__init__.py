"""Finding, checking and downloading model files."""
