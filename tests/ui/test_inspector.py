from dataclasses import replace

import pytest
from PySide6.QtCore import Qt

from tokenglass.ui.inspector.prompt_dialog import PromptDialog

GRAVITY = "What is gravity?"


def choose_token(app, place):
    flow = app.view.tokens
    app.wait(lambda: flow.isVisible() and flow.count > place)
    app.qtbot.mouseClick(flow, Qt.MouseButton.LeftButton, pos=flow.boxes[place].center())
    return app.window.inspector.token


def cache_tab(app):
    app.window.inspector.open_tab("Cache")
    return app.window.inspector


def test_odds_follow_the_sliders_and_survive_a_restart_without_the_model(app, launch, home):
    reply = app.ask(GRAVITY)
    app.click(app.window.header.show_tokens)
    assert "".join(chip.text for chip in app.view.tokens.chips) == reply.text
    view = choose_token(app, 4)
    assert view.rows[0].figures.endswith("→ 100.0%") and "cut by greedy" in view.rows[1].figures
    assert "Token 5" in view.facts.text() and " ms" in view.facts.text()
    app.click(app.window.panel.sample)
    for name, value in {"temperature": 2, "top_k": 3, "top_p": 1, "min_p": 0}.items():
        app.window.panel.sliders[name].box.setValue(value)
    assert [row.probability.removed_by for row in view.rows[:4]] == ["", "", "", "top-k"]
    assert sum(row.probability.after for row in view.rows) == pytest.approx(1)
    figures = [row.figures for row in view.rows]
    app.press("Right")
    assert "Token 6" in view.facts.text()

    app.state.preferences.model, decoding = None, app.state.decoding.value
    app.close()
    again = launch(at_once=lambda window: window.state.chat_model.unload())
    again.state.decoding.set(decoding)
    view = choose_token(again, 4)
    assert [row.figures for row in view.rows] == figures
    again.click(view.rows[1])
    assert "first: these are its tokens" in again.problems and len(again.chat.messages) == 2
    again.click(view.show_prompt)
    prompt = again.window.findChild(PromptDialog)
    assert prompt.text.toPlainText().endswith(f"{GRAVITY}<|im_end|>\n<|im_start|>assistant\n")
    assert prompt.tokens.chips[0].caption == "1"


def test_a_candidate_starts_a_branch_from_the_cache(app):
    first = app.ask(GRAVITY)
    app.press("Ctrl+T")
    app.click(choose_token(app, 5).rows[2])
    app.finish()
    taken = [*(note.chosen for note in first.trace.tokens[:5]), first.trace.tokens[5].candidates[2]]
    assert app.reply.text.startswith(b"".join(each.piece for each in taken).decode())
    assert app.view.version.text() == "2 / 2" and app.reply.generation.stats.prefilled_tokens == 1
    assert "".join(chip.text for chip in app.view.tokens.chips).startswith(app.reply.text[:30])


def test_beams_stream_and_any_finished_one_can_be_kept(app, launch):
    app.click(app.window.panel.beam)
    assert not app.window.panel.sliders["top_k"].isVisible()
    app.window.panel.sliders["beams"].box.setValue(3)
    best = app.ask("Name a fruit.")
    app.click(app.window.inspector.tabs["Beams"])
    assert app.view.body.toPlainText() == best.text.strip()
    app.close()

    again = launch()
    view = again.window.inspector.beams
    assert [row.isVisible() for row in view.endings[:4]] == [True, True, True, False]
    assert any(view.tree.is_dropped(node) for column in view.tree.columns for node in column)
    again.click(view.endings[2].keep)
    kept = again.reply
    assert kept.text == best.trace.endings[2].text != best.text
    assert b"".join(note.chosen.piece for note in kept.trace.tokens).decode().startswith(kept.text)
    again.click(view.endings[0].keep)
    assert again.reply.id == best.id and len(again.chat.messages) == 3


def test_running_without_the_cache_repeats_a_sampled_reply(app):
    app.click(app.window.panel.sample)
    first, speed = app.ask("Invent a name."), cache_tab(app).speed
    assert "of this machine's limit" in speed.share.text()
    app.state.decoding.set(replace(app.state.decoding.value, temperature=2))
    speed.rerun.click()
    app.finish()
    assert app.reply is not first and app.reply.text == first.text
    assert speed.verdict.text() == "The same text." and len(speed.times.lines) == 2
    assert "No cache" in app.view.figures.text()


def test_each_turn_says_what_it_reused_and_why(app, launch, cache):
    inspector = cache_tab(app)

    def latest():
        row = app.window.inspector.reuse.rows[0]
        return row.counts.text() + row.why.text()

    app.ask(GRAVITY)
    assert "0 reused, 0 recomputed" in latest() and "began here" in latest()
    stats = app.ask("And mass?").generation.stats
    assert "0 recomputed" in latest() and "Only the new text" in latest()
    assert inspector.memory.growth.lines["accent"][-1] == (stats.kv_tokens, stats.kv_bytes)
    assert inspector.memory.keys["full"].label.text().startswith("30 full")
    app.press("Ctrl+R")
    app.finish()
    assert "1 recomputed, 0 new" in latest()
    app.state.chats.session.set_system_prompt("Be brief.")
    app.ask("Thanks.")
    assert "differs from the cached text" in latest()
    before = set(cache.glob("kv/*"))
    app.close()

    app = launch(max_tokens=4)
    app.ask("Go on.")
    assert "from disk" in latest() and "0 recomputed" in latest()
    assert set(cache.glob("kv/*")) > before
    app.state.chat_list.delete([app.chat.id])
    app.close()
    assert set(cache.glob("kv/*")) == before


def test_compression_is_measured_chosen_and_remembered(app):
    plain = app.ask("Summarise: " + "The tide comes in twice a day. " * 16).generation.stats
    view = cache_tab(app).compression
    view.measure.click()
    app.wait(lambda: view.cells[3][0].text() == "q3")
    assert (
        float(view.cells[2][2].text().rstrip("×")) > 2 and 0 < float(view.cells[2][3].text()) < 0.02
    )
    app.qtbot.keyClicks(view.format, "q4")
    app.state.conversation.regenerate()
    app.finish()
    assert app.reply.generation.stats.kv_bytes < plain.kv_bytes / 2
    assert app.state.preferences.model.kv == "q4"


def test_what_if_for_llama(app):
    app.ask("Hi")
    view = cache_tab(app).what_if
    view.model.setCurrentText("Llama-3.1-8B")
    assert view.result.text() == "512 MiB" and "2,048 MiB" in view.grouping.text()
    assert "32 layers × 8 KV heads × 128 values × 2 bytes × 4,096 tokens" in view.formula.text()
    view.chats.setValue(32)
    assert view.result.text() == "16.0 GiB"


def test_the_inspector_stays_folded_away(app, launch):
    assert not app.window.inspector.isVisible() and app.window.panel.system_prompt.isVisible()
    app.ask("Hi")
    app.click(app.window.inspector.fold)
    app.wait(lambda: not app.state.preferences.show_inspector)
    app.close()
    assert not launch().window.inspector.token.isVisible()
