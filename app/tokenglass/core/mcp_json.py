"""The text of a list of MCP servers: the comments that other apps allow in it, and its secrets."""

import json
import re
from collections.abc import Callable

STRING = r'"(?:[^"\\]|\\.)*+"'
COMMENT = r"//.*|/\*(?s:.*?)\*/"
NOT_JSON = re.compile(rf"({STRING})|{COMMENT}|,(?=(?:\s|{COMMENT})*+[]}}])")
END_OF_A_KEY = re.compile(r"\s*:")
VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
IN_KEYRING = re.compile(r"\$\{keyring:(\w+)\}")
SECRET_NAME = r"[-\w]*?(?:key|token|secret|pass|_pwd|auth|credential|cookie|_pat\b)[-\w]*+"
# `--token=…`, `Authorization: …`, `?api_key=…`, or an address with a password.
HOLDS_SECRET = re.compile(
    rf'(?:^|[?&;\s"]){SECRET_NAME}(?:=|"?: ?(?!//))\S|://[^/\s:]*:[^/\s]+@', re.IGNORECASE
)
BUILT_IN = "Python", "Project files", "Web search"


def source_name(server: str) -> str:
    """Return what chats call a server. Choosing a built-in tool must not choose it too."""
    return f"{server} (MCP)" if server in BUILT_IN else server


def plain_json(text: str) -> str:
    """Drop comments, and commas before a closing bracket."""
    return NOT_JSON.sub(lambda found: found[1] or "", text)


def replace_secrets(text: str, stand_in: Callable[[str], str], also: str = "") -> str:
    """Replace each string that its name or its form shows to be a secret, or that has `also`."""
    name, end_of_name = "", 0

    def replaced(found: re.Match[str]) -> str:
        nonlocal name, end_of_name
        if not found[1]:
            return found[0]
        value = json.loads(found[1])
        gap = text[end_of_name : found.start()].strip()
        is_its_value = gap == ":" or (gap == "," and name[:1] == "-" and value[:1] != "-")
        is_named = is_its_value and re.fullmatch(SECRET_NAME, name, re.IGNORECASE)
        name, end_of_name = value, found.end()
        is_secret = is_named or HOLDS_SECRET.search(value) or (also and also in value)
        is_harmless = re.fullmatch(r"\d{0,5}|true|false", value) or "${" in value
        is_kept = is_harmless or END_OF_A_KEY.match(text, found.end())
        return json.dumps(stand_in(value)) if is_secret and not is_kept else found[0]

    return re.sub(f"({STRING})|{COMMENT}", replaced, text)


def without_secrets(text: str) -> str:
    """Return a copy for a backup. Comments are dropped, since they may hold old secrets."""
    return replace_secrets(plain_json(text), lambda _: "${keyring:left_out}")
