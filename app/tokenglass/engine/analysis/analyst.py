"""Answers questions about a finished reply, with the engine that can read its tokens."""

from collections.abc import Sequence

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.insight import Head, TokenInsight
from tokenglass.core.picture_tokens import text_tokens
from tokenglass.core.sources import SourcedSentence, Written
from tokenglass.core.steps import Steps
from tokenglass.engine.analysis.heads import retrieval_heads
from tokenglass.engine.analysis.insight import inspect_token
from tokenglass.engine.analysis.locating import Spelling, question_in_prompt, sentences_in_prompt
from tokenglass.engine.analysis.rereading import Rereader
from tokenglass.engine.analysis.sources import SourceFinder
from tokenglass.engine.engine import Engine


class Analyst:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._heads: list[Head] | None = None

    def sources(
        self, reply: Written, report: ProgressCallback
    ) -> Steps[tuple[SourcedSentence, ...]]:
        finder = yield from self.source_finder(reply, report)
        report(LoadProgress("Finding sources"))
        return tuple((yield from finder.find(reply.text, self.spelling(reply.reply_ids), report)))

    def source_finder(self, reply: Written, report: ProgressCallback) -> Steps[SourceFinder]:
        reader = self._reader([*reply.prompt_ids, *reply.reply_ids])
        prompt = self.spelling(reply.prompt_ids)
        if not (candidates := [*sentences_in_prompt(prompt, reply.documents, reply.passages)]):
            raise ModelError("No sentence of the files is in this reply's prompt.")
        if not (heads := (yield from self.heads(report))):
            raise ModelError("This model has no attention heads that could show its sources.")
        question = question_in_prompt(prompt, reply.question)
        if question.start <= candidates[-1].tokens.stop:
            question = range(0)
        return SourceFinder(reader, len(reply.prompt_ids), candidates, heads, question)

    def insight(self, token_ids: Sequence[int], report: ProgressCallback) -> Steps[TokenInsight]:
        """Look into the choice of the last of these tokens."""
        reader = self._reader(token_ids)
        heads = yield from self.heads(report)
        report(LoadProgress("Reading the chat up to this token"))
        return (yield from inspect_token(reader, heads, self._engine.chat.piece))

    def heads(self, report: ProgressCallback) -> Steps[list[Head]]:
        if self._heads is None:
            engine = self._engine
            report(LoadProgress("Learning how this model looks things up, once"))
            self._heads = yield from retrieval_heads(
                engine.model, engine.chat, engine.longest_context, engine.identity
            )
        return self._heads

    def spelling(self, token_ids: Sequence[int]) -> Spelling:
        return Spelling([*map(self._engine.chat.piece, token_ids)])

    def _reader(self, token_ids: Sequence[int]) -> Rereader:
        engine = self._engine
        engine.chat.check_ids(text_tokens(token_ids), "This reply")
        if len(token_ids) > engine.context + 1:
            raise ModelError(
                f"This reply and its prompt take {len(token_ids):,} tokens. "
                f"Load the model with a larger context than {engine.context:,}."
            )
        return Rereader(engine.model, token_ids)
