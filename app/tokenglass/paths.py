"""Where a user's files live."""

import os
from pathlib import Path

import platformdirs


def home_folder() -> Path:
    """Chats and preferences."""
    chosen = os.environ.get("TOKENGLASS_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("tokenglass", False)


def cache_folder() -> Path:
    """Prepared weights and compiled kernels: all of it can be made again."""
    chosen = os.environ.get("TOKENGLASS_CACHE")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("tokenglass", False)
    )
