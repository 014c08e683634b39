"""Settings and window state, in one JSON file."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from tokenglass.core.endpoints import base_url
from tokenglass.core.errors import TokenglassError
from tokenglass.core.private_files import make_private, write_private
from tokenglass.core.settings import (
    API_PORT,
    NO_LIMIT,
    OLD_USUAL_LIMIT,
    CacheLimits,
    Decoding,
    ModelOptions,
)
from tokenglass.core.textfiles import decode_text
from tokenglass.store.backups import restore_json_file
from tokenglass.store.home import SETTINGS_VERSION, damaged_name, set_aside
from tokenglass.store.parts import InlineAttachment
from tokenglass.store.records import Chat
from tokenglass.store.setups import read_setup
from tokenglass.store.validation import CleanText, is_valid, usable_part, without_nulls

ThemeName = Literal["system", "light", "dark"]
THEMES: tuple[ThemeName, ...] = get_args(ThemeName)
ZOOMS = (70, 80, 90, 100, 110, 125, 150, 175, 200)
NOT_IN_PRESETS = ("seed", "stop", "speculation", "cache", "thinking", "loop_guard")


def as_preset(decoding: Decoding) -> dict[str, Any]:
    return {name: value for name, value in vars(decoding).items() if name not in NOT_IN_PRESETS}


def _nearest_zoom(wanted: int) -> int:
    return min(ZOOMS, key=lambda zoom: abs(zoom - wanted))


def _read_preset(stored: dict[str, Any]) -> dict[str, Any]:
    return as_preset(Decoding.from_mapping(stored))


def _with_todays_runner(stored: object) -> object:
    """Migrate the options of release 0.2, whose runners cuda and mlx are now the runner gpu."""
    if not isinstance(stored, dict) or stored.get("runner") not in ("cuda", "mlx"):
        return stored
    return stored | {"runner": "auto" if stored.get("device") == "cpu" else "gpu"}


StoredOptions = Annotated[ModelOptions, BeforeValidator(_with_todays_runner)]


class Preferences(BaseModel):
    model: StoredOptions | None = None
    model_options: dict[str, StoredOptions] = {}  # as each local model was last loaded
    decoding: Decoding = Decoding()  # of new chats
    theme: ThemeName = "system"
    geometry: str = ""  # Qt's own record, in base 64
    show_sidebar: bool = True
    show_panel: bool = True
    show_strip: bool = True
    sidebar_width: int = Field(default=224, ge=0, le=10_000)
    panel_width: int = Field(default=324, ge=0, le=10_000)
    closed_folders: list[CleanText] = []
    model_titles: bool = True
    show_decoding: bool = True
    show_inspector: bool = True
    inspector_tab: str = "Token"
    show_tokens: bool = False
    cache_limits: CacheLimits = CacheLimits()
    trace_limit_gib: float = Field(default=2, ge=0, le=4096)
    drop_old_traces: bool = False  # at the limit; otherwise, new ones are not saved
    zoom: Annotated[int, AfterValidator(_nearest_zoom)] = 100  # of the chat's text, in per cent
    presets: dict[str, Annotated[dict[str, Any], AfterValidator(_read_preset)]] = {}
    system_prompts: dict[str, CleanText] = {}
    usual_system_prompt: str = ""
    # Each server's models, as last seen.
    servers: dict[Annotated[str, AfterValidator(base_url)], list[CleanText]] = {}
    serve_api: bool = False
    serve_on_ollama_port: bool = False
    api_port: int = Field(default=API_PORT, ge=0, le=65_535)
    use_tools: bool = True  # the MCP servers run, and web search works
    allowed_tools: list[CleanText] = []  # approved for good, by their approval keys
    search_address: CleanText = ""  # of a SearXNG service; empty means DuckDuckGo
    search_web: bool = False
    json_schema: CleanText = ""  # the last that the user wrote
    open_chat: str = ""

    @field_validator("model", mode="before")
    @classmethod
    def _name_is_optional(cls, stored: object) -> object:
        """Allow a model without a name, which means a server's first."""
        return {"model": ""} | stored if isinstance(stored, dict) else stored

    def as_json(self) -> dict[str, Any]:
        return self.model_dump()


class _Version1(Preferences):
    """The settings of releases 0.1 and 0.2, which also held the chat that has no message yet."""

    model_config = ConfigDict(defer_build=True)

    draft: CleanText = ""
    system_prompt: CleanText = ""
    draft_attachments: list[InlineAttachment] = []
    setup: dict[str, Any] = {}

    def split(self) -> tuple[Preferences, Chat]:
        settings = {name: getattr(self, name) for name in Preferences.model_fields}
        if self.decoding.max_tokens == OLD_USUAL_LIMIT:
            settings["decoding"] = replace(self.decoding, max_tokens=NO_LIMIT)
        return Preferences.model_construct(**settings), Chat(
            draft=self.draft,
            system_prompt=self.system_prompt,
            draft_attachments=self.draft_attachments,
            setup=read_setup(self.setup),
        )


def _is_valid(model: type[Preferences], stored: dict[str, Any]) -> bool:
    return is_valid(model, without_nulls(stored))


def stored_cache_limits(file: Path) -> CacheLimits:
    """Read the limits that were set in the window. Only the window mends a damaged file."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, TokenglassError):
        return CacheLimits.from_mapping(json.loads(file.read_bytes())["cache_limits"])
    return CacheLimits()


class PreferencesFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._writable = True
        self._must_rewrite = False
        # From a file of version 1. Saving drops it, so it must be in the database first.
        self.old_new_chat: Chat | None = None
        self.notices = restore_json_file(file)
        self.values = self._read()
        self._saved = self.values.as_json()

    def save(self) -> None:
        """Write any change, whole or not at all."""
        values = self.values.as_json()
        if (values == self._saved and not self._must_rewrite) or not self._writable:
            return
        text = json.dumps({"version": SETTINGS_VERSION} | values, indent=2, ensure_ascii=False)
        write_private(self._file, text)
        self._saved = values
        self._must_rewrite = False

    def _read(self) -> Preferences:
        try:
            try:
                return self._parse()
            except (ValueError, RecursionError, TokenglassError) as error:
                self.notices.append(
                    f"The settings file was damaged ({str(error).rstrip('.')}), so the defaults "
                    f"are in use. It is kept as {set_aside(self._file)}."
                )
        except FileNotFoundError:
            pass
        except OSError as error:
            self._leave_alone(f"can't be read ({error.strerror})")
        return Preferences()

    def _parse(self) -> Preferences:
        make_private(self._file)
        stored = json.loads(decode_text(self._file.read_bytes(), self._file.name, may_guess=True))
        if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
            raise ValueError("it has no version")
        if stored["version"] > SETTINGS_VERSION:
            self._leave_alone("is from a newer Tokenglass")
            return Preferences()
        model = Preferences if stored["version"] == SETTINGS_VERSION else _Version1
        if not _is_valid(model, stored):
            stored = self._without_wrong_values(model, stored)
        values = model.model_validate(without_nulls(stored))
        if isinstance(values, _Version1):
            values, self.old_new_chat = values.split()
            self._must_rewrite = True
        return values

    def _without_wrong_values(
        self, model: type[Preferences], stored: dict[str, Any]
    ) -> dict[str, Any]:
        known = {key: value for key, value in stored.items() if key in model.model_fields}
        wrong: list[str] = []
        usable: dict[str, Any] = usable_part(known, partial(_is_valid, model), wrong)
        notice = f"These settings had wrong values, and were reset: {', '.join(wrong)[:300]}."
        with suppress(OSError):  # on a full disk, the other settings still count
            notice += (
                f" The old file is kept as {shutil.copy(self._file, damaged_name(self._file))}."
            )
        self.notices.append(notice)
        self._must_rewrite = True
        return usable

    def _leave_alone(self, reason: str) -> None:
        self._writable = False
        self.notices.append(f"{self._file} {reason}. It is left as it is; changes won't be saved.")
