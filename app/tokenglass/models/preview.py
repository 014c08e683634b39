"""What there is to know of a model before downloading it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tokenglass.core.errors import ModelError
from tokenglass.core.model_files import is_projector
from tokenglass.core.units import format_bytes
from tokenglass.formats.gguf_config import read_family
from tokenglass.formats.gguf_header import GgufHeader, read_header
from tokenglass.models.addresses import choose_file
from tokenglass.models.fit import Shape, shape_of_config, shape_of_gguf
from tokenglass.models.hub import RemoteFile, explained, look_up, opened
from tokenglass.models.hub_cache import HubName

HEADER_BYTES = 16 * 2**20  # room for the largest vocabularies


@dataclass(frozen=True)
class Preview:
    name: HubName
    size: int
    licence: str
    choices: list[str]  # of a file; "" is the safetensors model
    shape: Shape | None
    refusal: str = ""  # why Tokenglass's own runners can't run it

    def __str__(self) -> str:
        return f"{format_bytes(self.size)} to download. Licence: {self.licence}."

    @property
    def without_fit(self) -> str:
        """Why there is no estimate; empty if there is one."""
        if self.refusal:
            return (
                f"{self.refusal} It will run in llama.cpp's llama-server, which you must install."
            )
        return "" if self.shape else "Its memory can't be estimated."


def preview(name: HubName, may_choose: bool = False) -> Preview:
    with explained(name):
        repository = look_up(name.repository)
        ggufs = repository.gguf_choices
        if may_choose and ggufs and not (name.file or repository.has_safetensors):
            name = HubName(name.repository, choose_file(ggufs))
        files = repository.needed(name.file)
        size = sum(file.size for file in files)
        shape = None
        refusal = ""
        try:
            if name.file:
                headers = [_header(file) for file in files if not is_projector(file.name)]
                refusal = _gguf_refusal(headers[0])
                shape = shape_of_gguf(headers)
            else:
                (config,) = (file for file in files if file.name == "config.json")
                shape = shape_of_config(json.loads(_start_of(config)), size)
        except (ModelError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
            pass  # loading it will say what is wrong
    choices = ["", *ggufs] if repository.has_safetensors else ggufs
    return Preview(name, size, repository.licence, choices, shape, refusal)


def _gguf_refusal(header: GgufHeader) -> str:
    try:
        read_family(header.metadata, "It")
    except ModelError as error:
        return str(error)
    return ""


def _start_of(file: RemoteFile) -> bytes:
    data = bytearray()
    with opened(file.url, 0, HEADER_BYTES if file.size > HEADER_BYTES else None) as response:
        for piece in response.iter_bytes():
            data += piece
            if len(data) >= HEADER_BYTES:
                break
    return bytes(data)


def _header(file: RemoteFile) -> GgufHeader:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "start").write_bytes(_start_of(file))
        return read_header(Path(folder, "start"))
