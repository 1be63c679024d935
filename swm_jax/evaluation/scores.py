"""Scores for a file of prediction rows, with intervals, beside another method's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from typing import Any, overload

import pandas as pd

from swm_jax.corpus.records import file_list
from swm_jax.corpus.store import open_corpus
from swm_jax.evaluation import memory, uncertainty
from swm_jax.evaluation.attribution import attribution_scores
from swm_jax.evaluation.comparison import PERSISTENCE, Comparison, Method, read_method
from swm_jax.evaluation.marks import LEGEND, marks, task_of
from swm_jax.evaluation.track_record import TrackRecord, track_record
from swm_jax.inference.ledger import read_ledger
from swm_jax.inference.predictions import Prediction
from swm_jax.method.intervals import figures
from swm_jax.method.metrics import forecast_metrics
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.support.hub import local_file
from swm_jax.support.jsonl import read_jsonl

SUBSETS = ("all", "attributed")

_Section = tuple[str, str, list[dict[str, Any]]]


class Scores(dict[str, Any]):
    """The scores of one file, as `swm evaluate --json` prints them."""

    def to_frame(self) -> pd.DataFrame:
        """Returns one row for each figure, with its 95% interval where it has one.

        The columns are file, method, section, subset, metric, n, value, lower, upper and model.
        The section "scores" has the method's own metrics, "persistence" has those of predicting no
        change, and "difference" has the paired differences. Breakdowns, the control for memory,
        uncertainty and attribution follow in sections of their own, where the file has them. A
        section's text-blind control is in SECTION_text_blind and SECTION_minus_text_blind.
        """
        return ScoresList([self]).to_frame()


class ScoresList(list[Scores]):
    """The scores of several files."""

    def to_frame(self) -> pd.DataFrame:
        """Returns the rows of each file's `to_frame()`, one file after another."""
        if any(isinstance(each, TrackRecord) for each in self):
            return pd.concat(each.to_frame().assign(file=each["file"]) for each in self)
        rows = [
            (scores["file"], scores["method"], section, subset, *figure.values(), scores["model"])
            for scores in self
            for section, subset, some in _sections(scores)
            for figure in some
            if figure["n"]
        ]
        names, numbers = ["file", "method", "section", "subset"], ["value", "lower", "upper"]
        frame = pd.DataFrame(rows, columns=[*names, "metric", "n", *numbers, "model"])
        return frame.astype(dict.fromkeys(numbers, float))


@overload
def evaluate(  # type: ignore[overload-overlap]
    file: Location,
    against: Location | None = ...,
    breakdowns: bool = ...,
    include_fitted: bool = ...,
    corpus: Location | None = ...,
) -> Scores: ...
@overload
def evaluate(
    file: Sequence[Location],
    against: Location | None = ...,
    breakdowns: bool = ...,
    include_fitted: bool = ...,
    corpus: Location | None = ...,
) -> ScoresList: ...
def evaluate(
    file: Location | Sequence[Location],
    against: Location | None = None,
    breakdowns: bool = False,
    include_fitted: bool = False,
    corpus: Location | None = None,
) -> Any:
    """Scores a file of prediction rows, such as one that `forecast` or `baseline` wrote.

    Differences are taken from the rows in the file `against`, or else from persistence, which
    predicts no change. `breakdowns` adds scores by file of records, exchange, category and size of
    move. Days that the method was fitted on are left out, unless `include_fitted` is set. Outcomes
    that the rows lack are taken from the `corpus`. A ledger gets a `TrackRecord`, and not `Scores`.

    Returns the dict that `swm evaluate --json` prints, so `scores["all"]["mase"]` is the main
    figure. For a list of files, it returns a list of such dicts. Both have `.to_frame()`.
    """
    if not isinstance(file, str | PathLike):
        files = [each if isinstance(each, str) else as_path(each) for each in file_list(file)]
        return ScoresList(evaluate(x, against, breakdowns, include_fitted, corpus) for x in files)
    with open_corpus(corpus, read_only=True) if corpus else nullcontext() as opened:
        if next(read_jsonl(file, Prediction))[1].issued_at is not None:
            if against or breakdowns:
                raise SwmError("A ledger takes neither --against nor --breakdowns.", file=file)
            return TrackRecord(
                file=str(file), **track_record(read_ledger(local_file(file)), opened)
            )
        method = read_method(file, include_fitted, opened)
        theirs = read_method(against, include_fitted, opened) if against else None
    result = Scores(file=str(file), **method_scores(method))
    pair, other = Comparison.of([method]), PERSISTENCE
    if breakdowns:
        result["breakdowns"] = {
            kind: {name: group.scores(method.name) for name, group in groups.items()}
            for kind, groups in pair.breakdowns().items()
        }
    if theirs:
        other = f"{theirs.name} ({against})"
        if not (pair := Comparison.of([method, Method(other, theirs.rows)])):
            raise SwmError(
                f"This file shares no transition with {against}. Forecast the same records with "
                "both methods.",
                file=file,
            )
    differences = {name: part.scores(method.name, other) for name, part in pair.subsets().items()}
    result["difference"] = {"against": other, "missing": pair.missing, **differences}
    return result


def method_scores(method: Method) -> dict[str, Any]:
    """Returns all of the scores that need no second method."""
    rows, whole = method.rows, Comparison.of([method])
    subsets = whole.subsets()
    control = memory.memory_scores(rows)
    return {
        "method": method.name,
        "model": method.model,
        "task": task_of(rows),
        "marks": [f"{LEGEND[mark]}{count}." for mark, count in marks(rows, control).items()],
        **{name: subset.scores(method.name) for name, subset in subsets.items()},
        "unscored": method.unscored,
        "unreadable": int(rows["unreadable"].sum()),
        "missing": method.missing,
        "fitted": method.fitted,
        "invented": bool(rows["invented"].any()),
        "memory": control,
        "persistence": {
            name: {"n": len(s), **forecast_metrics(0 * s.bootstrap.true, s.bootstrap.true)}
            for name, s in subsets.items()
        },
        "attribution": attribution_scores(rows["weighing"]),
        "uncertainty": uncertainty.uncertainty_scores(rows),
        "horizons": horizon_scores(whole, method.name),
    }


def horizon_scores(comparison: Comparison, name: str) -> list[dict[str, Any]]:
    return [
        {"horizon": days, **part.scores(name)}
        | {"uncertainty": uncertainty.uncertainty_scores(part.rows(name))}
        for days, part in comparison.by_horizon().items()
    ]


def control_of(scores: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the text-blind control's scores and the difference from them, by their titles."""
    if not (control := scores.get("text_blind")):
        return {}
    count = {"n": scores["n"]}
    return {"text-blind": control | count, "minus text-blind": control["difference"] | count}


def _with_control(section: str, subset: str, scores: Mapping[str, Any]) -> Iterator[_Section]:
    yield section, subset, figures(scores)
    for title, part in control_of(scores).items():
        yield re.sub(r"\W", "_", f"{section} {title}"), subset, figures(part)


def _sections(scores: Scores) -> Iterator[_Section]:
    """Yields the section, the subset and the figures of each part of the scores."""
    for section in ("scores", "persistence", "difference"):
        own = scores if section == "scores" else scores[section]
        for subset in SUBSETS:
            yield from _with_control(section, subset, own[subset])
    for kind, groups in scores.get("breakdowns", {}).items():
        for name, group in groups.items():
            yield from _with_control(f"by_{kind}", name, group)
    if control := scores["memory"]:
        for key in memory.TITLES:
            yield f"memory_{key}", "all", figures(control[key] | {"n": control["n"]})
    if scores["uncertainty"]:
        yield "uncertainty", "all", figures(scores["uncertainty"], uncertainty.TITLES)
    for part in scores["horizons"] if scores["horizons"][1:] else ():
        ranges = figures(part["uncertainty"], uncertainty.TITLES) if part["uncertainty"] else []
        yield from _with_control("by_horizon", str(part["horizon"]), part)
        yield "by_horizon", str(part["horizon"]), ranges
    if own := scores["attribution"]:
        rules = {f"attribution_{rule}": own[rule] for rule in ("constant_null", "newest_first")}
        for section, rule in {"attribution": own, **rules}.items():
            kl = [key for key in ("mean_kl", "median_kl") if key in rule]
            yield section, "all", figures(rule | {"n": own["n"]}, kl)
            yield section, "attributed", figures(rule | {"n": own["n_attributed"]}, ["recall_at_3"])
