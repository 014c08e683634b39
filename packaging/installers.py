"""Wraps the frozen app for each platform."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from string import Template

from environments import run
from run import QT_LIBRARIES, ROOT, X11_LIBRARIES

HERE = ROOT / "packaging"
APP_ID = "app.tokenglass.Tokenglass"
DEBIAN_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
MORE_DEPENDENCIES = (
    "libstdc++6 libzstd1 ca-certificates libx11-xcb1 libxcb-randr0 libxcb-render0 libxcb-shm0 "
    "libxcb-sync1 libxcb-xfixes0 libwayland-client0 libwayland-cursor0"
)
INNO_SETUP = r"C:\Program Files (x86)\Inno Setup 6\ISCC.exe"


@dataclass(frozen=True)
class Release:
    version: str
    machine: str
    build: Path
    dist: Path

    @property
    def frozen(self) -> Path:
        return self.build / "frozen" / "tokenglass"

    @property
    def icons(self) -> Path:
        return self.build / "work" / "tokenglass" / "icons"

    def file(self, system: str, suffix: str) -> Path:
        return self.dist / f"tokenglass-{self.version}-{system}-{self.machine}{suffix}"


def linux(release: Release) -> list[Path]:
    archive = release.file("linux", ".tar.gz")
    run("tar", "--owner=0", "--group=0", "-czf", archive, "-C", release.frozen.parent, "tokenglass")
    return [archive, _deb(release)] if shutil.which("dpkg-deb") else [archive]


def _deb(release: Release) -> Path:
    root, architecture = release.build / "deb", DEBIAN_MACHINES[release.machine]
    shutil.copytree(release.frozen, root / "opt" / "tokenglass", symlinks=True)
    packages = [names[1] for names in QT_LIBRARIES + X11_LIBRARIES] + MORE_DEPENDENCIES.split()
    facts = {
        "app_id": APP_ID,
        "version": release.version,
        "date": date.today().isoformat(),
        "architecture": architecture,
        "kibibytes": sum(file.lstat().st_size for file in root.rglob("*")) // 1024,
        "depends": ", ".join([f"libc6 (>= {platform.libc_ver()[1]})", *packages]),
    }

    def place(path: str) -> Path:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        return root / path

    for template, path in {
        "control": "DEBIAN/control",
        "tokenglass.desktop": f"usr/share/applications/{APP_ID}.desktop",
        "metainfo.xml": f"usr/share/metainfo/{APP_ID}.metainfo.xml",
    }.items():
        place(path).write_text(Template((HERE / "linux" / template).read_text()).substitute(facts))
    icons = {"scalable": ROOT / "resources" / "icon.svg"}
    icons |= {f"{file.stem}x{file.stem}": file for file in release.icons.glob("*.png")}
    for size, file in icons.items():
        shutil.copy(file, place(f"usr/share/icons/hicolor/{size}/apps/{APP_ID}{file.suffix}"))
    documents = "usr/share/doc/tokenglass"
    shutil.copy(ROOT / "LICENSE", place(f"{documents}/copyright"))
    place(f"{documents}/licences").symlink_to("/opt/tokenglass/_internal/licences")
    place("usr/bin/tokenglass").symlink_to("/opt/tokenglass/tokenglass")
    deb = release.dist / f"tokenglass_{release.version}_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zxz", "-z8", "--build", root, deb)
    return deb


def windows(release: Release) -> list[Path]:
    installer = release.file("windows", ".exe")
    facts = {"Version": release.version, "Frozen": release.frozen, "Root": ROOT}
    output = f"/O{release.dist}", f"/F{installer.stem}"
    defined = (f"/D{name}={value}" for name, value in facts.items())
    run(shutil.which("iscc") or INNO_SETUP, *defined, *output, HERE / "windows" / "tokenglass.iss")
    return [installer]


def macos(release: Release) -> list[Path]:
    image, contents = release.file("macos", ".dmg"), release.build / "dmg"
    contents.mkdir()
    shutil.move(release.frozen.parent / "Tokenglass.app", contents)
    (contents / "Applications").symlink_to("/Applications")
    run(
        "hdiutil",
        "create",
        "-ov",
        "-format",
        "ULFO",
        "-volname",
        "Tokenglass",
        "-srcfolder",
        contents,
        image,
    )
    return [image]


BY_PLATFORM: dict[str, Callable[[Release], list[Path]]] = {
    "linux": linux,
    "win32": windows,
    "darwin": macos,
}
