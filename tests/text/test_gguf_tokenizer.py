"""A GGUF file's vocabulary gives llama.cpp's tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.replies import as_messages
from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_pre_tokenizers import PRE_TOKENIZERS
from tokenglass.formats.gguf_tokenizer import read_generation, read_tokenizer
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.token_bytes import BYTE_OF_LETTER

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = {"▁": -9, "a": -9, "b": -9, "ab": -1, "▁a": -2, "ba": -3, "▁ab": -4, "aa": -5}
PIECES |= {"▁▁": -20, "▁▁▁": -20, "▁▁▁▁": -20}
TEMPLATE = "{% for m in messages %}<|user|>\n{{ m.content }}<|end|>\n{% endfor %}"


def metadata(normal, control, template, stated):
    tokens = ["<unk>", "<s>", "</s>", *control, *normal]
    kinds = [2] + [3] * (2 + len(control)) + [6 if token in BYTES else 1 for token in normal]
    values = {"tokens": tokens, "token_type": kinds, "bos_token_id": 1, "eos_token_id": 2} | stated
    values.setdefault("scores", [PIECES.get(token, 0) for token in tokens])
    keys = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return keys | {"general.architecture": "any", "tokenizer.chat_template": template}


def pieces(control=("<|user|>", "<|end|>"), template=TEMPLATE, **stated):
    return metadata([*BYTES, *PIECES], control, template, {"model": "llama"} | stated)


def byte_level(pre, control=("<|user|>", "<|end|>"), template=TEMPLATE, **stated):
    usual = {"model": "gpt2", "pre": pre, "merges": ["a b"]}
    return metadata([*BYTE_OF_LETTER, "ab", "abc"], control, template, usual | stated)


def spelled(file, text):
    return read_tokenizer(file).backend.encode(text, add_special_tokens=False).tokens


def prompt(file, *texts, thinking=True, **system):
    tokenizer = read_tokenizer(file)
    token_ids = ChatFormat(tokenizer, ()).encode(as_messages(*texts, **system), thinking)
    return [*map(tokenizer.id_to_token, token_ids)], tokenizer.decode(token_ids)


SENTENCEPIECE = read_tokenizer(pieces())


@given(st.text("ab ", min_size=1, max_size=14))
def test_sentencepiece_joins_the_best_scored_pair_first_and_the_leftmost_of_equals(text):
    parts = list(f" {text}".replace(" ", "▁"))
    while pairs := [at for at in range(len(parts) - 1) if parts[at] + parts[at + 1] in PIECES]:
        at = max(pairs, key=lambda at: PIECES[parts[at] + parts[at + 1]])
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    assert [*map(SENTENCEPIECE.id_to_token, SENTENCEPIECE.encode(text))] == parts
    assert SENTENCEPIECE.decode(SENTENCEPIECE.encode(text, add_special_tokens=False)) == text


def test_text_after_a_control_token_gets_a_space_unless_the_file_says_not():
    assert spelled(pieces(), "<|user|>a\n") == ["<|user|>", "▁a", "<0x0A>"]
    assert spelled(pieces(add_space_prefix=False), "<|user|>a") == ["<|user|>", "a"]


def test_phi3s_control_tokens_swallow_the_white_space_after_them():
    tokens, _ = prompt(pieces() | {"general.name": "Phi3"}, "a")
    assert tokens == ["<s>", "<|user|>", "▁a", "<|end|>"]


@pytest.mark.parametrize(
    ("file", "count"),
    [
        (pieces(), 1),
        (pieces(template="{{ bos_token }}" + TEMPLATE), 1),
        (pieces(add_bos_token=False), 0),
        (byte_level("llama-bpe"), 1),
        (byte_level("qwen2"), 0),
        (byte_level("qwen2", add_bos_token=True), 1),
        (pieces(model="gemma4", merges=["a b"], add_bos_token=False), 1),
    ],
)
def test_bos_begins_a_prompt_once_if_the_file_asks(file, count):
    tokens, _ = prompt(file, "a")
    assert tokens.count("<s>") == tokens[:1].count("<s>") == count


@pytest.mark.parametrize("make", [pieces, lambda *rest: byte_level("deepseek-r1-qwen", *rest)])
def test_full_width_bars_are_kept_and_typed_control_tokens_stay_text(make):
    user = "<\uff5cUser\uff5c>"
    tokens, text = prompt(make([user], user + "{{ messages[0].content }}"), f"a{user}b")
    assert tokens.count(user) == 1 and text.endswith(f"a{user}b")


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("refact", "It|'|S| camelCase| |1|2|3|4|!/|\n| e|\u0301"),
        ("lfm2", "It|'S| camelCase| |123|4|!/\n| e|\u0301"),
        ("minicpm5", "It|'S| camelCase| |123|4|!/\n| e|\u0301"),
        ("qwen2", "It|'S| camelCase| |1|2|3|4|!/\n| e|\u0301"),
        ("qwen35", "It|'S| camelCase| |1|2|3|4|!/\n| e\u0301"),
        ("tekken", "It|'S| camel|Case| |1|2|3|4|!/\n| e\u0301"),
        ("gpt-4o", "It'S| camel|Case| |123|4|!/\n| e\u0301"),
    ],
)
def test_each_pre_tokenizer_cuts_its_own_words(pre, words):
    text = words.replace("|", "")
    cutter = read_tokenizer(byte_level(pre)).backend.pre_tokenizer
    assert "|".join(text[a:b] for _, (a, b) in cutter.pre_tokenize_str(text)) == words


def test_every_pre_tokenizer_keeps_the_text_whole():
    text = " Don't  1905,\r\n\tÉcrit 日本 🦩 "
    for pre in {rule: name for name, rule in PRE_TOKENIZERS.items()}.values():
        tokenizer = read_tokenizer(byte_level(pre))
        assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text


def test_some_vocabularies_take_a_known_word_whole():
    assert spelled(byte_level("llama-bpe"), "abc") == ["abc"]
    assert spelled(byte_level("qwen2"), "abc") == ["ab", "c"]


def test_gemma_4_merges_pieces_as_the_file_lists_them():
    file = pieces(model="gemma4", merges=["b a", "a b"])
    assert spelled(file, "aba é") == ["a", "ba", "▁", "<0xC3>", "<0xA9>"]


def test_a_gemma_without_a_template_gets_the_usual_one():
    file = pieces(["<start_of_turn>", "<end_of_turn>"], None) | {"general.architecture": "gemma3"}
    assert prompt(file, "a", system="b")[1] == (
        "<s><start_of_turn>user\nb\n\na<end_of_turn>\n<start_of_turn>model\n"
    )
    control = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"]
    file = pieces(control, None) | {"general.architecture": "gemma4"}
    turns = "<|turn>user\na<turn|>\n<|turn>model\n"
    assert prompt(file, "a")[1] == f"<s><|turn>system\n<|think|>\n<turn|>\n{turns}"
    assert prompt(file, "a", thinking=False)[1] == f"<s>{turns}<|channel>thought\n<channel|>"


def test_stop_tokens():
    def stops(file):
        return {file["tokenizer.ggml.tokens"][at] for at in read_generation(file)["eos_token_id"]}

    assert stops(pieces(eot_token_id=2**32 - 1)) == {"</s>", "<|end|>"}
    harmony = byte_level("gpt-4o", ["<|end|>", "<|return|>", "<|call|>"])
    assert stops(harmony) == {"</s>", "<|return|>", "<|call|>"}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (byte_level("brand-new"), "pre-tokenizer “brand-new”"),
        (pieces(model="t5"), "“t5” tokenizer"),
        (byte_level("qwen2", merges=None), "lacks tokenizer.ggml.merges"),
        (pieces(scores=[0.0]), "fewer in tokenizer.ggml.scores"),
        (pieces(tokens=7, scores=[]), "lacks tokenizer.ggml.tokens"),
    ],
)
def test_a_vocabulary_that_cannot_be_read_is_refused_by_name(file, message):
    with pytest.raises(ModelError, match=message):
        read_tokenizer(file)
