"""What-ifs and explanations as tables on standard output."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from swm_jax.support.tables import Table
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, HOUR, day_of, iso_time

if TYPE_CHECKING:
    from swm_jax.analyst.explanations import Explanation
    from swm_jax.analyst.positions import Position
    from swm_jax.analyst.what_ifs import Impact, Simulation, WhatIf
    from swm_jax.method.types import State

CAVEAT = "These are a model's associations, not proof of a cause."
MAX_NEWS_SHOWN, ROWS_ON_A_SCREEN = 10, 12
LEAST_MOVE = 0.005
WIDTH = 100

_FORMATS = {"Weight": ".0%", "Effect": "+z.3f"}


def print_what_if(result: "WhatIf", by_market: bool = True) -> None:
    """Leads with any positions. Then the tables go by market, or else by headline or scenario."""
    names = list(dict.fromkeys(x.name for x in result.impacts))
    rough = any(step.range for x in result.impacts for step in x.path)
    for note in result.supposed:
        _print_wrapped(note)
    if result.positions:
        _print_positions(result, names)
    if not by_market:
        most = max(ROWS_ON_A_SCREEN // len(names), 4)
        for name in names:
            _print_across(name, result, most)
    elif result.markets[1:] and not result.are_headlines:
        _print_endings(result, names)
    else:
        for quiet, *impacts in result.markets:
            _print_market(quiet, impacts, result.are_headlines, rough)
    is_read = any(x.read for x in result.impacts)
    legend = {
        "The weight is the chance that the news is the day's cause, and the expected price counts "
        "its effect by that much.": is_read and by_market,
        "Both need an attributor.": result.markets[0][0].path[0].expected_price is None,
        "Alone is the market's own answer, before it was fitted to its event.": is_read
        and any(map(_is_tied, result.impacts)),
        "The sizes are rough, so trust their order more than their digits.": rough,
        "Rivals and ladders follow a supposition by arithmetic.": bool(result.supposed),
        "--json has every day and market.": not (by_market and result.are_headlines),
    }
    _print_wrapped(" ".join(text for text, applies in legend.items() if applies))
    for note in (*result.notes, *[CAVEAT] * is_read):
        if note not in result.supposed:
            _print_wrapped(note)


def _print_positions(result: "WhatIf", names: Sequence[str]) -> None:
    impacts = {(x.name, x.state.market_id): x for x in result.impacts}
    is_whole = all((names[0], x.market_id) in impacts for x in result.positions)

    def row(x: "Position", some: Mapping[str, str]) -> dict[str, Any]:
        held = f"{x.shares:,.10g} {x.side}"
        if (names[0], x.market_id) not in impacts:
            return {"Position": x.market_id, "Held": held, "Now": None} | dict.fromkeys(some)
        state = impacts[names[0], x.market_id].state
        ends = {k: impacts[name, x.market_id].path[-1].likely_price for k, name in some.items()}
        paid = {} if x.cost is None else {"So far": x.gain_on_cost(state.last.p)}
        holding = {"Position": state.question, "Held": held}
        gains = {key: x.gain(state.last.p, price) for key, price in ends.items()}
        return holding | {"Now": state.last.p} | gains | paid

    for some in _numbered(names):
        rows = [row(x, some) for x in result.positions]
        total = {"Position": "Total" if is_whole else "Total, without those that have no price"}
        sums = {key: result.profits[name] for key, name in some.items()}
        title = "Expected profit from today's prices, in dollars"
        _show(title, [*rows, total | sums], dict.fromkeys([*some, "So far"], "+z,.2f"))


def _print_endings(result: "WhatIf", names: Sequence[str]) -> None:
    from swm_jax.analyst.what_ifs import span

    def ending(step: "Simulation") -> str:
        x = step.outlook
        return f"{step.likely_price:.3f}" + (f" [{span(x.lower, x.upper, x.due)}]" if x else "")

    for some in _numbered(names, 3):
        rows = [
            {"Market": quiet.state.question, "Now": quiet.state.last.p}
            | {k: ending(x.path[-1]) for k, name in some.items() for x in own if x.name == name}
            for quiet, *own in result.markets
        ]
        _show("The expected price on each path's last day, with its range", rows)


def _numbered(names: Sequence[str], most: int = 4) -> Iterator[dict[str, str]]:
    """Yields as many names as fit side by side, by their numbers, and prints what those mean."""
    for start in range(0, len(names), most):
        some = {f"#{i}": name for i, name in enumerate(names[start:][:most], start + 1)}
        for key, name in some.items():
            _print_wrapped(f"{key} {name}")
        yield some


def _print_market(
    quiet: "Impact", impacts: Sequence["Impact"], are_headlines: bool, rough: bool
) -> None:
    """A model that gives ranges knows sizes only roughly, so it gets no precise prices."""
    is_tied = any(x.read and _is_tied(x) for x in impacts)

    def cells(step: "Simulation") -> dict[str, Any]:
        price, is_rough = step.expected_price, rough and bool(step.weight)
        cause: dict[str, Any] = {"Effect": step.effect, "If the cause": step.price}
        cause = {"If the cause (80%)": _range(step.range)} if rough else cause
        is_idle = step.expect == "no clear move" or not (step.news or step.weight)
        return {
            "Expect": step.expect if step.news or step.weight else "",
            "Expected": f"about {price:.2f}" if is_rough else price,
            **({"Alone": step.own_likely_price} if is_tied else {}),
            "Weight": step.weight,
            # Without an attributor, the price with no news has no other column.
            **{key: "" if is_idle and price is not None else x for key, x in cause.items()},
        }

    if are_headlines:
        days = f" in {len(quiet.path)} days" * bool(quiet.path[1:])
        rows = [
            {"What if": "(no news)" if x is quiet else x.name, **cells(x.path[0])}
            | {key + days: value for key, value in _interval(x.path[-1]).items()}
            for x in (quiet, *impacts)
        ]
    else:
        rows = [
            {"What if": ": ".join(filter(None, [x.name, step.label])), "Day": step.day}
            | cells(step)
            | _interval(step)
            for x in (quiet, *impacts)
            for step in x.path
            if step.news or step.weight or step is x.path[-1]
        ]
    state = quiet.state
    _show(f"{state.question} (at {state.last.p:.3f} on {_when(state)})", rows)
    _print_reasons((step.label, step.reason) for x in impacts for step in x.path)


def _print_across(name: str, result: "WhatIf", most: int) -> None:
    from swm_jax.analyst.what_ifs import in_words

    own = [x for x in result.impacts if x.name == name]
    moving = [x for x in own if abs(x.move) >= LEAST_MOVE]
    newest = max(own, key=lambda x: x.state.last.t)
    title = f"What if: {name} (from {_when(newest.state)} to {newest.path[-1].day})"
    if not moving:
        return _print_wrapped(f"{title} No market is affected.")
    is_tied = any(x.read and _is_tied(x) for x in moving[:most])
    are_mixed = any(newest.state.last.t - x.state.last.t > HOUR for x in moving)
    rows: list[dict[str, Any]] = [
        {
            "Market": x.state.question,
            "Now": x.state.last.p,
            **({"As of": _when(x.state)} if are_mixed else {}),
            "Expect": in_words(x.no_news[-1].likely_price, x.path[-1].likely_price),
            "Expected": x.path[-1].likely_price,
            **({"Alone": x.path[-1].own_likely_price if x.read else ""} if is_tied else {}),
            **_interval(x.path[-1]),
        }
        for x in moving[:most]
    ]
    _show(title, rows)
    events = {x.state.event_id for x in moving[:most]}
    notes = [f"Markets that move less: {len(moving) - most}."] * bool(moving[most:]) + [
        f"The {t.markets} outcomes of event {t.event_id} add up to {t.before:.3f} before and "
        f"{t.after:.3f} after."
        for t in result.totals
        if t.name == name and t.markets > 1 and t.event_id in events
    ]
    if notes:
        _print_wrapped(" ".join(notes))
    _print_reasons((x.state.question, step.reason) for x in moving[:most] for step in x.path)


def _show(
    title: str, rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str] = _FORMATS
) -> None:
    *lines, last = textwrap.wrap(plain(title), WIDTH) or [""]
    print(*lines, sep="\n", end="\n" * bool(lines))
    Table(last, rows, formats=formats).show(WIDTH, within=WIDTH)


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
    _show(title, rows, {effect: "+z.3f", "Teacher": ".2f"})
    _print_reasons((item.title or "", item.reason) for item in shown)
    _print_wrapped(e.verdict)
    for note in (*e.notes, CAVEAT):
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
