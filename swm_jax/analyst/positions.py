"""What the analyst holds. Sides, shares and costs go only into results, and never to a model."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from io import StringIO
from typing import TYPE_CHECKING, Any, Literal

from swm_jax.corpus.lookup import Markets
from swm_jax.support.errors import SwmError

if TYPE_CHECKING:
    from swm_jax.corpus.importing.table import Sheet

MAX_POSITIONS = 200
# Each column's names, of which an earlier one is preferred. Only the cost may be missing.
COLUMNS = {
    "market": ("market", "market_id", "ticker", "question", "url"),
    "side": ("side", "outcome"),
    "shares": ("shares", "contracts", "quantity", "qty"),
    "cost": ("cost", "cost_per_share", "avg_price", "average_price", "entry_price"),
}


@dataclass(frozen=True)
class Position:
    market_id: str
    side: Literal["yes", "no"]
    shares: float
    cost: float | None = None  # What one share of that side cost.

    def worth(self, price: float) -> float:
        """Returns its value in dollars, if Yes has this price."""
        return self.shares * (price if self.side == "yes" else 1 - price)

    def gain(self, before: float, after: float) -> float:
        return self.worth(after) - self.worth(before)

    def gain_on_cost(self, price: float) -> float | None:
        return None if self.cost is None else self.worth(price) - self.shares * self.cost


def read_positions(source: Any, markets: Markets, day: date | None = None) -> list[Position]:
    """Reads a file of any kind that an import does, a DataFrame, a list of dicts or pasted text.

    Words that match several markets stand for the one that is open on `day`.
    """
    import pandas as pd

    from swm_jax.corpus.importing.formats import read_source
    from swm_jax.corpus.importing.grids import read_csv
    from swm_jax.corpus.importing.options import ImportOptions
    from swm_jax.corpus.importing.table import Sheet

    if isinstance(source, StringIO):
        read_csv(table := Sheet("positions"), source.getvalue())
    else:
        frame = pd.DataFrame(source) if isinstance(source, list) else source
        table = read_source(frame, ImportOptions())
    names = {role: _column(table, role) for role in COLUMNS}
    cells = table.cells
    is_total = cells[names["market"]].str.fullmatch(r"(?i)(grand )?totals?:?|sum|")
    cells = cells[~is_total | (cells[names["side"]] != "")]
    if not 0 < len(cells) <= MAX_POSITIONS:
        raise table.fault(f"List from 1 to {MAX_POSITIONS} positions, one in each row.")
    readers: dict[str, Callable[[str], Any]] = {
        "market": partial(_market, markets, day),
        "side": _side,
        "shares": partial(_shares, "semicolons" in table.form),
        "cost": partial(_cost, names["cost"]),
    }
    columns = (table.convert(cells[name], readers[role]) for role, name in names.items() if name)
    return list(map(Position, *columns))


def _column(table: "Sheet", role: str) -> str:
    from swm_jax.corpus.importing.table import key

    found = [name for x in COLUMNS[role] for name in table.cells if key(str(name)) == key(x)]
    if not (found or role == "cost"):
        raise table.fault(
            f"Give the columns market, side and shares, and maybe cost. There is no {role}. "
            + table.listing
        )
    return str(found[0]) if found else ""


def _market(markets: Markets, day: date | None, cell: str) -> str:
    if not cell:
        raise SwmError("Give a market's id, its address, or words from its question.")
    # A number is an id, or as a word, 26 would match any question about 2026.
    is_number = cell.isdecimal() and cell not in markets.questions
    return markets.find(int(cell) if is_number else cell, day)


def _side(cell: str) -> str:
    from swm_jax.corpus.importing.cells import TRUTHS

    if cell.casefold() not in TRUTHS:
        raise SwmError(f"Cannot read {cell[:40]!r} as a side. Write yes or no.")
    return "yes" if TRUTHS[cell.casefold()] else "no"


def _shares(may_have_decimal_commas: bool, cell: str) -> float:
    text = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}\b)", "", cell).lstrip("'+")
    if may_have_decimal_commas and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise SwmError(f"{cell!r} may be thousands or a fraction. Write it with no separator.")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+,\d+", text):
        text = text.replace(".", "")
    if not re.fullmatch(r"\d{1,12}([.,]\d*)?|[.,]\d+", text):
        raise SwmError(
            f"Cannot read {cell[:40]!r} as shares. Write a number such as 250. A bet against a "
            "market has the side no."
        )
    return float(text.replace(",", "."))


def _cost(heading: str, cell: str) -> float | None:
    from swm_jax.corpus.importing.cells import HUNDREDTHS, read_number

    if math.isnan(cost := read_number(cell)):
        return None
    if re.search(f"(?i){HUNDREDTHS}", cell) or re.search(r"(?i)%|¢|\bcents?\b", heading):
        cost /= 100
    if not 0 <= cost <= 1:
        raise SwmError(f"{cell[:40]!r} is not the cost of one share. Write it as 0.42 or 42¢.")
    return cost
