"""The backend that runs a model on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event as CancelFlag

from tokenglass.arch.spec import ModelSpec
from tokenglass.core.backend import Channel, ProgressCallback
from tokenglass.core.errors import ModelError, PromptError
from tokenglass.core.events import Compression, Finished, Speeds
from tokenglass.core.failures import explain_failure
from tokenglass.core.insight import TokenInsight
from tokenglass.core.kv import PACKINGS
from tokenglass.core.messages import Message, Picture
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.picture_tokens import text_tokens
from tokenglass.core.requests import Request
from tokenglass.core.settings import CacheLimits, ModelOptions
from tokenglass.core.sources import SourcedSentence, Written
from tokenglass.core.steps import Steps
from tokenglass.core.tools import Tool
from tokenglass.engine.analysis.analyst import Analyst
from tokenglass.engine.benchmark import measure
from tokenglass.engine.cache.compression import measure_compression
from tokenglass.engine.loading import load_engine, with_placement
from tokenglass.models.drafters import likely_drafters
from tokenglass.models.locate import locate_model
from tokenglass.runners.choice import refuse_missing_gpu
from tokenglass.runners.fast import FastRunner
from tokenglass.runners.releasing import release_memory
from tokenglass.runners.threads import default_threads

PREDICTIONS_COMPARED = 512
LEAST_TIMED_TOKENS = 200  # of a prompt, for its speed to stand for the model's
# Until such a prompt has been read: the bytes of weights that a core gets through for one token.
CORE_BYTES_S = 6e10
GPU_IN_CORES = 40


class LocalBackend:
    """A model in the engine. Any thread may count tokens; the rest uses caches, so is for jobs."""

    def __init__(
        self,
        options: ModelOptions,
        report: ProgressCallback,
        cancel: CancelFlag,
        random_weights: bool = False,
        with_bandwidth: bool = False,
    ) -> None:
        refuse_missing_gpu(options)  # before any download
        files = None if random_weights else locate_model(options.model, report, cancel)
        self._threads = options.threads

        def find_drafters(spec: ModelSpec) -> Iterator[tuple[str, ModelFiles]]:
            names = [options.draft]
            if not options.names_drafter:
                names = likely_drafters(options.model, files, spec) if files else []
            return ((name, locate_model(name, report, cancel)) for name in names)

        self._engine, self.info = load_engine(
            files, options, report, cancel, with_bandwidth, find_drafters
        )
        threads = options.threads or default_threads()
        cores = GPU_IN_CORES if self.info.gpu_weight_bytes else threads
        self.prefill_tok_s: float | None = CORE_BYTES_S * cores / max(self.info.weight_bytes, 1)
        self._analyst = Analyst(self._engine)
        self._chat = self._engine.chat
        runner = self._engine.model.runner
        self._placement = runner.placement
        if isinstance(runner, FastRunner):
            runner.report = report  # of the CPU's taking over from a GPU

    def reply(self, request: Request, channel: Channel) -> Steps[None]:
        ending = yield from self._engine.reply(request, channel)
        stats = ending.stats if isinstance(ending, Finished) else None
        if stats and stats.prefilled_tokens >= LEAST_TIMED_TOKENS:
            self.prefill_tok_s = stats.prefill_tok_s
        if self._engine.model.runner.placement is not self._placement:  # its GPU has failed
            self._placement = self._engine.model.runner.placement
            self._engine.bandwidth_bytes_s = None
            self.info = with_placement(self.info, self._engine)

    def read_ahead(self, request: Request, channel: Channel) -> Steps[None]:
        return self._engine.read_ahead(request, channel)

    def count_tokens(self, text: str) -> int:
        return self._chat.count(text)

    def count_prompt(
        self, messages: Sequence[Message], thinking: bool, tools: Sequence[Tool] = ()
    ) -> int:
        return len(self._chat.encode(messages, thinking, tools))

    def count_picture(self, picture: Picture) -> int:
        """Return the tokens that it takes in a prompt."""
        if not (sight := self._chat.sight):
            raise PromptError(self._chat.why_blind)
        with _explained("preparing a picture"):
            return self._chat.count(sight.expansion(picture))

    def usable_context(self, cancel: CancelFlag) -> int:
        return self.info.context

    def find_sources(
        self, reply: Written, channel: Channel, chat_id: str = ""
    ) -> Steps[tuple[SourcedSentence, ...]]:
        """With `chat_id`, that chat's saved cache spares it reading the prompt again."""
        with _explained("finding sources"):
            yield from self._engine.know_pictures(reply.pictures)
            if chat_id:
                self._engine.bring_to_hand(chat_id, reply.prompt_ids)
            return (yield from self._analyst.sources(reply, channel.report))

    def inspect_token(
        self, token_ids: Sequence[int], channel: Channel, pictures: Sequence[Picture] = ()
    ) -> Steps[TokenInsight]:
        with _explained("looking into the model"):
            yield from self._engine.know_pictures(pictures)
            return (yield from self._analyst.insight(token_ids, channel.report))

    def use_kv(self, kv: str) -> None:
        self._engine.use_kv(kv)

    def limit_caches(self, limits: CacheLimits) -> None:
        self._engine.store.limits = limits
        self._engine.store.spill()

    def forget(self, chat_id: str) -> None:
        self._engine.forget(chat_id)

    def measure_compression(
        self, token_ids: Sequence[int], channel: Channel
    ) -> Steps[list[Compression]]:
        runner = self._engine.model.runner
        kept = text_tokens(token_ids)[: self.info.context]
        with _explained("measuring"):
            codecs = {kv: self._engine.codec(kv) for kv in PACKINGS}
            return (
                yield from measure_compression(
                    runner, codecs, kept, PREDICTIONS_COMPARED, channel.report
                )
            )

    def benchmark(
        self, prompt_tokens: int, depth: int, reply_tokens: int, runs: int, report: ProgressCallback
    ) -> Speeds:
        return measure(
            self._engine, prompt_tokens, depth, reply_tokens, runs, self._threads, report
        )

    def close(self) -> None:
        self._engine.openings.close()
        self._engine.put_away()
        self._engine.store.spill(everything=True)
        del self._engine, self._analyst
        release_memory()


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError, OSError, ImportError) as error:
        raise ModelError(explain_failure(error, doing)) from error
