"""Searches GDELT for the latest headlines. It needs no key."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel

from swm_jax.corpus.sources.gdelt_queries import simpler
from swm_jax.corpus.sources.service import Connection, Service
from swm_jax.corpus.store import Window
from swm_jax.method.types import NewsItem
from swm_jax.support.http import Rejected, Reply, Transient
from swm_jax.support.text import plain
from swm_jax.support.times import iso_time

API = "https://api.gdeltproject.org", 12  # GDELT asks for one request in five seconds.
PATH = "/api/v2/doc/doc"
NAME = "GDELT"
CREDIT = "Headlines were found by the GDELT Project, https://www.gdeltproject.org/"
ARTICLES = 75
PAUSE = 5  # These are the seconds to wait after GDELT asks us to slow down.

_THROTTLE = re.compile(r"(?i)limit requests|rate limit|too many requests")
# GDELT puts a space on each side of every mark in a title. What these match loses its spaces.
_SPACED = (
    r"(?<=\d)(?<!\d{4}) (\. (?=\d)|, (?=\d{3}\b)|: (?=\d\d\b))",  # 4 . 25, 150 , 000 and 10 : 30
    r"(?<=\b[^\W\d]) \. (?=[^\W\d] \.|[B-HJ-Z]\b)",  # U . S .
    r"(?<=[A-Z]) & (?=[A-Z]\b)",  # S & P
    r"(?<=\w) ['\u2019] (?=(s|t|d|m|re|ve|ll)\b)",
    r"\b[A-Z]\w* - (?=\w)",
    r"(?<=[\w.]) - (?=\w)(?!([A-Z]\w*+ ?)+$)",  # The dash of "rates - Daily Post" is no hyphen.
    r"[(\[$£€] ",
    r" [,.:;?!%)\]](?=\W|$)",
)


class _Seen(BaseModel):
    title: str | None = None
    url: str | None = None
    seendate: str | None = None
    domain: str | None = None


class _SeenList(BaseModel):
    articles: list[_Seen] = []


class _BadQuery(Rejected):
    """GDELT's rules are not published, so it may refuse a query that keeps to the known ones."""


class Gdelt:
    def __init__(self, connection: Connection) -> None:
        self._service = Service(*API, connection, pause=PAUSE)
        self.address = self._service.address

    def search(self, query: str, window: Window) -> list[NewsItem]:
        try:
            return self._ask(query, window)
        except _BadQuery:
            if simpler(query) == query:
                raise
        return self._ask(simpler(query), window)

    def _ask(self, query: str, window: Window) -> list[NewsItem]:
        start, end = (re.sub(r"\D", "", iso_time(t)) for t in window)
        asked = {"query": query, "mode": "artlist", "format": "json", "sort": "HybridRel"}
        asked |= {"maxrecords": str(ARTICLES), "startdatetime": start, "enddatetime": end}
        found = self._service.fetch(self._service.url_of(PATH), _read, asked)
        return list(_items(found, window))


def _read(reply: Reply) -> _SeenList:
    """A title may hold a stray backslash, and a complaint comes as plain text with status 200."""
    text = reply.body.decode(errors="replace")
    mended = re.sub(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?', lambda x: x[0] if x[1] else r"\\", text)
    try:
        return _SeenList.model_validate(json.loads(mended, strict=False))
    except (ValueError, RecursionError):
        said = plain(text[:200])
    if _THROTTLE.search(text):
        raise Transient("a request to slow down", said, PAUSE)
    if said[:1].isalpha():
        raise _BadQuery("a query that was refused", said)
    raise Transient("a damaged reply", said)


def _items(found: _SeenList, window: Window) -> Iterator[NewsItem]:
    for article in found.articles:
        with suppress(ValueError):
            seen = datetime.strptime(article.seendate or "", "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
            title = plain(article.title or "")
            for spaced in _SPACED:
                title = re.sub(spaced, lambda match: match[0].replace(" ", ""), title)
            if title and window.start <= seen.timestamp() <= window.end:
                when = iso_time(seen.timestamp())
                yield NewsItem(
                    title=title, published_at=when, url=article.url, source=article.domain
                )
