"""From records and two models to each month's skill, and the return of trading on it."""

from dataclasses import replace
from datetime import date
from typing import Any

import pandas as pd

from swm_jax.corpus.horizons import first_step, horizon_of
from swm_jax.corpus.records import Locations, file_list
from swm_jax.evaluation.backtest import MIN_PAST, skill, walk_forward
from swm_jax.evaluation.marks import task_of
from swm_jax.evaluation.memory import memory_scores
from swm_jax.evaluation.outcomes import MAX_UNPAID, is_in_doubt
from swm_jax.evaluation.trading import Terms, returns
from swm_jax.inference import predictions
from swm_jax.inference.predictor import DEFAULT_SETTINGS
from swm_jax.method.candidates import NewsPolicy, checked_policy
from swm_jax.method.intervals import figures
from swm_jax.method.mixture import DEFAULT_LEVEL, check_reading
from swm_jax.method.sampling import Sampling, draw
from swm_jax.method.types import Transition
from swm_jax.models.calibration.cases import Case
from swm_jax.models.loading import Named
from swm_jax.models.settings import ModelSettings
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path, check_output, json_kind, write_json
from swm_jax.support.hub import local_file
from swm_jax.support.jsonl import write_jsonl
from swm_jax.support.times import DAY, HOUR, day_of
from swm_jax.workflows.past import Past, cached_models

FORMAT_VERSION = 1
RESULT, ROWS = "backtest.json", "backtest.jsonl"


class Backtest(dict[str, Any]):
    """The content of backtest.json."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a row for each figure of each month, and of all months together."""
        wholes = self["horizons"] + [self["all"]] * (len(self["horizons"]) > 1)
        periods = [*self["months"], *(whole | {"month": "all"} for whole in wholes)]
        return pd.DataFrame(
            {"month": period["month"]} | figure | {"horizon": period.get("horizon")}
            for period in periods
            for figure in figures(period, period["intervals"])
        ).astype({"value": float, "lower": float, "upper": float})


def backtest(
    records: Locations,
    out: Location,
    world_model: Named = None,
    attributor: Named = None,
    policy: NewsPolicy | None = None,
    terms: Terms | None = None,
    level: float = DEFAULT_LEVEL,
    sample: float = 1.0,
    template: Location | None = None,
    settings: ModelSettings = DEFAULT_SETTINGS,
) -> Backtest:
    """Walks forward by month, and writes the results and their rows in the folder `out`.

    Only targets after the last day that the models may have seen are tested, and only in a
    `sample` of the events. Empty files are skipped, since a build may leave a split empty.
    """
    records, out = file_list(records), as_path(out)
    policy, terms = checked_policy(policy), terms or Terms()
    check_reading("mean", level)
    policy = replace(policy, cutoff=policy.cutoff or "last-price")
    for name, kind in ((RESULT, json_kind("a backtest", "months")), (ROWS, predictions.ROWS)):
        check_output(out / name, kind, [local_file(file) for file in records])
    # If all are empty, they are kept, so that reading the first one reports it.
    records = [file for file in records if local_file(file).stat().st_size] or records
    with cached_models(world_model, attributor, out, template, settings) as swm:
        horizon = swm.horizon or date.min

        def is_tested(transition: Transition) -> bool:
            lot = draw(policy.seed, transition.event_id)
            first = day_of(first_step(transition.t, horizon_of(transition.step)))
            return first > horizon and int.from_bytes(lot) < sample * 2**256

        past = Past(swm)
        past.read(records, is_tested)
        if not past.held_out:
            raise SwmError(
                f"No target{' in the sample' * (sample < 1)} comes after {horizon}, the last day "
                "that the models may have seen. Give later records.",
                file=records[-1],
            )
        rows, with_late_news, explained = [], 0, set()
        for transition, forecast, row in past.forecasts(policy):
            rows.append((row, Case.of(transition, forecast.mixture)))
            with_late_news += policy.cutoff == "last-price" and "late" in forecast.dropped
            explained |= {row.market_id} if getattr(transition, "ending", None) else set()
    undated = not swm.is_dated

    months = list(walk_forward(rows, past.prices_only, level))
    tested = [row for *_, some in months for row in some]
    if not tested:
        raise SwmError(
            f"No month has {MIN_PAST} transitions before it to calibrate on. Add earlier records, "
            "such as the training file, or later ones.",
            file=records[0],
        )
    sampling = past.sampling.result()
    reasons = _why_no_returns(policy, sampling, with_late_news, undated)
    if any((row.days or 1) > 1 for row in tested):
        reasons.append(
            "Some targets are several days ahead. A market that ended meanwhile with no known "
            "payout has no record, so its losses would be left out. Build with --horizon 1."
        )
    unpaid = _unpaid(tested, explained)
    # Among selected days, any market may seem to end early.
    if unpaid > MAX_UNPAID * len(tested) and not sampling.why_selected():
        reasons.append(
            f"{unpaid:,} markets end early with no payout, so their last trades cannot be settled, "
            "and the scores lack those moves too. Collect the markets again or import their "
            "outcomes, and build again."
        )
    keys = {(row.market_id, row.t) for row in tested}
    memory = memory_scores(row for row, _ in rows if (row.market_id, row.t) in keys)
    if memory and memory["explained_without_reading"]:
        reasons.append("The model may remember these days. Test it on days after its release.")
    result = {
        "format_version": FORMAT_VERSION,
        "news_cutoff": policy.cutoff,
        "model_date": tested[0].model_date,
        "task": task_of(tested),
        "sampling": sampling.model_dump(),
        "prices_only": len(past.prices_only),
        "too_early": len(rows) - len(tested),
        "missing": past.missing,
        "unpaid": unpaid,
        "invented": any(row.invented for row in tested),
        "memory": memory,
        "months": [
            {"month": month, "horizon": some[0].days, **skill(some)}
            | {"layers": fitted.model_dump(include={"mean", "median"})}
            for month, fitted, some in months
        ],
        "horizons": [
            {"horizon": days, **skill([row for row in tested if row.days == days])}
            for days in dict.fromkeys(row.days for row in tested)
        ],
        "all": skill(tested),
        "terms": terms.model_dump(),
        "returns": None if reasons else returns(tested, terms),
        "why_no_returns": reasons,
    }
    write_jsonl(out / ROWS, tested)
    write_json(out / RESULT, result)
    return Backtest(result)


def _unpaid(rows: list[predictions.Prediction], explained: set[str]) -> int:
    """Counts the markets whose records stop early and in doubt, with no `ending` to say why."""
    last = {row.market_id: row for row in sorted(rows, key=lambda row: row.t)}
    end = max(row.t for row in rows) - DAY - 6 * HOUR  # The exchanges close at different hours.
    ended = (row for market, row in last.items() if row.t < end and market not in explained)
    return sum(is_in_doubt(row.true_price) for row in ended)


def _why_no_returns(
    policy: NewsPolicy, sampling: Sampling, with_late_news: int, undated: bool
) -> list[str]:
    """Returns each reason why a trader could not have earned these forecasts' returns.

    `with_late_news` counts the transitions that list news from after their last price.
    """
    reasons = []
    if policy.cutoff != "last-price":
        reasons.append(
            "The forecasts read news from after the price that a trade would enter at. "
            "Give --news-cutoff last-price."
        )
    if with_late_news:
        reasons.append(
            f"{with_late_news:,} transitions list news from after their last price. It was not "
            "read, but it affected which earlier news was listed. Build with --news-cutoff "
            "last-price."
        )
    if undated:
        reasons.append(
            "A model's date is unknown, so it may have seen these very days. Give --released for "
            "its backbone. A folder also needs a swm.json with its last_training_date."
        )
    if why := sampling.why_selected():
        reasons.append(
            f"The transitions may have been selected on their move, unlike a trader's: {why}. "
            "Use records from `swm build --days every`."
        )
    return reasons
