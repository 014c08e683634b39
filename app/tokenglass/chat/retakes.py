"""New versions of a reply, made from the record of its tokens."""

from dataclasses import replace

from tokenglass.chat.pending import PendingReply
from tokenglass.chat.session import Session
from tokenglass.core.requests import Prompt
from tokenglass.core.settings import Decoding
from tokenglass.core.trace import Candidate
from tokenglass.store.records import Message


def go_on(session: Session, reply: Message, decoding: Decoding, vocabulary: str) -> None:
    """Continue it: from its very tokens, if the model knows them."""
    trace = session.trace_of(reply)
    if vocabulary and trace and trace.tokens and trace.vocabulary == vocabulary:
        _take_up(session, reply, len(trace.tokens), None, decoding)
    else:
        session.regenerate(reply, decoding).request.opening = reply.content, reply.reasoning


def turn_off(
    session: Session, reply: Message, place: int, candidate: Candidate, decoding: Decoding
) -> None:
    """Keep its tokens before `place`, and go on with this one. A server is given them as text."""
    trace = session.trace_of(reply)
    assert trace, "offered only for replies that have a trace"
    if trace.vocabulary:
        _take_up(session, reply, place, candidate.token_id, decoding)
        return
    pieces = [piece for _, piece in trace.opening]
    pieces += [*(note.chosen.piece for note in trace.tokens[:place]), candidate.piece]
    text = b"".join(pieces).decode(errors="ignore")
    session.regenerate(reply, decoding).request.opening = text, ""


def rerun(session: Session, reply: Message) -> None:
    """The same reply again: without the cache if it had one, and with it if not."""
    making = reply.making
    assert making and making.stats, "offered only for replies that have a trace"
    first, taken = making.settings[0][1], making.taken_tokens
    decoding = replace(first, seed=making.stats.seed, cache=not first.cache)
    if making.status == "cancelled":
        decoding = replace(decoding, max_tokens=making.stats.decode_steps + 1)
    _take_up(session, reply, taken, making.chosen_token, decoding).making.rerun_of = reply.id


def keep_beam(session: Session, reply: Message, place: int) -> None:
    """Make a version of one of its finished beams."""
    making, trace = reply.making, session.trace_of(reply)
    assert making and making.stats and trace, "offered only for replies that have a trace"
    ending = trace.endings[place]
    for version in session.chat.versions(reply):
        if (version.content, version.reasoning) == (ending.text, ending.reasoning):
            session.show_version(version)
            return
    notes = [note for node in trace.path_to(ending.node) if (note := trace.beams[node].note)]
    stats = replace(making.stats, reply_tokens=len(notes) - (ending.reason == "stop"))
    kept = Message(
        role="assistant",
        content=ending.text,
        reasoning=ending.reasoning,
        parent_id=reply.parent_id,
        making=replace(making, status=ending.reason, stats=stats, beam=place + 1),
        trace=replace(trace, tokens=trace.tokens[: making.taken_tokens or 0] + notes),
    )
    session.add(kept)


def _take_up(
    session: Session, reply: Message, taken: int | None, token_id: int | None, decoding: Decoding
) -> PendingReply:
    """From the very same prompt: its first `taken` tokens, then `token_id`."""
    trace, stats = session.trace_of(reply), reply.making and reply.making.stats
    assert trace and stats, "offered only for replies that have a trace"
    branch = session.regenerate(reply, decoding)
    branch.making.taken_tokens, branch.trace.tokens = taken, trace.tokens[: taken or 0]
    branch.making.chosen_token, branch.trace.opening = token_id, trace.opening
    request = branch.request
    request.prompt = Prompt(trace.prompt_ids, stats.left_out_turns, stats.left_out_tokens)
    request.begun = branch.trace.reply_ids()
    request.next_token = token_id
    return branch
