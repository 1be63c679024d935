"""`swm brief`, and its form for a terminal."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from swm_jax.interfaces.cli.data import CorpusFile
from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import (
    AsJson,
    CalibrationFile,
    Level,
    Positions,
    Watchlist,
    print_json,
)
from swm_jax.support.tables import Table
from swm_jax.support.text import plain

if TYPE_CHECKING:
    from swm_jax.analyst.brief.markets import MarketBrief, Story
    from swm_jax.analyst.brief.result import Brief


@with_model_flags("memory_control")
def brief(
    flags: ModelFlags,
    corpus: CorpusFile,
    watchlist: Watchlist = None,
    now: Annotated[
        str | None,
        Option(metavar="TIME", help="Replay this past moment. A day alone means its end, in UTC."),
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="DAY", help="Give the net moves and the large days after this day's close."),
    ] = None,
    positions: Positions = None,
    ledger: Annotated[
        Path | None,
        Option(metavar="FILE", help="Add the forecasts to this file, and show its track record."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the brief, as .html or .csv.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, help="Keep only this many markets, whose moves are most unusual.")
    ] = None,
    calibration: CalibrationFile = None,
    level: Level = 0.9,
    as_json: AsJson = False,
) -> None:
    """Say what moved, why, and what may move next, for a watchlist or for all open markets.

    Example: swm brief --corpus corpus.db --watchlist watchlist.txt --ledger ledger.jsonl
    --out brief.html
    """
    from swm_jax.analyst.brief.morning import Morning
    from swm_jax.analyst.brief.result import check_brief
    from swm_jax.corpus.store import open_corpus
    from swm_jax.inference.ledger import check_ledger

    if out and not flags.dry_run:
        check_brief(out)
    if ledger:
        check_ledger(ledger)
    with open_corpus(corpus, read_only=True) as opened:
        morning = Morning(opened, watchlist, now, top, since, positions)
        swm = flags.load(calibration)
        result = morning.brief(swm, level, ledger, dry_run=flags.dry_run)
    try:
        if out and not flags.dry_run:
            result.save(out)
    finally:  # A full disk must not cost the brief itself.
        if as_json:
            print_json(result.as_json())
        else:
            _print_brief(result)
    if morning.unlogged:
        raise morning.unlogged


def _print_brief(result: "Brief") -> None:
    from swm_jax.analyst.brief.result import CAVEAT, record_table

    for line in (result.title, result.freshness, *result.warnings, ""):
        _say(line)
    for table in result.tables:
        _show(table)
    if result.since:
        _print_episodes(result)
    else:
        _print_day(result)
    for line in (*(f"{x.question} {x.why}" for x in result.absent), result.verdict):
        _say(line)
    if result.record and result.record["parts"]:
        _show(record_table(result.record), wrap_after=14)
    for note in (*result.notes, CAVEAT):
        _say(note)


def _print_episodes(result: "Brief") -> None:
    from swm_jax.analyst.brief.result import verdict_on

    for title, episodes in result.stories.items():
        _say(title)
        for episode in episodes:
            _say(f"{episode.day:%a %Y-%m-%d}", 2)
            for x in episode.movers:
                _say(f"{x.change:+.3f} to {x.price:.3f}  {x.question}", 4)
            _say(verdict_on(episode), 4)
            for story in episode.news[:1]:
                _print_story(story)
        print()
    if not result.episodes:
        _say("No market had a large day.")


def _print_day(result: "Brief") -> None:
    from swm_jax.analyst.brief.result import MOST_LIKELY, OTHERS

    for title, markets in result.sections.items():
        if told := [x for x in markets if title != OTHERS or x.status == "explained"]:
            _say(title)
            for market in told:
                _print_move(market, result.when(market))
            print()
    _print_markets(result)
    if result.may_move:
        _say("What may move next")
    for market in result.may_move[:MOST_LIKELY]:
        span = market.tomorrow and market.tomorrow.span
        _say(
            f"{market.question} From {market.latest_price:.3f}: {span}.",
            2,
        )
        for story in market.coming[:1]:
            _print_story(story)
    print()


def _print_move(market: "MarketBrief", when: str) -> None:
    from swm_jax.analyst.brief.result import verdict_on

    _say(f"{market.question} {market.change or 0:+.3f} to {market.price:.3f}. {when}", 2)
    _say(verdict_on(market), 4)
    for story in market.news:
        _print_story(story)
    if market.large_since:
        _say(f"Since that close, it has gone to {market.latest_price:.3f}.", 4)
        for story in market.coming:
            _print_story(story)


def _print_markets(result: "Brief") -> None:
    from swm_jax.analyst.brief.result import span_of

    def row(market: "MarketBrief") -> dict[str, object]:
        move = {"Price": market.price, "Change": market.change}
        if any(each.latest_price != each.price for each in result.markets):
            move["Latest"] = market.latest_price
        days = {"Tomorrow": market.tomorrow, "In a week": market.week}
        ahead = {name: x and span_of(x) for name, x in days.items()}
        return {"Market": market.question, **move, **ahead}

    title = f"All markets, with {100 * result.level:g}% ranges"
    if result.markets:
        _show(Table(title, list(map(row, result.markets)), result.due_note, {"Change": "+z.3f"}))


def _show(table: Table, wrap_after: int = 34) -> None:
    """Prints the table and its notes within 100 columns."""
    notes, table.notes = table.notes, ()
    table.show(wrap_after)
    for note in (*notes, "") if notes else ():
        _say(note)


def _print_story(story: "Story") -> None:
    from swm_jax.analyst.brief.result import published

    facts = filter(
        None, [story.source, published(story.published_at), f"weight {story.weight:.0%}"]
    )
    _say(f"{story.title} ({', '.join(facts)}) {story.reason or ''}", 6)
    if story.url:
        print(" " * 8 + plain(story.url))


def _say(text: str, indent: int = 0) -> None:
    first, later = " " * indent, " " * (indent + 2)
    print(
        textwrap.fill(
            plain(text), 100, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )
    )
