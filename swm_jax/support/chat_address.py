"""Works out a chat server's address, and which key may be sent to it."""

import os
import re

from urllib3.util import Url

from swm_jax.support.errors import SwmError
from swm_jax.support.http import read_key, shown, web_address

OPENAI_KEY, DEFAULT_ADDRESS = "OPENAI_API_KEY", "OPENAI_BASE_URL"


def chat_url(base_url: str | None) -> Url:
    if not (url := web_address(base_url or os.environ.get(DEFAULT_ADDRESS) or "")):
        raise SwmError(
            "Give the server's address, such as http://127.0.0.1:8000/v1, here or in "
            f"{DEFAULT_ADDRESS}. It may hold no user name or password.",
            field="--base-url",
        )
    base = (url.path or "").rstrip("/").removesuffix("/chat/completions")
    return url._replace(path=f"{base}/chat/completions")


def server_name(base_url: str | None) -> str:
    """Returns the address that a server's answers are cached under, or an empty string if none."""
    return shown(chat_url(base_url)) if base_url or os.environ.get(DEFAULT_ADDRESS) else ""


def key_variable(url: Url) -> str:
    """Returns the name of the environment variable that holds this server's key.

    Each server has its own, such as SWM_API_KEY_OPENROUTER_AI, so that naming another server never
    sends it the wrong key. A hyphen is spelled differently from a dot, and plain HTTP always has
    its port, so that an address that only looks the same gets nothing either.
    """
    scheme, host, port = origin = _origin(url)
    standard = (scheme, port) == ("https", 443)
    name = host.replace("-", "__") + ("" if standard else f".{port}")
    own = "SWM_API_KEY_" + re.sub(r"\W", "_", name).upper()
    default = web_address(os.environ.get(DEFAULT_ADDRESS, ""))
    is_openai = standard and f".{host}".endswith(".api.openai.com")
    shared = is_openai or (default and _origin(default) == origin)
    return OPENAI_KEY if shared and not read_key(own) else own


def key_remedy(variable: str) -> str:
    """Says what to do when a server refuses access."""
    remedy = f"Set {variable} to a key that may use this model."
    if variable != OPENAI_KEY and os.environ.get(OPENAI_KEY):
        remedy += f" {OPENAI_KEY} is sent only to OpenAI and to {DEFAULT_ADDRESS}."
    return remedy


def _origin(url: Url) -> tuple[str | None, str, int]:
    return url.scheme, url.host or "", url.port or (443 if url.scheme == "https" else 80)
