"""What the engine finds on this machine."""

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tokenglass.core.errors import GpuFailure
from tokenglass.core.units import format_bytes
from tokenglass.kernels.cpu.machine_code import NoKernels, instruction_set
from tokenglass.kernels.ggml.libraries import GGML_VERSION, has_libraries, library_folder
from tokenglass.runners.gpu.cards import Card, choose_card, list_cards
from tokenglass.runners.gpu.verdicts import expected_card, has_raced, known_objection
from tokenglass.runners.threads import cpu_label, default_threads
from tokenglass.runners.torch_devices import torch_device, unused_gpu_advice


def diagnose() -> dict[str, str]:
    facts = {"Processor": cpu_label(default_threads())}
    try:
        facts["Fast CPU runner"] = f"on, with {instruction_set()}"
    except NoKernels as reason:
        facts["Fast CPU runner"] = f"off, because {reason}"
    try:
        for card in list_cards(anew=True):
            name = "mps" if card.api == "metal" else f"vulkan:{card.number}"
            facts[f"GPU {name}"] = f"{card.name}, {card.kind}, {format_bytes(card.memory)}"
        facts["Fast GPU runner"] = _gpu_runner(choose_card("auto"))
    except GpuFailure as failure:
        facts["Fast GPU runner"] = f"off, because {failure}"
    place = (
        str(library_folder())
        if has_libraries()
        else "not here yet; fetched when a GPU is first used"
    )
    facts["ggml"] = f"{GGML_VERSION}, {place}"
    facts["transformers runner"] = f"on {torch_device('auto')}. {unused_gpu_advice()}".rstrip(". ")
    expected = expected_card()
    return {"Device": expected.device if expected else "cpu"} | facts


def _gpu_runner(card: Card | None) -> str:
    if not card:
        return "off, because no GPU was found. A software device runs only with --device vulkan"
    if objection := known_objection(card):
        return f"off. {card.name} is not used, because {objection}"
    if has_raced(card):
        return f"on, with {card.name}"
    return f"{card.name} is tried when a model is first loaded, and used if it beats the CPU"


def loadable_families() -> str:
    """Import the code of every causal language model, and report which load."""
    broken = []
    for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            config = transformers.CONFIG_MAPPING[family]
            transformers.MODEL_FOR_CAUSAL_LM_MAPPING[config]
            transformers.TOKENIZER_MAPPING.get(config, None)
        except Exception:  # transformers wraps a failed import in errors of several kinds
            broken.append(family)
    count = len(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) - len(broken)
    return f"{count} load" + (f"; these don't: {', '.join(broken)}" if broken else "")
