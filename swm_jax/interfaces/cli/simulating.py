"""`swm simulate`: what headlines or scenarios would do, to a typed market or across a corpus."""

import logging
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
    Positions,
    day_option,
    print_json,
)
from swm_jax.support.errors import SwmError, located

if TYPE_CHECKING:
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
    suppose: Annotated[
        list[str] | None,
        Option(metavar="MARKET=yes|no|PRICE", help="Pin a corpus's market at a price. Repeatable."),
    ] = None,
    positions: Positions = None,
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

    Example: swm simulate --corpus corpus.db --suppose "Powell out=yes" --positions positions.csv
    """
    from swm_jax.analyst import across
    from swm_jax.analyst.paths import follow
    from swm_jax.analyst.scenarios import NewsPlan, headlines_in, read_plan, read_scenarios, typed
    from swm_jax.inference.predictor import NoReader, Predictor
    from swm_jax.method.mixture import check_reading
    from swm_jax.support.progress import progress

    if (news and scenarios) or not (news or scenarios or suppose):
        raise SwmError(
            "Give either --news TEXT or --scenarios FILE, to say what happens, or --suppose."
        )
    if (suppose or positions) and not (corpus or market):
        raise SwmError(
            "--suppose and --positions are about a corpus's markets. Give --corpus FILE."
        )
    check_reading(point, level)
    if figure:
        from swm_jax.analyst.figure import check_figure, write_figure

        check_figure(figure)
    if corpus or market or event:
        if question or prices or rules:
            raise SwmError(
                "Give --corpus or --market in place of --question, --prices and --rules."
            )
        plan = (
            read_plan(scenarios).supposing(suppose)
            if scenarios
            else NewsPlan.either(news or (), None, 1, suppose)
        )
        source: Any = corpus
        market = market or []
        if not (corpus and (suppose or positions)):  # Those are about the corpus's markets.
            source, market = _located(corpus, market, exchange_url)
        plan = plan._replace(days=days or plan.days)
        asked = across.choose(source, plan, market, event, date, positions)
    else:
        state = _state(question, prices, rules, date, bool(news))
        markets = (
            [(state, NewsPlan.of(news, {}, 1))]
            if state and news
            else read_scenarios(scenarios or "", state)
        )
        asked = typed(*((x, plan._replace(days=days or plan.days)) for x, plan in markets))
    if calibration or any(flags.named) or any(headlines_in(x.timeline) for x in asked.scenarios):
        swm: Predictor = flags.load(calibration)
    else:
        swm = Predictor(NoReader(), NoReader())
    swm.quiet = not as_json  # A table has the notes at its foot.
    with progress("Simulating days", max(asked.days.values())) as advance:
        result = follow(swm, asked, advance, point, level)
    if as_json:
        print_json(result.as_json())
    else:
        tables.print_what_if(result, by_market=bool(asked.named or not result.impacts[0].keys))
    if figure and not flags.dry_run:
        write_figure(figure, result.impacts)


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
