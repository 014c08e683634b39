#!/usr/bin/env python3
"""Installs Tokenglass into clean environments outside the checkout, and asks it a question."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

from environments import build_wheel, install_torch, make_environment, pip, program_in, run
from run import ROOT, install_qt_libraries

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = ["What is gravity?", "--model", MODEL, "--temperature", "0", "--max-tokens", "12"]


def smoke_test(program: Path, is_thorough: bool, gpu: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            TOKENGLASS_HOME=scratch, TOKENGLASS_CACHE=scratch, QT_QPA_PLATFORM="offscreen"
        )
        _import_an_old_encoding(program, scratch)
        ways = [("--runner", "cpu"), ("--runner", "transformers"), ("--weights", "q4")]
        for way in ways if is_thorough else ways[:2]:
            _ask(program, scratch, *way)
        if gpu and _ask(program, scratch, "--device", gpu) != "gpu":
            sys.exit("The GPU runner was not used.")
        # The window reads the theme, fonts, icon, presets and catalogue.
        run(program, "--prompt", *QUESTION, "--screenshot", "window.png", folder=Path(scratch))
        _ask_through_the_api(program, scratch)
        _ask_about_documents(program, scratch)
        _read_a_scan_and_a_word_file(program, scratch)
        _use_a_schema_and_tools(program, scratch)
        if is_thorough:
            _ask_about_a_picture(program, scratch)


def _ask(program: Path, scratch: str, *options: str) -> str:
    """Return the runner that answered."""
    ask: list[str | Path] = [program, "ask", *QUESTION, "--json", *options]
    reply = json.loads(subprocess.check_output(ask, cwd=scratch))
    print(f"{options[-1]}: {reply['text']}")
    if "gravity" not in reply["text"].lower():
        sys.exit("That is no answer.")
    return str(reply["runner"])


def _import_an_old_encoding(program: Path, scratch: str) -> None:
    """Detecting the encoding needs chardet's compiled modules and its data."""
    text = "Это обычный текстовый файл, сохранённый в старой кодировке."
    chat = json.dumps({"messages": [{"role": "user", "content": text}]}, ensure_ascii=False)
    Path(scratch, "chat.json").write_text(chat, encoding="cp1251")
    run(program, "import", "chat.json", folder=Path(scratch))
    if text.encode() not in subprocess.check_output([program, "export"]):
        sys.exit("An imported chat came back changed.")


def _ask_about_documents(program: Path, scratch: str) -> None:
    """Each reader's library is imported only for its kind of file, which may as well be damaged."""
    folder = Path(scratch, "papers")
    folder.mkdir()
    damaged = ("word/a", "ppt/a", "xl/a", "META-INF/container.xml", "META-INF/manifest.xml")
    for number, part in enumerate(damaged):
        with ZipFile(folder / str(number), "w") as archive:
            archive.writestr(part, "<a/>")
    fact = "The lighthouse was built by Ansel Thorbeck."
    filler = "<p>Farmers bring cheese, wool and apples to the market on the square.</p>" * 60
    (folder / "town.html").write_text(f"{filler}<p>{fact}</p>")
    ask: list[str | Path] = [program, "ask", "Who built the lighthouse?", *QUESTION[1:], "--json"]
    ask += ["--attach", folder, "--sources", "--context", "400"]
    told = subprocess.run(ask, cwd=scratch, capture_output=True, encoding="utf-8")
    is_whole = told.stderr.count("is damaged") == len(damaged) and "words alone" not in told.stderr
    if not is_whole or fact not in [each["quote"] for each in json.loads(told.stdout)["sources"]]:
        sys.exit(f"Documents don't work:\n{told.stdout}{told.stderr}")


def _read_a_scan_and_a_word_file(program: Path, scratch: str) -> None:
    """OCR and the converter run in a child process. The scan is the window's own screenshot."""
    office = "http://schemas.openxmlformats.org"
    with ZipFile(Path(scratch, "note.docx"), "w") as archive:
        archive.writestr(
            "[Content_Types].xml", f'<Types xmlns="{office}/package/2006/content-types"/>'
        )
        archive.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{office}/package/2006/relationships"><Relationship Id="a" '
            f'Type="{office}/officeDocument/2006/relationships/officeDocument" '
            'Target="word/document.xml"/></Relationships>',
        )
        archive.writestr(
            "word/document.xml",
            f'<w:document xmlns:w="{office}/wordprocessingml/2006/main"><w:body><w:p><w:r>'
            "<w:t>The lighthouse was built by Ansel Thorbeck.</w:t>"
            "</w:r></w:p></w:body></w:document>",
        )
    for file, question, wanted in (
        ("note.docx", "Who built the lighthouse?", "Thorbeck"),
        ("window.png", "Copy the first line of the file.", "was read by OCR"),
    ):
        ask: list[str | Path] = [program, "ask", question, *QUESTION[1:], "--attach", file]
        told = subprocess.run(ask, cwd=scratch, capture_output=True, encoding="utf-8")
        if told.returncode or wanted not in told.stdout + told.stderr:
            sys.exit(f"{file} was not read:\n{told.stdout}{told.stderr}")


def _use_a_schema_and_tools(program: Path, scratch: str) -> None:
    Path(scratch, "schema.json").write_text('{"const": "a force"}')
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("one_tool.py"))]}
    Path(scratch, "mcp.json").write_text(json.dumps({"mcpServers": {"bell": server}}))
    ask: list[str | Path] = [program, "ask", *QUESTION, "--json-schema", "schema.json"]
    ask += ["--mcp", "mcp.json", "--allow-tool", "ring_bell", "--python", "--search", "localhost:1"]
    if json.loads(subprocess.check_output(ask, cwd=scratch, stdin=subprocess.DEVNULL)) != "a force":
        sys.exit("A schema doesn't hold.")


def _ask_about_a_picture(program: Path, scratch: str) -> None:
    """The picture is the window's own screenshot."""
    ask: list[str | Path] = [program, "ask", "What question is written here?", *QUESTION[3:]]
    ask += ["--model", SEEING_MODEL, "--attach", "window.png"]
    if b"gravity" not in subprocess.check_output(ask, cwd=scratch).lower():
        sys.exit("The picture was not read.")


def _ask_through_the_api(program: Path, scratch: str) -> None:
    serve: list[str | Path] = [program, "serve", "--model", MODEL, "--port", "0"]
    with subprocess.Popen(serve, cwd=scratch, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            reply = subprocess.check_output([program, "ask", *QUESTION, "--endpoint", url])
        finally:
            server.terminate()
    if b"gravity" not in reply.lower():
        sys.exit("The API gave no answer.")


def check(source: str, torch_index: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        environment = make_environment(Path(scratch, "environment"))
        install_torch(environment, torch_index)
        from_git = f"git+{ROOT.as_uri()}"
        pip(
            environment,
            "install",
            from_git if source == "git" else build_wheel(environment, Path(scratch)),
        )
        smoke_test(program_in(environment, "tokenglass"), is_thorough=source == "git")
    print(f"Installed from {source}, Tokenglass works.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("wheel", "git"), help="git installs the last commit")
    parser.add_argument("--torch-index", metavar="URL", help="where to get torch")
    parser.add_argument("--program", type=Path, help="only test this installed program")
    parser.add_argument("--gpu", metavar="DEVICE", help="with --program: a device that must answer")
    arguments = parser.parse_args()
    if sys.platform == "linux":
        install_qt_libraries(for_x11=False)
    if arguments.program:
        smoke_test(arguments.program.resolve(), is_thorough=True, gpu=arguments.gpu)
        return
    for source in [arguments.only] if arguments.only else ["wheel", "git"]:
        check(source, arguments.torch_index)


if __name__ == "__main__":
    main()
