"""The tables of scores. The report shows them all, and the terminal shows some of them too."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import stdev
from typing import Any, NamedTuple, Self

import pandas as pd

from swm_jax.evaluation import memory, uncertainty
from swm_jax.evaluation.comparison import BY_MODEL, PERSISTENCE, Comparison
from swm_jax.evaluation.marks import LEGEND, marks, task_of
from swm_jax.evaluation.rates import rates
from swm_jax.evaluation.scores import control_of
from swm_jax.inference.predictions import POSTERIOR_METHOD, PRIOR_METHOD, method_name
from swm_jax.method.intervals import Estimate, figures
from swm_jax.method.metrics import TITLES
from swm_jax.support.tables import Table, number
from swm_jax.support.text import plain

NAMES = {
    PRIOR_METHOD: "SWM (prior)",
    POSTERIOR_METHOD: "SWM (posterior)",
    method_name("median", calibrated=False): "SWM (prior, median)",
    method_name("mean", calibrated=True): "SWM (calibrated mean)",
    method_name("median", calibrated=True): "SWM (calibrated median)",
}
MAX_GROUPS = 8  # A breakdown shows at most this many groups.
NO_DIRECTION = "Persistence calls no direction, so compare Direction with a coin's 0.5."
TEXT_BLIND = (
    "Text-blind is a rule that reads nothing. Under the method's own weights, it gives every "
    "headline the effect a + b × (price − 0.5), fitted on other events."
)
RANGES = ("coverage", "interval_score", "plain_interval_score", "interval_gain")

Scores = Mapping[str, Any]  # Metrics with their intervals and their `n`, as `evaluate` gives them.
Line = tuple[str, str, Mapping[str, list[dict[str, Any]]]]  # A name, marks, and figures by subset.


class ScoreTable(NamedTuple):
    """`frame` has the CSV's columns and a row for each figure. Its index numbers the methods."""

    title: str
    frame: pd.DataFrame
    notes: list[str]
    quoted: bool = False  # The figures are the paper's.

    @classmethod
    def of(cls, title: str, lines: Iterable[Line], notes: list[str]) -> Self:
        metrics = TITLES | uncertainty.TITLES
        rows = [
            {"row": i, "table": plain(title), "method": plain(name), "marks": signs}
            | {"subset": subset, **x, "metric": metrics.get(x["metric"], x["metric"])}
            for i, (name, signs, subsets) in enumerate(lines)
            for subset, some in subsets.items()
            for x in some
        ]
        return cls(title, pd.DataFrame(rows, dtype=object).set_index("row"), notes)

    def wide(self, counts: bool = False) -> Table:
        """Gives each method one row. With `counts`, a column's title is its n, not its metric."""
        rows: dict[int, dict[Any, Any]] = {}
        for i, _, method, signs, subset, metric, n, *figure in self.frame.itertuples():
            row = rows.setdefault(i, {"Method": method + signs})
            row[subset, f"n = {n:,}" if counts else metric] = tuple(figure)
        return Table(self.title, list(rows.values()), self.notes)


class RateTable(ScoreTable):
    """Its rows are rates, which belong to no method. Its subsets are the files or exchanges."""

    def wide(self, counts: bool = False) -> Table:
        rows: dict[int, dict[Any, Any]] = {}
        for i, _, _, _, part, name, n, *figure in self.frame.itertuples():
            row = rows.setdefault(i, {"Share": name})
            row[part, "Rate"], row[part, "Out of"] = tuple(figure), n
        formats = {(part, "Rate"): ".1%" for part in self.frame["subset"]}
        return Table(self.title, list(rows.values()), self.notes, formats)


class TallTable(ScoreTable):
    """Each of its lines has one subset. A method that was given no name gets no column."""

    def wide(self, counts: bool = False) -> Table:
        rows: dict[int, dict[Any, Any]] = {}
        for i, _, method, signs, subset, metric, n, *figure in self.frame.itertuples():
            names = {"Method": method + signs} if method else {}
            rows.setdefault(i, names | {"Transitions": subset, "n": n})[metric] = tuple(figure)
        return Table(self.title, list(rows.values()), self.notes)


def score_table(title: str, comparison: Comparison, against: str | None = None) -> ScoreTable:
    """Returns the paper's Table 2 or, with `against`, the paired differences from that method."""
    subsets = _subsets(comparison)
    notes = [
        f"{name}: {len(part):,} transitions in {part.bootstrap.events:,} events."
        for name, part in subsets.items()
    ]
    signs, legend = _marks(comparison, comparison.pooled)

    def found(name: str, part: Comparison) -> list[dict[str, Any]]:
        return figures(fair_difference(part.scores(name, against), against))

    lines = [
        (shown(name), signs[name], {key: found(name, part) for key, part in subsets.items()})
        for name in comparison.pooled
        if name != against
    ]
    return ScoreTable.of(title, lines, notes + [NO_DIRECTION] * (against == PERSISTENCE) + legend)


def blind_table(title: str, comparison: Comparison) -> ScoreTable | None:
    """Sets each score that hindsight favours beside its control, if there are any such scores."""
    lines: list[Line] = [
        (shown(name), "", {subset: _beside_control(scores, "mase", "corr")})
        for subset, part in _subsets(comparison).items()
        for name in comparison.pooled
        if "text_blind" in (scores := part.scores(name))
    ]
    return TallTable.of(title, lines, [TEXT_BLIND]) if lines else None


def seed_table(title: str, comparison: Comparison) -> ScoreTable | None:
    """Gives each pool's interval over events, its spread over seeds, and then each of its runs."""
    lines: list[Line] = []
    for subset, part in _subsets(comparison).items():
        for pool, names in comparison.pools.items():
            runs = {name: figures(part.scores(name), ["mase", "corr"]) for name in names}
            pooled = []
            for i, mean in enumerate(figures(part.scores(pool), ["mase", "corr"])):
                values = [run[i]["value"] for run in runs.values()]
                spread = Estimate(None if None in values else stdev(values))._asdict()
                pooled += [mean, mean | spread | {"metric": f"SD of {TITLES[mean['metric']]}"}]
            lines += [(shown(name), "", {subset: x}) for name, x in {pool: pooled, **runs}.items()]
    meaning = (
        "Runs that differ only in their seed are pooled. A pool's score is the mean of its runs' "
        "scores, and its interval is over events. SD is the standard deviation over its seeds."
    )
    return TallTable.of(title, lines, [meaning]) if lines else None


def _subsets(comparison: Comparison) -> dict[str, Comparison]:
    return {name.capitalize(): part for name, part in comparison.subsets().items() if part}


def _beside_control(scores: Scores, *metrics: str) -> list[dict[str, Any]]:
    """Returns the figure of each metric, followed by its control's and their difference, if any."""
    parts = {"": scores} | {f", {title}": part for title, part in control_of(scores).items()}
    return [
        figures(part, [metric])[0] | {"metric": TITLES[metric] + title}
        for metric in metrics
        for title, part in parts.items()
    ]


def fair_difference(scores: Scores, against: str | None) -> Scores:
    """Persistence calls no direction, so even a coin would seem to gain on it there."""
    if against != PERSISTENCE:
        return scores
    return {**scores, "da": None, "intervals": scores["intervals"] | {"da": None}}


def rate_tables(parts: Mapping[str, Comparison], notes: Sequence[str]) -> Iterator[ScoreTable]:
    """Yields one table with columns for each part, unless the rows give none of the rates."""
    found = {plain(name): rates(part) for name, part in parts.items()}
    lines = [
        ("", "", {name: [figure] for name, figure in zip(found, rate, strict=True)})
        for rate in zip(*found.values(), strict=True)
        if any(figure["n"] for figure in rate)
    ]
    meaning = (
        "The attribution rate is out of the labelled transitions. A move is reverted if the next "
        "one takes back at least half of it, which only records that list later prices can show. "
        "A move turns if it goes against the move before it. Both are our own readings of the "
        "paper's revert rate, and may differ from its definition."
    )
    if lines:
        yield RateTable.of("Attribution and revert rates", lines, [meaning, *notes])


def horizon_table(
    title: str, horizons: Mapping[str, Sequence[Scores]], comparison: Comparison | None = None
) -> ScoreTable:
    """`horizons` has each method's scores by horizon. A `comparison` adds the methods' marks."""
    signs, legend = _marks(comparison, horizons) if comparison else ({}, [])
    parts = [(name, part) for name, own in horizons.items() for part in own]
    lines, levels = [], set()
    for name, part in sorted(parts, key=lambda pair: pair[1]["horizon"]):
        some = _beside_control(part, "mase")
        if ranges := part["uncertainty"]:
            some += figures(ranges, RANGES)
            levels.add(number(ranges["level"], ".0%"))
        lines.append((shown(name), signs.get(name, ""), {days_ahead(part["horizon"]): some}))
    aim = f"The intervals aim to cover {', '.join(sorted(levels))}."
    notes = [f"{aim} A lower interval score is better."] if levels else []
    return TallTable.of(title, lines, notes + legend)


def days_ahead(days: int) -> str:
    return f"{days} day{'s' * (days > 1)} ahead"


def memory_table(control: Scores, method: str = "") -> ScoreTable:
    """Sets a method's scores beside those that it got when it was shown no news."""
    lines = [
        (title, "", {"All": figures(control[key] | {"n": control["n"]})})
        for key, title in memory.TITLES.items()
    ]
    title = "The control for memory" + f": {shown(method)}" * bool(method)
    return TallTable.of(title, lines, [control["verdict"]])


def breakdown_tables(comparison: Comparison) -> Iterator[ScoreTable]:
    signs, legend = _marks(comparison, comparison.pooled)
    for kind, groups in comparison.breakdowns().items():
        if len(groups) < 2:
            continue
        kept, notes = list(groups.items())[:MAX_GROUPS], []
        if len(groups) > MAX_GROUPS:
            notes.append(f"The {MAX_GROUPS} shown are the first of {len(groups):,}.")
        if kind == "move":
            notes.append("The true move's size is hindsight.")
        lines: list[Line] = []
        for name in comparison.pooled:
            cells = {key: _beside_control(part.scores(name), "mase") for key, part in kept}
            for row in zip(*cells.values(), strict=True):  # A control gets lines of its own.
                label = shown(name) + row[0]["metric"].removeprefix(TITLES["mase"])
                subsets = {k: [x | {"metric": "mase"}] for k, x in zip(cells, row, strict=True)}
                lines.append((label, signs[name], subsets))
        title = f"MASE by {'size of move' if kind == 'move' else kind}"
        yield ScoreTable.of(title, lines, notes + legend)


def left_out(method: str, fitted: int, missing: int) -> list[str]:
    """Says how many of a method's rows were not scored, and why."""
    reasons = {
        f"days that {method} was fitted on (see --include-fitted)": fitted,
        f"transitions for which {method} gave no answer": missing,
    }
    return [f"Left out: {count:,} {reason}." for reason, count in reasons.items() if count]


def shown(method: str) -> str:
    """Returns the name that the report shows for a method."""
    name, _, model = method.partition(BY_MODEL)
    return f"{NAMES[name]}, {model}" if model and name in NAMES else NAMES.get(method, method)


def _marks(comparison: Comparison, names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Returns each method's marks, and the notes that explain them."""
    rows = {name: comparison.rows(name) for name in names}
    found = {name: marks(rows[name], comparison.memory[name]) for name in rows}
    legend = [
        f"{mark} {meaning}: {'; '.join(texts)}."
        for mark, meaning in LEGEND.items()
        if (texts := [shown(name) + own[mark] for name, own in found.items() if mark in own])
    ]
    if early := [shown(name) for name in rows if task_of(rows[name]) == "forecast"]:
        legend.append(f"Forecasts, from what was known at the last price: {'; '.join(early)}.")
    return {name: "".join(own) for name, own in found.items()}, legend
