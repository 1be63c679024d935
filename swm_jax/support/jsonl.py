"""Reads and writes JSON Lines, plain or gzipped, one line at a time."""

import gzip
import io
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import atomic, is_zipped, remove_leftovers, unzipped, writing
from swm_jax.support.hub import local_file

MAX_LINE = 2**24  # A record with 100 long articles has a tenth as many characters as this.

Row = TypeVar("Row", bound=BaseModel)


def read_jsonl(source: Location, row_type: type[Row]) -> Iterator[tuple[int, Row]]:
    """Yields each line's number and its validated row."""
    for number, value in read_values(source):
        with located(source, number):
            row = row_type.model_validate(value)
        yield number, row


def read_values(source: Location) -> Iterator[tuple[int, Any]]:
    """Yields each line's number and its JSON. Blank lines are skipped."""
    empty = True
    for number, line in _lines(source):
        if line.strip():
            with located(source, number):
                value = parse_line(line)
            empty = False
            yield number, value
    if empty:
        raise SwmError("The file is empty. It should hold one JSON object a line.", file=source)


def write_jsonl(path: Path, rows: Iterable[BaseModel]) -> None:
    """Writes the whole file or nothing, gzipped if its name ends in `.gz`."""
    _write_lines(path, map(encode, rows))


def append_jsonl(path: Path, rows: Iterable[BaseModel], after: int) -> None:
    """Adds the rows after so many bytes, beyond which a kill may have left a part of a line.

    If it fails, it adds none.
    """
    data = b"".join(map(encode, rows))
    if after and not is_zipped(path):
        with writing(path), path.open("r+b", buffering=0) as file:
            file.seek(after - 1)
            left = memoryview(b"\n" * (file.read(1) != b"\n") + data)
            try:
                while left:
                    left = left[file.write(left) :]
                after = file.tell()
            finally:
                file.truncate(after)
            os.fsync(file.fileno())
        return
    # No reader could make sense of half of a first line, or of half of a gzip stream.
    remove_leftovers(path)
    with atomic(path) as temporary:
        if after:
            shutil.copyfile(path, temporary)
        with temporary.open("ab") as copy:
            # We cannot cheaply see whether a gzipped file ends its last line, so one is ended here.
            is_gzip = after or path.suffix == ".gz"
            copy.write(gzip.compress(b"\n" * bool(after) + data) if is_gzip else data)
            copy.flush()
            os.fsync(copy.fileno())
        if path.exists():
            shutil.copymode(path, temporary)


class Journal:
    """Collects rows in a hidden file that outlives a crash, and writes `path` once all are in."""

    def __init__(self, path: Path, job: str) -> None:
        self._path = path
        self._partial = path.with_name(f".{path.name}.{job}.partial")
        with writing(path, self._partial):
            self._file = self._partial.open("a+b")
        self._file.seek(0)
        sizes = [len(line) for line in self._file if line.endswith(b"\n")]
        self._file.truncate(sum(sizes))  # A crash may have left half of the last line.
        self.rows = len(sizes)

    def append(self, row: BaseModel) -> None:
        with writing(self._path, self._partial):
            self._file.write(encode(row))
            self._file.flush()
        self.rows += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with writing(self._path, self._partial), self._file:
            if error_type is None:
                self._file.seek(0)
                _write_lines(self._path, self._file)
        if error_type is None or not self.rows:
            self._partial.unlink()


def _write_lines(path: Path, lines: Iterable[bytes]) -> None:
    opener = gzip.open if path.suffix == ".gz" else open
    with atomic(path) as temporary, opener(temporary, "wb") as file:
        file.writelines(lines)


def encode(row: BaseModel) -> bytes:
    content = row.model_dump(exclude_unset=True)
    try:
        text = json.dumps(content, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(_without_nan(content), ensure_ascii=False)
    # Text cut inside an emoji has no UTF-8 form, but its escape is valid JSON.
    return text.encode(errors="backslashreplace") + b"\n"


def _without_nan(value: Any) -> Any:
    """Replaces NaN and infinity, which JSON lacks, with null. Unvalidated keys may hold them."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(source: Location) -> Iterator[tuple[int, str]]:
    with unzipped(local_file(source)) as raw:
        file = io.TextIOWrapper(raw, encoding="utf-8", errors="surrogateescape")
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1):
            # Files joined end to end have a byte-order mark on later lines too.
            yield number, line.removeprefix("\ufeff")


def parse_line(line: str) -> Any:
    if len(line) > MAX_LINE:
        raise SwmError(f"Over the limit of {MAX_LINE:,} characters. Put one record on each line.")
    try:
        line.encode()
    except UnicodeEncodeError:
        raise SwmError("This is not UTF-8 text. Save the file as UTF-8 JSON Lines.") from None
    if line.lstrip().startswith("[") or line.strip() == "{":
        raise SwmError(
            "This is an array or indented JSON. Put one object on each line, as `jq -c` does."
        )
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        column = f" at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise SwmError(
            f"Not valid JSON{column}. Each line must be one whole object. Fix or remove this one."
        ) from None
