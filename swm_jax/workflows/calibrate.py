"""From held-out records and two models to a calibration file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from swm_jax.calibration.calibration import Calibration, Source
from swm_jax.calibration.fitting import MIN_CASES, fit_calibration
from swm_jax.calibration.signals import Case, has_few_events
from swm_jax.errors import Location, SwmError
from swm_jax.evaluation.memory import memory_scores
from swm_jax.files import check_output, sha256
from swm_jax.hub import local_file
from swm_jax.inference.social_world_model import DEFAULT_POLICY, DEFAULT_SETTINGS, SocialWorldModel
from swm_jax.models.loading import Named
from swm_jax.models.settings import ModelSettings
from swm_jax.records.candidates import NewsPolicy
from swm_jax.records.predictions import PRIOR_METHOD, prediction_row
from swm_jax.records.sampling import MANY_JUMPS, Sampling, SamplingTally
from swm_jax.records.times import day_of
from swm_jax.workflows.past import Past, cached_models

log = logging.getLogger(__name__)


def calibrate(
    records: Sequence[Location],
    out: Path,
    world_model: Named = None,
    attributor: Named = None,
    policy: NewsPolicy = DEFAULT_POLICY,
    drift_from: Sequence[Location] = (),
    template: Location | None = None,
    settings: ModelSettings = DEFAULT_SETTINGS,
) -> Calibration:
    """The models never read `drift_from`, so it may hold their training records."""
    check_output(out, [local_file(file) for file in (*records, *drift_from)])
    with cached_models(world_model, attributor, out.parent, template, settings) as swm:
        past = Past(swm)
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
        own = past.sampling.result()
        past.sampling = SamplingTally()
        past.read(drift_from, lambda transition: False)
        sampling = _sampling(own, past.sampling.result())
        cases, controlled = [], []
        for file, transition, forecast in past.forecasts(policy):
            cases.append(Case.of(transition, forecast))
            if forecast.no_news_delta is not None:
                origin = swm.origin(PRIOR_METHOD, policy.cutoff, file)
                controlled.append(prediction_row(transition, forecast, origin))
        if len(cases) < MIN_CASES:
            raise SwmError(f"Only {len(cases)} answers were readable. Use another model.")
        _check_memory(memory_scores(controlled))
        cases += past.prices_only
        source = Source(
            models=swm.identities,
            news_cutoff=policy.cutoff,
            held_out=len(past.held_out) - past.missing,
            prices_only=len(past.prices_only),
            last_target=day_of(max(case.t for case in cases)),
            sampling=sampling,
        )
    if has_few_events(cases):
        log.warning("There are too few events to cross-validate by, so weeks take their place.")
    calibration = fit_calibration(cases, source)
    calibration.save(out)
    return calibration


def _check_memory(memory: dict[str, Any] | None) -> None:
    """Fitted on days that the model remembers, a calibration would trust it on days to come."""
    if memory and memory["explained_without_reading"]:
        raise SwmError(f"{memory['verdict']} Calibrate on days after the model's release.")
    if memory:
        log.info("The control for memory: %s", memory["verdict"])


def _sampling(held_out: Sampling, others: Sampling) -> Sampling:
    """The one to warn by. Pooled, ordinary days would hide a set of jumps."""
    ours, theirs = held_out.jump_share, others.jump_share
    if ours is not None and theirs is not None and abs(ours - theirs) > MANY_JUMPS:
        log.warning(
            "Jumps are %.0f%% of the records but %.0f%% of --drift-from, so the drift and the "
            "intervals will suit neither. Give files that were built alike.",
            *(100 * ours, 100 * theirs),
        )
    return others if others.favours_jumps and not held_out.favours_jumps else held_out


def _check_held_out(file: Location, times: Sequence[float], swm: SocialWorldModel) -> None:
    digest = sha256(local_file(file))
    for kind, about in swm.abouts.items():
        name = kind.replace("_", " ")
        if digest in about.data_sha256.get("data.train", ()):
            raise SwmError(
                f"The {name} trained on this file, so its news would look better than it is. "
                "Calibrate on later records, and give this one with --drift-from.",
                file=file,
            )
        if digest in about.data_sha256.get("data.valid", ()):
            continue  # It only chose the checkpoint.
        if about.last_training_date is None:
            log.warning(
                "%s: the %s does not say what it trained on. Check this is later.", file, name
            )
        elif early := sum(day_of(t) <= about.last_training_date for t in times):
            log.warning(
                "%s: the %s may have trained on %d of these, which are no later than its data (%s)."
                " If so, the calibration will trust news too much.",
                *(file, name, early, about.last_training_date),
            )
