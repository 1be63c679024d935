"""One headline, or one scenario, across the markets of a corpus."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from swm_jax.corpus.events import Event, coherent, remainder
from swm_jax.corpus.lookup import named_states
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import Corpus, open_corpus
from swm_jax.method.forecast import NO_NEWS, log_odds, moved
from swm_jax.method.simulations import (
    Headline,
    Rollout,
    Scenarios,
    Simulation,
    Simulations,
    Timeline,
    as_what_if,
    in_words,
)
from swm_jax.method.types import State
from swm_jax.models.related import Related
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import checked_day
from swm_jax.support.frames import as_frame, timestamp
from swm_jax.support.times import day_of

if TYPE_CHECKING:
    import pandas as pd

FOUND = 10  # The models read this many markets for each headline, however large the corpus is.
FOUND_IN_AN_EVENT = 40


class Group(NamedTuple):
    """The open markets of one event."""

    states: list[State]
    event: Event


class Chosen(NamedTuple):
    """The markets that the models are to read, and the others that those may move."""

    groups: list[Group]
    read: dict[str, list[str]]  # For each timeline's name, the ids of the markets.
    named: list[str]  # If the user named markets, only those are shown, and in that order.


class Impact(NamedTuple):
    """What one headline or scenario does to one market."""

    name: str
    state: State
    path: Simulations
    no_news: Simulations
    read: bool  # False if no model read it, so that it only follows the rest of its event.

    @property
    def move(self) -> float:
        """The expected change by the path's last day, beyond that with no news."""
        return self.path[-1].likely_price - self.no_news[-1].price

    @property
    def keys(self) -> dict[str, Any]:
        names = {"market_id": self.state.market_id, "event_id": self.state.event_id}
        facts = {"question": self.state.question, "before_price": self.state.last.p}
        return names | facts | {"price_at": self.state.last.t, "read": self.read}


@dataclass(frozen=True)
class Total:
    """The sum of an exclusive event's listed prices, on a path's last day."""

    name: str
    event_id: str
    markets: int
    before: float
    own: float  # The sum of the markets' own expected prices.
    after: float
    remainder: float  # What `after` leaves for the outcomes that are not listed.


@dataclass(frozen=True)
class Impacts:
    """For each headline or scenario in turn, the markets from the largest expected move down."""

    impacts: list[Impact]
    totals: list[Total]
    are_headlines: bool  # False if the names are those of scenarios.

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for x in self.impacts for note in x.path.notes))

    def as_json(self) -> list[dict[str, Any]]:
        """Has an entry for each headline and market, or for scenarios, one for each market."""
        if self.are_headlines:
            return [x.keys | as_what_if(x.path).as_json() for x in self.impacts]
        keys = {x.state: x.keys for x in sorted(self.impacts, key=lambda x: x.read)}
        return [keys[rollout.state] | rollout.as_json() for rollout in self.rollouts()]

    def rollouts(self) -> list[Rollout]:
        """Returns the same paths by market."""
        paths: dict[State, dict[str, Simulations]] = {}
        for x in self.impacts:
            paths.setdefault(x.state, {NO_NEWS: x.no_news})[x.name] = x.path
        return [Rollout(*each) for each in paths.items()]

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each headline or scenario, market and day."""
        name = "news" if self.are_headlines else "scenario"
        rows = (
            x.keys | day.as_row() | {name: x.name, "price_at": timestamp(x.state.last.t)}
            for x in self.impacts
            for day in x.path
        )
        return as_frame(rows, (name, "market_id", "question", "day"), self.notes)


def choose(
    corpus: Location | Corpus,
    timelines: Mapping[str, Timeline],
    markets: Sequence[str | int] = (),
    event: str | int | None = None,
    day: date | str | None = None,
) -> Chosen:
    """Finds the markets that each timeline bears on, unless the user has named them."""
    event, day = None if event is None else str(event).strip(), checked_day(day) if day else None
    named = [markets] if isinstance(markets, str | int) else list(markets)
    with nullcontext(corpus) if isinstance(corpus, Corpus) else open_corpus(corpus) as opened:
        if named:
            return _named(opened, timelines, named, event, day)
        return _found(opened, timelines, event, day)


def _found(
    corpus: Corpus, timelines: Mapping[str, Timeline], event: str | None, day: date | None
) -> Chosen:
    snapshot, limit = Snapshot.on(corpus, day), FOUND_IN_AN_EVENT if event else FOUND
    ids = snapshot.events.get(event, []) if event else list(snapshot.markets)
    if not any(map(snapshot.state, ids)):
        raise _none_open(snapshot, event)
    read = {name: list(filter(snapshot.state, ids[:limit])) for name in timelines}
    if len(ids) > limit:
        related = Related([snapshot.markets[each].question for each in ids])
        for name, timeline in timelines.items():
            texts = [Headline.of(each).text for each in chain(*timeline.values())]
            order = related.ranked(texts or [name])
            read[name] = list(islice(filter(snapshot.state, (ids[i] for i in order)), limit))
    events = dict.fromkeys(snapshot.markets[each].event_id for each in chain(*read.values()))
    return Chosen([_group(snapshot, each) for each in events], read, [])


def scenarios_for(choice: Chosen, timelines: Mapping[str, Timeline], days: int) -> list[Scenarios]:
    """Every market gets a path with no news, which needs no model. All paths are equally long."""
    states = [state for group in choice.groups for state in group.states]
    days = Scenarios(states[0], timelines, days).length
    return [
        Scenarios(s, {n: t for n, t in timelines.items() if s.market_id in choice.read[n]}, days)
        for s in states
    ]


def impacts_in(rollouts: Sequence[Rollout], are_headlines: bool) -> list[Impact]:
    """Returns the paths of markets that were asked about one by one."""
    return [
        Impact(path[0].label if are_headlines else name, x.state, path, x.paths[NO_NEWS], True)
        for x in rollouts
        for name, path in x.paths.items()
        if name != NO_NEWS
    ]


def impacts_of(choice: Chosen, rollouts: Sequence[Rollout]) -> tuple[list[Impact], list[Total]]:
    """Makes each event's paths coherent, day by day."""
    by_state = {rollout.state: rollout for rollout in rollouts}
    impacts, totals = [], []
    for name in choice.read:
        found: list[Impact] = []
        example = next(rollout.paths[name] for rollout in rollouts if name in rollout.paths)
        for states, event in choice.groups:
            own = [_own(name, by_state[state], example) for state in states]
            if any(each.read for each in own):
                together = list(_coherent(own, event))
                tied = {*event.exclusive, *chain(*event.ladders)}
                found += (x for i, x in enumerate(together) if x.read or i in tied)
                totals += (
                    [_total([together[i] for i in event.exclusive])] if event.exclusive else []
                )
        impacts += sorted(found, key=lambda each: -abs(each.move))
    if choice.named:
        impacts = [x for each in choice.named for x in impacts if x.state.market_id == each]
    return impacts, totals


def _named(
    corpus: Corpus,
    timelines: Mapping[str, Timeline],
    markets: Sequence[str | int],
    event: str | None,
    day: date | None,
) -> Chosen:
    """With no day, each market is at its latest price, and its rivals at theirs of that time."""
    named = {state.market_id: state for state in named_states(corpus, markets, day)}
    for state in (state for state in named.values() if event not in (None, state.event_id)):
        raise SwmError(f"Market {state.market_id} is in event {state.event_id}.", field="event")
    groups, on = [], cache(partial(Snapshot.on, corpus))
    # None stands for the present, in which each open market is at its latest price.
    days = {
        key: day or (None if on(None).state(key) else day_of(state.last.t))
        for key, state in named.items()
    }
    for event_id, when in dict.fromkeys((named[key].event_id, days[key]) for key in named):
        # A named market stands in only the group of its own day.
        rivals = [x for x in on(when).open_in(event_id) if days.get(x.market_id, when) == when]
        states = [named.get(state.market_id, state) for state in rivals]
        groups.append(Group(states, on(when).event(states)))
    grouped = {state.market_id for group in groups for state in group.states}
    groups += [Group([state], Event()) for each, state in named.items() if each not in grouped]
    return Chosen(groups, {name: list(named) for name in timelines}, list(named))


def _group(snapshot: Snapshot, event_id: str) -> Group:
    states = snapshot.open_in(event_id)
    return Group(states, snapshot.event(states))


def _none_open(snapshot: Snapshot, event: str | None) -> SwmError:
    corpus = snapshot.corpus
    own = [m.market_id for m in corpus.markets() if event in (None, m.event_id)]
    if event and not own:
        return SwmError(
            f"No event is called {event[:80]!r}. `--json` gives each market's event_id.",
            field="event",
        )
    times = [t for each in own for t, _ in corpus.prices(each)]
    if not times:
        return SwmError("The corpus has no prices. Add some with `swm collect` or `swm import`.")
    return SwmError(
        f"No market{' of this event' * bool(event)} is open on {day_of(snapshot.now)}. The prices "
        f"run from {day_of(min(times))} to {day_of(max(times))}, so choose a day among those.",
        field="date",
    )


def _own(name: str, rollout: Rollout, example: Simulations) -> Impact:
    """A market that was not read gets the path with no news, under the example's headlines."""
    quiet = rollout.paths[NO_NEWS]
    if name in rollout.paths:
        return Impact(name, rollout.state, rollout.paths[name], quiet, True)
    days = zip(quiet, example, strict=True)
    path = Simulations(replace(day, news=theirs.news) for day, theirs in days)
    return Impact(name, rollout.state, path, quiet, False)


def _coherent(own: Sequence[Impact], event: Event) -> Iterator[Impact]:
    """A calibration lets each market drift alone, so the paths with no news are fitted too."""
    before = np.array([each.state.last.p for each in own])
    quiet = _fitted([each.no_news for each in own], before, event, None)
    paths = _fitted([each.path for each in own], before, event, quiet)
    return (x._replace(path=a, no_news=b) for x, a, b in zip(own, paths, quiet, strict=True))


def _fitted(
    own: Sequence[Simulations], before: np.ndarray, event: Event, quiet: list[Simulations] | None
) -> list[Simulations]:
    paths = [Simulations() for _ in own]
    for day, steps in enumerate(zip(*own, strict=True)):
        caused = coherent(before, np.array([step.price for step in steps]), event).tolist()
        likely = coherent(before, np.array([step.likely_price for step in steps]), event).tolist()
        for i, path in enumerate(paths):
            earlier = path[-1].price - (path[-1].own_price or 0) if path else 0
            usual = quiet[i][day].price if quiet else caused[i]
            path.append(_adjusted(steps[i], usual, caused[i], likely[i], earlier))
    return paths


def _adjusted(
    step: Simulation, quiet: float, price: float, likely: float, earlier: float
) -> Simulation:
    """`earlier` is how far the day before was adjusted, which is no part of this day's effect."""
    step = replace(
        step, own_effect=step.effect, own_price=step.price, own_expected_price=step.expected_price
    )
    is_kept = max(abs(price - step.price), abs(likely - step.likely_price)) < 1e-7
    shift = log_odds(price) - log_odds(step.price)
    is_weighed = step.expected_price is not None
    return replace(
        step,
        price=price,
        effect=step.effect + price - step.price - earlier,
        expected_price=likely if is_weighed else None,
        expect=in_words(quiet, likely) if is_weighed and step.news else step.expect,
        range=step.range
        and (float(moved(step.range[0], shift)), float(moved(step.range[1], shift))),
        outlook=step.outlook if is_kept else None,
    )


def _total(outcomes: Sequence[Impact]) -> Total:
    last = [each.path[-1] for each in outcomes]
    after = np.array([step.likely_price for step in last])
    own = (x.own_price if x.own_expected_price is None else x.own_expected_price for x in last)
    before = sum(each.state.last.p for each in outcomes)
    name, event_id = outcomes[0].name, outcomes[0].state.event_id
    sums = before, sum(filter(None, own)), float(after.sum()), remainder(after)
    return Total(name, event_id, len(outcomes), *sums)
