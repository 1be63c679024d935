"""What hypothetical news would do: on one day, or along timelines of several."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from swm_jax.calibration.calibration import Calibration
from swm_jax.errors import SwmError
from swm_jax.inference.finished import FinishedModel
from swm_jax.inference.forecasts import finish, mix, softmax
from swm_jax.progress import Advance
from swm_jax.records.candidates import Candidates
from swm_jax.records.fields import plain
from swm_jax.records.forecast import Forecast, Outlook, Point
from swm_jax.records.scenarios import NO_NEWS, Scenarios
from swm_jax.records.times import DAY, HOUR, day_of, iso_time
from swm_jax.records.types import NewsItem, Price, Query, State


@dataclass(frozen=True)
class Simulation:
    news: str
    effect: float  # The price change if this news is the day's cause, beyond any drift.
    price: float  # The last price plus the drift and the effect, kept within 0 to 1.
    weight: float | None  # The attributor's weight for this news against no news.
    outlook: Outlook | None = None

    def as_json(self) -> dict[str, Any]:
        return _flat(self)


@dataclass(frozen=True)
class Step:
    day: date  # Of this price.
    news: tuple[str, ...]
    shares: tuple[float, ...]  # Of the effect, by the attributor.
    effect: float
    price: float
    weight: float | None  # For all of the day's news against no news.
    outlook: Outlook | None  # On the first day only: later ones build on prices that never were.


@dataclass(frozen=True)
class Rollout:
    state: State
    paths: dict[str, list[Step]]  # "no news" comes first.

    def as_json(self) -> dict[str, Any]:
        paths = {name: list(map(_flat, steps)) for name, steps in self.paths.items()}
        return {"question": self.state.question, "before_price": self.state.last.p, "paths": paths}


class Simulator(NamedTuple):
    world_model: FinishedModel
    attributor: FinishedModel | None
    calibration: Calibration | None
    point: Point
    level: float

    def each_alone(self, state: State, headlines: Sequence[str]) -> list[Simulation]:
        steps = self._steps([(state, (headline,)) for headline in headlines])
        return [Simulation(s.news[0], s.effect, s.price, s.weight, s.outlook) for s in steps]

    def roll_out(self, markets: Sequence[Scenarios], advance: Advance) -> list[Rollout]:
        """All paths take each day together, so that they share batches."""
        timelines = [(m, n, t) for m in markets for n, t in {NO_NEWS: {}, **m.timelines}.items()]
        if not self.attributor and any(len(day) > 1 for *_, t in timelines for day in t.values()):
            raise SwmError("Several headlines on one day need an attributor. Give --attributor.")
        states = [market.state for market, *_ in timelines]
        paths: list[list[Step]] = [[] for _ in timelines]
        for day in range(1, max(market.length for market in markets) + 1):
            running = [i for i, (market, *_) in enumerate(timelines) if day <= market.length]
            steps = self._steps([(states[i], timelines[i][2].get(day, ())) for i in running], day)
            for i, step in zip(running, steps, strict=True):
                paths[i].append(step)
                history = (*states[i].history, Price(t=states[i].last.t + DAY, p=step.price))
                states[i] = states[i].model_copy(update={"history": history})
            advance()
        rest = iter(paths)
        return [Rollout(m.state, {n: next(rest) for n in (NO_NEWS, *m.timelines)}) for m in markets]

    def _steps(self, days: Sequence[tuple[State, tuple[str, ...]]], number: int = 1) -> list[Step]:
        queries = [_query(state, headlines) for state, headlines in days]
        asked = [query for query in queries if query.news]
        effects = iter(self.world_model.outputs(asked))
        logits = iter(self.attributor.outputs(asked) if self.attributor else ())
        steps = []
        for query, (_, headlines) in zip(queries, days, strict=True):
            forecast, weight = Forecast(query.t, query.state.last.p, 0.0), None
            if headlines:
                shares, weight = self._shares(next(logits, None))
                everything = Candidates(list(range(len(headlines))))
                forecast = mix(query, everything, np.append(shares, 0), next(effects))
            forecast = finish(forecast, query.state, self.calibration, self.point, self.level)
            outlook = forecast.outlook
            steps.append(
                Step(
                    day=day_of(query.t),
                    news=headlines,
                    shares=tuple(item.weight for item in forecast.news),
                    effect=forecast.raw_delta - (outlook.drift if outlook else 0),
                    price=forecast.price,
                    weight=weight,
                    outlook=outlook if number == 1 else None,
                )
            )
        return steps

    def _shares(self, logits: np.ndarray | None) -> tuple[np.ndarray, float | None]:
        """A what-if supposes that one of its headlines is the cause, so null gets no share."""
        if logits is None or self.attributor is None:
            return np.ones(1), None
        temperature = self.attributor.card.temperature
        return softmax(logits[:-1], temperature), float(softmax(logits, temperature)[:-1].sum())


def _flat(result: Simulation | Step) -> dict[str, Any]:
    """An outlook's keys stand beside the others, as in a prediction row."""
    values = asdict(result)
    outlook = values.pop("outlook")
    return values | (outlook or {})


def _query(state: State, headlines: Sequence[str]) -> Query:
    """Each headline breaks halfway to the next day's price."""
    if not all(map(plain, headlines)):
        raise SwmError("A headline is empty. Say what happens.", field="news")
    published = iso_time(state.last.t + 12 * HOUR)
    return Query.of(state, [NewsItem(title=text, published_at=published) for text in headlines])
