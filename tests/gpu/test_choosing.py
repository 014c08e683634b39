"""Which GPU is taken, and how each fault ends in a chat on the CPU."""

import json
import shutil
import subprocess
import sys
from threading import Event
from unittest.mock import Mock

import pytest

from tests.support.replies import (
    QUIET,
    ask,
    open_backend,
    open_runner,
    prepare_for_other_processes,
    read,
)
from tests.support.tiny import save_fast
from tokenglass.cli.main import main
from tokenglass.core.errors import GpuFailure
from tokenglass.core.settings import ModelOptions
from tokenglass.engine import diagnosis
from tokenglass.kernels.ggml import libraries
from tokenglass.models.fit import estimate, shape_of_config
from tokenglass.runners.base import Span
from tokenglass.runners.gpu import cards, verdicts
from tokenglass.runners.gpu.cards import GGML_CPU, NVIDIA, Card
from tokenglass.runners.gpu.device import Device, Scheduler
from tokenglass.runners.gpu.executor import GpuExecutor
from tokenglass.runners.gpu.trial import check
from tokenglass.runners.observing import Watch

GIB = 2**30
IRIS = Card("vulkan", 0, "Intel Iris Xe", "integrated", 0x8086, "1", 12 * GIB)
RTX = Card("vulkan", 1, "GeForce RTX 4060", "discrete", NVIDIA, "1", 8 * GIB)
SOFTWARE = Card("vulkan", 2, "llvmpipe", "software", 0x10005, "1", 24 * GIB)
PRETEND = GGML_CPU._replace(name="Radeon RX 1", kind="discrete", memory=8 * GIB)


@pytest.fixture(autouse=True)
def forget_cards(cache):
    yield
    for file in [*cache.glob("gpu/*.failure"), PRETEND.file("verdict"), IRIS.file("verdict")]:
        file.unlink(missing_ok=True)


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have these devices, which pass their trials at this speed."""

    def have(*found, speed=3.0):
        monkeypatch.setattr(cards, "may_have_gpu", lambda: True)
        monkeypatch.setattr(cards, "list_cards", lambda anew=False: list(found))
        monkeypatch.setattr(verdicts, "call_in_child", lambda *_: speed)

    return have


def assert_chats_on_the_cpu(folder, cause, **options):
    backend = open_backend(folder, **{"device": "auto"} | options)
    assert backend.info.runner == "cpu" and cause in backend.info.notes[0]
    assert ask(backend, "Hi", max_tokens=2).token_ids


@pytest.mark.parametrize(
    ("found", "device", "chosen"),
    [
        ([IRIS, RTX, SOFTWARE], "auto", RTX),
        ([IRIS, SOFTWARE], "auto", IRIS),
        ([SOFTWARE], "auto", None),
        ([SOFTWARE], "vulkan", SOFTWARE),
        ([IRIS, RTX, SOFTWARE], "vulkan", RTX),
        ([IRIS, RTX, SOFTWARE], "vulkan:0", IRIS),
        ([IRIS, RTX, SOFTWARE], "vulkan:3", None),
        ([IRIS, RTX], "cuda", RTX),
        ([IRIS], "cuda", None),
        ([RTX], "mps", None),
    ],
)
def test_the_choice_of_card(machine, found, device, chosen):
    machine(*found)
    assert cards.choose_card(device) == chosen


def test_auto_takes_a_card_only_if_it_beats_the_cpu(machine, tiny_folder):
    machine(PRETEND, speed=0.6)
    assert_chats_on_the_cpu(tiny_folder, "slower than the CPU in a trial, at 60%")
    assert open_backend(tiny_folder, device="auto", runner="gpu").info.runner == "gpu"
    PRETEND.file("verdict").unlink()
    machine(PRETEND)
    info = open_backend(tiny_folder, device="auto").info
    assert (info.runner, info.device_label, info.weights) == ("gpu", "Radeon RX 1", "q8")


def test_doctor_and_the_estimate_name_the_card(machine, smol_folder, capsys, monkeypatch):
    machine(IRIS, RTX)
    monkeypatch.setattr(diagnosis, "list_cards", cards.list_cards)
    main(["doctor", "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert facts["GPU vulkan:1"] == "GeForce RTX 4060, discrete, 8.0 GiB"
    assert facts["Fast GPU runner"].startswith(RTX.name)
    shape = shape_of_config(json.loads((smol_folder / "config.json").read_text()), 0)

    def fit(parameters, **options):
        large = shape._replace(parameters=parameters, active=0)
        return str(estimate(large, ModelOptions(model="m", **options)))

    assert fit(4e9).endswith("q8 weights, gpu runner on GeForce RTX 4060.")
    assert fit(10e9).endswith("q4 weights, gpu runner on GeForce RTX 4060.")
    assert fit(20e9).endswith("GiB on the CPU.") and fit(4e9, device="cpu").endswith("cpu runner.")
    machine(IRIS)  # it has not raced
    assert fit(4e9).endswith("cpu runner.")


def test_the_estimate_of_the_weights_follows_the_engine(machine, smol_folder):
    machine(PRETEND)
    shape = shape_of_config(json.loads((smol_folder / "config.json").read_text()), 0)
    fit = estimate(shape, ModelOptions(model="m"))
    info = open_backend(smol_folder, device="auto").info
    assert fit.weight_bytes == pytest.approx(info.gpu_weight_bytes, rel=0.03)


def test_without_a_driver(tiny_folder, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", "missing.json")
    assert_chats_on_the_cpu(tiny_folder, "Vulkan", device="vulkan")


def test_a_device_that_is_not_there(tiny_folder):
    assert_chats_on_the_cpu(tiny_folder, "there is no device vulkan:9", device="vulkan:9")


def test_too_little_memory(machine, tiny_folder, monkeypatch):
    machine(PRETEND)
    monkeypatch.setattr(Device, "free_memory", lambda _: 2**27)
    assert_chats_on_the_cpu(tiny_folder, "only 128 MiB of memory free")


def test_libraries_that_cannot_be_had(machine, tiny_folder, monkeypatch, tmp_path):
    machine(PRETEND)
    monkeypatch.setattr(libraries, "BUILD", "1")
    monkeypatch.setitem(libraries.PACKAGES, sys.platform, (["llama.cpp ==1"], []))
    assert_chats_on_the_cpu(tiny_folder, "can't be downloaded from conda-forge")
    monkeypatch.setenv("TOKENGLASS_GGML", str(tmp_path))
    assert_chats_on_the_cpu(tiny_folder, f"{tmp_path}")


def test_a_build_of_the_users_own_must_have_our_version(tmp_path, monkeypatch):
    from tokenglass.kernels.ggml import api

    own = shutil.copytree(libraries.require_libraries(*QUIET), tmp_path / "own")
    monkeypatch.setenv("TOKENGLASS_GGML", str(own))
    monkeypatch.setattr(api, "GGML_VERSION", "0.99")
    with pytest.raises(GpuFailure, match=r"has ggml 0\.12\.0, and Tokenglass needs 0\.99"):
        api.Ggml(libraries.require_libraries(*QUIET))


def test_the_trial_notices_wrong_logits(monkeypatch):
    libraries.require_libraries(*QUIET)
    monkeypatch.setattr("tokenglass.runners.gpu.device.busy_mark", None)  # it may be cancelled
    assert check(*PRETEND) == 0
    read = GpuExecutor._read
    monkeypatch.setattr(
        GpuExecutor, "_read", lambda e, t: read(e, t) * (1.1 if e.gpu.card == PRETEND else 1)
    )
    with pytest.raises(GpuFailure, match="wrong results in a trial, off by 10%"):
        check(*PRETEND)


def test_a_trial_that_crashes_is_not_repeated(machine, tiny_folder, monkeypatch):
    from tokenglass.runners.gpu.child import call_in_child

    machine(PRETEND)
    crash = lambda _, __, *rest: call_in_child("os:_exit", [139], *rest)  # noqa: E731
    monkeypatch.setattr(verdicts, "call_in_child", crash)
    assert_chats_on_the_cpu(tiny_folder, "crashed in a trial, with the status 139")
    monkeypatch.setattr(verdicts, "call_in_child", None)
    assert_chats_on_the_cpu(tiny_folder, "crashed in a trial")


@pytest.mark.parametrize("options", [{}, {"beams": 3, "greedy": False}])
@pytest.mark.parametrize("name", ["llama", "lfm3"])
def test_a_failure_in_mid_reply_goes_on_on_the_cpu(machine, tmp_path, monkeypatch, name, options):
    machine(PRETEND)
    save_fast(tmp_path, name)
    backend, passes = open_backend(tmp_path, device="auto"), []
    ask(backend, "An earlier chat", max_tokens=2, request={"chat_id": "other"})
    before = ask(backend, "Hi", max_tokens=12, **options).token_ids
    compute = Scheduler.compute

    def fail_later(*given):
        passes.append(1)
        if len(passes) > 4:
            raise GpuFailure("its memory ran out")
        compute(*given)

    monkeypatch.setattr(Scheduler, "compute", fail_later)
    answer = ask(backend, "Hi", max_tokens=12, **options)
    assert len(passes) == 5 and len(answer.token_ids) == 12
    assert options or answer.token_ids[:4] == before[:4]
    info = backend.info
    assert (info.runner, info.gpu_weight_bytes) == ("cpu", 0) and "memory ran out" in info.notes[0]
    expected = ask(open_backend(tmp_path), "An earlier chat", max_tokens=6).token_ids
    again = ask(backend, "An earlier chat", max_tokens=6, request={"chat_id": "other"})
    assert again.token_ids == expected


def test_sources_are_right_if_the_gpu_fails_while_they_are_found(machine, tiny_folder, monkeypatch):
    def observed(runner, fails):
        read(runner, range(10, 90), cache := runner.new_cache())
        if fails:
            monkeypatch.setattr(Scheduler, "compute", Mock(side_effect=GpuFailure("it was lost")))
        return runner.forward([Span([5, 6], cache)], Event(), Watch(hidden=range(5, 70))).logits

    machine(PRETEND)
    expected = observed(open_runner(tiny_folder), fails=False)
    assert (observed(open_runner(tiny_folder, device="auto"), fails=True) == expected).all()


WITH_A_FAULT = """
import ctypes, os, runpy, signal, time
from tokenglass.runners import choice
from tokenglass.runners.gpu.cards import GGML_CPU
from tokenglass.runners.gpu.device import Context, Scheduler

compute, passes = Scheduler.compute, []

def faulty(self, graph):
    passes.append(1)
    if len(passes) == 4:
        {}
    compute(self, graph)

Scheduler.compute = faulty
choice.choose_card = lambda device: GGML_CPU._replace(name="Radeon RX 1")
runpy.run_module("tokenglass", run_name="__main__")
"""
FAULTS = {
    "ggml stopped": "g = Context(self._device, 4); g.mul_mat(g.tensor(0, 3), g.tensor(0, 5))",
    "its driver failed": "ctypes.CDLL('libstdc++.so.6')._ZSt21__throw_runtime_errorPKc(b'lost')",
    "its memory ran out": "g = Context(self._device, 4, 2**20); big = g.new_graph_custom(9, 0); "
    "self._device.ggml.build_forward_expand(big, g.silu(g.tensor(0, 2**50))); self.allocate(big)",
    "crashed or was killed": "ctypes.string_at(0)",
    "": "os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)",
}


def ask_on_the_gpu(folder, fault="pass"):
    command = [sys.executable, "-c", WITH_A_FAULT.format(fault), "ask", "Hi", "--json"]
    command += ["--model", folder, "--max-tokens", "8", "--seed", "0", "--runner", "gpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout or "{}") | {"status": done.returncode, "told": done.stderr}


@pytest.mark.skipif(sys.platform != "linux", reason="the faults are Linux's")
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fatal_error_costs_no_chat_and_the_next_start_avoids_the_gpu(tiny_folder, cause):
    prepare_for_other_processes(tiny_folder)
    first = ask_on_the_gpu(tiny_folder, FAULTS[cause])
    if cause in ("ggml stopped", "its driver failed", "its memory ran out"):
        assert (first["status"], first["runner"], len(first["token_ids"])) == (0, "cpu", 8)
        assert cause in first["told"] and PRETEND.name in first["told"]
    else:
        assert first["status"] < 0
    if cause not in ("", "its memory ran out"):
        second = ask_on_the_gpu(tiny_folder)
        assert second["runner"] == "cpu" and cause in second["told"]
    last = ask_on_the_gpu(tiny_folder)
    assert (last["status"], last["runner"]) == (0, "gpu")
