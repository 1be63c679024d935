"""The subcommands that ask the models: forecast and explain."""

from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from swm_jax.interfaces.cli import what_if_tables
from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import (
    AsJson,
    CalibrationFile,
    Level,
    MaxEffects,
    MaxNews,
    ModelsCutoff,
    Point,
    Seed,
    day_option,
    print_json,
)
from swm_jax.support.errors import SwmError


@with_model_flags()
def forecast(
    flags: ModelFlags,
    records: Annotated[str, Argument(help="A file of records, or its hf:// address.")],
    out: Annotated[Path, Option(help="The file of prediction rows to write.")],
    posterior: Annotated[
        bool, Option("--posterior", help="Weigh news by the records' scores, which is hindsight.")
    ] = False,
    calibration: CalibrationFile = None,
    point: Point = "mean",
    level: Level = 0.9,
    news_cutoff: ModelsCutoff = None,
    max_news: MaxNews = 0,
    max_effects: MaxEffects = 0,
    seed: Seed = 0,
) -> None:
    """Forecast each record's next price, with its range and every item's weight and effect.

    Example: swm forecast test.jsonl --world-model runs/wm_small/model --attributor
    runs/attributor_small/model --out predictions.jsonl
    """
    if posterior and flags.attributor:
        raise SwmError("Give either --attributor MODEL or --posterior, to say how news is weighed.")
    from swm_jax.inference.forecast_file import forecast_file
    from swm_jax.method.candidates import NewsPolicy

    policy = NewsPolicy(news_cutoff, max_news, seed, max_effects)
    reading: dict[str, Any] = {"point": point, "level": level}
    reading |= {"calibration": calibration, "posterior": posterior, "settings": flags.settings}
    rows = forecast_file(records, out, *flags.named, policy, flags.template, **reading)
    print(f"Prediction rows written to {out}: {rows}.")


@with_model_flags("memory_control")
def explain(
    flags: ModelFlags,
    market: Annotated[str, Option(help="A market's id, or words from its question.")],
    day: Annotated[date, day_option("The day of the price that ended the move, in UTC.")],
    records: Annotated[
        list[str] | None, Argument(help="Files of records, or give --corpus.")
    ] = None,
    corpus: Annotated[Path | None, Option(metavar="FILE", help="A corpus to look in.")] = None,
    news_cutoff: ModelsCutoff = None,
    max_news: MaxNews = 0,
    as_json: AsJson = False,
) -> None:
    """Rank the news behind one market's move on a past day, or say that nothing explains it.

    Example: swm explain test.jsonl --market "Kelthorn bridge" --day 2025-09-01 --world-model
    runs/wm_small/model --attributor runs/attributor_small/model
    """
    if not (records or corpus):
        raise SwmError("Give files of records or --corpus FILE, to say where the market is.")
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.method.candidates import NewsPolicy

    with open_markets(records or (), corpus) as markets:
        found = markets.find_moved(market, day)
        markets.transition(found, day)  # This refuses a wrong day before the models load.
        swm = flags.load()
        policy = swm.own_policy(NewsPolicy(news_cutoff, max_news))
        transition = markets.transition(found, day, policy.news_cutoff)
    swm.quiet = not as_json
    explanation = swm.explain(transition, policy)
    if as_json:
        print_json(asdict(explanation))
    else:
        what_if_tables.print_explanation(explanation)
