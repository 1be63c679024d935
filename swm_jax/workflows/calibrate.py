"""From held-out records and two models to a calibration file."""

import logging
from collections.abc import Sequence
from pathlib import Path

from swm_jax.calibration.calibration import Calibration, Source
from swm_jax.calibration.fitting import MIN_CASES, fit_calibration
from swm_jax.calibration.signals import Case, has_few_events
from swm_jax.errors import Location, SwmError
from swm_jax.files import check_output, sha256
from swm_jax.hub import local_file
from swm_jax.inference.social_world_model import DEFAULT_POLICY, SocialWorldModel
from swm_jax.records.candidates import NewsPolicy
from swm_jax.records.sampling import MANY_JUMPS, Sampling, SamplingTally
from swm_jax.records.times import day_of
from swm_jax.workflows.past import Past, cached_models

log = logging.getLogger(__name__)


def calibrate(
    records: Sequence[Location],
    out: Path,
    world_model: Location,
    attributor: Location,
    policy: NewsPolicy = DEFAULT_POLICY,
    drift_from: Sequence[Location] = (),
    template: Location | None = None,
) -> Calibration:
    """The models never read `drift_from`, so it may hold their training records."""
    check_output(out, [local_file(file) for file in (*records, *drift_from)])
    with cached_models(world_model, attributor, out.parent, template) as swm:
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
        cases = [
            Case.of(transition, forecast) for _, transition, forecast in past.forecasts(policy)
        ]
        cases += past.prices_only
        source = Source(
            models=swm.identities,
            news_cutoff=policy.cutoff,
            held_out=len(past.held_out),
            prices_only=len(past.prices_only),
            last_target=day_of(max(case.t for case in cases)),
            sampling=sampling,
        )
    if has_few_events(cases):
        log.warning("There are too few events to cross-validate by, so weeks take their place.")
    calibration = fit_calibration(cases, source)
    calibration.save(out)
    return calibration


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
    for model in swm.models:
        card, name = model.card, model.card.kind.replace("_", " ")
        if digest in card.data_sha256.get("data.train", ()):
            raise SwmError(
                f"The {name} trained on this file, so its news would look better than it is. "
                "Calibrate on later records, and give this one with --drift-from.",
                file=file,
            )
        if digest in card.data_sha256.get("data.valid", ()):
            continue  # It only chose the checkpoint.
        if card.last_training_date is None:
            log.warning(
                "%s: the %s does not say what it trained on. Check this is later.", file, name
            )
        elif early := sum(day_of(t) <= card.last_training_date for t in times):
            log.warning(
                "%s: the %s may have trained on %d of these, which are no later than its data (%s)."
                " If so, the calibration will trust news too much.",
                *(file, name, early, card.last_training_date),
            )
