"""Options that several commands share. One that is not given is absent from the arguments."""

import argparse
import os
from collections.abc import Callable

from tokenglass.core.endpoints import base_url, checked_key
from tokenglass.core.errors import TokenglassError
from tokenglass.core.keys import Keys
from tokenglass.core.kv import KV_FORMATS
from tokenglass.core.settings import (
    DEVICES,
    DTYPES,
    EFFORTS,
    LARGEST_DEFAULT_CONTEXT,
    RUNNERS,
    WEIGHTS,
    Decoding,
    ModelOptions,
)
from tokenglass.models.catalogue import default_model

ONLY_LOCAL = (
    "device",
    "runner",
    "weights",
    "kv",
    "context",
    "dtype",
    "threads",
    "draft",
    "beams",
    "cache",
)


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= (most or int(text)):
            bounds = f"from {least} to {most}" if most else f"of {least} or more"
            raise argparse.ArgumentTypeError(f"must be a whole number {bounds}")
        return int(text)

    return parse


def _device(text: str) -> str:
    try:
        return ModelOptions(model="any", device=text).device
    except TokenglassError:
        raise argparse.ArgumentTypeError(f"must be {', '.join(DEVICES)} or vulkan:N") from None


def add_model_options(parser: argparse.ArgumentParser, remote: bool = False) -> None:
    group = parser.add_argument_group("model", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--model", metavar="M", help="a Hugging Face id, a folder or a GGUF file")
    if remote:
        add("--endpoint", metavar="URL", help="use an OpenAI-compatible server, and its --model")
    add("--device", type=_device, metavar="D", help=f"{', '.join(DEVICES)} or vulkan:N")
    add("--runner", choices=RUNNERS, help="auto takes the fastest that can run the model")
    add_memory_options(group)
    add("--dtype", choices=DTYPES, help="the precision of the model's original weights")
    add("--draft", metavar="M", help="a small model that guesses ahead; or auto, or none")
    add("--threads", type=int, metavar="N", help="CPU threads (one a core)")


def add_memory_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--weights", choices=WEIGHTS, help="auto takes the best that fits")
    add("--kv", choices=KV_FORMATS, help="compress the KV cache; auto doesn't, and q3 is lossy")
    add(
        "--context", type=int, metavar="N", help=f"tokens in view (up to {LARGEST_DEFAULT_CONTEXT})"
    )


def model_options(arguments: argparse.Namespace) -> ModelOptions:
    is_named = "model" in arguments or "endpoint" in arguments
    usual = {"model": "" if is_named else default_model().hub_id}
    options = ModelOptions.from_mapping(usual | vars(arguments))
    if options.runner == "llama.cpp" and (
        "cache" in arguments or vars(arguments).get("beams", 1) > 1
    ):
        raise TokenglassError("The runner llama.cpp takes neither --beams nor --no-cache.")
    return options


def own_model_options(arguments: argparse.Namespace, command: str, instead: str) -> ModelOptions:
    """Return the options of a command that works only with Tokenglass's own runners."""
    options = model_options(arguments)
    if options.runner == "llama.cpp":
        raise TokenglassError(
            f"{command} can't use the runner llama.cpp. Run its {instead} instead."
        )
    return options


def endpoint_keys(arguments: argparse.Namespace) -> Keys:
    """Check --endpoint, and hold the environment's key for that server alone."""
    keys = Keys()
    if "endpoint" in arguments:
        url = arguments.endpoint = base_url(arguments.endpoint)
        if name := next((name for name in ONLY_LOCAL if name in arguments), None):
            option = "--no-cache" if name == "cache" else f"--{name}"
            raise TokenglassError(f"{option} is for local models. Leave it or --endpoint out.")
        if key := checked_key(os.environ.get("TOKENGLASS_ENDPOINT_KEY", "")):
            keys.held[url] = key
    return keys


def add_decoding_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling", argument_default=argparse.SUPPRESS).add_argument
    usual = Decoding()
    add("--temperature", type=float, metavar="T", help=f"0 is greedy ({usual.temperature})")
    add("--top-k", type=int, metavar="K", help=f"0 is off ({usual.top_k})")
    add("--top-p", type=float, metavar="P", help=f"1 is off ({usual.top_p})")
    add("--min-p", type=float, metavar="P", help=f"0 is off ({usual.min_p})")
    add("--repetition-penalty", type=float, metavar="R", help="1 is off (1)")
    add("--frequency-penalty", type=float, metavar="F", help="for each use in the reply; 0 is off")
    add("--presence-penalty", type=float, metavar="P", help="for any use in the reply; 0 is off")
    add("--seed", type=int, metavar="N", help="makes a sampled reply repeatable")
    add("--beams", type=int, metavar="N", help="beam search with 2 to 8 beams; 1 is off")
    add("--length-penalty", type=float, metavar="L", help="higher favours longer beams (1)")
    add("--no-cache", dest="cache", action="store_false", help="reread everything for each token")
    add("--no-thinking", dest="thinking", action="store_false", help="where the model has a switch")
    add("--no-speculation", dest="speculation", action="store_false", help="draft no tokens")
    add("--thinking-budget", type=int, metavar="N", help="close the reasoning after N tokens")
    add("--reasoning-effort", choices=EFFORTS, help="where the model's template takes one")
    add(
        "--no-loop-guard", dest="loop_guard", action="store_false", help="let a reply repeat itself"
    )
    add("--max-tokens", type=int, metavar="N", help="the most tokens in the reply (no limit)")
    add("--stop", action="append", metavar="TEXT", help="end the reply before TEXT; repeatable")
