"""Tells a model's format of tool calls from its chat template."""

from tokenglass.text.calls.base import CallFormat
from tokenglass.text.calls.gemma_format import Gemma
from tokenglass.text.calls.json_formats import (
    Granite3,
    HarmonyCalls,
    Hermes,
    InklingCalls,
    Llama,
    Mistral,
    OlderMistral,
)
from tokenglass.text.calls.python_format import PythonList
from tokenglass.text.calls.xml_format import KEY, Glm, QwenXml, Seed
from tokenglass.text.splitters import CHANNEL, INVOKE, MESSAGE

# A template has the first format whose signs it all contains.
SIGNS: list[tuple[type[CallFormat], tuple[str, ...]]] = [
    (HarmonyCalls, (CHANNEL, MESSAGE)),
    (InklingCalls, (INVOKE,)),
    (Gemma, (Gemma.opener,)),
    (Glm, (KEY,)),
    (Seed, (Seed.opener,)),
    (QwenXml, ("<function=", "<parameter=")),
    (PythonList, (PythonList.opener,)),
    (PythonList, ("List of tools: ",)),
    (Mistral, (Mistral.opener, "[ARGS]")),
    (OlderMistral, (OlderMistral.opener,)),
    (Granite3, (Granite3.opener,)),
    (Llama, ("<|start_header_id|>", "ipython")),
]


def call_format(template: str) -> CallFormat:
    found = (kind for kind, signs in SIGNS if all(sign in template for sign in signs))
    return next(found, Hermes)()
