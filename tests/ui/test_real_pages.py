"""A source opens as its author saw it: on its page, in a grid, or among numbered lines."""

import os
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import pypdfium2
import pytest
from PIL import Image, ImageDraw, ImageFont
from PySide6.QtCore import Qt

from tests.support.documents import attach, pdf_of_pages
from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.page_marks import Box, boxes_of, letters_of
from tokenglass.ui.documents.opening import open_outside
from tokenglass.ui.state.viewer import Opened

SOURCE = "The lamp was lit in 1868."


@pytest.fixture
def app(launch):
    return launch()


@pytest.fixture
def book(tmp_path):
    (file := tmp_path / "book.pdf").write_bytes(pdf_of_pages(["First.", f"{SOURCE} It is red."]))
    return file


@pytest.fixture
def opened_outside(monkeypatch):
    opened = []
    monkeypatch.setattr(
        "tokenglass.ui.documents.opening.QDesktopServices.openUrl",
        lambda url: not opened.append(Path(url.toLocalFile())),
    )
    return opened


def show(app, document, words):
    start = document.text.index(words)
    app.state.viewer.show(Opened([document], Passage(0, start, start + len(words)), True))
    return app.window.document


def marked_box(app):
    paper = app.window.document.picture.paper
    app.wait(lambda: paper.boxes)
    return Box.around([corner for box in paper.boxes for corner in (box[:2], box[2:])])


def test_a_source_is_marked_on_its_page_which_is_drawn_anew_when_zoomed(app, book):
    pane = show(app, attach(book)[0], SOURCE)
    assert marked_box(app) == pytest.approx((40 / 595, 33 / 842, 148 / 595, 44 / 842), abs=0.01)
    assert pane.page.value() == 2 and pane.picture.isVisible() and not pane.note.isVisible()
    paper, fitted = pane.picture.paper, pane.picture.paper.width()
    app.click(pane.larger)
    assert paper.width() > fitted
    app.wait(lambda: abs(paper.image.width() - paper.width() * paper.devicePixelRatioF()) <= 2)
    app.click(pane.as_text)
    assert pane.text.extraSelections()[-1].cursor.selectedText() == SOURCE
    app.click(pane.as_it_looks)
    app.click(pane.earlier)
    app.wait(lambda: not paper.image.isNull())
    assert pane.page.value() == 1 and not paper.boxes


def test_the_mark_turns_with_a_turned_page(app, book):
    turned = pypdfium2.PdfDocument(book.read_bytes())
    turned[1].set_rotation(90)
    turned.save(data := BytesIO())
    book.write_bytes(data.getvalue())
    show(app, attach(book)[0], SOURCE)
    assert marked_box(app) == pytest.approx((798 / 842, 40 / 595, 809 / 842, 148 / 595), abs=0.01)


@pytest.mark.parametrize(("suffix", "degrees"), [("pdf", 0), ("tiff", 90)])
def test_a_source_is_marked_on_a_scan(app, tmp_path, suffix, degrees):
    def page_of(lines):
        page = Image.new("L", (900, 600), "white")
        for top, line in lines.items():
            ImageDraw.Draw(page).text((60, top), line, "black", ImageFont.load_default(40))
        return page.rotate(degrees, expand=True)

    page = page_of({80: "Farrow is a town on the coast.", 400: SOURCE})
    page.save(file := tmp_path / f"scan.{suffix}")
    ink = page_of({400: SOURCE}).point(lambda grey: 255 - grey).getbbox()
    show(app, attach(file)[0], "lamp was lit in 1868")
    middle = marked_box(app)
    expected = [edge / size for edge, size in zip(ink, page.size * 2, strict=True)]
    assert middle == pytest.approx(expected, abs=0.11)  # the first word is not part of it


@pytest.mark.parametrize("why", ["moved or deleted", "has changed", "no file", "can't be drawn"])
def test_without_its_file_the_text_is_shown_with_the_reason(app, book, why):
    (document,) = attach(book)
    if why == "moved or deleted":
        book.unlink()
    elif why == "no file":
        document = replace(document, path="")
    else:
        book.write_bytes(b"%PDF-1.4")
        os.utime(book, (0, document.read_at + (5 if why == "has changed" else -5)))
    pane = show(app, document, SOURCE)
    app.wait(pane.text.isVisible)
    assert why in pane.note.text() and not pane.as_it_looks.isVisible()
    assert pane.text.extraSelections()[-1].cursor.selectedText() == SOURCE


@pytest.mark.parametrize(
    ("sentence", "before", "printed", "marked"),
    [
        ("| 10^(3) | flow |", "", "a 103 ﬂow b", "103ﬂow"),
        ("wellknown Café", "", "A well-\nknown Cafe\u0301.", "wellknownCafe"),
        ("Yes.", "[Page 2]\nYES. No. ", "YES. No. Yes.", "Yes"),
        (
            "| North | North | sold 40 units |",
            "",
            "South 9 North sold 40 units",
            "Northsold40units",
        ),
        ("Nothing like it", "", "The lamp was lit", ""),
    ],
)
def test_letters_are_matched_loosely(sentence, before, printed, marked):
    page = letters_of((each, Box(9 * n, 0, 9 * n + 1, 1)) for n, each in enumerate(printed))
    places = dict.fromkeys(box.left // 9 for box in boxes_of(sentence, before, page))
    assert "".join(printed[place] for place in places) == marked


def test_a_long_sheet_is_a_grid_scrolled_to_its_marked_row(app):
    rows = "".join(f"| Item {n} | a\\|b | {n} |\n" for n in range(100_000))
    text = f"[Sheet 1]\n## Notes\n\n[Sheet 2]\n## Stock\n\n| Name | Kind | Count |\n{rows}"
    document = Document("stock.xlsx", text, (0, text.index("[Sheet 2]")), "sheet")
    pane = show(app, document, "| Item 70000 | a\\|b | 70000 |")
    grid = pane.grid.model()
    (row,) = grid.marked
    assert [grid.index(row, n).data() for n in range(3)] == ["Item 70000", "a|b", "70000"]
    assert grid.headerData(2, Qt.Orientation.Horizontal) == "Count" and grid.columnCount() == 3
    app.wait(lambda: pane.grid.viewport().rect().contains(pane.grid.visualRect(grid.index(row, 0))))
    assert pane.note.text() == "Sheet: Stock"
    app.click(pane.earlier)
    assert pane.grid.model().rowCount() == 0


def test_a_csv_cell_may_hold_lines_and_delimiters(app):
    text = 'name;price\n"Tea;\ngreen";1,5\n\nMilk;2,5\n'
    grid = show(app, Document("prices.csv", text), "Milk;2,5").grid.model()
    cells = [[grid.index(row, column).data() for column in range(2)] for row in (1, 2)]
    assert cells == [["Tea;\ngreen", "1,5"], ["Milk", "2,5"]] and [*grid.marked] == [2]


def test_code_has_its_own_line_numbers_and_a_fixed_font(app):
    text = "".join(f"value_{n} = {n}\n" for n in range(1, 3000))
    pane = show(app, Document("values.py", text), "value_2500 = 2500")
    app.wait(lambda: 2500 in dict(pane.text.visible_lines()))
    assert pane.text.firstVisibleBlock().text().endswith(f"= {pane.text.visible_lines()[0][0]}")
    assert pane.text.font().family() == "JetBrains Mono"
    show(app, Document("notes.txt", "Words"), "Words")
    assert not pane.text.visible_lines() and pane.text.font().family() != "JetBrains Mono"


def test_a_document_is_opened_and_a_script_only_shown_in_its_folder(app, book, opened_outside):
    pane = show(app, attach(book)[0], SOURCE)
    app.click(pane.open_file)
    for name in ("run.sh", "run.py", "run.bat", "run.desktop", "run"):
        (script := book.with_name(name)).write_text("echo hello")
        show(app, attach(script)[0], "hello")
        assert pane.open_file.accessibleName() == "Show its folder"
        app.click(pane.open_file)
    assert opened_outside == [book.resolve(), *[book.resolve().parent] * 5]


@pytest.mark.skipif(os.name == "nt", reason="needs links and execute permissions")
def test_a_script_under_a_harmless_name_is_not_opened(tmp_path, opened_outside):
    for name in ("run.sh", "notes.txt"):
        (tmp_path / name).write_text("echo hello")
    (tmp_path / "notes.txt").chmod(0o755)
    (tmp_path / "link.txt").symlink_to(tmp_path / "run.sh")
    for name in ("notes.txt", "link.txt"):
        assert "its folder is shown" in open_outside(str(tmp_path / name))
    assert "moved or deleted" in open_outside(str(tmp_path / "gone.txt"))
    assert opened_outside == [tmp_path.resolve()] * 2
