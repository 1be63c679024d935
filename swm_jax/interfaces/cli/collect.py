"""`swm collect`: one subcommand for each outside service."""

import logging
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from swm_jax.interfaces.cli import data
from swm_jax.interfaces.cli.data import CorpusFile
from swm_jax.interfaces.cli.options import NewsCutoff, Seed, day_option
from swm_jax.support.errors import located
from swm_jax.support.text import plain

if TYPE_CHECKING:
    from swm_jax.corpus.sources.exchange import Choice, Exchange
    from swm_jax.corpus.sources.service import Outcome

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Add markets or news from a service to a corpus. Run the same command again to "
    "resume or to update."
    "\n\nExample: swm collect polymarket --corpus corpus.db --category politics --limit 100",
    no_args_is_help=True,
    rich_markup_mode=None,
)

BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="Use this address in place of the service's own.")
]
Rate = Annotated[
    float | None,
    Option(
        "--requests-per-minute",
        min=0,
        help="Use this limit in place of the service's own. 0 sets no limit.",
    ),
]
Retries = Annotated[int, Option(min=0, help="How many times to retry a request that fails.")]
OpenFrom = Annotated[date | None, day_option("Take markets that were open on or after this day.")]
OpenUntil = Annotated[date | None, day_option("Take markets that were open on or before this day.")]
Limit = Annotated[int | None, Option(min=1, help="Stop after this many markets.")]
SearchPrivate = Annotated[
    bool,
    Option(
        "--search-private",
        help="Also search for markets whose platform is not Polymarket or Kalshi. This sends the "
        "words of their questions to the search service.",
    ),
]


@app.command()
def watchlist(
    file: Annotated[Path, Argument(help="A text file with a market, event or feed on each line.")],
    corpus: CorpusFile,
    search_private: SearchPrivate = False,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Use this address in place of every service's own.")
    ] = None,
    polymarket_url: BaseUrl = None,
    kalshi_url: BaseUrl = None,
    gdelt_url: BaseUrl = None,
    rate: Rate = None,
    retries: Retries = 3,
) -> None:
    """Bring a watchlist's prices and news up to date. This needs no key.

    A line is the address of a Polymarket or Kalshi page, the id of a market or an event, or the
    address of an RSS feed. The news comes from GDELT and from the feeds.

    Example: swm collect watchlist watchlist.txt --corpus corpus.db
    """
    from swm_jax.corpus.sources import gdelt
    from swm_jax.corpus.sources.service import Connection, Outcome
    from swm_jax.corpus.sources.watched import collect_watchlist
    from swm_jax.corpus.store import open_corpus
    from swm_jax.corpus.watchlist import read_watchlist

    entries = read_watchlist(file)
    urls = {"polymarket": polymarket_url, "kalshi": kalshi_url, "gdelt": gdelt_url, "feed": None}
    connections = {name: Connection(url or base_url, rate, retries) for name, url in urls.items()}
    with open_corpus(corpus, create=True) as opened:
        update = collect_watchlist(opened, entries, connections, search_private)
    if +update.counts or not update.faults:
        _report(Outcome(update.counts))
    if update.counts["searches of GDELT"]:
        print(gdelt.CREDIT)
    lines = {entry.source: f"{file}, line {entry.line}" for entry in entries}
    for source, fault in update.faults.items():
        log.warning("%s: %s", lines.get(source, source), plain(fault))
    raise typer.Exit(1 if update.faults else 0)


@app.command()
def polymarket(
    corpus: CorpusFile,
    slug: Annotated[
        list[str] | None, Option(help="The slug of a market or an event. Repeatable.")
    ] = None,
    category: Annotated[
        list[str] | None, Option(help="The name or the id of a tag. Repeatable.")
    ] = None,
    start: OpenFrom = None,
    end: OpenUntil = None,
    min_volume: Annotated[
        float, Option(min=0, help="Skip markets that traded fewer dollars than this.")
    ] = 0,
    limit: Limit = None,
    base_url: BaseUrl = None,
    rate: Rate = None,
    retries: Retries = 5,
) -> None:
    """Collect questions and prices from Polymarket, starting with the most traded markets.

    Example: swm collect polymarket --corpus corpus.db --category politics --limit 100
    """
    from swm_jax.corpus.sources.exchange import Choice
    from swm_jax.corpus.sources.polymarket import Polymarket
    from swm_jax.corpus.sources.service import Connection

    choice = Choice(tuple(slug or ()), tuple(category or ()), start, end, min_volume, limit)
    _collect_markets(corpus, Polymarket(Connection(base_url, rate, retries)), choice)


@app.command()
def kalshi(
    corpus: CorpusFile,
    ticker: Annotated[
        list[str] | None, Option(help="The ticker of a series, an event or a market. Repeatable.")
    ] = None,
    category: Annotated[
        list[str] | None, Option(help="A category, such as Economics. Repeatable.")
    ] = None,
    start: OpenFrom = None,
    end: OpenUntil = None,
    min_volume: Annotated[
        float, Option(min=0, help="Skip markets that traded fewer contracts than this.")
    ] = 0,
    limit: Limit = None,
    base_url: BaseUrl = None,
    rate: Rate = None,
    retries: Retries = 5,
) -> None:
    """Collect questions and prices from Kalshi, for both live and past markets.

    Example: swm collect kalshi --corpus corpus.db --ticker KXU3 --start 2026-01-01
    """
    from swm_jax.corpus.sources.exchange import Choice
    from swm_jax.corpus.sources.kalshi import Kalshi
    from swm_jax.corpus.sources.service import Connection

    choice = Choice(tuple(ticker or ()), tuple(category or ()), start, end, min_volume, limit)
    _collect_markets(corpus, Kalshi(Connection(base_url, rate, retries)), choice)


@app.command()
def gnews(
    corpus: CorpusFile,
    articles: Annotated[
        int, Option(min=1, max=1000, help="The most articles to fetch for each window of days.")
    ] = 30,
    language: Annotated[str, Option(help="The language of the news, as a two-letter code.")] = "en",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the queries, and send nothing.")
    ] = False,
    search_private: SearchPrivate = False,
    days: data.Days = "jumps",
    news_cutoff: NewsCutoff = "target",
    start: data.Start = None,
    end: data.End = None,
    window: data.History = 16,
    fill_days: data.FillDays = 0,
    min_z: data.MinZ = 2,
    quiet_days: data.QuietDays = 3,
    seed: Seed = 0,
    base_url: BaseUrl = None,
    rate: Rate = None,
    retries: Retries = 5,
) -> None:
    """Collect news from GNews for the days that `swm build` will choose with the same flags.

    Put your key in the variable GNEWS_API_KEY.

    Example: swm collect gnews --corpus corpus.db --start 2026-01-01 --dry-run
    """
    from collections import Counter

    from swm_jax.corpus.selection import Selection
    from swm_jax.corpus.sources.gnews import collect_gnews, plan_searches
    from swm_jax.corpus.sources.service import Connection
    from swm_jax.corpus.store import open_corpus

    chosen = {"days": days, "news_cutoff": news_cutoff, "start": start, "end": end, "seed": seed}
    sizes = {"window": window, "fill_days": fill_days, "min_z": min_z, "quiet_days": quiet_days}
    with located():
        selection = Selection.model_validate(chosen | sizes)
    with open_corpus(corpus) as opened:
        if not dry_run:
            connection = Connection(base_url, rate, retries)
            return _report(
                collect_gnews(opened, selection, connection, articles, language, search_private)
            )
        jobs = plan_searches(opened, selection, search_private)
    for query, count in Counter(job.query for job in jobs).most_common():
        print(f"{count:6,}  {query}")
    print(f"Windows to search: {len(jobs):,}. Each takes one request for every page of articles.")


@app.command()
def rss(
    corpus: CorpusFile,
    feeds: Annotated[list[str] | None, Argument(help="The addresses of RSS or Atom feeds.")] = None,
    start: Annotated[date | None, day_option("Keep items from this day on.")] = None,
    end: Annotated[date | None, day_option("Keep items up to this day.")] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The address of one more feed.")
    ] = None,
    rate: Rate = None,
    retries: Retries = 2,
) -> None:
    """Collect the news items that RSS or Atom feeds hold now.

    Example: swm collect rss https://example.org/feed.xml --corpus corpus.db
    """
    from swm_jax.corpus.sources.rss import collect_feeds
    from swm_jax.corpus.sources.service import Connection
    from swm_jax.corpus.store import open_corpus

    urls = [*(feeds or ()), *filter(None, [base_url])]
    with open_corpus(corpus, create=True) as opened:
        _report(collect_feeds(opened, urls, Connection(None, rate, retries), start, end))


def _collect_markets(corpus: Path, exchange: "Exchange", choice: "Choice") -> None:
    from swm_jax.corpus.sources.exchange import collect_markets
    from swm_jax.corpus.store import open_corpus

    with open_corpus(corpus, create=True) as opened:
        _report(collect_markets(opened, exchange, choice))


def _report(outcome: "Outcome") -> None:
    for what, count in (+outcome.counts).items():
        print(f"{what[0].upper()}{what[1:]}: {count:,}.")
    for cause, count in outcome.pending.items():
        print(f"Pending, after {cause}: {count:,}.")
    if outcome.pending:
        print("Run the same command to ask for those again.")
        raise typer.Exit(1)
    if not +outcome.counts:
        print("There was nothing left to collect.")
