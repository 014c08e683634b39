"""OpenAI's chat completions and completions: whole, or as a stream of chunks."""

import json
import time
from collections.abc import AsyncIterator, Sequence

from tokenglass.core.events import Logprob, Stats
from tokenglass.core.openai_messages import call_as_openai
from tokenglass.core.trace import MIN_LOGPROB
from tokenglass.server.bodies import ChatBody, CompletionBody
from tokenglass.server.errors import ApiError
from tokenglass.server.parts import Exchange, Json, Part, Reply


class Completion(Exchange):
    def __init__(self, shape: type[ChatBody | CompletionBody], content: bytes) -> None:
        body = shape.parse(content)
        request = self.request = body.request()
        self.model = body.model
        self.streams = body.stream
        self.keep_alive_s = body.keep_alive
        self._with_usage = body.stream_options.include_usage
        self._is_chat = request.raw_prompt is None
        self._created = int(time.time())
        self._offset = len(request.raw_prompt) if isinstance(request.raw_prompt, str) else 0
        self._calls_sent = 0

    async def whole(self, reply: Reply) -> Json:
        joined = await reply.joined()
        choice = self._choice(
            joined, "message", role="assistant", content=None if joined.calls else ""
        )
        return self._wrapped(reply, "chat.completion", [choice]) | {"usage": _usage(reply.stats)}

    async def chunks(self, reply: Reply) -> AsyncIterator[str]:
        kind = "chat.completion.chunk"
        try:
            if self._is_chat:
                opening = self._choice(Part(), "delta", role="assistant", content="")
                yield _event(self._wrapped(reply, kind, [opening]))
            async for part in reply.parts():
                empty = {"content": ""} if part.is_empty else {}
                yield _event(self._wrapped(reply, kind, [self._choice(part, "delta", **empty)]))
        except ApiError as error:
            yield _event(error.body)
            return
        if self._with_usage:
            yield _event(self._wrapped(reply, kind, []) | {"usage": _usage(reply.stats)})
        yield "data: [DONE]\n\n"

    def _wrapped(self, reply: Reply, chat_kind: str, choices: list[Json]) -> Json:
        return {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{self.request.id}",
            "object": chat_kind if self._is_chat else "text_completion",
            "created": self._created,
            "model": reply.model,
            "choices": choices,
        }

    def _choice(self, part: Part, holder: str, **said: str | None) -> Json:
        choice: Json = {"index": 0, "finish_reason": part.reason, "logprobs": None}
        if part.logprobs or (self.request.top_logprobs is not None and holder == "message"):
            choice["logprobs"] = (
                {"content": token_logprobs(part.logprobs)}
                if self._is_chat
                else self._completion_logprobs(part.logprobs)
            )
        if not self._is_chat:
            return choice | {"text": part.text}
        calls = [call_as_openai(call) for call in part.calls]
        for call in calls if holder == "delta" else ():
            call["index"] = self._calls_sent
            self._calls_sent += 1
        fields = {"content": part.text, "reasoning_content": part.reasoning, "tool_calls": calls}
        return choice | {holder: said | {name: value for name, value in fields.items() if value}}

    def _completion_logprobs(self, tokens: list[Sequence[Logprob]]) -> Json:
        chosen = [_entry(token[0]) for token in tokens]
        offsets = []
        for token in tokens:
            offsets.append(self._offset)
            self._offset += sum(byte & 0xC0 != 0x80 for byte in token[0].piece)  # UTF-8's starts
        return {
            "tokens": [entry["token"] for entry in chosen],
            "token_logprobs": [entry["logprob"] for entry in chosen],
            "top_logprobs": [
                {entry["token"]: entry["logprob"] for entry in map(_entry, [*top_logprobs, own])}
                for own, *top_logprobs in tokens
            ],
            "text_offset": offsets,
        }


def token_logprobs(tokens: list[Sequence[Logprob]]) -> list[Json]:
    return [
        _entry(own) | {"top_logprobs": [*map(_entry, top_logprobs)]}
        for own, *top_logprobs in tokens
    ]


def _entry(logprob: Logprob) -> Json:
    return {
        "token": logprob.piece.decode(errors="backslashreplace"),
        "logprob": max(logprob.value, MIN_LOGPROB),
        "bytes": list(logprob.piece),
    }


def _usage(stats: Stats) -> Json:
    return {
        "prompt_tokens": stats.prompt_tokens,
        "completion_tokens": stats.reply_tokens,
        "total_tokens": stats.prompt_tokens + stats.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": stats.reused_tokens},
    }


def _event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"
