"""Report versions, devices, folders, and why a fast path is off."""

import argparse
import json

from tokenglass.backends.diagnostics import as_table, diagnostics


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument(
        "--families", action="store_true", help="also try to import every model family"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    facts = diagnostics(arguments.families)
    print(json.dumps(facts) if arguments.json else as_table(facts))
    return 0
