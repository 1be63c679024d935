"""The report's charts, each as an SVG image in a data: URL."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from swm_jax.evaluation.comparison import Comparison
from swm_jax.inference.predictions import Prediction
from swm_jax.method.metrics import TITLES
from swm_jax.reporting.ablations import AblationResult
from swm_jax.reporting.tables import Scores, ScoreTable, days_ahead, shown
from swm_jax.support.text import plain
from swm_jax.support.times import DAY

# Colour-blind readers can tell these apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#999999"
MAX_PANELS = 24

STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a name is text.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "swm_jax",  # A fixed salt makes the same rows give the same bytes.
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
styled = matplotlib.rc_context


@styled(STYLE)
def intervals(table: ScoreTable) -> str:
    """Draws each method's MASE and correlation, with a panel for each metric and subset."""
    drawn = table.frame[table.frame["metric"].isin(["MASE", "Corr"])]
    groups = drawn.groupby(["subset", "metric"], sort=False)
    methods = drawn[~drawn.index.duplicated()]
    figure = Figure((9.5, 0.9 + 0.22 * len(methods)))
    panels = figure.subplots(1, groups.ngroups, sharey=True)
    for axes, ((subset, metric), group) in zip(panels, groups, strict=True):
        value, lower, upper = group[["value", "lower", "upper"]].to_numpy(float).T
        axes.axvline(metric == "MASE", color=GREY, linewidth=0.8)
        axes.hlines(range(len(value)), lower, upper, color=BLUE)
        axes.plot(value, range(len(value)), "o", color=BLUE, markersize=3.5)
        axes.set_title(f"{metric}, {str(subset).lower()}")
    labels = methods["method"].map(lambda name: _label(name, 56)) + methods["marks"]
    panels[0].set_yticks(range(len(methods)), labels)
    panels[0].invert_yaxis()
    return data_url(figure)


@styled(STYLE)
def ablation(results: Sequence[AblationResult]) -> str:
    figure = Figure((9.5, 2.2))
    settings = list(dict.fromkeys(result.setting for result in results))
    series = list(dict.fromkeys(result.series for result in results))
    panels = [(subset, metric) for subset in ("all", "attributed") for metric in ("mase", "corr")]
    for axes, (subset, metric) in zip(figure.subplots(1, 4), panels, strict=True):
        axes.axhline(metric == "mase", color=GREY, linewidth=0.8)
        for k, name in enumerate(series):
            own = [result for result in results if result.series == name]
            x = [settings.index(r.setting) + 0.12 * (k - (len(series) - 1) / 2) for r in own]
            value, lower, upper = np.array(
                [getattr(r, subset).estimate(metric) for r in own], float
            ).T
            colour = (BLUE, ORANGE, GREEN)[k % 3]
            line = "" if own[0].ablation in ("Controls", "Teacher") else "-"
            axes.vlines(x, lower, upper, color=colour, alpha=0.5)
            blind = [getattr(getattr(r, subset).text_blind, metric, None) for r in own]
            axes.plot(x, np.array(blind, float), "x", color=colour, markersize=3.5, alpha=0.6)
            axes.plot(
                x, value, "os^"[k % 3] + line, color=colour, markersize=3.5, label=_label(name)
            )
        axes.set_xticks(range(len(settings)), map(_label, settings))
        axes.set(title=f"{TITLES[metric]}, {subset}", xlim=(-0.5, len(settings) - 0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(series))
    return data_url(figure)


@styled(STYLE)
def predicted_against_true(comparison: Comparison) -> str | None:
    names = [name for name in comparison.methods if comparison.predicted(name).any()]
    if not names:
        return None
    true, columns = comparison.bootstrap.true, min(5, len(names))
    rows = math.ceil(len(names) / columns)
    figure = Figure((9.5, 0.4 + 1.8 * rows))
    for i, name in enumerate(names, start=1):
        axes, predicted = figure.add_subplot(rows, max(columns, 3), i), comparison.predicted(name)
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.scatter(true, predicted, s=5, color=BLUE, alpha=0.4, linewidths=0, rasterized=True)
        reach = 1.1 * np.abs(predicted).max()
        axes.set(title=textwrap.fill(_label(shown(name), 50), 28), ylim=(-reach, reach))
    figure.supxlabel("True change", fontsize=9)
    figure.supylabel("Predicted change", fontsize=9)
    return data_url(figure)


@styled(STYLE)
def reliability(horizons: Mapping[str, Sequence[Scores]]) -> str | None:
    """Draws a panel for each horizon and each method that gives quantiles."""
    panels = [
        (f"{_label(shown(name))}\n{days_ahead(part['horizon'])}", found["reliability"])
        for parts in zip(*horizons.values(), strict=True)
        for name, part in zip(horizons, parts, strict=True)
        if (found := part["uncertainty"]) and found["reliability"]
    ][:MAX_PANELS]
    if not panels:
        return None
    rows = math.ceil(len(panels) / 4)
    figure = Figure((9.5, 0.4 + 2.3 * rows))
    for i, (title, points) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, 4, i)
        levels, below, up_to = zip(*(point.values() for point in points), strict=True)
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        axes.plot([levels, levels], [below, up_to], "_-", color=BLUE)
        axes.set(title=title, xlabel="Level of the quantile")
    figure.supylabel("Share of true prices", fontsize=9)
    return data_url(figure)


@styled(STYLE)
def price_path(row: Prediction) -> str:
    figure = Figure((3.3, 2.3))
    axes = figure.subplots()
    days, prices = zip(*(((price.t - row.t) / DAY, price.p) for price in row.history), strict=True)
    axes.plot(days, prices, color="black", linewidth=1.2)
    for label, change, style, colour in [
        ("True", row.true_delta or 0, "o-", ORANGE),
        ("Forecast", row.pred_delta, "s--", BLUE),
    ]:
        path = [days[-1], 0], [prices[-1], prices[-1] + change]
        axes.plot(*path, style, color=colour, markevery=[1], markersize=4, label=label)
    axes.set(xlabel="Days from the target", ylabel="Price")
    figure.legend(loc="outside upper center", ncols=2)
    return data_url(figure)


def _label(text: str, width: int = 28) -> str:
    """A long name loses its middle, since the runs of a sweep may differ only at the end."""
    return (
        f"{text[: width // 2]}…{text[1 - width // 2 :]}"
        if len(text := plain(text)) > width
        else text
    )


def data_url(figure: Figure) -> str:
    out = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure.savefig(out, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}"
