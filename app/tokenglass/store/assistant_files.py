"""Moves assistants into the database from their JSON files, in which release 0.2 kept them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tokenglass.core.errors import StoreError, TokenglassError, first_line
from tokenglass.core.settings import NO_LIMIT, OLD_USUAL_LIMIT
from tokenglass.core.textfiles import decode_text, well_formed
from tokenglass.store.database import ChatStore
from tokenglass.store.home import ASSISTANTS
from tokenglass.store.parts import InlineAttachment
from tokenglass.store.records import Assistant, short_name
from tokenglass.store.setups import read_setup
from tokenglass.store.tool_choices import sources_in
from tokenglass.store.validation import CleanText

VERSION = 1
MAX_BYTES = 256 * 2**20


class _AssistantJson(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: int = Field(le=VERSION)
    name: CleanText
    system_prompt: CleanText = ""
    setup: Any = None
    attachments: tuple[InlineAttachment, ...] = ()


def adopt_assistant_files(store: ChatStore) -> None:
    """Delete each file once the database has it. One that fails stays, with a notice."""
    folder = store.file.parent / ASSISTANTS
    for file in sorted(folder.glob("[!.]*.json")):
        try:
            store.save_assistant(_read(file))
            store.sync()
            file.with_suffix(".partial").unlink(missing_ok=True)
            file.unlink()
        except (StoreError, OSError) as error:
            store.notices.append(f"The assistant in {file} can't be moved to the database: {error}")
        except (ValueError, RecursionError, TokenglassError) as error:
            store.notices.append(
                f"The assistant in {file} is damaged, or from a newer Tokenglass "
                f"({first_line(error)}). The file is left as it is."
            )
    with suppress(OSError):
        folder.rmdir()


def _read(file: Path) -> Assistant:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    found = _AssistantJson.model_validate(
        json.loads(decode_text(file.read_bytes(), file.name, may_guess=True))
    )
    setup = found.setup if isinstance(found.setup, dict) else {}
    if setup.get("tool_sources") is None:
        setup = setup | {"tool_sources": sources_in(file.parents[1])}
    if isinstance(own := setup.get("decoding"), dict) and own.get("max_tokens") == OLD_USUAL_LIMIT:
        setup = setup | {"decoding": own | {"max_tokens": NO_LIMIT}}
    return Assistant(
        name=short_name(found.name) or "Assistant",
        system_prompt=found.system_prompt,
        setup=read_setup(setup),
        attachments=found.attachments,
        id="-".join(well_formed(file.stem).split()),
    )
