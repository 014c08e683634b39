"""The backend that runs a model on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event as CancelFlag

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ModelError
from tokenglass.core.events import Compression, Event, Speeds
from tokenglass.core.failures import explain_failure
from tokenglass.core.insight import TokenInsight
from tokenglass.core.kv import PACKINGS
from tokenglass.core.messages import Message, Picture
from tokenglass.core.picture_tokens import text_tokens
from tokenglass.core.requests import Request
from tokenglass.core.settings import CacheLimits, Decoding, ModelOptions
from tokenglass.core.sources import SourcedSentence, Written
from tokenglass.core.tools import Tool
from tokenglass.engine.analysis.analyst import Analyst
from tokenglass.engine.benchmark import measure
from tokenglass.engine.cache.compression import measure_compression
from tokenglass.engine.loading import load_engine, with_placement
from tokenglass.models.locate import locate_model
from tokenglass.runners.choice import refuse_missing_gpu
from tokenglass.runners.fast import FastRunner
from tokenglass.runners.releasing import release_memory

PREDICTIONS_COMPARED = 512


class LocalBackend:
    """Create, use and close it on one thread."""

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
        self._engine, self.info = load_engine(files, options, report, cancel, with_bandwidth)
        self._analyst = Analyst(self._engine)
        self._placement = self._engine.model.runner.placement

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        for event in self._engine.stream(request, cancel):
            if self._engine.model.runner.placement is not self._placement:  # its GPU has failed
                self._placement = self._engine.model.runner.placement
                self._engine.bandwidth_bytes_s = None
                self.info = with_placement(self.info, self._engine)
            yield event

    def report_to(self, report: ProgressCallback) -> None:
        """Name who hears of the progress if the CPU must take over from the GPU."""
        if isinstance(runner := self._engine.model.runner, FastRunner):
            runner.report = report

    def adjust(self, decoding: Decoding) -> None:
        self._engine.adjust(decoding)

    def count_tokens(self, text: str) -> int:
        return self._engine.chat.count(text)

    def count_prompt(
        self, messages: Sequence[Message], thinking: bool, tools: Sequence[Tool] = ()
    ) -> int:
        return len(self._engine.chat.encode(messages, thinking, tools))

    def count_picture(self, picture: Picture) -> int:
        """Return the tokens that it takes in a prompt."""
        with _explained("preparing a picture"):
            self._engine.know_pictures([picture])
        assert self._engine.sight
        return self._engine.chat.count(self._engine.sight.expansion(picture))

    def usable_context(self, cancel: CancelFlag) -> int:
        return self.info.context

    def find_sources(
        self, reply: Written, report: ProgressCallback, cancel: CancelFlag
    ) -> tuple[SourcedSentence, ...]:
        with _explained("finding sources"):
            self._engine.know_pictures(reply.pictures)
            return self._analyst.sources(reply, report, cancel)

    def inspect_token(
        self,
        token_ids: Sequence[int],
        report: ProgressCallback,
        cancel: CancelFlag,
        pictures: Sequence[Picture] = (),
    ) -> TokenInsight:
        with _explained("looking into the model"):
            self._engine.know_pictures(pictures)
            return self._analyst.insight(token_ids, report, cancel)

    def use_kv(self, kv: str) -> None:
        self._engine.use_kv(kv)

    def limit_caches(self, limits: CacheLimits) -> None:
        self._engine.store.limits = limits
        self._engine.store.spill()

    def forget(self, chat_id: str) -> None:
        self._engine.forget(chat_id)

    def measure_compression(
        self, token_ids: Sequence[int], report: ProgressCallback, cancel: CancelFlag
    ) -> list[Compression]:
        runner = self._engine.model.runner
        kept = text_tokens(token_ids)[: self.info.context]
        with _explained("measuring"):
            codecs = {kv: self._engine.codec(kv) for kv in PACKINGS}
            return measure_compression(runner, codecs, kept, PREDICTIONS_COMPARED, report, cancel)

    def benchmark(
        self, prompt_tokens: int, depth: int, reply_tokens: int, runs: int, report: ProgressCallback
    ) -> Speeds:
        return measure(
            self._engine, prompt_tokens, depth, reply_tokens, runs, self._threads, report
        )

    def close(self) -> None:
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
