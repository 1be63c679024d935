"""Finds the table among the rows of a CSV file or a worksheet, between its titles and its notes."""

import csv
import re
from functools import partial
from itertools import islice, pairwise

from swm_jax.corpus.importing.cells import looks_like_time
from swm_jax.corpus.importing.table import NAMES, Rows, Sheet, from_rows, key
from swm_jax.support.jsonl import MAX_LINE

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_NOTE = re.compile(r"(?i)#|```|(grand )?total\b|sum\b|average\b|mean\b|sources?:|notes?:")


def read_csv(table: Sheet, text: str) -> None:
    head = text[: 2**18]
    delimiter = max(DELIMITERS, key=lambda d: _find_header(_split(table, head, d))[0])
    table.form += f" with {DELIMITERS[delimiter]}"
    # Only a strict reader notices a quote that is left open, and has swallowed the rows below.
    rows = partial(_split, table, text, delimiter)
    remedy = f"Put quotes around any value that holds {DELIMITERS[delimiter]}."
    read_grid(table, rows(), rows(strict=True), remedy)


def read_grid(table: Sheet, head: Rows, rows: Rows, remedy: str) -> None:
    """`head` and `rows` both start at the top. `remedy` is for a row that is too long."""
    score, start, header = _find_header(head)
    if not header:
        raise table.fault("The file is empty, or has no header that names its columns. Add one.")
    # A headline or a question may begin like a note, but has a time or other text beside it.
    width, is_content = len(header), looks_like_time if score[1] else bool

    def body() -> Rows:
        for n, cells in rows:
            if n <= start:
                table.captions += [" ".join(cells)] * (n < start)
            elif any(cells[width:]):
                raise table.fault(f"This row has {len(cells)} cells, not {width}. {remedy}", n)
            elif cells[0].lstrip("\ufeff") == header[0] and cells[1:width] == header[1:]:
                table.skipped["repeated headers"] += 1
            elif _NOTE.match(cells[0]) and not any(map(is_content, cells[1:])):
                table.skipped["notes and totals"] += 1
                table.captions.append(" ".join(cells))
            else:
                yield n, (cells + [""] * width)[:width]

    from_rows(table, body(), header)


def _split(table: Sheet, text: str, delimiter: str, strict: bool = False) -> Rows:
    """Uses the csv module, because pandas cannot say on which line a row starts."""
    csv.field_size_limit(MAX_LINE)
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n|\Z)", text))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise table.fault(f"Cannot read this row ({error}). Check its quotes.", line) from None


def _find_header(grid: Rows) -> tuple[tuple[int, ...], int, list[str]]:
    """Returns a score for the delimiter, and the line and names of the most likely header."""
    rows = {n: cells for n, cells in islice(grid, 50) if sum(map(bool, cells)) > 1}
    role_of = {key(name): role for role, names in NAMES.items() for name in names.split()}
    roles = {n: [role_of.get(key(cell[:80])) for cell in cells] for n, cells in rows.items()}
    # An outcome may be named after a day, so a row that starts by naming the times is a header.
    dated = [n for n in rows if roles[n][0] != "time" and any(map(looks_like_time, rows[n]))]
    known = {n: sum(map(bool, roles[n])) for n in rows if n not in dated}
    above = [n for n, below in pairwise(rows) if n in known and below in dated]
    if heads := [n for n in known if known[n]] or above[:1]:
        n = max(heads, key=lambda n: (known[n], len(rows[n]), n in above, -n))
        return (known[n], len(dated), len(rows[n])), n, rows[n]
    if dated and len(rows[dated[0]]) == 2:
        return (0, len(dated)), dated[0] - 1, ["date", "price"]
    return (), 0, []
