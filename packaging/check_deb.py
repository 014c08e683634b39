#!/usr/bin/env python3
"""Installs a .deb in a minimal Debian root with no Python, and uses it as an ordinary user.

Run it as root, with the Python of the source version, which it compares speeds with:
sudo .venv/bin/python packaging/check_deb.py dist/tokenglass_*.deb. It needs debootstrap.
"""

import argparse
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from threading import Event

from check_install import MODEL
from environments import run
from tokenglass.models.locate import locate_model

MOST_MEGABYTES, MOST_LAUNCH_S, LEAST_SPEED = 395, 2, 0.95
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CHATS = "home/user/.local/share/tokenglass/chats.db"
KERNELS = "home/user/.cache/tokenglass/kernels"
BENCH = ["bench", "--json", "--reply-tokens", "256", "--prompt-tokens", "16"]
TIME_LAUNCH = """
start=$(date +%s%N); tokenglass &
timeout 30 sh -c '
  until xdotool search --onlyvisible --name Tokenglass >/dev/null; do sleep 0.02; done'
echo $(($(date +%s%N) - start)); sleep 0.5; kill $!; wait
"""
SERVE_AND_ASK = """
mkfifo url; tokenglass serve --model /model --port 0 >url & read -r address <url
tokenglass ask 'What is gravity?' --endpoint "$address" --temperature 0 --max-tokens 9
kill $!; wait
"""


class Root:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failures = 0

    def shell(self, script: str, user: str = "root") -> str:
        """With none of this machine's environment."""
        command = ["chroot", str(self.folder), "su", "-", user, "-c", script]
        return subprocess.check_output(
            command, env={"PATH": PATH}, stdin=subprocess.DEVNULL, text=True
        )

    def apt(self, arguments: str) -> None:
        self.shell(
            f"DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends {arguments}"
        )

    def on_screen(self, script: str) -> str:
        return self.shell(
            f"xvfb-run -a -s '-screen 0 1440x900x24' sh -c {shlex.quote(script)}", "user"
        )

    def snapshot(self, path: str) -> dict[Path, int]:
        return {file: file.lstat().st_mtime_ns for file in (self.folder / path).rglob("*")}

    def expect(self, holds: object, claim: str) -> None:
        print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
        self.failures += not holds


@contextmanager
def minimal_root(suite: str) -> Iterator[Root]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "root")
        subprocess.run(
            ["debootstrap", "--variant=minbase", suite, folder],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        run("mount", "-t", "proc", "proc", folder / "proc")
        try:
            yield Root(folder)
        finally:
            run("umount", folder / "proc")


def check_chatting(root: Root, pictures: Path) -> None:
    installed = root.snapshot("opt")
    question = "--model /model --prompt 'What is gravity?' --temperature 0 --max-tokens 120"
    root.on_screen(f"tokenglass {question} --screenshot out.png")
    shutil.copy(root.folder / "home/user/out.png", pictures / "installed.png")
    with closing(sqlite3.connect(f"file:{root.folder / CHATS}?immutable=1", uri=True)) as chats:
        reply, generation = chats.execute(
            "SELECT content, making FROM messages WHERE making > ''"
        ).fetchone()
    on_cpu_runner = json.loads(generation)["weights"] == "q8"
    root.expect(
        "gravity" in reply.lower() and on_cpu_runner, f"the window answers in q8: {reply[:50]}…"
    )

    ask = "tokenglass ask 'What is gravity?' --model /model --temperature 0 --max-tokens 9 --json"
    for runner in ("transformers", "cpu"):
        answer = json.loads(root.shell(f"{ask} --runner {runner}", "user"))
        root.expect("gravity" in answer["text"].lower(), f"ask answers on the {runner} runner")
    root.expect(not root.snapshot(KERNELS), "it compiles no kernels")
    loaded = root.shell(f"LD_DEBUG=files {ask} 2>&1", "user")
    is_light = "libllvmlite" in loaded and "libtorch" not in loaded
    root.expect(is_light, "a prepared model answers without torch")
    root.expect("gravity" in root.shell(SERVE_AND_ASK, "user").lower(), "it is its own client")
    families = json.loads(root.shell("tokenglass doctor --json --families", "user"))[
        "Model families"
    ]
    source = [sys.executable, "-m", "tokenglass", "doctor", "--json", "--families"]
    same = json.loads(subprocess.check_output(source))["Model families"] == families
    root.expect(same, f"it has the source version's model families: {families}")
    root.shell(f"{ask} --runner cpu")  # as root, who could write there
    root.expect(root.snapshot("opt") == installed, "it writes nothing to its own folder")


def check_speed(root: Root) -> None:
    launch = median(int(root.on_screen(TIME_LAUNCH)) / 1e9 for _ in range(3))
    root.expect(launch <= MOST_LAUNCH_S, f"the window appears in {launch:.2f} s")
    source = [sys.executable, "-m", "tokenglass", *BENCH, "--model", str(root.folder / "model")]
    cache = {"TOKENGLASS_CACHE": str(root.folder / "source-cache")}
    ratios = []
    for _ in range(5):
        ours = root.shell(f"tokenglass {' '.join(BENCH)} --model /model", "user")
        theirs = subprocess.check_output(source, env=os.environ | cache)
        ratios.append(json.loads(ours)["decode_tok_s"] / json.loads(theirs)["decode_tok_s"])
    root.expect(
        median(ratios) >= LEAST_SPEED, f"decode has {median(ratios):.0%} of the source's speed"
    )


def check_upgrade_and_removal(root: Root) -> None:
    chats = (root.folder / CHATS).read_bytes()
    package = root.shell("dpkg-deb -f /app.deb Package").strip()
    # dpkg is told that an older version is installed, so that it takes its upgrade path.
    root.shell(
        f"sed -i '/^Package: {package}$/,/^Version:/s/^Version:.*/Version: 0~/' "
        "/var/lib/dpkg/status"
    )
    root.apt("install /app.deb")
    root.expect(root.shell("tokenglass --version", "user"), "it runs after an upgrade")
    root.apt(f"purge {package}")
    root.expect(not root.snapshot("opt"), "removing it empties its folder")
    root.expect(
        (root.folder / CHATS).read_bytes() == chats, "upgrading and removing leave chats alone"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deb", type=Path)
    parser.add_argument("--suite", default="bookworm", help="no older than the building system")
    arguments = parser.parse_args()
    model = locate_model(MODEL, lambda _: None, Event()).path
    with minimal_root(arguments.suite) as root:
        megabytes = arguments.deb.stat().st_size / 1e6
        root.expect(megabytes <= MOST_MEGABYTES, f"it is {megabytes:.0f} MB")
        shutil.copy(arguments.deb, root.folder / "app.deb")
        shutil.copytree(model, root.folder / "model")
        root.shell("chmod -R a+rX /model; useradd --create-home user")
        root.apt("update")
        root.apt("install /app.deb")
        # Before Xvfb is installed, whose libraries could hide a missing dependency.
        plugin = "/opt/tokenglass/_internal/PySide6/Qt/plugins/platforms/libqxcb.so"
        linked = root.shell(f"LD_LIBRARY_PATH=/opt/tokenglass/_internal ldd {plugin}")
        root.expect("not found" not in linked, "its dependencies cover Qt's X11 plugin")
        root.apt("install xvfb xauth xdotool")
        root.expect(not list(root.folder.glob("usr/bin/python*")), "there is no Python")
        check_chatting(root, arguments.deb.parent)
        check_speed(root)
        check_upgrade_and_removal(root)
        return root.failures


if __name__ == "__main__":
    sys.exit(main())
