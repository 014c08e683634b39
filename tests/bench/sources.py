"""Measures answers and their sources, on a question-answering set in SQuAD's format.

python tests/bench/sources.py SQUAD.json [sources] [hard] [unheld] [time]

The first four articles guided the tuning, so `sources` and `unheld` leave out their questions.
"""

import argparse
import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from statistics import median
from threading import Thread
from time import perf_counter

from tests.support.hosts import NO_TOOLS
from tokenglass.backends.host import ModelHost
from tokenglass.chat.turn import Turn
from tokenglass.core.backend import Channel
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.core.sources import Passage, Written
from tokenglass.engine.passes import run_alone
from tokenglass.text.sentences import sentences

TUNED_ON = 4


class Bench:
    def __init__(self, data, model, context, every, verbose):
        self.every = every
        self.verbose = verbose
        self.articles = []
        self.waits = []
        self.questions = []  # the article's number, the question, its answer, and its paragraph
        for number, article in enumerate(json.loads(data.read_text())["data"]):
            text = ""
            for paragraph in article["paragraphs"]:
                whole = Passage(number, len(text), len(text) + len(paragraph["context"].rstrip()))
                for qa in paragraph["qas"]:
                    start = len(text) + qa["answers"][0]["answer_start"]
                    answer = Passage(number, start, start + len(qa["answers"][0]["text"]))
                    self.questions.append((number, qa["question"], answer, whole))
                text += paragraph["context"] + "\n\n"
            self.articles.append(Document(f"{number + 1}.txt", text.rstrip()))
        self.host = ModelHost()
        Thread(target=self.host.run, daemon=True).start()
        self.model = self.host.load(ModelOptions(model=model, context=context)).result()
        self.backend = self.model.backend
        run_alone(self.backend._analyst.heads(bool))

    def ask(self, question, documents, limit=60, chat=""):
        asked = Message("user", make_parts(question, others=documents))
        decoding = Decoding(greedy=True, max_tokens=limit)
        request = Request((asked,), decoding, traced=True, chat_id=chat)
        began = perf_counter()
        reply = Turn(self.host, self.model.options, request, NO_TOOLS, bool).run()
        self.waits.append(perf_counter() - began - reply.ending.stats.decode_s)
        text, passages = reply.message.text, reply.given.passages
        return Written(reply.prompt_ids, reply.token_ids, text, documents, passages, question)

    def sources_of(self, reply):
        return run_alone(self.backend.find_sources(reply, Channel())) if reply.passages else ()

    def held_out(self):
        return [each for each in self.questions if each[0] >= TUNED_ON][:: self.every]

    def sources(self):
        right = first = by_overlap = confirmed = 0
        for _, question, answer, _ in (asked := self.held_out()):
            reply = self.ask(question, self.articles)
            marked = answer.text(self.articles).lower()
            at = reply.text.lower().find(marked)
            if at < 0:
                continue
            right += 1
            found = self.sources_of(reply)
            if not (sentence := next((each for each in found if each.end > at), None)):
                continue
            first += any(overlaps(each.passage, answer) for each in sentence.sources[:1])
            confirmed += sentence.verdict == "taken from"
            by_overlap += overlaps(
                best_overlap(reply, reply.text[sentence.start : sentence.end]), answer
            )
        print(
            f"Right answers: {share(right, len(asked))}. First source right: {share(first, right)}"
        )
        print(f"  the first word came after {median(self.waits):.2f} s")
        print(
            f"  by word overlap: {share(by_overlap, right)}; confirmed: {share(confirmed, right)}"
        )

    def hard(self):
        """The replies are given, not written by the model."""
        chat = self.backend._engine.chat
        cases = tomllib.loads(Path(__file__).with_name("hard_sources.toml").read_text())[
            "documents"
        ]
        for kind in ("paraphrases", "twins"):
            results = []
            for case in cases:
                documents = [Document("notes.txt", " ".join(case["text"]))]
                for question, text, number in case[kind]:
                    asked = self.ask(question, documents, 1, chat="hard")
                    reply_ids = chat.encode_prefix(asked.prompt_ids, text, "")
                    reply = replace(asked, reply_ids=reply_ids, text=text)
                    (sentence,) = self.sources_of(reply)
                    picks = [each.passage for each in sentence.sources[:1]] or [None]
                    picks += [best_overlap(reply, words) for words in (text, f"{question} {text}")]
                    results.append(
                        [bool(p) and p.text(documents) == case["text"][number] for p in picks]
                    )
            ours, overlap, with_question = (
                share(sum(each), len(each)) for each in zip(*results, strict=True)
            )
            print(
                f"{kind}: {ours}; word overlap {overlap}; with the question's words {with_question}"
            )

    def unheld(self):
        """Each question is asked of another article, and of its own without the paragraph."""
        asked = self.held_out()[::2]
        for title in ("another article", "its own article, without the answer"):
            verdicts = []
            for number, question, answer, paragraph in asked:
                text = self.articles[number].text
                text = text[: paragraph.start] + text[paragraph.end :]
                if title == "another article":
                    text = self.articles[number - 1].text
                if answer.text(self.articles).lower() not in text.lower():
                    reply = self.ask(question, [Document("notes.txt", text)], 40, chat=title)
                    found = self.sources_of(reply)
                    verdicts.append(any(each.verdict == "taken from" for each in found))
                    for each in found if self.verbose else ():
                        if each.verdict == "taken from":
                            print(
                                "   ",
                                question,
                                reply.text[each.start : each.end],
                                each.sources[0].passage.text(reply.documents),
                                sep=" | ",
                            )
            print(f"Asked of {title}: confirmed in {share(sum(verdicts), len(verdicts))}")

    def time(self):
        ratios = []
        for article in self.articles:
            began = perf_counter()
            reply = self.ask(
                "What are five facts from this text? Use five sentences.", [article], 200
            )
            turn = perf_counter() - began
            finder = run_alone(self.backend._analyst.source_finder(reply, bool))
            written = finder.sentences(reply.text, self.backend._analyst.spelling(reply.reply_ids))
            if len(written) < 5:
                continue
            began = perf_counter()
            run_alone(finder.rank_question())
            run_alone(finder.rank(range(written[0][1].start, written[-1][1].stop)))
            ranking = perf_counter() - began
            began = perf_counter()
            self.sources_of(reply)
            ratios.append((turn, len(written), ranking / turn, (perf_counter() - began) / turn))
            if len(ratios) == 5:
                break
        turn, count, ranking, whole = map(median, zip(*ratios, strict=True))
        print(
            f"A turn of {turn:.1f} s, {count} sentences: "
            f"ranking {ranking:.0%}, with confirming {whole:.0%}"
        )


def overlaps(first, second):
    return (
        first.document == second.document and first.start < second.end and second.start < first.end
    )


def best_overlap(reply, text):
    """The given sentence that shares the most words with the text; of equals, the shortest."""

    def words(some):
        return set(re.findall(r"\w+", some.lower()))

    candidates = [
        Passage(passage.document, passage.start + start, passage.start + end)
        for passage in reply.passages
        for start, end in sentences(passage.text(reply.documents))
    ]
    return max(
        candidates,
        key=lambda each: (
            len(words(each.text(reply.documents)) & words(text)),
            each.start - each.end,
        ),
    )


def share(count, total):
    return f"{count} of {total} ({count / max(total, 1):.1%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--context", type=int, default=8192)
    parser.add_argument("--every", type=int, default=4, help="ask every Nth question")
    parser.add_argument("--verbose", action="store_true", help="list what `unheld` confirms")
    arguments = parser.parse_args()
    bench = Bench(
        arguments.data, arguments.model, arguments.context, arguments.every, arguments.verbose
    )
    for part in arguments.parts or ("sources", "hard", "unheld", "time"):
        getattr(bench, part)()
