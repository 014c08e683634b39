"""The ranges of the sampling sliders, and what each one does."""

from typing import Any

from tokenglass.core.settings import NO_LIMIT
from tokenglass.ui.widgets.slider import Scale

SAMPLING_ONLY = ("temperature", "top_k", "top_p", "min_p")
LIMIT: dict[str, Any] = {"low": 0, "high": 4096, "step": 16, "most": 999_999}
LIMIT |= {"zero_is_off": True, "off_value": NO_LIMIT}
SCALES = {
    "temperature": Scale("Temperature", "Low is predictable, high is surprising.", 0, 2, 0.01, 100),
    "top_k": Scale("Top-k", "Keep only this many likeliest tokens.", 0, 200, 1, 999_999, True),
    "top_p": Scale("Top-p", "Keep the likeliest, up to this total probability.", 0, 1, 0.01, 1),
    "min_p": Scale("Min-p", "Drop tokens below this share of the best.", 0, 0.5, 0.01, 1, True),
    "beams": Scale("Beams", "Follow this many likely replies at once.", 2, 8, 1, 8, least=2),
    "length_penalty": Scale(
        "Length penalty", "Higher favours longer replies.", -1, 3, 0.05, 10, least=-10
    ),
    "repetition_penalty": Scale(
        "Repetition penalty", "Above 1, used tokens become less likely.", 1, 2, 0.01, 100
    ),
    "frequency_penalty": Scale(
        "Frequency penalty", "Each use in the reply makes a token less likely.", -2, 2, 0.05, 2
    ),
    "presence_penalty": Scale(
        "Presence penalty", "Any use in the reply makes a token less likely.", -2, 2, 0.05, 2
    ),
    "max_tokens": Scale("Max tokens", "The most tokens that a reply may have.", **LIMIT),
    "thinking_budget": Scale(
        "Thinking budget", "After this many tokens of reasoning, the model must answer.", **LIMIT
    ),
}
