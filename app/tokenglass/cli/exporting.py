"""Write out all chats, or one."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from threading import Event as CancelFlag
from typing import TYPE_CHECKING

from tokenglass.cli.terminal import as_text, say
from tokenglass.core.errors import TokenglassError
from tokenglass.core.paths import home_folder

if TYPE_CHECKING:
    from tokenglass.store.database import ChatStore


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        choices=("json", "markdown", "html", "pdf"),
        help="json, unless PATH ends in .md, .html or .pdf",
    )
    add("--output", type=Path, metavar="PATH", help="a file, instead of standard output")
    add("--chat", metavar="TITLE", help="only the chat with this title or id")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from tokenglass.store.database import open_for_reading
    from tokenglass.store.export_file import write_whole
    from tokenglass.store.exporting import format_for
    from tokenglass.store.upkeep import check

    kind = arguments.format or format_for(arguments.output or Path())
    if kind == "pdf" and not arguments.output and sys.stdout.isatty():
        raise TokenglassError("A PDF can't be shown in a terminal. Name a file with --output.")
    with open_for_reading(home_folder()) as store:
        check(store, CancelFlag())
        chats = sorted(store.summaries(), key=lambda chat: -chat.updated)
        if arguments.chat is not None:
            chats = [chat for chat in chats if arguments.chat in (chat.id, chat.title)]
            if not chats:
                raise TokenglassError(f"No chat has the title or id {arguments.chat!r}.")
        pieces = _pieces(store, [chat.id for chat in chats], kind)
        if arguments.output:
            write_whole(arguments.output, pieces, home_folder())
        else:
            for piece in pieces:
                if isinstance(piece, bytes):
                    sys.stdout.buffer.write(piece)
                else:
                    sys.stdout.write(as_text(piece, sys.stdout))
    for notice in store.notices:
        say(notice, sys.stderr)
    return 0


def _pieces(store: "ChatStore", chat_ids: list[str], kind: str) -> Iterable[str | bytes]:
    from tokenglass.store.exporting import exported, stored_chats

    chats = stored_chats(store, chat_ids, lambda _: None, CancelFlag())
    if kind == "html":
        from tokenglass.ui.sharing.page import as_html

        return as_html(chats)
    if kind == "pdf":
        try:
            from tokenglass.ui.sharing.pdf import as_pdf, start_without_window
        except ImportError as error:
            raise TokenglassError(
                f"A PDF needs Qt, which can't start ({error}). "
                "Install its system libraries, listed in docs/install.md."
            ) from error
        start_without_window()
        return as_pdf(chats)
    return exported(store, chat_ids, kind, lambda _: None, CancelFlag())
