"""The frequency and presence penalties, against OpenAI's formula on the model's own logits."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.support.replies import ask, open_backend, read
from tokenglass.chat.presets import apply_preset, presets
from tokenglass.cli.main import main
from tokenglass.core.events import BeamStep, Token
from tokenglass.core.settings import Decoding

PROMPT = "ab ab ab ab ab ab"
LENGTH = 24
TRACED = {"traced": True}


@pytest.fixture(scope="module")
def backend(tiny_folder):
    return open_backend(tiny_folder)


def logits_for(backend, answer, token_ids):
    """The row from which each of these tokens was chosen."""
    whole = [*answer.events[0].token_ids, *token_ids[:-1]]
    return read(backend._engine.model.runner, whole, rows=len(token_ids)).numpy()


def penalised(row, earlier, frequency, presence):
    counts = Counter(earlier)
    return [
        score - counts[token] * frequency - (presence if counts[token] else 0)
        for token, score in enumerate(row)
    ]


@pytest.mark.parametrize("speculation", [False, True])
@pytest.mark.parametrize(("frequency", "presence"), [(0.5, 0), (0, 2), (-2, 1)])
@pytest.mark.parametrize("moved_at", [0, 5])
def test_each_token_is_the_best_after_the_penalties(
    backend, speculation, frequency, presence, moved_at
):
    penalties = {"frequency_penalty": frequency, "presence_penalty": presence}

    def move(event, request, _):
        is_due = isinstance(event, Token) and event.stats.reply_tokens == moved_at
        return is_due and replace(request.decoding, **penalties)

    settings = {"max_tokens": LENGTH, "speculation": speculation} | ({} if moved_at else penalties)
    answer = ask(backend, PROMPT, request=TRACED, on_event=move, **settings)
    chosen = answer.token_ids
    for place, row in enumerate(logits_for(backend, answer, chosen)):
        counted = chosen[:place] if place >= moved_at else []
        assert chosen[place] == np.argmax(penalised(row, counted, frequency, presence))
    assert chosen != ask(backend, PROMPT, max_tokens=LENGTH).token_ids


def test_a_continued_reply_counts_its_beginning(backend):
    whole = ask(backend, PROMPT, max_tokens=8, frequency_penalty=-2).token_ids
    begun = {"prefix_tokens": whole[:4]}
    assert (
        ask(backend, PROMPT, max_tokens=4, frequency_penalty=-2, request=begun).token_ids
        == whole[4:]
    )


def test_each_beam_counts_its_own_tokens(backend):
    settings = {"beams": 3, "max_tokens": 10, "frequency_penalty": -1, "presence_penalty": -0.5}
    answer = ask(backend, PROMPT, request=TRACED, length_penalty=0, **settings)
    chosen = answer.token_ids
    rows = logits_for(backend, answer, chosen)
    logprobs = rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)
    expected = sum(
        penalised(row, chosen[:place], -1, -0.5)[chosen[place]]
        for place, row in enumerate(logprobs)
    )
    best = [event for event in answer.events if isinstance(event, BeamStep)][-1].endings[0]
    assert len(set(chosen)) < len(chosen) and best.score == pytest.approx(expected, abs=1e-3)


def test_presets_switch_them_off():
    moved = Decoding(frequency_penalty=1, presence_penalty=1)
    offered = [preset for preset in presets(None, {}).values() if preset]
    assert offered and not any(apply_preset(moved, preset).counts_tokens for preset in offered)


def test_ask_sends_them_to_a_server_and_checks_their_range(stand_in, capsys):
    command = ["ask", "Hi", "--endpoint", stand_in.url]
    assert main([*command, "--frequency-penalty", "0.5", "--presence-penalty", "-1"]) == 0
    assert main(command) == 0
    on, off = stand_in.bodies
    assert (on["frequency_penalty"], on["presence_penalty"]) == (0.5, -1)
    assert not off.keys() & {"frequency_penalty", "presence_penalty"}
    assert main([*command, "--presence-penalty", "3"]) == 1
    assert "from -2 to 2" in capsys.readouterr().err
