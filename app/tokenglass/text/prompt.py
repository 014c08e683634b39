"""Fits a chat into the context window."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, takewhile

from tokenglass.core.errors import ContextError, PromptError
from tokenglass.core.messages import FROM_A_TOOL, MAX_MESSAGE_CHARACTERS, Message, Text
from tokenglass.core.requests import Prompt, Request, reply_budget
from tokenglass.core.tools import ANY_OBJECT, Tool, as_json
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.splitters import THINK

SAMPLE_CHARACTERS = 50_000  # this many are quick to tokenise


def prompt_for(request: Request, chat: ChatFormat, context: int) -> Prompt:
    decoding = request.decoding
    if request.prompt:
        return request.prompt
    refuse_oversized(request, context)
    if request.raw_prompt is not None:
        if isinstance(request.raw_prompt, str):
            _refuse_far_too_long(request.raw_prompt, chat, context)
        return Prompt(chat.encode_raw(request.raw_prompt))
    messages = with_instructions(request)
    tools = request.offer.tools
    template_options = decoding.thinking, tools, decoding.reasoning_effort
    if not request.allow_truncation:
        if all(message.is_empty for message in messages):
            raise PromptError("There is nothing to answer: no message has any text.")
        read = [chat.kept_reasoning(each) + _surely_read(each) for each in messages]
        _refuse_far_too_long("\n".join([*read, *(t.description for t in tools)]), chat, context)
        return Prompt(chat.encode(messages, *template_options))
    return build_prompt(chat, messages, context, decoding.max_tokens, *template_options)


def with_instructions(request: Request) -> list[Message]:
    """Tell the model of the schema: the grammar alone would give it no idea what a key means."""
    messages = list(request.messages)
    questions = [at for at, message in enumerate(messages) if message.role == "user"]
    if request.schema is not None and questions:
        wish = "\nAnswer in JSON."
        if request.schema not in ({}, ANY_OBJECT):
            wish = f"\nAnswer in JSON that fits this schema: {as_json(request.schema)}"
        messages[questions[-1]] = Message("user", (*messages[questions[-1]].parts, Text(wish)))
    return messages


def prefix_for(request: Request, prompt: Prompt, chat: ChatFormat, context: int) -> Sequence[int]:
    """Return the tokens that the reply begins with. Raise ContextError if no more would fit."""
    prefix = request.prefix_tokens
    if any(request.prefix_text):
        _refuse_far_too_long("".join(request.prefix_text), chat, context)
        prefix = chat.encode_prefix(prompt.token_ids, *request.prefix_text)
    if (length := len(prompt.token_ids) + len(prefix)) >= context:
        raise ContextError(
            f"The prompt takes {length:,} tokens, and the context holds {context:,}. "
            "Shorten it, or use a larger context."
        )
    return prefix


def refuse_oversized(request: Request, context: int) -> None:
    """Raise ContextError for too many characters or messages. This needs no tokenizer."""
    if not request.allow_truncation and len(request.messages) > context:
        raise ContextError(
            f"The chat has {len(request.messages):,} messages, and the context holds "
            f"{context:,} tokens. Shorten it."
        )
    if isinstance(request.raw_prompt, str):
        kind = "prompt"
        longest = len(request.raw_prompt)
    else:
        kind = "message"
        longest = max((len(message.all_text) for message in request.messages), default=0)
    if longest > MAX_MESSAGE_CHARACTERS:
        raise ContextError(
            f"This {kind} is too long: it has {longest:,} characters, the limit is "
            f"{MAX_MESSAGE_CHARACTERS:,}, and the context holds {context:,} tokens. Shorten it."
        )


def build_prompt(
    chat: ChatFormat,
    messages: Sequence[Message],
    context: int,
    reply_limit: int,
    thinking: bool = True,
    tools: Sequence[Tool] = (),
    effort: str = "",
) -> Prompt:
    """Keep the system prompt and the newest turns, with room for a reply."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    history = messages[len(system) :]
    added = [at for at, each in enumerate(history) if each.pictures and each.text == FROM_A_TOOL]
    questions = [at for at, each in enumerate(history) if each.role == "user" and at not in added]
    if not (questions and history[-1].awaits_reply):
        raise PromptError("There is nothing to answer: the last message must be the user's text.")
    last = questions[-1]  # any messages after it are tool calls, which the reply needs too
    encode = partial(chat.encode, thinking=thinking, tools=tools, effort=effort)

    shortest = encode([*system, *history[last:]])
    if len(shortest) >= context:
        beside = "the system prompt and the tools" if tools else "the system prompt"
        raise ContextError(
            f"This message is too long: it takes {len(shortest):,} tokens with {beside}, "
            f"and the context holds {context:,}. Shorten it, or use a larger context."
        )
    budget = reply_budget(context, reply_limit)
    whole = encode(messages)
    if len(whole) <= budget:
        return Prompt(whole)

    framing = _template_tokens_a_turn(chat)
    sizes = [_size(chat, message) + framing for message in history]
    sizes[last:] = [sum(sizes[last:])]
    fixed = len(shortest) - sizes[-1]
    first = max(_stable_cut(history[: last + 1], sizes, budget - fixed), 1)
    for start in (at for at in questions if first <= at < last):
        if len(token_ids := encode([*system, *history[start:]])) <= budget:
            break
    else:
        start, token_ids = last, shortest
    # A tool's pictures are shown in two messages that the chat doesn't have.
    left_out = start - 2 * sum(at < start for at in added)
    return Prompt(token_ids, left_out, len(whole) - len(token_ids))


def _size(chat: ChatFormat, message: Message) -> int:
    pictures = [chat.sight.expansion(each) for each in message.pictures] if chat.sight else []
    return chat.count("".join([*pictures, chat.kept_reasoning(message), message.all_text]))


def _template_tokens_a_turn(chat: ChatFormat) -> int:
    """Count the template's tokens around a message, rounding up so that cuts are long enough."""
    question = Message.of("user", "a")
    answer = Message.of("assistant", "a")
    exchange = len(chat.encode([question, answer, question])) - len(chat.encode([question]))
    return exchange // 2 + 1 - chat.count("a")


def _stable_cut(history: Sequence[Message], sizes: Sequence[int], room: int) -> int:
    """Return the index of the first message to keep.

    Moving the cut spoils the whole cache, so it moves rarely and far: the chat is replayed from
    its start, and each time it overflows it is cut to half. Later turns find the same cut.
    """
    offsets = [0, *accumulate(sizes)]
    questions = [index for index, message in enumerate(history) if message.role == "user"]
    start = 0
    for last in questions:
        end = offsets[last + 1]
        if end - offsets[start] > room:
            start = next(at for at in questions if at == last or end - offsets[at] <= room // 2)
    return start


def _surely_read(message: Message) -> str:
    """Return the text that any template keeps. Some drop outer spaces, and earlier reasoning."""
    text = message.all_text
    if message.role == "assistant":
        text = text.rpartition(THINK.closer)[2]
    return text.strip()


def _refuse_far_too_long(text: str, chat: ChatFormat, context: int) -> None:
    """Count a long text's tokens in pieces, and only until it is plain that it can't fit."""
    tokens = 0
    for end in range(SAMPLE_CHARACTERS, len(text), SAMPLE_CHARACTERS):
        tokens += chat.count(text[end - SAMPLE_CHARACTERS : end])
        if tokens > context * 1.1:  # a token that is cut in two counts twice
            raise ContextError(
                f"The prompt takes at least {tokens:,} tokens, and the context holds {context:,}. "
                "Shorten it, or use a larger context."
            )
