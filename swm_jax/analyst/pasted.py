"""Daily prices as they are typed, or pasted from a spreadsheet. Faults are `ValueError`s."""

import re
from datetime import date, timedelta
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from swm_jax.support.fields import Probability
from swm_jax.support.times import parse_day

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e-?\d+)?[%¢]?", re.IGNORECASE)
_DATE = re.compile(r"\s*(\d{1,4}[-/.]\d\d?[-/.]\d{1,4})([ T]00:00(?::00)?Z?)?(?![\d:])[ \t,;]?")


class Pasted(NamedTuple):
    prices: list[float]  # Oldest first.
    day: date | None  # The day of the last price, if they came with dates.


def read_pasted(text: str) -> Pasted:
    """Reads a list, a row or a column. A column may have a header, dates, and a No column."""
    text = re.sub(r"[^\S\t\r\n]+", " ", text.replace("\ufeff", "").replace('"', ""))
    text = re.sub(r"\$ ?(?=[\d.])", "", text)  # A contract pays a dollar, so $0.42 is 0.42.
    if text.lstrip().startswith("["):  # A program printed this list, and may have wrapped it.
        text = " ".join(text.split())
    lines = re.sub(r" (?=[%¢])", "", text).strip().strip(",;[] ").splitlines()
    header = []
    if lines[1:] and not re.search(r"\d|^\s*(nan|inf)", lines[0], re.IGNORECASE):
        header = [name.strip().casefold() for name in re.split("[\t,;]", lines.pop(0))]
    days, rows = [], []
    if "no" in header and "yes" not in header:
        raise ValueError("These are the prices of No. Paste those of Yes.")
    has_dates = any(map(_DATE.match, lines))
    for number, line in enumerate(lines or [""], start=1 + bool(header)):
        if has_dates and not line.strip(" ,;\t"):
            continue  # A blank line is harmless here, since the dates show any missing day.
        if dated := _DATE.match(line):
            days.append(parse_day(dated[1]))
            line = line[dated.end() :]
        if lines[1:] and not line.strip():
            raise ValueError(
                f"Line {number} has no price, which would shift the earlier days. Fill it in."
            )
        rows.append(_cells(line, alone=not (lines[1:] or dated)))
    if days and len(days) < len(rows):
        raise ValueError("Some lines have no date. Give one on every line, or on none.")
    if _has_columns(rows, lines, bool(header or days)):
        names = header[-len(rows[0]) :]
        if "yes" not in names or len({len(names), *map(len, rows)}) > 1:
            raise ValueError(
                "There are several columns. Paste only the Yes prices, after any dates such as "
                "2025-11-30."
            )
        rows = [[row[names.index("yes")]] for row in rows]
    prices = _numbers([cell for row in rows for cell in row])
    return _by_day(days, prices) if days else Pasted(prices, None)


def _split_prices(value: Any) -> Any:
    return read_pasted(value).prices if isinstance(value, str) else value


Prices = Annotated[tuple[Probability, ...], BeforeValidator(_split_prices)]


def with_pasted_day(fields: Any) -> Any:
    """Sets a market's `date` from any dates among its pasted prices, before it is validated."""
    if isinstance(fields, dict) and isinstance(fields.get("prices"), str):
        try:
            day = read_pasted(fields["prices"]).day
        except ValueError:  # Validating the prices will report this, with the field's name.
            return fields
        return fields | {"date": day} if day else fields
    return fields


def _cells(line: str, alone: bool) -> list[str]:
    """Splits a line into cells. If it is `alone`, then 0,1 is two prices and not a decimal."""
    line = line.strip(" ").removesuffix(",")
    cells = re.split(r" ?[;\t] ?|, | ", line)
    # A comma is decimal if something else separates the prices, or if a unit follows it.
    decimal = all(re.fullmatch(r"\d+(,\d+)?[%¢]?", cell) for cell in cells)
    if decimal and (cells[1:] or not alone or line.endswith(("%", "¢"))):
        return cells
    return re.split(r" ?[,;\t] ?| ", line)


def _has_columns(rows: list[list[str]], lines: list[str], is_table: bool) -> bool:
    """A long list may be wrapped over lines, but then they end in commas."""
    wrapped = all(line.rstrip().endswith(",") for line in lines[:-1])
    return max(map(len, rows)) > 1 and (is_table or not wrapped)


def _numbers(cells: list[str]) -> list[float]:
    for cell in cells:
        if not _NUMBER.fullmatch(cell):
            what = f"Cannot read {cell[:20]!r} as a price" if cell else "A price is blank"
            raise ValueError(f"{what}. Give a number from 0 to 1 for each day, as in 0.41,0.44")
    numbers = [float(cell.rstrip("%¢").replace(",", ".")) for cell in cells]
    units = [cell.endswith(("%", "¢")) for cell in cells]
    if any(units) and any(not unit and "." not in c for c, unit in zip(cells, units, strict=True)):
        raise ValueError("Only some prices have a unit. Give each one, as in 0.5% 0.8%")
    prices = [round(x / 100, 12) if unit else x for x, unit in zip(numbers, units, strict=True)]
    for place, (cell, price) in enumerate(zip(cells, prices, strict=True), start=1):
        if not 0 <= price <= 1:
            remedy = (
                f"For cents, write {cell}%, or divide by 100."
                if 1 < price <= 100
                else "Correct it."
            )
            raise ValueError(
                f"Price {place} is {cell[:20]}, but a price lies between 0 and 1. {remedy}"
            )
    return prices


def _by_day(days: list[date], prices: list[float]) -> Pasted:
    ordered = sorted(zip(days, prices, strict=True))
    for (before, _), (after, _) in pairwise(ordered):
        if after - before != timedelta(days=1):
            raise ValueError(f"{before} is followed by {after}. Give one price for each day.")
    return Pasted([price for _, price in ordered], ordered[-1][0])
