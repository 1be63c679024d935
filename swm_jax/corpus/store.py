"""Stores markets, prices, news and the progress of their collection in one SQLite file."""

import hashlib
import json
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

from swm_jax.corpus.words import words
from swm_jax.method.types import NewsItem
from swm_jax.support.database import connect
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, bare_day

MARK = b"SWMc"
TOKENIZER = "porter unicode61 remove_diacritics 2"

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS markets (
    market_id TEXT PRIMARY KEY, event_id TEXT NOT NULL, question TEXT NOT NULL, rules TEXT NOT NULL,
    platform TEXT NOT NULL, closed_at INTEGER, categories TEXT NOT NULL, collected_at INTEGER,
    failures INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS prices (
    market_id TEXT REFERENCES markets, t INTEGER, p REAL NOT NULL CHECK (p BETWEEN 0 AND 1),
    PRIMARY KEY (market_id, t)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS news (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL, known_at INTEGER NOT NULL, precision TEXT NOT NULL,
    length INTEGER NOT NULL, title TEXT, description TEXT, published_at TEXT, url TEXT, source TEXT,
    UNIQUE (known_at, key)
);
CREATE VIRTUAL TABLE IF NOT EXISTS news_text
    USING fts5(title, description, content=news, content_rowid=id, tokenize='{TOKENIZER}');
CREATE TABLE IF NOT EXISTS searches (
    market_id TEXT REFERENCES markets, start INTEGER, end INTEGER, pending TEXT,
    tries INTEGER NOT NULL, PRIMARY KEY (market_id, start, end)
) WITHOUT ROWID
"""
_EARLIER_RULES = """
CREATE TABLE earlier_rules (
    market_id TEXT REFERENCES markets, replaced_at INTEGER, rules TEXT NOT NULL,
    PRIMARY KEY (market_id, replaced_at)
) WITHOUT ROWID
"""
_EVENTS = """
CREATE TABLE market_facts (
    market_id TEXT PRIMARY KEY REFERENCES markets, exclusive INTEGER, scheduled_end INTEGER,
    above REAL, below REAL
) WITHOUT ROWID;
CREATE TABLE watched (
    name TEXT, market_id TEXT REFERENCES markets, PRIMARY KEY (name, market_id)
) WITHOUT ROWID;
CREATE TABLE fetches (source TEXT, t INTEGER, fault TEXT, PRIMARY KEY (source, t)) WITHOUT ROWID
"""
# Version 3 named a feed by its address, whose path may hold a key. Only the host is kept.
_PAYOUTS = """
ALTER TABLE market_facts ADD payout REAL CHECK (payout BETWEEN 0 AND 1);
ALTER TABLE market_facts ADD settled_at INTEGER;
ALTER TABLE prices ADD known_at INTEGER;
CREATE TABLE quotes (
    market_id TEXT REFERENCES markets, t INTEGER, p REAL NOT NULL CHECK (p BETWEEN 0 AND 1),
    PRIMARY KEY (market_id, t)
) WITHOUT ROWID;
CREATE TABLE earlier_questions (
    market_id TEXT REFERENCES markets, replaced_at INTEGER, question TEXT NOT NULL,
    PRIMARY KEY (market_id, replaced_at)
) WITHOUT ROWID;
UPDATE OR REPLACE fetches SET source = substr(source, 1, 7 + instr(substr(source, 9) || '/', '/'))
WHERE source LIKE 'http://%' OR source LIKE 'https://%'
"""
# Nothing says when an earlier version's ends were seen, so none of them starts out as known.
_ENDS = """
CREATE TABLE known_ends (
    market_id TEXT REFERENCES markets, known_at INTEGER, scheduled_end INTEGER NOT NULL,
    PRIMARY KEY (market_id, known_at)
) WITHOUT ROWID
"""
_STEPS = _SCHEMA, _EARLIER_RULES, _EVENTS, _PAYOUTS, _ENDS
# A search of very recent news stays pending, and is stored with this as its reason.
GROWING = "a window under 12 hours old, which may still grow"
_MARKET = "market_id, event_id, question, rules, platform, closed_at, categories"
_FACTS = ("exclusive", "scheduled_end", "above", "below", "payout", "settled_at")
_MARKETS = (
    f"SELECT {_MARKET}, {', '.join(_FACTS)} FROM markets LEFT JOIN market_facts USING (market_id)"
)
_HISTORIES = {"question": "earlier_questions", "rules": "earlier_rules"}
_KNOWN_AT = "coalesce(known_at, t)"
_NEWS = ("title", "description", "published_at", "url", "source")


@dataclass(frozen=True)
class Market:
    market_id: str
    event_id: str
    question: str
    rules: str = ""
    platform: str = ""
    closed_at: int | None = None  # A stored market has closed by the time that it settles.
    categories: tuple[str, ...] = ()
    # The fields below may have been edited after the fact, so no model sees them.
    exclusive: bool | None = None  # Whether at most one such market of its event can resolve Yes.
    scheduled_end: int | None = None
    above: float | None = None  # It resolves Yes if some figure is above this, or below the next.
    below: float | None = None
    payout: float | None = None  # What one Yes share paid, as its source states it.
    settled_at: int | None = None
    # Each pair is a time, and the end that was scheduled then. `Corpus.as_known_at` fills this in.
    ends: tuple[tuple[int, int], ...] = ()

    def known_end(self, t: float) -> int | None:
        """Returns the scheduled end as it stood at `t`, if it had been seen by then."""
        return max((seen for seen in self.ends if seen[0] <= t), default=(0, None))[1]

    def has_closed(self, now: float) -> bool:
        return self.closed_at is not None and self.closed_at <= now

    def paid(self, now: float = math.inf) -> float | None:
        """Returns the payout if it was known by `now`. One that has no date never is."""
        is_known = self.has_closed(now) and (self.settled_at or 0) <= now
        return self.payout if is_known else None


class Window(NamedTuple):
    """A span of time that includes `start` and excludes `end`."""

    start: int
    end: int


class Search(NamedTuple):
    """The progress of the search for one window's news."""

    pending: str | None  # Why the window's news is incomplete, or None if it is all here.
    tries: int


@contextmanager
def open_corpus(
    file: Location, create: bool = False, read_only: bool = False
) -> Iterator["Corpus"]:
    path = as_path(file)
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file() or not path.stat().st_size:
        raise SwmError(
            "There is no corpus here. Make one with `swm collect` or `swm import`.", file=file
        )
    try:
        with closing(connect(path, MARK, _STEPS, read_only)) as db:
            yield Corpus(db)
    except sqlite3.DatabaseError as error:
        remedy = "Check the file's name and permissions, and the free space on its disk."
        if "locked" in str(error):
            remedy = "Wait for the other command that is using it."
        elif path.with_name(journal := f"{path.name}-journal").exists():
            remedy = (
                f"A command was killed while it wrote, and {journal} is needed to undo that, so do "
                "not delete it. Run this once as a user who may write both files and their folder."
            )
        raise SwmError(f"Cannot use this as a corpus ({error}). {remedy}", file=file) from None


def corpus_in_memory() -> "Corpus":
    return Corpus(connect(None, MARK, _STEPS))


class Corpus:
    """An open corpus. Repeating any write does no harm."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @property
    def file(self) -> str:
        """The file that is being read. It is empty for a corpus or a copy that is in memory."""
        return self.db.execute("PRAGMA database_list").fetchone()[2]

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """Keeps all of the block's writes or none of them, and reads from a single snapshot."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        with self.db:
            yield

    def add_market(self, market: Market) -> None:
        """Adds a market, or updates the stored one.

        An empty field never replaces a stored value, and a question or rules that are replaced are
        kept as history. So is an end, which is known only from now on, unless `ends` says when.
        """
        identity, event, question, rules, platform, closed_at, categories = astuple(market)[:7]
        texts = (plain(event), plain(question), _storable(rules).strip(), plain(platform))
        for (name, table), text in zip(_HISTORIES.items(), texts[1:3], strict=True):
            self.db.execute(
                f"""INSERT OR IGNORE INTO {table} SELECT market_id, ?1, {name} FROM markets
                WHERE market_id = ?2 AND ?3 != '' AND {name} NOT IN ('', ?3)""",
                (int(time.time()), identity, text),
            )
        self.db.execute(
            f"""INSERT INTO markets ({_MARKET}) VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET question = excluded.question,
                event_id = iif(excluded.event_id = market_id, event_id, excluded.event_id),
                rules = iif(excluded.rules = '', rules, excluded.rules),
                platform = iif(excluded.platform = '', platform, excluded.platform),
                closed_at = coalesce(excluded.closed_at, closed_at),
                categories = iif(excluded.categories = '[]', categories, excluded.categories)""",
            (identity, *texts, closed_at, json.dumps([plain(name) for name in categories])),
        )
        facts = [getattr(market, name) for name in _FACTS]
        if any(fact is not None for fact in facts):
            updates = ", ".join(f"{name} = coalesce(excluded.{name}, {name})" for name in _FACTS)
            self.db.execute(
                f"""INSERT INTO market_facts VALUES (?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET {updates}""",
                (identity, *facts),
            )
        for t, end in sorted(market.ends) or [(int(time.time()), market.scheduled_end or 0)]:
            if end and replace(market, ends=self._ends(identity)).known_end(t) != end:
                self.add_ends(identity, [(t, end)])

    def add_ends(self, market_id: str, ends: Iterable[tuple[int, int]], only: bool = False) -> None:
        """Stores each time with the end that stood then. With `only`, they replace all others."""
        if only:
            self.db.execute("DELETE FROM known_ends WHERE market_id = ?", (market_id,))
        rows = ((market_id, *seen) for seen in ends)
        self.db.executemany("INSERT OR REPLACE INTO known_ends VALUES (?, ?, ?)", rows)

    def _ends(self, market_id: str) -> tuple[tuple[int, int], ...]:
        query = "SELECT known_at, scheduled_end FROM known_ends WHERE market_id = ?"
        return tuple(self.db.execute(query, (market_id,)))

    def markets(self) -> list[Market]:
        return list(map(_market, self.db.execute(f"{_MARKETS} ORDER BY market_id")))

    def market(self, market_id: str) -> Market | None:
        row = self.db.execute(f"{_MARKETS} WHERE market_id = ?", (market_id,)).fetchone()
        return _market(row) if row else None

    def as_known_at(self, market: Market, t: float) -> Market:
        """Returns the market with its question and rules at time `t`, or else its earliest."""
        for name, table in _HISTORIES.items():
            query = f"SELECT {name} FROM {table} WHERE market_id = ? AND replaced_at > ?"
            row = self.db.execute(f"{query} ORDER BY replaced_at", (market.market_id, t)).fetchone()
            market = replace(market, **{name: row[0]}) if row else market
        return replace(market, ends=self._ends(market.market_id))

    def add_prices(
        self, market_id: str, prices: Mapping[int, float], known_at: Mapping[int, int] | None = None
    ) -> int:
        """Stores prices by their times, and returns how many of those times were new.

        A price with only a date may be from any time of that day, so `known_at` gives the day's end
        for it. But whatever we are given is known by now.
        """
        now = int(time.time())
        later = {t: max(t, min(end, now)) for t, end in (known_at or {}).items()}
        with self.transaction():
            old = dict(self.prices(market_id))
            rows = [(market_id, t, p, later.get(t)) for t, p in prices.items() if old.get(t) != p]
            self.db.executemany("INSERT OR REPLACE INTO prices VALUES (?, ?, ?, ?)", rows)
            # Before version 4 no price had this time, so importing a file again supplies it.
            self.db.executemany(
                "UPDATE prices SET known_at = ? WHERE market_id = ? AND t = ? AND known_at IS NULL",
                ((end, market_id, t) for t, end in later.items() if t in old),
            )
        return len(prices.keys() - old.keys())

    def remove_prices(self, market_id: str, times: Iterable[int]) -> None:
        query = "DELETE FROM prices WHERE market_id = ? AND t = ?"
        self.db.executemany(query, ((market_id, t) for t in times))

    def prices(self, market_id: str, now: float = math.inf) -> list[tuple[int, float]]:
        """Returns the prices that were known at `now`, in time order."""
        query = f"SELECT t, p FROM prices WHERE market_id = ? AND {_KNOWN_AT} <= ? ORDER BY t"
        return self.db.execute(query, (market_id, now)).fetchall()

    def known_times(self, market_id: str) -> dict[int, int]:
        """Returns when each price that has only a date became known, by its own time."""
        query = "SELECT t, known_at FROM prices WHERE market_id = ? AND known_at IS NOT NULL"
        return dict(self.db.execute(query, (market_id,)))

    def add_quote(self, market_id: str, t: int, p: float) -> None:
        """Stores a price that was seen in the middle of a day.

        It is kept apart from the others, among which it could be taken for the day's close.
        """
        self.db.execute("INSERT OR REPLACE INTO quotes VALUES (?, ?, ?)", (market_id, t, p))

    def quotes(self, market_id: str, now: float = math.inf) -> list[tuple[int, float]]:
        query = "SELECT t, p FROM quotes WHERE market_id = ? AND t <= ? ORDER BY t"
        return self.db.execute(query, (market_id, now)).fetchall()

    def priced_between(self, start: float, end: float) -> set[str]:
        """Returns the markets that have a price or a quote from `start` to `end`."""
        rows = self.db.execute(
            f"""SELECT market_id FROM markets AS m WHERE EXISTS
            (SELECT 1 FROM prices WHERE market_id = m.market_id AND t BETWEEN ?1 - {DAY} AND ?2
                AND {_KNOWN_AT} >= ?1) OR EXISTS
            (SELECT 1 FROM quotes WHERE market_id = m.market_id AND t BETWEEN ?1 AND ?2)""",
            (start, end),
        )
        return {market_id for (market_id,) in rows}

    def latest_price(self) -> int:
        """Returns the time of the newest price, or 0."""
        return self.db.execute("SELECT coalesce(max(t), 0) FROM prices").fetchone()[0]

    def all_known_at(self) -> int:
        """Returns the time by which every price and quote was known, or 0."""
        query = f"SELECT max({_KNOWN_AT}) FROM prices UNION SELECT max(t) FROM quotes"
        return max(t or 0 for (t,) in self.db.execute(query))

    def mark_collected(self, market_id: str, t: int) -> None:
        self.db.execute("UPDATE markets SET collected_at = ? WHERE market_id = ?", (t, market_id))

    def mark_failed(self, market_id: str) -> None:
        query = "UPDATE markets SET failures = failures + 1 WHERE market_id = ?"
        self.db.execute(query, (market_id,))

    def failures(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT market_id, failures FROM markets"))

    def collected_at(self, market_id: str) -> int | None:
        query = "SELECT max(collected_at) FROM markets WHERE market_id = ?"
        return self.db.execute(query, (market_id,)).fetchone()[0]

    def add_news(self, items: Iterable[NewsItem]) -> int:
        """Stores news items, which all need a time, and returns how many were new.

        The same text at the same time is stored only once.
        """
        with self.transaction():
            (last,) = self.db.execute("SELECT coalesce(max(id), 0) FROM news").fetchone()
            added = self.db.executemany(
                "INSERT INTO news VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                map(_news_row, items),
            ).rowcount
            self.db.execute(
                """INSERT INTO news_text (rowid, title, description)
                SELECT id, title, description FROM news WHERE id > ?""",
                (last,),
            )
        return added

    def news_item(self, identity: int) -> NewsItem:
        query = f"SELECT {', '.join(_NEWS)} FROM news WHERE id = ?"
        row = self.db.execute(query, (identity,)).fetchone()
        return NewsItem(**dict(zip(_NEWS, row, strict=True)))

    def searches(self, market_id: str) -> dict[Window, Search]:
        query = "SELECT start, end, pending, tries FROM searches WHERE market_id = ?"
        return {Window(*r[:2]): Search(*r[2:]) for r in self.db.execute(query, (market_id,))}

    def set_search(self, market_id: str, window: Window, search: Search) -> None:
        row = (market_id, *window, *search)
        self.db.execute("INSERT OR REPLACE INTO searches VALUES (?, ?, ?, ?, ?)", row)

    def watch(self, name: str, market_ids: Iterable[str]) -> None:
        """Notes which markets an address or an id of a watchlist stands for."""
        rows = ((plain(name), market_id) for market_id in market_ids)
        with self.transaction():
            self.db.executemany("INSERT OR IGNORE INTO watched VALUES (?, ?)", rows)

    def watched(self, name: str) -> list[str]:
        query = "SELECT market_id FROM watched WHERE name = ?"
        return [market_id for (market_id,) in self.db.execute(query, (plain(name),))]

    def note_fetch(self, source: str, t: int, fault: str | None) -> None:
        row = plain(source), t, fault and plain(fault)
        self.db.execute("INSERT OR REPLACE INTO fetches VALUES (?, ?, ?)", row)

    def fetched_at(self, source: str) -> int:
        """Returns when this source last answered, or 0."""
        query = "SELECT coalesce(max(t), 0) FROM fetches WHERE source = ? AND fault IS NULL"
        return self.db.execute(query, (plain(source),)).fetchone()[0]

    def fetches(self, now: float) -> dict[str, str | None]:
        """Returns each source's fault in its last update up to `now`, or None if it answered."""
        query = "SELECT source, fault, max(t) FROM fetches WHERE t <= ? GROUP BY source"
        return {source: fault for source, fault, _ in self.db.execute(query, (now,))}

    def latest_time(self) -> int:
        query = f"SELECT max({_KNOWN_AT}) FROM prices UNION SELECT max(known_at) FROM news"
        return max(t or 0 for (t,) in self.db.execute(query))

    def sha256(self) -> str:
        """Hashes everything that a build reads. The order in which it was added does not matter."""
        digest = hashlib.sha256()
        for query in (
            f"SELECT {_MARKET} FROM markets ORDER BY market_id",
            "SELECT market_id, t, p FROM prices ORDER BY market_id, t",
            f"SELECT {', '.join(_NEWS)} FROM news ORDER BY known_at, key",
            "SELECT market_id, start, end, pending IS NULL FROM searches ORDER BY 1, 2, 3",
            *(f"SELECT * FROM {table} ORDER BY 1, 2" for table in _HISTORIES.values()),
            "SELECT market_id, settled_at FROM market_facts WHERE settled_at ORDER BY 1",
            """SELECT * FROM known_ends AS e WHERE known_at <=
            (SELECT max(t) FROM prices WHERE market_id = e.market_id) ORDER BY 1, 2""",
        ):
            rows = self.db.execute(query)
            while some := rows.fetchmany(1000):
                digest.update(json.dumps(some).encode())
        return digest.hexdigest()


def _market(row: tuple[Any, ...]) -> Market:
    market = Market(*row)
    exclusive = None if market.exclusive is None else bool(market.exclusive)
    closed_at = min(filter(None, (market.closed_at, market.settled_at)), default=None)
    categories = tuple(json.loads(row[6]))
    return replace(market, categories=categories, exclusive=exclusive, closed_at=closed_at)


def _news_row(item: NewsItem) -> tuple[object, ...]:
    article, known_at = item.article, item.published
    if known_at is None or not item.published_at:
        raise SwmError("A news item needs the time when it was published.", field="published_at")
    key = hashlib.sha256(article.casefold().encode()).digest()[:16]
    precision = "day" if bare_day(item.published_at) else "second"
    texts = (plain(getattr(item, name) or "") or None for name in _NEWS)
    return key, int(known_at), precision, len(words(article)), *texts


def _storable(text: str) -> str:
    """Drops any lone half of a surrogate pair, which JSON can hold but SQLite cannot."""
    return text.encode(errors="ignore").decode()
