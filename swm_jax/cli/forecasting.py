"""The subcommands that ask the models: forecast, simulate and explain."""

import json
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from swm_jax.cli import forecast_tables
from swm_jax.cli.options import (
    AsJson,
    Attributor,
    CalibrationFile,
    Level,
    MaxNews,
    NeededAttributor,
    NewsCutoff,
    Seed,
    Template,
    WorldModel,
    day_option,
)
from swm_jax.errors import SwmError, located

Point = Annotated[
    Literal["mean", "median"], Option(help="The mean suits a trade, and the median suits MASE.")
]


def forecast(
    records: Annotated[str, Argument(help="JSON Lines, plain or gzipped: a path or hf://...")],
    world_model: WorldModel,
    out: Annotated[Path, Option(help="The file of prediction rows to write.")],
    attributor: Attributor = None,
    posterior: Annotated[
        bool, Option("--posterior", help="Weigh news by the records' scores, which is hindsight.")
    ] = False,
    calibration: CalibrationFile = None,
    point: Point = "mean",
    level: Level = None,
    news_cutoff: NewsCutoff = "target",
    max_news: MaxNews = 30,
    seed: Seed = 0,
    template: Template = None,
) -> None:
    """Forecast each record's next price, with every item's weight and effect.

    Example: swm forecast test.jsonl --world-model runs/wm_small/model --attributor
    runs/attributor_small/model --out predictions.jsonl
    """
    if posterior == (attributor is not None):
        raise SwmError("Give either --attributor MODEL or --posterior, to say how news is weighed.")
    reading = _reading(calibration, point, level)
    from swm_jax.inference.forecast_file import forecast_file
    from swm_jax.records.candidates import NewsPolicy

    policy = NewsPolicy(news_cutoff, max_news, seed)
    rows = forecast_file(
        records, out, world_model, attributor, policy, template, calibration=calibration, **reading
    )
    print(f"Prediction rows written to {out}: {rows}.")


def simulate(
    world_model: WorldModel,
    question: Annotated[str | None, Option(help="The market's question.")] = None,
    prices: Annotated[str | None, Option(help="Daily prices, oldest first: 0.41,0.44")] = None,
    news: Annotated[
        list[str] | None, Option(help="A hypothetical headline. Repeat it to compare.")
    ] = None,
    scenarios: Annotated[
        str | None, Option(metavar="FILE", help="Timelines of several days, in YAML or JSON.")
    ] = None,
    rules: Annotated[str, Option(help="How the market resolves.")] = "",
    date: Annotated[date | None, day_option("Of the last price. By default today, in UTC.")] = None,
    attributor: Attributor = None,
    calibration: CalibrationFile = None,
    point: Point = "mean",
    level: Level = None,
    template: Template = None,
    as_json: AsJson = False,
) -> None:
    """Show what each hypothetical headline, or each timeline of them, would do to the price.

    Example: swm simulate --world-model runs/demo/world_model/model --question "Will the Ashholt
    bridge open this year?" --prices 0.41,0.44 --news "Cracks halt all work on the Ashholt bridge"
    """
    from swm_jax.records.scenarios import read_scenarios
    from swm_jax.records.types import State

    if bool(news) == bool(scenarios):
        raise SwmError("Give either --news TEXT or --scenarios FILE, to say what happens.")
    state = None
    if news or question or prices or rules or date:
        if question is None or prices is None:
            raise SwmError("Give both --question and --prices, to say which market it is.")
        state = State.daily(question, _parse_prices(prices), rules=rules, day=date)
    markets = read_scenarios(scenarios, state) if scenarios else []
    reading = _reading(calibration, point, level)
    from swm_jax.inference.social_world_model import SocialWorldModel
    from swm_jax.progress import progress

    swm = SocialWorldModel.load(world_model, attributor, template, calibration=calibration)
    if state and news:
        simulations = swm.simulate(state, news, **reading)
        if as_json:
            _print_json([simulation.as_json() for simulation in simulations])
        else:
            (quiet,) = swm.roll_out(state, {}, **reading).paths.values()
            forecast_tables.print_simulations(state, simulations, quiet[0])
        return
    with progress("Simulating days", max(market.length for market in markets)) as advance:
        rollouts = swm.roll_out_many(markets, advance, **reading)
    if as_json:
        _print_json([rollout.as_json() for rollout in rollouts])
    else:
        forecast_tables.print_rollouts(rollouts)


def explain(
    world_model: WorldModel,
    attributor: NeededAttributor,
    market: Annotated[str, Option(help="Its id, or words from its question.")],
    day: Annotated[date, day_option("Of the price that the move ended at, in UTC.")],
    records: Annotated[
        list[str] | None, Argument(help="Files of records, or give --corpus.")
    ] = None,
    corpus: Annotated[Path | None, Option(metavar="FILE", help="A corpus to look in.")] = None,
    news_cutoff: NewsCutoff = "target",
    max_news: MaxNews = 0,
    template: Template = None,
    as_json: AsJson = False,
) -> None:
    """Rank the news behind one market's move on a past day, or say that nothing explains it.

    Example: swm explain test.jsonl --market "Kelthorn bridge" --day 2025-09-01 --world-model
    runs/wm_small/model --attributor runs/attributor_small/model
    """
    if not (records or corpus):
        raise SwmError("Give files of records or --corpus FILE, to say where the market is.")
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.records.candidates import NewsPolicy

    with open_markets(records or (), corpus) as markets:
        transition = markets.transition(markets.find(market), day, news_cutoff)
    from swm_jax.inference.social_world_model import SocialWorldModel

    swm = SocialWorldModel.load(world_model, attributor, template)
    explanation = swm.explain(transition, NewsPolicy(news_cutoff, max_news))
    if as_json:
        _print_json(asdict(explanation))
    else:
        forecast_tables.print_explanation(explanation)


def _reading(calibration: str | None, point: str, level: float | None) -> dict[str, Any]:
    if level is not None and not calibration:
        raise SwmError("Intervals need --calibration FILE, from `swm calibrate`.", field="--level")
    return {"point": point} | ({} if level is None else {"level": level})


def _print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, default=date.isoformat))


def _parse_prices(text: str) -> tuple[float, ...]:
    from pydantic import TypeAdapter

    from swm_jax.records.fields import Prices

    try:
        with located():
            return TypeAdapter(Prices).validate_python(text)
    except SwmError as error:
        raise SwmError(error.message, field="--prices") from None
