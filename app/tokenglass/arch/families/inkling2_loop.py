"""Inkling 2 Mini: attention residuals, relative attention, experts, and layers that run again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.family import (
    Family,
    GgufFacts,
    Places,
    Rearranged,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.gguf_values import per_layer
from tokenglass.arch.layers.attention_residual import INPUTS, AttentionResidual
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.layers.relative_attention import RelativeAttention
from tokenglass.arch.ops import Activation, PositionScale, RelativeBias
from tokenglass.arch.spec import (
    MAX_LAYERS,
    Embedding,
    Head,
    LayerSpec,
    ModelSpec,
    Norms,
    Unsupported,
)
from tokenglass.kernels.layout import Floats

SLIDING, FULL = "hybrid_sliding", "hybrid"
EXPERTS = expert_modules("mlp.experts")
GATE_PARTS = "down", "gain", "forget"
CONVOLUTIONS = {
    "k_conv": "attn.k_sconv",
    "v_conv": "attn.v_sconv",
    "attention_conv": "attn_sconv",
    "mlp_conv": "mlp_sconv",
}
# transformers' names of the loop's settings, with the makers' and GGUF's.
LOOP = {
    "loop_layer_index_start": ("core_start", "loop.start"),
    "loop_layer_index_end": ("core_end", "loop.end"),
    "loop_num_passes": ("num_passes", "loop.count"),
    "loop_gate_rank": ("gate_rank", "loop.gate_rank"),
}
FROM_GGUF = {
    "unpadded_vocab_size": "vocab_size_unpadded",
    "sliding_window_size": "attention.sliding_window",
    "d_rel": "attention.relative_length",
    "rel_extent": "attention.relative_extent",
    "qk_l2_clip_threshold": "attention.qk_clip",
    "rel_l2_clip_threshold": "attention.relative_clip",
    "log_scaling_n_floor": "attention.log_scale_floor",
    "log_scaling_alpha": "attention.log_scale_alpha",
    "conv_kernel_size": "shortconv.l_cache",
    "n_layers_per_attn_res_block": "attn_res.block_size",
    "n_routed_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "route_scale": "expert_weights_scale",
    "mlp_gate_softcap": "activation.situ_beta",
    "mlp_up_softcap": "activation.situ_linear_beta",
    "final_logit_softcapping": "final_logit_softcapping",
} | {name: key for name, (_, key) in LOOP.items()}


class Inkling2Loop(Family):
    name = "Inkling 2 Mini"
    model_types = ("inkling2_loop_text", "inkling2_loop")
    defaults: Mapping[str, Any] = {"rms_norm_eps": 1e-6, "scoring_func": "sigmoid"}

    layer_modules: Mapping[str, Places] = {
        "before_attention": ("attn_norm", "q_input_norm"),
        "before_k": "k_input_norm",
        "before_v": "v_input_norm",
        "q": "attn.wq_du",
        "k": "attn.wk_dv",
        "v": "attn.wv_dv",
        "o": "attn.wo_ud",
        "attention_gate": "attn.gate_attn",
        "relative": "attn.wr_du",
        "own_sinks": "attn.attn_sink_proj",
        "before_mlp": "mlp_norm",
        "router": "mlp.gate",
        "choice_bias": "mlp.gate.bias",
        "experts_gate": ("mlp.experts.w13_weight", *EXPERTS["experts_gate"]),
        "experts_up": ("mlp.experts.w13_weight", *EXPERTS["experts_up"]),
        "experts_down": ("mlp.experts.w2_weight", *EXPERTS["experts_down"]),
        **{
            f"{name}_message_{part}": f"controllers.{name.replace('q', 'attn')}.{part}_weight"
            for name in INPUTS
            for part in GATE_PARTS
        },
    }
    outer_modules: Mapping[str, str] = {
        "embedding": "model.embed",
        "embedding_norm": "model.embed_norm",
        "norm": "model.norm",
        "head": "model.unembed",
    }
    norms_add_one = False

    gguf_architecture = "inkling2_loop"
    gguf_layer_modules: Mapping[str, str] = {
        "attn_norm": "attn_norm",
        **{f"attn_{name}_inp_norm": f"{name}_input_norm" for name in "qkv"},
        "attn_q": "attn.wq_du",
        "attn_k": "attn.wk_dv",
        "attn_v": "attn.wv_dv",
        "attn_output": "attn.wo_ud",
        "attn_gate": "attn.gate_attn",
        "attn_rel": "attn.wr_du",
        "attn_sink_proj": "attn.attn_sink_proj",
        "attn_q_clip.weight": "attn.q_l2_clip.scale",
        "attn_rel_clip.weight": "attn.rel_l2_clip.scale",
        **{f"attn_{name}_conv": f"attn.{name}_sconv" for name in "kv"},
        **{f"attn_{name}_conv_proj.weight": f"attn.{name}_sconv.weight_proj" for name in "kv"},
        "attn_post_conv": "attn_sconv",
        "ffn_post_conv": "mlp_sconv",
        "ffn_norm": "mlp_norm",
        "exp_probs_b.bias": "mlp.gate.bias",
        **gguf_expert_modules("mlp.experts", router="mlp.gate"),
        **{
            f"loop_{name}_ctrl_{part}.weight": f"controllers.{module}.{part}_weight"
            for name, module in {"q": "attn", "k": "k", "v": "v", "ffn": "mlp"}.items()
            for part in GATE_PARTS
        },
        # The makers' files have these in other arrangements, so they keep their names.
        **{
            f"{name}.weight": name
            for name in ("attn_rel_bias", "attn_res_query", "ffn_res_query", "loop_msg_query")
        },
    }
    gguf_outer_modules: Mapping[str, str] = {
        "token_embd": "model.embed",
        "token_embd_norm": "model.embed_norm",
        "output_res_query.weight": "model.attn_res.output_query",
        "output_norm": "model.norm",
        "output": "model.unembed",
    }

    def describe(self, config: ModelConfig) -> ModelSpec:
        config = replace(config, values=_in_transformers_names(config.values))
        if config["scoring_func"] != "sigmoid":
            raise Unsupported(f"it lacks the scoring function {config['scoring_func']}")
        if config["unpadded_vocab_size"] > config["vocab_size"]:
            raise Unsupported("its vocabulary is larger than its tables")
        if min(config["mlp_gate_softcap"], config["mlp_up_softcap"]) <= 0:
            raise Unsupported("its experts have no soft caps")
        count, per_block = config["num_hidden_layers"], config["n_layers_per_attn_res_block"]
        start, end, passes, rank = (config[name] for name in LOOP)
        is_sound = 0 < start < end <= count and start % per_block == end % per_block == 0
        if not (is_sound and 0 < passes <= MAX_LAYERS // (end - start)):
            raise Unsupported(f"the model runs the layers {start} to {end - 1} {passes} times")
        further_pass = [_layer(config, start, rank, restarts_from=start // per_block + 1)]
        further_pass += [_layer(config, index, rank) for index in range(start + 1, end)]
        once = [_layer(config, index) for index in range(count)]
        return ModelSpec(
            embedding=Embedding(
                vocabulary=config["unpadded_vocab_size"],
                hidden=config["hidden_size"],
                stored_rows=config["vocab_size"],
                is_normed=True,
            ),
            layers=(*once[:end], *further_pass * (passes - 1), *once[end:]),
            head=Head(
                epsilon=config["rms_norm_eps"],
                tied=False,
                softcap=config["final_logit_softcapping"],
            ),
        )

    def run_length(self, name: str, tensor: str, layer: LayerSpec) -> int:
        return 1 if tensor.endswith("w13_weight") else 0

    def rearranged(self, name: str, index: int, spec: ModelSpec) -> list[Rearranged]:
        layer, own = spec.stored_layers[index], f"model.layers.{index}"
        attention = layer.mixer
        assert isinstance(attention, RelativeAttention)
        if name.endswith("_query"):
            return _query_places(name, index, spec)
        rows, columns = layer.floats(spec.embedding.hidden)[name]
        if name in ("q_scale", "relative_scale"):
            clip = "q_l2_clip" if name == "q_scale" else "rel_l2_clip"
            shape = attention.heads, rows // attention.heads
            return [Rearranged(f"{own}.attn.{clip}.scale", shape, np.ravel)]
        if name == "distance_biases":
            return [
                Rearranged(f"{own}.attn.rel_logits_proj.proj", (columns, rows), np.transpose),
                Rearranged(f"{own}.attn_rel_bias", (rows, columns), np.asarray),
            ]
        if not (module := CONVOLUTIONS.get(name.removesuffix("_own"))):
            return []
        # A convolution adds its input to its result, and divides by the root of the terms' number.
        taps = attention.taps
        has_own_taps = attention.has_own_taps and module.startswith("attn.")
        scale = np.float32((taps * (2 if has_own_taps else 1) + 1) ** -0.5)

        def with_input(weights: Floats) -> Floats:
            return np.asarray((weights + np.eye(taps)[-1]) * scale, np.float32)

        def by_tap(weights: Floats) -> Floats:
            """The files have each head's taps together, and the newest token's first."""
            return weights.reshape(-1, taps, columns)[:, ::-1].swapaxes(0, 1) * scale

        if name.endswith("_own"):
            return [Rearranged(f"{own}.{module}.weight_proj", (rows, columns), by_tap)]
        return [
            Rearranged(f"{own}.{module}.weight", (rows, taps), with_input),
            Rearranged(f"{own}.{module}.static_w", (taps, rows), lambda w: with_input(w[::-1].T)),
        ]

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        slides = stated["attention.sliding_window_pattern"]
        values = values | {name: stated[key] for name, key in FROM_GGUF.items()}
        for name, key in ("attention_heads", "head_count"), ("key_value_heads", "head_count_kv"):
            counts = per_layer(stated[f"attention.{key}"], len(slides))
            for is_sliding, count in zip(slides, counts, strict=True):
                values[f"swa_num_{name}" if is_sliding else f"num_{name}"] = count
        return values | {
            "layer_types": [SLIDING if each else FULL for each in slides],
            "swa_head_dim": stated.get("attention.key_length_swa", values["head_dim"]),
        }


def _in_transformers_names(values: Mapping[str, Any]) -> Values:
    """Read a config.json as its makers publish it, too."""
    loop = values.get("loop_config") or {}
    renamed = {name: loop[key] for name, (key, _) in LOOP.items() if key in loop}
    renamed["conv_kernel_size"] = values.get("sconv_kernel_size", 4)
    renamed["moe_intermediate_size"] = values.get("intermediate_size")
    return renamed | dict(values)


def _layer(
    config: ModelConfig, index: int, gate_rank: int = 0, restarts_from: int = 0
) -> LayerSpec:
    kinds = config.get("layer_types")
    slides = kinds[index] == SLIDING if kinds else (index + 1) % 6 != 0
    sized = partial(_size, config, slides)
    window, taps = config["sliding_window_size"], config["conv_kernel_size"]
    log_scale = PositionScale(config["log_scaling_alpha"], config["log_scaling_n_floor"], True)
    limits = {"limit": config["mlp_gate_softcap"], "up_limit": config["mlp_up_softcap"]}
    return LayerSpec(
        mixer=RelativeAttention(
            heads=sized("num_attention_heads"),
            kv_heads=sized("num_key_value_heads"),
            head_size=sized("head_dim"),
            scale=sized("head_dim") ** -0.5,
            window=window if slides else None,
            rope=None,
            value_norm=True,
            gate="channels",
            position_scale=None if slides else log_scale,
            relative=RelativeBias(config["d_rel"], window if slides else config["rel_extent"]),
            longest_head=config["qk_l2_clip_threshold"],
            longest_relative=config["rel_l2_clip_threshold"],
            taps=taps,
            has_own_taps=not slides,
        ),
        ffn=Experts(
            count=config["n_routed_experts"],
            active=config["num_experts_per_tok"],
            expert=Mlp(
                intermediate=config["moe_intermediate_size"],
                activation=Activation("capped", **limits),
            ),
            scoring="sigmoid",
            scale=config["route_scale"],
            choice_bias=True,
        ),
        norms=Norms(epsilon=config["rms_norm_eps"]),
        residual=AttentionResidual(
            hidden=config["hidden_size"],
            taps=taps,
            is_first=index == 0,
            starts_block=index % config["n_layers_per_attn_res_block"] == 0,
            has_three_inputs=not slides,
            restarts_from=restarts_from,
            gate_rank=gate_rank,
        ),
        stored_as=index,
    )


def _size(config: ModelConfig, slides: bool, name: str) -> int:
    return int(config.get(f"swa_{name}", config[name]) if slides else config[name])


def _query_places(name: str, index: int, spec: ModelSpec) -> list[Rearranged]:
    """List where a query of the attention residuals is, in safetensors and in GGUF."""
    hidden, own = spec.embedding.hidden, f"model.layers.{index}"
    residuals = {at: layer.residual for at, layer in spec.stored_layers.items() if layer.residual}
    kind = name.partition("_")[0]

    def row_of(tensor: str, rows: int = 1, row: int = 0) -> Rearranged:
        return Rearranged(tensor, (rows, hidden), itemgetter(row))

    if kind == "output":
        return [row_of("model.attn_res.output_query")]
    if "message" in name:  # one tensor has pairs for queries and MLPs, and one for keys and values
        looped = [at for at, each in residuals.items() if each.gate_rank]
        pairs = "kv_queries" if kind in ("k", "v") else "queries"
        row = 2 * looped.index(index) + (kind in ("v", "mlp"))
        return [
            row_of(f"model.middle_cycle_cross_pass_{pairs}", 2 * len(looped), row),
            row_of(f"{own}.loop_msg_query", len(INPUTS), INPUTS.index(kind)),
        ]
    if kind == "mlp":
        return [row_of(f"model.attn_res.mlp_queries.{index}"), row_of(f"{own}.ffn_res_query")]
    rows = 3 if residuals[index].has_three_inputs else 1
    tensors = f"model.attn_res.attn_queries.{index - 1}", f"{own}.attn_res_query"
    return [row_of(tensor, rows, INPUTS.index(kind)) for tensor in tensors]


FAMILY = Inkling2Loop()
