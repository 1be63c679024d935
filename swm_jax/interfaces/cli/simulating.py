"""`swm simulate`: what headlines or scenarios would do, to a typed market or across a corpus."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from swm_jax.interfaces.cli import what_if_tables as tables
from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import (
    AsJson,
    CalibrationFile,
    Level,
    Point,
    day_option,
    print_json,
)
from swm_jax.support.errors import SwmError, located

if TYPE_CHECKING:
    from swm_jax.analyst.across import Impacts
    from swm_jax.method.simulations import Rollout, Scenarios
    from swm_jax.method.types import State

log = logging.getLogger(__name__)


@with_model_flags("memory_control")
def simulate(
    flags: ModelFlags,
    question: Annotated[str | None, Option(help="The market's question.")] = None,
    prices: Annotated[str | None, Option(help="Daily prices, oldest first: 0.41,0.44")] = None,
    news: Annotated[
        list[str] | None, Option(help="A hypothetical headline. Repeat it to compare.")
    ] = None,
    scenarios: Annotated[
        str | None, Option(metavar="FILE", help="Timelines of several days, in YAML or JSON.")
    ] = None,
    rules: Annotated[str, Option(help="How the market resolves.")] = "",
    corpus: Annotated[
        Path | None,
        Option(metavar="FILE", help="Ask about the markets in this corpus that the news bears on."),
    ] = None,
    market: Annotated[
        list[str] | None,
        Option(
            help="The address of a Polymarket or Kalshi page, or in a corpus, a market's id or "
            "words from its question. Repeatable."
        ),
    ] = None,
    event: Annotated[
        str | None, Option(metavar="ID", help="Keep to the markets of this event.")
    ] = None,
    date: Annotated[
        date | None,
        day_option("The last price's day, in UTC. By default today, or a market's latest price."),
    ] = None,
    days: Annotated[
        int | None, Option(min=1, max=60, help="Follow the price and its range for so many days.")
    ] = None,
    figure: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also draw the paths, as .png, .svg, .pdf or .html."),
    ] = None,
    exchange_url: Annotated[
        str | None, Option(metavar="URL", help="Use this address in place of the exchange's own.")
    ] = None,
    calibration: CalibrationFile = None,
    point: Point = "mean",
    level: Level = 0.9,
    as_json: AsJson = False,
) -> None:
    """Show what each hypothetical headline, or each timeline of them, would do to prices.

    Type a market with --question and --prices, give its address as --market, or give a
    --corpus to find the markets in.

    Example: swm simulate --question "Jerome Powell out as Fed Chair by May 14?" --prices 0.027
    --news "Powell says he will serve out his full term"

    Example: swm simulate --corpus corpus.db --news "Powell resigns" --days 7 --figure fed.png
    """
    from swm_jax.analyst import across
    from swm_jax.analyst.scenarios import read_timelines, timelines_of
    from swm_jax.method.forecast import check_reading
    from swm_jax.support.progress import progress

    if bool(news) == bool(scenarios):
        raise SwmError("Give either --news TEXT or --scenarios FILE, to say what happens.")
    check_reading(point, level)
    reading: dict[str, Any] = {"point": point, "level": level}
    if figure:
        from swm_jax.analyst.figure import check_figure, write_figure

        check_figure(figure)
    if corpus or market or event:
        if question or prices or rules:
            raise SwmError(
                "Give --corpus or --market in place of --question, --prices and --rules."
            )
        timelines, length = read_timelines(scenarios) if scenarios else timelines_of(news, None, 1)
        source, market = _located(corpus, market or [], exchange_url)
        choice = across.choose(source, timelines, market, event, date)
        swm = flags.load(calibration)
        swm.quiet = not as_json  # A table has the notes at its foot.
        result = swm.impacts(choice, timelines, days or length, bool(news), **reading)
        _print_impacts(result, bool(market), as_json)
        impacts = result.impacts
    else:
        markets = _typed(_state(question, prices, rules, date, bool(news)), news, scenarios, days)
        swm = flags.load(calibration)
        swm.quiet = not as_json
        with progress("Simulating days", max(each.length for each in markets)) as advance:
            rollouts = swm.roll_out_many(markets, advance, **reading)
        _print_rollouts(rollouts, bool(news), as_json)
        impacts = across.impacts_in(rollouts, bool(news))
    if figure and not flags.dry_run:
        write_figure(figure, impacts)


def _located(corpus: Path | None, markets: list[str], url: str | None) -> tuple[Any, list[str]]:
    """Fetches the markets that are given as addresses. An event's address names no one market."""
    from swm_jax.corpus.sources.service import Connection
    from swm_jax.corpus.sources.watched import fetch_addresses
    from swm_jax.corpus.watchlist import is_address

    if markets and all(map(is_address, markets)):
        fetched = fetch_addresses(markets, Connection(url, retries=2))
        ids = [each.market_id for each in fetched.markets()]
        if len(ids) > len(markets):
            return fetched, []
        for closed in (each for each in fetched.markets() if each.closed_at):
            log.warning("Market %s has closed, so no news can move it now.", closed.market_id)
        return fetched, ids
    if not corpus:
        raise SwmError(
            "Give the address of a Polymarket or Kalshi page as --market, or add --corpus FILE."
        )
    return corpus, markets


def _state(
    question: str | None, prices: str | None, rules: str, day: date | None, needed: bool
) -> "State | None":
    from pydantic import TypeAdapter

    from swm_jax.analyst.pasted import Prices, read_pasted
    from swm_jax.method.types import State

    if not (needed or question or prices or rules or day):
        return None  # The file of scenarios lists the markets.
    if question is None or prices is None:
        raise SwmError("Give both --question and --prices, or --corpus, to say which market it is.")
    try:
        pasted, last = read_pasted(prices)
        with located():
            numbers = TypeAdapter(Prices).validate_python(pasted)
    except (SwmError, ValueError) as error:
        raise SwmError(getattr(error, "message", str(error)), field="--prices") from None
    return State.daily(question, numbers, rules=rules, day=last or day)


def _typed(
    state: "State | None", news: list[str] | None, file: str | None, days: int | None
) -> list["Scenarios"]:
    from swm_jax.analyst.scenarios import each_alone, read_scenarios

    if state and not file:
        return [each_alone(state, news, days or 1)]
    return [replace(each, days=days or each.days) for each in read_scenarios(file or "", state)]


def _print_rollouts(rollouts: Sequence["Rollout"], are_headlines: bool, as_json: bool) -> None:
    from swm_jax.method.simulations import as_what_if

    if not are_headlines:
        if as_json:
            return print_json([rollout.as_json() for rollout in rollouts])
        tables.print_rollouts(rollouts)
    for rollout in rollouts if are_headlines else ():
        quiet, *what_ifs = map(as_what_if, rollout.paths.values())
        if as_json:
            return print_json([what_if.as_json() for what_if in what_ifs])
        tables.print_simulations(rollout.state, what_ifs, quiet)
    tables.print_notes(rollouts)


def _print_impacts(result: "Impacts", are_named: bool, as_json: bool) -> None:
    if as_json:
        print_json(result.as_json())
    elif are_named:
        _print_rollouts(result.rollouts(), result.are_headlines, as_json)
    else:
        tables.print_impacts(result)
        tables.print_notes([result])
