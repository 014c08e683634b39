"""Has real agents and SDKs each complete a tool round, with the manual's settings.

    npm install --prefix FOLDER @openai/codex opencode-ai @qwen-code/qwen-code @continuedev/cli \\
        ai @ai-sdk/openai zod
    python -m tests.platforms.clients FOLDER [--model NAME] [--only CLIENT ...]

It is not part of CI, and needs Node.js 22 or later. Each client gets a new home, has its telemetry
off, and is asked to read a file that holds a password. The round is complete once the password
has come back as a tool's result, and the client has ended well. Without --model, a script stands
in for the model: it is silent for a while, calls the client's own tool, and repeats the result.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from tests.support.hosts import listening, opener_of
from tokenglass.backends.opening import Opener
from tokenglass.core.events import Finished, ModelInfo, PrefillProgress, Stats, Token
from tokenglass.core.keys import Keys
from tokenglass.core.messages import ToolCall
from tokenglass.core.requests import new_id
from tokenglass.core.settings import ModelOptions
from tokenglass.core.steps import InThread
from tokenglass.server.recipes import recipes

PASSWORD = "plum-4711"
TASK = "Use a tool to read the file {}, and then tell me the password in it."
SILENCE_S = 6
VERCEL = """
import { streamText, tool, stepCountIs } from "ai";
import { readFileSync } from "node:fs";
import { z } from "zod";
const read_file = tool({
  description: "Reads a file.",
  inputSchema: z.object({ file_path: z.string() }),
  execute: ({ file_path }) => readFileSync(file_path, "utf8"),
});
const prompt = process.argv[2];
const onError = ({ error }) => { console.error(error); process.exitCode = 1; };
const tools = { read_file };
const reply = streamText({ model, prompt, tools, stopWhen: stepCountIs(3), onError });
console.log(await reply.text, JSON.stringify((await reply.steps).map(s => s.reasoningText)));
"""
OLLAMA = '''
import sys, ollama
def read_file(file_path: str) -> str:
    """Reads a file."""
    return open(file_path).read()
model, messages = ollama.list().models[0].model, [{"role": "user", "content": sys.argv[1]}]
messages.append(ollama.chat(model, messages, tools=[read_file]).message)
for call in messages[-1].tool_calls:
    result = read_file(**call.function.arguments)
    messages.append({"role": "tool", "tool_name": call.function.name, "content": result})
print(ollama.chat(model, messages, tools=[read_file]).message.content)
'''
COMMANDS = {
    "Codex": 'codex exec --skip-git-repo-check "$TASK"'
    " -c analytics.enabled=false -c feedback.enabled=false -c check_for_update_on_startup=false"
    " -c features.plugins=false",
    "opencode": 'opencode run "$TASK"',
    "Qwen Code": 'qwen "$TASK"',
    "Continue": 'cn --config ~/.continue/config.yaml -p "$TASK"',
    "Vercel AI SDK": 'node program.mjs "$TASK"',
    "Ollama's clients": f'{sys.executable} program.py "$TASK"',
}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "QWEN_TELEMETRY_ENABLED": "false",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "CONTINUE_TELEMETRY_ENABLED": "0",
    "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
    "CONTINUE_ALLOW_ANONYMOUS_TELEMETRY": "0",
    "npm_config_offline": "true",
}


def scripted_backend(note):
    info = ModelInfo(
        id="script", name="script", runner="cpu", device="cpu", device_label="", context=32768
    )

    def reply(request, channel):
        stats = Stats(context=info.context, prompt_tokens=1, reused_tokens=0, reply_tokens=1)
        channel.tell(PrefillProgress(request.id, stats))
        results = [each.text for message in request.messages for each in message.tool_results]
        calls = []
        for tool in () if results else request.offer.tools:
            keys = tool.parameters.get("properties", ())
            if tool.name.lower() in ("read", "read_file"):
                arguments = {next(key for key in keys if "path" in key.lower()): str(note)}
            elif tool.name == "exec_command":
                arguments = {"cmd": f"cat {note}"}
            else:
                continue
            calls.append(ToolCall(f"call_{new_id()}", tool.name, json.dumps(arguments)))
            yield InThread(lambda: time.sleep(SILENCE_S))
        text = f"It says: {results[-1]}" if results else "" if calls else "Nothing."
        channel.tell(Token(request.id, 1, "", "Let me see.", stats))
        channel.tell(Token(request.id, 1, text, "", stats, calls=tuple(calls[:1])))
        channel.tell(Finished(request.id, "stop", stats))

    return SimpleNamespace(info=info, reply=reply, close=bool)


def set_up(recipe, home, project):
    """Put a recipe where it says. Return the lines that a terminal needs first."""
    (home / ".qwen").mkdir()
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    (home / ".qwen" / "settings.json").write_text(json.dumps(quiet))
    (project / "program.mjs").write_text(recipe.text + VERCEL)
    (project / "program.py").write_text(OLLAMA)
    if recipe.place.startswith("In ~/"):
        file = home / recipe.place.removeprefix("In ~/")
        file.parent.mkdir(parents=True)
        file.write_text(recipe.text)
    return "".join(f"{line}\n" for line in recipe.text.splitlines() if line.startswith("export "))


def main(given):
    project = Path(tempfile.mkdtemp())
    (note := project / "note.txt").write_text(f"The password is {PASSWORD}.\n")
    (project / "node_modules").symlink_to(modules := given.folder.resolve() / "node_modules")
    results, failed = [], False

    def open_watched(*arguments):
        backend = Opener(Keys()).open(*arguments) if given.model else scripted_backend(note)
        reply = backend.reply

        def watched(request, channel):
            results.extend(each.text for said in request.messages for each in said.tool_results)
            limit = min(request.decoding.max_tokens, 300)  # a small model may never stop
            return reply(
                replace(request, decoding=replace(request.decoding, max_tokens=limit)), channel
            )

        backend.reply = watched
        return backend

    with listening(opener_of(open_watched)) as server:
        info = server.host.load(ModelOptions(model=given.model or "script")).result().info
        for name in given.only or COMMANDS:
            results.clear(), server.log.clear()
            home = Path(tempfile.mkdtemp())
            first = set_up(recipes(server.address, info.id, info.context)[name], home, project)
            path = f"{modules / '.bin'}{os.pathsep}{os.environ['PATH']}"
            environment = NO_TELEMETRY | {"HOME": home, "PATH": path, "TASK": TASK.format(note)}
            began = time.perf_counter()
            ended = subprocess.run(
                ["bash", "-c", f"{first}timeout {given.patience} {COMMANDS[name]}"],
                cwd=project,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            is_complete = not ended.returncode and any(PASSWORD in each for each in results)
            failed |= not is_complete
            verdict = "complete" if is_complete else "FAILED"
            print(f"{name}: {verdict} in {time.perf_counter() - began:.0f} s", flush=True)
            for call in reversed(server.log.latest()):
                stats = call.stats or Stats.blank()
                reuse = f"{stats.reused_tokens} of {stats.prompt_tokens} reused"
                print(f"  {call.route}: {call.error or reuse}", call.change or "")
            print(f"  {(ended.stdout if is_complete else ended.stdout + ended.stderr)[-600:]!r}")
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=COMMANDS)
    parser.add_argument("--patience", type=int, default=600, help="in seconds, for each client")
    sys.exit(main(parser.parse_args()))
