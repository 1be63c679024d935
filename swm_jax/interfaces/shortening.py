"""Writes the API's answers as JSON that is small enough for an assistant's context.

An answer that fits stays whole. Any other loses its details, and then its last entries.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import asdict
from datetime import date
from typing import Any

from swm_jax.analyst.brief.result import Brief
from swm_jax.analyst.explanations import Explanation
from swm_jax.analyst.what_ifs import OWN
from swm_jax.interfaces import bodies

MAX_BYTES = 9_500  # With the protocol's envelope, a message is then under 10 KB.
MAX_TEXT = 240
MAX_STORIES = 4

_FOR_CHARTS = ("quantiles", "shares", "days", "headlines_to_try", "history")
_OF_A_DAY = (*OWN, "mean_price", "median_price", "point", "drift")
_DAYS = (
    "Each path has only its first and last day, without details. For another day, give it as "
    "`days`. For the details, ask about one market and one headline, with `days` of 1."
)

Json = dict[str, Any]


def found(reply: bodies.Found, offset: int) -> str:
    """The reply's markets already start at `offset`."""
    whole, total = _plain(reply), reply.total
    if total == len(reply.markets) and (text := _if_small(whole)):
        return text
    return _page(lambda some: whole | {"markets": some}, whole["markets"], offset, total, "markets")


def across(reply: bodies.AcrossReply, offset: int) -> str:
    whole = _plain(reply)
    if not offset and (text := _if_small(whole)):
        return text
    # Each headline's largest move comes before any headline's second.
    ranks = Counter[str]()
    ranked = []
    for impact in whole["impacts"]:
        ranks[impact["name"]] += 1
        ranked.append((ranks[impact["name"]], impact))
    impacts = [x for _, x in sorted(ranked, key=lambda pair: pair[0])]

    def answer(some: list[Json]) -> Json:
        events = {(x["name"], x["event_id"]) for x in some}
        totals = [x for x in whole["totals"] if (x["name"], x["event_id"]) in events]
        # An entry's name is its headline, and its move is measured from the path with no news.
        shown = _without(some, (*_OF_A_DAY, "news", "no_news"))
        return whole | {"impacts": shown, "totals": totals}

    return _page(answer, impacts[offset:], offset, len(impacts), "impacts", _DAYS)


def simulated(reply: bodies.SimulateReply, offset: int) -> str:
    whole = _plain(reply)
    if not offset and (text := _if_small(whole)):
        return text
    short = _without(whole, _OF_A_DAY)
    entries = [x | {"path": _without(x["path"], ["news"])} for x in short["simulations"]]

    def answer(some: list[Json]) -> Json:
        return short | {"simulations": some}

    return _page(answer, entries[offset:], offset, len(entries), "headlines", _DAYS)


def explained(reply: Explanation, offset: int) -> str:
    whole = _plain(reply)
    if not offset and (text := _if_small(whole)):
        return text
    items = whole["news"]
    return _page(lambda some: whole | {"news": some}, items[offset:], offset, len(items), "items")


def briefed(brief: Brief, offset: int) -> str:
    whole = _plain(brief)
    if not offset and (text := _if_small(whole)):
        return text
    episodes = whole["episodes"]  # This is None without a first day.
    repeated = ("lower", "upper", "own_expected_price")  # `tomorrow` has these.
    entries = [
        {key: value for key, value in x.items() if key not in repeated}
        | {"news": x["news"][:1], "coming": x["coming"][:1]}
        for x in whole["markets"]
    ] + whole["absent"]

    def answer(some: list[Json]) -> Json:
        markets, absent = [x for x in some if "why" not in x], [x for x in some if "why" in x]
        record = brief.record and {"verdict": brief.verdict}
        stories = episodes and [x | {"news": x["news"][:1]} for x in episodes[:MAX_STORIES]]
        return whole | {"markets": markets, "absent": absent, "record": record, "episodes": stories}

    details = (
        "Each market has only its likeliest headline, and `explain` gives the others. Any track "
        "record has only its verdict, and the command `swm brief` shows its table."
    )
    if episodes and episodes[MAX_STORIES:]:
        details += f" This has only {MAX_STORIES} of the {len(episodes)} episodes."
    return _page(answer, entries[offset:], offset, len(entries), "markets", details)


def _page(
    answer: Callable[[list[Json]], Json],
    entries: list[Json],
    offset: int,
    total: int,
    noun: str,
    *details: str,
) -> str:
    """Returns the answer with as many of the entries as fit, and always with the first."""

    def showing(count: int) -> Json:
        end, left_out = offset + count, list(details)
        if count < total:
            which = f"{offset + 1} to {end}" if count else "none"
            more = f" For the next, call again with offset={end}." * (end < total)
            left_out.insert(0, f"This has {which} of the {total} {noun}.{more}")
        return _short(answer(entries[:count])) | {"left_out": left_out}

    count = min(1, len(entries))
    while count < len(entries) and _if_small(showing(count + 1)):
        count += 1
    return _text(showing(count))


def _text(answer: Json) -> str:
    return json.dumps(answer, default=date.isoformat, separators=(",", ":"))


def _if_small(answer: Json) -> str | None:
    """The protocol sends the text inside JSON, which escapes it again."""
    return text if len(json.dumps(text := _text(answer))) <= MAX_BYTES else None


def _plain(reply: Any) -> Json:
    """The notes of each day are left out, as the answer's own repeat them."""
    answer = asdict(reply)
    notes = {"notes": answer["notes"]} if "notes" in answer else {}
    return _without(answer, (*_FOR_CHARTS, "notes")) | notes


def _without(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(x, keys) for key, x in value.items() if key not in keys}
    return [_without(x, keys) for x in value] if isinstance(value, list | tuple) else value


def _short(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _short(x, name) for name, x in value.items() if x is not None}
    if isinstance(value, list | tuple):
        ends = [*value[:1], *value[1:][-1:]] if key in ("path", "no_news") else value
        return [_short(x, key) for x in ends]
    if isinstance(value, str) and key in ("name", "news", "question", "title", "reason"):
        return value[:MAX_TEXT] + "..." * (len(value) > MAX_TEXT)
    return round(value, 4) if isinstance(value, float) else value
