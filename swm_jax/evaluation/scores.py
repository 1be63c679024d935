"""Scores for one file of prediction rows, each beside rules that read nothing."""

import logging
from typing import Any, NamedTuple

import numpy as np

from swm_jax import metrics
from swm_jax.errors import Location, SwmError, located
from swm_jax.records.jsonl import read_jsonl
from swm_jax.records.predictions import POSTERIOR_METHOD, Prediction
from swm_jax.records.types import NewsItem

log = logging.getLogger(__name__)


class _Attribution(NamedTuple):
    """One transition's outcomes: its items, then null."""

    posterior: np.ndarray
    weights: np.ndarray
    published: np.ndarray  # Items only.
    attributed: bool  # Whether any item that was weighed has a score above 0.


def evaluate(file: Location) -> dict[str, Any]:
    lines: dict[tuple[str, float], int] = {}
    method = None
    changes, attributions = [], []
    for line, row in read_jsonl(file, Prediction):
        method = method or row.method
        with located(file, line):
            if row.method != method:
                raise SwmError(f"Earlier rows are from {method}. Give each method its own file.")
            if (first := lines.setdefault((row.market_id, row.t), line)) != line:
                raise SwmError(f"Line {first} has the same market_id and t. Keep one of the two.")
            if row.true_delta is not None:
                changes.append((row.pred_delta, row.true_delta, bool(row.attributed)))
                attributions.append(_attribution(row))
    if not changes:
        raise SwmError(
            "No row has a true_delta to score against. Forecast records that have target prices.",
            file=file,
        )
    if unscored := len(lines) - len(changes):
        log.warning("%s: rows left unscored: %d with no target price.", file, unscored)

    predicted, true, attributed = map(np.array, zip(*changes, strict=True))
    return {
        "file": str(file),
        "method": method,
        **_by_subset(predicted, true, attributed),
        "unscored": unscored,
        "persistence": _by_subset(np.zeros_like(true), true, attributed),
        "attribution": _attribution_scores([a for a in attributions if a]),
    }


def _by_subset(predicted: np.ndarray, true: np.ndarray, attributed: np.ndarray) -> dict[str, Any]:
    return {
        "all": _forecast_scores(predicted, true),
        "attributed": _forecast_scores(predicted[attributed], true[attributed]),
    }


def _forecast_scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    return {
        "n": len(true),
        "mase": metrics.mase(predicted, true),
        "mae": metrics.mae(predicted, true),
        "da": metrics.direction_accuracy(predicted, true),
        "corr": metrics.correlation(predicted, true),
    }


def _attribution(row: Prediction) -> _Attribution | None:
    """None unless the row has both an attributor's weights and the posterior to judge them by."""
    posterior = np.array([item.posterior for item in row.news], float)
    weights = np.array([*(item.weight for item in row.news), row.null_weight], float)
    if row.method == POSTERIOR_METHOD or not row.news or np.isnan([*posterior, *weights]).any():
        return None
    published = [NewsItem(published_at=item.published_at).published or 0 for item in row.news]
    return _Attribution(
        np.append(posterior, max(0, 1 - posterior.sum())),
        weights,
        np.array(published),
        any(item.score for item in row.news),
    )


def _attribution_scores(rows: list[_Attribution]) -> dict[str, Any] | None:
    if not rows:
        return None
    attributed = [row for row in rows if row.attributed]
    # No constant has a lower mean KL on these rows than their own mean null weight.
    null = float(np.mean([row.posterior[-1] for row in rows]))

    def constant(items: int) -> np.ndarray:
        return np.append(np.full(items, (1 - null) / items), null)

    def kl(weights: list[np.ndarray]) -> dict[str, float]:
        values = list(map(metrics.kl_divergence, [row.posterior for row in rows], weights))
        return {"mean_kl": float(np.mean(values)), "median_kl": float(np.median(values))}

    def recall(rankings: list[np.ndarray]) -> dict[str, float | None]:
        pairs = zip(attributed, rankings, strict=True)
        hits = [metrics.recall_at(3, row.posterior[:-1], ranking) for row, ranking in pairs]
        return {"recall_at_3": float(np.mean(hits)) if hits else None}

    return {
        "n": len(rows),
        "n_attributed": len(attributed),
        **kl([row.weights for row in rows]),
        **recall([row.weights[:-1] for row in attributed]),
        "constant_null": {
            "null_weight": null,
            **kl([constant(len(row.published)) for row in rows]),
            **recall([np.zeros_like(row.published) for row in attributed]),
        },
        "newest_first": recall([row.published for row in attributed]),
    }
