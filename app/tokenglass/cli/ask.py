"""Answer one prompt in the terminal. Saves no chat."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from threading import Event as CancelFlag
from typing import TYPE_CHECKING

from tokenglass.backends.host import ModelHost
from tokenglass.backends.opening import Opener
from tokenglass.chat.turn import Reply
from tokenglass.cli import sources
from tokenglass.cli.answering import find_sources, run_turn
from tokenglass.cli.calling import add_tool_options, names_tools, open_tools
from tokenglass.cli.inputs import (
    clean_argument,
    encoding_chooser,
    read_messages,
    read_schema_file,
    read_text,
)
from tokenglass.cli.options import (
    add_decoding_options,
    add_model_options,
    endpoint_keys,
    model_options,
)
from tokenglass.cli.progress import StatusLine
from tokenglass.cli.terminal import say
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import Failed, ModelInfo, Stats
from tokenglass.core.messages import Attachment, Message, check_size, documents_in, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import SourcedSentence
from tokenglass.core.tools import arguments_of
from tokenglass.core.units import count_of, format_bytes, format_rate, format_seconds

if TYPE_CHECKING:
    from tokenglass.documents.reading import Reader

NO_FILES = "There are no sources without files. Give some with --attach."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("question", nargs="?", metavar="PROMPT", help="- reads standard input")
    parser.add_argument("--messages", type=Path, metavar="FILE.json", help="the chat so far")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument(
        "--attach",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a picture, a document, or a folder of documents; repeatable",
    )
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of a text file whose encoding is in doubt, such as cp1252",
    )
    parser.add_argument(
        "--sources", action="store_true", help="show where in the files each sentence came from"
    )
    parser.add_argument(
        "--read-all", action="store_true", help="read the files whole, however long that takes"
    )
    parser.add_argument(
        "--full-index",
        action="store_true",
        help="index the files by meaning first, however long that takes",
    )
    parser.add_argument(
        "--json-schema", type=Path, metavar="FILE", help="the reply is JSON that fits this schema"
    )
    add_tool_options(parser)
    parser.add_argument("--json", action="store_true", help="print the reply and its figures")
    add_model_options(parser, remote=True)
    add_decoding_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    host = ModelHost(Opener(endpoint_keys(arguments)))
    status = StatusLine()
    with host.running():
        try:
            return _ask(host, arguments, status)
        finally:
            status.clear()


def _ask(host: ModelHost, arguments: argparse.Namespace, status: StatusLine) -> int:
    options = model_options(arguments)
    decoding = Decoding.from_mapping(vars(arguments))
    messages = _messages(arguments, status)
    schema_file = arguments.json_schema
    schema = read_schema_file(schema_file, arguments.encoding) if schema_file else None
    with open_tools(arguments, status) as tools:
        loaded = host.load(options, status.follow).result()
        if loaded.info.why_blind and arguments.attach and messages[-1].pictures:
            messages = (*messages[:-1], _with_pictures_read(messages[-1], arguments, status))
        if arguments.full_index and documents_in(messages):
            host.library.index(documents_in(messages), status.loading, CancelFlag())
        traced = arguments.sources and not loaded.info.is_server
        request = Request(
            messages, decoding, schema=schema, traced=traced, read_all=arguments.read_all
        )
        answer = run_turn(host, options, request, tools, status, echo=not arguments.json)
    status.clear()
    request = answer.request
    model = loaded.info  # only now: the CPU may have taken over from a GPU
    documents = documents_in(request.messages)
    replies = [*request.messages[len(messages) :], answer.message]
    calls = {"tool_calls": _calls(replies)} if names_tools(arguments) else {}
    ending = answer.ending
    if isinstance(ending, Failed):
        if arguments.json and (answer.tokens or calls.get("tool_calls")):
            stats = answer.tokens[-1].stats if answer.tokens else Stats.blank(model)
            print(json.dumps(_report(answer, "error", stats, model) | calls))
        raise TokenglassError(ending.message)
    if ending.stats:
        report = _report(answer, ending.reason, ending.stats, model) | calls
        if arguments.sources:
            found = () if ending.reason == "cancelled" else _sources(host, answer, status)
            report |= sources.as_json(documents, answer.given, found, _unfounded(answer))
            lines = sources.as_lines(documents, answer.given, found, answer.message.text)
            for line in () if arguments.json else lines:
                say(line, sys.stdout)
        if arguments.json:
            print(json.dumps(report))
        else:
            print(_summary(ending.reason, ending.stats, model), file=sys.stderr)
        for note in _notes(answer, ending.stats, model):
            say(note, sys.stderr)
    if ending.reason == "cancelled":
        raise KeyboardInterrupt
    if ending.reason == "length" and schema is not None:
        raise TokenglassError("The JSON is unfinished: the reply reached its limit or the context.")
    if answer.message.reasoning and not (answer.message.text.strip() or answer.message.tool_calls):
        raise TokenglassError("The model reasoned, but gave no answer. Allow it more tokens.")
    return 0


def _calls(messages: list[Message]) -> list[dict[str, object]]:
    found = ((call, each.result_of(call)) for each in messages for call in each.tool_calls)
    return [
        {
            "name": call.name,
            "arguments": arguments_of(call.arguments),
            "result": result and result.prompt_text,
            "outcome": result.outcome if result else "not run",
        }
        for call, result in found
    ]


def _sources(host: ModelHost, answer: Reply, status: StatusLine) -> tuple[SourcedSentence, ...]:
    """Find them, or say why that can't be done. The reply is worth having all the same."""
    reason = (
        answer.given.obstacle(is_remote=not answer.request.traced) if answer.given else NO_FILES
    )
    try:
        if answer.given and not answer.given.passages:
            return ()
        if not reason:
            return find_sources(host, answer, status)
    except TokenglassError as error:
        reason = str(error)
    say(reason, sys.stderr)
    return ()


def _reader(arguments: argparse.Namespace, status: StatusLine) -> "Reader":
    from tokenglass.documents.reading import Reader

    def warn(problem: str) -> None:
        status.clear()
        say(problem, sys.stderr)

    return Reader(status.loading, CancelFlag(), warn, encoding_chooser(arguments.encoding))


def _attachments(arguments: argparse.Namespace, status: StatusLine) -> list[Attachment]:
    if not arguments.attach:
        return []
    from tokenglass.documents.attaching import read_attachments

    attachments: list[Attachment] = []
    with _reader(arguments, status) as reader:
        for path in arguments.attach:
            attachments += read_attachments(path, reader)
            check_size(attachments)
    return attachments


def _with_pictures_read(
    asked: Message, arguments: argparse.Namespace, status: StatusLine
) -> Message:
    from tokenglass.documents.attaching import with_pictures_read

    with _reader(arguments, status) as reader:
        files = with_pictures_read(asked.attachments, reader)
    return Message(asked.role, make_parts(asked.text, others=files))


def _messages(arguments: argparse.Namespace, status: StatusLine) -> tuple[Message, ...]:
    messages = read_messages(arguments.messages, arguments.encoding) if arguments.messages else []
    if arguments.system is not None:
        spoken = [message for message in messages if message.role != "system"]
        messages = [Message.of("system", clean_argument(arguments.system)), *spoken]
    question = arguments.question
    if question == "-" or (question is None and not arguments.messages and not sys.stdin.isatty()):
        piped = read_text(sys.stdin.buffer, "Standard input", arguments.encoding)
        messages.append(Message.of("user", piped.strip("\n")))
    elif question is not None:
        messages.append(Message.of("user", clean_argument(question)))
    if attachments := _attachments(arguments, status):
        asked = messages.pop().parts if messages and messages[-1].role == "user" else ()
        messages.append(Message("user", (*attachments, *asked)))
    if not messages or not messages[-1].awaits_reply:
        raise TokenglassError(
            'There is nothing to answer. Give a prompt, as in: tokenglass ask "What is gravity?"'
        )
    return tuple(messages)


def _report(answer: Reply, reason: str, stats: Stats, info: ModelInfo) -> dict[str, object]:
    report: dict[str, object] = {
        "text": answer.message.text,
        "reasoning": answer.message.reasoning,
        "token_ids": answer.token_ids,
        "finish_reason": reason,
        "prompt_tokens": stats.prompt_tokens,
        "reused_tokens": stats.reused_tokens,
        "ttft_s": stats.ttft_s,
        "prefill_tok_s": stats.prefill_tok_s,
        "decode_tok_s": stats.decode_tok_s,
        "drafted_tokens": stats.drafted_tokens,
        "accepted_tokens": stats.accepted_tokens,
        "kv_tokens": stats.kv_tokens,
        "kv_bytes": stats.kv_bytes,
        "runner": info.runner,
        "device": info.device,
        "weights": info.weights,
    }
    if stats.remote:
        report |= dict.fromkeys(["token_ids", "kv_tokens", "kv_bytes", "weights"])
        report |= dict.fromkeys(["drafted_tokens", "accepted_tokens"])
        report["prompt_tokens"] = stats.prompt_tokens or None
        report["reused_tokens"] = stats.reused_tokens if stats.knows_reuse else None
    return report


def _summary(reason: str, stats: Stats, info: ModelInfo) -> str:
    about = "about " if stats.estimated else ""
    limit = ""
    if reason == "length":
        limit = " (context full)" if stats.is_context_full else " (limit reached)"
    held = f"KV cache {format_bytes(stats.kv_bytes)} · {info.weights}"
    return (
        f"{about}{count_of(stats.reply_tokens, 'token')}{limit}"
        f" · {about}{format_rate(stats.decode_tok_s)} tok/s"
        f" · first token {format_seconds(stats.ttft_s)}"
        f" · {info.name if stats.remote else held} on {info.device_label}"
    )


def _unfounded(answer: Reply) -> list[tuple[int, int]]:
    if not answer.given:
        return []
    from tokenglass.documents.unfounded import not_in_files

    request = answer.request
    given = [*request.given.values(), answer.given]
    return not_in_files(answer.message.text, request.messages, given)


def _notes(answer: Reply, stats: Stats, info: ModelInfo) -> Iterator[str]:
    yield from info.notes
    if (given := answer.given) and given.how != "whole":
        yield f"The model was given {given.summary}. {given.caveat}".strip()
    if given and given.query:
        yield from given.query.lines(documents_in(answer.request.messages))
    if unfounded := dict.fromkeys(answer.message.text[a:b] for a, b in _unfounded(answer)):
        yield f"Not in what the model was given: {'; '.join(unfounded)}"
    if stats.reasoning_cut_at is not None:
        yield f"The reasoning was closed after {count_of(stats.reasoning_cut_at, 'token')}."
    if stats.loop_at is not None:
        yield "The reply was ended, since it began to repeat itself. --no-loop-guard allows that."
    if stats.unsent:
        yield f"This server doesn't take: {stats.unsent}."
    if stats.left_out_turns:
        yield f"Left out to fit the context: the first {count_of(stats.left_out_turns, 'message')}."
