"""The forward pass of every family, on every fast runner."""

from functools import partial, reduce

from tokenglass.arch.layers.attention_residual import Blocks
from tokenglass.arch.layers.relative_attention import RelativeAttention
from tokenglass.arch.ops import Ops, T
from tokenglass.arch.spec import LayerSpec, ModelSpec


def forward(spec: ModelSpec, ops: Ops[T], logit_rows: int, all_states: bool = False) -> T | None:
    """Add the pass's tokens to the layers' state. Return the logits of the last rows, if any.

    With `all_states`, the other rows also go through all layers, for the tap "states".
    """
    ops.enter(None, spec.head.epsilon)
    stream = ops.embed("embedding", spec.embedding.scale)
    if spec.embedding.is_normed:
        stream = ops.norm(stream, "embedding_norm")
    stream = ops.with_pictures(stream)
    if spec.layers[0].residual:
        stream = _through_blocks(spec, ops, stream)
        return logits_of(spec, ops, stream, logit_rows) if logit_rows else None
    if spec.is_draft_head:
        states = ops.norm(ops.given("states", spec.embedding.hidden), "before_join_state")
        both = ops.side_by_side(ops.norm(stream, "before_join_token"), states)
        (stream,) = ops.project(both, "join")
    inputs = _layer_inputs(spec, ops, stream) if spec.layer_input_size else None
    for index, layer in enumerate(spec.layers):
        ops.enter(index, layer.norms.epsilon)
        stream = _mix(layer, ops, stream)
        if index == spec.last_caching_layer and not all_states:  # the rest is only for logits
            if not logit_rows:
                return None
            stream = ops.last_rows(stream, logit_rows)
            inputs = None if inputs is None else ops.last_rows(inputs, logit_rows)
        stream = _feed_forward(layer, ops, stream, spec.embedding.hidden)
        if inputs is not None:
            own = ops.columns(inputs, index * layer.input_size, layer.input_size)
            stream = _add_layer_input(layer, ops, stream, own)
        if layer.scales_output:
            stream = ops.scale(stream, "output_scale")
        ops.tap("stream", stream)
    return logits_of(spec, ops, stream, logit_rows if all_states else 0)


def replay(spec: ModelSpec, ops: Ops[T]) -> None:
    """Add tokens to the recurrent layers' state alone, from what an earlier pass kept of them."""
    for index, each in spec.recurrences:
        ops.enter(index, spec.layers[index].norms.epsilon, spec.stored_as(index))
        each.recur(ops, *(ops.given(name, width) for name, width in each.inputs.items()))


def logits_of(spec: ModelSpec, ops: Ops[T], stream: T, last_rows: int = 0) -> T:
    """Apply the last norm and the head. The logit lens does this to earlier layers' streams."""
    head = spec.head
    ops.enter(None, head.epsilon)
    states = ops.norm(stream, "norm")
    ops.tap("states", states)
    states = ops.last_rows(states, last_rows) if last_rows else states
    (logits,) = ops.project(states, head.matrix, scale=head.logit_scale)
    return ops.softcap(logits, head.softcap) if head.softcap else logits


def _through_blocks(spec: ModelSpec, ops: Ops[T], embedded: T) -> T:
    """Run layers with attention residuals. Even the last MLP has a state, so it gets every row."""

    def feed_forward(layer: LayerSpec, x: T) -> T:
        return reduce(ops.add, layer.ffn.forward(ops, x, x, spec.embedding.hidden))

    blocks = Blocks([embedded])
    for index, layer in enumerate(spec.layers):
        assert layer.residual and isinstance(layer.mixer, RelativeAttention)
        ops.enter(index, layer.norms.epsilon, layer.stored_as)
        layer.residual.forward(ops, blocks, layer.mixer, partial(feed_forward, layer))
        if ops.is_tapped("stream"):
            ops.tap("stream", blocks.output(ops))
    return blocks.output(ops)


def _mix(layer: LayerSpec, ops: Ops[T], stream: T) -> T:
    mixed = layer.mixer.forward(ops, ops.norm(stream, "before_attention"))
    if layer.norms.after_blocks:
        mixed = ops.norm(mixed, "after_attention")
    return ops.add(stream, mixed, layer.residual_scale)


def _feed_forward(layer: LayerSpec, ops: Ops[T], stream: T, hidden: int) -> T:
    terms = layer.ffn.forward(ops, ops.norm(stream, "before_mlp"), stream, hidden)
    if layer.norms.after_blocks:
        terms = iter([ops.norm(reduce(ops.add, terms), "after_mlp")])
    for term in terms:
        stream = ops.add(stream, term, layer.residual_scale)
    return stream


def _layer_inputs(spec: ModelSpec, ops: Ops[T], embedded: T) -> T:
    """Return each layer's own embedding of the tokens, side by side."""
    own = ops.embed("layer_embedding", (spec.layers[0].input_size / 2) ** 0.5)
    (projected,) = ops.project(embedded, "layer_projection", scale=spec.embedding.hidden**-0.5)
    return ops.add(own, ops.norm(projected, "layer_projection_norm", 0.5**0.5))


def _add_layer_input(layer: LayerSpec, ops: Ops[T], stream: T, own: T) -> T:
    gated = ops.gate(ops.project(stream, "input_gate")[0], own, layer.ffn.activation)
    result = ops.norm(ops.project(gated, "input_out")[0], "after_input")
    return ops.add(stream, result, layer.residual_scale)
