"""Servers' keys, in the system's keyring."""

import logging
from contextlib import suppress

log = logging.getLogger(__name__)
SERVICE = "Tokenglass"


class Keys:
    """Keys by URL or account. A keyring may wait for its password: use this off the GUI thread."""

    def __init__(self) -> None:
        self.held: dict[str, str] = {}  # by URL, for this run

    def get(self, url: str) -> str:
        if url in self.held:
            return self.held[url]
        try:
            import keyring

            return self.held.setdefault(url, keyring.get_password(SERVICE, url) or "")
        except Exception as error:
            log.info("The keyring can't be read: %s", type(error).__name__)
            return ""

    def keep(self, url: str) -> bool:
        """Store a held key. Return whether it will outlast this run."""
        key = self.held[url]
        try:
            import keyring

            keyring.set_password(SERVICE, url, key)
            return keyring.get_password(SERVICE, url) == key  # a disabled keyring drops it quietly
        except Exception as error:
            log.info("The keyring can't be written: %s", type(error).__name__)
            return False

    def forget(self, url: str) -> None:
        self.held.pop(url, None)
        with suppress(Exception):
            import keyring

            keyring.delete_password(SERVICE, url)


def keyring_name() -> str:
    try:
        import keyring

        chosen = keyring.get_keyring()
        return str(chosen.name) if chosen.priority > 0 else "none"
    except Exception:
        return "none"
