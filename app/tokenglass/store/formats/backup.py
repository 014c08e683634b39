"""An automatic backup, or any other copy of the chat database. Its traces are not read."""

from collections.abc import Iterator
from pathlib import Path

from tokenglass.core.errors import TokenglassError
from tokenglass.store.records import Assistant, Chat
from tokenglass.store.rows import assistant_from_row, chat_from_rows
from tokenglass.store.salvage import close_gaps, read_salvage
from tokenglass.store.schema import refuse_newer


def read(file: Path) -> Iterator[tuple[Chat | Assistant, float]]:
    """Yield each assistant and chat, with the share of the file that has been read."""
    try:
        refuse_newer(file)
        found = read_salvage(file)
    except OSError as error:
        raise TokenglassError(f"{file} can't be read: {error.strerror}.") from error
    for row in found.rows["assistants"].values():
        yield assistant_from_row(row, found.read_file), 0
    groups = list(found.by_chat())
    for done, (chat, messages) in enumerate(groups, start=1):
        close_gaps(chat, messages)
        if messages:
            yield chat_from_rows(chat, messages, found.read_file), done / len(groups)
