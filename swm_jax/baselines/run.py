"""From files of records to a baseline's prediction rows. The same call continues after a stop."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import numpy as np

from swm_jax.baselines.baseline import Baseline, KnownPrice, Predict, Training
from swm_jax.baselines.registry import make_baseline
from swm_jax.corpus.records import Locations, file_list, unique_transitions
from swm_jax.corpus.splits import check_before_test, hold_out
from swm_jax.inference.forecast_file import predict
from swm_jax.inference.model_names import with_seeds
from swm_jax.inference.predictions import ROWS, Origin, Prediction
from swm_jax.method.candidates import NewsPolicy, checked_policy, choose_candidates, report_dropped
from swm_jax.method.forecast import Forecast
from swm_jax.method.protocols import About
from swm_jax.method.types import Query, Transition
from swm_jax.support.cache import CACHE_NAME, cache_key
from swm_jax.support.errors import Location, SwmError, expected
from swm_jax.support.files import as_path, check_output, locked, sha256
from swm_jax.support.hub import local_file
from swm_jax.support.jsonl import Journal, read_jsonl
from swm_jax.support.progress import Advance, progress
from swm_jax.support.times import day_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Fitted:
    """A fitted baseline, as a `Forecaster`."""

    baseline: Baseline
    predict: Predict

    @property
    def remembering(self) -> Self | None:
        return self if self.baseline.may_remember() else None

    def forecast_many(
        self, queries: Iterable[Query], policy: NewsPolicy, advance: Advance
    ) -> Iterator[Forecast]:
        for query in queries:
            visible, dropped = _visible(query, policy)
            change = self._change(visible)
            advance()
            last, unreadable = query.state.last.p, change is None
            yield Forecast(query.t, last, change or 0.0, None, (), dropped, fell_back=unreadable)

    def without_news(self, queries: Sequence[Query]) -> np.ndarray:
        return np.array([self._change(query) for query in queries], float)

    def _change(self, query: Query) -> float | None:
        if (price := self.predict(query)) is None:
            return None
        if not math.isfinite(price):
            raise SwmError(f"{self.baseline.name} forecast {price}. Return a number, or None.")
        return float(price) - query.state.last.p


def run_baseline(
    baseline: Baseline | str,
    records: Locations,
    out: Location,
    train: Locations = (),
    valid: Locations = (),
    policy: NewsPolicy | None = None,
    settings: Mapping[str, Any] | None = None,
) -> tuple[int, int]:
    """Fits a baseline on `train`, and writes a prediction row to `out` for each of the records.

    `baseline` is an object, or a name such as "ridge" whose fields `settings` can set.
    Returns the number of rows, and the number of those whose answer was unreadable.
    """
    records, train, valid = map(file_list, (records, train, valid))
    out, policy = as_path(out), checked_policy(policy)
    if isinstance(baseline, str):
        baseline = make_baseline(baseline, settings, cache=out.with_name(CACHE_NAME))
    expected(Baseline, baseline, 'Give one, or a name such as "ridge".', "baseline")
    if not records:
        raise SwmError("Name at least one file of records.", field="records")
    check_output(out, ROWS, map(local_file, [*records, *train, *valid]))
    tests = [(file, t) for file in records for _, t in unique_transitions(file)]
    if baseline.learns and not train:
        raise SwmError(f"{baseline.name} learns from earlier records. Name them.", field="--train")
    splits = learning_splits(train, valid, [t for _, t in tests]) if baseline.learns else ([], [])
    queries, dropped = zip(*(_visible(t.query, policy) for _, t in tests), strict=True)
    report_dropped(sum(dropped, Counter()))

    dates = [baseline.pretrained_until(), *(day_of(t.t) for split in splits for t in split)]
    model_date = max(map(str, filter(None, dates)), default=None)  # "unknown" sorts last.
    hashes = [[sha256(local_file(file)) for file in files] for files in (records, train, valid)]
    code = type(baseline).__name__, baseline.revision
    job = cache_key(code, baseline.model_dump_json(), hashes, repr(policy)).hex()[:12]
    recipe = baseline.model_dump_json(exclude={"seed", "cache"}) if baseline.learns else None
    seeded = [About(baseline.name, recipe=recipe, seed=baseline.seed)]
    scratch = out.with_name(f".{out.name}.{job}.work")
    with locked(out):
        scored = (t for _, t in tests if baseline.may_remember() and t.delta is not None)
        baseline.ask_ahead([*queries, *(t.query.only(()) for t in scored)])
        scratch.mkdir(exist_ok=True)
        training = Training(_examples(splits[0], policy), _examples(splits[1], policy), scratch)
        fitted = _Fitted(baseline, baseline.fit(training))
        with (
            Journal(out, job) as journal,
            progress("Forecasting", len(tests), journal.rows) as advance,
        ):
            for file, pairs in groupby(tests[journal.rows :], key=itemgetter(0)):
                cutoff, reads_news = policy.news_cutoff, baseline.reads_news
                origin = Origin(baseline.name, cutoff, file, model_date, reads_news=reads_news)
                origin = with_seeds(origin, seeded, policy, code, hashes)
                for *_, row in predict(fitted, (t for _, t in pairs), origin, policy, advance):
                    journal.append(row)
        shutil.rmtree(scratch)
    return len(tests), sum(row.unreadable for _, row in read_jsonl(out, Prediction))


def _examples(transitions: list[Transition], policy: NewsPolicy) -> list[KnownPrice]:
    return [
        KnownPrice(_visible(t.query, policy)[0], t.target.p)
        for t in transitions
        if t.target and t.target.p is not None
    ]


def _visible(query: Query, policy: NewsPolicy) -> tuple[Query, Counter[str]]:
    """Keeps the candidates, and sorts them by time because some files list the causes first."""
    chosen = choose_candidates(query, policy)
    news = sorted(query.only(chosen.indices).news, key=lambda item: (item.published, item.article))
    return replace(query, news=tuple(news)), chosen.dropped


def learning_splits(
    train_files: Sequence[Location], valid_files: Sequence[Location], tests: list[Transition]
) -> tuple[list[Transition], list[Transition]]:
    """Returns the transitions to train on and to validate on, which all come before the test."""
    first: dict[str, float] = {}
    for transition in tests:
        first[transition.event_id] = min(transition.t, first.get(transition.event_id, math.inf))
    start = min(first.values())

    def usable(files: Sequence[Location]) -> list[Transition]:
        kept, left_out = {}, 0
        for file in files:
            for line, t in unique_transitions(file):
                if t.delta is None or t.t >= first.get(t.event_id, math.inf):
                    left_out += 1
                else:
                    check_before_test(t.t, start, file, line)
                    kept[t.key] = t
        if left_out:
            log.warning(
                "Transitions left out of training: %d with no target price, or not before every "
                "test target of their event.",
                left_out,
            )
        return list(kept.values())

    train, valid = hold_out(usable(train_files), usable(valid_files))
    if not train:
        raise SwmError(
            "Nothing is left to train on. Give transitions with targets, from several days before "
            "the test's.",
            field="--train",
        )
    return train, valid
