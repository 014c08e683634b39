"""Measures the search, on one question-answering set in several languages, in SQuAD's format.

python -m tests.bench.search 'xquad-{}-half.json' [found] [unanswered] [project]

No chat model runs. SmolLM2's tokenizer counts the tokens, and it is taken to read 300 a second.
"""

import argparse
import json
import random
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from threading import Event
from time import perf_counter

import tokenizers
from huggingface_hub import hf_hub_download

from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.requests import Request
from tokenglass.documents.choosing import NO_MATCH, Reader
from tokenglass.documents.fitting import fit_documents
from tokenglass.documents.library import Library
from tokenglass.documents.linked import Linked, LinkedFiles

QUIET = lambda progress: None, Event()
PAIRS = "en-en th-th de-en zh-en ru-en th-en en-de en-zh en-ru en-th"
TOKENIZER = tokenizers.Tokenizer.from_file(
    hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
)


def count(text):
    return len(TOKENIZER.encode(text))


READER = Reader(8192, count, lambda chat: sum(count(m.prompt_text) for m in chat), None, None, 300)
LIBRARY = Library()


@cache
def load(file):
    """Return the articles, and each question with its article, answer and paragraph."""
    articles, questions = [], []
    for number, article in enumerate(json.loads(Path(file).read_text("utf-8"))["data"]):
        text = ""
        for paragraph in article["paragraphs"]:
            whole = len(text), len(text) + len(paragraph["context"])
            for qa in paragraph["qas"]:
                start = len(text) + qa["answers"][0]["answer_start"]
                answer = start, start + len(qa["answers"][0]["text"])
                questions.append((qa["question"], number, answer, whole))
            text += paragraph["context"] + "\n\n"
        articles.append(Document(f"{number + 1}.txt", text.rstrip()))
    return articles, questions


def fit(question, documents=(), linked=Linked()):  # noqa: B008
    request = Request((Message("user", make_parts(question, others=documents)),))
    return fit_documents(request, linked, READER, LIBRARY, *QUIET)


def cases(arguments, pair):
    asked, (articles, answers) = (load(arguments.files.format(each)) for each in pair.split("-"))
    every = zip((question for question, *_ in asked[1]), answers, strict=True)
    return articles, [(question, *rest) for question, (_, *rest) in every][:: arguments.every]


def found(arguments):
    for pair in arguments.pairs.split():
        articles, questions = cases(arguments, pair)
        right, refused, sizes = 0, 0, []
        for question, number, (start, end), _ in questions:
            sent, given, _ = fit(question, articles)
            own = [each for each in given.passages if each.document == number]
            right += all(any(p.start <= at < p.end for p in own) for at in (start, end - 1))
            refused += NO_MATCH in given.caveat
            sizes.append(count(sent[-1].prompt_text))
        print(
            f"{pair}: the answer is given for {right / len(questions):.1%} of {len(questions)}, in "
            f"{median(sizes):.0f} tokens; told that nothing matches: {refused / len(questions):.1%}"
        )


def unanswered(arguments):
    """Each question is asked without its article, and then with all but its own paragraph."""
    for pair in arguments.pairs.split():
        articles, questions = cases(arguments, pair)
        told = [0, 0]
        for question, number, _, (start, end) in questions:
            own, others = articles[number], articles[:number] + articles[number + 1 :]
            told[0] += NO_MATCH in fit(question, others).given.caveat
            if pair == "en-en":
                rest = Document(own.name, own.text[:start] + own.text[end:])
                told[1] += NO_MATCH in fit(question, [*others, rest]).given.caveat
        without = f"; without its paragraph {told[1] / len(questions):.1%}" * (pair == "en-en")
        print(f"{pair}: told so without its article {told[0] / len(questions):.1%}{without}")


def project(arguments):
    articles, questions = cases(arguments, "en-en")
    paragraphs = [each for article in articles for each in article.text.split("\n\n")]
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1000):
            (file := Path(folder, "project", str(number % 30), f"{number}.txt")).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_text("\n\n".join(chance.sample(paragraphs, 3)), "utf-8")
        files = LinkedFiles([str(Path(folder, "project"))], [])
        began = perf_counter()
        LIBRARY.index(files.refresh(*QUIET).documents, *QUIET)
        print(f"Reading and indexing 1,000 files took {perf_counter() - began:.0f} s")
        waits = []
        for question, *_ in questions[:40]:
            began = perf_counter()
            fit(question, linked=files.refresh(*QUIET))
            waits.append(1000 * (perf_counter() - began))
        print(f"A question takes {median(waits):.0f} ms, and at most {max(waits):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", help="a path with {} in the language's place")
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--pairs", default=PAIRS, help="the question's language, and the files'")
    parser.add_argument("--every", type=int, default=1, help="ask every Nth question")
    arguments = parser.parse_args()
    for part in arguments.parts or ("found", "unanswered", "project"):
        globals()[part](arguments)
