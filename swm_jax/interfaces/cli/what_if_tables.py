"""What-ifs and explanations as tables on standard output."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from swm_jax.support.tables import Table
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, HOUR, day_of, iso_time

if TYPE_CHECKING:
    from swm_jax.analyst.across import Impacts
    from swm_jax.analyst.explanations import Explanation
    from swm_jax.method.forecast import Outlook
    from swm_jax.method.simulations import Rollout, Simulation
    from swm_jax.method.types import State

CAVEAT = "These are a model's associations, not proof of a cause."
MAX_NEWS_SHOWN, MAX_MARKETS_SHOWN = 10, 15
LEAST_MOVE = 0.0005
WIDTH = 100

_FORMATS = {"Weight": ".0%", "Effect": "+z.3f", "Rise": ".0%"}


def print_simulations(
    state: "State", simulations: Sequence["Simulation"], no_news: "Simulation | None" = None
) -> None:
    """A model that gives ranges knows sizes only roughly, so it gets no precise prices."""
    rough = any(s.range for s in simulations)
    quiet = no_news.price if no_news else state.last.p
    cause = {"If the cause (80%)": ""} if rough else {"Effect": "", "If the cause": ""}
    first = {"What if": "(no news)", "Expect": "", "Expected price": quiet, "Weight": None}
    rows = [first | cause | (_ranges(no_news) if no_news else {})] + [
        {
            "What if": s.label,
            "Expect": s.expect,
            "Expected price": _price(s.expected_price, rough),
            "Weight": s.weight,
            **dict(zip(cause, [_range(s.range)] if rough else [s.effect, s.price], strict=True)),
            **_ranges(s),
        }
        for s in simulations
    ]
    title = f"{state.question} (at {state.last.p:.3f} on {_when(state)})"
    Table(title, rows, formats=_FORMATS).show()
    _print_reasons((s.label, s.reason) for s in simulations)
    unweighed = any(s.weight is None for s in simulations)
    _print_wrapped(
        "The weight is the chance that the headline is the day's cause, and the expected price "
        "counts its effect by that much." + (" Both need an attributor." if unweighed else "")
    )


def print_rollouts(rollouts: Sequence["Rollout"]) -> None:
    for rollout in rollouts:
        quiet, *others = rollout.paths.values()
        steps = [step for path in others for step in path if step.news]
        rough = any(step.range for step in steps)
        rows = [
            {
                "Scenario": name if step is path[0] else "",
                "Day": step.day,
                "News": step.label,
                "Expect": step.expect if step.news else "",
                "Expected price": _price(step.expected_price, rough),
                "No news": without.price,
                "Weight": step.weight,
                "If the cause": _range(step.range) or _price(step.price, rough),
                **_interval(step.outlook),
            }
            for name, path in rollout.paths.items()
            if path is not quiet
            for step, without in zip(path, quiet, strict=True)
        ]
        state = rollout.state
        title = f"{state.question} (from {state.last.p:.3f} on {_when(state)})"
        Table(title, rows, formats=_FORMATS).show()
        _print_reasons((step.label, step.reason) for step in steps)
    print("Each day starts from the model's own price for the day before, so errors add up.")


def print_impacts(result: "Impacts") -> None:
    from swm_jax.method.simulations import in_words

    rough = any(step.range for x in result.impacts for step in x.path)
    for name in dict.fromkeys(x.name for x in result.impacts):
        own = [x for x in result.impacts if x.name == name]
        moving = [x for x in own if x.read or abs(x.move) >= LEAST_MOVE]
        newest = max(own, key=lambda x: x.state.last.t)
        are_mixed = any(newest.state.last.t - x.state.last.t > HOUR for x in moving)
        rows: list[dict[str, Any]] = [
            {
                "Market": x.state.question,
                "Now": x.state.last.p,
                **({"As of": _when(x.state)} if are_mixed else {}),
                "Expect": in_words(x.no_news[-1].price, x.path[-1].likely_price),
                "Expected price": x.path[-1].likely_price,
                "Alone": _alone(x.path[-1]) if x.read else "not read",
                "Weight": next((step.weight for step in x.path if step.news), None),
                **_interval(x.path[-1].outlook),
            }
            for x in moving[:MAX_MARKETS_SHOWN]
        ]
        hidden = len(own) - len(rows)
        notes = [f"{hidden} more markets move less, and --json has them."] * bool(hidden)
        notes += [
            f"The {t.markets} exclusive outcomes of event {t.event_id} add up to {t.before:.3f} "
            f"before and {t.after:.3f} after. Asked alone, they add up to {t.own:.3f}."
            for t in result.totals
            if t.name == name and t.markets > 1
        ]
        days = f"from {_when(newest.state)} to {newest.path[-1].day}"
        Table(f"What if: {name} ({days})", rows, notes, _FORMATS).show(wrap_after=44)
        _print_reasons((x.state.question, step.reason) for x in own for step in x.path)
    _print_wrapped(
        "The expected price counts the news by its weight, which is the chance that it is the "
        "day's cause. Alone is the market's own answer, before it was fitted to its event."
        + " The sizes are rough, so trust their order more than their digits."
        * rough
    )


def print_explanation(explanation: "Explanation") -> None:
    e, shown = explanation, explanation.news[:MAX_NEWS_SHOWN]
    effect = "If the cause (80%)" if any(item.range for item in shown) else "Effect"
    rows = [
        {
            "News": item.title or "",
            "Weight": item.weight,
            effect: _range(item.range) or item.effect,
            "Fits": "yes" if item.fits else "",
            "Teacher": item.score,
        }
        for item in shown
    ]
    if rest := e.news[MAX_NEWS_SHOWN:]:
        rows.append({"News": f"({len(rest)} more)", "Weight": sum(item.weight for item in rest)})
    rows.append({"News": "(no news)", "Weight": e.null_weight})
    title = f"{e.question} On {e.day} it moved {e.move:+z.3f}, from {e.before_price:.3f}."
    Table(title, rows, formats={effect: "+z.3f", "Teacher": ".2f"}).show()
    _print_reasons((item.title or "", item.reason) for item in shown)
    _print_wrapped(e.verdict)


def print_notes(results: Iterable["Simulation | Rollout | Impacts | Explanation"]) -> None:
    for note in dict.fromkeys([*(note for result in results for note in result.notes), CAVEAT]):
        _print_wrapped(note)


def _print_reasons(reasons: Iterable[tuple[str, str | None]]) -> None:
    given = [f"{news[:60]}: {reason}" for news, reason in reasons if reason]
    for line in ["The model's reasons:", *given, ""] if given else ():
        _print_wrapped(line)


def _print_wrapped(text: str) -> None:
    print(textwrap.fill(plain(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False))


def _when(state: "State") -> str:
    """Returns the last price's day, with its time unless that is midnight."""
    t = state.last.t
    return f"{day_of(t)} at {iso_time(t)[11:16]} UTC" if t % DAY >= 60 else str(day_of(t))


def _outlook(outlook: "Outlook | None") -> dict[str, Any]:
    if outlook is None:
        return {}
    interval = f"{outlook.lower:.3f} to {outlook.upper:.3f}"
    return {f"{100 * outlook.level:g}% interval": interval, "Rise": outlook.rise_probability}


def _interval(outlook: "Outlook | None") -> dict[str, Any]:
    return dict(list(_outlook(outlook).items())[:1])


def _ranges(simulation: "Simulation") -> dict[str, Any]:
    """Returns the range on the first day, and on the last day of any path."""
    later = _interval(simulation.path[-1].outlook).values() if simulation.path else ()
    return _outlook(simulation.outlook) | {f"In {len(simulation.path)} days": x for x in later}


def _alone(step: "Simulation") -> float | None:
    return step.own_price if step.own_expected_price is None else step.own_expected_price


def _price(price: float | None, rough: bool) -> str | float | None:
    return f"about {price:.2f}" if rough and price is not None else price


def _range(ends: tuple[float, float] | None) -> str | None:
    return f"{ends[0]:.2f} to {ends[1]:.2f}" if ends else None
