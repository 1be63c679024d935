"""The figure of a what-if: markets' histories, the news, and each path with its fan."""

import html
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from swm_jax.analyst.what_ifs import Impact
from swm_jax.reporting.charts import BLUE, GREEN, GREY, ORANGE, STYLE, data_url, styled
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import OutputKind, as_path, atomic, check_output
from swm_jax.support.text import plain
from swm_jax.support.times import day_of

MAX_MARKETS = 6
COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7")  # Only this many headlines or scenarios are drawn.
MARK = "A what-if from swm_jax"  # Each kind of file holds this, so that we replace only our own.
CAPTION = (
    "Each line is an expected price, and its fan holds the middle 50%, 80% and 90%. "
    "These are a model's associations, not proof of a cause."
)
_FIGURE = OutputKind("an earlier figure", lambda path: MARK.encode() in path.read_bytes())
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:">
<title>{mark}</title>
<img src="{image}" alt="{text}" width="100%">
</html>
"""


def check_figure(out: Location) -> None:
    if as_path(out).suffix.lower() not in (".png", ".svg", ".pdf", ".html"):
        raise SwmError("Give the figure a name that ends in .png, .svg, .pdf or .html.", file=out)
    check_output(as_path(out), _FIGURE)


@styled(STYLE)
def write_figure(out: Location, impacts: Sequence[Impact]) -> None:
    """Draws a panel for each of the markets that move most."""
    check_figure(out)
    kind, figure = as_path(out).suffix.lower()[1:], _figure(impacts)
    with atomic(as_path(out)) as path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        if kind == "html":
            _write_page(path, figure, impacts)
        else:
            figure.savefig(path, format=kind, dpi=150, metadata={"Title": MARK})


def _figure(impacts: Sequence[Impact]) -> Figure:
    colours = dict(zip(dict.fromkeys(x.name for x in impacts), COLOURS, strict=False))
    ranked = sorted((x for x in impacts if x.name in colours), key=lambda x: -abs(x.move))
    states = list(dict.fromkeys(x.state for x in ranked))[:MAX_MARKETS]
    columns = min(len(states), 3)
    rows = math.ceil(len(states) / columns)
    figure, lines = Figure((max(6.5, 3.3 * columns), 1.1 + 2.4 * rows)), {}
    for i, state in enumerate(states, start=1):
        axes = figure.add_subplot(rows, columns, i)
        days = date2num([day_of(price.t) for price in state.history])
        axes.plot(days, [price.p for price in state.history], ".-", color="black", markersize=2)
        for impact in (x for x in ranked if x.state == state):
            lines[impact.name] = _draw_path(axes, days[-1], impact, colours[impact.name])
            if (last := impact.path[-1].outlook) and last.due:
                axes.set_xlabel(f"Due to resolve on {last.due}")
        axes.set_title(textwrap.fill(plain(state.question), 38, max_lines=2, placeholder="…"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    names = [name for name in colours if name in lines]
    labels = [f"What if: {textwrap.shorten(plain(name), 110, placeholder='…')}" for name in names]
    figure.legend([lines[name] for name in names], labels, loc="outside upper center", fontsize=11)
    figure.supxlabel(textwrap.fill(CAPTION, 105), fontsize=8, color="#444444")
    return figure


def _draw_path(axes: Any, start: float, impact: Impact, colour: str) -> Any:
    days, price = start + np.arange(len(impact.path) + 1), impact.state.last.p
    if fan := [step.outlook.quantiles for step in impact.path if step.outlook]:
        quantiles = np.array([[price] * len(fan[0]), *fan]).T
        for lower, upper in zip(quantiles[:3], quantiles[::-1], strict=False):
            axes.fill_between(days, lower, upper, color=colour, alpha=0.13, linewidth=0)
    for day in (day for day, step in zip(days, impact.path, strict=False) if step.news):
        axes.axvline(day + 0.5, color=colour, linewidth=0.7, linestyle=":")
    axes.plot(days, [price, *(step.likely_price for step in impact.no_news)], "--", color=GREY)
    return axes.plot(days, [price, *(step.likely_price for step in impact.path)], color=colour)[0]


def _write_page(path: Path, figure: Figure, impacts: Sequence[Impact]) -> None:
    text = " ".join(
        f"{x.name}: {x.state.question} {x.state.last.p:.3f} to {x.path[-1].likely_price:.3f}."
        for x in impacts[:MAX_MARKETS]
    )
    page = _PAGE.format(mark=MARK, image=data_url(figure), text=html.escape(plain(text)))
    path.write_bytes(page.encode(errors="replace"))
