"""How each byte-level vocabulary cuts text into words. A GGUF file gives only the rule's name."""

from dataclasses import dataclass

CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
LEAD = r"[^\r\n\p{L}\p{N}]?"  # a space or a sign before a word
SIGNS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s+(?!\S)|\s+"
LINES = rf"\s*[\r\n]+|{SPACES}"
DIGIT = r"\p{N}"
THREE_DIGITS = r"\p{N}{1,3}"
# llama.cpp tells the cases apart only in ASCII.
UPPER = r"[\p{L}\p{M}&&[^a-z]]"
LOWER = r"[\p{L}\p{M}&&[^A-Z]]"
CASED_WORD = f"{LEAD}(?:{UPPER}*{LOWER}+|{UPPER}+{LOWER}*)"
HAN_AND_HANGUL = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"


def _words_and(number: str) -> str:
    return rf"{CONTRACTION}|{LEAD}\p{{L}}+|{number}|{SIGNS}[\r\n]*|{LINES}"


GPT2 = rf"'(?:[stmd]|[rv]e|ll)| ?\p{{L}}+| ?\p{{N}}+|{SIGNS}|{SPACES}"
LLAMA3 = _words_and(THREE_DIGITS)
QWEN35 = (
    rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{LINES}"
)
TEKKEN = rf"{CASED_WORD}|{DIGIT}|{SIGNS}[\r\n/]*|{LINES}"
GPT4O = rf"{CASED_WORD}(?:{CONTRACTION})?|{THREE_DIGITS}|{SIGNS}[\r\n/]*|{LINES}"
BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
DEEPSEEK_LLM = (
    r"[\r\n]",
    r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+\z",
    HAN_AND_HANGUL,
    r"\p{N}+",
)
DEEPSEEK_V3 = (
    THREE_DIGITS,
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + LINES,
)


@dataclass(frozen=True)
class PreTokenizer:
    patterns: tuple[str, ...]  # each cuts up the pieces that the one before it left
    keeps_words: bool = False  # a word that is a token is taken whole, whatever the merges say
    adds_bos: bool = False  # unless the file says otherwise


_BY_NAMES = {
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo jais gigachat a.x-4.0 mellum exaone4 trillion granite-docling": (
        PreTokenizer((GPT2,))
    ),
    "smollm refact starcoder command-r codeshell exaone minerva-7b mellum2": (
        PreTokenizer((DIGIT, GPT2))
    ),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2": (
        PreTokenizer((LLAMA3,), keeps_words=True, adds_bos=True)
    ),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer((LLAMA3,)),
    "glm4 glm5": PreTokenizer((LLAMA3,), keeps_words=True),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan solar-open megrez kormo f2llmv2 domyn-edge grok-2": (
        PreTokenizer((_words_and(DIGIT),))
    ),
    "qwen35": PreTokenizer((QWEN35,)),
    "minicpm5": PreTokenizer((THREE_DIGITS, _words_and(r"\p{N}+")), keeps_words=True),
    "tekken pixtral": PreTokenizer((TEKKEN,), keeps_words=True, adds_bos=True),
    "gpt-4o llama4 kanana2 talkie minimax-m2": PreTokenizer((GPT4O,)),
    "inkling2": PreTokenizer((GPT4O,), keeps_words=True),
    "falcon": PreTokenizer((r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}")),
    "bloom poro-chat gpt3-finnish": PreTokenizer((BLOOM,)),
    "viking": PreTokenizer((BLOOM, DIGIT)),
    "deepseek-llm": PreTokenizer(DEEPSEEK_LLM),
    "deepseek-coder": PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", HAN_AND_HANGUL, DIGIT)),
    "deepseek-v3 hunyuan-dense joyai-llm": PreTokenizer(DEEPSEEK_V3),
}
PRE_TOKENIZERS = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
