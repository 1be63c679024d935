"""One page that needs no other file, and its tables as Markdown, CSV and LaTeX beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from swm_jax.corpus.records import Locations, file_list
from swm_jax.evaluation.comparison import (
    BY_MODEL,
    PERSISTENCE,
    Comparison,
    Method,
    join_methods,
    name_by_model,
    read_method,
)
from swm_jax.evaluation.rows import key_of
from swm_jax.evaluation.scores import horizon_scores
from swm_jax.method.intervals import MIN_EVENTS, RESAMPLES
from swm_jax.reporting import charts, paper
from swm_jax.reporting.ablations import read_ablations
from swm_jax.reporting.cases import case_studies
from swm_jax.reporting.tables import (
    ScoreTable,
    blind_table,
    breakdown_tables,
    horizon_table,
    left_out,
    memory_table,
    rate_tables,
    score_table,
    seed_table,
    shown,
)
from swm_jax.reporting.verdict import verdicts
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path, atomic, check_output, text_kind
from swm_jax.support.tables import LATEX_PACKAGES, Table
from swm_jax.support.times import day_of

NamedFile = tuple[Location, str | None]  # A name of None stands for the name in the file's rows.
MethodFiles = Locations | Sequence[NamedFile] | Mapping[Location, str | None]

_PAGE = text_kind("a report", r"\s*<!doctype html>.*counter-reset: table figure")
# Each file's ending, and how its text starts. With a plain .tex, the tables of paper.html would
# replace the user's paper.tex.
_TABLES = {
    ".tables.md": r"## Scores on ",
    ".tables.csv": r"table,method,marks,",
    ".tables.tex": r"% Needs \\usepackage",
}


def write_report(
    out: Location = "report.html",
    predictions: MethodFiles = (),
    subset: MethodFiles | None = None,
    ablations: Locations = (),
    against: str = PERSISTENCE,
    notes: Sequence[str] = (),
    common: bool = False,
    title: str = "Forecasts of prediction-market prices",
    include_fitted: bool = False,
    swm_bench: bool = False,
) -> list[Path]:
    """Compares methods on the HTML page `out`, and writes its tables as Markdown, CSV and LaTeX.

    `predictions` is a file of prediction rows, a list of files, or a dict from each file to the
    name to show for it. Files that have the same name are joined. Unnamed files of one method that
    forecast the same transitions, as a sweep's do, are named METHOD@MODEL. Runs that differ only
    in their seed are pooled. `subset` takes the same forms, for methods that ran on fewer
    transitions, which get a table of their own. `ablations` are files that `ablate` wrote,
    `against` names the method to take differences from, and `notes` are sentences for the foot of
    the page.

    Each file of records is scored apart, and so is each exchange within a file. Set `swm_bench` if
    the records are SWM-Bench's, and the paper's Table 2 is quoted under each exchange's scores.

    The methods must cover the same transitions, unless `common` is set, which leaves the others
    out and counts them. Days that a method was fitted on are left out, unless `include_fitted` is
    set. Returns the paths of the four files, with the page first.
    """
    out = as_path(out)
    if out.suffix not in (".html", ".htm"):
        raise SwmError("The report is a web page. Give it a name that ends in .html.", file=out)
    check_output(out, _PAGE)
    for ending, start in _TABLES.items():
        check_output(out.with_suffix(ending), text_kind("a report's tables", start))
    main, smaller = _named_files(predictions), _named_files(subset or ())
    if not main:
        raise SwmError("Give at least one file of prediction rows.", field="predictions")

    read = {file: read_method(file, include_fitted) for file in dict(main + smaller)}
    named = name_by_model(main + smaller, read)
    main, smaller = named[: len(main)], named[len(main) :]
    methods = join_methods(main, read)
    comparison = _compare(methods, common)
    notes = [*([notes] if isinstance(notes, str) else notes), *_left_out(comparison, methods)]
    if models := [f"{shown(m.name)} is {m.model}" for m in methods if _omits_model(m)]:
        notes.append(f"The models: {'; '.join(models)}.")
    whole = comparison.by_file_and_exchange()
    parts = {f"on {name}": part for name, part in whole.items()}
    if smaller:
        if not (shared := Comparison.of(join_methods(main + smaller, read))):
            raise SwmError("These files share no transition with the others.", field="--subset")
        offered = pd.concat(read[file].rows for file, _ in smaller)
        offered = offered.drop_duplicates(key_of(offered))
        if lost := len(offered) - len(shared):
            notes.append(f"Left out of the subset: {lost:,} transitions that some method lacks.")
        some = shared.by_file_and_exchange()
        parts |= {f"on the subset of {name}": part for name, part in some.items()}
    compared = (name for part in parts.values() for name in (*part.methods, *part.pools))
    names = dict.fromkeys([PERSISTENCE, *compared])
    against = next((name for name in names if against in (name, shown(name))), against)
    if against not in names:
        raise SwmError(f"Name one of {', '.join(names)}.", field="--against")

    scores = [score_table(f"Scores {where}", part) for where, part in parts.items()]
    if swm_bench:
        scores = _with_the_papers(scores, list(parts.values()))
    blind = [t for at, x in parts.items() if (t := blind_table(f"The text-blind control {at}", x))]
    seeds = [t for at, x in parts.items() if (t := seed_table(f"Seeds {at}", x))]
    rates = list(rate_tables(whole, [paper.RATES] if swm_bench else []))
    differences = [
        score_table(f"Difference from {shown(against)} {where}", part, against)
        for where, part in parts.items()
        if against in (PERSISTENCE, *part.methods, *part.pools) and set(part.pooled) - {against}
    ]
    by_horizon = _by_horizon(comparison)
    horizons = [horizon_table("Scores by horizon", by_horizon, comparison)] if by_horizon else []
    controls = [
        memory_table(x, name) for name in comparison.pooled if (x := comparison.memory[name])
    ]
    breakdowns = list(breakdown_tables(comparison))
    page = _render(
        title=title,
        comparison=comparison,
        verdicts=[x for name, part in whole.items() for x in verdicts(name, part, len(whole) > 1)],
        scores=scores,
        blind=blind,
        seeds=seeds,
        differences=differences,
        rates=rates,
        horizons=horizons,
        reliability=charts.reliability(by_horizon),
        controls=controls,
        breakdowns=breakdowns,
        invented=any(method.rows["invented"].any() for method in methods),
        ablations=list(map(read_ablations, file_list(ablations))),
        cases=case_studies(comparison),
        notes=notes,
    )
    tables = [t if t.quoted else t._replace(notes=t.notes + notes) for t in scores]
    tables += [*blind, *seeds, *differences, *horizons, *rates, *controls, *breakdowns]
    outputs = {
        out: page,
        out.with_suffix(".tables.md"): "\n".join(t.wide().to_markdown() for t in tables),
        out.with_suffix(".tables.csv"): Table("", pd.concat(t.frame for t in tables)).to_csv(),
        out.with_suffix(".tables.tex"): "\n".join(
            [LATEX_PACKAGES, *(t.wide().to_latex() for t in tables)]
        ),
    }
    for path, text in outputs.items():
        with atomic(path) as temporary:
            temporary.write_bytes(text.encode(errors="replace"))
    return list(outputs)


def _named_files(files: MethodFiles) -> list[NamedFile]:
    if isinstance(files, Mapping):
        return list(files.items())
    listed: Sequence[Any] = file_list(files)  # type: ignore[arg-type]
    return [tuple(file) if isinstance(file, tuple | list) else (file, None) for file in listed]


def _compare(methods: Sequence[Method], common: bool) -> Comparison:
    comparison = Comparison.of(methods)
    if not comparison or (comparison.missing and not common):
        counts = ", ".join(f"{method.name} {len(method.rows):,}" for method in methods)
        raise SwmError(
            f"The methods have {len(comparison):,} transitions in common ({counts}). Forecast "
            "the same records with each, give --common, or give the smaller files as --subset."
        )
    return comparison


def _with_the_papers(scores: list[ScoreTable], parts: list[Comparison]) -> list[ScoreTable]:
    """Puts each half of Table 2 after the first of our tables that is on the same exchange."""
    tables, unused = [], list(paper.TABLE_2)
    for table, part in zip(scores, parts, strict=True):
        tables.append(table)
        for exchange in list(filter(part.is_from, unused)):
            tables.append(paper.quoted_table(exchange))
            unused.remove(exchange)
    if len(tables) == len(scores):  # The rows do not say which exchange they are from.
        tables += map(paper.quoted_table, unused)
    return tables


def _by_horizon(comparison: Comparison) -> dict[str, list[dict[str, Any]]]:
    """Leaves out a method with one horizon and no ranges, whose scores the main tables have."""
    found = {name: horizon_scores(comparison, name) for name in comparison.methods}
    return {name: own for name, own in found.items() if own[1:] or own[0]["uncertainty"]}


def _omits_model(method: Method) -> bool:
    return bool(method.model) and f"{BY_MODEL}{method.model}" not in method.name


def _left_out(comparison: Comparison, methods: Sequence[Method]) -> list[str]:
    notes = []
    if comparison.missing:
        notes.append(f"Left out: {comparison.missing:,} transitions that some method lacks.")
    return notes + [note for m in methods for note in left_out(shown(m.name), m.fitted, m.missing)]


def _render(**content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        content,
        resamples=RESAMPLES,
        min_events=MIN_EVENTS,
        charts=charts,
        shown=shown,
        day_of=day_of,
    )
