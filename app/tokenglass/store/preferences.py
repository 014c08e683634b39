"""Settings and window state, in one JSON file."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tokenglass.core.attachments import Attachment
from tokenglass.core.endpoints import API_PORT, base_url
from tokenglass.core.errors import StoreError, TokenglassError
from tokenglass.core.settings import CacheLimits, Decoding, ModelOptions
from tokenglass.core.textfiles import decode_text, well_formed
from tokenglass.store.columns import read_attachments
from tokenglass.store.recovery import set_aside

VERSION = 1
MAX_BYTES = 64 * 2**20
THEMES = ("system", "light", "dark")
ZOOMS = (70, 80, 90, 100, 110, 125, 150, 175, 200)
NOT_IN_PRESETS = ("seed", "stop", "speculation", "cache", "thinking")


def as_preset(decoding: Decoding) -> dict[str, Any]:
    return {name: value for name, value in vars(decoding).items() if name not in NOT_IN_PRESETS}


@dataclass(kw_only=True)
class Preferences:
    model: ModelOptions | None = None
    decoding: Decoding = field(default_factory=Decoding)
    theme: str = "system"
    geometry: str = ""  # Qt's own record, in base 64
    show_sidebar: bool = True
    show_panel: bool = True
    show_decoding: bool = True
    show_inspector: bool = True
    inspector_tab: str = "Token"
    show_tokens: bool = False
    cache_limits: CacheLimits = field(default_factory=CacheLimits)
    zoom: int = 100  # of the chat's text, in per cent
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    system_prompts: dict[str, str] = field(default_factory=dict)
    usual_system_prompt: str = ""
    servers: dict[str, list[str]] = field(default_factory=dict)  # each URL's models, as last seen
    serve_api: bool = False
    api_port: int = API_PORT
    open_chat: str = ""
    draft: str = ""  # of a new chat, which is not in the database yet
    system_prompt: str = ""  # likewise
    draft_attachments: list[Attachment] = field(default_factory=list)  # likewise


class PreferencesFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored: dict[str, Any] = {}  # keys that we don't know are written back
        self._writable = True
        self.notices: list[str] = []
        self.values = self._read()
        self._saved = asdict(self.values)

    def save(self) -> None:
        """Write any change, whole or not at all."""
        values = asdict(self.values)
        if values == self._saved or not self._writable:
            return
        partial = self._file.with_suffix(".partial")
        try:
            with partial.open("w", encoding="utf-8", errors="backslashreplace") as stream:
                json.dump(
                    self._stored | {"version": VERSION} | values,
                    stream,
                    indent=2,
                    ensure_ascii=False,
                )
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(self._file)
        except OSError as error:
            raise StoreError(
                f"Settings can't be saved in {self._file}: {error.strerror}."
            ) from error
        self._saved = values

    def _read(self) -> Preferences:
        try:
            try:
                return self._parse()
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                RecursionError,
                TokenglassError,
            ) as error:
                self._stored = {}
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
        with self._file.open("rb") as stream:
            stored = json.loads(decode_text(stream.read(MAX_BYTES), self._file.name))
        if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
            raise ValueError("it has no version")
        if stored["version"] > VERSION:
            self._leave_alone("is from a newer Tokenglass")
            return Preferences()
        self._stored = stored
        values: dict[str, Any] = {}
        for name, default in vars(Preferences()).items():
            value = stored.get(name)
            if value is None:
                continue
            if name == "model" and isinstance(value, dict):
                value = ModelOptions.from_mapping({"model": ""} | value)
            elif isinstance(default, Decoding | CacheLimits) and isinstance(value, dict):
                value = default.from_mapping(value)
            elif type(value) is not type(default) or (name == "theme" and value not in THEMES):
                raise ValueError(f"{name} has a wrong value")
            elif name == "draft_attachments":
                value = read_attachments(value)
            elif name == "presets":
                value = {
                    title: as_preset(Decoding.from_mapping(each)) for title, each in value.items()
                }
            elif name == "system_prompts":
                value = {title: well_formed(text) for title, text in value.items()}
            elif name == "servers":
                value = {base_url(url): [*map(well_formed, names)] for url, names in value.items()}
            elif name == "api_port" and not 0 <= value <= 65_535:
                raise ValueError(f"{name} has a wrong value")
            values[name] = value
        values["zoom"] = min(ZOOMS, key=lambda zoom: abs(zoom - values.get("zoom", 100)))
        return Preferences(**values)

    def _leave_alone(self, reason: str) -> None:
        self._writable = False
        self.notices.append(f"{self._file} {reason}. It is left as it is; changes won't be saved.")
