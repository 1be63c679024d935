"""Scores a run on its validation transitions, beside rules that read no news.

Axes: N transitions, K outcomes (the news items, then the null outcome, then any padding).
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from swm_jax.method import metrics
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.text_blind import as_stored, blind_changes, blind_scores, stored_control
from swm_jax.models.qwen.batches import Example
from swm_jax.training.config import TrainConfig

Scores = dict[str, float | None]

NAMES = {
    "mase": "MASE",
    "direction": "direction",
    "corr": "correlation",
    "kl": "KL",
    "recall_at_3": "Recall@3",
}


def validation_scores(
    config: TrainConfig, examples: Sequence[Example], outputs: np.ndarray
) -> dict[str, float]:
    """Returns `valid_NAME` and `baseline_NAME` for each score that is defined. Takes [N, K].

    A world model also gets `text_blind_NAME`, and its difference from that as `minus_blind_NAME`,
    whose interval runs from `minus_blind_lower_NAME` to `minus_blind_upper_NAME`.
    """
    outputs = outputs.astype(float)
    if config.kind == "world_model":
        sides = _world_model(examples, outputs)
    else:
        sides = _attributor(examples, outputs, config.loss.temperature)
    return {f"{side}_{n}": x for side in sides for n, x in sides[side].items() if x is not None}


def describe(scores: Mapping[str, float]) -> list[str]:
    def rules(name: str) -> str:
        text = f"baseline {scores[f'baseline_{name}']:.3f}"
        if control := stored_control(scores, name):
            text += f", text-blind {control[0]:.3f}, difference {control[1].text('+z.3f')}"
        return text

    return [
        f"{label} {scores[f'valid_{name}']:.3f} ({rules(name)})"
        for name, label in NAMES.items()
        if f"valid_{name}" in scores
    ]


def better_baseline(scores: Mapping[str, float]) -> str | None:
    """Names the rule that reads no news, with the scores, if it has a lower error than the model.

    Step 0 is too easy a mark alone. An untrained attributor is far worse than a constant, and a
    model that is trained further may start anywhere.
    """
    for name, rule in {"mase": "no change", "kl": "a constant"}.items():
        ours, baseline = (scores.get(f"{side}_{name}", 0) for side in ("valid", "baseline"))
        if ours > baseline:
            return f"{rule}, with a {NAMES[name]} of {ours:.3f} against {baseline:.3f}"
    return None


def _world_model(examples: Sequence[Example], effects: np.ndarray) -> dict[str, Scores]:
    """Uses the posterior's weights. The baselines are no change and the commoner direction."""
    price, true = np.transpose([(example.price, example.delta) for example in examples])
    change = [mu[: len(e.weights)] @ e.weights for e, mu in zip(examples, effects, strict=True)]
    predicted = np.clip(price + change, 0, 1) - price
    ours = metrics.forecast_metrics(predicted, true)
    rises = metrics.forecast_metrics(np.ones_like(true), true)["da"] or 0
    weight, events = np.array([sum(e.weights) for e in examples]), [e.event for e in examples]
    blind = blind_changes(price, weight, true, events)
    return {
        "valid": {"mase": ours["mase"], "direction": ours["da"], "corr": ours["corr"]},
        "baseline": {"mase": 1.0, "direction": max(rises, 1 - rises), "corr": 0.0},
        **as_stored(blind_scores(Bootstrap(true, events), predicted, blind)),
    }


def _attributor(
    examples: Sequence[Example], logits: np.ndarray, temperature: float
) -> dict[str, Scores]:
    """The baselines are the best constant null weight for KL, and newest first for Recall@3."""
    null = np.mean([example.posterior[-1] for example in examples])
    kl, recall = [], []
    for example, row in zip(examples, logits, strict=True):
        pi, items = example.posterior, len(example.published)
        q = softmax(row[: items + 1] / temperature)
        constant = np.append(np.full(items, (1 - null) / items), null)
        kl.append([metrics.kl_divergence(pi, weights) for weights in (q, constant)])
        if example.attributed:
            rankings = q[:-1], np.array(example.published)
            recall.append([metrics.recall_at(3, pi[:-1], ranking) for ranking in rankings])
    ours, baseline = np.transpose([np.mean(kl, axis=0), np.mean(recall, axis=0)]).tolist()
    return {
        "valid": {"kl": ours[0], "recall_at_3": ours[1]},
        "baseline": {"kl": baseline[0], "recall_at_3": baseline[1]},
    }
