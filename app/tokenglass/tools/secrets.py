"""Keeps MCP servers' secrets in the system's keyring. The list of servers only refers to them.

A keyring may wait for its password, so none of this runs on the GUI thread.
"""

from functools import cache
from secrets import token_hex

from tokenglass.core.errors import TokenglassError
from tokenglass.core.keys import Keys
from tokenglass.core.mcp_json import IN_KEYRING, replace_secrets


def move_to_keyring(text: str, also: str = "") -> tuple[str, bool]:
    """Return the list with its secrets moved, and whether the keyring took them all."""
    keys, refused = Keys(), []

    @cache
    def reference(secret: str) -> str:
        name = token_hex(8)
        keys.held[_account(name)] = secret
        if keys.keep(_account(name)):
            return f"${{keyring:{name}}}"
        refused.append(name)
        return secret

    return replace_secrets(text, reference, also), not refused


def filled_in(value: str) -> str:
    """Return the secret that a value refers to, or else the value."""
    if not (found := IN_KEYRING.fullmatch(value)):
        return value
    if secret := Keys().get(_account(found[1])):
        return secret
    raise TokenglassError("its secret is not in this machine's keyring. Give it again")


def forget_unused(before: str, after: str) -> None:
    """Erase the secrets that an edit of the list has dropped."""
    for name in {*IN_KEYRING.findall(before)} - {*IN_KEYRING.findall(after)}:
        Keys().forget(_account(name))


def _account(name: str) -> str:
    return f"MCP secret {name}"
