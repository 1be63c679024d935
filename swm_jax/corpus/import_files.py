"""Adds users' markets, prices and news to a corpus. A fault in any table leaves it as it was."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from swm_jax.corpus.importing import cells
from swm_jax.corpus.importing.changes import Series, store_market, store_prices
from swm_jax.corpus.importing.formats import Source, read_source, within_memory
from swm_jax.corpus.importing.markets import read_markets
from swm_jax.corpus.importing.options import ROLES, ImportOptions
from swm_jax.corpus.importing.prices import read_prices, reply_prices
from swm_jax.corpus.importing.roles import Roles
from swm_jax.corpus.importing.table import Sheet, listed
from swm_jax.corpus.news_cleaning import as_published, is_stand_in, without_html
from swm_jax.corpus.store import Corpus, Market, open_corpus
from swm_jax.method.types import NewsItem
from swm_jax.support.errors import Location, SwmError, expected, located
from swm_jax.support.files import as_path
from swm_jax.support.hub import local_file
from swm_jax.support.progress import tracked
from swm_jax.support.text import plain
from swm_jax.support.times import day_of

SHOWN = 12  # A report lists at most this many series or markets.
Stored = tuple[str, list[str], list[dict[str, Any]]]  # These are a summary, details and rows.


@dataclass
class Imported:
    """Says what was read from one table. `rows` has an entry for each market, or one for news."""

    file: Location
    summary: str
    details: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list, repr=False)


class ImportReport(list[Imported]):
    def to_frame(self) -> pd.DataFrame:
        """Returns a row for each listed market, each series of prices and each table of news."""
        rows = [row | {"file": plain(str(table.file))} for table in self for row in table.rows]
        names = "file kind market_id question count new start end first_price last_price"
        frame = pd.DataFrame(rows, columns=names.split())
        times = {name: pd.to_datetime(frame[name], unit="s", utc=True) for name in ("start", "end")}
        return frame.assign(**times).astype({"count": "Int64", "new": "Int64"})


def import_files(
    files: Source | Iterable[Source],
    corpus_file: Location,
    options: ImportOptions | None = None,
    *,
    dry_run: bool = False,
    **flags: Any,
) -> ImportReport:
    """Imports paths, DataFrames or Series. `--time-column` and the other flags are keywords."""
    settings = asdict(expected(ImportOptions, options or ImportOptions(), "Or give keywords."))
    settings["roles"] |= {r: flags.pop(f"{r}_column") for r in ROLES if f"{r}_column" in flags}
    for name in flags.keys() - settings.keys():
        raise SwmError(f"Use one of {', '.join(settings)} or ROLE_column.", field=name)
    with located():
        options = TypeAdapter(ImportOptions).validate_python(settings | flags)
    is_one = isinstance(files, str | bytes | dict | pd.DataFrame | pd.Series)
    sources: Any = [files] if is_one or not isinstance(files, Iterable) else files
    tables = [read_source(source, options) for source in sources]
    for name in options.all_named:
        if tables and not any(table.find([name]) for table in tables):  # One table is enough.
            raise tables[0].fault(f"No column is called {name!r}. {tables[0].listing}")
    jobs = sorted(((each, _roles(each, options)) for each in tables), key=lambda job: _turn(*job))
    with ExitStack() as stack:
        if dry_run:  # It imports into a copy, and so finds the same counts and the same faults.
            corpus_file = _copy(as_path(corpus_file), stack.enter_context(TemporaryDirectory()))
        with open_corpus(corpus_file, create=True) as corpus, corpus.transaction():
            return ImportReport([_import(corpus, *job, options) for job in jobs])


def _roles(table: Sheet, options: ImportOptions) -> Roles | None:
    with within_memory(table):
        return None if table.reply or table.feed is not None else Roles(table, options)


def _kind(table: Sheet, roles: Roles | None) -> str:
    if table.reply:
        return "prices" if table.reply.prices else "markets"
    return roles.kind if roles else "news"


def _turn(table: Sheet, roles: Roles | None) -> int:
    """Lists of questions go first, then facts about them, since prices may give only their ids."""
    if _kind(table, roles) != "markets":
        return 2
    return 1 if roles and not roles.columns["question"] else 0


def _copy(file: Path, folder: str) -> Path:
    """SQLite's own backup gives a whole corpus even while another command writes to it."""
    copy = Path(folder, file.name)
    if file.exists() and local_file(file).stat().st_size:
        with open_corpus(file, read_only=True) as corpus, closing(sqlite3.connect(copy)) as db:
            corpus.db.backup(db)
    return copy


def _import(corpus: Corpus, table: Sheet, roles: Roles | None, options: ImportOptions) -> Imported:
    reply, kind, replace = table.reply, _kind(table, roles), options.replace
    known = {} if kind == "news" else {market.market_id: market for market in corpus.markets()}
    with within_memory(table), located(table.file):
        if reply:
            table.skipped += reply.skipped
            if kind == "markets":
                stored = _markets(corpus, reply.markets, table, replace)
            else:
                stored = _prices(corpus, reply_prices(reply, options, known), table, replace)
        elif not roles:
            stored = _news(corpus, table.feed or [], table)
        elif kind == "markets":
            stored = _markets(corpus, read_markets(roles, known), table, replace)
        elif kind == "prices":
            stored = _prices(corpus, read_prices(roles, known), table, replace)
        else:
            stored = _news(corpus, _items(roles), table)
    summary, shown, rows = stored
    if len(shown) > SHOWN:
        shown[SHOWN - 1 :] = [f"And {len(shown) - SHOWN + 1:,} more."]
    details = _how_read(table, roles) + shown
    return Imported(table.file, summary, details, [row | {"kind": kind} for row in rows])


def _how_read(table: Sheet, roles: Roles | None) -> list[str]:
    columns = roles.columns if roles else {}
    recognised = table.reply or (roles and roles.layout)
    used = {role: names for role, names in columns.items() if names and role != "ignore"}
    lines = {
        "Saved as": table.form,
        "Recognised": recognised and recognised.what,
        "Took the": ", the ".join(f"{role} from {listed(names)}" for role, names in used.items()),
        "Columns not used:": roles and listed(columns["ignore"] + roles.unused),
        "Read": ", ".join(sorted(table.notes)),
        "Skipped:": _counted(table.skipped),
        "Replaced": _counted(table.replaced),
    }
    return [f"{start} {rest}." for start, rest in lines.items() if rest]


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)


def _markets(corpus: Corpus, markets: list[Market], table: Sheet, replace: bool) -> Stored:
    if not markets:
        raise table.fault(f"This lists no market that can be stored. {_left_out(table)}")
    for market in markets:
        store_market(corpus, market, table, replace)
    shown = [f"{market.market_id}: {market.question}" for market in markets]
    paid = [corpus.market(m.market_id) or m for m in markets if m.payout is not None]
    if undated := sum(market.paid() is None for market in paid):
        remedy = "Name the times of settlement with --settled-column."
        shown.insert(0, f"{undated:,} payouts have no time, so nothing settles at them. {remedy}")
    summary = f"{len(markets):,} markets" + f", {len(paid):,} with a payout" * bool(paid)
    return summary, shown, list(map(vars, markets))


def _prices(corpus: Corpus, read: list[Series], table: Sheet, replace: bool) -> Stored:
    rows, shown = [], []
    for series in (series for series in read if series.prices):
        market, prices = series.market, series.prices
        new = store_prices(corpus, series, table, replace)
        (start, first), (end, last) = min(prices.items()), max(prices.items())
        ends = {"start": start, "end": end, "first_price": first, "last_price": last}
        rows.append(vars(market) | ends | {"count": len(prices), "new": new})
        span = f"from {first:g} on {day_of(start)} to {last:g} on {day_of(end)}"
        shown.append(f"{market.question}: {len(prices):,} prices, {span}.")
    if not rows:
        raise table.fault(f"The table holds no price. {_left_out(table)}")
    return f"{len(rows):,} series, {_total(rows, 'prices')}", shown, rows


def _left_out(table: Sheet) -> str:
    skipped = _counted(table.skipped)
    return f"It has {skipped}. " * bool(skipped) + (table.listing if table.nested else "Check it.")


def _items(roles: Roles) -> Iterator[NewsItem]:
    moments = roles.times()
    # A Google News feed that was saved without its links still shows by its times.
    all_google = sum(map(is_stand_in, moments)) > max(len(moments) / 2, 4)
    texts = roles.frame(["title", "description", "url", "source"]).itertuples(index=False)
    for moment, row in zip(tracked("Storing news", moments), texts, strict=True):
        title, text = (plain(without_html(str(cell))) for cell in row[:2])
        if not (moment and title + text):
            roles.table.skipped["items with no text" if moment else "items with no date"] += 1
            continue
        when = as_published(moment, all_google or "://news.google.com/" in row[2])
        yield NewsItem(title=title, description=text, published_at=when, url=row[2], source=row[3])


def _news(corpus: Corpus, items: Iterable[NewsItem], table: Sheet) -> Stored:
    shown, times = list[str](), list[str]()

    def noted(item: NewsItem) -> NewsItem:
        times.append(when := str(item.published_at))
        shown.extend([f"{when}: {item.title or item.description:.200}"] if len(shown) < 3 else [])
        return item

    new = corpus.add_news(map(noted, items))
    if not times:
        raise table.fault(f"No item has both a text and a date. {_left_out(table)}")
    if days := sum("T" not in when for when in times):
        shown.append(f"{days:,} have only a date, so they count as known at 12:00 UTC a day later.")
    start, end = (cells.seconds(cells.read_time(pick(times))) for pick in (min, max))
    rows = [{"count": len(times), "new": new, "start": start, "end": end}]
    return _total(rows, "news items"), shown, rows


def _total(rows: list[dict[str, Any]], what: str) -> str:
    count, new = (sum(row[name] for row in rows) for name in ("count", "new"))
    start, end = min(row["start"] for row in rows), max(row["end"] for row in rows)
    return f"{count:,} {what} ({new:,} new), {day_of(start)} to {day_of(end)}"
