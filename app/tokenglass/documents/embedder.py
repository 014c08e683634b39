"""The small model that turns a text into a vector, so that like meanings lie close."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from transformers import BertConfig, BertModel

from tokenglass.runners.threads import default_threads

MOST_TOKENS = 256  # for all-MiniLM-L6-v2, as its model card says
MOST_XLM_TOKENS = 384  # of the 512 that it could read; a passage has fewer
WORDS = "embeddings.word_embeddings.weight"


class Embedder:
    """Runs BERT with the mean of its states, or XLM-RoBERTa with its first token's state."""

    def __init__(self, folder: Path) -> None:
        described = json.loads((folder / "config.json").read_bytes())
        self._is_xlm = described["model_type"] == "xlm-roberta"
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(MOST_XLM_TOKENS if self._is_xlm else MOST_TOKENS)
        self._tokenizer.enable_padding()
        weights = load_file(folder / "model.safetensors")
        self._words = weights[WORDS]  # most of the file, so it stays mapped and in its own type
        weights[WORDS] = self._words[:2]
        # from_pretrained would patch torch for all threads, while another may be loading a model.
        config = BertConfig.from_dict(
            described | {"vocab_size": 2, "model_type": "bert", "eos_token_id": 1}
        )
        config._attn_implementation = "sdpa"
        self._model = BertModel(config, add_pooling_layer=False).eval()
        self._model.load_state_dict({name: weights[name] for name in self._model.state_dict()})

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a row of length 1 for each text. Only its first tokens count."""
        return self._vectors(self._tokenizer.encode_batch(list(texts)))

    def whole(self, text: str) -> tuple[NDArray[np.float32], int]:
        """Return the mean over all of a text's stretches, and its number of tokens."""
        first = self._tokenizer.encode(text)
        stretches = [first, *first.overflowing]
        counts = [sum(each.attention_mask) for each in stretches]
        mean = np.average(self._vectors(stretches), axis=0, weights=counts)
        return (mean / np.linalg.norm(mean)).astype(np.float32), sum(counts)

    @torch.inference_mode()
    def _vectors(self, encoded: Sequence[tokenizers.Encoding]) -> NDArray[np.float32]:
        mask = torch.tensor([each.attention_mask for each in encoded])
        words = self._words[torch.tensor([each.ids for each in encoded])].float()
        places = torch.arange(mask.shape[1])[None] + 2 * self._is_xlm  # it counts from its padding
        threads = torch.get_num_threads()
        torch.set_num_threads(default_threads())
        try:
            states = self._model(inputs_embeds=words, attention_mask=mask, position_ids=places)[0]
        finally:
            torch.set_num_threads(threads)
        pooled = states[:, 0] if self._is_xlm else (states * mask[..., None]).sum(1)
        return torch.nn.functional.normalize(pooled).numpy()
