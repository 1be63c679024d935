"""The paper's five ablations, and two controls. No prompt is computed twice, even after a stop."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from swm_jax.corpus.records import unique_transitions
from swm_jax.evaluation import controls
from swm_jax.evaluation.comparison import Method
from swm_jax.evaluation.controls import Order, with_pool
from swm_jax.evaluation.scores import SUBSETS, control_of, method_scores
from swm_jax.inference.caveats import fitted_until
from swm_jax.inference.forecast_file import predict
from swm_jax.inference.predictions import (
    POSTERIOR_METHOD,
    PRIOR_METHOD,
    Prediction,
)
from swm_jax.inference.predictor import DEFAULT_SETTINGS, Predictor
from swm_jax.labelling.agreement import Profile
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.intervals import figures
from swm_jax.method.types import Transition
from swm_jax.models.loading import Named, check_named, resolve
from swm_jax.models.settings import ModelSettings
from swm_jax.reporting.ablations import FORMAT_VERSION
from swm_jax.support.cache import OUTPUTS_NAME, AnswerCache
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path, check_output, json_kind, write_json
from swm_jax.support.hub import local_file
from swm_jax.support.progress import progress
from swm_jax.support.times import day_of

WINDOWS = (1, 2, 4, 8, 16)
POOLS = (1, 5, 10, 20, 30, None)

Result = dict[str, Any]


class AblationResults(dict[str, Any]):
    """The content of the file that `ablate` writes."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a row for each metric of each variant, on all and on attributed transitions.

        The subset of a control's rows is, for example, "attributed, text-blind".
        """
        return pd.DataFrame(
            {key: result[key] for key in ("ablation", "series", "setting")}
            | {"subset": ", ".join(filter(None, [subset, title]))}
            | figure
            for result in self["results"]
            for subset in SUBSETS
            for title, scores in {"": result[subset], **control_of(result[subset])}.items()
            for figure in figures(scores)
        ).astype({"value": float, "lower": float, "upper": float})


def ablate(
    records: Location,
    out: Location,
    world_models: Mapping[str, Named],
    attributors: Mapping[str, Named],
    teachers: Mapping[str, tuple[Location, Location | None]] | None = None,
    policy: NewsPolicy | None = None,
    template: Location | None = None,
    settings: ModelSettings = DEFAULT_SETTINGS,
) -> AblationResults:
    """Scores variants of the method on labelled records, and writes the results to `out`.

    `world_models` and `attributors` map names to models, from the smallest to the main one.
    `teachers` maps each other teacher's name to its copy of the records, and to a world model that
    it taught or None.
    """
    out, teachers = as_path(out), teachers or {}
    inputs = [records, *(file for file, _ in teachers.values())]
    check_output(out, json_kind("ablations", "results", "skipped"), map(local_file, inputs))
    main = [*world_models.values()][-1], [*attributors.values()][-1]
    for model in world_models.values():
        check_named(model, main[1])
    for model in attributors.values():
        check_named(main[0], model)
    out.parent.mkdir(parents=True, exist_ok=True)
    with closing(AnswerCache(out.with_name(OUTPUTS_NAME))) as cache:
        load = partial(Predictor.load, template=template, cache=cache, settings=settings)
        study = _Study(records, main, load, policy or NewsPolicy())
        relabelled = {
            name: (study.relabelled(file), model) for name, (file, model) in teachers.items()
        }
        plan = {
            "World model": (study.world_models(world_models), len(world_models) > 1),
            "History window": (study.windows(), True),
            "Candidate pool": (study.pools(), True),
            "Controls": (study.controls(), True),
            "Attributor": (study.attributors(attributors), len(attributors) > 1),
            "Teacher": (study.teachers(relabelled), bool(teachers)),
        }
        results = [
            {"ablation": name, **result}
            for name, (results, possible) in plan.items()
            if possible
            for result in results
        ]
    skipped = [f"{name} ablation: only one was given." for name in plan if not plan[name][1]]
    content = {
        "format_version": FORMAT_VERSION,
        "records": Path(records).name,
        "policy": asdict(study.policy),
        "results": results,
        "skipped": skipped + study.notes,
    }
    write_json(out, content)
    return AblationResults(content)


class _Study:
    """Every variant is scored on the same transitions, and the same attributed ones."""

    def __init__(
        self,
        records: Location,
        main: tuple[Named, Named],
        load: Callable[..., Predictor],
        policy: NewsPolicy,
    ) -> None:
        self._records, self._main, self._load = records, main, load
        self._loaded: tuple[Sequence[Named], Predictor] | None = None
        everything = [transition for _, transition in unique_transitions(records)]
        self._transitions = [t for t in everything if t.delta is not None and not t.needs_scores]
        if not any(transition.scores for transition in self._transitions):
            raise SwmError(
                "Ablations need targets and scores. Label the records with `swm label`.",
                file=records,
            )
        left = len(everything) - len(self._transitions)
        self.notes = [f"Ablations of {left:,} transitions: no target or no scores."] * bool(left)
        self.policy = self._models().own_policy(policy)
        until = fitted_until(self._models().abouts.values(), records) or date.min
        later = [t for t in self._transitions if day_of(t.t) > until]
        if not later:
            raise SwmError(
                f"The models were fitted on days up to {until}. Give later records.", file=records
            )
        if left := len(self._transitions) - len(later):
            self.notes.append(f"Ablations of {left:,} transitions: the models were fitted on them.")
        self._transitions = later

    def world_models(self, models: Mapping[str, Named]) -> Iterator[Result]:
        for name, model in models.items():
            yield _result("prior", name, self._rows(self._transitions, False, model))
            yield _result("posterior", name, self._rows(self._transitions, True, model))

    def attributors(self, models: Mapping[str, Named]) -> Iterator[Result]:
        for name, model in models.items():
            yield _result("prior", name, self._rows(self._transitions, False, attributor=model))

    def windows(self) -> Iterator[Result]:
        """As in the paper, histories are trimmed only when forecasting, with the posterior."""
        for window in WINDOWS:
            trimmed = controls.trim_history(self._transitions, window)
            yield _result("posterior", str(window), self._rows(trimmed, True))

    def pools(self) -> Iterator[Result]:
        rows = self._rows(self._transitions, False, max_news=0)
        for order in get_args(Order):
            for size in POOLS:
                pooled = (with_pool(row, size, order, self.policy.seed) for row in rows)
                yield _result(f"{order} order", str(size or "all"), pooled)

    def controls(self) -> Iterator[Result]:
        for name, transitions in {
            "real news": self._transitions,
            "shuffled": controls.shuffle_news(self._transitions, self.policy.seed),
            "removed": controls.remove_news(self._transitions),
        }.items():
            yield _result("prior", name, self._rows(transitions, False))

    def teachers(
        self, others: Mapping[str, tuple[list[Transition], Location | None]]
    ) -> Iterator[Result]:
        for name, (transitions, model) in {**others, "main": (self._transitions, None)}.items():
            profile = Profile()
            for transition in transitions:
                profile.add(transition.scores)
            figures = {"coverage": profile.coverage, "top_1_mass": profile.top_1_mass}
            yield _result("posterior", name, self._rows(transitions, True, model)) | figures

    def relabelled(self, file: Location) -> list[Transition]:
        theirs = {t.key: t for _, t in unique_transitions(file) if not t.needs_scores}
        if missing := sum(t.key not in theirs for t in self._transitions):
            raise SwmError(
                f"It lacks scores for {missing:,} of the transitions in {self._records}. "
                "Label the same records with each teacher.",
                file=file,
            )
        return [theirs[transition.key] for transition in self._transitions]

    def _models(self, world_model: Named = None, attributor: Named = None) -> Predictor:
        pair = resolve(world_model or self._main[0], attributor or self._main[1])[:2]
        if self._loaded is None or self._loaded[0] != pair:
            self._loaded = None  # Free the old pair first, since memory may hold only one.
            self._loaded = pair, self._load(*pair)
        return self._loaded[1]

    def _rows(
        self,
        transitions: Sequence[Transition],
        posterior: bool,
        world_model: Named = None,
        attributor: Named = None,
        max_news: int | None = None,
    ) -> list[Prediction]:
        swm, policy = self._models(world_model, attributor), self.policy
        policy = policy if max_news is None else replace(policy, max_news=max_news)
        method = POSTERIOR_METHOD if posterior else PRIOR_METHOD
        origin = swm.origin(method, policy.news_cutoff, self._records)
        with progress("Ablating", len(transitions)) as advance:
            rows = [row for *_, row in predict(swm, transitions, origin, policy, advance)]
        # A variant may have lost its scores, but is scored on the same attributed transitions.
        return [
            row.model_copy(update={"attributed": any(original.scores or ())})
            for row, original in zip(rows, self._transitions, strict=True)
        ]


def _result(series: str, setting: str, rows: Iterable[Prediction]) -> Result:
    scores = method_scores(Method.of(series, rows, include_fitted=True))
    keys = "task", "marks", "all", "attributed", "attribution", "missing", "memory"
    kept = {key: scores[key] for key in keys}
    return {"series": series, "setting": setting, **kept}
