"""Report versions, devices, folders, and why a fast path is off."""

import argparse

from tokenglass.backends.diagnostics import diagnostics


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    facts = diagnostics()
    width = max(map(len, facts)) + 2
    for name, fact in facts.items():
        print(f"{name:<{width}}{fact}")
    return 0
