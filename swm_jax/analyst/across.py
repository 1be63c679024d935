"""Chooses the markets of a corpus that a what-if is about, and those that the models read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import date
from functools import cache, partial
from itertools import chain, islice

from swm_jax.analyst.agreement import followers, is_serious
from swm_jax.analyst.scenarios import Asked, Headline, NewsPlan, Scenario, Timeline
from swm_jax.corpus.events import Group
from swm_jax.corpus.lookup import named_states
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import Corpus, open_corpus
from swm_jax.method.types import State
from swm_jax.models.related import Related
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import checked_day
from swm_jax.support.times import day_of

FOUND = 10  # A headline finds this many markets, however large the corpus is.
FOUND_IN_AN_EVENT = 40


def choose(
    corpus: Location | Corpus,
    plan: NewsPlan,
    markets: Sequence[str | int] = (),
    event: str | int | None = None,
    day: date | str | None = None,
) -> Asked:
    """Finds the markets that each timeline bears on, unless the user has named them."""
    event, day = None if event is None else str(event).strip(), checked_day(day) if day else None
    named = [markets] if isinstance(markets, str | int) else list(markets)
    with nullcontext(corpus) if isinstance(corpus, Corpus) else open_corpus(corpus) as opened:
        if not named:
            return _found(Snapshot.on(opened, day), plan, event)
        states = list(dict.fromkeys(named_states(opened, named, day)))
        for state in (state for state in states if event not in (None, state.event_id)):
            raise SwmError(f"Market {state.market_id} is in event {state.event_id}.", field="event")
        return about(opened, plan, states, day)


def about(
    corpus: Corpus, plan: NewsPlan, states: Sequence[State], day: date | None = None
) -> Asked:
    """Asks about these markets, each beside the others that it is tied to."""
    groups = list(dict.fromkeys(groups_of(corpus, states, day)))
    scenarios = [_scenario(*each, group, states) for each in plan.timelines for group in groups]
    return Asked(scenarios, dict.fromkeys(groups, plan.length), plan.are_headlines, states)


def groups_of(corpus: Corpus, states: Sequence[State], day: date | None = None) -> list[Group]:
    """Returns each state's group. With no day, its rivals are at their prices of its own time."""
    on = cache(partial(Snapshot.on, corpus))

    def when(state: State) -> date | None:
        """None stands for the present, in which each open market is at its latest price."""
        now = None if day else on(None).state(state.market_id)
        return day or (None if now and now.last == state.last else day_of(state.last.t))

    @cache
    def groups(event_id: str, then: date | None) -> Mapping[str, Group]:
        own = {state.market_id: state for state in states if when(state) == then}
        return on(then).groups([own.get(x.market_id, x) for x in on(then).open_in(event_id)])

    return [groups(x.event_id, when(x)).get(x.market_id) or Group.alone(x) for x in states]


def _found(snapshot: Snapshot, plan: NewsPlan, event: str | None) -> Asked:
    ids = snapshot.events.get(event, []) if event else list(snapshot.markets)
    if not any(map(snapshot.state, ids)):
        raise _none_open(snapshot, event)
    limit = FOUND_IN_AN_EVENT if event else FOUND
    related = Related([snapshot.markets[each].question for each in ids]) if ids[limit:] else None
    groups = cache(lambda event_id: snapshot.groups(snapshot.open_in(event_id)))
    scenarios = []
    for name, timeline in plan.timelines:
        order = [ids[i] for i in related.ranked(_texts(name, timeline))] if related else ids
        # Markets that are all but decided may be among the nearest, but must not crowd out others.
        nearest = islice(filter(None, map(snapshot.state, order)), limit)
        serious = islice(filter(is_serious, filter(None, map(snapshot.state, order))), limit)
        found = dict.fromkeys(groups(x.event_id)[x.market_id] for x in chain(nearest, serious))
        scenarios += [_scenario(name, timeline, group) for group in found]
    return Asked(scenarios, {x.group: plan.length for x in scenarios}, plan.are_headlines)


def _scenario(name: str, timeline: Timeline, group: Group, named: Iterable[State] = ()) -> Scenario:
    """A named market is always read, even if it only follows."""
    following = followers(group, *([text] for text in _texts(name, timeline)))
    return Scenario(name, timeline, group, following, following.difference(named))


def _texts(name: str, timeline: Timeline) -> list[str]:
    return [Headline.of(each).text for each in chain(*timeline.values())] or [name]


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
