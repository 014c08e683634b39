"""The settings with which the usual agents and editors reach the API."""

import json
from shlex import quote
from typing import NamedTuple


class Recipe(NamedTuple):
    place: str  # where the text goes
    text: str


def recipes(address: str, model: str, context: int) -> dict[str, Recipe]:
    """`address` is the server's, without /v1. A JSON string is also one in TOML and YAML."""
    url, name = f"{address}/v1", json.dumps(model, ensure_ascii=False)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url},
        "models": {model: {"limit": {"context": context, "output": context // 4}}},
    }
    opencode = {"model": f"tokenglass/{model}", "provider": {"tokenglass": provider}}
    return {
        "Claude Code": Recipe(
            "In a terminal",
            f"export ANTHROPIC_BASE_URL={address} ANTHROPIC_AUTH_TOKEN=none\n"
            f"export ANTHROPIC_MODEL={quote(model)}\nclaude",
        ),
        "Codex": Recipe(
            "In ~/.codex/config.toml",
            f'model = {name}\nmodel_provider = "tokenglass"\nmodel_context_window = {context}\n\n'
            f'[model_providers.tokenglass]\nname = "Tokenglass"\nbase_url = "{url}"',
        ),
        "opencode": Recipe(
            "In ~/.config/opencode/opencode.json",
            json.dumps(opencode, indent=2, ensure_ascii=False),
        ),
        "Qwen Code": Recipe(
            "In a terminal",
            f"export OPENAI_BASE_URL={url} OPENAI_API_KEY=none\n"
            f"export OPENAI_MODEL={quote(model)}\nqwen",
        ),
        "Continue": Recipe(
            "In ~/.continue/config.yaml",
            "name: Tokenglass\nversion: 1.0.0\nschema: v1\nmodels:\n  - name: Tokenglass\n"
            f"    provider: openai\n    apiBase: {url}\n    apiKey: none\n    model: {name}\n"
            f"    capabilities: [tool_use]\n    defaultCompletionOptions:\n"
            f"      contextLength: {context}\n      maxTokens: {context // 4}",
        ),
        "Vercel AI SDK": Recipe(
            "In your program",
            'import { createOpenAI } from "@ai-sdk/openai";\n\n'
            f'const tokenglass = createOpenAI({{ baseURL: "{url}", apiKey: "none" }});\n'
            f"const model = tokenglass({name});",
        ),
        "Ollama's clients": Recipe("In a terminal", f"export OLLAMA_HOST={address}"),
    }
