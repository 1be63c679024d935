"""Follows hypothetical news through markets, a day at a time.

A timeline is followed twice: once from the prices that its news would cause, and once from the
expected prices. An effect depends on the price that it starts from, so both must be asked. In a
corpus, each is followed both within the market's event and alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from swm_jax.analyst.agreement import agreeing
from swm_jax.analyst.scenarios import Asked, Headline, Scenario, headlines_in
from swm_jax.analyst.suppositions import pinned
from swm_jax.analyst.what_ifs import Impact, Simulation, Total, WhatIf, in_words
from swm_jax.corpus.horizons import is_daily
from swm_jax.inference import caveats
from swm_jax.inference.predictor import Predictor
from swm_jax.method.forecast import NO_NEWS, Forecast
from swm_jax.method.mixture import DEFAULT_LEVEL, Mixture, Point, check_reading
from swm_jax.method.types import Price, Query, State
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY, day_of

FOLLOWS = (
    "A market that you named is all but decided, and others of its event are nearer to the news. "
    "So it only follows its event, and its own answer is shown as Alone."
)

_Supposed = tuple[State, tuple[Headline, ...]]  # A state, and the headlines of the day after it.


def follow(
    predictor: Predictor,
    asked: Asked,
    advance: Advance = no_progress,
    point: Point = "mean",
    level: float = DEFAULT_LEVEL,
) -> WhatIf:
    """Takes each day of all paths together, so that they share the models' batches."""
    check_reading(point, level)
    for state in dict.fromkeys(x for scenario in asked.scenarios for x in _read(scenario)):
        predictor.check(Query.of(state, ()))
        if predictor.invented:
            caveats.check_invented_market(state.question)
    markets = {
        group: [_Market(predictor, state, days, point, level) for state in group.states]
        for group, days in asked.days.items()
    }
    quiet = {x: _Walk(Scenario(NO_NEWS, {}, x), markets[x]) for x in markets}
    walks = [_Walk(each, markets[each.group]) for each in asked.scenarios]
    for day in range(1, max(asked.days.values()) + 1):
        running = [x for x in (*quiet.values(), *walks) if day <= asked.days[x.scenario.group]]
        wanted = list(dict.fromkeys(each for walk in running for each in walk.wanted(day)))
        forecasts = dict(zip(wanted, predictor.suppose(list(map(_query, wanted))), strict=True))
        for walk in running:
            walk.take(day, forecasts)
        advance()
    found = [walk.impacts(quiet[walk.scenario.group]) for walk in walks]
    totals = [
        _total([own[i] for i in event.exclusive])
        for walk, own in zip(walks, found, strict=True)
        if (event := walk.scenario.group.event) and event.exclusive
    ]
    found = found or [walk.impacts(walk) for walk in quiet.values()]
    result = WhatIf(
        _shown([x for own in found for x in own], asked),
        totals,
        asked.are_headlines,
        asked.positions,
    )
    result.supposed = _supposed(asked.scenarios)
    predictor.log(result.notes)
    return result


def _read(scenario: Scenario) -> list[State]:
    states = scenario.group.states if headlines_in(scenario.timeline) else ()
    return [state for state in states if state not in scenario.unread]


def _supposed(scenarios: Sequence[Scenario]) -> list[str]:
    """A pin's moves are shown under a headline's name, and must not pass for its work."""
    pins: dict[str, list[str]] = {}
    for x in (x for x in scenarios if x.pins):
        own = (f"{x.group.states[i].question!r} is at {price:g}" for i, price in x.pins.items())
        pins.setdefault(x.name, []).extend(own)
    return [f"{name!r} supposes that {' and '.join(own)}." for name, own in pins.items()]


def _shown(impacts: list[Impact], asked: Asked) -> list[Impact]:
    """Markets that were found are ranked by their move. Others keep the user's order."""
    if asked.named:
        return [x for state in asked.named for x in impacts if x.state == state]
    if not any(group.event for group in asked.days):
        return impacts
    names = list(dict.fromkeys(x.name for x in impacts))
    return sorted(impacts, key=lambda x: (names.index(x.name), -abs(x.move)))


def _total(outcomes: Sequence[Impact]) -> Total:
    before = sum(x.state.last.p for x in outcomes)
    own = sum(x.path[-1].own_likely_price or 0 for x in outcomes)
    after = sum(x.path[-1].likely_price for x in outcomes)
    names = outcomes[0].name, outcomes[0].state.event_id
    return Total(*names, len(outcomes), before, own, after, max(0.0, 1 - after))


def _query(supposed: _Supposed) -> Query:
    state, headlines = supposed
    query = Query.of(state, [headline.text for headline in headlines])
    news = (
        item.model_copy(update={"source": headline.source, "url": headline.url})
        for item, headline in zip(query.news, headlines, strict=True)
    )
    return replace(query, news=tuple(news), supposed=True)


class _Track(NamedTuple):
    """A market's prices so far, and the mixture of the last of them as seen from the start."""

    state: State
    total: Mixture | None = None


class _Day(NamedTuple):
    track: _Track
    forecast: Forecast
    step: Mixture  # This starts from the track's last price.


class _Market:
    """Has what all of one market's paths share, and reads their days from the mixtures."""

    def __init__(
        self, predictor: Predictor, state: State, days: int, point: Point, level: float
    ) -> None:
        self.state, self._point, self._level = state, point, level
        self._is_weighed, self._fits = bool(predictor.attributor), predictor.fits.fair_to(state)
        self._two_sizes = predictor.abouts["world_model"].two_sizes
        self._usual = self._fits.usual(state, range(1, days + 1))
        self._notes = caveats.of_models(predictor.abouts.values())
        self._notes += self._fits.caveats(state, 1, level)
        self._notes += [] if self._two_sizes else caveats.of_what_ifs(self._fits.calibration)

    def step(self, track: _Track, forecast: Forecast) -> Mixture:
        mixture = forecast.mixture
        assert mixture, "A what-if with no readable answer is refused."
        if not track.total:
            mixture = replace(mixture, usual=self._usual[0])
        if not self._two_sizes:
            mixture = self._fits.calibrated(track.state, mixture)
        elif not track.total:  # Real days say nothing of a typed headline, or of what follows it.
            quiet = self._fits.calibrated(track.state, mixture.quiet)
            mixture = replace(mixture, usual=quiet.usual, drift=quiet.drift)
        return mixture.possible()

    def after(self, track: _Track, step: Mixture) -> _Track:
        history = (*track.state.history, Price(t=track.state.last.t + DAY, p=step.mean))
        return _Track(track.state.model_copy(update={"history": history}), self._total(track, step))

    def prices(self, caused: _Day, likely: _Day) -> dict[str, Any]:
        price = self._at(caused.track, caused.step.given())
        return {
            "expected_price": self._at(likely.track, likely.step) if self._is_weighed else None,
            "weight": caused.step.weight if self._is_weighed and caused.step.parts else None,
            "effect": price - self._at(caused.track, caused.step.quiet),
            "price": price,
        }

    def simulation(self, news: tuple[str, ...], caused: _Day, likely: _Day) -> Simulation:
        forecast, items = caused.forecast, range(len(caused.forecast.news))
        own, total, outlook = forecast.mixture, self._total(likely.track, likely.step), None
        assert own, "A what-if with no readable answer is refused."
        if is_daily(self.state) or (total.days == 1 and self._fits.has_band(self.state, 1)):
            outlook = total.outlook(self._point, self._level, self.state.due_by(forecast.t))
        words = in_words(self._at(likely.track, likely.step.quiet), total.at(self._point))
        is_rough = any(map(own.is_rough, items))
        main = max(forecast.news, key=lambda item: item.weight, default=None)
        notes = (*forecast.notes, *self._notes, *caveats.of_outlook(outlook, total.days))
        return Simulation(
            news=news,
            day=day_of(forecast.t),
            expect=words if self._is_weighed else None,
            shares=tuple(sum(x.weight for x in own.given().parts if x.item == i) for i in items),
            range=self._total(caused.track, caused.step.given()).range() if is_rough else None,
            outlook=outlook,
            reason=main.reason if main else None,
            notes=tuple(dict.fromkeys(notes)),
            **self.prices(caused, likely),
        )

    def _total(self, track: _Track, step: Mixture) -> Mixture:
        return track.total.then(step, self._usual[track.total.days]) if track.total else step

    def _at(self, track: _Track, step: Mixture) -> float:
        return self._total(track, step).at(self._point)


class _Walk:
    """The paths of one group's markets under one timeline."""

    def __init__(self, scenario: Scenario, markets: Sequence[_Market]) -> None:
        self.scenario, self._markets = scenario, markets
        read = set(_read(scenario))
        self._is_read = [market.state in read for market in markets]
        self._follows = [market.state in scenario.followers for market in markets]
        self._is_tied = bool(markets[1:] or scenario.pins)
        # The tracks go by whether the news is the cause, and whether they are fitted to the event.
        kinds = product((True, False), (True, False) if self._is_tied else (False,))
        self._tracks = {kind: [_Track(market.state) for market in markets] for kind in kinds}
        self._paths: list[list[Simulation]] = [[] for _ in markets]

    def wanted(self, day: int) -> list[_Supposed]:
        return [each for tracks in self._tracks.values() for each in self._supposed(tracks, day)]

    def take(self, day: int, forecasts: Mapping[_Supposed, Forecast]) -> None:
        news, is_tied = tuple(x.text for x in self._news(day)), self._is_tied
        days = {kind: self._days(x, kind[1], day, forecasts) for kind, x in self._tracks.items()}
        for i, (market, path) in enumerate(zip(self._markets, self._paths, strict=True)):
            answer = market.simulation(news, days[True, is_tied][i], days[False, is_tied][i])
            if self.scenario.group.event:
                own = market.prices(days[True, False][i], days[False, False][i])
                notes = answer.notes + (FOLLOWS,) * (self._follows[i] and self._is_read[i])
                answer = replace(answer, notes=notes, **{f"own_{k}": x for k, x in own.items()})
            path.append(answer)
        self._tracks = {
            kind: [
                market.after(x.track, x.step.given() if kind[0] else x.step)
                for market, x in zip(self._markets, days[kind], strict=True)
            ]
            for kind in days
        }

    def impacts(self, quiet: "_Walk") -> list[Impact]:
        each = zip(self._markets, self._paths, quiet._paths, self._is_read, strict=True)
        return [
            Impact(self.scenario.name, x.state, path, none, read) for x, path, none, read in each
        ]

    def _news(self, day: int) -> tuple[Headline, ...]:
        return tuple(map(Headline.of, self.scenario.timeline.get(day, ())))

    def _supposed(self, tracks: Sequence[_Track], day: int) -> list[_Supposed]:
        pairs = zip(tracks, self._is_read, strict=True)
        return [(track.state, self._news(day) if is_read else ()) for track, is_read in pairs]

    def _days(
        self,
        tracks: Sequence[_Track],
        is_fitted: bool,
        day: int,
        forecasts: Mapping[_Supposed, Forecast],
    ) -> list[_Day]:
        found = [forecasts[each] for each in self._supposed(tracks, day)]
        steps = list(map(_Market.step, self._markets, tracks, found))
        if is_fitted:
            steering = [x.quiet if no else x for x, no in zip(steps, self._follows, strict=True)]
            steps = agreeing(steering, event := self.scenario.group.event)
            if (
                self.scenario.pins
                and event
                and (day == 1 or any(x.parts or x.drift for x in steps))
            ):
                steps = pinned(steps, self.scenario.pins, event)
        return list(map(_Day, tracks, found, steps))
