"""An engine around a runner that says set tokens, for text no small model can be made to write."""

import numpy as np

from tests.support.replies import chat_format
from tests.support.tiny import EOS, byte_tokenizer, tiny_model
from tokenglass.core.events import ModelInfo
from tokenglass.engine.engine import Engine
from tokenglass.runners.observing import Output
from tokenglass.runners.transformers.runner import TransformersRunner


class ScriptedRunner(TransformersRunner):
    """Keeps a real cache. An exception in the script is raised when its turn comes."""

    def __init__(self, script, vocabulary):
        super().__init__(tiny_model(vocab_size=vocabulary))
        self.script = list(script)

    def forward(self, spans, cancel):
        logits = np.zeros_like(super().forward(spans, cancel).logits)
        upcoming = self.script.pop(0) if self.script else EOS
        if isinstance(upcoming, Exception):
            raise upcoming
        logits[-1, upcoming] = 50
        return Output(logits)


def scripted_engine(script, tokenizer=None, stop_ids=(), context=512):
    tokenizer = tokenizer or byte_tokenizer()
    if isinstance(script, str):
        script = tokenizer.encode(script, add_special_tokens=False)
    runner = ScriptedRunner(script, len(tokenizer))
    runner.prefill_chunk = context  # one pass, so the script starts at the reply
    return Engine(runner, chat_format(tokenizer, stop_ids), context)


def scripting(monkeypatch, *replies):
    """Make every model that is opened say these replies, one after another."""
    engine = scripted_engine("</s>".join(replies), context=8192)
    info = ModelInfo(
        id="s", name="s", runner="transformers", device="cpu", device_label="CPU", context=8192
    )
    monkeypatch.setattr("tokenglass.backends.local.load_engine", lambda *_: (engine, info))
    return engine
