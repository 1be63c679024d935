"""Bootstrap intervals. Whole events are resampled, since an event's markets move together."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from swm_jax.method import metrics
from swm_jax.support.tables import with_interval

LEVEL = 0.95
RESAMPLES, _BLOCK = 2000, 100
MIN_EVENTS = 5
MAX_UNDEFINED = 0.025  # A metric that is undefined in a larger share of resamples has no interval.


class Estimate(NamedTuple):
    value: float | None
    lower: float | None = None
    upper: float | None = None

    @classmethod
    def of(cls, scores: Mapping[str, Any], name: str) -> "Estimate":
        """Reads one estimate back from what `as_json` wrote."""
        return cls(scores[name], *scores.get("intervals", {}).get(name) or ())

    def against(self, mark: float, below: str, above: str) -> str:
        """Says in words on which side of `mark` the whole interval lies, if on either."""
        if self.lower is None or self.upper is None or self.lower <= mark <= self.upper:
            return "not clearly different from"
        return f"clearly {below if self.upper < mark else above}"

    def text(self, spec: str = "z.3f") -> str:
        """Returns the value, followed by its interval if it has one."""
        return " ".join(with_interval(self, spec)).strip()


def as_json(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """Returns each value by its name, and under `intervals`, the ends of each interval or None."""
    ends = {name: None if e.lower is None else list(e[1:]) for name, e in estimates.items()}
    return {name: estimate.value for name, estimate in estimates.items()} | {"intervals": ends}


def figures(
    scores: Mapping[str, Any], names: Iterable[str] = metrics.TITLES
) -> list[dict[str, Any]]:
    """Turns what `as_json` wrote, with its `n`, into rows of metric, n, value, lower and upper."""
    return [
        {"metric": name, "n": scores["n"], **Estimate.of(scores, name)._asdict()} for name in names
    ]


@lru_cache(2)
def _resamples(events: int) -> list[np.ndarray]:
    """Returns how often each resample draws each event. The first is the sample itself.

    They are kept as bytes, in blocks that are widened one at a time, to bound the memory.
    """
    blocks, rng = [np.ones((1, events), np.uint8)], np.random.default_rng(0)
    for _ in range(RESAMPLES // _BLOCK if events >= MIN_EVENTS else 0):
        blocks.append(rng.multinomial(events, np.full(events, 1 / events), _BLOCK).astype(np.uint8))
    return blocks


class Bootstrap:
    """One set of resamples of some transitions. All methods share it, so differences are paired."""

    def __init__(self, true: np.ndarray, events: Sequence[str] | np.ndarray) -> None:
        self.true = true
        names, self._event = np.unique(events, return_inverse=True)
        self.events = len(names)

    def estimates(
        self, predicted: np.ndarray, against: np.ndarray | None = None
    ) -> dict[str, Estimate]:
        """Returns each metric of `predicted`, minus that of `against` if it is given.

        Either may have a row for each of several seeds. Its metrics are then the seeds' means.
        """
        draws = self._draws(predicted)
        if against is not None:
            draws = {name: draws[name] - other for name, other in self._draws(against).items()}
        return {name: self._estimate(values[0], values[1:]) for name, values in draws.items()}

    def ratio(self, above: np.ndarray, below: np.ndarray) -> Estimate:
        """Estimates the sum of `above` divided by the sum of `below`."""
        top, bottom = self._sums(np.stack([above, below], axis=1)).T
        draws = top / np.where(bottom > 0, bottom, np.nan)
        return self._estimate(draws[0], draws[1:])

    def _draws(self, predicted: np.ndarray) -> dict[str, np.ndarray]:
        terms = (metrics.forecast_terms(run, self.true) for run in np.atleast_2d(predicted))
        draws = metrics.from_sums(np.stack([self._sums(each) for each in terms]))
        return {name: values.mean(axis=0) for name, values in draws.items()}

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        """Adds up the terms in each resample: [transitions, K] becomes [resamples, K]."""
        sums = np.stack([np.bincount(self._event, x, self.events) for x in terms.T], 1, dtype=float)
        return np.concatenate([counts @ sums for counts in _resamples(self.events)])

    def _estimate(self, value: float, draws: np.ndarray) -> Estimate:
        if np.isnan(value) or not len(draws) or np.isnan(draws).mean() > MAX_UNDEFINED:
            return Estimate(None if np.isnan(value) else float(value))
        # With few events, plain percentiles give too narrow an interval. They are widened by as
        # much as Student's t is wider than a normal distribution.
        n = self.events
        tail = special.ndtr(special.stdtrit(n - 1, (1 - LEVEL) / 2) * (n / (n - 1)) ** 0.5)
        return Estimate(float(value), *np.nanquantile(draws, [tail, 1 - tail]).tolist())
