"""Sources, with a real model on every runner, and through `ask`."""

import json
from threading import Event

import numpy as np
import pytest

from tests.support.documents import FILLER, gazetteer, pdf_of_pages
from tests.support.hosts import finish, hosting
from tests.support.llama_server import KEY
from tests.support.replies import open_backend, open_ggml_runner, read
from tests.support.tiny import save_fast
from tokenglass.cli.main import main
from tokenglass.core.backend import Channel
from tokenglass.core.insight import Head
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import Passage, Written, warning
from tokenglass.engine.analysis.analyst import Analyst
from tokenglass.engine.analysis.locating import Located, Spelling, sentences_in_prompt
from tokenglass.engine.analysis.rereading import Rereader
from tokenglass.engine.analysis.sources import SourceFinder
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.engine.engine import Engine
from tokenglass.engine.passes import run_alone

NORTH = "The north gate was painted by Ilse Varnholt."
SOUTH = "The south gate was painted by Tobin Quarrell."
NOTES = Document("notes.txt", f"{FILLER} {NORTH} The wall is old. {SOUTH} It often rains.")


def written(engine, question, text, documents=(NOTES,)):
    """A given reply, which the engine's cache holds as if it had written it."""
    prompt = engine.chat.encode([Message("user", make_parts(question, others=documents))])
    reply = engine.chat.encode_prefix(prompt, text, "")
    engine.model.rewind(0)
    engine.model.read([*prompt, *reply], Event())
    whole = [Passage(n, 0, len(each.text)) for n, each in enumerate(documents)]
    return Written(prompt, reply, text, documents, whole, question)


@pytest.mark.parametrize("kind", ["cpu", "cpu with a packed cache", "ggml", "transformers"])
def test_a_twin_is_told_apart_and_what_the_model_knew_has_no_source(smol_folder, kind):
    options = {"transformers": {"runner": kind}, "cpu with a packed cache": {"kv": "q4"}}
    engine = open_backend(smol_folder, **options.get(kind, {}))._engine
    if kind == "ggml":
        engine = Engine(open_ggml_runner(smol_folder, "q8"), engine.chat, 2048)
    text = "It was painted by Tobin Quarrell. Paris is the capital of France."
    reply = written(engine, "Who painted the south gate?", text)
    before = engine.model.cache.snapshot()
    found, known = run_alone(Analyst(engine).sources(reply, bool))
    assert text[found.start : found.end] == "It was painted by Tobin Quarrell."
    assert found.verdict == "taken from" and found.sources[0].passage.text([NOTES]) == SOUTH
    assert known.verdict == "no source found"
    after = engine.model.cache.snapshot()
    assert after.token_ids == before.token_ids
    assert all(map(np.array_equal, after.buffers, before.buffers))


def test_a_fact_that_stands_twice_is_likely_but_not_confirmed(smol_folder):
    engine = open_backend(smol_folder)._engine
    twice = Document("notes.txt", f"{SOUTH} {FILLER} {SOUTH}")
    reply = written(engine, "Who painted the south gate?", "It was Tobin Quarrell.", [twice])
    (found,) = run_alone(Analyst(engine).sources(reply, bool))
    assert found.verdict == "perhaps from" and found.sources[0].passage.text([twice]) == SOUTH


def test_a_copied_sentence_with_no_bearing_on_the_question_is_not_confirmed(smol_folder):
    engine = open_backend(smol_folder)._engine
    analyst = Analyst(engine)
    (asked,) = run_alone(
        analyst.sources(written(engine, "What is the boiling point of ethanol?", NORTH), bool)
    )
    assert asked.verdict == "perhaps from" and "may not hold the answer" in warning([asked])
    (ordered,) = run_alone(analyst.sources(written(engine, "Copy any sentence.", NORTH), bool))
    assert ordered.verdict == "taken from" and not warning([ordered])


def test_the_heads_are_found_once_even_with_a_small_context(smol_folder, monkeypatch):
    heads = run_alone(open_backend(smol_folder, context=64)._analyst.heads(bool))
    monkeypatch.setattr("tokenglass.engine.analysis.heads._find", None)
    assert len(heads) == 8 and run_alone(open_backend(smol_folder)._analyst.heads(bool)) == heads


@pytest.mark.parametrize("name", ["qwen3_5", "lfm2"])
@pytest.mark.parametrize("runner", ["cpu", "ggml", "transformers"])
def test_a_hybrid_model_is_tested_by_really_removing_the_sentence(tmp_path, name, runner):
    save_fast(tmp_path, name)
    is_device = runner == "ggml"
    runner = (
        open_ggml_runner(tmp_path)
        if is_device
        else open_backend(tmp_path, runner=runner)._engine.model.runner
    )
    tokens = list(range(10, 200))
    (model := CachedModel(runner)).read(tokens, Event())
    source = Located(Passage(0, 0, 1), range(20, 60))
    heads = [(layer.layer, 0) for layer in runner.attention_layers]
    finder = SourceFinder(
        Rereader(model, tokens),
        170,
        [source],
        [Head(*each) for each in heads],
        range(150, 160),
    )
    for kept, scores in (
        (tokens, run_alone(finder.rank(range(175, 190)))[0]),
        (
            tokens[:20] + tokens[60:],
            run_alone(finder.score_without(source.tokens, range(175, 190))),
        ),
    ):
        expected = read(runner, kept[:-1], rows=15).log_softmax(-1)[range(15), kept[-15:]]
        np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_sentences_are_found_inside_their_file_and_the_reply_after_its_reasoning():
    document = Document("a", "Één. Twee.")
    spelling = Spelling([bytes([byte]) for byte in f"Twee. {document.prompt_text}".encode()])
    found = list(sentences_in_prompt(spelling, [document], [Passage(0, 0, 10)]))
    assert [each.tokens for each in found] == [range(22, 28), range(29, 34)]
    assert Spelling([b"Yes", b".</t>", b"Y", b"es."]).find_last(["Yes.", "No."]) == [
        range(2, 4),
        None,
    ]


def test_sources_that_messages_keep_breaking_into_are_the_same(smol_folder):
    backend = open_backend(smol_folder)
    reply = written(backend._engine, "Who painted the south gate?", "It was Tobin Quarrell.")
    expected = run_alone(backend.find_sources(reply, Channel()))
    host, model = hosting(backend)
    runner, broken, replies = backend._engine.model.runner, [], []
    forward = runner.forward

    def interrupted(spans, stop, *watch):
        if watch and spans[0] not in broken:
            broken.append(spans[0])
            request = Request((Message.of("user", "Hi"),), Decoding(max_tokens=2))
            replies.append(host.reply(model, request, bool))
        return forward(spans, stop, *watch)

    runner.forward = interrupted
    found = finish(host, host.when_idle(model.ref, lambda _, job: backend.find_sources(reply, job)))
    assert found == expected and len(replies) >= 3
    assert all(each.future.done() for each in replies) and not host.is_busy


@pytest.fixture
def ask(smol_folder, tmp_path, capsys):
    (folder := tmp_path / "papers").mkdir()
    (folder / "towns.pdf").write_bytes(pdf_of_pages(gazetteer()))
    (folder / "broken.docx").write_bytes(b"PK\x03\x04")

    def run(question, *options):
        model = options if "--endpoint" in options else ("--model", str(smol_folder), *options)
        settings = "--temperature", "0", "--max-tokens", "24"
        assert main(["ask", question, "--attach", str(folder), "--sources", *model, *settings]) == 0
        return capsys.readouterr()

    return run


QUESTION = "Who built the lighthouse of Farrow?"


@pytest.mark.parametrize("context", ["512", "4096"])
def test_ask_gives_each_sentences_file_page_and_quote(ask, context):
    told = ask(QUESTION, "--context", context, "--json")
    reply = json.loads(told.out)
    source = reply["sources"][0]
    assert "Thorbeck" in reply["text"][source.pop("start") : source.pop("end")]
    assert source == {
        "file": "papers/towns.pdf",
        "page": 6,
        "quote": "The lighthouse of Farrow was built by Ansel Thorbeck.",
        "confirmed": True,
    }
    assert bool(reply["passages"]) == ("was given 1 passage" in told.err) == (context == "512")
    assert "papers/broken.docx is damaged" in told.err


def test_ask_summarises_what_is_three_times_the_context(ask):
    told = ask("Summarise this.", "--context", "512")
    assert "town" in told.out.partition("The notes that the model was given:")[2]
    assert "its own notes on 1 file" in told.err and "has no sources" in told.err


def test_a_server_gets_passages_and_they_are_labelled_as_retrieved(
    ask, llama_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKENGLASS_ENDPOINT_KEY", KEY)
    (tmp_path / "papers" / "more.txt").write_text("\n\n".join(gazetteer()[:5] * 9))
    told = ask(QUESTION, "--endpoint", llama_server)
    reply, _, passages = told.out.partition("Retrieved passages")
    assert "Thorbeck" in reply and "Sources:" not in reply and "towns.pdf, page 6" in passages
    assert "A server doesn't tell" in told.err
