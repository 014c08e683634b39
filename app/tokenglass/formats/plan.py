"""Which of a model's tensors become which of a fast runner's weights, and in what format."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from tokenglass.arch.registry import family_of
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.errors import ModelError
from tokenglass.core.memory import SHARE_OF_MEMORY, installed_memory, refuse_if_too_large
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.formats.reader import missing_weights_error, unknown_tensor_error
from tokenglass.formats.source import ModelSource
from tokenglass.formats.widths import FORMS, matrix_bits, table_bits
from tokenglass.kernels.layout import CODE_BITS, FP4


def plan_parts(spec: ModelSpec, source: ModelSource, weights: str) -> list[Part]:
    """List a model's parts. Unless `weights` names a form, a quantised tensor keeps its width."""
    planner = _Planner(spec, source, weights)
    hidden = spec.embedding.hidden
    vocabulary = spec.embedding.vocabulary
    parts = [planner.table("embedding", is_multiplied=spec.head.tied)]
    if spec.embedding.is_normed:
        parts.append(planner.outer("embedding_norm", hidden))
    if size := spec.layer_input_size:
        parts += [
            replace(planner.outer("layer_embedding", vocabulary, size, True), share_read=0),
            planner.outer("layer_projection", size, hidden, True),
            planner.outer("layer_projection_norm", spec.layers[0].input_size),
        ]
    uses = Counter(
        f"{spec.stored_as(index)}.{name}"
        for index, layer in enumerate(spec.layers)
        for name in layer.shapes(hidden)
    )
    for index in spec.stored_layers:
        for part in planner.layer(index, (index + 0.5) / len(spec.stored_layers)):
            parts.append(replace(part, share_read=uses.get(part.name, 1) * part.share_read))
    parts.append(planner.outer("norm", hidden))
    if not spec.head.tied:
        parts.append(planner.table("head", is_multiplied=True))
    wanted = _wanted_shapes(parts)
    _check_shapes(wanted, source)
    if source.is_gguf:
        _check_all_used(set(wanted) | set(planner.spare_tensors()), source)
    return parts


def has_draft_head(source: ModelSource) -> bool:
    join = family_of(source.description.config).draft_head_modules.get("join")
    return f"{join}.weight" in source.description.shapes


def plan_draft_head(spec: ModelSpec, source: ModelSource) -> list[Part]:
    """List a draft head's own parts. It is small, so it is never narrowed below 8 bits."""
    planner = _Planner(spec, source, "auto")
    hidden = spec.embedding.hidden
    parts = [
        *(planner.outer(name, hidden) for name in ("before_join_token", "before_join_state")),
        planner.outer("join", hidden, 2 * hidden, is_matrix=True),
        *planner.layer(0, 1.0),
        planner.outer("norm", hidden),
    ]
    _check_shapes(_wanted_shapes(parts), source)
    return parts


def parts_that_fit(spec: ModelSpec, source: ModelSource, weights: str) -> list[Part]:
    """Plan for main memory, where `auto` takes the best form that leaves room for the rest."""
    room = SHARE_OF_MEMORY * installed_memory()
    for form in ("auto", "q6", "q4") if weights == "auto" else (weights,):
        parts = plan_parts(spec, source, form)
        if (size := sum(part.size for part in parts)) <= room:
            break
    refuse_if_too_large(source.name, size)
    return parts


def weights_label(parts: list[Part]) -> str:
    """Name the narrowest format among the parts."""
    return f"q{min(CODE_BITS[part.bits] for part in parts if part.bits != FLOAT_BITS)}"


class _Planner:
    def __init__(self, spec: ModelSpec, source: ModelSource, weights: str) -> None:
        self._spec = spec
        family = self._family = family_of(source.description.config)
        self._modules = family.draft_head_modules if spec.is_draft_head else family.outer_modules
        self._shapes = source.description.shapes
        self._stored_bits = source.description.quantised_bits
        self._form = weights if weights in FORMS else None

    def outer(self, name: str, rows: int, columns: int = 1, is_matrix: bool = False) -> Part:
        tensor = f"{self._modules[name]}.weight"
        if is_matrix:
            return Part(name, tensor, rows, columns, self._width(tensor, FORMS.__getitem__))
        return Part(name, tensor, rows, addend=self._family.adds_one(name))

    def table(self, name: str, is_multiplied: bool) -> Part:
        tensor = f"{self._modules[name]}.weight"
        bits = self._width(tensor, table_bits)
        bits = 8 if bits == FP4 else bits  # no kernel looks rows up in that
        sizes = self._spec.embedding
        part = Part(name, tensor, sizes.vocabulary, sizes.hidden, bits)
        stored = sizes.stored_rows or sizes.vocabulary, sizes.hidden
        return replace(part, share_read=1 if is_multiplied else 0, stored_shape=stored)

    def layer(self, index: int, depth: float) -> Iterator[Part]:
        layer, hidden = self._spec.stored_layers[index], self._spec.embedding.hidden
        floats = [self._floats(name, index, *shape) for name, shape in layer.floats(hidden).items()]
        taken = {part.tensor for part in floats}
        for part in floats:
            yield from self._with_bias(part, taken) if part.columns > 1 else [part]
        experts = layer.experts
        of_experts = experts.expert_matrices(hidden) if experts else {}
        matrices = layer.matrices(hidden) | of_experts
        tensors = {name: self._tensor(name, index) for name in matrices}
        sharers = Counter(tensors.values())
        rows_taken: Counter[str] = Counter()
        for name, (rows, columns) in matrices.items():
            tensor = tensors[name]
            run = self._family.run_length(name, tensor, layer) if sharers[tensor] > 1 else 0
            bits = self._width(
                tensor.format(0), partial(matrix_bits, name=name, layer=layer, depth=depth)
            )
            part = Part(f"{index}.{name}", tensor, rows, columns, bits, rows_taken[tensor], run=run)
            rows_taken[tensor] += rows
            if experts and name in of_experts:
                part = replace(
                    part,
                    experts=experts.count,
                    share_read=experts.active / experts.count,
                    transposed=self._family.transposes_experts and not tensor.endswith(".weight"),
                )
            yield from self._with_bias(part)

    def spare_tensors(self) -> Iterator[str]:
        """Yield those that a file may hold, though the model doesn't use them."""
        for index, layer in self._spec.stored_layers.items():
            if layer.attention and layer.attention.kv_from is not None:
                yield from (self._tensor(name, index) for name in ("k", "v", "k_norm"))

    def _floats(self, name: str, index: int, rows: int, columns: int) -> Part:
        own = f"{index}.{name}"
        if places := self._family.rearranged(name, index, self._spec):
            tensor, shape, arrange = next(
                (p for p in places if p.tensor in self._shapes), places[0]
            )
            return Part(own, tensor, rows, columns, stored_shape=shape, arrange=arrange)
        addend = self._family.adds_one(name)
        return Part(own, self._tensor(name, index), rows, columns, addend=addend)

    def _width(self, tensor: str, bits_in: Callable[[str], int]) -> int:
        stored = self._stored_bits.get(tensor, 8)
        if self._form is None:
            return stored
        bits = bits_in(self._form)
        # More bits than the file has would gain nothing. Only q8 is asked for as it is.
        return stored if self._form != "q8" and CODE_BITS[stored] <= bits else bits

    def _tensor(self, name: str, index: int) -> str:
        """Return the first of the family's places for a weight that exists, or else the first."""
        modules = self._family.layer_modules[name]
        layers = self._modules.get("layers", "model.layers")
        names = [
            f"{layers}.{index}.{module}{suffix}"
            for module in ((modules,) if isinstance(modules, str) else modules)
            for suffix in (".weight", "")
        ]
        return next((each for each in names if each.format(0) in self._shapes), names[0])

    def _with_bias(self, part: Part, taken: Collection[str] = ()) -> Iterator[Part]:
        """Yield the part, and its bias unless that is among the tensors `taken` for other uses."""
        yield part
        module = part.tensor.removesuffix(".weight")
        for tensor in (f"{module}.bias", f"{module}_bias"):
            if tensor.format(0) in self._shapes and tensor not in taken:
                bias = replace(part, name=f"{part.name}_bias", tensor=tensor, transposed=False)
                yield replace(bias, columns=1, bits=FLOAT_BITS, addend=0.0)


def _wanted_shapes(parts: list[Part]) -> dict[str, tuple[int, ...]]:
    wanted: dict[str, tuple[int, ...]] = {}
    for part in parts:
        shape: tuple[int, ...] = (part.first_row + part.rows,)
        if part.bits != FLOAT_BITS or part.columns > 1:
            shape = (part.columns, *shape) if part.transposed else (*shape, part.columns)
        shape = part.stored_shape or shape
        if "{}" in part.tensor:
            wanted |= {part.tensor.format(expert): shape for expert in range(part.experts)}
        else:
            wanted[part.tensor] = (part.experts, *shape) if part.experts else shape
    return wanted


def _check_shapes(wanted: dict[str, tuple[int, ...]], source: ModelSource) -> None:
    """Raise ModelError unless every tensor has the shape that the config promises."""
    shapes = source.description.shapes
    for tensor, shape in wanted.items():
        if tensor not in shapes:
            raise missing_weights_error(source.name, tensor)
        if [n for n in shapes[tensor] if n != 1] != [n for n in shape if n != 1]:
            raise ModelError(
                f"In {source.name}, {tensor} has the shape {shapes[tensor]}, but its config "
                f"says {shape}. Get the model again."
            )


def _check_all_used(used: set[str], source: ModelSource) -> None:
    of_draft_head = tuple(family_of(source.description.config).draft_head_modules.values())
    tensors = source.description.shapes.keys() - used
    if unused := sorted(each for each in tensors if not each.startswith(of_draft_head)):
        raise unknown_tensor_error(source.name, unused[0])
