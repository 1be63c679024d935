"""One table, written for a terminal or as Markdown, CSV, LaTeX or HTML.

Every format escapes text in its own way, so a name or a headline never acts as markup, as a
terminal's escape code or as a spreadsheet's formula.
"""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from swm_jax.support.text import plain

if TYPE_CHECKING:
    import pandas as pd

Lines = list[list[str]]

LATEX_PACKAGES = r"% Needs \usepackage{booktabs,graphicx}."

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, LaTeX would read these as arguments of the \\ that ends the last row.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "°": r"\textdegree{}",
}


def number(value: float | None, spec: str = "z.3f") -> str:
    return "-" if value is None or math.isnan(value) else format(value, spec)


def with_interval(figure: Sequence[Any], spec: str = "z.3f") -> tuple[str, str]:
    """Formats (value, lower, upper) as the value and its interval, which may be empty."""
    value, lower, upper = (number(x, spec) for x in figure)
    return value, "" if lower == "-" else f"[{lower}, {upper}]"


class Table:
    """A title, rows, and notes to put below them.

    `rows` is a DataFrame, whose index is not shown, or a list of dicts from headings to cells,
    which spares the caller the time that pandas takes to import. A heading is a string, or a pair
    of a group and a title. A cell is text, a number, None, or a tuple (value, lower, upper). A
    cell that a dict leaves out is blank. `formats` gives a column's format, such as ".1%". Without
    one, integers get commas and other numbers get three decimals.
    """

    def __init__(
        self,
        title: str,
        rows: "pd.DataFrame | Sequence[Mapping[Any, Any]]",
        notes: Sequence[str] = (),
        formats: Mapping[Any, str] | None = None,
    ) -> None:
        if isinstance(rows, Sequence):
            self._keys = list(dict.fromkeys(key for row in rows for key in row))
        else:
            self._keys = list(rows.columns)
            rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
        self.title, self.notes = title, notes
        self._rows, self._formats = rows, formats or {}
        self._headings = [key if isinstance(key, tuple) else ("", str(key)) for key in self._keys]

    def show(self, wrap_after: int = 35, within: int | None = None) -> None:
        """Prints the table, and wraps long text to fit the terminal.

        No column is made narrower than `wrap_after` characters, so figures are never split, unless
        the table must stay `within` so many characters.
        """
        from rich import box, cells, console, table

        lines = self._lines(plain)
        first, *others = lines[0] or [""]
        columns = [table.Column(heading, justify="right", overflow="fold") for heading in others]
        grid = table.Table(table.Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
        for line in lines[1:]:
            grid.add_row(*line)
        terminal = console.Console(markup=False, emoji=False, highlight=False)
        widths = (max(map(cells.cell_len, column)) for column in zip(*lines, strict=True))
        terminal.width = max(terminal.width, 1 + sum(min(w, wrap_after) + 3 for w in widths))
        terminal.width = min(terminal.width, within or terminal.width)
        print(plain(self.title))
        terminal.print(grid)
        if self.notes:
            print(*map(plain, self.notes), "", sep="\n")

    def to_markdown(self) -> str:
        headings, *rows = self._lines(_markdown)
        lines = [f"| {' | '.join(line)} |" for line in (headings, ["---"] * len(headings), *rows)]
        title = [f"## {_markdown(self.title)}"] if self.title else []
        return "\n\n".join([*title, "\n".join(lines), *map(_markdown, self.notes)]) + "\n"

    def to_csv(self) -> str:
        """Returns the rows at full precision, without the title or the notes."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(map(_csv, self._flat_headings()))
        writer.writerows([_csv(row.get(key)) for key in self._keys] for row in self._rows)
        return "\ufeff" + out.getvalue()  # Without this byte-order mark, Excel misreads UTF-8.

    def to_latex(self) -> str:
        """Returns a table* environment, which needs the packages in `LATEX_PACKAGES`."""

        def line(*cells: str) -> str:
            return " & ".join(cells) + r" \\"

        def figure(value: str, interval: str) -> str:
            value, interval = value.replace("%", r"\%"), interval.replace("%", r"\%")
            stacked = rf"\shortstack{{${value}$\\\scriptsize${interval}$}}"
            return stacked if interval else f"${value}$"

        groups = [
            rf"\multicolumn{{{span}}}{{c}}{{{_latex(name)}}}" if name else "&" * (span - 1)
            for name, span in self._groups()
        ]
        alignment = "l" + "c" * (len(self._keys) - 1)
        lines = [
            r"\begin{table*}",
            rf"\caption{{{_latex(' '.join([self.title + '.', *self.notes]))}}}",
            rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *([line(*groups)] if groups else []),
            line(*(_latex(title) for _, title in self._headings)),
            r"\midrule",
            *(line(*cells) + "[3pt]" for cells in self._cells(_latex, figure)),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def to_html(self) -> str:
        """Returns a <table> element. The page decides where the title and the notes go."""

        def figure(value: str, interval: str) -> str:
            small = f"<small>{interval}</small>" if interval else ""
            return "–" if value == "-" else (value + small).replace("-", "−")

        groups = "".join(
            f'<th scope="colgroup" colspan="{span}" class="group">{_html(name)}</th>'
            if name
            else f'<td colspan="{span}"></td>'
            for name, span in self._groups()
        )
        titles = "".join(f'<th scope="col">{_html(title)}</th>' for _, title in self._headings)
        head = "".join(f"<tr>{line}</tr>\n" for line in (groups, titles) if line)
        body = "".join(
            f'<tr><th scope="row">{first}</th>{"".join(f"<td>{x}</td>" for x in others)}</tr>\n'
            for first, *others in self._cells(_html, figure)
        )
        return f"<table>\n<thead>\n{head}</thead>\n<tbody>\n{body}</tbody>\n</table>"

    def _cells(self, text: Callable[[str], str], figure: Callable[[str, str], str]) -> Lines:
        """Writes each number and its interval with `figure`, and any other cell with `text`."""

        def write(cell: Any, spec: str | None) -> str:
            if isinstance(cell, tuple):
                return figure(*with_interval(cell, spec or "z.3f"))
            if cell is None or (isinstance(cell, Real) and not isinstance(cell, bool)):
                usual = "," if isinstance(cell, Integral) else "z.3f"
                return figure(*with_interval((cell, None, None), spec or usual))
            return text(cell if isinstance(cell, str) else format(cell, spec or ""))

        return [
            [write(row.get(key, ""), self._formats.get(key)) for key in self._keys]
            for row in self._rows
        ]

    def _lines(self, text: Callable[[str], str]) -> Lines:
        """Returns the headings and then the rows, for a format that has one line for each."""
        rows = self._cells(text, lambda value, interval: f"{value} {interval}".strip())
        return [list(map(text, self._flat_headings())), *rows]

    def _flat_headings(self) -> list[str]:
        return [f"{title}, {group}" if group else title for group, title in self._headings]

    def _groups(self) -> list[tuple[str, int]]:
        """Returns each group's name and how many columns it spans, if any column has a group."""
        names = [group for group, _ in self._headings]
        return [(name, len(list(run))) for name, run in groupby(names)] if any(names) else []


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$!@]|:(?=//)|(?<=www)\.)", r"\\\1", plain(text))


def _csv(cell: Any) -> Any:
    """A spreadsheet runs text that starts with =, +, - or @, and may split cells at semicolons."""
    if cell is None or isinstance(cell, Real):
        return cell
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@])""", r"\1'", plain(str(cell)))


def _latex(text: str) -> str:
    return plain(text).translate(str.maketrans(_LATEX))


def _html(text: str) -> str:
    return html.escape(plain(text))
