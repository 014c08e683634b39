"""The installer's recipe, with all but the slow compiling and freezing run for real."""

import runpy
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokenglass.kernels.ggml.libraries import library_file

ROOT = Path(__file__).parents[2]
PACKAGING = ROOT / "packaging"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory, qapp):
    """What the recipe asks PyInstaller to analyse, and the folder that it worked in."""
    build, asked = tmp_path_factory.mktemp("installer"), SimpleNamespace()

    def analysis(scripts, **options):
        vars(asked).update(options, scripts=scripts, build=build)
        return SimpleNamespace(
            binaries=[], datas=[], pure=[], scripts=[], exclude_system_libraries=list
        )

    steps = dict.fromkeys(["PYZ", "EXE", "COLLECT", "BUNDLE"], lambda *_, **__: None)
    given = {"SPECPATH": str(PACKAGING), "workpath": build / "work" / "tokenglass"}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PACKAGING)
        patch.setattr("machine_code.compile_kernels", lambda folder: [])  # it takes a minute
        ran = runpy.run_path(PACKAGING / "tokenglass.spec", given | steps | {"Analysis": analysis})
        asked.collected = [Path(destination) for destination, *_ in ran["datas"]]
        yield asked


def test_the_recipe_names_only_what_exists_and_all_of_our_own_files(recipe):
    named = {*recipe.hiddenimports, *recipe.module_collection_mode}
    assert all(find_spec(name) for name in named if not name.startswith("transformers"))
    source = ROOT / "app"
    modules = (file.relative_to(source).with_suffix("") for file in source.rglob("*.py"))
    assert {".".join(each.parts).removesuffix(".__init__") for each in modules} <= named
    shipped = {Path(file).name for file, _ in recipe.datas}
    resources = (file for file in (ROOT / "resources").rglob("*.*") if ".py" not in file.suffix)
    assert {file.name for file in resources} | {"models.bin"} <= shipped  # that is chardet's
    version = subprocess.check_output([sys.executable, *recipe.scripts, "--version"], text=True)
    assert version.startswith("tokenglass ")


def test_it_carries_the_ocr_models_with_their_settings_and_licence(recipe):
    shipped = [Path(file).name for file, _ in recipe.datas]
    assert sum(name.endswith(".onnx") for name in shipped) == 3
    assert {"config.yaml", "default_models.yaml"} <= {*shipped}
    assert "rapidocr.main" in recipe.hiddenimports
    assert Path("licences/rapidocr/licenses/MODEL_LICENSES.md") in recipe.collected


def test_it_carries_ggml_with_its_licence_and_without_mkl(recipe):
    carried = [each for each in recipe.collected if each.parts[0] == "ggml"]
    assert library_file(Path("ggml"), "metal" if sys.platform == "darwin" else "vulkan") in carried
    assert Path("ggml/licences/llama.cpp/LICENSE") in carried
    assert not any("mkl" in each.name or "blas" in each.name for each in carried)


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs Debian's tools")
def test_the_linux_packages_are_made_from_the_frozen_folder(recipe, tmp_path):
    from installers import Release, linux

    release = Release("1.0", "x86_64", recipe.build, tmp_path)
    release.frozen.mkdir(parents=True)
    (release.frozen / "tokenglass").touch()
    _, deb = linux(release)
    listing = subprocess.check_output(["dpkg-deb", "--contents", deb], text=True)
    assert all(part in listing for part in ("opt/tokenglass/tokenglass", "256x256", ".desktop"))


def test_the_wheel_has_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent.relative_to(ROOT / "app") for file in (ROOT / "app").rglob("*.py")}
    assert {".".join(each.parts) for each in folders} <= set(listed)
