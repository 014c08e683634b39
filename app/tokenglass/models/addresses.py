"""Reads a model's name as people paste it: owner/name:Q4_K_M, hf.co/…, or its page's address."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tokenglass.core.errors import ModelError
from tokenglass.models.catalogue import CatalogueEntry
from tokenglass.models.gguf_files import is_first_part
from tokenglass.models.hub_cache import GGUF_PATH, WORD, HubName

ADDRESS = re.compile(
    rf"(?P<site>(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/)?(?P<repository>{WORD}/{WORD})"
    rf"(?::(?P<tag>{WORD})|(?:/(?:blob|resolve|tree)/{WORD})?(?:/(?P<file>[\w./+-]*))?)(?:[?#].*)?",
    re.ASCII,
)
USUAL_QUANTISATIONS = ("q4_k_m", "q4_k_xl", "q8_0", "q4_0")


class Address(NamedTuple):
    """A repository, and what is wanted of it: a file, a quantisation, or else its usual model."""

    repository: str
    wanted: str

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        """Return None for a plain id, and for anything that is no such name."""
        found = ADDRESS.fullmatch(text.strip())
        if not (found and (found["site"] or found["tag"])):
            return None
        file = found["file"] if GGUF_PATH.fullmatch(found["file"] or "") else ""
        return cls(found["repository"], file or (found["tag"] or "").removesuffix("latest"))

    def on_disk(self) -> HubName | None:
        whole = HubName(self.repository)
        if not self.wanted and whole.cached():
            return whole
        names = (HubName(self.repository, file) for file in whole.gguf_files_on_disk())
        file = choose_file([name.file for name in names if name.cached()], self.wanted)
        return HubName(self.repository, file) if file else None

    def on_hub(self) -> HubName:
        from tokenglass.models.hub import explained, look_up

        with explained(HubName(self.repository)):
            repository = look_up(self.repository)
        choices = repository.gguf_choices
        if not self.wanted and (repository.has_safetensors or not choices):
            return HubName(self.repository)
        if not (file := choose_file(choices, self.wanted)):
            listed = ", ".join(choices[:30]) or "no GGUF files"
            raise ModelError(f"{self.repository} has no {self.wanted}. It has: {listed}.")
        return HubName(self.repository, file)


def choose_file(files: Sequence[str], wanted: str = "") -> str:
    """Choose the GGUF file with this name or quantisation, or with none the usual one."""
    models = sorted(filter(is_first_part, files), key=len)  # Q4_K_M comes before UD-Q4_K_M
    for each in [wanted] if wanted else USUAL_QUANTISATIONS:
        word = re.compile(rf"(^|[-_./]){re.escape(each)}([-./]|$)", re.IGNORECASE)
        if found := next(filter(word.search, models), ""):
            return found
    return "" if wanted else next(iter(models), "")


def hub_name(text: str) -> HubName:
    """Work out which model a name means. The network is asked only if the disk doesn't tell."""
    address = Address.parse(text)
    return (address.on_disk() or address.on_hub()) if address else HubName.parse(text)


def downloaded(entry: CatalogueEntry) -> HubName | None:
    """Find a model of the catalogue on disk, in either of its forms."""
    address, original = Address.parse(entry.gguf), HubName(entry.hub_id)
    return (address and address.on_disk()) or (original if original.cached() else None)


def download_for(entry: CatalogueEntry) -> HubName:
    """Name its ready GGUF file, or the makers' safetensors if that can't be had."""
    with suppress(ModelError):
        return downloaded(entry) or hub_name(entry.offered_name)
    return HubName(entry.hub_id)
