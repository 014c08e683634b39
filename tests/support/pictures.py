"""Pictures, and tiny random-weight models that see."""

import base64
import io
import json

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw

from tests.support.tiny import FAST_FAMILIES, SHAPE, byte_tokenizer
from tokenglass.core.pictures import read_picture

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# 64 by 32 pixels, red beside blue, to be turned clockwise. The library that we ship only decodes.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAAB7AABAAAAAAAAAI4AAgAAAAACegABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADm"
    "aXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAq"
    "QgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQAN"
    "AAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBp"
    "eGkAAAAAAwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEA"
    "AQAAALptZGF0AAAAiigBrwY4iS58L/ajX///stn9l/kw5KaZf4+hXI/5ViP//4zGpv/ATs0T9bJQ1ZyXuwR0xhlteo5e"
    "LFSIzQB/A9kJdqtANlHYrs2PVlrKD+BExrceEWBQc6h2fsAGDTLg5qUV1HDk5xqStZ1z8JLDjk270qmXo9qTvp6BzVf3"
    "96AplRBiSls9IaERwAAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}PLACE{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKS = ["<image>", "<begin>", "<end>", "[IMG_BREAK]", "[IMG_END]", "<video>"]
IMAGE, BEGIN, FINISH, _, _, VIDEO = range(260, 266)
ENCODER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
ENCODER |= {"num_attention_heads": 2, "initializer_range": 0.2}
GEMMA4 = {
    "vision_config": ENCODER | {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 4},
    "image_token_id": IMAGE,
    "video_token_id": VIDEO,
    "audio_config": None,
}
GEMMA4_PROCESSOR = {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 4}
GEMMA4_PROCESSOR |= {"max_soft_tokens": 70}
# The text model and changes to it, the whole model's config, its processor, and the place's mark.
SEEING = {
    "gemma3": (
        ("gemma3", {}),
        {
            "vision_config": ENCODER | {"image_size": 48, "patch_size": 4},
            "mm_tokens_per_image": 144,  # more than a chunk of prefill
            "image_token_index": IMAGE,
        },
        {
            "image_processor_type": "Gemma3ImageProcessor",
            "size": {"height": 48, "width": 48},
            "image_seq_length": 144,
        },
        "<begin>",
    ),
    "gemma4": (
        ("gemma4", {"vocab_size_per_layer_input": 272}),
        GEMMA4,
        GEMMA4_PROCESSOR,
        "<image>",
    ),
    "gemma4 bidirectional": (
        ("gemma4 with experts", {"use_bidirectional_attention": "vision", "top_k_experts": 6}),
        GEMMA4,
        GEMMA4_PROCESSOR,
        "<image>",
    ),
    "qwen3_5": (
        (
            "qwen3_5",
            {
                "rope_parameters": {
                    "rope_type": "default",
                    "rope_theta": 30.0,
                    "partial_rotary_factor": 0.5,
                    "mrope_section": [3, 3, 2],
                },
                "layer_types": ["linear_attention", *["full_attention"] * 3],
            },
        ),
        {
            "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32}
            | {"num_heads": 2, "patch_size": 4, "out_hidden_size": 64, "initializer_range": 0.2},
            "image_token_id": IMAGE,
            "video_token_id": VIDEO,
            "vision_start_token_id": BEGIN,
        },
        {
            "image_processor_type": "Qwen2VLImageProcessor",
            "patch_size": 4,
            "size": {"shortest_edge": 64, "longest_edge": 4096},
        },
        "<begin><image><end>",
    ),
    "mistral3": (
        ("ministral3", {}),
        {
            "vision_config": ENCODER
            | {"model_type": "pixtral", "patch_size": 4, "head_dim": 16, "num_hidden_layers": 3},
            "image_token_index": IMAGE,
        },
        {
            "image_processor_type": "PixtralImageProcessor",
            "patch_size": 4,
            "size": {"longest_edge": 64},
            "image_token": "<image>",
            "spatial_merge_size": 2,
        },
        "<image>",
    ),
}


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(seed, size=(80, 48)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    return read_picture(encoded(Image.fromarray(pixels)), f"noise {seed}.png")


def sign(text, size=(512, 160)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((30, 30), text, fill="black", font_size=90)
    return image


def save_seeing(folder, name):
    """Save a model that sees, and return it."""
    (text_name, text_changes), whole, processor, mark = SEEING[name]
    family, changes = FAST_FAMILIES[text_name]
    text = SHAPE | {"head_dim": 32, "initializer_range": 0.12, "vocab_size": 272} | changes
    text |= text_changes | {"model_type": family, "max_position_embeddings": 1024}
    text |= {"sliding_window": 40} if name.startswith("gemma") else {}
    options = json.loads(json.dumps(whole | {"text_config": text, "tie_word_embeddings": False}))
    config = transformers.AutoConfig.for_model(name.split()[0], **options)
    torch.manual_seed(0)
    auto = transformers.AutoModelForImageTextToText
    model = auto.from_config(config, dtype=torch.float32, experts_implementation="eager").eval()
    for key, weight in model.state_dict().items():
        if "mm_input_projection" in key:  # it begins as zeros
            weight.normal_(0, 0.2)
        if name.startswith("gemma4") and "language_model" in key and key.endswith("q_norm.weight"):
            weight *= 0.25
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer(TEMPLATE.replace("PLACE", mark))
    tokenizer.add_special_tokens({"additional_special_tokens": MARKS})
    tokenizer.save_pretrained(folder)
    stated = json.loads((folder / "tokenizer_config.json").read_text())
    stated |= {
        "image_token": "<image>",
        "boi_token": "<begin>",
        "eoi_token": "<end>",
        "pad_token": "</s>",
    }
    stated |= dict.fromkeys(["audio_token", "boa_token", "eoa_token"], "<video>")
    (folder / "tokenizer_config.json").write_text(json.dumps(stated))
    for file in ("preprocessor_config.json", "processor_config.json"):
        (folder / file).write_text(json.dumps(processor))
    return model
