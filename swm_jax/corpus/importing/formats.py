"""Reads a file of any supported format, or a DataFrame, as a table, a reply or a feed."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from os import PathLike
from typing import Any

import pandas as pd
from bs4 import UnicodeDammit

from swm_jax.corpus.exchanges import read_reply
from swm_jax.corpus.importing.grids import read_csv, read_grid
from swm_jax.corpus.importing.options import ImportOptions
from swm_jax.corpus.importing.table import (
    MAX_COLUMNS,
    Rows,
    Sheet,
    as_text,
    from_frame,
    from_objects,
    listed,
)
from swm_jax.corpus.sources.rss import feed_items
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import unpacked_size, unzipped
from swm_jax.support.hub import local_file
from swm_jax.support.jsonl import MAX_LINE, read_values
from swm_jax.support.text import plain

MAX_BYTES = 2**29
CELL_BYTES = 8  # Even an empty cell takes this much memory, however well its file is packed.
_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*(\[[\s\0]*)?\{")
_JSON_LINES = re.compile(rb"[\s\xef\xbb\xbf]*\{[^\r\n]*\}[ \t]*[\r\n][\s\xef\xbb\xbf]*\{")
_MARKUP = re.compile(rb"(?i)[\s\xef\xbb\xbf]*<(\?xml|!doctype|!--|html|rss|feed|rdf:)")
_UNREAD = {  # These are the first bytes of formats that would otherwise pass for broken text.
    b"BZh": "This is compressed with bzip2. Unpack it, or use gzip.",
    b"\xfd7zXZ": "This is compressed with xz. Unpack it, or use gzip.",
    b"\x28\xb5\x2f\xfd": "This is compressed with Zstandard. Unpack it, or use gzip.",
    b"\xd0\xcf\x11\xe0": "This is an old or encrypted workbook. Save it as a plain .xlsx.",
}

Source = Location | pd.DataFrame | pd.Series


def read_source(source: Source, options: ImportOptions) -> Sheet:
    if isinstance(source, pd.DataFrame | pd.Series):
        with within_memory(table := Sheet(type(source).__name__, "", "iloc[{}]")):
            _read_frame(table, source, options)
    elif isinstance(source, str | PathLike):
        with within_memory(table := Sheet(source)), located(source):
            _read_file(table, options)
    else:
        raise SwmError(f"Give a path, a DataFrame or a Series, not a {type(source).__name__}.")
    return table


@contextmanager
def within_memory(table: Sheet) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise table.fault("The table is too large for this computer's memory. Split it.") from None


def _read_file(table: Sheet, options: ImportOptions) -> None:
    with unzipped(path := local_file(table.file)) as file:
        if _JSON_LINES.match(data := file.read(MAX_LINE)):
            table.form = "JSON Lines"
            return _read_objects(table, lambda: read_values(table.file), options)
        _check_size(table, unpacked_size(data := data + file.read(MAX_BYTES)))
    for start, fault in _UNREAD.items():
        if data.startswith(start):
            raise table.fault(fault)
    if _MARKUP.match(data):
        table.form, table.feed = "a feed", feed_items(data, table.skipped)
    elif data.startswith(b"PAR1"):
        table.form, table.place = "Parquet", "iloc[{}]"
        _read_frame(table, _read_parquet(table, data), options)
    elif data.startswith(b"PK\x03\x04"):
        table.form, table.place = "Excel", "row {}"
        _read_excel(table, data, options.sheet)
        _find_reply(table, _objects(table.cells), options)
    elif _JSON.match(data) or (data.strip() and re.search(r"(?i)\.(nd)?jsonl?(\.gz)?$", path.name)):
        table.form, table.place = "JSON", "item {}"
        _read_json(table, data, options)
    else:
        _read_text(table, data, options.encoding)
        _find_reply(table, _objects(table.cells), options)


def _check_size(table: Sheet, size: int) -> None:
    if size > MAX_BYTES:
        raise table.fault(f"Unpacked, this is over the limit of {MAX_BYTES >> 20} MiB. Split it.")


@contextmanager
def _library_errors(table: Sheet, remedy: str) -> Iterator[None]:
    try:
        yield
    except (SwmError, MemoryError):
        raise
    except Exception as error:  # The libraries raise many kinds of error for a damaged file.
        raise table.fault(f"Cannot read this file ({error!s:.80}). {remedy}") from None


def _read_text(table: Sheet, data: bytes, encoding: str | None) -> None:
    if not data:  # The library would warn that it could not decode it.
        return read_csv(table, "")
    text = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    if encoding and text.original_encoding != encoding.lower():
        raise table.fault(f"This is not {encoding} text. Give another --encoding.")
    table.form = str(text.original_encoding)
    read_csv(table, text.unicode_markup or "")


def _read_parquet(table: Sheet, data: bytes) -> pd.DataFrame:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with _library_errors(table, "Mend it, or use CSV."):
        file, batches, size = ParquetFile(io.BytesIO(data)), [], 0
        _check_size(table, CELL_BYTES * file.metadata.num_rows * file.metadata.num_columns)
        # The file holds a long text once, however often it is used, so its size says little.
        for batch in file.iter_batches(1000):
            _check_size(table, size := size + batch.nbytes)
            batches.append(batch)
        return pyarrow.Table.from_batches(batches, file.schema_arrow).to_pandas()


def _read_excel(table: Sheet, data: bytes, name: str | None) -> None:
    from openpyxl import load_workbook

    with _library_errors(table, "Mend it, or use CSV. Unpack it if it is a zip archive."):
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name not in sheets:
                filled = [k for k, sheet in sheets.items() if any(_filled_rows(table, sheet))]
                name = _choose(table, filled, name)
            head, rows = (_worksheet_rows(table, sheets[name]) for _ in range(2))
            read_grid(table, head, rows, "Give each column a heading, or clear the stray cell.")


def _filled_rows(table: Sheet, sheet: Any) -> Rows:
    """Reads row by row, since one stray cell can give a sheet billions of empty ones."""
    sheet.reset_dimensions()
    size = 0
    for n, row in enumerate(sheet.rows, 1):
        _check_size(table, size := size + CELL_BYTES * len(row))
        if filled := [cell for cell in row if cell.value is not None]:
            yield n, row[: filled[-1].column]


def _worksheet_rows(table: Sheet, sheet: Any) -> Rows:
    for n, row in _filled_rows(table, sheet):
        if len(row) > MAX_COLUMNS:
            fault = f"Cell {row[-1].coordinate} is beyond the limit of {MAX_COLUMNS:,} columns."
            raise table.fault(f"{fault} Clear it.", n)
        cells = ["" if cell.data_type == "e" else plain(as_text(cell.value)) for cell in row]
        if any(cells):
            yield n, cells


def _read_json(table: Sheet, data: bytes, options: ImportOptions) -> None:
    # Pages that are bare arrays may be saved one below another.
    data, pages = re.subn(rb"\](?=[ \t\r]*\n\s*\[)", b"],", data)
    try:
        content = json.loads(b"[%b]" % data if pages else data)
    except (ValueError, RecursionError) as error:
        raise SwmError(
            f"Not valid JSON ({getattr(error, 'msg', error)!s:.80}). Mend it, or use CSV.",
            line=getattr(error, "lineno", None),
        ) from None
    if not (options.sheet or options.all_named) and (reply := read_reply(content)):
        table.reply = reply
        return
    arrays = _arrays(content)
    if arrays and "question" not in content:  # JSON Lines may have a single line.
        content = arrays[_choose(table, arrays, options.sheet)]
    objects = content if isinstance(content, list) else [content]
    _read_objects(table, lambda: enumerate(objects, 1), options)


def _arrays(value: Any) -> dict[str, list[Any]]:
    items = value.items() if isinstance(value, dict) else ()
    return {k: v for k, v in items if v and type(v) is list and type(v[0]) is dict}


def _choose(table: Sheet, names: Collection[str], name: str | None) -> str:
    """Chooses one of a workbook's sheets, or one of the arrays in a JSON object."""
    if name and name in names:
        return name
    if len(names) != 1:
        raise table.fault(f"Name a table with --sheet. The file has {listed(names) or 'none'}.")
    return next(iter(names))


def _read_objects(table: Sheet, objects: Callable[[], Rows], options: ImportOptions) -> None:
    rows, first = objects(), next((value for _, value in objects()), dict[str, Any]())
    arrays = _arrays(first)
    # Each value may be a whole page of a reply: an array, or one with the next page's cursor.
    if isinstance(first, list):
        pages = (page if isinstance(page, list) else [page] for _, page in rows)
        rows, table.place = enumerate(chain.from_iterable(pages), 1), "item {}"
    elif len(arrays) == 1 and all(k in arrays or re.search("cursor|pagination", k) for k in first):
        (name,), table.place = arrays, "item {}"
        rows = enumerate((row for _, page in rows for row in _arrays(page).get(name, ())), 1)
    from_objects(table, rows)
    _find_reply(table, (value for _, value in objects()), options)


def _read_frame(table: Sheet, source: pd.DataFrame | pd.Series, options: ImportOptions) -> None:
    from_frame(table, source)
    # The text has the index among its columns, and the frame still has the nested values.
    objects = {n: c.array for n, c in pd.DataFrame(source).items() if c.dtype == object}
    nested = {n: c for n, c in objects.items() if isinstance(n, str) and n in table.cells}
    _find_reply(table, _objects(table.cells.assign(**nested)), options)


def _objects(frame: pd.DataFrame) -> Iterator[dict[Any, Any]]:
    def value(cell: Any) -> Any:
        return cell.tolist() if hasattr(cell, "tolist") else None if cell is pd.NA else cell

    rows = frame.itertuples(index=False, name=None)
    return (dict(zip(frame.columns, map(value, row), strict=True)) for row in rows)


def _find_reply(table: Sheet, objects: Iterator[Any], options: ImportOptions) -> None:
    """A flag that names one of the table's columns asks for it to be read as a plain table."""
    # Most tables are no reply, which their first rows show without the memory that all would need.
    if not table.find(options.all_named) and read_reply(first := list(islice(objects, 100))):
        table.reply = read_reply([*first, *objects])
