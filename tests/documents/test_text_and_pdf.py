import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.documents import attach
from tokenglass.cli.main import main
from tokenglass.core.errors import EncodingInDoubt, TokenglassError
from tokenglass.core.textfiles import decode_text
from tokenglass.documents.reading import Reader


def pdf(drawing, annotations=()):
    listed = b"".join(b"%d 0 R " % (5 + n) for n in range(len(annotations)))
    objects = b"".join(
        b"%d 0 obj<</Type/Annot/Rect[10 10 90 30]%s>>endobj\n" % (5 + n, each)
        for n, each in enumerate(annotations)
    )
    return (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields["
        + listed
        + b"]>>>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Annots["
        + listed
        + b"]/Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources<</Font"
        b"<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>>>endobj\n"
        b"4 0 obj<</Length "
        + str(len(drawing)).encode()
        + b">>stream\n"
        + drawing
        + b"\nendstream endobj\n"
        + objects
        + b"trailer<</Root 1 0 R>>"
    )


@pytest.fixture
def read(read_document):
    return lambda data: read_document(data).text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            ("Größe\n5 €", each)
            for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
        ),
        ("Привет! Это обычный текстовый файл,\nсохранённый в старой кодировке.", "cp1251"),
        ("これは古い文字コードで保存された、\nごく普通のテキストファイルです。", "cp932"),
        ("这是一个用旧编码保存的普通文本文件，\n我们希望它能够被正确地读取出来。", "gb18030"),
        ("Zażółć gęślą jaźń. Wczoraj poszliśmy\ndo sklepu po świeży chleb i masło.", "cp1250"),
        ("Dün akşam çarşıya gittik ve\nsıcak ekmek ile yoğurt aldık. Çok güzeldi.", "cp1254"),
        ("Vakar ėjome į parduotuvę ir\nnusipirkome šviežios duonos, sūrio ir žuvų.", "cp1257"),
        ("Вчера мы ходили в магазин\nи купили свежего хлеба и молока.", "cp866"),
        ("\x1b[31mFailed\x1b[0m: the log of a long test run\n" + "passed, " * 30, "utf-8"),
    ],
)
def test_any_usual_encoding_and_line_ending_is_read_rightly_or_offered(text, encoding, ending):
    def choose(doubt):
        assert not encoding.startswith("utf")
        return next(name for name, line in doubt.samples.items() if line in text)

    data = f"{text}\n".replace("\n", ending).encode(encoding)
    with Reader(choose_encoding=choose) as reader:
        assert reader.read(data, "a.txt").text == text


@pytest.mark.parametrize("cell", ["5 €", "21 °C"])
def test_a_table_with_one_odd_sign_is_never_guessed_wrongly(read, cell):
    rows = "\n".join(f"Row {n},{cell}" for n in range(500))
    try:
        assert read(rows.encode("cp1252")) == rows
    except EncodingInDoubt as doubt:
        assert doubt.samples["Windows-1252"] == f"Row 0,{cell}"


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=30))
def test_utf8_is_never_in_doubt(text):
    assert decode_text(text.encode(), "a") == text


def test_a_pdf_gives_its_text(read):
    assert read(pdf(b"BT /F 12 Tf 10 100 Td (Gr\xf6\xdfe) Tj 0 -20 Td (two) Tj ET")) == "Größe\ntwo"


def test_utf8_with_a_stray_byte_is_offered_as_such(read):
    with pytest.raises(EncodingInDoubt, match="“Größe, Maße � für Äpfel” in utf-8"):
        read("Größe, Maße ".encode() + b"\x92" + " für Äpfel".encode())


def test_a_pdf_gives_what_was_typed_into_it(read):
    annotations = [
        b"/Subtype/Widget/FT/Tx/T(f1)/TU(Town:)/V(K\xf6ln)",
        b"/Subtype/Widget/FT/Tx/T(Street)",
        b"/Subtype/Widget/FT/Btn/T(Member)/V/Yes/AS/Yes/AP<</N<</Yes 4 0 R>>>>",
        b"/Subtype/FreeText/Contents(Typed on top)",
    ]
    text = read(pdf(b"BT /F 12 Tf 10 100 Td (Form) Tj ET", annotations))
    assert text == "Form\nTown: Köln\nMember: Yes\nTyped on top"


def test_a_pdf_may_follow_other_bytes_but_text_may_name_its_header(read):
    before = b"\xef\xbb\xbfContent-Type: application/pdf\r\n\r\n"
    assert read(before + pdf(b"BT /F 12 Tf 10 100 Td (Read) Tj ET")) == "Read"
    assert (
        read(b"A file starts with %PDF-1.4 as a rule.") == "A file starts with %PDF-1.4 as a rule."
    )


def test_words_broken_at_a_line_end_are_whole_and_compounds_keep_their_hyphen(read):
    lines = [b"A well-known experi-", b"ment, well-", b"known in non-", b"English books"]
    drawing = b"BT /F 9 Tf 10 150 Td " + b"".join(b"(%s) Tj 0 -11 Td " % each for each in lines)
    assert read(pdf(drawing + b"ET")) == "A well-known experiment, well-known in non-English books"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(b"0 0 50 50 re f"), "no text, even by OCR"),
        (b"%PDF-1.4 and no more", "damaged PDF"),
        (bytes(range(256)) * 9, "binary"),
        (bytes(range(1, 100)) * 9, "binary"),
        (b" \n", "empty"),
    ],
)
def test_what_has_no_text_is_refused_by_cause(read, data, cause):
    with pytest.raises(TokenglassError, match=cause):
        read(data)


def test_a_gigabyte_a_folder_and_a_missing_file_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(2**30)
    for name, cause in {
        "huge": r"limit for text is 16\.0 MiB",
        ".": "no file that can be read",
        "no": "No such|not found",
    }.items():
        with pytest.raises(TokenglassError, match=cause):
            attach(tmp_path / name)


def test_ask_gives_the_model_the_file(smol_folder, tmp_path, capsys):
    (file := tmp_path / "notes.txt").write_text("The door code is 4711.", encoding="utf-16")
    options = ["--model", str(smol_folder), "--temperature", "0", "--max-tokens", "20", "--json"]
    assert main(["ask", "What is the door code?", "--attach", str(file), *options]) == 0
    assert "4711" in json.loads(capsys.readouterr().out)["text"]
