"""The Python sandbox, and the tools for a project's files."""

import json
import os
import sys
import time
from contextlib import closing
from datetime import date
from threading import Event

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import ToolCall
from tokenglass.documents.linked import LinkedFiles
from tokenglass.tools import python_sandbox
from tokenglass.tools.file_changes import plan_edit, undo
from tokenglass.tools.project_files import ProjectFiles
from tokenglass.tools.source import ToolError
from tokenglass.tools.toolbox import Toolbox, entries_of


def run(source, tool, /, **arguments):
    with closing(Toolbox()) as box:
        return box.run(
            entries_of([source])[tool], ToolCall("1", tool, json.dumps(arguments)), Event()
        )


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("1234 * 5678", "7006652"),
        ("from decimal import Decimal\nprint(Decimal('0.1') * 3)\n'é'.upper()", "0.3\nÉ"),
        ("from datetime import date\n(date(2024, 3, 1) - date(2024, 2, 1)).days", "29"),
        ("import time; time.sleep(999); x = 1", "The code printed nothing. Print the result."),
    ],
)
def test_python_computes(code, text):
    assert run(python_sandbox.Python(), "run_python", code=code).text == text


def test_python_knows_the_users_date():
    before = date.today()
    told = python_sandbox.run_python("import datetime; datetime.date.today()")
    assert told in (str(before), str(date.today()))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (f"open({__file__!r}).read()", "PermissionError"),
        ("import socket", "No module named"),
        ("import os; os.environ", "not supported"),
        ("while True: pass", "time limit"),
        ("[0] * 10**10", "memory limit"),
        ("while True: print('x' * 999_999)", "(?i)memory"),
        ("print(1)\n1 / 0", "(?s)^1\n.*line 2.*ZeroDivisionError"),
        ("1 +", "SyntaxError"),
    ],
)
def test_python_stays_within_its_limits(code, cause, monkeypatch):
    monkeypatch.setattr(python_sandbox, "MOST_SECONDS", 1)
    with pytest.raises(ToolError, match=cause):
        python_sandbox.run_python(code)


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "a.py").write_bytes("\ufeffprice = 1\r\nname = 'é'\r\nprice2 = 1\r\n".encode())
    (folder / "long.txt").write_text("".join(f"line {n}\n" for n in range(1, 300)))
    (folder / ".env").write_text("hidden")
    (tmp_path / "outside.txt").write_text("hidden")
    linked = LinkedFiles([str(folder)], [])
    return ProjectFiles(linked.links, lambda: linked.refresh(bool, Event()).documents)


def test_files_are_listed_searched_and_read(files):
    assert run(files, "list_files").text == "work/a.py\nwork/long.txt"
    assert run(files, "search_files", text="NAME").text == "work/a.py:2: name = 'é'"
    assert run(files, "search_files", text="line").text.endswith("[More lines have it.]")
    assert run(files, "read_file", name="long.txt").text.startswith("[Lines 1 to 200 of 300.")
    assert run(files, "read_file", name="work/long.txt", first_line=299).text == "line 299\n"


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_no_name_or_link_leads_out_of_the_project(files, tmp_path):
    (tmp_path / "work" / "link.txt").symlink_to(outside := tmp_path / "outside.txt")
    (tmp_path / "work" / "up").symlink_to(tmp_path)
    for name in (str(outside), "../outside.txt", "link.txt", "up/outside.txt", ".env"):
        for tool in ("read_file", "edit_file"):
            assert run(files, tool, name=name, old_text="hidden", new_text="x").outcome == "failed"
    assert "No line" in run(files, "search_files", text="hidden").text
    change = run(files, "edit_file", name="a.py", old_text="name", new_text="hidden").change
    os.replace(tmp_path / "work" / "link.txt", tmp_path / "work" / "a.py")  # noqa: PTH105
    with pytest.raises(ToolError, match="link"):
        undo(change)
    assert outside.read_text() == "hidden"


def test_an_edit_is_shown_keeps_the_files_form_and_is_undone(files, tmp_path):
    file = tmp_path / "work" / "a.py"
    file.chmod(0o755)
    before, mode = file.read_bytes(), file.stat().st_mode
    edit = {"name": "a.py", "old_text": "= 1\nname", "new_text": "= 2\nname"}
    assert "price = 2\n name" in files.preview("edit_file", edit) and file.read_bytes() == before
    change = run(files, "edit_file", **edit).change
    assert (file.read_bytes(), file.stat().st_mode) == (before.replace(b"1", b"2", 1), mode)
    assert "more than once" in run(files, "edit_file", **edit | {"old_text": "price"}).text
    assert "doesn't have" in run(files, "edit_file", **edit).text
    file.write_bytes(file.read_bytes() + b"mine")
    undo(change)
    assert file.read_bytes() == before + b"mine"
    with pytest.raises(ToolError, match="changed again"):
        undo(change)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(*[st.text("a\n", max_size=90)] * 3)
def test_any_edit_is_undone_exactly(tmp_path, lead, tail, new):
    (file := tmp_path.resolve() / "a.txt").write_bytes(before := f"{lead}X{tail}".encode())
    change = plan_edit(file, "X", new).apply()
    assert file.read_bytes().decode() == lead + new + tail
    undo(change)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\r\nb\r\nc", "\nb", "\nx\ny", b"a\r\nx\r\ny\r\nc"),
        (b"a\r\nb\nc\n", "a\nb\nc", "z", b"z\n"),
        (b"a\r\nb\nc", "c", "c\nd", b"a\r\nb\nc\nd"),
    ],
)
def test_line_endings_are_kept_also_where_they_are_mixed(tmp_path, text, old, new, result):
    (file := tmp_path.resolve() / "a.txt").write_bytes(text)
    change = plan_edit(file, old, new).apply()
    assert file.read_bytes() == result
    undo(change)
    assert file.read_bytes() == text


def test_a_change_in_a_long_line_can_be_seen(tmp_path):
    (file := tmp_path.resolve() / "a.json").write_text("1," * 99_999 + "old" + ",2" * 99_999)
    shown = plan_edit(file, "old", "new").difference()
    assert "1,old,2" in shown and "1,new,2" in shown and len(shown) < 1000


def test_an_edit_that_is_stopped_early_changes_nothing(files, tmp_path, monkeypatch):
    documents, stop, stopped = files._current(), Event(), Event()
    monkeypatch.setattr(files, "_current", lambda: stop.set() or (stopped.wait(9) and documents))
    edit = json.dumps({"name": "a.py", "old_text": "name", "new_text": "x"})
    with closing(Toolbox()) as box:
        with pytest.raises(Cancelled):
            box.run(entries_of([files])["edit_file"], ToolCall("1", "edit_file", edit), stop)
        stopped.set()
        time.sleep(0.3)
    assert b"name" in (tmp_path / "work" / "a.py").read_bytes()
