"""Replies that would loop, or reason without end."""

from tests.support.scripted import scripting


def test_a_reply_that_loops_is_kept_as_a_version_and_goes_another_way(launch, smol_folder):
    app = launch(smol_folder, max_tokens=300)
    app.ask("List 200 animals.")
    app.wait(lambda: app.reply.generation.avoids_loop)
    app.finish()
    looped, steered = app.chat.versions(app.reply)
    taken = steered.generation.taken_tokens
    first, second = (each.trace.reply_ids() for each in (looped, steered))
    assert first[:taken] == second[:taken] and first[taken] != second[taken]
    assert "Steered out of a loop" in app.view.figures.accessibleName()


def test_answer_now_closes_the_reasoning(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, "<think>" + " ".join(map(str, range(1500))))
    app = launch(tiny_folder)
    app.state.conversation.send("Hi")
    app.wait(lambda: app.reply.reasoning and app.view.answer_now.isVisible())
    app.click(app.view.answer_now)
    app.wait(lambda: app.reply.text)
    app.wait(lambda: not app.view.answer_now.isVisible())
    assert app.reply.generation.stats.reasoning_cut_at
