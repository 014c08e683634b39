import json

import pytest

from tokenglass.chat.files import read_attachment
from tokenglass.cli.main import main
from tokenglass.core.errors import TokenglassError


def pdf(drawing):
    return (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources<</Font"
        b"<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>>>endobj\n"
        b"4 0 obj<</Length "
        + str(len(drawing)).encode()
        + b">>stream\n"
        + drawing
        + b"\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>"
    )


@pytest.fixture
def read(tmp_path):
    def attach(data):
        (tmp_path / "file").write_bytes(data)
        return read_attachment(tmp_path / "file").text

    return attach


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
    ],
)
def test_any_usual_encoding_and_line_ending_gives_the_same_text(read, text, encoding, ending):
    assert read(f"{text}\n".replace("\n", ending).encode(encoding)) == text


def test_a_pdf_gives_its_text(read):
    assert read(pdf(b"BT /F 12 Tf 10 100 Td (Gr\xf6\xdfe) Tj 0 -20 Td (two) Tj ET")) == "Größe\ntwo"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(b"0 0 50 50 re f"), "probably a scan"),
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
        "huge": r"limit for text is 4\.0 MiB",
        ".": "ordinary",
        "no": "No such",
    }.items():
        with pytest.raises(TokenglassError, match=cause):
            read_attachment(tmp_path / name)


def test_ask_gives_the_model_the_file(smol_folder, tmp_path, capsys):
    (file := tmp_path / "notes.txt").write_text("The door code is 4711.", encoding="utf-16")
    options = ["--model", str(smol_folder), "--temperature", "0", "--max-tokens", "20", "--json"]
    assert main(["ask", "What is the door code?", "--attach", str(file), *options]) == 0
    assert "4711" in json.loads(capsys.readouterr().out)["text"]
