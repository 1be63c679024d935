"""Chooses the markets of a corpus that a what-if is about, and those that the models read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import date
from functools import cache, partial
from itertools import chain, islice
from typing import Any

from swm_jax.analyst.agreement import followers, is_serious
from swm_jax.analyst.positions import read_positions
from swm_jax.analyst.scenarios import SUPPOSED, Asked, NewsPlan, Scenario, Timeline, headlines_in
from swm_jax.analyst.suppositions import contradicting, read_supposition
from swm_jax.corpus.events import Event, Group
from swm_jax.corpus.lookup import Markets, named_states
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import Corpus, open_corpus
from swm_jax.method.types import State
from swm_jax.models.related import Related
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import checked_day
from swm_jax.support.times import day_of

FOUND = 25  # A headline finds this many markets, however large the corpus is.
FOUND_IN_AN_EVENT = 40


def choose(
    corpus: Location | Corpus,
    plan: NewsPlan,
    markets: Sequence[str | int] = (),
    event: str | int | None = None,
    day: date | str | None = None,
    positions: Any = None,
) -> Asked:
    """Finds the markets that each timeline bears on, unless the user has named them.

    Those that are held are always among them, if they are open.
    """
    event, day = None if event is None else str(event).strip(), checked_day(day) if day else None
    names = [markets] if isinstance(markets, str | int) else list(markets)
    with nullcontext(corpus) if isinstance(corpus, Corpus) else open_corpus(corpus) as opened:
        snapshot = Snapshot.on(opened, day)
        held = [] if positions is None else read_positions(positions, Markets(opened), day)
        named = named_states(opened, names, day) if names else []
        for state in (state for state in named if event not in (None, state.event_id)):
            raise SwmError(f"Market {state.market_id} is in event {state.event_id}.", field="event")
        found = [[] for _ in plan.timelines] if named else _found(snapshot, plan, event)
        wanted = [*named, *filter(None, (snapshot.state(x.market_id) for x in held))]
        asked = _asked(snapshot, plan, list(dict.fromkeys(wanted)), found, day)
    return asked._replace(named=asked.named if named else (), positions=held)


def about(corpus: Corpus, plan: NewsPlan, state: State) -> Asked:
    """Asks about one market as it was at some time, beside the others that it is tied to."""
    day = _day_of(state, latest := Snapshot.on(corpus, None))
    snapshot = Snapshot.on(corpus, day) if day else latest
    return _asked(snapshot, plan, [state], [[] for _ in plan.timelines], day)


def _day_of(state: State, latest: Snapshot) -> date | None:
    """None stands for the present, in which each open market is at its latest price."""
    now = latest.state(state.market_id)
    return None if now and now.last == state.last else day_of(state.last.t)


def _asked(
    snapshot: Snapshot,
    plan: NewsPlan,
    wanted: Sequence[State],
    found: Sequence[Sequence[State]],
    day: date | None,
) -> Asked:
    """The `wanted` markets are read under every timeline, and those `found` under their own."""
    pins = [_pins(snapshot, timeline, day) for _, timeline in plan.timelines]
    states = list(dict.fromkeys(chain(wanted, *found, *pins)))
    groups = dict(zip(states, groups_of(snapshot.corpus, states, day), strict=True))
    scenarios = [
        _scenario(*named, group, wanted, own)
        for named, near, own in zip(plan.timelines, found, pins, strict=True)
        for group in dict.fromkeys(groups[state] for state in chain(own, wanted, near))
    ]
    return Asked(scenarios, dict.fromkeys(groups.values(), plan.length), plan.are_headlines, wanted)


def _pins(snapshot: Snapshot, timeline: Timeline, day: date | None) -> dict[State, float]:
    pins: dict[State, float] = {}
    for text in timeline.get(SUPPOSED, ()):
        name, price = read_supposition(str(text))
        market = (markets := Markets(snapshot.corpus)).find(name, day)
        if not (state := snapshot.state(market)):
            raise SwmError(
                f"{markets.questions[market]!r} is not open on {day_of(snapshot.now)}. Suppose "
                "another market, or give another --date.",
                field="suppose",
            )
        if pins.setdefault(state, price) != price:
            raise _contradiction([(state, pins[state]), (state, price)])
    return pins


def _contradiction(pins: Iterable[tuple[State, float]]) -> SwmError:
    listed = " and ".join(f"{state.question!r} at {price:g}" for state, price in pins)
    return SwmError(f"These cannot all hold: {listed}. Leave one out.", field="suppose")


def groups_of(corpus: Corpus, states: Sequence[State], day: date | None = None) -> list[Group]:
    """Returns each state's group. With no day, its rivals are at their prices of its own time."""
    on = cache(partial(Snapshot.on, corpus))

    def when(state: State) -> date | None:
        return day or _day_of(state, on(None))

    @cache
    def groups(event_id: str, then: date | None) -> Mapping[str, Group]:
        own = {state.market_id: state for state in states if when(state) == then}
        return on(then).groups([own.get(x.market_id, x) for x in on(then).open_in(event_id)])

    return [groups(x.event_id, when(x)).get(x.market_id) or Group.alone(x) for x in states]


def _found(snapshot: Snapshot, plan: NewsPlan, event: str | None) -> list[list[State]]:
    """Returns the markets that are nearest to each timeline's headlines."""
    ids = snapshot.events.get(event, []) if event else list(snapshot.markets)
    if not any(map(snapshot.state, ids)):
        raise _none_open(snapshot, event)
    limit = FOUND_IN_AN_EVENT if event else FOUND
    related = cache(lambda: Related([snapshot.markets[each].question for each in ids]))
    found: list[list[State]] = []
    for name, timeline in plan.timelines:
        texts = headlines_in(timeline) or [name] * (not timeline.get(SUPPOSED))
        order = [ids[i] for i in related().ranked(texts)] if texts and ids[limit:] else ids
        # Markets that are all but decided may be among the nearest, but must not crowd out others.
        nearest = islice(filter(None, map(snapshot.state, order)), limit)
        serious = islice(filter(is_serious, filter(None, map(snapshot.state, order))), limit)
        found.append([*nearest, *serious] if texts or event else [])
    return found


def _scenario(
    name: str,
    timeline: Timeline,
    group: Group,
    wanted: Iterable[State],
    pins: Mapping[State, float],
) -> Scenario:
    """A wanted market is always read, even if it only follows."""
    by_id = {state.market_id: price for state, price in pins.items()}
    own = {i: by_id[x.market_id] for i, x in enumerate(group.states) if x.market_id in by_id}
    if places := contradicting(own, group.event or Event()):
        raise _contradiction((group.states[i], own[i]) for i in places)
    following = followers(group, *([text] for text in headlines_in(timeline)))
    return Scenario(name, timeline, group, following, following.difference(wanted), own)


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
