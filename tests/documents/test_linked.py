"""A project's files stay current."""

from threading import Event

import pytest

from tokenglass.documents.linked import LinkedFiles
from tokenglass.documents.reading import Reader

QUIET = lambda progress: None, Event()


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "drive" / "plans").mkdir(parents=True)
    for name in "abc":
        (folder / f"{name}.txt").write_text(name)
    return folder


@pytest.fixture
def reads(monkeypatch):
    names, read_file = [], Reader.read_file
    monkeypatch.setattr(
        Reader,
        "read_file",
        lambda self, file, name: names.append(name) or read_file(self, file, name),
    )
    return names


def texts(linked):
    return {each.name: each.text for each in linked.documents}


def test_only_what_has_changed_is_read_again_even_after_a_restart(folder, reads):
    saved = []
    files = LinkedFiles([str(folder)], [], saved.append)
    (folder / "bad.docx").write_bytes(b"PK\x03\x04")
    for _ in range(2):
        assert "plans/bad.docx is damaged" in files.refresh(*QUIET).problems[0]
    assert len(reads) == 4 and len(saved) == 1
    reads.clear()
    (folder / "bad.docx").unlink()
    (folder / "a.txt").write_text("new")
    (folder / "b.txt").rename(folder / "moved.txt")
    linked = LinkedFiles([str(folder)], saved[-1]).refresh(*QUIET)
    assert texts(linked) == {"plans/a.txt": "new", "plans/c.txt": "c", "plans/moved.txt": "b"}
    assert reads == ["plans/a.txt", "plans/moved.txt"] and not linked.problems


def test_a_missing_drive_is_said_to_be_missing_and_is_not_forgotten(folder, reads):
    files = LinkedFiles([str(folder)], [])
    before = files.refresh(*QUIET)
    away = folder.parent.rename(folder.parent.with_name("away"))
    gone = files.refresh(*QUIET)
    assert not gone.documents and gone.missing[0].startswith("plans is missing.")
    away.rename(folder.parent)
    assert files.refresh(*QUIET) == before and len(reads) == 3
