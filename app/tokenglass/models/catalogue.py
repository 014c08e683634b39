"""The models that Tokenglass offers by name."""

from dataclasses import dataclass

from tokenglass.assets import asset_json
from tokenglass.core.memory import installed_memory


@dataclass(frozen=True)
class Offer:
    hub_id: str
    summary: str
    download_bytes: int
    licence: str
    memory_bytes: int = 0  # for those on the welcome page: an estimate of what running it takes

    @property
    def name(self) -> str:
        return self.hub_id.partition("/")[2]


def offers() -> list[Offer]:
    """Largest first."""
    return [Offer(**entry) for entry in asset_json("catalogue.json")]


def starters() -> list[Offer]:
    return [offer for offer in offers() if offer.memory_bytes]


def default_offer() -> Offer:
    """The largest that leaves half of this machine's memory to everything else."""
    room = installed_memory() / 2
    return next((offer for offer in starters() if offer.memory_bytes <= room), starters()[-1])
