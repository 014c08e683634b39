"""Fetches a model into the Hugging Face cache. Its own client can't resume in a later run."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event as CancelFlag
from time import monotonic
from typing import TypeVar

from filelock import FileLock, Timeout
from huggingface_hub.errors import HfHubHTTPError

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.units import format_bytes
from tokenglass.models.catalogue import entry_named
from tokenglass.models.hub import RemoteFile, explained, look_up, opened, wait_asked_for
from tokenglass.models.hub_cache import HubName, cache_root
from tokenglass.models.unfinished import NAME_FILE, begun_bytes, staging_folder

HASHED_AT_A_TIME = 32 * 2**20
TRIES = 3  # in a row that bring nothing new
MOST_WAITS = 30  # for a server that says it is busy
REPORT_EVERY_S = 0.2
SPEED_OVER_S = 5

T = TypeVar("T")


class Meter:
    def __init__(self, total: int, report: ProgressCallback) -> None:
        self._total = total
        self._report = report
        self._marks: list[tuple[float, int]] = []
        self.earlier = 0  # bytes of the files before this one

    def show(self, count: int) -> None:
        now = monotonic()
        done = self.earlier + count
        if self._marks and now - self._marks[-1][0] < REPORT_EVERY_S and done < self._total:
            return
        self._marks = [*(mark for mark in self._marks if now - mark[0] < SPEED_OVER_S), (now, done)]
        then, before = self._marks[0]
        speed = max(done - before, 0) / (now - then) if now > then else 0
        self._report(LoadProgress("Downloading", done, self._total, in_bytes=True, bytes_s=speed))


def download_model(name: HubName, report: ProgressCallback, cancel: CancelFlag) -> Path:
    """Download a model, and the drafter that the catalogue names for it.

    Cancelling keeps what has arrived, and a later call goes on from there.
    """
    entry = entry_named(str(name))
    if entry and entry.drafter and not (drafter := HubName.parse(entry.drafter)).cached():
        later = entry.gguf_bytes if name.file else entry.download_bytes
        with suppress(ModelError):  # the model runs without it
            _download(drafter, report, cancel, later)
    return _download(name, report, cancel)


def _download(name: HubName, report: ProgressCallback, cancel: CancelFlag, later: int = 0) -> Path:
    """`later` is the size of a download that will follow, which the progress counts too."""
    report(LoadProgress(f"Looking up {name}"))
    with explained(name):
        repository = _patiently(partial(look_up, name.repository), report, cancel)
        files = _patiently(partial(repository.needed, name.file), report, cancel)
        snapshot = name.folder / "snapshots" / repository.commit
        staging = staging_folder(name)
        blobs = name.folder / "blobs"
        with _alone(name, report, cancel):
            lacking = [
                file
                for file in files
                if not _is_here(file, blobs / file.digest, snapshot / file.name)
            ]
            total = sum(file.size for file in lacking)
            _check_room(name, total - begun_bytes(name))
            staging.mkdir(parents=True, exist_ok=True)
            (staging / NAME_FILE).write_text(str(name), encoding="utf-8")
            meter = Meter(total + later, report)
            for file in lacking:
                fetch = partial(_fetch, file, staging / file.digest, meter.show, cancel)
                _patiently(fetch, report, cancel)
                _verify(file, staging / file.digest, report, cancel)
                meter.earlier += file.size
            meter.show(0)
            blobs.mkdir(exist_ok=True)
            for digest in {file.digest for file in lacking}:
                (staging / digest).replace(blobs / digest)
            last = {file.digest: file for file in files}
            for file in files:
                _link(blobs / file.digest, snapshot / file.name, last[file.digest] is file)
            (name.folder / "refs").mkdir(exist_ok=True)
            (name.folder / "refs" / "main").write_text(repository.commit)
            shutil.rmtree(staging)
    return snapshot / name.file


def _patiently(ask: Callable[[], T], report: ProgressCallback, cancel: CancelFlag) -> T:
    """Ask again whenever the server says that it is busy, after the wait that it asks for."""
    for _ in range(MOST_WAITS):
        try:
            return ask()
        except HfHubHTTPError as error:
            if (seconds := wait_asked_for(error)) is None:
                raise
        report(LoadProgress("Waiting for Hugging Face, which is busy"))
        if cancel.wait(seconds):
            raise Cancelled
    return ask()


@contextmanager
def _alone(name: HubName, report: ProgressCallback, cancel: CancelFlag) -> Iterator[None]:
    lock = FileLock(
        cache_root() / ".locks" / name.folder.name / f"{staging_folder(name).name}.lock"
    )
    while True:
        if cancel.is_set():
            raise Cancelled
        with suppress(Timeout):
            lock.acquire(timeout=0.2)
            break
        report(LoadProgress("Waiting for another download of this model"))
    try:
        yield
    finally:
        lock.release()


def _is_here(file: RemoteFile, *places: Path) -> bool:
    return any(place.is_file() and place.stat().st_size == file.size for place in places)


def _check_room(name: HubName, needed: int) -> None:
    if needed > (free := shutil.disk_usage(cache_root()).free):
        raise ModelError(
            f"{name} needs {format_bytes(needed)} of disk, and {cache_root()} has "
            f"{format_bytes(free)} free. Make room and try again."
        )


def _fetch(file: RemoteFile, begun: Path, show: Callable[[int], None], cancel: CancelFlag) -> None:
    fruitless, cause = 0, "the server sent too little"
    with begun.open("ab") as stream:
        while (start := stream.tell()) < file.size:
            if fruitless == TRIES:
                raise ModelError(
                    f"The download of {file.name} broke off: {cause}. "
                    "Try again: it goes on from here."
                )
            show(start)
            if cancel.wait(0.3 * fruitless):
                raise Cancelled
            try:
                with opened(file.url, start) as response:
                    if response.status_code == 200:
                        stream.truncate(stream.seek(0))
                    for piece in response.iter_bytes():
                        stream.write(piece)
                        show(min(stream.tell(), file.size))
                        if cancel.is_set():
                            raise Cancelled
                        if stream.tell() > file.size:
                            break
            except HfHubHTTPError as error:
                if error.response.status_code < 500:
                    raise
                cause = f"the server answered {error.response.status_code}"
            except (Cancelled, OSError):
                raise
            except Exception as error:  # the HTTP library has its own kinds
                cause = first_line(error)
            fruitless = 0 if stream.tell() > start else fruitless + 1


def _verify(file: RemoteFile, begun: Path, report: ProgressCallback, cancel: CancelFlag) -> None:
    is_git = len(file.digest) == 40
    digest = hashlib.sha1(b"blob %d\0" % file.size) if is_git else hashlib.sha256()
    with begun.open("rb") as stream:
        while piece := stream.read(HASHED_AT_A_TIME):
            if cancel.is_set():
                raise Cancelled
            if file.size > len(piece):
                report(LoadProgress(f"Verifying {file.name}", stream.tell(), file.size))
            digest.update(piece)
    can_tell = len(file.digest) == 2 * digest.digest_size
    if not _is_here(file, begun) or (can_tell and digest.hexdigest() != file.digest):
        begun.unlink()
        raise ModelError(f"{file.name} arrived damaged, and was thrown away. Try again.")


def _link(blob: Path, link: Path, is_last: bool) -> None:
    """`is_last` says that no other file has this content, so that the blob may be moved."""
    link.parent.mkdir(parents=True, exist_ok=True)
    if blob.exists():
        link.unlink(missing_ok=True)
        with suppress(OSError):  # Windows allows links only to some users
            link.symlink_to(os.path.relpath(blob, link.parent))
        if not link.exists():
            (shutil.move if is_last else shutil.copyfile)(blob, link)
