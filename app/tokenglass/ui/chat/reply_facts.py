"""A reply's figures and settings, in words."""

from tokenglass.core.settings import NO_LIMIT, Decoding
from tokenglass.core.units import count_of, format_bytes, format_rate, format_seconds
from tokenglass.store.records import GenerationInfo

ENDINGS = {"cancelled": "Stopped", "length": "Max tokens reached", "interrupted": "Interrupted"}


def ending(generation: GenerationInfo) -> str:
    """Say why it was cut off; empty if it wasn't."""
    if generation.status == "length" and generation.stats and generation.stats.is_context_full:
        return "Context full"
    if generation.stats and generation.stats.loop_at is not None:
        return "Ended in a loop"
    return ENDINGS.get(generation.status, "")


def summary(generation: GenerationInfo) -> str:
    parts = [
        ending(generation),
        (f"Beam {generation.beam}" if generation.beam else ""),
    ]
    parts += ["Steered out of a loop"] * generation.avoids_loop
    parts += ["No cache" for _, decoding in generation.settings[:1] if not decoding.cache]
    if (stats := generation.stats) and stats.ttft_s is not None:
        parts += [
            (about := ("about " if stats.estimated else ""))
            + count_of(stats.reply_tokens, "new token" if generation.taken_tokens else "token"),
            f"{about}{format_rate(stats.decode_tok_s)} tok/s" if stats.decode_tok_s else "",
            f"first token {format_seconds(stats.ttft_s)}",
        ]
    return " · ".join(filter(None, parts))


def details(generation: GenerationInfo) -> str:
    model = ", ".join(filter(None, [generation.model, generation.weights]))
    lines = [f"{model}, on {generation.device}"] if model else []
    if (stats := generation.stats) and stats.remote:
        prompt = count_of(stats.prompt_tokens, "token") if stats.prompt_tokens else "unknown"
        lines.append(
            f"Prompt: {prompt}" + (f", {stats.reused_tokens:,} reused" if stats.knows_reuse else "")
        )
        if stats.seed is not None:
            lines.append(f"Seed: {stats.seed}")
        if stats.left_out_turns:
            first = count_of(stats.left_out_turns, "message")
            lines.append(f"The server left out the first {first}, to fit its context")
        if stats.unsent:
            lines.append(f"The server doesn't take: {stats.unsent}")
    elif stats:
        lines += [
            f"Prompt: {count_of(stats.prompt_tokens, 'token')}, {stats.reused_tokens:,} reused, "
            f"{stats.prefilled_tokens:,} prefilled at {format_rate(stats.prefill_tok_s)} tok/s",
            f"KV cache: {format_bytes(stats.kv_bytes)} for {stats.kv_tokens:,} of "
            f"{stats.context:,} tokens"
            + (f", compressed to {stats.kv_format}" if stats.kv_format != "auto" else ""),
            f"Seed: {stats.seed}",
        ]
        if stats.ahead_tokens:
            lines.append(f"Of those reused, {stats.ahead_tokens:,} were read while you typed")
        if stats.reasoning_cut_at is not None:
            lines.append(f"Its reasoning was closed for it at token {stats.reasoning_cut_at:,}")
        if stats.drafted_tokens:
            lines.append(stats.drafts_in_words)
    if generation.schema is not None:
        lines.append("Constrained by a JSON Schema")
    if generation.taken_tokens is not None:
        lines.append(f"Continues another version at token {generation.taken_tokens + 1:,}")
    for written, decoding in generation.settings:
        when = f"After token {written:,}" if written else "Settings"
        lines.append(f"{when}: {settings_in_words(decoding)}")
    return "\n".join(lines)


def settings_in_words(decoding: Decoding) -> str:
    choice = (
        f"{decoding.beams} beams, length penalty {decoding.length_penalty:g}"
        if decoding.beams > 1
        else "greedy"
        if decoding.is_greedy
        else f"temperature {decoding.temperature:g}, top-k {decoding.top_k}, "
        f"top-p {decoding.top_p:g}, min-p {decoding.min_p:g}"
    )
    penalties = {"frequency": decoding.frequency_penalty, "presence": decoding.presence_penalty}
    in_use = "".join(f", {name} penalty {value:g}" for name, value in penalties.items() if value)
    stops = "".join(f", stop at “{text}”" for text in decoding.stop)
    limits = {"max tokens": decoding.max_tokens, "thinking budget": decoding.thinking_budget}
    in_use += "".join(f", {name} {value:,}" for name, value in limits.items() if value < NO_LIMIT)
    in_use += f", {decoding.reasoning_effort} effort" * bool(decoding.reasoning_effort)
    return f"{choice}, repetition penalty {decoding.repetition_penalty:g}{in_use}{stops}"
