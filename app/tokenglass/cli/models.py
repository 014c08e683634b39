"""List, find, download and remove models."""

import argparse
import json
import sys
from threading import Event as CancelFlag

from tokenglass.cli.options import add_memory_options, model_options
from tokenglass.cli.progress import StatusLine
from tokenglass.cli.terminal import say
from tokenglass.core.units import format_bytes
from tokenglass.models.addresses import hub_name
from tokenglass.models.catalogue import CatalogueEntry, catalogue, entry_named
from tokenglass.models.discovery import models_on_disk
from tokenglass.models.folder import lacks_processor
from tokenglass.models.unfinished import begun_bytes, unfinished_downloads

INDENT = " " * 14


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_list, json=False)
    add = parser.add_subparsers(metavar="ACTION").add_parser
    listing = add("list", help="those on this machine, and a catalogue")
    listing.add_argument("--json", action="store_true", help="print only those on this machine")
    search = add("search", help="search Hugging Face")
    search.add_argument("query", metavar="TEXT")
    search.set_defaults(run=_search)
    for name, run, summary in (
        ("show", _show, "its size, licence, fit and runner, without downloading it"),
        ("pull", _pull, "download it; after Ctrl+C, the same command goes on"),
        ("remove", _remove, "delete a download"),
    ):
        action = add(name, help=summary, description=summary)
        action.add_argument("model", metavar="M", help="owner/name, with any :Q4_K_M or /file.gguf")
        action.set_defaults(run=run)
        if name != "remove":
            add_memory_options(
                action.add_argument_group("for the estimate", argument_default=argparse.SUPPRESS)
            )


def _list(arguments: argparse.Namespace) -> int:
    here = models_on_disk()
    if arguments.json:
        print(
            json.dumps(
                [
                    {"model": m.model, "source": m.source, "path": str(m.path), "bytes": m.size}
                    for m in here
                ]
            )
        )
        return 0
    sections = {
        "On this machine": [(each.size, each.model, each.source) for each in here],
        "Unfinished: pull to go on": [(begun_bytes(n), str(n), "") for n in unfinished_downloads()],
        "To pull": [
            (each.offered_bytes, each.offered_name, _about(each))
            for each in catalogue()
            if not any(each.is_named(model.model) for model in here)
        ],
    }
    for title, lines in sections.items():
        if lines:
            print(title)
        for size, model, remark in lines:
            say(f"{format_bytes(size):>10}  {model:<40}  {remark}".rstrip(), sys.stdout)
    return 0


def _about(entry: CatalogueEntry) -> str:
    return f"\n{INDENT}{entry.remarks}\n{INDENT}{entry.facts}"


def _search(arguments: argparse.Namespace) -> int:
    from tokenglass.models.hub import search_hub

    found = search_hub(arguments.query)
    print(
        "\n".join(f"{count:>12,} downloads  {model}" for model, count in found)
        or "No model has that name."
    )
    return 0


def _described(arguments: argparse.Namespace, may_choose: bool) -> tuple[str, list[str]]:
    from tokenglass.models.fit import estimate
    from tokenglass.models.preview import preview

    options = model_options(arguments)
    found = preview(hub_name(options.model), may_choose)
    fit = found.without_fit or (found.shape and estimate(found.shape, options))
    testing = f"\n{entry.testing}" if (entry := entry_named(str(found.name))) else ""
    return f"{found.name}: {found}\n{fit}{testing}", found.choices


def _show(arguments: argparse.Namespace) -> int:
    text, choices = _described(arguments, may_choose=True)
    say("\n".join([text, *(f"  {each}" for each in choices if each)]), sys.stdout)
    return 0


def _pull(arguments: argparse.Namespace) -> int:
    from tokenglass.models.download import download_model

    name = hub_name(arguments.model)
    status = StatusLine()
    if not (path := name.cached()) or lacks_processor(path):
        say(_described(arguments, may_choose=False)[0], sys.stderr)
        try:
            path = download_model(name, status.loading, CancelFlag())
        finally:
            status.clear()
    print(path)
    return 0


def _remove(arguments: argparse.Namespace) -> int:
    from tokenglass.models.removal import remove_model

    remove_model(arguments.model)
    return 0
