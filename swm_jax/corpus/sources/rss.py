"""Collects news from RSS and Atom feeds. A feed holds only recent items, so collect often."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any
from urllib.parse import urljoin

import feedparser
from requests.utils import requote_uri
from urllib3.util import Url

from swm_jax.corpus.importing.cells import read_time
from swm_jax.corpus.news_cleaning import as_published, without_html
from swm_jax.corpus.sources.feed_tokens import tokens_in, without_tokens
from swm_jax.corpus.sources.service import Connection, Outcome, Service
from swm_jax.corpus.store import Corpus
from swm_jax.method.types import NewsItem
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure, Rejected, hide_in_logs, web_address
from swm_jax.support.progress import tracked
from swm_jax.support.times import parse_published

PER_MINUTE = 60
MAX_REDIRECTS, MAX_ITEMS = 5, 20_000

# Many feeds write the month in their own language. These are the short forms in Portuguese,
# Spanish, French, Italian, German and Dutch, each after the English one.
_LOCAL_MONTHS = """
jan ene janv gen; feb fev fév févr; mar mars mär märz mrz mrt; apr abr avr; may mai mag mei;
jun juin giu juni; jul juil lug juli; aug ago aoû août; sep set; oct out ott okt; dec dez dic déc
"""
_MONTHS = {name: names[0] for names in map(str.split, _LOCAL_MONTHS.split(";")) for name in names}


def collect_feeds(
    corpus: Corpus,
    urls: Sequence[str],
    connection: Connection,
    start: date | None = None,
    end: date | None = None,
) -> Outcome:
    """Stores the feeds' items from `start` to `end`.

    We check the dates ourselves, because a feed's own date filter may let later items through.
    """
    addresses = list(filter(None, map(web_address, urls)))
    if not urls or len(addresses) < len(urls):
        raise SwmError(
            "Give each feed's address, starting with http:// or https://, with no password."
        )
    service = Service(urls[0], PER_MINUTE, replace(connection, base_url=None), many_hosts=True)
    outcome = Outcome()
    for place, address in enumerate(tracked("Reading feeds", addresses), start=1):
        try:
            feed, tokens = _feed(service, address)
            items = _items(feed, start or date.min, end or date.max, outcome.counts)
            added = corpus.add_news([without_tokens(item, tokens) for item in items])
            outcome.counts.update({"feeds": 1, "new items": added})
        except Failure as failure:
            # Only the host is named, because any other part of the address may be a secret.
            name = f"{address.host} (feed {place})" if urls[1:] else f"{address.host}"
            # A `Rejected` never stops the run, and the other feeds may well be working.
            outcome.failed(Rejected(f"{failure.reason} from {name}"), name)
    return outcome


def feed_items(body: bytes, counts: Counter[str]) -> list[NewsItem]:
    """Reads a saved feed. `counts` gains the number of items that were dropped for each reason."""
    try:
        return list(_items(_parsed(body), date.min, date.max, counts))
    except Failure as failure:
        raise SwmError(f"Cannot read this as an RSS or Atom feed: it has {failure}.") from None


def _feed(service: Service, address: Url) -> tuple[Any, list[str]]:
    """Returns the feed, and the tokens in its address and in those that it redirects to."""
    visited = [address]
    while len(visited) <= 1 + MAX_REDIRECTS:
        url = visited[-1].url
        hide_in_logs(requote_uri(visited[-1].request_uri))
        try:
            reply = service.fetch(url, lambda reply: reply)
        except SwmError as error:  # This would stop the run, but it concerns only one feed.
            raise Failure(f'"{error.message}"') from None
        if reply.status < 300:
            return _parsed(reply.body, reply.headers.get("Content-Type")), tokens_in(visited)
        target = None
        with suppress(ValueError):
            target = web_address(urljoin(url, reply.headers.get("Location", "")))
        if not target:
            raise Failure("a redirect to something that is not a web address")
        visited.append(target)
    raise Failure(f"over {MAX_REDIRECTS} redirects")


def _parsed(body: bytes, content_type: str | None = None) -> Any:
    if len(re.findall(rb"<(?:item|entry)[\s>]", body)) > MAX_ITEMS:
        raise Failure(f"over {MAX_ITEMS:,} items")
    # Pass a stream, because feedparser would treat plain bytes as the name of a file to open.
    headers = {"content-type": content_type or "application/xml"}
    feed = feedparser.parse(io.BytesIO(body), response_headers=headers)
    if not feed.get("version"):
        raise Failure("text that is not a feed")
    return feed


def _items(feed: Any, start: date, end: date, counts: Counter[str]) -> Iterator[NewsItem]:
    if feed.entries and not any(_published(entry, False) for entry in feed.entries):
        first = next((text for entry in feed.entries for text in _times(entry)), None)
        raise Failure(f"unreadable dates such as {first[:40]!r}" if first else "no dated items")
    for entry in feed.entries:
        publisher = entry.get("source", {}).get("title")
        title, description = _text(entry, "title"), _text(entry, "summary")
        from_google = "://news.google.com/" in f"{entry.get('link')} {feed.feed.get('link')}"
        # Google News's description is a list of links, and some of them lead to later stories.
        if from_google:
            title, description = title.removesuffix(f" - {publisher}"), ""
        published = _published(entry, from_google)
        if not published:
            why = "their dates are unreadable" if _times(entry) else "undated"
            counts[f"items dropped as {why}"] += 1
        elif not start <= date.fromisoformat(published[:10]) <= end:
            counts["items dropped as outside the dates"] += 1
        elif not title + description:
            counts["items dropped as empty"] += 1
        else:
            yield NewsItem(
                title=title,
                description=description if description != title else None,
                published_at=published,
                url=entry.get("link"),
                source=publisher or feed.feed.get("title"),
            )


def _published(entry: Any, from_google: bool) -> str | None:
    """Returns when an item was published, or when it was last edited if that is later.

    If a time has no clear zone, only its date is kept.
    """
    times = []
    for text in _times(entry):
        with suppress(SwmError):
            # Drop the weekday, in any language, and put the month into English.
            if day := re.fullmatch(r"(?:[^\W\d]+\.?,? )?(\d\d?) ([^\W\d]+)\.? (.*)", text):
                text = f"{day[1]} {_MONTHS.get(day[2].lower(), day[2])} {day[3]}"
            # Remove abbreviations such as CST and BST, which each stand for several time zones.
            text = re.sub(r"(?<=\d) (?!GMT|UTC|[EMP][SD]T)[A-Z]{2,3}T$", "", text)
            moment = read_time(text)
            if isinstance(moment, datetime) and not moment.tzinfo:
                moment = moment.date()
            times.append(as_published(moment, from_google))
    return max(times, key=parse_published, default=None)


def _times(entry: Any) -> list[str]:
    return [text for name in ("published", "updated") if (text := dict.get(entry, name))]


def _text(entry: Any, name: str) -> str:
    is_html = "html" in entry.get(f"{name}_detail", {}).get("type", "")
    return " ".join(without_html(entry.get(name, ""), is_html).split())
