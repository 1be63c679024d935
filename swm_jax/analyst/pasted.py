"""Daily prices as they are typed, or pasted from a spreadsheet. Faults are `ValueError`s."""

import re
from datetime import date, timedelta
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from swm_jax.corpus.importing.cells import HUNDREDTHS, MONEY, NUMBER, UNIT_IN_NAME, read_number
from swm_jax.support.fields import Probability
from swm_jax.support.times import parse_day

_UNIT = re.compile(HUNDREDTHS, re.IGNORECASE)
_DATE = re.compile(r"\s*(\d{1,4}[-/.]\d\d?[-/.]\d{1,4})([ T]00:00(?::00)?Z?)?(?![\d:])[ \t,;]?")


class Pasted(NamedTuple):
    prices: list[float]  # Oldest first.
    day: date | None  # The day of the last price, if they came with dates.


def read_pasted(text: str) -> Pasted:
    """Reads a list, a row or a column. A column may have a header, dates, and a No column."""
    text = re.sub(rf"(?i){MONEY}", "", text)  # A contract pays a dollar, so $0.42 is 0.42.
    text = re.sub(r"[^\S\t\r\n]+", " ", text.replace("\ufeff", "").replace('"', ""))
    if text.lstrip().startswith("["):  # A program printed this list, and may have wrapped it.
        text = " ".join(text.split())
    text = re.sub(rf"(?i)(?<=\d) (?=({HUNDREDTHS})(?![a-z]))", "", text)
    lines = text.strip().strip(",;[] ").splitlines()
    header = []
    if lines[1:] and _is_header(lines[0]):
        header = re.split("[\t,;]", lines.pop(0).rstrip("\t,; "))
    if "no" in (sides := list(map(_side, header))) and "yes" not in sides:
        raise ValueError(
            "The header says that these are the prices of No. Paste those of Yes, or if these "
            "are, leave the header out."
        )
    days, rows = [], []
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
    heading = " ".join(header)
    if _has_columns(rows, lines, bool(header or days)) or "no" in sides:
        header, sides = header[-len(rows[0]) :], sides[-len(rows[0]) :]
        if sides.count("yes") != 1 or len({len(sides), *map(len, rows)}) > 1:
            raise ValueError(
                "There are several columns. Paste only the Yes prices, after any dates such as "
                "2025-11-30."
            )
        heading, rows = header[sides.index("yes")], [[row[sides.index("yes")]] for row in rows]
    prices = _numbers([cell for row in rows for cell in row], heading)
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


def _is_header(line: str) -> bool:
    """A header may hold a whole number, as "Price 2026" does, but nothing that is like a price."""
    has_price = re.search(rf"(?i)[.,]\d|\d({HUNDREDTHS})|^\s*(nan|inf)\b", line)
    is_words = re.search(r"[^\W\d]{2}", line) or not re.search(r"\d", line)
    return bool(is_words and not has_price and not _DATE.match(line))


def _side(heading: str) -> str | None:
    """Returns "yes" or "no" for a heading such as "Yes", "no_price" or "Price (No)"."""
    words = re.findall("[a-z]+", heading.casefold().replace("price", " "))
    sides = {"yes", "no"}.intersection(words)
    return sides.pop() if len(sides) == 1 else None


def _cells(line: str, alone: bool) -> list[str]:
    """Splits a line into cells. If it is `alone`, then 41,44 is two prices and not a decimal."""
    line = line.strip(" ").removesuffix(",")
    cells = re.split(r" ?[;\t] ?|, | ", line)
    # A comma is decimal if something else separates the prices, or if a unit follows it.
    decimal = all(re.fullmatch(rf"(?i)\d+(,\d+)?({HUNDREDTHS})?", cell) for cell in cells)
    if decimal and (cells[1:] or not alone or _UNIT.search(line)):
        return cells
    if re.fullmatch(r"0,\d+", line) and line != "0,1":  # This cannot be two prices.
        return cells
    if re.fullmatch(r"0,\d[\d, ]*|1,0", line) or re.search(r"(?<![\d.])\d,0\d", line):
        raise ValueError(
            "A comma here may be a decimal point, or may separate two prices. Write them as "
            "0.41,0.44 or as 0,41; 0,44"
        )
    return re.split(r" ?[,;\t] ?| ", line)


def _has_columns(rows: list[list[str]], lines: list[str], is_table: bool) -> bool:
    """A long list may be wrapped over lines, but then they end in commas."""
    wrapped = all(line.rstrip().endswith(",") for line in lines[:-1])
    return max(map(len, rows)) > 1 and (is_table or not wrapped)


def _numbers(cells: list[str], heading: str) -> list[float]:
    for cell in cells:
        if not NUMBER.fullmatch(cell):
            what = f"Cannot read {cell[:20]!r} as a price" if cell else "A price is blank"
            raise ValueError(f"{what}. Give a number from 0 to 1 for each day, as in 0.41,0.44")
    has_unit = [bool(_UNIT.search(cell)) for cell in cells]
    in_hundredths = all(has_unit) or re.search(UNIT_IN_NAME, heading)
    if any(has_unit) and not in_hundredths:
        raise ValueError("Only some prices have a unit. Give each one, as in 0.5% 0.8%")
    prices = [round(x / 100, 12) if in_hundredths else x for x in map(read_number, cells)]
    for place, (cell, price) in enumerate(zip(cells, prices, strict=True), start=1):
        if not 0 <= price <= 1:
            top = "100%" if in_hundredths else "1"
            may_be_cents = not in_hundredths and 1 < price <= 100
            remedy = (
                f"For cents, write {cell}%, or divide by 100." if may_be_cents else "Correct it."
            )
            raise ValueError(
                f"Price {place} is {cell[:20]}, but a price lies between 0 and {top}. {remedy}"
            )
    return prices


def _by_day(days: list[date], prices: list[float]) -> Pasted:
    ordered = sorted(zip(days, prices, strict=True))
    for (before, _), (after, _) in pairwise(ordered):
        if after - before != timedelta(days=1):
            raise ValueError(f"{before} is followed by {after}. Give one price for each day.")
    return Pasted([price for _, price in ordered], ordered[-1][0])
