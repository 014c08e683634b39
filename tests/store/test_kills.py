import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_kills_lose_no_saved_message_and_bring_no_deleted_one_back(tmp_path):
    command = [sys.executable, "-m", "tests.support.kills", str(tmp_path), "2"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0 and ended.stdout.startswith("20 kills"), ended.stderr
