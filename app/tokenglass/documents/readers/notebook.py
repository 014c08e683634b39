"""Reads a Jupyter notebook: its text, its code, and what the code printed."""

import json

from tokenglass.core.textfiles import decode_text
from tokenglass.documents.readers.pieces import Pieces, paragraph, unread


def read(data: bytes, name: str) -> Pieces:
    notebook = json.loads(decode_text(data, name))
    language = notebook.get("metadata", {}).get("language_info", {}).get("name", "")
    for cell in notebook["cells"]:
        source = "".join(cell["source"])  # a string, or a list of lines
        if cell["cell_type"] != "code":
            yield paragraph(source)
        elif source.strip():
            yield paragraph(f"```{language}\n{source}\n```")
        for output in cell.get("outputs", ()):
            text = output.get("text") or output.get("data", {}).get("text/plain", "")
            if "ename" in output:
                text = f"{output['ename']}: {output['evalue']}"
            if any(kind.startswith("image/") for kind in output.get("data", ())):
                text = unread("Picture")
            yield paragraph("".join(text), "Output:\n")
