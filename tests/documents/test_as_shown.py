"""Numbers, signs and tables reach the model as their author saw them, in every office format."""

import datetime
import shutil
import subprocess
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from docx.enum.table import WD_ALIGN_VERTICAL
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.comments import Comment

from tests.support.documents import attach, pdf_of_pages, saved


def letter():
    document = docx.Document()
    dose = document.add_paragraph("Dose: 50 ")
    dose._p.append(parse_xml(f'<w:r {nsdecls("w")}><w:sym w:font="Symbol" w:char="F06D"/></w:r>'))
    dose.add_run("g, in 10")
    dose.add_run("4").font.superscript = True
    dose.add_run(" cells")
    dose.add_run(" secret").font.hidden = True
    table = document.add_table(3, 3)
    table.cell(1, 0).merge(table.cell(2, 0)).text = "Sales"
    texts = {(0, 0): "Team", (0, 1): "In", (0, 2): "Out", (1, 1): "400.00", (2, 2): "75.50"}
    for place, text in texts.items():
        table.cell(*place).text = text
    return saved(document)


SHOWN = [
    (1250, r"_-* #,##0\ _€_-", "1,250"),
    (100, '"R$" #,##0.00', "R$ 100.00"),
    (12.5, '0.0" kg"', "12.5 kg"),
    (0.07, "0%", "7%"),
    (1067, "00000", "01067"),
    (datetime.timedelta(hours=41, minutes=30), "[h]:mm", "41:30"),
]


def ledger():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Team", *"abcdef"])
    sheet.append(["Sales", *(value for value, _, _ in SHOWN)])
    for cell, (_, form, _) in zip(sheet[2][1:], SHOWN, strict=True):
        cell.number_format = form
    sheet.append([None, "Ben"])
    sheet.merge_cells("A2:A3")
    sheet.append(["secret", 1])
    sheet.row_dimensions[4].hidden = True
    sheet["A1"].comment = Comment("Check this", "Di")
    (hidden := book.create_sheet("Old")).append(["secret"])
    hidden.sheet_state = "hidden"
    return saved(book)


def losses():
    book = openpyxl.Workbook()
    book.active.append([-1250, -7, -8, -9, 5, "secret"])
    red = "#,##0.00;[Red]#,##0.00"
    forms = red, '"$"0_);[Blue]"$"0_)', "0;[Red](0)", "0;[Red]-0", red
    for cell, form in zip(book.active[1], forms, strict=False):
        cell.number_format = form
    book.active.column_dimensions["F"].hidden = True
    return saved(book)


def marks():
    document = docx.Document()
    document.add_paragraph("Quoted", "Quote")
    line = document.add_paragraph()
    line.add_run("Not").font.strike = True
    line.add_run(" in vitro").italic = True
    line.add_run(": 10")
    line.add_run("4").font.superscript = True
    line.add_run(" or 10")
    lifted = '<w:rPr><w:position w:val="8"/><w:sz w:val="16"/></w:rPr><w:t>5</w:t>'
    line._p.append(parse_xml(f"<w:r {nsdecls('w')}>{lifted}</w:r>"))
    return saved(document)


STATEMENT = [
    ["Date", "Description", "Paid in", "Paid out", "Balance"],
    ["2 May", "Direct debit to the Northern Water Company no. 88213", "", "4.10", "1,154.90"],
    ["3 May", "Salary", "2,400.00", "", "3,554.90"],
    ["5 May", "Tax", "9.00", "", "3,563.90"],
]


def statement():
    document = docx.Document()
    document.styles["Normal"].font.name = "Liberation Serif"
    for level in (WD_ALIGN_VERTICAL.TOP, WD_ALIGN_VERTICAL.CENTER, WD_ALIGN_VERTICAL.BOTTOM):
        document.add_paragraph("The statement follows, with every payment that was made in May.")
        for row, texts in zip(document.add_table(4, 5).rows, STATEMENT, strict=True):
            for place, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
                cell.text, cell.vertical_alignment = text, level
                side = "CENTER" if texts is STATEMENT[0] else "RIGHT" if place > 1 else "LEFT"
                cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH[side]
    return saved(document)


def talk():
    deck = pptx.Presentation()
    for title in ("Catch", "Costs"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = title
        slide.placeholders[1].text = f"{title} rose by 7%"
    return saved(deck)


@pytest.fixture(scope="module")
def read_as(tmp_path_factory):
    """Read a file, as it is or after LibreOffice has saved it in another format."""
    folder = tmp_path_factory.mktemp("office")
    makers = {"a.docx": letter, "a.xlsx": ledger, "a.pptx": talk, "losses.xlsx": losses}
    for name, make in (makers | {"marks.docx": marks, "statement.docx": statement}).items():
        (folder / name).write_bytes(make())

    def read(name, suffix, problems=None):
        if not name.endswith(suffix):
            office = shutil.which("soffice") or pytest.skip("LibreOffice is not installed")
            profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
            command = [office, profile, "--headless", "--convert-to", suffix, name]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return attach((folder / name).with_suffix(f".{suffix}"), problems)[0]

    return read


@pytest.mark.parametrize("suffix", ["docx", "odt", "rtf", "doc", "pdf"])
def test_a_text_keeps_signs_exponents_and_columns(read_as, suffix):
    text = read_as("a.docx", suffix).text.replace("µ", "μ")
    assert "Dose: 50 μg, in 10^(4) cells\n" in text
    merged = "" if suffix == "pdf" else "Sales"  # a page doesn't say which cells are merged
    assert f"| Team | In | Out |\n| Sales | 400.00 |\n| {merged} |  | 75.50 |" in text


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "xls"])
def test_a_sheet_gives_what_its_cells_show(read_as, suffix):
    text = read_as("a.xlsx", suffix, problems := []).text
    assert f"| Sales | {' | '.join(shown for _, _, shown in SHOWN)} |\n| Sales | Ben |" in text
    assert "secret" not in text
    assert "hidden" in "".join(problems)
    assert "Check this" in text or suffix == "xls"


@pytest.mark.parametrize("suffix", ["pptx", "odp", "ppt"])
def test_slides_keep_their_text(read_as, suffix):
    text = read_as("a.pptx", suffix).text
    assert text.index("Catch rose by 7%") < text.index("Costs rose by 7%")


@pytest.mark.parametrize(
    ("inside", "shown"),
    [
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FD"/><w:t>No</w:t></w:r>', "☒No"),
        ('<w:r><w:rPr><w:rFonts w:ascii="Symbol"/></w:rPr><w:t>\uf0b1\uf0b0</w:t></w:r>', "±°"),
        ('<w:r><w:t>a</w:t><w:sym w:font="Webdings" w:char="F021"/></w:r>', "a[Symbol, not read]"),
        (
            '<m:oMath><m:d><m:e><m:f><m:fPr><m:type m:val="noBar"/></m:fPr>'
            "<m:num><m:r><m:t>10</m:t></m:r></m:num><m:den><m:r><m:t>3</m:t></m:r></m:den>"
            "</m:f></m:e></m:d></m:oMath>",
            r"$\binom{10}{3}$",
        ),
    ],
)
def test_signs_and_formulas_in_word(read_document, inside, shown):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w', 'm')}>{inside}</w:p>"))
    assert read_document(saved(document)).text == shown


def test_a_row_that_begins_late_keeps_its_values_under_their_headings(read_document):
    document = docx.Document()
    head, late = document.add_table(2, 3).rows
    for cell, text in zip((*head.cells, *late.cells), "abc012", strict=True):
        cell.text = text
    late._tr.remove(late._tr.tc_lst[0])
    late._tr.insert(0, parse_xml(f'<w:trPr {nsdecls("w")}><w:gridBefore w:val="1"/></w:trPr>'))
    assert read_document(saved(document)).text == "| a | b | c |\n|  | 1 | 2 |"


def test_a_sheet_that_is_read_in_slices_keeps_every_row_and_column(read_document):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Long")
    rows = [["" if n > 9000 else "early", *range(n, n + 14)] for n in range(12_000)]
    for row in rows:
        sheet.append([each if each != "" else None for each in row])
    lines = read_document(saved(book)).text.splitlines()[2:]
    assert lines == [f"| {' | '.join(map(str, row))} |" for row in rows]


def test_mail_gives_its_headers_text_and_attachments(tmp_path):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "ann@example.com", "Größe"
    mail.set_content("Es kostet 5 €.", cte="base64")
    mail.add_attachment(pdf_of_pages(["Invoice 77"]), "application", "pdf", filename="bill.pdf")
    mail.add_attachment(bytes(range(256)), "application", "octet-stream", filename="a.bin")
    (file := tmp_path / "a.eml").write_bytes(mail.as_bytes())
    text = attach(file, problems := [])[0].text
    assert text.split() == [
        "From:",
        "ann@example.com",
        "Subject:",
        "Größe",
        "Es",
        "kostet",
        "5",
        "€.",
        "##",
        "Attachment:",
        "bill.pdf",
        "Invoice",
        "77",
        "[Attachment,",
        "not",
        "read:",
        "a.bin]",
    ]
    assert problems == ["a.eml has parts that are not read: attachment."]


def test_rtf_gives_its_text(read_document):
    rtf = rb"{\rtf1\ansi{\fonttbl{\f0 Arial;}{\f1\fcharset2 Symbol;}}\f0 Gr\'f6\'dfe: 5 {\f1 m}g, "
    assert read_document(rtf + rb"10{\super 3}{\v  no}\par}").text == "Größe: 5 μg, 10^(3)"


def test_hidden_html_is_left_out(read_document):
    page = b'<p>Shown<p hidden>secret<p style="display: none">secret'
    text = read_document(page, "a.html").text
    assert "Shown" in text and "secret" not in text


@pytest.mark.parametrize("suffix", ["docx", "doc", "rtf"])
def test_an_exponent_is_told_from_italic_and_struck_text(read_as, suffix):
    assert read_as("marks.docx", suffix).text == "Quoted\n\n~~Not~~ in vitro: 10^(4) or 10^(5)"


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "xls"])
def test_a_loss_that_is_only_red_gets_its_minus_and_a_hidden_column_is_named(read_as, suffix):
    text = read_as("losses.xlsx", suffix, problems := []).text
    assert "| -1,250.00 | -$7 | (8) | -9 | 5.00 |" in text
    assert "secret" not in text
    assert "hidden columns" in "".join(problems)


def test_a_time_keeps_its_fractions_of_a_second(read_document):
    book = openpyxl.Workbook()
    book.active.append([datetime.time(0, 1, 2, 340_000), datetime.time(0, 0, 9, 500_000)])
    book.active["A1"].number_format, book.active["B1"].number_format = "mm:ss.00", "mmss.0"
    assert read_document(saved(book)).text.endswith("| 0:01:02.34 | 0:00:09.5 |")


@pytest.mark.parametrize(
    ("stated", "encoding"),
    [("iso-8859-1", "cp1252"), ("us-ascii", "utf-8"), ("unknown-8bit", "utf-8")],
)
def test_mail_whose_sender_misstates_its_encoding(read_document, stated, encoding):
    mail = f"Content-Type: text/plain; charset={stated}\n\n50 µg cost 5 €"
    assert read_document(mail.encode(encoding), "a.eml").text == "50 µg cost 5 €"


def test_mail_keeps_every_text_part_but_another_version_of_its_body(read_document):
    mail = EmailMessage()
    mail.set_content("Hello")
    mail.add_alternative("<p>Hello", subtype="html")
    mail.add_attachment("The code is 77", disposition="inline")
    mail.add_attachment("Tea;5 €", filename="a.csv", charset="cp1252")
    text = read_document(mail.as_bytes(), "a.eml").text
    assert [text.count(each) for each in ("Hello", "The code is 77", "Tea;5 €")] == [1, 1, 1]


def test_rtf_that_is_cut_short_says_so(tmp_path):
    (file := tmp_path / "a.rtf").write_bytes(rb"{\rtf1\ansi The rent is 1,2")
    attach(file, problems := [])
    assert problems == ["a.rtf is cut short, so its end is missing."]


def test_printed_cells_that_wrap_under_centred_headings_keep_their_rows_and_columns(read_as):
    rows = "\n".join(f"| {' | '.join(row)} |" for row in STATEMENT)
    assert read_as("statement.docx", "pdf").text.count(rows) == 3
