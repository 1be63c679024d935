"""A table as named columns of text, however it was saved, and the columns' usual names."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

import pandas as pd

from swm_jax.corpus.exchanges import ExchangeReply
from swm_jax.method.types import NewsItem
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.frames import is_numbered
from swm_jax.support.text import plain

MAX_COLUMNS = 2000
# Columns with these names take a role without a flag. An earlier name is preferred.
NAMES = {
    "time": "published_at published pubdate publication_date publish_date t timestamp datetime "
    "time date day",
    "price": "p yes_price yes probability_yes close close_price closing_price close_share_price "
    "price probability prob chance forecast last last_price value",
    "market": "market_id ticker market_ticker slug symbol series market contract token_id",
    "question": "question market_question",
    "subtitle": "yes_sub_title subtitle group_item_title",
    "outcome": "candidate answer contract_name outcome name side",
    "title": "title headline headline.main",
    "description": "description rules rules_primary summary abstract snippet content body text",
    "event": "event_id event_ticker event",
    "category": "categories category tags",
    "platform": "platform exchange",
    "exclusive": "exclusive mutually_exclusive neg_risk",
    "end": "scheduled_end expected_expiration_time end_date",
    "end_known": "end_known_at",
    "payout": "payout result resolution settlement_value resolved_outcome",
    "settled": "settled_at settled_time settled_date settlement_ts settlement_time settlement_date "
    "resolved_at resolved_time resolved_date resolution_time resolution_date",
    "url": "url link",
    "source": "source publisher outlet",
}

Rows = Iterator[tuple[int, Any]]  # Each row comes with its number.
T = TypeVar("T")


@dataclass
class Sheet:
    file: Location
    form: str = ""  # This says how the table was saved, as in "utf-8 with commas".
    place: str = "line {}"  # Messages name a row in this way. Its number is the index of `cells`.
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)  # A missing value is "".
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: Counter[str] = field(default_factory=Counter)
    notes: set[str] = field(default_factory=set)  # These tell the user what had to be assumed.
    captions: list[str] = field(default_factory=list)  # These are titles and notes around the rows.
    nested: set[str] = field(default_factory=set)  # These columns' objects were left out.
    # A saved reply of an exchange, or a feed, is read as the collectors would read it.
    reply: ExchangeReply | None = None
    feed: list[NewsItem] | None = None

    @property
    def listing(self) -> str:
        nesting = (
            f" The values in {listed(sorted(self.nested))} are nested, and cannot be read. Flatten "
            "them into columns first, as pandas.json_normalize does."
        )
        return f"The columns are {listed(self.cells.columns)}." + nesting * bool(self.nested)

    def find(self, names: Iterable[str]) -> list[str]:
        own = {name.casefold(): name for name in self.cells.columns}
        return [own[k] for k in dict.fromkeys(plain(n).casefold() for n in names) if k in own]

    def fault(self, message: str, row: Any = None, column: Any = None) -> SwmError:
        if row is not None and self.place != "line {}":
            row, column = None, ", ".join(filter(None, [self.place.format(row), column]))
        return SwmError(message, file=self.file, line=row and int(row), field=column)

    def convert(self, cells: pd.Series, read: Callable[[str], T]) -> list[T]:
        """Applies `read` once to each distinct cell, and adds the cell's place to any error."""
        values = {}
        for row, cell in cells.drop_duplicates().items():
            try:
                values[cell] = read(cell)
            except SwmError as error:
                raise self.fault(error.message, row, cells.name) from None
        return [values[cell] for cell in cells.tolist()]


@lru_cache(2**14)
def key(name: str) -> str:
    """Reduces a column's name to its letters and digits, without a plural, a unit or a zone."""
    bare = re.sub(r"[(\[][^()\[\]]*[)\]]|\b(utc|es?t|local)\b", "", name.lower().replace("_", " "))
    return re.sub(r"\W", "", bare).removesuffix("s") or name


def listed(names: Collection[str]) -> str:
    return ", ".join(repr(name[:40]) for name in islice(names, 12)) + ", ..." * (len(names) > 12)


def from_objects(table: Sheet, objects: Rows) -> None:
    def rows() -> Rows:
        names: set[str] = set()
        for n, value in objects:
            if not isinstance(value, dict) or len(names := names.union(value)) > MAX_COLUMNS:
                raise table.fault(f"Give objects, with at most {MAX_COLUMNS:,} keys in all.", n)
            yield n, {plain(name): _cell(table, name, cell) for name, cell in value.items()}

    from_rows(table, rows())


def from_frame(table: Sheet, source: pd.DataFrame | pd.Series) -> None:
    """The index becomes a column, unless it only numbers the rows."""
    frame = source.to_frame(source.name or "price") if isinstance(source, pd.Series) else source
    if frame.columns.nlevels > 1 and frame.columns.get_level_values(0).nunique() == 1:
        frame = frame.droplevel(0, axis=1)  # A pivot puts one label above all the outcomes.
    is_count = is_numbered(frame.index) and not frame.index.name
    frame = frame.reset_index(drop=is_count, allow_duplicates=True)
    columns = [
        c.map(partial(_cell, table, name)) if c.dtype == object else c.astype(str)
        for name, c in frame.items()
    ]
    for i, (_, column) in enumerate(frame.items()):  # A missing value turns the id 71 into 71.0.
        if not pd.api.types.is_string_dtype(column.dropna()):
            columns[i] = columns[i].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    _named(table, pd.DataFrame(dict(enumerate(columns))), frame.columns)


def from_rows(table: Sheet, rows: Rows, header: Iterable[str] = ()) -> None:
    """Builds the frame in batches, because pandas holds text in far less memory than Python."""
    batches = iter(lambda: dict(islice(rows, 10_000)), {})
    frames = [pd.DataFrame(list(batch.values()), list(batch), dtype="str") for batch in batches]
    cells = pd.concat(frames or [pd.DataFrame()])
    _named(table, cells, header or cells.columns)


def _named(table: Sheet, cells: pd.DataFrame, names: Iterable[Any]) -> None:
    if cells.empty or cells.shape[1] > MAX_COLUMNS:
        fault = "no rows" if cells.empty else f"more than the limit of {MAX_COLUMNS:,} columns"
        raise table.fault(f"The table has {fault}. Check where it came from.")
    columns: dict[str, pd.Series] = {}
    for i, name in enumerate(plain(as_text(name)) for name in names):
        column = cells.iloc[:, i].astype("str").fillna("").str.strip()
        if not columns.setdefault(name or f"Unnamed: {i}", column).equals(column):
            raise table.fault("Two columns have this name. Rename one.", column=name)
    table.cells = pd.DataFrame(columns)


def _cell(table: Sheet, name: Any, value: Any) -> str:
    text = as_text(value)
    if not text and pd.api.types.is_list_like(value) and len(value):
        table.nested.add(plain(str(name)))
    return text


def as_text(value: Any) -> str:
    if isinstance(value, dict):  # GNews and NewsAPI give a source as an object with a name.
        value = value.get("name")
    if pd.api.types.is_list_like(value):
        value = "; ".join(filter(None, map(as_text, value)))
    # JSON can hold half of a character, which pandas cannot store.
    return "" if pd.isna(value) else str(value).encode(errors="ignore").decode()
