"""Keeps the token of a private feed out of its items, where some publishers repeat it."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote

from urllib3.util import Url

from swm_jax.method.types import NewsItem
from swm_jax.support.http import without_key

_KEY_NAME = re.compile(r"(?i)(key|token|secret|auth|sig|signature|password)$")
_LONG = re.compile(r"\S{12,}|\S*\w{8}\S*")
# A section, a search or an account is made of words, years and small numbers, as in "TechNews",
# "2026-elections.xml", "POLITICS" or "@reporter42".
_WORDS = re.compile(
    r"(?:(?>[A-Z]?[a-z]{2,15})(?![a-z])|(?:19|20)\d\d|[\W_]"
    r"|((?<!\d)\d\d?|(?<![^\W_])[A-Z]{2,12})(?![^\W_]))+"
)


def tokens_in(addresses: Iterable[Url]) -> list[str]:
    """Returns the parts of the addresses that may be secret, the longest first."""
    found = set()
    for address in addresses:
        parameters = parse_qsl(address.query or "", keep_blank_values=True)
        parts = unquote(address.path or "").split("/")
        parts += [x or name for name, x in parameters if name not in ("q", "query", "search")]
        found |= {x for name, x in parameters if _KEY_NAME.search(name) and len(x) > 3}
        for part in (re.sub(r"\.(xml|rss|atom)$", "", part) for part in parts):
            if _LONG.fullmatch(part) and not _WORDS.fullmatch(part):
                found.add(part)
    return sorted(found, key=len, reverse=True)


def without_tokens(item: NewsItem, tokens: Iterable[str]) -> NewsItem:
    """A link loses a parameter that holds a token, and is dropped if that is not enough."""
    texts = {name: getattr(item, name) for name in ("title", "description", "source")}
    link = item.url or ""
    for token in tokens:
        texts = {name: text and without_key(text, token) for name, text in texts.items()}
        if token in unquote(link):
            page, _, query = link.partition("?")
            kept = "&".join(part for part in query.split("&") if token not in unquote(part))
            link = "" if token in unquote(page) else f"{page}?{kept}".removesuffix("?")
    return item.model_copy(update=texts | {"url": link or None})
