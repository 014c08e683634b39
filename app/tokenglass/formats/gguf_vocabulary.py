"""Builds a tokenizer that gives llama.cpp's tokens from a GGUF file's vocabulary."""

from collections.abc import Iterable, Mapping
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_pre_tokenizers import PRE_TOKENIZERS

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4  # token types
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece spells it
SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
PHI3_KEEPS_SPACE_AFTER = ("<unk>", "<s>", "<|endoftext|>")
# Files often declare only one of a model's stop tokens, and some mark the others as plain text.
END_TOKENS = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"}
END_TOKENS |= {"<|end|>", "<|return|>", "<|call|>", "<EOT>", "</s>"}
END_TOKENS |= {"<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>"}
END_TOKENS |= {"<\uff5cend\u2581of\u2581sentence\uff5c>"}

Merge = tuple[str, str]


class Vocabulary:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._metadata = metadata
        self.model = self.stated("model")
        self._pre = self.stated("pre") or "default"
        if self._pre == "gemma4" and self.stated("merges"):
            self.model = "gemma4"
        self.ids: dict[str, int] = {}
        for token_id, token in enumerate(self._list("tokens", str)):
            is_usable = token and token not in self.ids
            self.ids[token if is_usable else f"[EMPTY_{token_id}]"] = token_id
        self.tokens = list(self.ids)
        self.kinds = dict(zip(self.tokens, self._per_token("token_type", NORMAL), strict=False))

    def stated(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"tokenizer.ggml.{key}", default)

    def named(self, role: str) -> str | None:
        """Return the token with a role such as bos, if the file has one."""
        usual = SENTENCEPIECE_IDS.get(role) if self.model == "llama" else None
        token_id = self.stated(f"{role}_token_id", usual)
        is_known = isinstance(token_id, int) and 0 <= token_id < len(self.tokens)
        return self.tokens[token_id] if is_known else None

    @property
    def adds_bos(self) -> bool:
        if self.model == "gemma4":  # it needs one, though its first files said otherwise
            return True
        rule = PRE_TOKENIZERS.get(self._pre)
        return bool(self.stated("add_bos_token", self.model == "llama" or (rule and rule.adds_bos)))

    def tokenizer(self, adds_space: bool) -> Tokenizer:
        """With `adds_space`, SentencePiece puts a space before each text between control tokens."""
        if self.model == "llama":
            tokenizer = self._pieces(self._merges_by_score(), adds_space)
        elif self.model == "gemma4":
            tokenizer = self._pieces(self._stated_merges(), adds_space=False)
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+"), "isolated")
        elif self.model == "gpt2":
            tokenizer = self._byte_level()
        else:
            raise self._error(f"has a “{self.model}” tokenizer, which Tokenglass can't read")
        tokenizer.add_tokens(self._added_tokens())
        return tokenizer

    def _byte_level(self) -> Tokenizer:
        if not (rule := PRE_TOKENIZERS.get(self._pre)):
            raise self._error(
                f"needs the pre-tokenizer “{self._pre}”, which Tokenglass doesn't have"
            )
        merges = self._stated_merges()
        tokenizer = Tokenizer(models.BPE(self.ids, merges, ignore_merges=rule.keeps_words))
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rule.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer

    def _pieces(self, merges: list[Merge], adds_space: bool) -> Tokenizer:
        model = models.BPE(self.ids, merges, unk_token=self.named("unknown"), byte_fallback=True)
        tokenizer = Tokenizer(model)
        spelling: list[Any] = [normalizers.Replace(" ", SPACE)]
        reading = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        if adds_space:
            spelling.insert(0, normalizers.Prepend(SPACE))
            reading.append(decoders.Strip(" ", 1, 0))
        tokenizer.normalizer = normalizers.Sequence(spelling)
        tokenizer.decoder = decoders.Sequence(reading)
        return tokenizer

    def _stated_merges(self) -> list[Merge]:
        # llama.cpp's tools leave out an empty list.
        lines = self._list("merges", str) if self.stated("merges") else []
        if not lines and any(len(t) > 1 and kind == NORMAL for t, kind in self.kinds.items()):
            raise self._error("lacks tokenizer.ggml.merges")
        cuts = ((line, line.find(" ", 1)) for line in lines)
        return self._possible((line[:at], line[at + 1 :]) for line, at in cuts)

    def _merges_by_score(self) -> list[Merge]:
        """SentencePiece joins the neighbours that make the best-scored token, leftmost first.

        Among equal scores, as runs of spaces have, taking the longest left part first does that.
        """
        scores = dict(zip(self.tokens, self._per_token("scores", 0.0), strict=False))
        merges = self._possible(
            (token[:at], token[at:]) for token in self.tokens for at in range(1, len(token))
        )
        return sorted(merges, key=lambda pair: (-scores[pair[0] + pair[1]], -len(pair[0])))

    def _possible(self, merges: Iterable[Merge]) -> list[Merge]:
        """Keep the merges of two tokens into a third. Plain text never makes a control token."""
        known = self.ids
        results = {
            token
            for token, kind in self.kinds.items()
            if kind == NORMAL or (kind == USER_DEFINED and not token.startswith(("<", "[")))
        }
        return [(a, b) for a, b in merges if a in known and b in known and a + b in results]

    def _added_tokens(self) -> list[AddedToken]:
        # Files don't say which tokens swallow the white space after them. llama.cpp goes by name.
        name = str(self._metadata.get("general.name", "")).lower()
        is_phi3 = "phi-3" in name or "phi3" in name
        return [
            AddedToken(
                token,
                special=kind != USER_DEFINED,
                normalized=False,
                rstrip=is_phi3 and token not in PHI3_KEEPS_SPACE_AFTER,
            )
            for token, kind in self.kinds.items()
            if kind in (UNKNOWN, CONTROL, USER_DEFINED)
        ]

    def _list(self, key: str, kind: type | tuple[type, ...]) -> list[Any]:
        values = self.stated(key)
        if not (isinstance(values, list) and values and isinstance(values[0], kind)):
            raise self._error(f"lacks tokenizer.ggml.{key}")
        return values

    def _per_token(self, key: str, default: float) -> list[Any]:
        if self.stated(key) is None:
            return [default] * len(self.tokens)
        values = self._list(key, (int, float))
        if len(values) < len(self.tokens):
            raise self._error(f"has {len(self.tokens):,} tokens, but fewer in tokenizer.ggml.{key}")
        return values

    def _error(self, problem: str) -> ModelError:
        return ModelError(f"This GGUF file {problem}.")
