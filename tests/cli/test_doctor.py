import pytest
import torch

from tests.support.replies import open_backend, vulkan_card
from tokenglass.cli.main import main
from tokenglass.core import nvidia
from tokenglass.runners import torch_devices as devices
from tokenglass.runners.gpu.cards import may_have_gpu

pytestmark = pytest.mark.skipif(may_have_gpu(), reason="there is a GPU")


def test_it_reports_versions_features_and_folders(capsys, home):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(part in report for part in ("torch", "on, with", "no GPU was found", str(home)))
    assert f"{vulkan_card().name}, software" in report


def test_asking_for_a_missing_gpu_is_one_line_before_any_download(capsys):
    assert main(["ask", "Hi", "--device", "cuda", "--model", "./not/looked/at"]) == 1
    error = capsys.readouterr().err
    assert "NVIDIA GPU" in error and error.count("\n") == 1


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have a card, as nvidia-smi reports it, and a build of torch."""

    def have(told, cuda):
        monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(nvidia, "_ask", lambda *asked: "GPU 0" if asked == ("-L",) else told)
        monkeypatch.setattr(devices, "torch_build", lambda: devices.TorchBuild("2.13", cuda, None))

    return have


@pytest.mark.parametrize(
    ("told", "cuda", "advice"),
    [
        ("8188, 8.9, 581.15\n", None, "install a CUDA build of torch, for CUDA 13.0"),
        ("32607, 12.0, 580.65.06\n", "12.6", "install a CUDA build of torch, for CUDA 13.0"),
        ("8192, 6.1, 580.65.06\n", "13.0", "install a CUDA build of torch, for CUDA 12.6"),
        ('Field "compute_cap" is not a valid field to query.', "13.0", "update NVIDIA's driver"),
    ],
)
def test_a_card_that_torch_cant_use_is_explained(machine, capsys, tiny_folder, told, cuda, advice):
    machine(told, cuda)
    main(["doctor"])
    assert advice in capsys.readouterr().out
    info = open_backend(tiny_folder, device="auto", runner="transformers").info
    assert advice in info.notes[0] and info.device == "cpu"


def test_a_gpu_that_fails_under_transformers_ends_in_a_chat_on_the_cpu(monkeypatch, tiny_folder):
    def choose_dtype(wanted, device, *_):
        if device != "cpu":
            raise RuntimeError("no kernel image is available")
        return torch.float32

    monkeypatch.setattr(devices, "has_torch_device", lambda name: name == "cuda")
    monkeypatch.setattr("tokenglass.runners.transformers.loading.choose_dtype", choose_dtype)
    info = open_backend(tiny_folder, device="auto", runner="transformers").info
    assert info.device == "cpu" and "no kernel image" in info.notes[0]


def test_torchs_build_is_read_rightly_without_importing_it():
    assert devices.torch_build() == (torch.__version__, torch.version.cuda, torch.version.hip)
