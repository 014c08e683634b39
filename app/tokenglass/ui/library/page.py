"""Lists the models on this machine, downloads, a catalogue, and what a search finds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit

from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.core.units import format_bytes
from tokenglass.models.addresses import Address
from tokenglass.models.catalogue import USABLE_ABILITIES, CatalogueEntry, catalogue, entry_named
from tokenglass.models.discovery import HUB, LocalModel, models_on_disk
from tokenglass.models.hub_cache import HUB_NAME
from tokenglass.models.recommendation import forecast
from tokenglass.ui.library.cards import Card, CardList
from tokenglass.ui.library.servers import ServerList
from tokenglass.ui.state.library import Library
from tokenglass.ui.widgets.controls import Button, Label, Page, confirm, say
from tokenglass.ui.widgets.layouts import row


class ModelsPage(Page):
    def __init__(
        self,
        library: Library,
        remote: ServerList,
        open_with_options: Callable[[ModelOptions | None], None],
    ) -> None:
        self._library = library
        self._open_with_options = open_with_options
        self.downloads = library.downloads
        self.query = QLineEdit(
            placeholderText="Search Hugging Face, or paste a model's name or address"
        )
        self.query.setAccessibleName("Search Hugging Face")
        search = Button("Search", "magnifying-glass")
        other = Button("Load a folder or a GGUF file…", "folder-open", "quiet")
        self.remark = Label(look="small", wrap=True)
        self.found = CardList("On Hugging Face")
        self.fetching = CardList("Downloads")
        self.instead = CardList("Try this instead")
        self.here = CardList("On this computer")
        self.offered = CardList("To download, the simplest first")
        self.remote = remote
        self.add_server = Button("Connect to a server…", "cloud", "quiet")
        super().__init__(
            "Models",
            row(self.query, search),
            self.remark,
            self.found,
            self.fetching,
            self.instead,
            self.here,
            self.remote,
            row(other, self.add_server, None),
            self.offered,
        )
        for part in (self.found, self.remark):
            part.hide()
        self.query.returnPressed.connect(self._search)
        search.clicked.connect(self._search)
        other.clicked.connect(lambda: open_with_options(None))
        self.add_server.clicked.connect(lambda: self.remote.connect_to())
        library.changed.connect(self._refresh)
        library.facts_changed.connect(self._refresh)
        self.downloads.finished.connect(library.read_facts)
        library.advice.changed.connect(self._show_catalogue)
        self.downloads.changed.connect(self._refresh)
        self.downloads.progressed.connect(self._show_progress)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()
        self._library.read_facts()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        here = models_on_disk()
        downloads = self.downloads
        self._library.find_downloads()
        self.here.show_cards({each.model: self._local_card(each) for each in here})
        self.fetching.show_cards(
            {
                str(name): Card(
                    str(name),
                    "",
                    (
                        {"Pause": partial(downloads.pause, name)}
                        if each.flag
                        else {"Resume": partial(downloads.start, name)}
                    )
                    | {"Cancel": partial(downloads.cancel, name)},
                )
                for name, each in downloads.all.items()
            }
        )
        self._show_progress()
        self.remote.refresh()
        self._show_catalogue()

    def _show_catalogue(self) -> None:
        if not self.isVisible():
            return
        abouts = {
            each.offered_name: self._about(each)
            for each in reversed(catalogue())
            if not any(map(each.is_named, self.here.cards | self.fetching.cards))
        }
        instead = {}
        if (entry := self._library.advice.substitute) and entry.offered_name in abouts:
            instead[entry.offered_name] = abouts.pop(entry.offered_name)
        self.instead.show_cards(self._hub_cards(instead))
        self.offered.show_cards(self._hub_cards(abouts))

    def _about(self, entry: CatalogueEntry) -> str:
        advice = self._library.advice
        praise = "Recommended. " * (advice.is_settled and entry == advice.recommended)
        size = f"{format_bytes(entry.offered_bytes)} download"
        limit = f" Its licence allows {entry.licence_limit}." * bool(entry.licence_limit)
        return f"{praise}{entry.summary}{limit}\n{size}{forecast(entry, advice.machine).in_brief}"

    def _local_card(self, local: LocalModel) -> Card:
        if local.model in self._library.removing:
            return Card(Path(local.model).name, "Deleting…", {})
        library = self._library
        ref = ModelRef(local.model)
        actions: dict[str, Callable[[], object]] = (
            {"Delete": partial(self._remove, local)} if local.source == HUB else {}
        )
        actions["Options…"] = partial(self._open_with_options, library.options_for(ref))
        if library.is_loaded(ref):
            actions["Unload"] = partial(library.unload, ref)
        else:
            actions["Load"] = partial(library.load, ref)
        owner = f"{local.model.partition('/')[0]} · " if local.source == HUB else ""
        facts = library.facts.get(local.model)
        lines = facts[:2] if facts else (f"{format_bytes(local.size)} on disk", "")
        about = "\n".join([*lines, f"{owner}in {local.source}'s folder"])
        badges = ("loaded",) if library.is_loaded(ref) else ()
        return Card(ref.name, about, actions, badges=badges + (facts.abilities if facts else ()))

    def _hub_cards(self, abouts: dict[str, str]) -> dict[str, Card]:
        cards = {}
        for name, about in abouts.items():
            entry = entry_named(name)
            title, abilities = (entry.name, entry.abilities) if entry else (name, ())
            badges = [each for each in abilities if each in USABLE_ABILITIES]
            cards[name] = Card(
                title, about, {"Download…": partial(self._offer, name)}, badges=badges
            )
        return cards

    def _show_progress(self) -> None:
        for name, download in self.downloads.all.items():
            if card := self.fetching.cards.get(str(name)):
                card.about.setText(download.status)
                card.bar.setValue(round(100 * download.share))
                card.bar.show()

    def _offer(self, name: str) -> None:
        from tokenglass.ui.library.download_dialog import DownloadDialog

        dialog = DownloadDialog(name, self._library, self)
        dialog.chosen.connect(self.downloads.start)
        dialog.chosen.connect(lambda: self._show_found([], ""))
        dialog.open()

    def _remove(self, local: LocalModel) -> None:
        question = (
            f"Delete {local.model} from this machine? "
            "Other programs that use the Hugging Face cache lose it too."
        )
        if confirm(self, question, "Delete"):
            self._library.remove(local.model)

    def _search(self) -> None:
        query = self.query.text().strip()
        if Address.parse(query) or ("/" in query and HUB_NAME.fullmatch(query)):
            self._offer(query)
        elif query:
            self._show_found([], "Searching…")
            self._library.search(
                query,
                lambda found: self._show_found(found, ("No results." if not found else "")),
                partial(self._show_found, []),
            )

    def _show_found(self, found: list[tuple[str, int]], remark: str) -> None:
        say(self.remark, remark)
        abouts = {name: f"{count:,} downloads" for name, count in found if HUB_NAME.fullmatch(name)}
        self.found.show_cards(self._hub_cards(abouts))
