"""The subcommands that compare forecasts with what happened: evaluate, calibrate, backtest."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import (
    AsJson,
    IncludeFitted,
    MaxEffects,
    MaxNews,
    ModelsCutoff,
    NewsCutoff,
    Seed,
    day_option,
    print_json,
)
from swm_jax.support.errors import located
from swm_jax.support.tables import Table

if TYPE_CHECKING:
    from swm_jax.models.calibration.calibration import Calibration
    from swm_jax.models.dynamics.fitted import FittedDynamics


def evaluate(
    predictions: Annotated[list[str], Argument(help="Files of prediction rows, or ledgers.")],
    against: Annotated[
        str | None,
        Option(metavar="FILE", help="Compare with these prediction rows, not with persistence."),
    ] = None,
    breakdowns: Annotated[
        bool,
        Option("--breakdowns", help="Also score by file, exchange, category and size of move."),
    ] = False,
    include_fitted: IncludeFitted = False,
    corpus: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the outcomes that the rows lack from this corpus."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score forecasts against what happened, with intervals.

    The forecasts are compared with persistence, which predicts no change. A score that hindsight
    favours, and an attributor's weights, are compared with simple rules that read no news.

    Example: swm evaluate runs/demo/predictions.jsonl
    """
    from swm_jax.evaluation import scores
    from swm_jax.interfaces.cli.score_tables import (
        print_intervals,
        print_scores,
        print_track_record,
    )

    results = scores.evaluate(predictions, against, breakdowns, include_fitted, corpus)
    if as_json:
        print_json(results)
    else:
        for result in results:
            if "parts" in result:
                print_track_record(result)
            else:
                print_scores(result)
                print_intervals(result)


@with_model_flags()
def calibrate(
    flags: ModelFlags,
    out: Annotated[Path, Option(help="The JSON file to write.")],
    records: Annotated[
        list[str] | None, Argument(help="Records that the models did not train on.")
    ] = None,
    corpus: Annotated[
        Path | None,
        Option(metavar="FILE", help="Fit ranges for up to 30 days ahead on this corpus's prices."),
    ] = None,
    until: Annotated[date | None, day_option("Use only its prices from before this day.")] = None,
    drift_from: Annotated[
        list[str] | None,
        Option(
            metavar="RECORDS",
            help="More records, of which only the prices are used. The training file is "
            "allowed here.",
        ),
    ] = None,
    jumps: Annotated[
        bool,
        Option("--jumps", help="Use the given records, not the ordinary days built beside them."),
    ] = False,
    news_cutoff: ModelsCutoff = None,
    max_news: MaxNews = 0,
    max_effects: MaxEffects = 0,
    seed: Seed = 0,
) -> None:
    """Fit the corrections and intervals that `forecast` and `simulate` can then use.

    A calibration has a drift that follows from recent prices, a factor that shrinks the effect of
    the news, and the widths of the intervals. With --corpus alone, it fits only the dynamics, which
    give ranges from prices and suit any model.

    Example: swm calibrate --corpus corpus.db --out ranges.json

    Example: swm calibrate valid.jsonl --drift-from train.jsonl --world-model runs/wm_small/model
    --attributor runs/attributor_small/model --out calibration.json
    """
    from swm_jax.method.candidates import NewsPolicy
    from swm_jax.workflows.calibrate import calibrate as run

    policy = NewsPolicy(news_cutoff, max_news, seed, max_effects)
    others: Any = drift_from or (), flags.template, flags.settings, jumps
    fitted = run(records or (), out, *flags.named, policy, *others, corpus=corpus, until=until)
    if records:
        _print_calibration(fitted)
    if corpus:
        _print_dynamics(fitted.dynamics if records else fitted)
    print(f"The calibration is in {out}.")


@with_model_flags()
def backtest(
    flags: ModelFlags,
    records: Annotated[
        list[str], Argument(help="All of the files that `swm build --days every` wrote.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the results in.")] = Path(
        "runs/backtest"
    ),
    news_cutoff: NewsCutoff = "last-price",
    spread: Annotated[float, Option(help="The gap from bid to ask, as a price.")] = 0.01,
    fee: Annotated[
        float, Option(help="The share of the amount that is paid to buy, and again to sell.")
    ] = 0.01,
    threshold: Annotated[
        float, Option(help="Trade only if a contract's expected profit is above this.")
    ] = 0.0,
    level: Annotated[
        float, Option(help="The share of outcomes that the intervals should cover.")
    ] = 0.9,
    sample: Annotated[
        float, Option(min=0, max=1, help="Test this share of the events, to save time.")
    ] = 1.0,
    max_news: MaxNews = 0,
    max_effects: MaxEffects = 0,
    seed: Annotated[
        int, Option(help="The seed for --sample, for --max-news and for the random trades.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Test the models month by month, and report their skill and their returns after costs.

    Each month's forecasts are calibrated only on the months before it.

    Example: swm backtest every/train.jsonl every/valid.jsonl every/test.jsonl --world-model
    runs/wm_small/model --attributor runs/attributor_small/model
    """
    from swm_jax.evaluation.trading import Terms
    from swm_jax.method.candidates import NewsPolicy

    with located():
        terms = Terms(spread=spread, fee=fee, threshold=threshold, seed=seed)
    from swm_jax.interfaces.cli.score_tables import print_backtest
    from swm_jax.workflows.backtest import backtest as run

    policy = NewsPolicy(news_cutoff, max_news, seed, max_effects)
    result = run(
        records, out, *flags.named, policy, terms, level, sample, flags.template, flags.settings
    )
    if as_json:
        print_json(result)
    else:
        print_backtest(result)
        print(f"The results and prediction rows are in {out}.")


def _print_dynamics(dynamics: "FittedDynamics") -> None:
    rows = [
        {
            "Days ahead": int(row["horizon"]),
            "n": int(row["n"]),
            "Fitted": row["interval_score"],
            "Plain band": row["plain_interval_score"],
        }
        for row in dynamics.held_out
    ]
    notes = [
        f"They were fitted on {dynamics.days:,} days of {dynamics.markets:,} markets, up to "
        f"{dynamics.last_day}. Lower is better. If the plain band wins, leave this file out."
    ]
    formats = dict.fromkeys(["Fitted", "Plain band"], ".4f")
    Table("The score of 90% intervals on held-out prices", rows, notes, formats).show()


def _print_calibration(calibration: "Calibration") -> None:
    source = calibration.source
    assert source is not None
    rows = [
        {
            "Point": f"{point}, in {'squared' if point == 'mean' else 'absolute'} error",
            "Prices": gain.prices,
            "News": gain.news,
            "Both": gain.prices + gain.news,
            "Uncalibrated": gain.uncalibrated,
        }
        for point, gain in calibration.gains.items()
    ]
    notes = []
    for point, layer in {"mean": calibration.mean, "median": calibration.median}.items():
        gate = f", on days when the news weighs at least {1 - layer.gate:.0%}" * (layer.gate < 1)
        parts = ["a drift from prices"] if any(layer.drift) else []
        parts += [f"{layer.shrink:.0%} of the news's effect{gate}"] if layer.shrink > 0 else []
        notes.append(f"The {point} keeps {' and '.join(parts) or 'nothing, so it is persistence'}.")
    news = " and the spread of the news effects" if calibration.band.spread > 0 else ""
    notes.append(f"Intervals scale with recent volatility{news}.")
    notes.append(f"Jumps were {source.sampling.jump_share or 0:.0%} of the transitions.")
    title = f"Gain over persistence on {source.held_out:,} held-out transitions, cross-validated"
    title += ", as a nowcast" if source.news_cutoff == "target" else ", as a forecast"
    Table(title, rows, notes, dict.fromkeys(rows[0], "+z.1%")).show()
