"""Tables, raised text and scans on printed pages, and the passages that tables and code give."""

import csv
import io
import random
from threading import Event

import pytest
from PIL import Image

from tests.support.documents import FILLER, attach, pdf_of_pages, scan_of
from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.passages import excerpts, split
from tokenglass.documents.readers.pieces import OCR_MARK
from tokenglass.text.sentences import sentences


def placed(*pieces, turn=b"1 0 0 1 0 0"):
    """Draw each (x, y, text) at 10 points, or at a size that follows the text."""
    return b"%b cm " % turn + b"".join(
        b"BT /F %d Tf %.1f %.1f Td (%b) Tj ET " % (size[0] if size else 10, x, y, text.encode())
        for x, y, text, *size in pieces
    )


def grid(rows, top=500):
    return [
        (40 + 110 * across, top - 16 * down, cell)
        for down, row in enumerate(rows)
        for across, cell in enumerate(row)
        if cell
    ]


def as_table(rows):
    return "\n".join(f"| {' | '.join(row).rstrip(' |')} |" for row in rows)


@pytest.mark.parametrize("seed", range(12))
def test_each_value_stays_under_its_heading_however_the_page_is_turned(read_document, seed):
    chance = random.Random(seed)
    rows = [["Item", "Paid in", "Paid out", "Balance"]]
    for number in range(chance.randint(2, 12)):
        sums = [f"{chance.uniform(1, 9000):,.2f}" for _ in range(3)]
        sums[chance.randrange(2)] = ""
        rows.append([f"Entry no. {number}", *sums])
    turn = (b"1 0 0 1 0 0", b"0 1 -1 0 590 0", b"0 -1 1 0 0 800")[seed % 3]
    assert read_document(pdf_of_pages([placed(*grid(rows), turn=turn)])).text == as_table(rows)


def test_a_table_that_goes_on_gets_its_header_on_each_page(read_document):
    head, *rows = [["Item", "In", "Out"], *([f"Row {n}", f"{n}.00", "5.50"] for n in range(6))]
    document = read_document(
        pdf_of_pages([placed(*grid(x)) for x in ([head, *rows[:3]], rows[3:])])
    )
    assert document.text.endswith(f"[Page 2]\n{as_table([head, *rows[3:]])}")


@pytest.mark.parametrize("value", ["48", "ill"])
def test_a_column_that_is_first_used_on_the_next_page_under_a_running_head(read_document, value):
    head = ["Name", "Town", "In", "Out"]
    first = [head, ["Ann", "Rome", value, ""], ["Bo", "Oslo", value, ""]]
    second = [["Cy", "Bern", "", value], ["Di", "Riga", "", value]]
    pages = [
        placed(
            *grid([["Acme", "Account", f"Page {number}"], ["Statement of May"]], top=800),
            *((x + 40 * (text == value), y, text) for x, y, text in grid(rows)),
        )
        for number, rows in enumerate((first, second))
    ]
    assert read_document(pdf_of_pages(pages)).text.endswith(as_table([head, *second]))


def test_a_header_of_years_is_not_taken_for_a_row_that_goes_on(read_document):
    first, second = ([[name, "2025", "2026"], ["Tea", "1", "2"]] for name in ("Sales", "Costs"))
    document = read_document(pdf_of_pages([placed(*grid(first)), placed(*grid(second))]))
    assert document.text.endswith(f"[Page 2]\n{as_table(second)}")


def test_headings_left_of_their_figures_beside_an_empty_corner(read_document):
    rows = [["", "North", "South"], ["Tea", "5", "7"], ["Jam", "", "9"], ["Oil", "3", "4"]]
    page = placed(*((x + 60 * text.isdigit(), y, text) for x, y, text in grid(rows)))
    assert read_document(pdf_of_pages([page])).text == as_table(rows)


def test_a_note_that_begins_with_a_number_is_apart_from_its_mark(read_document):
    page = placed((40, 504, "1", 7), (44, 500, "12 months"))
    assert read_document(pdf_of_pages([page])).text == "^(1) 12 months"


def test_a_note_mark_does_not_become_a_digit(read_document):
    page = placed((40, 500, "1,250"), (65, 504, "3", 7), (72, 500, "staff"))
    assert read_document(pdf_of_pages([page])).text == "1,250^(3) staff"


def test_a_line_that_begins_with_a_capital_does_not_end_a_sentence(read_document):
    first = "The lighthouse on the northern cape of the island was built in 1868 by"
    text = read_document(
        pdf_of_pages([placed((40, 500, first), (40, 488, "Ansel Thorbeck."))])
    ).text
    assert [text[a:b] for a, b in sentences(text)] == [f"{first} Ansel Thorbeck."]


SENTENCE = "The door code is 4711, and the rent is 1,250 a month."


def small_scan(text=SENTENCE, degrees=1.5):
    return scan_of(text, degrees=degrees, size=(900, 300))[0]


def test_a_scanned_page_among_printed_ones_is_read_by_ocr(tmp_path):
    import pypdfium2

    small_scan().save(scan := io.BytesIO(), "PDF", resolution=150)
    both = pypdfium2.PdfDocument(pdf_of_pages([FILLER]))
    both.import_pages(pypdfium2.PdfDocument(scan.getvalue()))
    both.save(tmp_path / "a.pdf")
    (document,) = attach(tmp_path / "a.pdf", problems := [])
    assert document.text == f"[Page 1]\n{FILLER}\n\n[Page 2]\n{OCR_MARK}\n{SENTENCE}"
    assert problems == [
        "a.pdf was read by OCR on 1 of its 2 pages, so check any figure that matters."
    ]


def test_every_page_of_a_tiff_is_read_whichever_way_up(read_document):
    first, *more = (small_scan().rotate(turn, expand=True) for turn in (0, 90, 180))
    first.save(data := io.BytesIO(), "TIFF", save_all=True, append_images=more)
    document = read_document(data.getvalue())
    assert len(document.pages) == document.text.count(SENTENCE) == 3


def test_a_tiff_of_floats_is_not_black(read_document):
    floats = small_scan().convert("F").point(lambda value: value / 255)
    floats.save(data := io.BytesIO(), "TIFF")
    assert SENTENCE in read_document(data.getvalue()).text


def test_ocr_tells_its_progress_and_can_be_cancelled(tmp_path):
    page = Image.new("L", (900, 900), 200)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page] * 50)
    cancel, totals = Event(), []

    def report(progress):
        totals.append(progress.total)
        if progress.total == 51:
            cancel.set()

    with pytest.raises(Cancelled):
        attach(tmp_path / "a.tif", report=report, cancel=cancel)
    assert 0 < totals.count(51) < 51


def passages_of(document):
    return [excerpts([document], [Passage(0, *each)])[0].text for each in split(document)]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_passage_of_a_csv_holds_whole_rows_under_the_header(delimiter):
    head = ["Invoice", "Note", "Sum"]
    rows = [
        [str(n), f"Sent. Paid late.{chr(10) * (n % 7 == 0)} Dr. No.", "4.50"] for n in range(300)
    ]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [["Invoices 2026"], head, *rows]
    )
    found = []
    for passage in passages_of(Document("a.csv", text.getvalue().strip())):
        read = list(csv.reader(io.StringIO(passage), delimiter=delimiter))
        found += read[read.index(head) + 1 :]
    assert found == rows


def test_a_sheet_whose_corner_is_empty_keeps_its_true_header():
    rows = [["", "May", "June"], *([f"Shop {n}", "1", "2"] for n in range(400))]
    passages = passages_of(Document("a.xlsx", f"## Sales\n\n{as_table(rows)}"))
    assert len(passages) > 3
    assert all(each.count("|  | May | June |\n") == 1 for each in passages)


def test_a_passage_of_code_holds_whole_functions_and_names_their_lines():
    functions = [
        f"def step_{n}():\n" + "\n\n".join(["    x = 'Done. Next.'"] * 20) for n in range(9)
    ]
    lines = "\n\n\n".join(functions).split("\n")
    passages = passages_of(Document("a.py", "\n".join(lines)))
    assert all(any(function in each for each in passages) for function in functions)
    for passage in passages:
        label, *own = passage.split("\n")
        first, last = (int(each) for each in label.strip("[]").split()[1::2])
        assert lines[first - 1 : last] == own
