"""The catalogue's data, and what is recommended from it."""

import json
from threading import Event

import pytest

from tokenglass.cli.main import main
from tokenglass.core.errors import Cancelled
from tokenglass.core.kv import LayerShape
from tokenglass.core.settings import ModelOptions
from tokenglass.models import fit, machine
from tokenglass.models.addresses import Address
from tokenglass.models.catalogue import catalogue
from tokenglass.models.hub_cache import HubName
from tokenglass.models.machine import Machine, measured_machine
from tokenglass.models.recommendation import best_tested, forecast, recommended, substitute
from tokenglass.runners.gpu.cards import Card

GIB = 2**30
LAPTOP = Machine(16 * GIB, bandwidth=60e9)


def entry(part):
    (found,) = (each for each in catalogue() if part in each.name)
    return found


@pytest.mark.parametrize("each", catalogue(), ids=lambda each: each.name)
def test_an_entry_agrees_with_itself(each):
    shape = each.shape
    assert HubName.parse(each.hub_id).repository == each.hub_id
    assert shape.in_head <= shape.in_tables < shape.parameters
    assert shape.in_head + shape.active_in_mxfp4 < shape.active <= shape.parameters
    assert 0.6 < each.download_bytes / shape.parameters < 2.3
    assert not each.gguf or (
        Address.parse(each.gguf) and 0.5 < each.gguf_bytes / shape.parameters < 0.9
    )
    assert set(each.abilities) <= {"reasoning", "tools", "pictures", "audio"}
    assert (each.licence == "Apache-2.0") == (not each.licence_limit)
    assert each.run_on_real_weights == each.name.startswith(("SmolLM", "granite"))


@pytest.mark.parametrize(
    ("part", "facts"),
    [
        ("gpt-oss", "20.9B parameters, 3.6B active · context of 131,072 · Apache-2.0"),
        ("26B-A4B", "25.2B parameters, 3.8B active · context of 262,144 · Apache-2.0"),
        ("3.5-9B", "9.0B parameters · context of 262,144 · Apache-2.0"),
    ],
)
def test_only_a_sparse_model_states_its_active_parameters(part, facts):
    assert entry(part).facts == facts


def test_the_list_states_limits_and_names_ready_files(hub, capsys):
    assert main(["models"]) == 0
    told = capsys.readouterr().out
    assert told.count("commercial use only below US$10 million") == 2
    assert "6.4 GiB  unsloth/Qwen3.5-9B-GGUF:UD-Q4_K_XL" in told
    assert "Also made for audio, which Tokenglass doesn't offer" in told


def test_the_forecast_agrees_with_the_estimate_from_a_real_config(smol_folder, monkeypatch):
    monkeypatch.setattr("tokenglass.models.fit.installed_memory", lambda: LAPTOP.memory)
    shape = fit.shape_of_config(json.loads((smol_folder / "config.json").read_text()), 0)
    options = ModelOptions(model="any", weights="q8")
    smol = entry("135M")
    assert smol.shape.parameters == pytest.approx(shape.parameters, rel=0.001)
    expected = fit.estimate(shape, options).full_bytes
    assert forecast(smol, LAPTOP).memory_bytes == pytest.approx(expected, rel=0.01)


def test_experts_count_in_full_for_memory_and_only_when_chosen_for_speed():
    expected = forecast(entry("gpt-oss"), Machine(32 * GIB, bandwidth=60e9))
    assert (round(expected.memory_bytes / GIB), round(expected.tok_s)) == (12, 21)


def test_the_forecast_is_for_the_form_on_disk_and_the_advice_is_not(hub, monkeypatch):
    qwen = entry("3.5-9B")
    offered = forecast(qwen, LAPTOP)
    monkeypatch.setattr(HubName, "cached", lambda name: name == HubName(qwen.hub_id))
    original = forecast(qwen, LAPTOP)
    assert (offered.weights, original.weights) == ("q4", "q8")
    assert original.tok_s < offered.tok_s
    assert recommended(LAPTOP) == qwen


@pytest.mark.parametrize(("gib", "context"), [(8, 8192), (64, 32_768)])
def test_main_memory_limits_the_estimated_context_on_a_card_as_it_does_in_loading(
    monkeypatch, gib, context
):
    card = Card("vulkan", 0, "Card", "discrete", memory=24 * GIB)
    monkeypatch.setattr(fit, "expected_card", lambda *_: card)
    monkeypatch.setattr(fit, "installed_memory", lambda: gib * GIB)
    layers = (LayerShape("full", 8, 128),) * 32
    shape = fit.Shape(True, 8 * 10**9, 10**9, 0, layers, longest=10**6)
    found = fit.estimate(shape, ModelOptions(model="any"))
    assert (found.runner, found.context) == ("gpu", context)


def test_a_speed_is_shown_only_from_a_measurement_of_a_model_that_fits():
    assert not forecast(entry("360M"), Machine(8 * GIB)).in_brief
    assert forecast(entry("35B"), LAPTOP).in_brief.endswith("too large for this computer")


@pytest.mark.parametrize(
    ("given", "first", "tested"),
    [
        (Machine(1 * GIB), "135M", "135M"),
        (Machine(4 * GIB, bandwidth=10e9), "360M", "360M"),
        (Machine(8 * GIB, bandwidth=8e9), "granite", "granite"),
        (Machine(8 * GIB), "MiniCPM5", "SmolLM3"),
        (LAPTOP, "3.5-9B", "SmolLM3"),
        (Machine(64 * GIB, bandwidth=15e9), "MiniCPM5", "1.7B"),
        (Machine(64 * GIB, bandwidth=60e9), "26B-A4B", "SmolLM3"),
        (Machine(512 * GIB, bandwidth=400e9), "3.8-27B", "SmolLM3"),
        (Machine(64 * GIB, gpu_memory=6 * GIB), "3.5-4B", "SmolLM3"),
        (Machine(16 * GIB, gpu_memory=24 * GIB), "3.8-27B", "SmolLM3"),
        (Machine(16 * GIB, has_apple_gpu=True), "3.5-9B", "SmolLM3"),
    ],
)
def test_the_recommendation_follows_memory_and_bandwidth(given, first, tested):
    assert (recommended(given), best_tested(given)) == (entry(first), entry(tested))


def test_each_failure_leads_to_a_smaller_tested_model(hub):
    failed = [entry("3.5-4B").hub_id]
    while offer := substitute(LAPTOP, failed):
        failed.append(offer.hub_id)
    order = ("SmolLM3", "1.7B", "360M", "135M")
    assert failed[1:] == [entry(part).hub_id for part in order]


def test_a_tested_model_on_disk_is_offered_before_any_download(monkeypatch):
    monkeypatch.setattr(HubName, "cached", lambda name: "360M" in name.repository)
    assert substitute(LAPTOP, ["owner/model"]) == entry("360M")


def test_it_is_measured_once_unless_stopped_or_short_of_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    monkeypatch.setattr(machine, "machine_at_a_glance", lambda: Machine(GIB))
    monkeypatch.setattr(machine, "expected_card", lambda: None)
    monkeypatch.setattr(machine, "SWEEP_BYTES", 2**20)
    cancel = Event()
    cancel.set()
    with pytest.raises(Cancelled):
        measured_machine(cancel)
    assert measured_machine(Event()).bandwidth == measured_machine(cancel).bandwidth > 0
    monkeypatch.setattr(machine, "available_memory", lambda: 2**20)
    assert measured_machine(cancel) == Machine(GIB)
