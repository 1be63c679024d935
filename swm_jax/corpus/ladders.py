"""Finds the ladders among an event's markets, where the exchange or the wording shows them plainly.

A ladder's questions are the same but for one threshold or one deadline. The wording is read in
English only.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from swm_jax.corpus.events import Event
from swm_jax.corpus.store import Market

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNITS = {"k": 1e3, "m": 1e6, "mil": 1e6, "b": 1e9, "bil": 1e9, "t": 1e12, "tri": 1e12}
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-?)[$€£]?(?P<digits>\d+(?:,\d{3})*(?:\.\d+)?)"
    r"(?: ?(?P<unit>[kmbt]|(?:m|b|tr)illion)\b)?"
)
_DEADLINE = re.compile(
    rf"\b(?P<word>by|before) (?P<end>(?:the )?end of )?(?=\w)"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?"
    r"(?: (?P<day>[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?\b)?)?(?:,? ?(?P<year>20\d\d)\b)?"
)
# Each pattern is for the words before a threshold, and then for those after it.
_ABOVE = (
    r"(above|over|more than|greater than|at least|exceeds?|[>≥]=?) ?$",
    r"%?(\+| or (more|higher|above))",
)
_BELOW = (
    r"(below|under|less than|fewer than|at most|(dip|fall|drop) to|[<≤]=?) ?$",
    r"%? or (less|fewer|lower|below)",
)
_EITHER_WAY = r"\b(hit|reach) $"
_REVERSED = re.compile(r"\b(not|no|never|without|fails?|stays?|remains?|still)\b|n['\u2019]t\b")
_SLACK = 0.01  # Prices that are in order to within this show which way "hit" is meant.


class _Rung(NamedTuple):
    ladder: tuple[str, ...]  # The kind of ladder, and the words around what differs.
    height: float  # A higher rung implies all lower ones.


def event_of(markets: Sequence[Market], prices: Sequence[float], today: date) -> Event:
    found: defaultdict[tuple[str, ...], list[tuple[float, int]]] = defaultdict(list)
    for i, market in enumerate(markets):
        for rung in () if market.exclusive else _rungs(market, today):
            found[rung.ladder].append((rung.height, i))
    ladders = []
    for (kind, *_), rungs in found.items():
        order = tuple(i for _, i in sorted(rungs))
        in_order = all(prices[b] <= prices[a] + _SLACK for a, b in pairwise(order))
        if 1 < len(rungs) == len(dict(rungs)) and (in_order or kind != "either way"):
            ladders.append(order)
    return Event(tuple(i for i, market in enumerate(markets) if market.exclusive), tuple(ladders))


def _rungs(market: Market, today: date) -> Iterator[_Rung]:
    text = market.question.casefold()
    if market.above is not None:
        yield _Rung(("above", _NUMBER.sub("", text)), market.above)
    elif market.below is not None:
        yield _Rung(("below", _NUMBER.sub("", text)), -market.below)
    elif not _REVERSED.search(text):
        yield from _thresholds(text)
        for match in _DEADLINE.finditer(text):
            if (match["month"] or match["year"]) and (deadline := _deadline(match, today)):
                around = text[: match.start()], text[match.end() :]
                yield _Rung(("deadline", *around), -deadline.toordinal())


def _thresholds(text: str) -> Iterator[_Rung]:
    for match in _NUMBER.finditer(text):
        start, end = text[: match.start()], text[match.end() :]
        value = float(match["sign"] + match["digits"].replace(",", ""))
        value *= _UNITS.get((match["unit"] or "")[:3], 1)
        for kind, sign, (ahead, behind) in (("above", 1, _ABOVE), ("below", -1, _BELOW)):
            if re.search(rf"(?<![a-z]){ahead}", start) or re.match(behind, end):
                yield _Rung((kind, start, end), sign * value)
        if re.search(_EITHER_WAY, start):
            yield _Rung(("either way", start, end), value)


def _deadline(match: re.Match[str], today: date) -> date | None:
    """A date with no year is the next such day, since the market is still open."""
    is_start = match["word"] == "before" and not match["end"]
    month = _MONTHS.index(match["month"]) + 1 if match["month"] else 1 if is_start else 12
    day = int(match["day"] or (1 if is_start else 31))
    years = [int(match["year"])] if match["year"] else range(today.year - 1, today.year + 2)
    days = [date(year, month, 1) + relativedelta(day=day) for year in years]
    found = next((each for each in days if each >= today - timedelta(days=7)), days[-1])
    # A market may trade on for some days after its deadline, so the year is then in doubt.
    return found if match["year"] or found >= today else None
