"""Pictures reach every runner as they reach transformers' own model."""

import shutil
from dataclasses import replace
from threading import Event

import pytest
import torch
import transformers

from tests.support.pictures import SEEING, SMOL_VLM, encoded, noise, save_seeing, sign
from tests.support.replies import (
    answer_to,
    ask,
    open_backend,
    open_ggml_runner,
    read,
)
from tests.support.tiny import relative_error, usual_error
from tokenglass.core.backend import Channel
from tokenglass.core.messages import Message, Text
from tokenglass.core.picture_tokens import picture_runs
from tokenglass.core.pictures import as_image, read_picture
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.settings import Decoding
from tokenglass.engine.passes import run_alone
from tokenglass.runners.transformers.vision_files import load_processor

GREEDY = Decoding(greedy=True, max_tokens=6)


def answer(backend, *messages, decoding=GREEDY, cancel=None, **options):
    request = Request(messages, decoding, **{"chat_id": "chat", "traced": True} | options)
    return answer_to(backend, request, cancel=cancel)


def showing(*parts):
    return Message("user", tuple(Text(each) if isinstance(each, str) else each for each in parts))


@pytest.mark.parametrize("name", SEEING)
def test_each_family_equals_transformers_on_every_runner(tmp_path, name):
    model = save_seeing(tmp_path, name)
    pictures = noise(1), noise(2, (40, 64))
    chat = [showing("See ", pictures[0], " and ", pictures[1], "Which is the darker of these two?")]
    processor = load_processor(tmp_path, model.config.model_type)
    picture = {"type": "image"}
    content = [
        {"type": "text", "text": b} if isinstance(b, str) else picture for b in chat[0].blocks
    ]
    text = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
    )
    images = [[as_image(each) for each in pictures]]
    inputs = processor(text=[text], images=images, return_tensors="pt", add_special_tokens=False)
    with torch.inference_mode():
        expected = model(**inputs).logits[0]

    backend = open_backend(tmp_path)
    engine = backend._engine
    token_ids = engine.chat.encode(chat)
    stand_in = engine.sight.token_id
    assert [stand_in if each < 0 else each for each in token_ids] == inputs["input_ids"][0].tolist()
    general = open_backend(tmp_path, runner="transformers", dtype="float32")._engine
    run_alone(general.know_pictures(pictures))
    inside = next(picture_runs(token_ids))[3]

    def logits_of(runner, sight=engine.sight):
        if runner is not general.model.runner:
            runner.embed_pictures = sight.embed
        cache = runner.new_cache()
        read(runner, token_ids[:inside], cache)  # a caller may cut anywhere
        logits = [read(runner, token_ids[inside:-9], cache, rows=9)]
        return torch.cat(logits + [read(runner, [each], cache) for each in token_ids[-9:]])

    torch.testing.assert_close(logits_of(general.model.runner), expected[-18:], atol=1e-3, rtol=0)
    assert (
        relative_error(logits_of(open_ggml_runner(tmp_path), general.sight), expected[-18:]) < 0.005
    )
    assert backend.info.runner == "cpu" and not backend.info.why_blind
    rounded_alike = logits_of(open_ggml_runner(tmp_path, "q8"))
    assert usual_error(logits_of(engine.model.runner), rounded_alike) < 0.06


@pytest.fixture(scope="module")
def seeing_folder(tmp_path_factory):
    save_seeing(folder := tmp_path_factory.mktemp("seeing"), "mistral3")
    return folder


def test_the_cache_is_reused_across_turns_and_never_across_pictures(seeing_folder):
    backend = open_backend(seeing_folder)
    asked = showing(noise(1), "What is it?")
    first = answer(backend, asked)
    later = answer(backend, asked, Message.of("assistant", "A"), showing("More"))
    assert later.stats.reused_tokens >= first.stats.prompt_tokens
    other = answer(backend, showing(noise(2), "What is it?"))
    assert other.stats.reused_tokens == next(picture_runs(first.events[0].token_ids)).start
    alone = answer(open_backend(seeing_folder), showing(noise(2), "What is it?"), chat_id="")
    assert [r.candidates for r in other.records] == [r.candidates for r in alone.records]


def test_an_earlier_prompt_can_be_taken_up_and_looked_into_after_a_restart(seeing_folder):
    asked = showing(noise(3), "What is it?")
    first = answer(open_backend(seeing_folder), asked)
    prompt = Prompt(first.events[0].token_ids)
    backend = open_backend(seeing_folder)
    uncached = replace(GREEDY, cache=False)
    assert answer(backend, asked, prompt=prompt, decoding=uncached).token_ids == first.token_ids
    assert answer(backend, asked, decoding=replace(GREEDY, beams=2)).end.reason == "length"
    insight = run_alone(backend.inspect_token([*prompt.token_ids, first.token_ids[0]], Channel()))
    assert len(insight.pieces) == len(prompt.token_ids)


def test_a_typed_mark_is_no_picture(seeing_folder):
    backend = open_backend(seeing_folder)
    token_ids = backend._engine.chat.encode([showing("<image>", noise(1), "<image>")])
    assert sum(each < 0 for each in token_ids) == len(backend._engine.sight.token_ids(noise(1)))
    assert backend._engine.chat.decode([e for e in token_ids if e >= 0]).count("<image>") == 2


def test_a_model_that_cant_see_says_why(tiny_folder, tmp_path):
    blind = open_backend(tiny_folder)
    ending = answer(blind, showing(noise(1))).end
    assert (
        ending.refused and blind.info.why_blind in ending.message and "can't see" in ending.message
    )
    save_seeing(tmp_path, "qwen3_5")
    packed = open_backend(tmp_path, kv="q4")
    assert "compressed KV cache" in answer(packed, showing(noise(1))).end.message
    for file in tmp_path.glob("*processor_config.json"):
        file.unlink()
    without = open_backend(tmp_path)
    assert "models pull" in without.info.why_blind and ask(without, "Hi", max_tokens=1).token_ids


def test_smolvlm_reads_a_sign_as_transformers_does(tmp_path):
    from tokenglass.models.locate import locate_model

    for file in locate_model(SMOL_VLM, bool, Event()).path.iterdir():
        if file.name == "preprocessor_config.json":  # two tiles and the whole, in place of nine
            (tmp_path / file.name).write_text(file.read_text().replace("2048", "1024"))
        else:
            shutil.copy(file, tmp_path)
    picture = read_picture(encoded(sign("LEMON")), "sign.png")
    question = "What word is written here?"
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    content = [{"type": "image", "image": as_image(picture)}, {"type": "text", "text": question}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32)
    written = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0]
    length = inputs["input_ids"].shape[1]

    backend = open_backend(tmp_path)
    ours = answer(backend, showing(picture, question), decoding=replace(GREEDY, max_tokens=4))
    prompt_ids = [model.config.image_token_id if n < 0 else n for n in ours.events[0].token_ids]
    assert prompt_ids == written[:length].tolist() and backend.info.runner == "cpu"
    assert [record.chosen.token_id for record in ours.records] == written[length:].tolist()
    assert "lemon" in ours.text.lower()
    assert "Paris" in ask(backend, "What is the capital of France?", max_tokens=12).text
