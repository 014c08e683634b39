"""How rightly other projects' test documents are read, and how quickly large files are.

python -m tests.bench.reading right --docling DIR --pandoc DIR --markitdown DIR --mammoth DIR
python -m tests.bench.reading speed
python -m tests.bench.reading ocr --font LATIN.ttf --font CHINESE.ttc XQUAD-EN.json XQUAD-ZH.json

Each DIR is a checkout of that project. `--reader markitdown` measures that library in our place.
A file is right if its text has 98% of the expected words, and every expected number.
"""

import argparse
import ast
import html
import json
import os
import re
import tempfile
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from time import perf_counter

FORMATS = {
    suffix: name
    for name, suffixes in {
        "Word": "docx",
        "PowerPoint": "pptx",
        "Excel": "xlsx xlsm",
        "OpenDocument": "odt ods odp",
        "PDF": "pdf",
        "HTML, EPUB": "html epub",
        "RTF": "rtf",
        "Old Office": "doc xls ppt",
        "CSV, notebooks, mail": "csv ipynb eml msg",
    }.items()
    for suffix in suffixes.split()
}
VERDICTS = "right", "misread", "refused"
WORD_SHARE = 0.98
NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
# What each converter writes in its own way: addresses, comments, formulas, list numbers and tags.
NOTATION = re.compile(
    r"!\[[^\]]*\]\([^)]*\)|(?<=\])\([^)]*\)|<!--.*?-->|\$\$.*?\$\$|\$[^$\n|]*[\\^_{][^$\n|]*\$"
    r"|^[ \t]*(- )?\d+\.(?= )|</?[a-z]+\b[^<>]*>",
    re.DOTALL | re.MULTILINE,
)
HASKELL_STRING = r'"((?:[^"\\]|\\.)*)"'


def plain(markdown):
    return html.unescape(NOTATION.sub(" ", markdown)).replace("\\_", "_")


def docling_cases(root):
    for source in sorted(root.glob("tests/data/*/sources/*")):
        names = f"{source.name}.md", f"{source.stem}.md"
        for expected in (source.parents[1] / "groundtruth" / name for name in names):
            if expected.exists():
                yield source, plain(expected.read_text("utf-8"))
                break


def pandoc_cases(root):
    """Its expected results are Haskell values. Only their words and their code count."""
    for folder in ("docx", "rtf", "odt/odt", "epub", "pptx-reader", "xlsx-reader"):
        for source in sorted((root / "test" / folder).glob("*.*")):
            natives = source.with_suffix(".native"), root / f"test/odt/native/{source.stem}.native"
            markdown = root / f"test/odt/markdown/{source.stem}.md"
            if (native := natives[folder == "odt/odt"]).exists():
                body = re.sub(
                    r"^Pandoc.*?\}\s*\)?\s*(?=\[)", "", native.read_text("utf-8"), flags=re.S
                )
                found = re.finditer(
                    rf"Str\s+{HASKELL_STRING}|Code\w*\s+\(.*?\]\s*\)\s+{HASKELL_STRING}", body, re.S
                )
                yield source, " ".join(unescaped(each[1] or each[2] or "") for each in found)
            elif folder == "odt/odt" and markdown.exists():
                yield source, plain(markdown.read_text("utf-8"))


def unescaped(haskell):
    return re.sub(
        r"\\(\d+|.)", lambda m: chr(int(m[1])) if m[1].isdigit() else " " * (m[1] != "&"), haskell
    )


def markitdown_cases(root):
    tests = root / "packages/markitdown/tests"
    whole = {each.stem: each for each in tests.glob("test_files/expected_outputs/*.md")}
    for stem, expected in sorted(whole.items()):
        yield tests / f"test_files/{stem}.pdf", plain(expected.read_text("utf-8"))
    seen = {f"{stem}.pdf" for stem in whole}
    for call in ast.walk(ast.parse((tests / "_test_vectors.py").read_text("utf-8"))):
        given = {each.arg: each.value for each in getattr(call, "keywords", ())}
        if "filename" in given and (name := given["filename"].value) not in seen:
            seen.add(name)
            parts = (
                each for each in ast.literal_eval(given["must_include"]) if "base64" not in each
            )
            yield tests / "test_files" / name, plain("\n".join(parts))


def mammoth_cases(root):
    """Take the HTML that each file's longest test expects."""
    cases = defaultdict(str)
    for test in ast.parse((root / "tests/mammoth_tests.py").read_text("utf-8")).body:
        strings = [n for n in ast.walk(test) if isinstance(getattr(n, "value", None), str)]
        texts = [each.value for each in sorted(strings, key=lambda n: (n.lineno, n.col_offset))]
        page = "".join(each for each in texts if "<" in each)
        words = re.sub(r"\[\w*\d\]|Comment|↑", " ", re.sub("<[^>]*>", " ", page))
        for name in (each for each in texts if each.endswith(".docx")):
            cases[name] = max(cases[name], words.strip(), key=len)
    return [(root / "tests/test-data" / name, words) for name, words in cases.items()]


def words_of(text):
    """Scripts without spaces count a character as a word."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]{2,}", folded))


def numbers_of(text):
    return {each.replace(",", "") for each in NUMBER.findall(unicodedata.normalize("NFC", text))}


def is_shown(number, shown, is_sheet):
    """A sheet's expected value is the stored one, which its cell may round, or show as a share."""
    if number in shown or not is_sheet:
        return number in shown
    return any(
        round(float(number) * scale, len(each.partition(".")[2])) == float(each)
        for each in shown
        for scale in (1, 100)
    )


def faults_of(text, expected, is_sheet):
    wanted, shown = words_of(expected), numbers_of(text)
    lost = sorted(wanted - words_of(text))
    changed = sorted(n for n in numbers_of(expected) if not is_shown(n, shown, is_sheet))
    return (lost if len(lost) > (1 - WORD_SHARE) * len(wanted) else []), changed


def our_reader():
    from tokenglass.documents.reading import Reader

    return lambda file, reader=Reader(): reader.read_file(file, file.name).text  # noqa: B008


def markitdown_reader():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it tells a file's kind with onnxruntime
    from markitdown import MarkItDown

    return lambda file, converter=MarkItDown(): converter.convert(file).markdown  # noqa: B008


def right(arguments):
    read = {"tokenglass": our_reader, "markitdown": markitdown_reader}[arguments.reader]()
    counts, verdicts = defaultdict(Counter), {}
    for project in ("docling", "pandoc", "markitdown", "mammoth"):
        root = vars(arguments)[project]
        for file, expected in globals()[f"{project}_cases"](root) if root else ():
            if not (
                (kind := FORMATS.get(file.suffix[1:])) and words_of(expected) and file.exists()
            ):
                continue
            name = f"{project}/{file.name}"
            try:
                text = read(file)
            except Exception as error:
                verdict, detail = "refused", str(error)[:100]
            else:
                is_raw = text.startswith("{\\rtf")  # its words are there, among the control words
                is_sheet = file.suffix in (".xlsx", ".xlsm", ".xls", ".ods")
                lost, changed = faults_of("" if is_raw else text, expected, is_sheet)
                verdict = "misread" if lost or changed else "right"
                detail = f"{len(lost)} words {lost[:8]}, {len(changed)} numbers {changed[:8]}"
            verdicts[name] = verdict
            counts[kind][verdict] += 1
            counts["All"][verdict] += 1
            if verdict != "right":
                print(f"{name}: {verdict}: {detail}")
    for kind, count in sorted(counts.items()):
        print(f"{kind}:", ", ".join(f"{count[each]} {each}" for each in VERDICTS))
    if arguments.save:
        arguments.save.write_text(json.dumps(verdicts, indent=0))


def speed(_):
    import openpyxl

    from tests.support.documents import FILLER, attach, pdf_of_pages
    from tokenglass.documents.index import open_index

    def timed(name, file, with_index=False):
        began = perf_counter()
        (document,) = attach(file)
        if with_index:
            with open_index(in_memory=True) as index:
                index.entries(document, 0)
        print(f"{name}: {perf_counter() - began:.2f} s, {len(document.text):,} characters")

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "file")
        for pages in (100, 1000):
            file.write_bytes(pdf_of_pages(f"Town {n}. {FILLER * 11}" for n in range(pages)))
            timed(f"{pages:,} pages of PDF, ready to ask by words", file, with_index=True)
        book = openpyxl.Workbook()
        for row in range(100_000):
            book.active.append(
                [row, f"Customer {row % 997}", row * 1.37, "North", row % 12, "Paid"]
            )
        book.save(file)
        timed("A sheet of 100,000 rows and 6 columns", file)
        book = openpyxl.Workbook()
        for row in range(1, 2001):
            book.active.cell(row, 1, f"Item {row}")
            book.active.cell(row, 16_384).number_format = "0.00"
        book.save(file)
        timed("A sheet of 2,000 rows, formatted in its last column", file)


def ocr(arguments):
    """Print paragraphs at 11 points and 150 dpi, turn, blur and compress them, and read them."""
    from difflib import SequenceMatcher

    from tests.support.documents import attach, scan_of
    from tokenglass.documents.readers.pieces import OCR_MARK

    def letters(text):
        return "".join(unicodedata.normalize("NFKC", text.replace(OCR_MARK, "")).split())

    for texts, font in zip(arguments.texts, arguments.font, strict=True):
        articles = json.loads(texts.read_text("utf-8"))["data"]
        wrong = total = seconds = 0
        for article, degrees in zip(articles, (-2.5, -1.5, -0.7, 0.8, 1.6, 2.4), strict=False):
            text = "\n".join(each["context"] for each in article["paragraphs"])
            page, printed = scan_of(text, font, degrees)
            with tempfile.TemporaryDirectory() as folder:
                page.save(file := Path(folder, "page.pdf"), resolution=150, quality=70)
                began = perf_counter()
                (document,) = attach(file)
                seconds += perf_counter() - began
            wanted, got = letters(printed), letters(document.text)
            edits = SequenceMatcher(None, wanted, got, autojunk=False).get_opcodes()
            wrong += sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal")
            total += len(wanted)
        print(f"{texts.name}: {1 - wrong / total:.2%} of {total:,} characters, in {seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["right", "speed", "ocr"])
    parser.add_argument("texts", nargs="*", type=Path)
    parser.add_argument("--font", action="append")
    for project in ("docling", "pandoc", "markitdown", "mammoth"):
        parser.add_argument(f"--{project}", type=Path, metavar="DIR")
    parser.add_argument("--reader", choices=["tokenglass", "markitdown"], default="tokenglass")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write each file's verdict")
    arguments = parser.parse_intermixed_args()
    {"right": right, "speed": speed, "ocr": ocr}[arguments.what](arguments)


if __name__ == "__main__":
    main()
