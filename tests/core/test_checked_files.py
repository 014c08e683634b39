"""Files with a checksum, in the cache and in the installer."""

import os

from tokenglass.core.cache_files import read_checked, write_checked
from tokenglass.core.paths import cache_folder


def test_reading_marks_a_file_as_used_only_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "cache"))
    cached, shipped = cache_folder() / "a", tmp_path / "installed" / "a"
    for file in (cached, shipped):
        write_checked(file, b"code")
        os.utime(file, (1, 1))
        assert read_checked(file) == b"code"
    assert cached.stat().st_mtime > 1 == shipped.stat().st_mtime
