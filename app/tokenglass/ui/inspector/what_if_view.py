"""The formula for a cache's size, with numbers to try."""

from collections import Counter

from PySide6.QtWidgets import QSpinBox

from tokenglass.core.kv import LLAMA_3_1_8B, PACKINGS, CacheShape, Packing
from tokenglass.core.units import count_of, format_bytes
from tokenglass.ui.inspector.view import InspectionView
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.widgets.controls import Choice, Label, form, ignore_passing_wheel, say

PRECISIONS: dict[str, int | Packing] = {"32 bits": 4, "16 bits": 2, **PACKINGS}


class WhatIfView(InspectionView):
    def __init__(self, inspection: Inspection) -> None:
        super().__init__(inspection)
        self.model = Choice("Model", ["This model", "Llama-3.1-8B"])
        self.precision = Choice("Precision", PRECISIONS, "16 bits")
        self.tokens = _number("Tokens", 4096, 10_000_000)
        self.chats = _number("Chats at once", 1, 10_000)
        self.formula = Label(look="plain", wrap=True)
        self.grouping = Label(look="small", wrap=True)
        self.result = Label(look="figure")
        self.lay_out(
            "What if",
            "The size follows from the model's shape. These figures are calculated, not measured.",
            form(self.model, self.tokens, self.precision, self.chats),
            *(self.result, self.formula, self.grouping),
        )
        for changed in (
            self.model.currentIndexChanged,
            self.precision.currentIndexChanged,
            self.tokens.valueChanged,
            self.chats.valueChanged,
        ):
            changed.connect(self.refresh)

    def refresh(self) -> None:
        loaded = self.inspection.model
        shape = (
            LLAMA_3_1_8B if self.model.currentIndex() else loaded.cache_shape if loaded else None
        )
        if not shape:
            for label, text in (
                (self.result, ""),
                (
                    self.formula,
                    "This model's shape is unknown." if loaded else "No model is loaded.",
                ),
                (self.grouping, ""),
            ):
                say(label, text)
            return
        tokens = self.tokens.value()
        chats = self.chats.value()
        precision = PRECISIONS[self.precision.currentText()]
        say(self.result, format_bytes(chats * shape.size(tokens, precision)))
        formula = _formula(shape, tokens, precision)
        say(self.formula, f"= {chats:,} chats × ({formula})" if chats > 1 else f"= {formula}")
        say(self.grouping, _grouping(shape, chats * shape.size(tokens, precision, grouped=False)))


def _formula(shape: CacheShape, tokens: int, precision: int | Packing) -> str:
    terms = []
    for layer, count in Counter(shape.attending).items():
        kept = layer.kept_tokens(tokens)
        heads = (
            f"2 (key, value) × {count_of(count, 'layer')} × {count_of(layer.kv_heads, 'KV head')}"
        )
        if isinstance(precision, Packing) and layer.can_be_packed:
            terms.append(
                f"{heads} × ({precision.vector_bytes(layer.head_size)} bytes × {kept:,} tokens + "
                f"{layer.head_size * shape.value_bytes} bytes × "
                f"{precision.exact_tokens(tokens)} exact tokens)"
            )
        else:
            width = precision if isinstance(precision, int) else shape.value_bytes
            terms.append(f"{heads} × {layer.head_size} values × {width} bytes × {kept:,} tokens")
    if state := sum(layer.state_bytes for layer in shape.layers):
        terms.append(f"{format_bytes(state)} of recurrent state")
    return " + ".join(terms) or "nothing: this model has no cache"


def _grouping(shape: CacheShape, ungrouped: int) -> str:
    if not (shape.attending and shape.heads):
        return ""
    kv_heads = shape.attending[0].kv_heads
    if kv_heads >= shape.heads:
        return "Every head has keys and values of its own: there is no grouped-query attention."
    return (
        f"With grouped-query attention (GQA), {shape.heads} heads share {kv_heads} sets of keys "
        f"and values. Without it: {ungrouped / 2**20:,.0f} MiB."
    )


def _number(name: str, value: int, most: int) -> QSpinBox:
    box = QSpinBox(minimum=1, maximum=most, value=value)
    box.setAccessibleName(name)
    box.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
    ignore_passing_wheel(box)
    return box
