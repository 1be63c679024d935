"""A watchlist: a text file with a market, an event or a feed on each line."""

import hashlib
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from urllib3.util import parse_url

from swm_jax.corpus.store import Corpus, Market
from swm_jax.support.documents import read_text
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.http import web_address

MAX_ENTRIES = 2000
EVENT = "event:"  # Polymarket numbers its markets and its events alike, so this tells them apart.

# The exchanges publish their newsletters, which have feeds, under "news".
_EXCHANGE = re.compile(
    r"(?i)(https?://)?(?!news\.)([\w-]+\.)*(?P<name>polymarket\.(com|us)|kalshi\.com)([/?#]|$)"
)


class Watched(NamedTuple):
    kind: Literal["polymarket", "kalshi", "feed", "id"]
    name: str  # An address, or an id.
    line: int = 0

    @classmethod
    def of(cls, text: str, line: int = 0) -> "Watched":
        is_one = len((text := re.sub(rf"(?i)^{EVENT}\s*", EVENT, text)).split()) == 1
        if is_one and (exchange := _EXCHANGE.match(text)):
            if exchange["name"].lower() == "polymarket.us":
                raise SwmError(
                    "Polymarket US is unsupported, because it is a separate exchange. Give a page "
                    "of polymarket.com or kalshi.com."
                )
            # What follows the path only tracks who shared the link, unless it picks one market.
            page = re.split("[?#]", text[exchange.start("name") :])[0].rstrip("/")
            if page.count("/") < 2:
                raise SwmError("This is no market's page. Copy the address of one.")
            if exchange["name"].lower() == "polymarket.com":
                return cls("polymarket", page, line)
            picked = re.search(r"[?&](op_market_ticker=[^&#]+)", text)
            return cls("kalshi", f"{page}?{picked[1]}" if picked else page, line)
        if is_one and "://" in text and web_address(text):
            return cls("feed", text, line)
        if re.search(r"[\s/,;]|\?.*=", text):
            raise SwmError(
                "Write one thing on each line: the address of a Polymarket or Kalshi page, a "
                "market's or an event's id, or a feed's address that starts with http:// or "
                "https:// and has no password. Put # before a comment."
            )
        return cls("id", text, line)

    @property
    def source(self) -> str:
        """The name under which fetches are noted. The rest of a feed's address may be a secret."""
        if self.kind != "feed":
            return self.name
        return f"{self._host} (feed {hashlib.sha256(self.name.encode()).hexdigest()[:6]})"

    @property
    def label(self) -> str:
        return f"{self._host} (line {self.line})" if self.kind == "feed" else self.name

    @property
    def _host(self) -> str | None:
        return parse_url(self.name).host


def is_address(text: str) -> bool:
    return bool(_EXCHANGE.match(text.strip()))


def read_watchlist(file: Location) -> list[Watched]:
    entries: dict[str, Watched] = {}
    for line, raw in enumerate(read_text(file).splitlines(), start=1):
        # A spreadsheet adds quotes and commas, and a list in a note adds bullets.
        text = re.sub(r"""^\s*["']?([-*•]\s)?\s*|["',;\s]*$""", "", re.sub(r"(^|\s)#.*", "", raw))
        if text and not text.startswith("#"):
            with located(file, line):
                entry = Watched.of(text.strip("<>"), line)
            entries.setdefault(entry.name, entry)
    if not 0 < len(entries) <= MAX_ENTRIES:
        raise SwmError(
            f"List from 1 to {MAX_ENTRIES:,} markets, events or feeds, one on each line.", file=file
        )
    return list(entries.values())


def markets_of(corpus: Corpus, entries: Sequence[Watched]) -> dict[Watched, list[Market]]:
    """Looks up each entry that is no feed. One that the corpus does not have gets an empty list."""
    by_id = {market.market_id: market for market in corpus.markets()}
    events: dict[str, list[Market]] = {}
    for market in by_id.values():
        events.setdefault(market.event_id, []).append(market)

    def found(name: str) -> list[Market]:
        # Imported trades have a market's slug as their id, but only the collected one is updated.
        ids = corpus.watched(name) or [name] * (name in by_id)
        return [by_id[x] for x in ids] or events.get(name.removeprefix(EVENT), [])

    return {entry: found(entry.name) for entry in entries if entry.kind != "feed"}
