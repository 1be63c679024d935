"""A ledger: prediction rows that say when they were issued. Rows are added, and never changed."""

from collections.abc import Sequence

import pandas as pd

from swm_jax.corpus.closes import close_day
from swm_jax.inference.ledger_index import as_rows, read_index
from swm_jax.inference.predictions import Prediction
from swm_jax.support.errors import Location
from swm_jax.support.files import as_path, check_output, json_kind, locked
from swm_jax.support.jsonl import append_jsonl
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY

LEDGER = json_kind("a ledger", "market_id", "issued_at")
WAIT_SECONDS = 120  # A writer waits this long for another to finish.
FORECASTER = ["model_id", "method", "ranges", "level"]  # Rows that differ in these stay apart.


def check_ledger(file: Location) -> None:
    """Refuses a file that is no ledger, or that has a damaged row, before any slow work."""
    check_output(as_path(file), LEDGER)
    read_ledger(file)


def read_ledger(file: Location, interrupt: Advance = no_progress) -> pd.DataFrame:
    """Returns what scoring needs of each row."""
    return read_index(as_path(file), interrupt)[0]


def append(file: Location, rows: Sequence[Prediction]) -> int:
    """Adds the rows that are new, and returns their number. The first forecast of a kind stands."""
    path, earliest = as_path(file).resolve(), min((row.t for row in rows), default=0)
    with locked(path, WAIT_SECONDS):
        stored, place = read_index(path)
        known = set(_identities(stored[stored["t"] > earliest - DAY]))
        del stored
        new = [
            row for row, x in zip(rows, _identities(as_rows(rows)), strict=True) if x not in known
        ]
        if new:
            append_jsonl(path, new, after=place.size)
            read_index(path, only_grew=place)
    return len(new)


def _identities(rows: pd.DataFrame) -> list[tuple[object, ...]]:
    keys = rows[[*FORECASTER, "market_id", "days", "task", "replayed"]]
    keys = keys.fillna({"level": 0, "days": 0}).assign(close=[*map(close_day, rows["t"])])
    return list(keys.itertuples(index=False, name=None))
