"""Loads what drafts for a model: its own draft head, or a small model with its vocabulary."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from threading import Event as CancelFlag

from tokenglass.arch.registry import describe
from tokenglass.arch.spec import ModelSpec, Unsupported
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, GpuFailure, ModelError, TokenglassError
from tokenglass.core.memory import is_memory_short
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.settings import ModelOptions
from tokenglass.engine.drafters import DRAFTER_CONTEXT, DraftModel
from tokenglass.formats.source import ModelSource
from tokenglass.runners.base import Runner
from tokenglass.runners.choice import load_draft_head, load_runner
from tokenglass.runners.fast import FastRunner

log = logging.getLogger(__name__)

FindDrafters = Callable[[ModelSpec], Iterable[tuple[str, ModelFiles]]]  # by name, the best first
HEAD_NAME = "its own draft head"
COMPARED_TOKENS = 1000


def load_drafter(
    source: ModelSource,
    runner: Runner,
    options: ModelOptions,
    find: FindDrafters,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> DraftModel | None:
    """Raise ModelError if one that the options name can't serve. With auto, it is passed over."""
    if options.draft == "none" or (options.draft == "auto" and not isinstance(runner, FastRunner)):
        return None
    if not isinstance(runner, FastRunner):
        raise ModelError(
            f"{options.model} runs on transformers, which takes no draft model. "
            "Leave the draft model on auto."
        )
    spec = describe(source.description.config)
    if options.draft != "auto":
        ((name, files),) = find(spec)
        return _small_model(source, runner, ModelSource(files, name), options, report, cancel)
    try:
        if head := load_draft_head(source, runner, options, report, cancel):
            return DraftModel(HEAD_NAME, head, spec.embedding.vocabulary, is_head=True)
    except (Unsupported, GpuFailure, ModelError, MemoryError) as error:
        log.info("The draft head is not used: %s", error)
    for name, files in find(spec):
        try:
            if not is_memory_short(sum(file.stat().st_size for file in files.weights)):
                small = ModelSource(files, name)
                return _small_model(source, runner, small, options, report, cancel)
        except Cancelled:
            raise
        except (TokenglassError, MemoryError, OSError) as error:
            log.info("%s doesn't draft: %s", name, error)
    return None


def _small_model(
    large: ModelSource,
    runner: Runner,
    small: ModelSource,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> DraftModel:
    if not _share_vocabulary(large, small):
        raise ModelError(
            f"{small.name} can't draft for {large.name}, since their vocabularies differ. "
            "Choose a small model of the same family."
        )
    own = ModelOptions(
        model=small.name,
        runner=runner.placement.runner,
        device=options.device if runner.gpu else "auto",
        threads=options.threads,
    )
    drafter = load_runner(
        small,
        own,
        DRAFTER_CONTEXT,
        lambda progress: report(replace(progress, step="Loading the draft model")),
        cancel,
    )
    return DraftModel(own.ref.name, drafter, min(_vocabulary(large), _vocabulary(small)))


def _vocabulary(source: ModelSource) -> int:
    return describe(source.description.config).embedding.vocabulary


def _share_vocabulary(first: ModelSource, second: ModelSource) -> bool:
    """A few added tokens may differ. They only make for wrong guesses."""
    one, other = first.description.tokenizer, second.description.tokenizer
    size = min(one.info.size, other.info.size)
    token_ids = range(0, size, size // COMPARED_TOKENS + 1)
    same = sum(one.id_to_token(each) == other.id_to_token(each) for each in token_ids)
    return same >= 0.98 * len(token_ids)
