"""Runs llama.cpp's own server, if it is on the PATH or named by LLAMA_SERVER."""

import os
import shutil
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest
import transformers

from tests.support.gguf_writer import Type, write_gguf
from tests.support.stand_in import free_port

KEY, CONTEXT = "sesame", 512


def serving(model_folder, scratch):
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not installed")
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    file, port = write_gguf(scratch / "smol.gguf", model, tokenizer, Type.Q8_0), free_port()
    options = f"--port {port} --ctx-size {CONTEXT} --api-key {KEY} --alias smol --parallel 1"
    with (scratch / "log").open("w") as log:
        process = subprocess.Popen([program, "-m", file, *options.split()], stdout=log, stderr=log)
    try:
        for _ in range(600):
            assert process.poll() is None, (scratch / "log").read_text()
            with suppress(httpx2.TransportError):
                if httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
