"""What scoring needs of a ledger's rows, kept in a hidden file so that each row is read only once.

The index is only a cache. If it is missing or damaged, or the ledger was edited, it is made again.
"""

import json
import logging
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from swm_jax.inference.predictions import Prediction
from swm_jax.method.mixture import QUANTILES
from swm_jax.support.chunks import chunks
from swm_jax.support.errors import SwmError, located
from swm_jax.support.files import atomic, locked, remove_leftovers, unzipped
from swm_jax.support.jsonl import MAX_LINE, parse_line
from swm_jax.support.progress import Advance, no_progress, progress
from swm_jax.support.times import parse_published

log = logging.getLogger(__name__)

VERSION = 1
SECONDS_BETWEEN_SAVES = 20
QUANTILE_COLUMNS = [f"quantile_{level}" for level in QUANTILES]
_NAMES = ["market_id", "event_id", "model", "model_id", "method", "ranges", "task"]
_NUMBERS = [
    *("t", "days", "issued_at", "priced_at", "before_price", "pred_delta", "true_delta"),
    *("level", "lower", "upper", "rise_probability", "volatility"),
]
_OTHERS = {"replayed": bool, "newest_news": float} | dict.fromkeys(QUANTILE_COLUMNS, float)
_COLUMNS = [*_NAMES, *_NUMBERS, *_OTHERS]
_ROW_START = b'{"format_version"'


@dataclass
class Place:
    """How far into the ledger the index reaches."""

    size: int = 0  # In bytes, after any unzipping.
    lines: int = 0
    checksum: int = 0
    stamp: list[int] = field(default_factory=list)  # While the file has this, it is unchanged.
    version: int = VERSION


def read_index(
    path: Path, interrupt: Advance = no_progress, only_grew: Place | None = None
) -> tuple[pd.DataFrame, Place]:
    """Returns a row for each of the ledger's. A ledger that has not been written yet has none.

    A writer that holds the lock knows that the ledger `only_grew` from some place, which saves
    checking all that lies before it.
    """
    if not path.exists():
        return as_rows([]), Place()
    (rows, place), status = _load(path), path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if place.stamp == stamp:
        return rows, place
    with unzipped(path) as file, progress("Reading the ledger", None, len(rows)) as advance:
        if not (place == only_grew or _checksum(file, place.size) == place.checksum):
            rows, place = as_rows([]), Place()
        file.seek(place.size)
        parts, saved_at, reached = [rows], time.monotonic(), replace(place)
        for some in chunks(_rows_from(file, path, reached), 2048):
            parts.append(as_rows(some))
            advance(len(some))
            if time.monotonic() > saved_at + SECONDS_BETWEEN_SAVES:
                parts, saved_at = [_joined(parts)], time.monotonic()
                _save(path, parts[0], replace(reached, stamp=[]))
            interrupt(0)
    rows, place = _joined(parts), replace(reached, stamp=stamp)
    _save(path, rows, place)
    return rows, place


def as_rows(predictions: Iterable[Prediction]) -> pd.DataFrame:
    """Returns these predictions as rows of an index. A name that is missing is empty text."""
    rows = pd.DataFrame(map(_summary, predictions), columns=_COLUMNS)
    types = dict.fromkeys(_NAMES, "str") | dict.fromkeys(_NUMBERS, float) | _OTHERS
    return rows.astype(types).astype(dict.fromkeys(_NAMES, "category"))


def _summary(row: Prediction) -> tuple[object, ...]:
    names = {name: getattr(row, name) or "" for name in _NAMES}
    names["event_id"] = row.event_id or row.market_id
    # Fitting the ranges again starts no new record.
    names["ranges"] = row.ranges if row.ranges in (None, "plain") else "fitted"
    texts = ((item.published_at or "").strip() for item in row.news)
    return (
        *((name or "").encode(errors="backslashreplace").decode() for name in names.values()),
        *(getattr(row, name) for name in _NUMBERS),
        row.replayed,
        max((parse_published(text) if text else 0 for text in texts), default=None),
        *(row.quantiles or [None] * len(QUANTILES)),
    )


def _rows_from(file: IO[bytes], path: Path, place: Place) -> Iterator[Prediction]:
    """Yields the rows after `place`, and moves it past each."""
    while line := file.readline(4 * MAX_LINE):
        text, row = line.decode(errors="surrogateescape").removeprefix("\ufeff"), None
        with located(path, place.lines + 1):
            try:
                value = parse_line(text) if text.strip() else None
            except SwmError:
                if line.endswith(b"\n") or not _ROW_START.startswith(line[: len(_ROW_START)]):
                    raise
                log.warning("%s: its last row is not yet written whole, and is left out.", path)
                return
            if text.strip() and (row := Prediction.model_validate(value)).issued_at is None:
                fault = "A ledger's rows say when they were issued. Move this row to another file."
                raise SwmError(fault, field="issued_at")
        place.size, place.lines = place.size + len(line), place.lines + line.endswith(b"\n")
        place.checksum = zlib.crc32(line, place.checksum)
        if row:
            yield row


def _checksum(file: IO[bytes], size: int) -> int | None:
    """Returns None if the file has fewer bytes than that."""
    checksum = 0
    while size and (block := file.read(min(size, 2**20))):
        checksum, size = zlib.crc32(block, checksum), size - len(block)
    return None if size else checksum


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    parts = [part for part in parts if len(part)] or parts[:1]
    columns: dict[str, Any] = {}
    for name in _COLUMNS:  # Taking each column out of the parts keeps only one copy in memory.
        pieces = [part.pop(name) for part in parts]
        is_name = name in _NAMES
        columns[name] = union_categoricals(pieces, True) if is_name else np.concatenate(pieces)
    return pd.DataFrame(columns, copy=False)


def _index_of(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.index")


def _load(path: Path) -> tuple[pd.DataFrame, Place]:
    with suppress(OSError, BadZipFile, EOFError, KeyError, TypeError, ValueError):
        with np.load(_index_of(path)) as arrays:
            columns = {name: arrays[name] for name in _COLUMNS}
            about = json.loads(arrays["about"].tobytes())
        for name, texts in about.pop("names").items():
            columns[name] = pd.Categorical.from_codes(columns[name], pd.Index(texts, dtype="str"))
        if (place := Place(**about)).version == VERSION:
            return pd.DataFrame(columns, copy=False), place
    return as_rows([]), Place()


def _save(path: Path, rows: pd.DataFrame, place: Place) -> None:
    """If the index cannot be saved, the next run is only slower."""
    about = asdict(place) | {"names": {name: [*rows[name].cat.categories] for name in _NAMES}}
    arrays: dict[str, Any] = {x: rows[x].cat.codes if x in _NAMES else rows[x] for x in _COLUMNS}
    with suppress(OSError, SwmError), locked(index := _index_of(path)):
        remove_leftovers(index)
        with atomic(index) as temporary, temporary.open("wb") as file:
            shutil.copymode(path, temporary)
            np.savez(file, about=json.dumps(about).encode(), **arrays)
