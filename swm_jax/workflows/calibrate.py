"""From held-out records and two models to a calibration file."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from datetime import date
from statistics import median_low
from typing import Any

import numpy as np

from swm_jax.corpus.horizons import MAX_HORIZON, horizon_of
from swm_jax.corpus.outcomes import outcomes_in
from swm_jax.corpus.records import Locations, file_list
from swm_jax.corpus.splits import ordinary_days
from swm_jax.corpus.store import open_corpus
from swm_jax.evaluation.memory import memory_scores
from swm_jax.inference.caveats import fitted_until
from swm_jax.inference.predictor import DEFAULT_POLICY, DEFAULT_SETTINGS, Predictor
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.sampling import MANY_JUMPS, Sampling, SamplingTally
from swm_jax.models.calibration.calibration import (
    CALIBRATION,
    MIN_CASES,
    Source,
    fit_calibration,
)
from swm_jax.models.calibration.cases import Case, has_few_events
from swm_jax.models.dynamics.fitted import DYNAMICS, FittedDynamics
from swm_jax.models.loading import Named
from swm_jax.models.settings import ModelSettings
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import checked_day
from swm_jax.support.files import as_path, check_output, sha256
from swm_jax.support.hub import local_file
from swm_jax.support.times import DAY, day_of, midnight
from swm_jax.workflows.past import Past, cached_models

log = logging.getLogger(__name__)

MIN_DAYS = 300


def calibrate(
    records: Locations = (),
    out: Location = "calibration.json",
    world_model: Named = None,
    attributor: Named = None,
    policy: NewsPolicy = DEFAULT_POLICY,
    drift_from: Locations = (),
    template: Location | None = None,
    settings: ModelSettings = DEFAULT_SETTINGS,
    jumps: bool = False,
    *,
    corpus: Location | None = None,
    until: date | str | None = None,
) -> Any:
    """Fits a calibration on records that the models did not train on, and saves it as `out`.

    Only the prices of `drift_from` are used, so it may hold the models' training records. If a
    build wrote ordinary days beside its jumps, those are used instead, unless `jumps` is set.

    With a `corpus`, it fits the dynamics on the prices from before the day `until`. They need no
    model and suit any. With no records, they are all that is saved and returned.
    """
    records, drift_from, out = file_list(records), file_list(drift_from), as_path(out)
    if not (records or corpus):
        raise SwmError("Give files of records to calibrate models, or --corpus for the ranges.")
    if until and not corpus:
        raise SwmError("This limits the prices of a corpus. Give --corpus too.", field="--until")
    if corpus and not records:
        if world_model or attributor or drift_from:
            raise SwmError("The ranges need no model. To calibrate models too, give records.")
        check_output(out, DYNAMICS)
        (alone := _dynamics(corpus, until)).save(out)
        return alone
    check_output(out, CALIBRATION, [local_file(file) for file in (*records, *drift_from)])
    if not jumps and all(ordinary := list(map(ordinary_days, records))):
        records = list(filter(None, ordinary))
        log.info("Using the ordinary days in %s (see --jumps).", ", ".join(map(str, records)))
    dynamics = _dynamics(corpus, until) if corpus else None
    with cached_models(world_model, attributor, out.parent, template, settings) as swm:
        past, policy = Past(swm), swm.own_policy(policy)
        for file in records:
            before = len(past.held_out)
            past.read([file], lambda transition: True)
            _check_held_out(file, past.held_out[before:], swm)
        if len(past.held_out) < MIN_CASES:
            raise SwmError(
                f"Only {len(past.held_out)} transitions have a target price. Give at least "
                f"{MIN_CASES}, and some hundreds if you can.",
                file=records[0],
            )
        sampling = past.sampling.result()
        for file in drift_from:
            _add_if_alike(file, past, sampling)
        cases, controlled, steps = [], [], []
        for transition, forecast, row in past.forecasts(policy):
            cases.append(Case.of(transition, forecast.mixture))
            steps.append(transition.step)
            if forecast.no_news_delta is not None:
                controlled.append(row)
        if len(cases) < MIN_CASES:
            raise SwmError(f"Only {len(cases)} answers were readable. Use another model.")
        _check_memory(memory_scores(controlled))
        cases = _of_one_horizon(cases, past.prices_only)
        steps = [step for step in steps if horizon_of(step) == cases[0].horizon]
        source = Source(
            models=swm.identities,
            news_cutoff=policy.news_cutoff,
            held_out=len(steps),
            prices_only=len(cases) - len(steps),
            last_target=day_of(max(case.t for case in cases)),
            sampling=sampling,
            step=round(median_low(steps), 4),
        )
    if has_few_events(cases):
        log.warning("There are too few events to cross-validate by, so weeks take their place.")
    calibration = fit_calibration(cases, source).model_copy(update={"dynamics": dynamics})
    calibration.save(out)
    return calibration


def _of_one_horizon(held_out: list[Case], prices_only: list[Case]) -> list[Case]:
    """A calibration suits one horizon, which is the commonest among the held-out cases."""
    ((usual, count),) = Counter(case.horizon for case in held_out).most_common(1)
    if count < MIN_CASES:
        raise SwmError(f"Give at least {MIN_CASES} records whose targets are equally far ahead.")
    kept = [case for case in held_out + prices_only if case.horizon == usual]
    if others := len(held_out) + len(prices_only) - len(kept):
        log.warning("Left out: %d transitions whose target is not %d day(s) ahead.", others, usual)
    return kept


def _dynamics(corpus: Location, until: date | str | None) -> FittedDynamics:
    end = midnight(checked_day(until)) if until else math.inf
    with open_corpus(corpus) as opened:
        past = outcomes_in(opened, end)
    if (count := np.isfinite(past.later[:, 0]).sum()) < MIN_DAYS:
        raise SwmError(
            f"Only {count:,} daily changes are known{f' before {until}' * bool(until)}, and the "
            f"dynamics need {MIN_DAYS}. Add markets. Until then, the plain band gives the ranges.",
            file=corpus,
        )
    from swm_jax.models.dynamics.fitting import fit_dynamics

    ahead = (np.isfinite(past.later) * np.arange(1, MAX_HORIZON + 1)).max(axis=1)
    return fit_dynamics(past, day_of((past.times + ahead * DAY).max()))


def _check_memory(memory: dict[str, Any] | None) -> None:
    """A calibration that is fitted on days which the model remembers would trust it too much."""
    if memory and memory["explained_without_reading"]:
        raise SwmError(f"{memory['verdict']} Calibrate on days after the model's release.")
    if memory:
        log.info("The control for memory: %s", memory["verdict"])


def _add_if_alike(file: Location, past: Past, held_out: Sampling) -> None:
    """Mixing jumps with ordinary days would give a drift and intervals that suit neither."""
    before, past.sampling = len(past.prices_only), SamplingTally()
    past.read([file], lambda transition: False)
    theirs = past.sampling.result()
    apart = abs((theirs.jump_share or 0) - (held_out.jump_share or 0)) > MANY_JUMPS / 2
    if apart and theirs.favours_jumps != held_out.favours_jumps:
        del past.prices_only[before:]
        kinds = ["ordinary days", "jumps"][:: 1 if held_out.favours_jumps else -1]
        log.warning("%s is left out: it has %s, and the records have %s.", file, *kinds)


def _check_held_out(file: Location, times: Sequence[float], swm: Predictor) -> None:
    """Refuses days that a model learned from, since it would look better on them than it is."""
    digest, remedy = sha256(local_file(file)), "Calibrate on later records"
    for kind, about in swm.abouts.items():
        name, until = kind.replace("_", " "), fitted_until([about], file)
        if digest in about.data_sha256.get("data.train", ()):
            problem = f"The {name} trained on this file"
        elif until and (early := sum(day_of(t) <= until for t in times)):
            problem = f"The {name} trained on days up to {until}, which include {early:,} of these"
        else:
            if about.last_training_date is None:
                log.warning("%s: the %s does not say what it trained on.", file, name)
            continue
        raise SwmError(f"{problem}. {remedy}, and give these with --drift-from.", file=file)
