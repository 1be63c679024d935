"""What-ifs and explanations as tables on standard output."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from swm_jax.support.tables import Table
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, HOUR, day_of, iso_time

if TYPE_CHECKING:
    from swm_jax.analyst.explanations import Explanation
    from swm_jax.analyst.what_ifs import Impact, Simulation, WhatIf
    from swm_jax.method.types import State

CAVEAT = "These are a model's associations, not proof of a cause."
MAX_NEWS_SHOWN, MAX_MARKETS_SHOWN = 10, 15
LEAST_MOVE = 0.0005
WIDTH = 100

_FORMATS = {"Weight": ".0%", "Effect": "+z.3f", "Rise": ".0%"}


def print_what_if(result: "WhatIf", by_market: bool = True) -> None:
    """Prints a table for each market, or else for each headline or scenario."""
    rough = any(step.range for x in result.impacts for step in x.path)
    if by_market:
        for quiet, *impacts in result.markets:
            _print_market(quiet, impacts, result.are_headlines, rough)
    else:
        for name in dict.fromkeys(x.name for x in result.impacts):
            _print_across(name, result)
    unweighed = result.markets[0][0].path[0].expected_price is None
    _print_wrapped(
        "The weight is the chance that the news is the day's cause, and the expected price counts "
        "its effect by that much."
        + " Both need an attributor." * unweighed
        + " Alone is the market's own answer, before it was fitted to its event."
        * any(map(_is_tied, result.impacts))
        + " Each day starts from the day before, so errors add up." * (not result.are_headlines)
        + " The sizes are rough, so trust their order more than their digits." * rough
    )
    _print_notes(result.notes)


def _print_market(
    quiet: "Impact", impacts: Sequence["Impact"], are_headlines: bool, rough: bool
) -> None:
    """A model that gives ranges knows sizes only roughly, so it gets no precise prices."""
    is_tied = any(map(_is_tied, impacts))

    def cells(step: "Simulation") -> dict[str, Any]:
        price, is_rough = step.expected_price, rough and bool(step.weight)
        cause = {"Effect": step.effect if step.news else "", "If the cause": step.price}
        return {
            "Expect": step.expect if step.news else "",
            "Expected price": f"about {price:.2f}" if is_rough else price,
            **({"Alone": step.own_likely_price} if is_tied else {}),
            "Weight": step.weight,
            **({"If the cause (80%)": _range(step.range)} if rough else cause),
            **_interval(step),
        }

    if are_headlines:
        rows = [
            {"What if": "(no news)" if x is quiet else x.name, **cells(x.path[0])}
            | {"Rise": x.path[0].outlook and x.path[0].outlook.rise_probability}
            | {f"In {len(x.path)} days": y for y in _interval(x.path[-1]).values() if x.path[1:]}
            for x in (quiet, *impacts)
        ]
    else:
        rows = [
            {"Scenario": x.name * (step is x.path[0]), "Day": step.day, "News": step.label}
            | cells(step)
            | {"No news": without.likely_price}
            for x in impacts
            for step, without in zip(x.path, quiet.path, strict=True)
        ]
    state = quiet.state
    title = f"{state.question} (at {state.last.p:.3f} on {_when(state)})"
    Table(title, rows, formats=_FORMATS).show()
    _print_reasons((step.label, step.reason) for x in impacts for step in x.path)


def _print_across(name: str, result: "WhatIf") -> None:
    from swm_jax.analyst.what_ifs import in_words

    own = [x for x in result.impacts if x.name == name]
    moving = [x for x in own if x.read or abs(x.move) >= LEAST_MOVE]
    newest = max(own, key=lambda x: x.state.last.t)
    are_mixed = any(newest.state.last.t - x.state.last.t > HOUR for x in moving)
    rows: list[dict[str, Any]] = [
        {
            "Market": x.state.question,
            "Now": x.state.last.p,
            **({"As of": _when(x.state)} if are_mixed else {}),
            "Expect": in_words(x.no_news[-1].likely_price, x.path[-1].likely_price),
            "Expected price": x.path[-1].likely_price,
            "Alone": x.path[-1].own_likely_price if x.read else "not read",
            "Weight": next((step.weight for step in x.path if step.news), None),
            **_interval(x.path[-1]),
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


def print_explanation(explanation: "Explanation") -> None:
    e, shown = explanation, explanation.news[:MAX_NEWS_SHOWN]
    effect = "If the cause (80%)" if any(item.range for item in shown) else "Effect"
    rows = [
        {
            "News": item.title or "",
            "Weight": item.weight,
            "Before the move": item.prior,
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
    Table(title, rows, formats={effect: "+z.3f", "Teacher": ".2f", "Before the move": ".3f"}).show()
    _print_reasons((item.title or "", item.reason) for item in shown)
    _print_wrapped(e.verdict)
    _print_notes(e.notes)


def _print_notes(notes: Iterable[str]) -> None:
    for note in (*notes, CAVEAT):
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


def _interval(step: "Simulation") -> dict[str, str]:
    from swm_jax.analyst.what_ifs import span

    x = step.outlook
    return {f"{100 * x.level:g}% interval": span(x.lower, x.upper, x.due)} if x else {}


def _is_tied(impact: "Impact") -> bool:
    """Says whether the market's event changed its answer."""
    own = [(step.own_likely_price, step.likely_price) for step in impact.path]
    return any(alone is not None and abs(alone - price) >= LEAST_MOVE for alone, price in own)


def _range(ends: tuple[float, float] | None) -> str | None:
    return f"{ends[0]:.2f} to {ends[1]:.2f}" if ends else None
