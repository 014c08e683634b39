"""The loop guard, on real tokens."""

import json

import pytest

from tokenglass.cli.main import main
from tokenglass.engine.loops import LoopGuard

CHORUS = "Row, row, row your boat, gently down the stream.\n"


@pytest.fixture(scope="module")
def kept(smol_folder):
    """Return the text before the loop, or None if there is no loop."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(smol_folder / "tokenizer.json"))

    def before_loop(reply, prompt="Hello"):
        token_ids = tokenizer.encode(reply).ids
        guard = LoopGuard(tokenizer.encode(prompt).ids, lambda n: tokenizer.decode([n]).encode())
        start = next((at for at in map(guard.add, token_ids) if at is not None), None)
        return None if start is None else tokenizer.decode(token_ids[:start])

    return before_loop


@pytest.mark.parametrize(
    "loop",
    [
        "I am a fish. " * 30,
        "".join(f"{n}. Fish\n" for n in range(95, 140)),
        "".join(f"**Day {n}:** Rest, and then walk a mile.\n\n" for n in range(1, 20)),
        "".join(f"{n}) {['Cod', 'Eel', 'Ray'][n % 3]}\n" for n in range(1, 60)),
        "0, " * 400,
    ],
)
def test_a_loop_is_found_near_its_start(kept, loop):
    before = kept(f"Here is my answer.\n{loop}")
    assert before.startswith("Here is my answer.") and len(before) < 80


@pytest.mark.parametrize(
    "reply",
    [
        "\n".join(map(str, range(1, 300))),
        "".join(f"| 7 x {n} | {7 * n} |\n" for n in range(1, 100)),
        "".join(f"{n}. Chapter {n}\n" for n in range(1, 60)),
        "\n".join("Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n) for n in range(1, 200)),
        "".join(f"{verse}\n{CHORUS * 3}\n" for verse in ("One fine day", "And then", "At last")),
        "```python\nboard = [\n" + "    [0, 0, 0, 0, 0, 0, 0, 0],\n" * 8 + "]\n```",
        "| A | B |\n" + "| | |\n" * 30,
    ],
    ids=["counting", "a table", "a list", "fizzbuzz", "a refrain", "code", "empty cells"],
)
def test_tables_code_and_refrains_are_no_loops(kept, reply):
    assert kept(reply) is None


def test_a_count_without_end_is_a_loop_unless_so_many_rows_were_wanted(kept):
    rows = "".join(f"    assert boats({n}) == {n}\n" for n in range(300))
    assert len(kept(rows, "Test it.")) < len(rows) / 10
    assert kept(rows, "Write 300 tests.") is None
    assert kept(rows, f"{list(range(300))}\n{'Those are the cases. ' * 30}Test each.") is None


def test_copied_text_and_repeats_that_were_asked_for_are_no_loops(kept):
    assert kept(CHORUS * 9, f"Copy this:\n{CHORUS * 9}") is None
    assert kept("I will not talk.\n" * 50, "Write 'I will not talk' 50 times.") is None


def test_ask_ends_a_real_models_loop_unless_it_is_told_not_to(smol_folder, capsys):
    def ask(*more):
        options = "--model", str(smol_folder), "--temperature", "0", "--max-tokens", "400"
        assert main(["ask", "List 200 animals.", *options, "--json", *more]) == 0
        told = capsys.readouterr()
        return json.loads(told.out), told.err

    (guarded, note), (free, _) = ask(), ask("--no-loop-guard")
    assert (guarded["finish_reason"], free["finish_reason"]) == ("stop", "length")
    assert "repeat itself" in note and free["text"].startswith(guarded["text"])
