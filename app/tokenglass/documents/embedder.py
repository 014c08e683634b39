"""The small model that turns a text into a vector, so that like meanings lie close."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers

from tokenglass.formats.safetensors_files import as_floats, map_tensors
from tokenglass.kernels.layout import Floats
from tokenglass.runners.cpu.encoder import Affine, Encoder, EncoderLayer, EncoderShape
from tokenglass.runners.threads import default_threads

MOST_TOKENS = 256  # for all-MiniLM-L6-v2, as its model card says
MOST_XLM_TOKENS = 384  # of the 512 that it could read; a passage has fewer
MODULES = (  # in the order of EncoderLayer
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *(f"{name}.dense" for name in ("attention.output", "intermediate", "output")),
    *(f"{name}.LayerNorm" for name in ("attention.output", "output")),
)


class Embedder:
    """Runs BERT with the mean of its states, or XLM-RoBERTa with its first token's state."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self._is_xlm = config["model_type"] == "xlm-roberta"
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(MOST_XLM_TOKENS if self._is_xlm else MOST_TOKENS)
        self._tokenizer.no_padding()
        tensors = map_tensors(folder / "model.safetensors")

        def module(name: str) -> Affine:
            return Affine(*(as_floats(tensors[f"{name}.{kind}"]) for kind in ("weight", "bias")))

        # It is most of the file, so it stays mapped and in its own type.
        self._words = tensors["embeddings.word_embeddings.weight"]
        places = tensors["embeddings.position_embeddings.weight"]
        kind = tensors["embeddings.token_type_embeddings.weight"][0]
        self._places = as_floats(places[2 * self._is_xlm :]) + as_floats(kind)  # XLM skips two
        self._norm = module("embeddings.LayerNorm")
        self._epsilon = config["layer_norm_eps"]
        layers = (
            EncoderLayer(*(module(f"encoder.layer.{number}.{name}") for name in MODULES))
            for number in range(config["num_hidden_layers"])
        )
        heads = config["num_attention_heads"]
        shape = EncoderShape(config["hidden_size"], heads, self._epsilon, norms_first=False)
        self._encoder = Encoder(shape, layers, default_threads())

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return a row of length 1 for each text. Only its first tokens count."""
        encoded = self._tokenizer.encode_batch_fast(list(texts))
        return np.stack([self._vector(each.ids) for each in encoded])

    def whole(self, text: str) -> tuple[Floats, int]:
        """Return the mean over all of a text's stretches, and its number of tokens."""
        first = self._tokenizer.encode(text)
        stretches = [each.ids for each in (first, *first.overflowing)]
        counts = [*map(len, stretches)]
        return _unit(np.average([*map(self._vector, stretches)], 0, counts)), sum(counts)

    def _vector(self, token_ids: list[int]) -> Floats:
        x = as_floats(self._words[token_ids]) + self._places[: len(token_ids)]
        x -= x.mean(1, keepdims=True)
        x /= np.sqrt(np.square(x).mean(1, keepdims=True) + self._epsilon)
        states = self._encoder.run(x * self._norm.weights + self._norm.bias)
        return _unit(states[0] if self._is_xlm else states.sum(0))


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)
