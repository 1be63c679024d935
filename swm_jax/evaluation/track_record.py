"""The scores of a ledger. Only its forward rows are evidence that no memory can have spoiled."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from swm_jax.corpus.closes import LAST_SILENCE, NEAR, close_day
from swm_jax.corpus.store import Corpus
from swm_jax.evaluation import uncertainty
from swm_jax.evaluation.outcomes import (
    MAX_UNPAID,
    is_in_doubt,
    outcomes_of,
    with_outcomes,
)
from swm_jax.evaluation.rows import bootstrap_of
from swm_jax.inference.ledger import FORECASTER
from swm_jax.method.intervals import MIN_EVENTS, Estimate, as_json, figures
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY

KINDS = {
    "forward": "Issued before its target, from news no later than its price",
    "nowcast": "Issued before its target, from news that the market had already traded on",
    "replayed": "Made afterwards with --now, so a model may have known the outcome",
    "replayed nowcast": "Made afterwards, and from news that is later than its price",
    "late": "Issued at or after its target, or after its market closed",
}
# A record says nothing until it has this many forecasts, over this many days.
MIN_ROWS, MIN_DAYS = 30, 10


class TrackRecord(dict[str, Any]):
    """The scores of a ledger, as `swm evaluate --json` prints them."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a row for each figure of each kind of row, model and horizon."""
        keys = ["kind", "model", "model_id", "method", "ranges", "level", "horizon"]
        rows = [
            {key: part[key] for key in keys} | figure
            for part in self["parts"]
            for figure in figures(part)
            + (figures(part["uncertainty"], uncertainty.TITLES) if part["uncertainty"] else [])
        ]
        return pd.DataFrame(rows, columns=[*keys, "metric", "n", "value", "lower", "upper"])


def track_record(
    rows: pd.DataFrame,
    corpus: Corpus | None,
    now: float = math.inf,
    interrupt: Advance = no_progress,
) -> TrackRecord:
    """Scores the rows that `read_ledger` gives, by what the corpus knew at `now`."""
    rows = _as_it_turned_out(rows, outcomes_of(rows, corpus, now, interrupt))
    # A market's prices may simply stop. Once the others' have gone on, its outcome will not come.
    is_overdue = rows["t"] + LAST_SILENCE < min(now, corpus.latest_price() if corpus else 0)
    rows = rows.assign(is_lost=rows["is_lost"] | (is_overdue & rows["true_delta"].isna()))
    rows = rows.assign(kind=_kinds(rows), horizon=rows["days"].fillna(1).astype(int))
    names = ["kind", *FORECASTER, "horizon"]
    keys = rows[[*names, "market_id"]].fillna({"level": 0})
    # A later price can turn a nowcast into a second forward row. Only the first one counts.
    repeated = (
        keys.assign(close=rows["t"].astype("category").map(close_day)).duplicated().to_numpy()
    )
    is_scored = ~repeated & rows[["true_delta", "pred_delta"]].notna().all(axis=1).to_numpy()
    is_unpaid, parts = ~repeated & rows["is_unpaid"].to_numpy(), []
    groups: dict[Any, Any] = keys.groupby(names, observed=True).indices
    for _, some in sorted(groups.items(), key=_in_order):
        interrupt(0)
        if len(scored := rows.take(some[is_scored[some]])):
            part = keys.iloc[some[:1]][names].to_dict("records")[0]
            part |= {"model": scored["model"].iloc[0] or "unknown"}
            parts.append(part | _scores(scored) | {"unpaid": int(is_unpaid[some].sum())})
    forward = _scores(rows[is_scored & (rows["kind"] == "forward")])
    return TrackRecord(
        task="forecast",
        all=forward,
        uncertainty=forward["uncertainty"],
        parts=parts,
        unscored=int(rows["true_delta"].isna().sum()),
        never_priced=int(rows["is_lost"].sum()),
        repeated=int(repeated.sum()),
        verdict=_verdict([part for part in parts if part["kind"] == "forward"]),
    )


def _as_it_turned_out(rows: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """Adds the outcomes, and measures each row from the latest price before it was issued.

    The row's own corpus may have been behind. A move that the market had already made would
    otherwise count as foreseen.
    """
    rows = with_outcomes(rows, found)
    is_behind = (found["latest_at"] > rows["priced_at"]) & rows["before_price"].notna()
    gap = (found["latest_price"] - rows["before_price"]).where(is_behind, 0)
    is_missing, has_ended = rows["true_delta"].isna(), found["pays_from"] <= rows["t"]
    return rows.assign(
        before_price=rows["before_price"].mask(is_behind, found["latest_price"]),
        priced_at=rows["priced_at"].mask(is_behind, found["latest_at"]),
        pred_delta=rows["pred_delta"] - gap,
        true_delta=rows["true_delta"] - gap,
        is_late=rows["issued_at"] >= np.fmin(rows["t"], found["ended_at"]),
        is_lost=is_missing & (has_ended | (found["priced_until"] > rows["t"] + NEAR)),
        is_unpaid=is_missing & has_ended & is_in_doubt(rows["before_price"]),
    )


def _kinds(rows: pd.DataFrame) -> "pd.Categorical[str]":
    news = rows["newest_news"]
    is_nowcast = (news > rows["priced_at"]) | (news.isna() & (rows["task"] == "nowcast"))
    tests = {
        "replayed nowcast": rows["replayed"] & is_nowcast,
        "replayed": rows["replayed"],
        "late": rows["is_late"],
        "nowcast": is_nowcast,
    }
    codes = np.select([*tests.values()], [[*KINDS].index(kind) for kind in tests], 0)
    return pd.Categorical.from_codes(codes, pd.Index(KINDS))


def _in_order(group: tuple[Any, np.ndarray]) -> tuple[Any, ...]:
    kind, *others = group[0]
    return [*KINDS].index(kind), *others


def _scores(rows: pd.DataFrame) -> dict[str, Any]:
    bootstrap = bootstrap_of(rows)
    days = (rows["t"] // DAY).nunique()
    counts = {"n": len(rows), "events": bootstrap.events, "target_days": days}
    ranges = {"uncertainty": uncertainty.uncertainty_scores(rows)}
    return counts | as_json(bootstrap.estimates(rows["pred_delta"].to_numpy())) | ranges


def _verdict(forward: list[dict[Any, Any]]) -> str:
    """Judges the part that has the most forward rows."""
    part: Mapping[str, Any] = max(forward, key=lambda part: part["n"], default={"n": 0})
    if part["n"] < MIN_ROWS or part["events"] < MIN_EVENTS or part["target_days"] < MIN_DAYS:
        return (
            f"The track record is still too short to tell. It has {part['n']:,} forward forecasts "
            f"with a known outcome, and needs {MIN_ROWS}, over {MIN_DAYS} days and {MIN_EVENTS} "
            "events."
        )
    if part["unpaid"] > MAX_UNPAID * part["n"]:
        return (
            f"There is no verdict, since {part['unpaid']:,} forward forecasts are of markets that "
            "ended with no known payout, and leaving out such moves would flatter the rest. "
            "Collect those markets again, or import their outcomes."
        )
    mase, ranges = Estimate.of(part, "mase"), part["uncertainty"]
    text = (
        f"In {part['n']:,} forward forecasts of {part['horizon']} day(s) ahead, the expected price "
        f"was {mase.against(1, 'better than', 'worse than')} predicting no change."
    )
    if ranges:
        gain = Estimate.of(ranges, "interval_gain").against(0, "worse than", "better than")
        text += f" The ranges held {ranges['coverage']:.0%} of the prices, and were "
        text += f"{gain} the plain band."
    return text
