"""Office files, books, web pages, notebooks and folders."""

import datetime
import json
import os
import random
import sys
import time
from contextlib import suppress
from io import BytesIO
from threading import Event
from zipfile import ZipFile

import docx
import odfdo
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.support.documents import archive, attach, pdf_of_pages, saved
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.documents import reading


@pytest.fixture
def read(read_document):
    return read_document


def word_file():
    document = docx.Document()
    document.add_heading("Costs", 2)
    document.add_paragraph("Rope", style="List Bullet")
    cells = document.add_table(2, 3).rows
    cells[0].cells[0].merge(cells[0].cells[1]).text = "Ship"
    cells[0].cells[2].text = "Tons"
    for cell, text in zip(cells[1].cells, ("Heron", "a|b\nc", "340"), strict=True):
        cell.text = text
    document.element.body.insert(
        3,
        parse_xml(
            f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p><w:r><w:lastRenderedPageBreak/>"
            "<w:t>It costs </w:t></w:r><w:del><w:r><w:delText>5</w:delText></w:r></w:del>"
            "<w:ins><w:r><w:t>7</w:t></w:r></w:ins></w:p></w:sdtContent></w:sdt>"
        ),
    )
    return saved(document)


def slides():
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Catch"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    run = slide.shapes.title.text_frame.paragraphs[0].add_run()
    run.text = "2"
    run.font._element.set("baseline", "30000")
    slide.shapes.add_table(1, 2, 0, 0, 9, 9).table.cell(0, 1).text = "Cod"
    figures = CategoryChartData()
    figures.categories = ["May", "June"]
    figures.add_series("Tons", [1.5, 2])
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, figures)
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    return saved(deck)


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Day", "Share", "Code", "Sum"])
    book.active.append([datetime.datetime(2026, 3, 4), 0.07, 1067, "=B2*2"])
    book.active["B2"].number_format = "0%"
    book.active["E2"] = 12
    book.active["E2"].number_format = "#,##0 [$€-407]"
    book.active["C2"].number_format = "00000"
    book.create_sheet("Far")["C90000"] = 0.1 + 0.2
    return saved(book)


def open_spreadsheet():
    document = odfdo.Document("spreadsheet")
    document.body.clear()
    document.body.append(
        odfdo.Element.from_tag(
            '<table:table table:name="Ships"><table:table-row table:number-rows-repeated="2">'
            '<table:table-cell table:number-columns-repeated="2"/>'
            "<table:table-cell><text:p>a<text:s/>b</text:p></table:table-cell>"
            '<table:table-cell table:number-columns-repeated="16000"/></table:table-row>'
            '<table:table-row table:number-rows-repeated="1048000"><table:table-cell/>'
            "</table:table-row></table:table>"
        )
    )
    return saved(document)


def book(**more):
    items = '<item id="a" href="t/a%20a.xhtml"/><item id="b" href="t/b.xhtml"/>'
    spine = '<itemref idref="b"/><itemref idref="a"/>'
    parts = {
        "META-INF/container.xml": '<container><rootfile full-path="O/c.opf"/></container>',
        "O/c.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        "O/t/a a.xhtml": "<html><body><p>Größe</p></body></html>",
        "O/t/b.xhtml": "<?xml version='1.0'?><html><title>No</title><h1>One</h1></html>",
    }
    return archive(parts | more)


def encrypted(file):
    return {"META-INF/encryption.xml": f'<encryption><CipherReference URI="{file}"/></encryption>'}


def test_word_keeps_headings_lists_tables_pages_and_accepted_changes(read):
    document = read(word_file())
    assert document.text == (
        "[Page 1]\n## Costs\n\n- Rope\n\n| Ship | Ship | Tons |\n| Heron | a\\|b c | 340 |\n\n"
        "[Page 2]\nIt costs 7"
    )
    assert document.place_of(document.text.index("It costs")) == "file, page 2"


def test_word_keeps_numbers_superscripts_formulas_headers_and_a_break_in_mid_paragraph(read):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Invoice 77"
    for text in ("Pay", "Deliver"):
        document.add_paragraph(text, style="List Number")
    mixed = document.add_paragraph("10")
    mixed.add_run("6").font.superscript = True
    mixed.add_run("$50").font.strike = True
    mixed.add_run("secret").font.hidden = True
    parts = "<m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den>"
    mixed._p.append(parse_xml(f"<m:oMath {nsdecls('m')}><m:f>{parts}</m:f></m:oMath>"))
    mixed._p.append(parse_xml(f"<w:r {nsdecls('w')}><w:lastRenderedPageBreak/><w:t>On</w:t></w:r>"))
    assert read(saved(document)).text == (
        "[Page 1]\nInvoice 77\n\n1. Pay\n\n2. Deliver\n\n10^(6)~~$50~~$\\frac{1}{2}$\n\n"
        "[Page 2]\nOn"
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("10<sup>6</sup> on the 4<sup>th</sup>", "10^(6) on the 4th"),
        ("<math><mn>1</mn><mn>2</mn><annotation>1/2</annotation></math>", "$1/2$"),
        ("<script>run()</script>", "<script>run()</script>"),
        ("<font>" * 2000 + "deep", "deep"),
        (
            "<table><tr><td rowspan=2>N<td>Oslo<tr><td>Bergen</table>",
            "| N | Oslo |\n| --- | --- |\n| N | Bergen |",
        ),
    ],
    ids=["superscript", "formula", "only a script", "open tags", "a tall cell"],
)
def test_awkward_web_pages(read, page, text):
    assert read(page.encode(), "a.html").text == text


def test_a_word_file_that_records_no_page_breaks_has_no_page_numbers(read):
    (plain := docx.Document()).add_paragraph("Hello")
    assert (document := read(saved(plain))).text == "Hello" and document.page_at(0) is None


def test_slides_keep_their_numbers_groups_tables_charts_and_notes(read):
    document = read(slides())
    assert document.text == (
        "[Slide 1]\n\n\n[Slide 2]\n## Catch^(2)\n\nGrouped\n\n|  | Cod |\n\n"
        "Line chart\n\n|  | Tons |\n| May | 1.5 |\n| June | 2 |\n\nNotes: Speak slowly"
    )
    assert document.place_of(document.text.index("Catch")) == "file, slide 2"


def test_a_workbook_keeps_its_sheets_and_shows_values_as_people_see_them(read):
    assert read(workbook()).text == (
        "[Sheet 1]\n## Sheet\n\n| Day | Share | Code | Sum |\n"
        "| 2026-03-04 | 7% | 01067 | =B2*2 | 12 € |\n\n"
        "[Sheet 2]\n## Far\n\n| 0.3 |"
    )


def test_open_document_text_sheets_and_slides(read):
    text = odfdo.Document("text")
    text.body.clear()
    text.body.extend([odfdo.Header(2, "Costs"), odfdo.Paragraph("a\tb"), odfdo.List(["Rope"])])
    assert read(saved(text)).text == "## 1.1. Costs\n\na b\n\n- Rope"
    assert read(open_spreadsheet()).text == "## Ships\n\n|  |  | a b |\n|  |  | a b |"
    deck = odfdo.Document("presentation")
    deck.body.clear()
    for words in ("One", "Two"):
        (page := odfdo.DrawPage(words)).append(odfdo.Frame.text_frame(words))
        deck.body.append(page)
    assert read(saved(deck)).text == "[Slide 1]\nOne\n\n[Slide 2]\nTwo"


def test_a_book_is_read_in_its_spines_order_even_with_hidden_fonts(read):
    assert read(book(**encrypted("O/font.otf"))).text == "# One\n\nGröße"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_web_page_keeps_headings_and_tables_and_drops_scripts(read, encoding):
    page = (
        "<html><script>alert(1)</script><h2>Größe</h2><p>5*6_7 &lt;b&gt; <a href='x'>für</a> Äpfel"
        "<table><tr><td>a<td>b<tr><td>1<td>2</table>"
    )
    assert read(page.encode(encoding), "a.HTML").text == (
        "## Größe\n\n5*6_7 <b> für Äpfel\n\n| a | b |\n| --- | --- |\n| 1 | 2 |"
    )


def test_a_notebook_gives_its_text_code_and_printed_output_but_no_pictures(read):
    outputs = [{"text": ["4\n"]}, {"data": {"image/png": "AAAA"}}, {"ename": "E", "evalue": "no"}]
    cells = [
        {"cell_type": "markdown", "source": ["# A\n", "b"]},
        {"cell_type": "code", "source": "2 + 2", "outputs": outputs},
    ]
    assert read(json.dumps({"cells": cells}).encode(), "a.ipynb").text == (
        "# A\nb\n\n```\n2 + 2\n```\n\nOutput:\n4\n\nOutput:\n[Picture, not read]\n\nOutput:\nE: no"
    )


def test_a_pdfs_blank_pages_keep_the_numbering(tmp_path):
    (file := tmp_path / "a.pdf").write_bytes(pdf_of_pages(["One", "", "Three"]))
    (document,) = attach(file, problems := [])
    assert document.page_at(document.text.index("Three")) == 3
    assert not problems


OLD_OFFICE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600)
REFUSED = {
    "a.xls is damaged": lambda: OLD_OFFICE,
    "a.odt needs a password": lambda: archive({"META-INF/manifest.xml": "<encryption-data/>"}),
    "a.epub is encrypted with DRM": lambda: book(**encrypted("O/t/b.xhtml")),
    "b.docx is damaged": lambda: word_file()[:-900],
    "c.docx is damaged": lambda: archive({"word/document.xml": "<a"}),
    "d.docx is empty": lambda: saved(docx.Document()),
    "e.docx is too large: it unpacks to 65": lambda: archive({"word/a.xml": bytes(65 * 2**20)}),
    "a.zip is an archive": lambda: archive({"a.txt": "Hello"}),
    "a.ipynb is damaged": lambda: b"{}",
    "a.xlsb is damaged": lambda: archive({"xl/workbook.bin": ""}),
    "a.txt is too long": lambda: b"a" * 10_000_001,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cant_be_read_is_refused_by_its_cause(read, message):
    with pytest.raises(TokenglassError, match=message):
        read(REFUSED[message](), message.split()[0])


@pytest.mark.parametrize("make", [word_file, slides, open_spreadsheet, book])
def test_damage_to_any_part_gives_text_or_a_message(read, make):
    chance = random.Random(0)
    with ZipFile(BytesIO(make())) as whole:
        parts = {name: whole.read(name) for name in whole.namelist()}
    read_some = False
    for name in chance.choices([name for name in parts if parts[name]], k=12):
        at = chance.randrange(len(parts[name]))
        with suppress(TokenglassError):
            read_some |= bool(read(archive(parts | {name: parts[name][:at] + b"<x"})).text)
    assert read_some or read(archive(parts)).text


def test_a_folder_loads_what_it_can_and_names_the_rest(tmp_path):
    folder = tmp_path / "papers"
    files = {"b.txt": b"B", "a/c.docx": word_file(), "bad.docx": OLD_OFFICE, "d.PNG": b"x"}
    files |= {".git/config": b"x", "~$c.docx": b"x", "node_modules/e.js": b"x", "f.ts": b"let f"}
    files["py.typed"] = b""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / "loop").symlink_to(tmp_path)
    problems = []
    names = [each.name for each in attach(folder, problems)]
    assert names == ["papers/a/c.docx", "papers/b.txt", "papers/f.ts"]
    assert [problem.split(".")[0] for problem in problems] == [
        "Left out of papers: 1 picture, sound or video file",
        "Left out of papers: 1 link to files elsewhere",
        "papers/bad",
    ]
    (cancel := Event()).set()
    with pytest.raises(Cancelled):
        attach(folder, cancel=cancel)


def test_a_very_deep_folder_names_the_limit(tmp_path):
    (tmp_path / "a.txt").write_text("A")
    (tmp_path / ("d/" * 150)).mkdir(parents=True)
    assert len(attach(tmp_path, problems := [])) == 1
    assert "over 100 deep" in problems[0]


@pytest.mark.parametrize(
    ("function", "argument"), [(time.sleep, 60), (os._exit, 1)], ids=["hangs", "crashes"]
)
def test_a_reader_that_fails_gives_a_message_and_the_next_file_loads(
    monkeypatch, function, argument
):
    with reading.Reader() as reader:
        with (
            monkeypatch.context() as patch,
            pytest.raises(TokenglassError, match="a can't be read"),
        ):
            patch.setattr(reading, "PATIENCE_S", 1)
            reader.in_child("a", function, argument)
        assert "Costs" in reader.read(word_file(), "b").text


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux caps the reader's memory")
def test_a_reader_cannot_take_all_memory():
    with reading.Reader() as reader, pytest.raises(TokenglassError, match="a can't be read"):
        reader.in_child("a", bytes, reading.MOST_MEMORY)


def test_a_folder_of_too_many_files_is_refused_before_any_is_read(tmp_path):
    for number in range(1001):
        (tmp_path / f"{number}.txt").touch()
    with pytest.raises(TokenglassError, match="too many files: the limit is 1,000"):
        attach(tmp_path, problems := [])
    assert not problems
