"""The models that Tokenglass offers by name."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tokenglass.core.assets import asset_json
from tokenglass.core.memory import installed_memory

USABLE_ABILITIES = {"reasoning", "tools", "pictures"}
SPARSE = 0.75  # a dense model reads more than this share of its parameters for each token


class CatalogueShape(NamedTuple):
    """Counts of the text model's parameters, worked out from its config."""

    parameters: int
    active: int  # read for each token: neither idle experts nor tables that are only looked up
    in_tables: int  # the embeddings and the head
    in_head: int
    cache_bytes: int  # with the default context full
    in_mxfp4: int = 0
    active_in_mxfp4: int = 0


@dataclass(frozen=True)
class CatalogueEntry:
    hub_id: str
    summary: str
    download_bytes: int
    licence: str
    context: int
    abilities: tuple[str, ...]  # the model's, which Tokenglass may have no use for
    run_on_real_weights: bool
    shape: CatalogueShape
    licence_limit: str = ""
    gguf: str = ""  # a ready 4-bit file, as owner/name:quantisation; small models have none
    gguf_bytes: int = 0  # with its mmproj file
    drafter: str = ""  # a small model that drafts for it, and is downloaded with it
    starter_bytes: int = 0  # for those that can be the default: the memory of a short chat

    @property
    def name(self) -> str:
        return self.hub_id.partition("/")[2]

    @property
    def offered_name(self) -> str:
        return self.gguf or self.hub_id

    @property
    def offered_bytes(self) -> int:
        return self.gguf_bytes or self.download_bytes

    def is_named(self, model: str) -> bool:
        """Tell whether a name means this model, in either of its forms."""
        ready = self.gguf.partition(":")[0]
        return model == self.hub_id or bool(ready and model.startswith((f"{ready}/", f"{ready}:")))

    @property
    def facts(self) -> str:
        """Its parameters, context and licence."""
        parameters = parameters_text(self.shape.parameters, self.shape.active)
        licence = f"{self.licence}: {self.licence_limit}" if self.licence_limit else self.licence
        return f"{parameters} · context of {self.context:,} · {licence}"

    @property
    def remarks(self) -> str:
        """Its summary, and its abilities, with those that Tokenglass doesn't use set apart."""
        remarks = [self.summary]
        if "reasoning" in self.abilities:
            remarks.append("It can reason first.")
        if unused := [each for each in self.abilities if each not in USABLE_ABILITIES]:
            remarks.append(f"Also made for {_listed(unused)}, which Tokenglass doesn't offer.")
        return " ".join(remarks)

    @property
    def testing(self) -> str:
        if self.run_on_real_weights:
            return "Tokenglass has been tested with this model's original weights."
        return "Tokenglass has been tested with models of this design, but not with its weights."


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def rounded_count(count: int) -> str:
    return f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M"


@cache
def catalogue() -> tuple[CatalogueEntry, ...]:
    """List the models on offer, the most capable first."""
    return tuple(
        CatalogueEntry(
            **entry
            | {"abilities": tuple(entry["abilities"]), "shape": CatalogueShape(**entry["shape"])}
        )
        for entry in asset_json("catalogue.json")
    )


def entry_named(model: str) -> CatalogueEntry | None:
    return next((entry for entry in catalogue() if entry.is_named(model)), None)


def catalogue_drafter(model: str) -> str:
    return entry.drafter if (entry := entry_named(model)) else ""


def starters() -> list[CatalogueEntry]:
    return [entry for entry in catalogue() if entry.starter_bytes]


def default_model() -> CatalogueEntry:
    """Choose the largest starter that leaves half of this machine's memory to everything else."""
    room = installed_memory() / 2
    return next((entry for entry in starters() if entry.starter_bytes <= room), starters()[-1])


def parameters_text(parameters: int, active: int) -> str:
    """`active` is 0 if it is not known."""
    text = f"{rounded_count(parameters)} parameters"
    return f"{text}, {rounded_count(active)} active" if 0 < active < SPARSE * parameters else text
