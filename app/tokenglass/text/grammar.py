"""Keeps a reply to a JSON Schema, or its calls to their tools' schemas, through llguidance."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import tokenizers
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from tokenglass.core.errors import ModelError, PromptError
from tokenglass.core.tools import ANY_OBJECT, Schema, Tool, ToolOffer, as_json
from tokenglass.text.calls.base import CallFormat
from tokenglass.text.lark import ANY_TEXT, Framing, Lark, one_of

MAX_GRAMMAR_CHARACTERS = 500_000


class Constraint:
    """Follows one reply through its grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def allowed(self, vocabulary: int) -> NDArray[np.int64]:
        """List the tokens that may come next."""
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[:vocabulary]
        token_ids = np.flatnonzero(mask != 0)
        if self._matcher.is_error() or not len(token_ids):
            raise ModelError(f"The schema can't be followed: {_cause(self._matcher.get_error())}.")
        return token_ids

    def add(self, token_id: int) -> None:
        if not self._matcher.consume_token(token_id):
            raise PromptError("The reply's beginning doesn't fit the schema. Regenerate instead.")


class Grammars:
    """Compiles grammars for one vocabulary."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        markers: Mapping[str, int],
        stop_ids: Collection[int],
        calls: CallFormat,
    ) -> None:
        if not stop_ids:
            raise PromptError("This model has no token that ends a reply, which a schema needs.")
        self._markers = markers
        self._calls = calls
        copy = tokenizers.Tokenizer.from_str(backend.to_str())
        # As special tokens, they can't stand inside a JSON string.
        copy.add_special_tokens([each for each in markers if each.startswith(("<", "["))])
        self._tokenizer = LLTokenizer(
            copy.to_str(), eos_token=sorted(stop_ids), slices=LLTokenizer.json_slices()
        )

    def constraint(
        self,
        schema: Schema | None,
        offer: ToolOffer,
        reasoning_rules: Callable[[Lark], Framing],
        rules: str = "",
    ) -> Constraint:
        """Raise PromptError, naming the cause, for a schema that can't be enforced.

        With `rules`, the answer fits their rule `answer` instead.
        """
        try:
            return self._compiled(schema, offer, reasoning_rules, rules)
        except PromptError:  # a tool that is not strict is then held only to its names
            tools = tuple(map(self._loosened, offer.tools))
            if tools == offer.tools:
                raise
            return self._compiled(schema, replace(offer, tools=tools), reasoning_rules, rules)

    def _loosened(self, tool: Tool) -> Tool:
        is_kept = tool.strict or not self._is_refused(tool)
        return tool if is_kept else replace(tool, parameters=_untyped(tool.parameters))

    def _compiled(
        self,
        schema: Schema | None,
        offer: ToolOffer,
        reasoning_rules: Callable[[Lark], Framing],
        rules: str,
    ) -> Constraint:
        lark = Lark(self._markers)
        framing = reasoning_rules(lark)
        body = ""
        if offer.tools:
            body = lark.rule(self._calls.body_rule(lark, offer.callable, offer.parallel))
        answer = f"{framing.heading} answer {framing.ending}"
        if not rules:
            answer = self._answer(lark, framing, schema, offer, body)
        start = f"{framing.reasoning} {answer}"
        if body and framing.unclosed and self._calls.opener in self._markers:
            start += f" | {framing.unclosed} {lark.marker(self._calls.opener)} {body}"
        source = f"{lark.source(start)}\n{rules}"
        if len(source) > MAX_GRAMMAR_CHARACTERS:
            raise PromptError(f"Schemas can have {MAX_GRAMMAR_CHARACTERS:,} characters in all.")
        matcher = LLMatcher(self._tokenizer, source, log_level=0)
        if matcher.is_error():
            culprit = next((tool for tool in offer.callable if self._is_refused(tool)), None)
            what = f"The parameters of {culprit.name}" if culprit else "The schema"
            raise PromptError(f"{what} can't be enforced: {_cause(matcher.get_error())}.")
        if schema and '"$ref"' in as_json(schema):
            self._refuse_endless(schema)
        return Constraint(matcher)

    def _refuse_endless(self, schema: Schema) -> None:
        lark = Lark(self._markers)
        matcher = LLMatcher(self._tokenizer, lark.source(lark.json(schema)), log_level=0)
        matcher.compute_logit_bias()
        if matcher.is_error():
            raise PromptError("The schema can't be enforced: its $ref leads to no value.")

    def _answer(
        self, lark: Lark, framing: Framing, schema: Schema | None, offer: ToolOffer, body: str
    ) -> str:
        opener, heading, ending = self._calls.opener, framing.heading, framing.ending
        choices = [f"{lark.marker(opener)} {body}"] if body else []
        if offer.required:
            return choices[0]
        if schema is not None:
            return one_of(*choices, f"{heading} {lark.json(schema)} {ending}")
        # A reply in words must not begin as a call without an opener does.
        words = r"/\s*[^\s{\[](?s:.*)/" if self._calls.may_be_bare else ANY_TEXT
        # Small models also spell their opener out, and the parser takes that for a call too.
        for each in () if heading else filter(None, (opener, *self._calls.other_openers)):
            choices.append(f"{lark.text_through_spelled(each, words)} {body}")
            if each in self._markers:
                choices.append(f"{lark.text_through(each, words)} {body}")
        if opening := self._calls.bare_opening:
            calls = one_of(*(self._calls.bare_rule(lark, tool) for tool in offer.callable))
            closer = lark.marker(self._calls.closer)
            choices.append(f"{lark.text_through_spelled(opening, words)} {calls} {closer}")
        if body and framing.before_calls:
            choices.append(f"{heading} {words} {ending} {framing.before_calls} {body}")
        return one_of(*choices, f"{heading} {words} {ending}")

    def _is_refused(self, tool: Tool) -> bool:
        lark = Lark(self._markers)
        source = lark.source(self._calls.call_rule(lark, tool))
        return LLMatcher(self._tokenizer, source, log_level=0).is_error()


def _untyped(schema: Schema) -> Schema:
    """Keep the names of an object's properties, and let them have any value."""
    stated, required = schema.get("properties"), schema.get("required")
    if not isinstance(stated, Mapping):
        return ANY_OBJECT
    needed = [each for each in stated if isinstance(required, list) and each in required]
    return {"type": "object", "properties": dict.fromkeys(stated, True), "required": needed}


def _cause(error: str) -> str:
    """Keep llguidance's reason, without the place in our own grammar."""
    reason = re.sub(r"^(at \d+\(\d+\): |failed to compile JSON schema: )+", "", error.strip())
    if reason.startswith("regex parse error"):
        return f"it has a pattern that can't be used ({reason.rpartition('error: ')[2][:200]})"
    return reason.partition("\n")[0][:300].rstrip(". ") or "no token fits it"
