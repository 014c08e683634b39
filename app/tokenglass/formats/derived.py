"""Finds the files in our cache that were made from a model."""

from contextlib import suppress
from pathlib import Path

from tokenglass.arch.registry import describe, describe_draft_head
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.settings import WEIGHTS
from tokenglass.formats.description import description_file
from tokenglass.formats.plan import has_draft_head, plan_draft_head, plan_parts
from tokenglass.formats.prepared import has_prepared_files, prepared_path
from tokenglass.formats.source import ModelSource


def derived_files(files: ModelFiles, name: str) -> set[Path]:
    """List the names that they have if they exist. The cache has no index, so plan each again."""
    paths = {description_file(files)}
    if has_prepared_files():
        with suppress(Exception):  # a model that can't be planned was never prepared
            source = ModelSource(files, name)
            spec = describe(source.description.config)
            for weights in WEIGHTS:
                paths.add(prepared_path(plan_parts(spec, source, weights), files.weights))
            if has_draft_head(source):
                head = plan_draft_head(describe_draft_head(spec), source)
                paths.add(prepared_path(head, files.weights))
    return paths
