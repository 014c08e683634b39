"""Chooses from the catalogue for a machine. It imports little, since the window starts with it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tokenglass.core.memory import SHARE_OF_MEMORY
from tokenglass.models.addresses import downloaded
from tokenglass.models.catalogue import CatalogueEntry, CatalogueShape, catalogue
from tokenglass.models.machine import Machine

# Bits a weight, the best form first. In q6 and q4, a usual share of matrices is wider.
BITS = {"q8": 8.5, "q6": 7.15, "q4": 5.05}
TABLE_BITS = BITS | {"q6": 8.5, "q4": 5.75}  # of the embeddings and the head
MXFP4_BITS = 4.5
PROGRAM_BYTES = 640 * 2**20  # as measured in the window on a first load, which imports torch
SHARE_OF_BANDWIDTH = 0.75  # the CPU runner's decode reaches 70% to 85%
USUAL_BANDWIDTH = 25e9  # a modest laptop's, assumed until there is a measurement
READING_TOK_S = 7  # a little faster than most people read
MOST_DOWNLOAD_BYTES = 20e9  # for a single click
ROOM_IN_MEMORY = 0.5
ROOM_IN_GPU = 0.85  # for 4-bit weights, which have no narrower format to fall back on


class Forecast(NamedTuple):
    """What to expect of a model that is opened with the default options."""

    weights: str
    memory_bytes: int  # with the default context full
    fits: bool
    is_suitable: bool  # it leaves room for other programs, and keeps up with a reader
    tok_s: float | None  # known only from a measured bandwidth

    @property
    def in_brief(self) -> str:
        """What a newcomer needs to know, to follow the size of the download."""
        if not self.fits:
            return " · too large for this computer"
        return f" · an estimated {format_speed(self.tok_s)} tokens a second" if self.tok_s else ""


def expected_speed(step_bytes: float, bandwidth: float) -> float:
    """Estimate the CPU runner's tokens a second."""
    return SHARE_OF_BANDWIDTH * bandwidth / step_bytes


def format_speed(tok_s: float) -> str:
    return f"{tok_s:.0f}" if tok_s >= 2 else f"{tok_s:.1f}"


def forecast(entry: CatalogueEntry, machine: Machine) -> Forecast:
    """Forecast for the form that would be opened: the one on disk, or else the one on offer."""
    here = downloaded(entry)
    return _forecast(entry, machine, is_gguf=bool(here.file if here else entry.gguf))


def _forecast(entry: CatalogueEntry, machine: Machine, is_gguf: bool) -> Forecast:
    shape = entry.shape
    besides = PROGRAM_BYTES + shape.cache_bytes
    sizes = {weights: _held_bytes(shape, weights) + besides for weights in BITS}
    wider = () if is_gguf else ("q8", "q6")  # the forms to try before q4
    if gpu := machine.gpu_memory:
        weights = next((each for each in wider if sizes[each] < gpu), "q4")
        is_roomy = weights != "q4" or sizes["q4"] <= ROOM_IN_GPU * gpu
        return Forecast(weights, sizes[weights], sizes[weights] < gpu, is_roomy, None)
    room = SHARE_OF_MEMORY * machine.memory
    weights = next((each for each in wider if _held_bytes(shape, each) <= room), "q4")
    memory = sizes[weights]
    fits = memory < machine.memory
    is_roomy = memory <= ROOM_IN_MEMORY * machine.memory
    if machine.has_apple_gpu:
        return Forecast(weights, memory, fits, is_roomy, None)
    step_bytes = bytes_in_form(shape.active, shape.in_head, shape.active_in_mxfp4, weights)
    tok_s = expected_speed(step_bytes, machine.bandwidth or USUAL_BANDWIDTH)
    is_suitable = is_roomy and tok_s >= READING_TOK_S
    return Forecast(weights, memory, fits, is_suitable, tok_s if machine.bandwidth else None)


def _held_bytes(shape: CatalogueShape, weights: str) -> int:
    return bytes_in_form(shape.parameters, shape.in_tables, shape.in_mxfp4, weights)


def bytes_in_form(count: int, in_tables: int, in_mxfp4: int, weights: str) -> int:
    """Estimate the size of `count` parameters, of which some are in tables or stay in MXFP4."""
    others = count - in_tables - in_mxfp4
    return int(
        (others * BITS[weights] + in_tables * TABLE_BITS[weights] + in_mxfp4 * MXFP4_BITS) / 8
    )


def recommended(machine: Machine) -> CatalogueEntry:
    """Choose the most capable model that suits the machine, and that anyone may use."""
    candidates = (
        entry
        for entry in catalogue()
        if not entry.licence_limit and entry.offered_bytes <= MOST_DOWNLOAD_BYTES
    )
    return _first_suitable(candidates, machine) or catalogue()[-1]


def best_tested(machine: Machine) -> CatalogueEntry:
    """Choose the most capable model that suits the machine, and has run on real weights."""
    return _first_suitable(_tested(), machine) or catalogue()[-1]


def substitute(machine: Machine, failed: Collection[str]) -> CatalogueEntry | None:
    """Choose a tested model to offer in place of those that failed, if one is left.

    One on disk comes first, since the network may be down. Any other is a smaller download than
    those that failed, since the disk may be full.
    """
    left = [entry for entry in _tested() if not any(map(entry.is_named, failed))]
    on_disk = [entry for entry in left if downloaded(entry)]
    sizes = [entry.offered_bytes for entry in catalogue() if any(map(entry.is_named, failed))]
    smaller = [entry for entry in left if all(entry.offered_bytes < size for size in sizes)]
    suitable = _first_suitable([*on_disk, *smaller], machine)
    return suitable or next(reversed(smaller), None)


def _tested() -> list[CatalogueEntry]:
    return [entry for entry in catalogue() if entry.run_on_real_weights]


def _first_suitable(entries: Iterable[CatalogueEntry], machine: Machine) -> CatalogueEntry | None:
    """Judge each by the form on offer, so that the advice doesn't change with the disk."""
    suitable = (each for each in entries if _forecast(each, machine, bool(each.gguf)).is_suitable)
    return next(suitable, None)
