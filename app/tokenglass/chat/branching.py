"""New versions of a reply, made from the record of its tokens."""

import re
from dataclasses import replace

from tokenglass.chat.pending import PendingReply
from tokenglass.chat.session import Session
from tokenglass.core.messages import Document, make_parts
from tokenglass.core.requests import Prompt
from tokenglass.core.settings import Decoding
from tokenglass.core.trace import Candidate
from tokenglass.store.records import Chat, ChatMessage


def continue_reply(
    session: Session, reply: ChatMessage, decoding: Decoding, vocabulary: str
) -> PendingReply:
    """Continue a reply: from its tokens if the model has that vocabulary, or else its text."""
    trace = session.trace_of(reply)
    if vocabulary and trace and trace.tokens and trace.vocabulary == vocabulary:
        return _resume(session, reply, len(trace.tokens), None, decoding)
    continued = session.regenerate(reply, decoding)
    continued.begin_with_text(reply.text, reply.reasoning)
    return continued


def branch_at_token(
    session: Session, reply: ChatMessage, place: int, candidate: Candidate, decoding: Decoding
) -> PendingReply:
    """Keep a reply's tokens before `place`, and go on with `candidate`. A server gets text."""
    trace = session.trace_of(reply)
    assert trace, "offered only for replies that have a trace"
    if trace.vocabulary:
        return _resume(session, reply, place, candidate.token_id, decoding)
    pieces = [piece for _, piece in trace.prefix]
    pieces += [*(record.chosen.piece for record in trace.tokens[:place]), candidate.piece]
    text = b"".join(pieces).decode(errors="ignore")
    branch = session.regenerate(reply, decoding)
    branch.begin_with_text(text)
    return branch


def avoid_loop(session: Session, looped: PendingReply) -> None:
    """Go back to where a reply began to repeat itself, and take the next best token. Do it once."""
    generation, trace = looped.generation, looped.trace
    start = generation.stats.loop_at if generation.stats else None
    is_plain = not (generation.avoids_loop or looped.has_own_settings or trace.prefix)
    if start is None or not is_plain or start >= len(trace.tokens):
        return
    # The first word of the repeat is what leads into it, and not the line break or the number.
    records = enumerate(trace.tokens[start:], start)
    place = next(
        (at for at, each in records if re.search(rb"[A-Za-z\x80-\xff]", each.chosen.piece)), start
    )
    record = trace.tokens[place]
    others = (each for each in record.candidates if each.token_id != record.chosen.token_id)
    if other := next(others, None):
        decoding = generation.settings[-1][1]
        branch = _resume(session, looped.message, place, other.token_id, decoding, looped.chat)
        branch.generation.avoids_loop = True
        branch.wanted = looped.wanted


def rerun(session: Session, reply: ChatMessage) -> PendingReply:
    """Write the same reply again: without the cache if it had one, and with it if not."""
    generation = reply.generation
    assert generation and generation.stats, "offered only for replies that have a trace"
    first = generation.settings[0][1]
    taken = generation.taken_tokens
    decoding = replace(first, seed=generation.stats.seed, cache=not first.cache)
    if generation.status == "cancelled":
        decoding = replace(decoding, max_tokens=generation.stats.decode_steps + 1)
    again = _resume(session, reply, taken, generation.chosen_token, decoding)
    again.generation.rerun_of = reply.id
    return again


def keep_beam(session: Session, reply: ChatMessage, place: int) -> None:
    """Make one of a reply's finished beams a version of that reply."""
    generation = reply.generation
    trace = session.trace_of(reply)
    assert generation and generation.stats and trace, "offered only for replies that have a trace"
    ending = trace.endings[place]
    for version in session.chat.versions(reply):
        if (version.text, version.reasoning) == (ending.text, ending.reasoning):
            session.show_version(version)
            return
    records = [
        record for node in trace.path_to(ending.node) if (record := trace.beams[node].record)
    ]
    stats = replace(generation.stats, reply_tokens=len(records) - (ending.reason == "stop"))
    kept = ChatMessage(
        role="assistant",
        parts=make_parts(ending.text, ending.reasoning, _kept_files(reply)),
        parent_id=reply.parent_id,
        generation=replace(
            generation, status=ending.reason, stats=stats, beam=place + 1, sources=None
        ),
        trace=replace(trace, tokens=trace.tokens[: generation.taken_tokens or 0] + records),
    )
    session.add(kept)


def _kept_files(reply: ChatMessage) -> tuple[Document, ...]:
    return tuple(each for each in reply.documents if each.linked)


def _resume(
    session: Session,
    reply: ChatMessage,
    taken: int | None,
    token_id: int | None,
    decoding: Decoding,
    chat: Chat | None = None,
) -> PendingReply:
    """Start a reply from the same prompt, with the first `taken` tokens and then `token_id`."""
    trace = session.trace_of(reply)
    stats = reply.generation and reply.generation.stats
    assert trace and stats and reply.generation, "offered only for replies that have a trace"
    branch = session.regenerate(reply, decoding, chat)
    branch.generation.given = reply.generation.given
    branch.message.parts = _kept_files(reply)
    branch.generation.summarised = reply.generation.summarised
    branch.set_schema(reply.generation.schema)
    branch.generation.taken_tokens = taken
    branch.generation.chosen_token = token_id
    branch.trace.tokens = trace.tokens[: taken or 0]
    branch.trace.prefix = trace.prefix
    branch.request = replace(
        branch.request,
        prompt=Prompt(trace.prompt_ids, stats.left_out_turns, stats.left_out_tokens),
        prefix_tokens=branch.trace.reply_ids(),
        next_token=token_id,
    )
    return branch
