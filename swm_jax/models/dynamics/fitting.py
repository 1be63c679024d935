"""Fits the dynamics on daily prices, with the pinball loss.

Each network leaves out a share of the events. Its errors on those give the conformal correction,
and a forecast uses the mean of all the networks.

Axes: N states, W prices in a window, E networks, K fitted levels, B states in a batch.
"""

from datetime import date
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from swm_jax.corpus.horizons import MAX_HORIZON
from swm_jax.corpus.outcomes import Outcomes
from swm_jax.method.metrics import interval_score
from swm_jax.method.sampling import WINDOW
from swm_jax.models.dynamics import fitted
from swm_jax.models.dynamics.features import features, is_central, ticks, volatility
from swm_jax.models.dynamics.fitted import HORIZONS, LEVELS, FittedDynamics, network_quantiles
from swm_jax.models.dynamics.plain import plain_quantile
from swm_jax.support.progress import tracked
from swm_jax.support.times import DAY

NETWORKS, WIDTHS = 4, (32, 32)
BATCH, STEPS_IN_A_ROUND, ROUNDS = 512, 200, 15
PASSES = 20  # A small corpus takes fewer rounds, so that it sees each state about this often.
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.3
HALF_LIFE = 180 * DAY  # Markets change, so a state that is this much older is drawn half as often.
SHORTENED = 0.1  # This share of the histories is cut short, as a young or a typed market's is.
LEAST_ERRORS = 50  # A correction rests on at least this many errors.
# The daily chance that a market settles. It is not fitted, because markets end in crowds, such as
# on an election's day, and a corpus holds too few of those. This one is about Polymarket's rate for
# undecided markets before November 2025.
SETTLING = 0.0021


def fit_dynamics(past: Outcomes, last_day: date, seed: int = 0) -> FittedDynamics:
    rng = np.random.default_rng(seed)
    folds = _folds(past, rng)
    layers = _trained(past, folds, rng)
    corrections, held_out = np.zeros((2, len(HORIZONS), len(LEVELS))), []
    for h, days in enumerate(HORIZONS):
        known = np.isfinite(past.later[:, days - 1])
        windows, true = past.windows[known], past.later[known, days - 1]
        if len(true) < LEAST_ERRORS:
            corrections[:, h] = corrections[:, h - 1]
            continue
        price, inputs = windows[:, -1], features(windows, np.full(len(true), days))
        raw = network_quantiles(layers, inputs, price)[folds[known], np.arange(len(true))]
        # A quantile is rounded to a tick, so it counts as right anywhere within half of one.
        errors = [
            (true[:, None] - raw + x * ticks(windows)) / fitted.spread(raw) for x in (-0.5, 0.5)
        ]
        central = is_central(price)
        for group, own in enumerate((~central, central)):
            own = own | (own.sum() < LEAST_ERRORS)
            corrections[group, h] = np.clip(0, *(_conformal(each[own]) for each in errors))
        corrected = raw + corrections[central.astype(int), h] * fitted.spread(raw)
        held_out.append(_scores(np.sort(corrected).clip(0, 1), windows, true, days))
    return FittedDynamics(
        last_day=last_day,
        markets=len(set(past.markets)),
        days=len(past.windows),
        held_out=held_out,
        layers=[layer.round(5).tolist() for layer in layers],
        corrections=corrections.round(5).tolist(),
        settling=SETTLING,
    )


def _folds(past: Outcomes, rng: np.random.Generator) -> np.ndarray:
    """Deals out whole events, or if there are few of them, stretches of time. [N]"""
    names, events = np.unique(past.events, return_inverse=True)
    if len(names) >= 3 * NETWORKS:
        return rng.permutation(len(names))[events] % NETWORKS
    return np.argsort(np.argsort(past.times, kind="stable")) * NETWORKS // len(past.times)


def _trained(past: Outcomes, folds: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    sizes = [features(past.windows[:1], np.ones(1)).shape[1], *WIDTHS, len(LEVELS)]
    layers: Any = [rng.normal(0, 0.5 * a**-0.5, (NETWORKS, a + 1, b)) for a, b in pairwise(sizes)]
    rounds = int(np.clip(PASSES * len(folds) / (BATCH * STEPS_IN_A_ROUND), 2, ROUNDS))
    rate = optax.cosine_decay_schedule(LEARNING_RATE, rounds * STEPS_IN_A_ROUND)
    optimizer = optax.adamw(rate, weight_decay=WEIGHT_DECAY)

    def loss(layers: Any, inputs: Any, price: Any, true: Any, weights: Any) -> jax.Array:
        errors = true[:, None] - network_quantiles(layers, inputs, price, jnp)
        return (weights.T * jnp.maximum(LEVELS * errors, (LEVELS - 1) * errors).sum(-1)).mean()

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        updates, moments = optimizer.update(jax.grad(loss)(state[0], *batch), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    run = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches)[0])
    state = layers, optimizer.init(layers)
    for _ in tracked("Fitting the dynamics", range(rounds)):
        state = run(state, _batches(past, folds, rng))
    return [np.array(layer, float) for layer in state[0]]


def _batches(past: Outcomes, folds: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Draws a round's states, each with one horizon. Short horizons are drawn more often."""
    count = STEPS_IN_A_ROUND * BATCH
    recency = 0.5 ** ((past.times.max() - past.times) / HALF_LIFE)
    rows = rng.choice(len(folds), count, p=recency / recency.sum())
    days = np.exp(rng.uniform(0, np.log(MAX_HORIZON + 1), count)).astype(int)
    windows, true = past.windows[rows], past.later[rows, days - 1]
    cut = rng.integers(WINDOW, size=count) * (rng.random(count) < SHORTENED)
    windows[np.arange(WINDOW) < cut[:, None]] = np.nan
    # Half are seen from the side of No. High prices are rare, and would learn a drift from a few.
    mirrored = rng.random(count) < 0.5
    windows[mirrored], true[mirrored] = 1 - windows[mirrored], 1 - true[mirrored]
    price = windows[:, -1]
    # Without this, the large moves of long horizons and central prices would drown all others.
    size = np.sqrt(days * (0.01 + price * (1 - price)))
    weights = (np.isfinite(true) / size)[:, None] * (folds[rows, None] != np.arange(NETWORKS))
    arrays = features(windows, days), price, np.nan_to_num(true), weights
    return [x.reshape(STEPS_IN_A_ROUND, BATCH, *x.shape[1:]).astype(np.float32) for x in arrays]


def _conformal(errors: np.ndarray) -> np.ndarray:
    """Returns each level's error at its conformal rank, which rounds outward. [N, K] -> [K]"""
    ranks = (len(errors) + 1) * LEVELS
    ranks = np.where(LEVELS < 0.5, np.floor(ranks), np.ceil(ranks)).clip(1, len(errors))
    return np.sort(errors, axis=0)[ranks.astype(int) - 1, np.arange(len(LEVELS))]


def _scores(
    quantiles: np.ndarray, windows: np.ndarray, true: np.ndarray, days: int
) -> dict[str, float]:
    ends = (0.05, 0.95)
    quantiles = fitted.with_payouts(quantiles, LEVELS, windows[:, -1:], SETTLING * days)
    lower, upper = quantiles[:, np.isin(LEVELS, ends)].T
    low, high = (plain_quantile(windows[:, -1], volatility(windows), days, end) for end in ends)
    return {
        "horizon": days,
        "n": len(true),
        "interval_score": interval_score(lower, upper, true, 0.9).mean(),
        "plain_interval_score": interval_score(low, high, true, 0.9).mean(),
    }
