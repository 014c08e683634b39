"""Finds a model's retrieval heads: those that look at a fact while the model repeats it."""

import json

import numpy as np

from tokenglass.core.assets import asset_json
from tokenglass.core.cache_files import digest, read_checked, write_checked
from tokenglass.core.insight import Head
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.paths import cache_folder
from tokenglass.core.steps import Steps
from tokenglass.engine.analysis.locating import Spelling
from tokenglass.engine.analysis.rereading import Rereader
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.kernels.layout import Floats
from tokenglass.runners.observing import Watch
from tokenglass.text.chat_format import ChatFormat

VERSION = 1  # raise it when the trial changes
HEADS_KEPT = 8


def retrieval_heads(
    model: CachedModel, chat: ChatFormat, longest: int, identity: str
) -> Steps[list[Head]]:
    """They are found once, and kept in the cache folder. `longest` is the model's own context.

    There are none if it has no attention, or can't read the trial's 400 tokens or so.
    """
    file = cache_folder() / "heads" / f"{digest(f'{VERSION} {identity}')}.heads"
    if identity and (saved := read_checked(file)):
        return [Head(*pair) for pair in json.loads(saved)]
    heads = yield from _find(CachedModel(model.runner), chat, longest)
    write_checked(file, json.dumps(heads).encode())
    return heads


def _find(model: CachedModel, chat: ChatFormat, longest: int) -> Steps[list[Head]]:
    """Ask about made-up facts, and score each head by its attention on the right sentence."""
    layers = model.runner.attention_layers
    far_sighted = [layer for layer in layers if not layer.is_sliding] or layers
    heads = [Head(layer.layer, head) for layer in far_sighted for head in range(layer.heads)]
    trial = asset_json("retrieval_trial.json")
    document = Document("notes.txt", " ".join(trial["text"]))
    scores = np.zeros(len(heads))
    for case in trial["questions"] if heads else ():
        asked = Message("user", make_parts(case["question"], others=[document]))
        prompt = chat.encode([asked], thinking=False)
        token_ids = prompt + chat.encode_prefix(prompt, case["before"] + case["answer"], "")
        scored = max(
            len(token_ids) - len(prompt + chat.encode_prefix(prompt, case["before"], "")), 1
        )
        found = Spelling([*map(chat.piece, prompt)]).find(trial["text"][case["sentence"]])
        if not found or len(token_ids) > longest:
            return []
        reader = Rereader(model, token_ids)
        start = len(token_ids) - scored - 1
        model.cache = yield from reader.cache_at(start)
        passes: list[Floats] = []
        yield from reader.score(model.cache, token_ids[start:], scored, Watch(heads), passes.append)
        for attention in passes:
            scores += attention[:, :, found[0].start : found[0].stop].sum((1, 2)) / scored
    return [heads[place] for place in np.argsort(-scores, kind="stable")[:HEADS_KEPT]]
