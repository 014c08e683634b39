"""Gives a model its vision encoder, or says why it has none."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from tokenglass.arch.registry import describe, takes_pictures
from tokenglass.core.errors import ModelError, PromptError
from tokenglass.core.heavy_imports import importing_torch
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.settings import ModelOptions
from tokenglass.engine.sight import PictureSight
from tokenglass.formats.description import Description
from tokenglass.runners.base import Runner
from tokenglass.runners.fast import FastRunner
from tokenglass.runners.threads import default_threads
from tokenglass.runners.torch_devices import torch_device
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer

if TYPE_CHECKING:
    from tokenglass.formats.projector import Projector
    from tokenglass.runners.transformers.vision import Vision

NO_PROJECTOR = (
    "This model can't see pictures. One in GGUF needs its mmproj file in the same folder."
)


def give_sight(
    chat: ChatFormat,
    description: Description,
    files: ModelFiles,
    runner: Runner,
    options: ModelOptions,
) -> PictureSight | None:
    """Connect the chat and the runner to the vision encoder, or tell the chat why there is none."""
    try:
        projector = None
        if files.path.is_file():
            projector = _fitting_projector(description, files)
            if not isinstance(runner, FastRunner):
                raise PromptError("A GGUF model sees pictures only on the runners cpu and gpu.")
        elif not description.vision_type:
            return None
        elif not files.has_processor:
            raise PromptError(
                "This model lacks its preprocessor_config.json, so it can't see pictures. "
                f"“tokenglass models pull {options.model}” gets it."
            )
        vision_type = projector.kind.model_type if projector else description.vision_type
        is_usual = chat.has_template and isinstance(description.tokenizer, StandaloneTokenizer)
        if not (is_usual and takes_pictures(description.config, vision_type)):
            raise PromptError(f"Tokenglass can't give pictures to a {vision_type} model.")
    except (PromptError, ModelError) as why_blind:
        chat.why_blind = str(why_blind)
        return None
    spec = describe(description.config)
    open_vision = _opener(description, files, projector, runner, options)
    sight = PictureSight(open_vision, spec.reads_pictures_whole or bool(spec.picture_axes))
    chat.sight, runner.embed_pictures = sight, sight.embed
    return sight


def _fitting_projector(description: Description, files: ModelFiles) -> "Projector":
    """A folder may hold those of several models, so each is held against this one."""
    problem = NO_PROJECTOR
    if not (candidates := files.projectors):
        raise PromptError(problem)
    from tokenglass.formats.projector import Projector, likeliest_first

    backend = cast(StandaloneTokenizer, description.tokenizer).backend
    for file in likeliest_first(files.path.name, candidates):
        try:
            projector = Projector(file)
        except ModelError as error:
            problem = str(error)
            continue
        is_as_wide = projector.stated.get("projection_dim") == description.config["hidden_size"]
        if is_as_wide and None not in map(backend.token_to_id, projector.kind.tokens.values()):
            return projector
    raise PromptError(problem)


def _opener(
    description: Description,
    files: ModelFiles,
    projector: "Projector | None",
    runner: Runner,
    options: ModelOptions,
) -> Callable[[], "Vision"]:
    def open_vision() -> "Vision":
        with importing_torch():
            from tokenglass.runners.transformers import vision, vision_files
        tokenizer = cast(StandaloneTokenizer, description.tokenizer)
        return vision.Vision(
            vision_files.from_projector(projector, tokenizer)
            if projector
            else vision_files.from_folder(files),
            torch_device(runner.placement.device),
            options.threads or default_threads(),
            may_quantise=options.may_quantise and options.runner != "transformers",
        )

    return open_vision
