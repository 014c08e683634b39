"""Looks into a transformers model's pass through hooks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tokenglass.runners.observing import ChosenExperts, Watch


class Recorder:
    def __init__(self, model: Any, blocks: Sequence[torch.nn.Module], watch: Watch) -> None:
        self._model = model
        self._blocks = blocks
        self._watch = watch
        self._weights: dict[int, list[Tensor]] = defaultdict(list)  # by watched head, then pass
        self._states: dict[torch.nn.Module, Tensor] = {}  # in the order that the blocks ran
        self._experts: dict[torch.nn.Module, ChosenExperts] = {}
        self.head_counts: dict[int, int] = {}  # by layer
        # With attention residuals, this module makes one state of the blocks' sums.
        self._final_input = getattr(model.get_decoder(), "final_input", None)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Only eager attention gives its weights."""
        usual = self._model.config._attn_implementation
        layers = self._model.config.get_text_config().num_hidden_layers
        with ExitStack() as hooks:
            self._model.set_attn_implementation("eager")
            hooks.callback(self._model.set_attn_implementation, usual)
            for index, block in enumerate(self._blocks):
                hooks.enter_context(block.register_forward_hook(self._note_state))
                for name, module in block.named_modules():
                    if _attends(module) and not any(map(_attends, module.children())):
                        note = partial(self._note_weights, index % layers)
                        hooks.enter_context(module.register_forward_hook(note))
                    elif name.rpartition(".")[2] == "experts":
                        note = partial(self._note_experts, block)
                        hooks.enter_context(module.register_forward_hook(note))
            yield

    def attention(self, rows: int, end: int) -> Tensor:
        """A sliding layer gives weights only for the latest tokens."""
        found = torch.zeros(len(self._watch.heads), rows, end)
        for number, passes in self._weights.items():
            done = 0
            for weights in reversed(passes):
                if count := min(len(weights), rows - done):
                    columns = slice(end - done - weights.shape[1], end - done)
                    found[number, rows - done - count : rows - done, columns] = weights[-count:]
                    done += count
        return found

    @property
    def experts(self) -> list[ChosenExperts]:
        return [self._experts.get(block, ()) for block in self._states]

    def layer_logits(self, run: Callable[[int], Tensor]) -> Tensor:
        """`run` reads that many tokens. Their last states are replaced by those of the layers.

        So the model itself applies its final norm and its head, whatever it calls them.
        """
        states = torch.stack(list(self._states.values()))[None]

        def replace(block: object, inputs: object, output: Any) -> Any:
            if isinstance(output, Tensor):
                return states.to(output)
            return states.to(output[0]), *output[1:]

        with (self._final_input or list(self._states)[-1]).register_forward_hook(replace):
            return run(len(self._states))

    def _note_state(self, block: torch.nn.Module, inputs: Any, output: Any) -> None:
        state = output if isinstance(output, Tensor) else output[0]
        if self._final_input:
            last_sum, sums = inputs[:2]
            if block.is_block_boundary:
                sums = torch.cat([sums, last_sum[:, :, None]], dim=2)
            state = self._final_input(sums, state)[0]
        self._states[block] = state[0, -1].float().cpu()

    def _note_weights(self, layer: int, module: object, inputs: object, output: Any) -> None:
        weights = output[1] if isinstance(output, tuple) and len(output) > 1 else None
        if isinstance(weights, Tensor) and weights.ndim == 4:
            self.head_counts[layer] = weights.shape[1]
            for number, head in enumerate(self._watch.heads):
                if head.layer == layer:
                    self._weights[number].append(weights[0, head.head].float().cpu().clone())

    def _note_experts(
        self, block: torch.nn.Module, module: object, inputs: Any, output: object
    ) -> None:
        if len(inputs) == 3 and inputs[1].shape == inputs[2].shape:
            _, chosen, weights = inputs
            self._experts[block] = tuple(
                zip(chosen[-1].tolist(), weights[-1].tolist(), strict=True)
            )


def _attends(module: torch.nn.Module) -> bool:
    return type(module).__name__.endswith("Attention")
