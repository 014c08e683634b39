"""A GGUF file's tokenizer, chat template and stop tokens."""

from collections.abc import Mapping
from typing import Any

from tokenizers import processors

from tokenglass.formats.gguf_vocabulary import CONTROL, END_TOKENS, NORMAL, Vocabulary
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer
from tokenglass.text.template import control_tokens
from tokenglass.text.tokenizer import TokenizerInfo

SAMPLING_KEYS = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}

# Ollama's files have no template. These are Gemma's formats, by the tokens around a turn.
GEMMA_TEMPLATES = {
    ("<start_of_turn>", "<end_of_turn>"): (
        "{{ bos_token }}{% for turn in messages if turn.role != 'system' %}"
        "<start_of_turn>{{ 'user' if turn.role == 'user' else 'model' }}\n"
        "{{ turn.content | trim }}<end_of_turn>\n{% endfor %}"
        "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    ),
    ("<|turn>", "<turn|>"): (
        "{{ bos_token }}{% set mode = '<|think|>\n' if enable_thinking else '' %}"
        "{% if mode and messages[0].role != 'system' %}<|turn>system\n{{ mode }}<turn|>\n"
        "{% endif %}{% for turn in messages %}"
        "<|turn>{{ 'model' if turn.role == 'assistant' else turn.role }}\n"
        "{{ mode if loop.first and turn.role == 'system' }}{{ turn.content | trim }}<turn|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|turn>model\n"
        "{{ '<|channel>thought\n<channel|>' if not mode }}{% endif %}"
    ),
}


def read_tokenizer(metadata: Mapping[str, Any]) -> StandaloneTokenizer:
    vocabulary = Vocabulary(metadata)
    vocabulary.kinds |= dict.fromkeys(_end_tokens(vocabulary), CONTROL)
    named = {f"{role}_token": token for role in ("bos", "eos") if (token := vocabulary.named(role))}
    vocabulary.kinds |= dict.fromkeys(named.values(), CONTROL)
    template = metadata.get("tokenizer.chat_template")
    adds_space = True
    if not template and str(metadata.get("general.architecture")).startswith("gemma"):
        for turn_tokens, usual in GEMMA_TEMPLATES.items():
            if all(token in vocabulary.ids for token in turn_tokens):
                vocabulary.kinds |= dict.fromkeys(turn_tokens, CONTROL)
                template = usual
                adds_space = False  # Gemma never does, and Ollama doesn't write that down
    backend = vocabulary.tokenizer(vocabulary.stated("add_space_prefix", adds_space))
    if "<start_of_image>" in vocabulary.ids:  # Gemma 3's files leave out its picture's stand-in
        backend.add_special_tokens(["<image_soft_token>"])
    bos = named.get("bos_token") if vocabulary.adds_bos else None
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single="bos $A",
            special_tokens=[{"id": "bos", "ids": [vocabulary.ids[bos]], "tokens": [bos]}],
        )
    info = TokenizerInfo(
        size=backend.get_vocab_size(),
        chat_template=template or "",
        named_tokens=named,
        eos_token_id=vocabulary.ids.get(named.get("eos_token", "")),
        control_tokens=control_tokens(backend.get_added_tokens_decoder().values(), template or ""),
        first_token_id=vocabulary.ids[bos] if bos else None,
    )
    return StandaloneTokenizer(backend, info)


def read_generation(metadata: Mapping[str, Any]) -> dict[str, Any]:
    vocabulary = Vocabulary(metadata)
    stop_tokens = [*map(vocabulary.named, ("eos", "eot", "eom")), *_end_tokens(vocabulary)]
    stop_ids = {vocabulary.ids[token] for token in stop_tokens if token}
    if isinstance(listed := vocabulary.stated("eos_token_ids"), list):  # Ollama's key
        stop_ids.update(each for each in listed if isinstance(each, int))
    return {"eos_token_id": sorted(stop_ids)} | {
        name: round(metadata[f"general.sampling.{key}"], 4)
        for key, name in SAMPLING_KEYS.items()
        if f"general.sampling.{key}" in metadata
    }


def _end_tokens(vocabulary: Vocabulary) -> set[str]:
    found = END_TOKENS & vocabulary.ids.keys()
    if "<|return|>" in found:  # in the harmony format, this only ends one message of a reply
        found.discard("<|end|>")
    if vocabulary.kinds.get("</s>") == NORMAL or found & {"<end_of_turn>", "<turn|>"}:
        found.discard("</s>")  # the HTML tag
    return found
