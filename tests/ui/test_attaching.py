"""What the window asks and tells while it reads files: encodings, remarks and pictures as text."""

from threading import Event

import pytest
from PIL import Image, ImageDraw, ImageFont
from PySide6.QtWidgets import QApplication

from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Document
from tokenglass.store.records import Assistant
from tokenglass.ui.chat.assistant_dialog import AssistantDialog
from tokenglass.ui.documents.encoding_dialog import EncodingDialog
from tokenglass.ui.state.attaching import Outcome
from tokenglass.ui.widgets.reports import ReportDialog

LINE = "<b>5 £"


@pytest.fixture
def doubtful(tmp_path):
    """Two files that are too short for their encoding to be told."""
    files = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file in files:
        file.write_bytes(LINE.encode("cp1252"))
    return files


@pytest.fixture
def blind(launch, tiny_folder, tmp_path):
    """A window whose model can't see, with a photo of a line of text in its draft."""
    app = launch(tiny_folder, max_tokens=2)
    photo = Image.new("RGB", (800, 200), "white")
    ImageDraw.Draw(photo).text((40, 60), "The total is 4182", "black", ImageFont.load_default(48))
    photo.save(tmp_path / "bill.png")
    app.state.draft.attach([tmp_path / "bill.png"])
    app.wait(lambda: app.state.model.info and app.state.draft.pictures)
    return app


def question_in(app):
    app.wait(lambda: isinstance(QApplication.activeModalWidget(), EncodingDialog))
    return QApplication.activeModalWidget()


def texts_once_read(app):
    app.wait(lambda: not app.state.draft.reading)
    return {each.name: each.text for each in app.state.draft.files}


def test_one_file_is_skipped_and_the_next_read_in_the_chosen_encoding(launch, doubtful):
    app = launch()
    app.state.draft.attach(doubtful)
    app.click(question_in(app).skip)
    dialog = question_in(app)
    assert dialog.lines.currentItem().text().endswith(LINE)
    app.click(dialog.confirm)
    assert texts_once_read(app) == {"b.txt": LINE}
    assert "a.txt was skipped" in app.problems


def test_an_encoding_is_named_tried_and_used_for_the_rest(launch, doubtful):
    app = launch()
    app.state.draft.attach(doubtful)
    dialog = question_in(app)
    dialog.other.setText("cp85O")
    assert not dialog.confirm.isEnabled() and "no encoding" in dialog.preview.text()
    dialog.other.setText("cp850")
    assert dialog.preview.text() == "<b>5 ú"
    app.click(dialog.for_all)
    app.click(dialog.confirm)
    assert texts_once_read(app) == {"a.txt": "<b>5 ú", "b.txt": "<b>5 ú"}


@pytest.mark.parametrize("way", ["dialog", "progress", "quit"])
def test_the_question_can_be_left_unanswered(launch, doubtful, way):
    app = launch()
    app.state.draft.attach(doubtful)
    dialog = question_in(app)
    if way == "quit":
        threads = [*app.state._tasks._running]
        app.close()
        app.wait(lambda: not any(thread.is_alive() for thread in threads))
        assert not app.chat.draft_attachments
        return
    (dialog.reject if way == "dialog" else app.state.draft.cancel_reading)()
    assert not texts_once_read(app) and not app.problems
    assert not QApplication.activeModalWidget()


def test_an_assistants_files_get_the_question_too(launch, doubtful):
    app = launch()
    app.window.edit_assistant(Assistant())
    editor = app.window.findChild(AssistantDialog)
    editor.add_files(doubtful[:1])
    question_in(app).reject()
    app.wait(editor.confirm.isEnabled)
    editor.add_files(doubtful[:1])
    dialog = question_in(app)
    assert dialog.parent() is editor
    app.click(dialog.confirm)
    app.wait(lambda: editor.files.attachments)
    assert editor.files.attachments[0].text == LINE


def test_a_blind_model_gets_a_pictures_text(blind):
    assert "Only their text will be read" in blind.window.composer.pictures.problem.text()
    blind.send("How much?")
    blind.wait(lambda: blind.chat.messages)
    question = blind.chat.branch()[0]
    assert question.text == "How much?" and not question.pictures
    assert "The total is 4182" in question.documents[0].text
    assert "bill.png was read by OCR" in blind.problems
    assert blind.window.banner.property("look") == "news"
    assert not blind.chat.draft and not blind.chat.draft_attachments


def test_a_picture_that_is_sent_before_its_model_is_loaded_is_read_too(blind, launch, tiny_folder):
    blind.close()

    def send(window):
        assert window.state.draft.pictures and not window.state.draft.model
        window.composer.box.setPlainText("How much?")
        window.state.draft.send()

    app = launch(tiny_folder, at_once=send, max_tokens=2)
    app.wait(lambda: any(message.documents for message in app.chat.branch()))
    app.finish()
    question, reply = app.chat.messages.values()
    assert question.text == "How much?" and "4182" in question.documents[0].text
    assert reply.generation.stats and "can't be sent" not in app.problems


@pytest.mark.parametrize("way", ["cancel", "type", "leave"])
def test_a_message_that_is_interrupted_keeps_its_picture(blind, monkeypatch, way):
    may_end = Event()

    def held(attachments, reader):
        may_end.wait(40)
        if reader.cancel.is_set():
            raise Cancelled
        return [Document("bill.png", "4182")]

    monkeypatch.setattr("tokenglass.documents.attaching.with_pictures_read", held)
    chat = blind.chat
    blind.send("How much?")
    if way == "cancel":
        blind.click(blind.window.reading.cancel)
    elif way == "type":
        blind.window.composer.box.insertPlainText(" And")
    else:
        blind.window.new_temporary_chat()
    may_end.set()
    blind.wait(lambda: not blind.state.draft.reading)
    assert not chat.messages and not blind.chat.messages
    assert chat.draft.startswith("How much?") and chat.draft_attachments[0].width == 800
    assert ("was not sent" in blind.problems) == (way != "cancel")


def test_many_remarks_are_not_called_failures(launch, tmp_path):
    (folder := tmp_path / "site").mkdir()
    for number in range(6):
        (folder / f"{number}.html").write_text('<p>Sales</p><img src="a.png" alt="A chart">')
    app = launch()
    app.state.draft.attach([folder])
    assert len(texts_once_read(app)) == 6
    assert app.window.banner.property("look") == "news" and app.problems.endswith(": 2.")
    dialog = app.window.findChild(ReportDialog)
    assert dialog.windowTitle() == "Notes on the files"
    assert dialog.report.toPlainText().count("not read") == 6


def test_remarks_never_crowd_out_a_problem():
    warnings = [*["a.pdf was read by OCR."] * 9, "b.pdf is a damaged PDF."]
    outcome = Outcome.of([Document("a.pdf", "A")], warnings)
    assert outcome.summary.startswith("b.pdf is a damaged PDF.\na.pdf was read")
    assert outcome.details.startswith("Left out:\nb.pdf is a damaged PDF.\n\nAttached")
