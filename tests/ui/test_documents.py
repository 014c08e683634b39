"""Documents, sources and the Layers tab, in the real window."""

import json
import sys

import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QHelpEvent, QTextCursor, QTextDocumentFragment
from PySide6.QtWidgets import QApplication, QPushButton, QToolTip

from tests.support.documents import gazetteer, pdf_of_pages
from tokenglass.cli.main import main
from tokenglass.core.insight import Head
from tokenglass.core.messages import Document, make_parts
from tokenglass.core.sources import Given, Passage, Source, SourcedSentence
from tokenglass.documents.index import index_file
from tokenglass.store.records import ChatMessage, GenerationInfo
from tokenglass.ui.documents.positions import as_drawn

QUESTION = "Who built the lighthouse of Farrow?"
FILE_NAME = "towns.pdf" if sys.platform == "win32" else "<b>towns.pdf"
SOURCE = "The lighthouse of Farrow was built by Ansel Thorbeck."


@pytest.fixture
def reading(launch, smol_folder, tmp_path, monkeypatch):
    """A window whose draft has a PDF of three times the context."""
    monkeypatch.setattr("tokenglass.documents.index.cache_folder", lambda: tmp_path)
    app = launch(smol_folder, max_tokens=20, context=512)
    (file := tmp_path / FILE_NAME).write_bytes(pdf_of_pages(gazetteer()))
    app.wait(lambda: app.state.model.info)
    app.state.draft.attach([file])
    app.wait(lambda: app.window.composer.files.rows)
    return app


def point_in(view, words):
    cursor = QTextCursor(view.document())
    cursor.setPosition(view.toPlainText().index(words) + 2)
    return view.cursorRect(cursor).center()


def test_ask_hover_click_reopen_export_and_delete(reading, launch, capsys, tmp_path, monkeypatch):
    app = reading
    window = app.window
    assert "will be searched" in window.composer.files.rows[0].cost.text()
    app.wait(lambda: not app.state.indexing._running)
    reply = app.ask(QUESTION)
    app.wait(lambda: reply.generation.sources)
    assert f"From {FILE_NAME}, page 6" in app.view.sources.found.text()
    body = app.view.body
    app.wait(lambda: body.extraSelections())
    point = point_in(body, "Thorbeck")
    QApplication.sendEvent(body.viewport(), QHelpEvent(QEvent.Type.ToolTip, point, point))
    tip = QTextDocumentFragment.fromHtml(QToolTip.text()).toPlainText()
    assert f"{FILE_NAME}, page 6" in tip and SOURCE in tip
    QToolTip.hideText()
    app.qtbot.mouseClick(body.viewport(), Qt.MouseButton.LeftButton, pos=point)
    pane = window.document
    assert pane.isVisible() and pane.page.value() == 6 and not window.side_panel.isVisible()
    app.wait(lambda: pane.picture.paper.boxes)
    app.click(pane.as_text)
    assert pane.text.extraSelections()[-1].cursor.selectedText() == SOURCE
    app.click(pane.later)
    assert "Gault" in pane.text.toPlainText()
    window.escape()
    assert window.side_panel.isVisible() and not pane.isVisible()
    app.close()

    assert main(["export", "--format", "markdown"]) == 0
    assert f"towns.pdf, page 6: “{SOURCE}”" in capsys.readouterr().out
    assert main(["export", "--output", str(tmp_path / "all.json")]) == 0
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "other"))
    assert main(["import", str(tmp_path / "all.json")]) == 0
    assert main(["export", "--output", str(tmp_path / "again.json")]) == 0
    first, second = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("all", "again"))
    assert first == second and first["chats"][0]["messages"][1]["making"]["sources"]

    again = launch()
    assert again.reply.generation.sources == reply.generation.sources
    again.click(again.view.sources.given)
    links = again.view.sources.given_rows.findChildren(QPushButton)
    again.click(next(each for each in links if "page 6" in each.text()))
    again.click(again.window.document.as_text)
    assert SOURCE in again.window.document.text.toPlainText()
    assert b"Thorbeck" in index_file().read_bytes()
    again.state.chat_list.delete([again.chat.id])
    again.wait(lambda: b"horbeck" not in index_file().read_bytes())
    assert not again.window.document.isVisible()


def test_sources_give_way_to_the_next_message_and_follow_later(reading):
    app = reading
    app.state.indexing.cancel()
    assert not app.window.indexing.isVisible()
    order = []

    def send_next(pending):
        order.append(pending.message)
        if len(order) == 1:
            app.state.conversation.send("When was its lamp first lit?")
        else:
            order.append(order[0].generation.sources)

    app.state.replies.finished.connect(send_next)
    app.send(QUESTION)
    app.wait(lambda: len(order) == 3 and not app.state.sources.progress)
    first, second, sources_meanwhile = order
    assert sources_meanwhile is None and first.generation.sources
    assert "1868" in second.text and second.generation.sources[0].sources


def test_a_folder_is_one_row_and_its_bad_file_is_named(app, tmp_path):
    (folder := tmp_path / "papers").mkdir()
    for name, data in {"a.txt": b"A", "b.txt": b"B", "c.pdf": b"%PDF-1.4"}.items():
        (folder / name).write_bytes(data)
    app.state.draft.attach([folder])
    app.wait(lambda: app.window.composer.files.rows)
    (row,) = app.window.composer.files.rows
    assert "papers, 2 files" in row.open.text() and "papers/c.pdf is a damaged PDF" in app.problems
    app.click(row.open)
    assert app.window.document.file.count() == 2 and app.window.document.text.toPlainText() == "A"
    app.click(row.remove)
    assert not app.chat.draft_attachments


def test_sources_that_point_nowhere_are_passed_over(launch):
    app = launch()
    lost = Passage(3, 0, 9), Passage(0, 5, 10**9)
    sentence = SourcedSentence(0, 10**6, tuple(Source(each, 1, 9, True) for each in lost))
    generation = GenerationInfo(status="stop", given=Given("passages", lost), sources=(sentence,))
    question = ChatMessage(role="user", parts=(Document("a", "Text", (7, -2)),))
    parts = make_parts("Hello there.")
    with app.state.chats.changing() as session:
        session.add(question)
        session.add(
            ChatMessage(role="assistant", parts=parts, parent_id=question.id, generation=generation)
        )
    app.click(app.view.sources.found)
    app.click(app.view.sources.given)
    assert "No source found" in app.view.sources.found.text()
    app.state.viewer.open(question.documents)
    assert app.window.document.text.toPlainText() == "Text"


def test_sentences_are_followed_through_markdown():
    source = "🦩 **One** two. See [the long report here](http://x.org/abc) for all the details."
    drawn = "🦩 One two. See the long report here for all the details."
    extents = [(0, 14), (15, len(source)), (0, 1)]
    assert list(as_drawn(source, extents, drawn)) == [(3, 10), (12, len(drawn)), None]


def test_the_layers_tab_is_worked_out_on_demand(app):
    reply = app.ask("What is the capital of France?")
    inspector = app.window.inspector
    app.state.inspection.toggle_tokens()
    pieces = [record.chosen.piece for record in reply.trace.tokens]
    app.state.inspection.choose(reply, place := pieces.index(b" Paris"))
    assert not app.state.worker.host.is_busy
    app.click(inspector.tabs["Layers"])
    app.wait(lambda: len(inspector.lens.layers.rows) == 30)
    last = inspector.lens.layers.rows[0]
    assert last.text.startswith("·Paris")
    assert last.share == pytest.approx(reply.trace.tokens[place].probability, abs=0.02)
    grid = inspector.attention.grid
    app.qtbot.mouseClick(
        grid, Qt.MouseButton.LeftButton, pos=grid.cell(Head(4, 2)).center().toPoint()
    )
    app.qtbot.keyClick(grid, Qt.Key.Key_Right)
    assert inspector.attention.title.text() == "Layer 6, head 3"
    shares = [each.share for each in inspector.attention.tokens.rows]
    assert shares == sorted(shares, reverse=True) and 0.3 < sum(shares) <= 1.001
    app.state.inspection.choose(reply, 0)
    assert inspector.tabs["Layers"].isChecked()
