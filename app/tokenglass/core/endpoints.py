"""The addresses of servers and proxies."""

import os
import re
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from tokenglass.core.errors import TokenglassError

EXAMPLE = "http://gpu-box:8000/v1"
WHERE_KEYS_GO = " Give its key under Models, or in TOKENGLASS_ENDPOINT_KEY."
PROXY_VARIABLES = ("all_proxy", "http_proxy", "https_proxy")
ROUTE = re.compile(r"/(models|(chat/)?completions)$")


def split_address(typed: str) -> SplitResult | None:
    """Read a bare host, or an http or https URL. Return None for anything else."""
    text = typed.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if is_usable and text.isprintable() and " " not in text else None


def base_url(typed: str) -> str:
    """Return the URL that routes are added to, from a bare host or any of a server's URLs."""
    if not (parts := split_address(typed)):
        raise TokenglassError(f"That is not a server's address. Give one such as {EXAMPLE}.")
    if "@" in parts.netloc or parts.query:
        raise TokenglassError(
            "A server's address can't hold a password or a query. Give the key on its own."
        )
    path = ROUTE.sub("", parts.path.rstrip("/")) or "/v1"
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def host_of(url: str) -> str:
    """Return a URL's host, with its port."""
    return urlsplit(url).netloc


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def may_use_proxy(url: str) -> bool:
    """Tell whether the environment's proxy applies. It could not reach this machine's loopback."""
    return not is_loopback(urlsplit(url).hostname or "")


def respell_proxies() -> None:
    """Change socks:// to socks5:// in the environment. GNOME writes the first; httpx refuses it."""
    for name, value in list(os.environ.items()):
        if name.lower() in PROXY_VARIABLES and value.startswith("socks://"):
            os.environ[name] = value.replace("socks", "socks5", 1)


def checked_key(typed: str) -> str:
    key = typed.strip()
    if not (key.isascii() and key.isprintable()):
        raise TokenglassError("A key can hold only ASCII letters, digits and signs, on one line.")
    return key
