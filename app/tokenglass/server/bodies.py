"""The one translation to a request, from OpenAI's body. Other protocols are first put into it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from tokenglass.core.messages import Message
from tokenglass.core.openai_messages import MessageError, from_openai
from tokenglass.core.requests import Request
from tokenglass.core.settings import MAX_PENALTY, MAX_SEED, NO_LIMIT, Decoding
from tokenglass.core.textfiles import well_formed
from tokenglass.core.tools import (
    ANY_OBJECT,
    MAX_TOOLS,
    NO_PARAMETERS,
    TOOL_NAME,
    Schema,
    Tool,
    ToolOffer,
    checked_schema,
)
from tokenglass.server.errors import ApiError
from tokenglass.server.shapes import (
    OPENAI_LABELS,
    CallBody,
    KeepAlive,
    Loose,
    Shape,
    Text,
    invalid,
    unsupported,
)

MAX_TOP_LOGPROBS = 20
MOST_STOPS, LONGEST_STOP = 16, 256
USUAL_PENALTY_WINDOW = 64  # of repeat_penalty, in llama.cpp and Ollama
# Hints that no local model takes, and wishes about speed or storage.
WITHOUT_EFFECT = {"store", "verbosity", "prediction", "cache_prompt", "id_slot"}
IDLE: dict[str, list[object]] = {
    "n": [1],
    "best_of": [1],
    "tools": [[]],
    "tool_choice": ["auto"],
    "parallel_tool_calls": [True],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "echo": [False],
    "suffix": [""],
}

JsonSchema = Annotated[dict[str, Any], AfterValidator(checked_schema)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Penalty = Annotated[float, Field(ge=-MAX_PENALTY, le=MAX_PENALTY)]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]  # JSON's keys are strings
Bias = Annotated[float, Field(ge=-100, le=100)]
Limit = Annotated[int, BeforeValidator(lambda n: NO_LIMIT if n == -1 else n), Field(ge=1)]
RepeatPenalty = Annotated[float, Field(ge=0.01, le=100)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


NEAREST_EFFORT = {"none": "", "minimal": "low", "xhigh": "high", "max": "high"}


class Function(Loose):
    name: Annotated[str, Field(pattern=f"^{TOOL_NAME}$")]
    description: Text | None = None
    parameters: JsonSchema | None = None
    strict: bool | None = None


class OfferedTool(Loose):
    type: Literal["function"]
    function: Function


class NamedSchema(Loose):
    schema_: JsonSchema = Field(alias="schema")


class ResponseFormat(Loose):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(Loose):
    include_usage: bool | None = None


class TemplateOptions(Shape):
    enable_thinking: bool | None = None


class Body(CallBody):
    ignored = OPENAI_LABELS | WITHOUT_EFFECT
    idle = IDLE
    usual_limit: ClassVar[int] = NO_LIMIT

    model: Text = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    keep_alive: KeepAlive | None = None
    max_tokens: Limit | None = None
    temperature: float = Field(1, ge=0, le=100)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    min_p: float = Field(0, ge=0, le=1)
    repetition_penalty: RepeatPenalty = 1
    repeat_penalty: RepeatPenalty | None = None
    repeat_last_n: int = Field(USUAL_PENALTY_WINDOW, ge=-1, le=NO_LIMIT)
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: dict[TokenId, Bias] = Field({}, fail_fast=True)
    seed: int | None = None
    loop_guard: bool = False
    stop: list[Annotated[str, Field(max_length=LONGEST_STOP)]] = Field([], max_length=MOST_STOPS)

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    def _decoding(self, limit: int | None = None, thinking: bool = True) -> Decoding:
        return Decoding(
            temperature=self.temperature,
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            min_p=self.min_p,
            repetition_penalty=self.repeat_penalty or self.repetition_penalty,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            max_tokens=limit or self.max_tokens or self.usual_limit,
            seed=None if self.seed is None else self.seed & MAX_SEED,
            stop=tuple(self.stop),
            thinking=thinking,
            loop_guard=self.loop_guard,
        )

    def _penalty_window(self) -> int | None:
        return self.repeat_last_n if self.repeat_penalty and self.repeat_last_n >= 0 else None

    def _bias(self) -> dict[int, float]:
        return {int(token_id): amount for token_id, amount in self.logit_bias.items()}


class ChatBody(Body):
    messages: list[Any] = Field(min_length=1)
    max_completion_tokens: Limit | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    reasoning_effort: Effort | None = None
    thinking_budget: int = Field(NO_LIMIT, ge=0)
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    enable_thinking: bool | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    tools: list[OfferedTool] = Field([], max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None

    def request(self) -> Request:
        messages = _read_messages(self.messages)
        continues = self.continue_final_message and messages[-1].role == "assistant"
        continues = continues and not messages[-1].tool_calls
        if not (continues or self.add_generation_prompt):
            raise unsupported("add_generation_prompt")
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs.", "invalid_value", "top_logprobs")
        prefix = messages.pop().text if continues else ""
        switches = self.chat_template_kwargs.enable_thinking, self.enable_thinking
        thinking = next((on for on in switches if on is not None), self.reasoning_effort != "none")
        has_question = any(each.role == "user" for each in messages) and messages[-1].awaits_reply
        decoding = self._decoding(self.max_completion_tokens, thinking)
        effort = NEAREST_EFFORT.get(self.reasoning_effort or "none", self.reasoning_effort or "")
        return Request(
            tuple(messages),
            replace(decoding, thinking_budget=self.thinking_budget, reasoning_effort=effort),
            top_logprobs=self.top_logprobs if self.logprobs else None,
            logit_bias=self._bias(),
            penalty_window=self._penalty_window(),
            allow_truncation=self.truncation == "auto" and has_question,
            prefix_text=(prefix, ""),
            offer=self._offer(),
            schema=self._schema(),
        )

    def _offer(self) -> ToolOffer:
        functions = [tool.function for tool in self.tools]
        names = {function.name for function in functions}
        if len(names) < len(functions):
            raise invalid("tools", "two of them have one name")
        tools = tuple(
            Tool(
                each.name,
                each.description or "",
                each.parameters or NO_PARAMETERS,
                bool(each.strict),
            )
            for each in functions
        )
        choice = self.tool_choice
        if choice in ("none", "auto"):
            return ToolOffer(tools if choice == "auto" else (), parallel=self.parallel_tool_calls)
        if choice == "required" and tools:
            return ToolOffer(tools, required=True, parallel=self.parallel_tool_calls)
        function = choice.get("function") if isinstance(choice, dict) else None
        name = function.get("name") if isinstance(function, dict) else None
        if not (isinstance(name, str) and name in names):
            raise invalid("tool_choice", "it must be none or auto, or require one of the tools")
        return ToolOffer(tools, required=True, only=name, parallel=False)

    def _schema(self) -> Schema | None:
        wanted = self.response_format
        if not wanted or wanted.type == "text":
            return None
        if wanted.type == "json_object":
            return ANY_OBJECT
        if not wanted.json_schema:
            raise invalid("response_format", "it needs its json_schema")
        return wanted.json_schema.schema_


class CompletionBody(Body):
    usual_limit = 16
    idle = IDLE | {"tool_choice": ["none", "auto"], "parallel_tool_calls": [True, False]}

    prompt: Any
    logprobs: TopLogprobs | None = None

    def request(self) -> Request:
        prompt = self.prompt
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
            if len(prompt) > 1:
                raise ApiError(400, "Send one prompt a call.", "unsupported_parameter", "prompt")
            prompt = prompt[0]
        if isinstance(prompt, str):
            prompt = well_formed(prompt)
        elif not (isinstance(prompt, list) and all(type(each) is int for each in prompt)):
            raise ApiError(400, "prompt must be text, or token ids.", "invalid_value", "prompt")
        return Request(
            (),
            self._decoding(),
            top_logprobs=self.logprobs,
            logit_bias=self._bias(),
            penalty_window=self._penalty_window(),
            raw_prompt=prompt,
        )


def _read_messages(entries: list[Any]) -> list[Message]:
    try:
        return from_openai(entries)
    except MessageError as error:
        if error.unsupported:
            raise unsupported(error.unsupported) from error
        where = f"messages.{error.index}"
        parameter = f"{where}.{error.key}" if error.key else where
        raise ApiError(400, f"{where} {error}.", "invalid_value", parameter) from error


def translated_request(given: Mapping[str, Any], own_names: Mapping[str, str]) -> Request:
    """Read another API's call, put into a chat body's shape. Errors use that API's own names."""
    try:
        return ChatBody.of(given).request()
    except ApiError as error:
        details = error.body["error"]
        name = (details["param"] or "").partition(".")[0]
        if not (own := own_names.get(name)):
            raise
        message = re.sub(rf"\b{name}(\.\w+)*", own, details["message"], count=1)
        raise ApiError(error.status, message, details["code"], own) from error
