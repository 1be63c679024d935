"""From transitions to prediction rows. The same call continues a file after a stop."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from swm_jax.corpus.records import (
    has_scores,
    numbered_transitions,
    read_transitions,
    unique_transitions,
)
from swm_jax.inference.model_names import with_seeds
from swm_jax.inference.predictions import (
    POSTERIOR_METHOD,
    ROWS,
    Origin,
    Prediction,
    method_name,
    prediction_row,
)
from swm_jax.inference.predictor import DEFAULT_POLICY, DEFAULT_SETTINGS, Predictor
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import DEFAULT_LEVEL, Point, check_reading
from swm_jax.method.protocols import Dynamics, Forecaster, Remembering
from swm_jax.method.sampling import Sampling, SamplingTally
from swm_jax.method.types import Transition
from swm_jax.models.calibration.calibration import Calibration
from swm_jax.models.loading import Named, resolve
from swm_jax.models.qwen.packing import Work
from swm_jax.models.settings import ModelSettings
from swm_jax.support.cache import AnswerCache, cache_key
from swm_jax.support.chunks import chunks
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import as_path, check_output, sha256
from swm_jax.support.hub import local_file
from swm_jax.support.jsonl import Journal
from swm_jax.support.progress import Advance, no_progress, progress

log = logging.getLogger(__name__)


class Predicted(NamedTuple):
    transition: Transition
    forecast: Forecast
    row: Prediction


def predict(
    forecaster: Forecaster,
    transitions: Iterable[Transition],
    origin: Origin,
    policy: NewsPolicy,
    advance: Advance = no_progress,
    **options: Any,
) -> Iterator[Predicted]:
    """Forecasts each transition, and sets the forecast beside what happened.

    The forecaster gets only queries, which hold no answer. The one exception is the posterior,
    which is hindsight by definition. `options` are passed on to `forecast_many`.
    """
    asked, past = tee(transitions)
    forecasts: Iterator[Forecast]
    if origin.method == POSTERIOR_METHOD and isinstance(forecaster, Predictor):
        forecasts = forecaster.forecast_with_posterior(asked, policy, advance)
    else:
        forecasts = forecaster.forecast_many((t.query for t in asked), policy, advance, **options)
    pairs: Iterator[tuple[Transition, Forecast]] = zip(past, forecasts, strict=True)
    if forecaster.remembering is not None:
        pairs = _with_memory_control(forecaster.remembering, pairs)
    for transition, forecast in pairs:
        yield Predicted(transition, forecast, prediction_row(transition, forecast, origin))


def _with_memory_control(
    model: Remembering, pairs: Iterable[tuple[Transition, Forecast]]
) -> Iterator[tuple[Transition, Forecast]]:
    """Adds what the model forecasts when it is shown no news, on each day that can be scored."""
    for chunk in chunks(pairs):
        scored = [i for i, (t, f) in enumerate(chunk) if t.delta is not None and not f.unreadable]
        changes = model.without_news([chunk[i][0].query.only(()) for i in scored])
        known = {i: float(x) for i, x in zip(scored, changes, strict=True) if not math.isnan(x)}
        for i, (transition, forecast) in enumerate(chunk):
            yield transition, replace(forecast, no_news_delta=known.get(i))


def forecast_file(
    records: Location,
    out: Location,
    world_model: Named = None,
    attributor: Named = None,
    policy: NewsPolicy = DEFAULT_POLICY,
    template: Location | None = None,
    cache: AnswerCache | None = None,
    *,
    calibration: Location | Calibration | Dynamics | None = None,
    point: Point = "mean",
    level: float = DEFAULT_LEVEL,
    posterior: bool | None = None,
    settings: ModelSettings = DEFAULT_SETTINGS,
) -> int:
    """Writes a prediction row to `out` for each of the records, and returns how many there are.

    The models are named as for `SocialWorldModel.load`. If there is no attributor, the posterior
    weighs the news.
    """
    out, sources = as_path(out), resolve(world_model, attributor)
    posterior = sources.attributor is None if posterior is None else posterior
    if not (posterior or sources.attributor):
        raise SwmError("Give either --attributor MODEL or --posterior, to say how news is weighed.")
    if posterior and (calibration or point != "mean"):
        raise SwmError("--calibration and --point need --attributor, in place of --posterior.")
    check_reading(point, level)
    check_output(
        out, ROWS, [local_file(x) for x in (records, calibration) if isinstance(x, str | Path)]
    )
    # The file is streamed and not kept. It is checked once before the models are fetched, and once
    # before they run, so that a fault on its last line costs no wait.
    total, sampling = _check_records(records, posterior)
    out.parent.mkdir(parents=True, exist_ok=True)
    if posterior:  # A demo's folder would also bring its attributor and its calibration.
        world_model, attributor = sources.world_model, None
    swm = Predictor.load(world_model, attributor, template, cache, calibration, settings)
    for line, transition in numbered_transitions(records):
        with located(records, line):
            swm.check(transition.query)

    policy = swm.own_policy(policy)
    calibrated = bool(swm.calibration and not swm.calibration.other_cutoff(policy.news_cutoff))
    method = POSTERIOR_METHOD if posterior else method_name(point, calibrated)
    origin = swm.origin(method, policy.news_cutoff, records)
    job = (sha256(local_file(records)), swm.identities, policy, swm.calibration, point, level)
    choices = repr(swm.fits.dynamics), posterior, settings.memory_control, settings.base_url
    reading = job[0], swm.calibration, point, level
    origin = with_seeds(origin, swm.abouts.values(), policy, reading, choices)
    missing, unread = 0, []
    with (
        Journal(out, cache_key(repr(job), choices).hex()[:12]) as journal,
        progress("Forecasting", total, journal.rows) as advance,
    ):
        if journal.rows:
            log.info("Continuing after row %d of %d.", journal.rows, total)
        usable = (t for t in read_transitions(records) if not (posterior and t.needs_scores))
        left = islice(usable, journal.rows, None)
        options = {"point": point, "level": level, "sampling": sampling, "keep_fits": True}
        for *_, row in predict(swm, left, origin, policy, advance, **options):
            journal.append(row)
            missing += row.unreadable
            unread += [row.unread_weight] if row.unread_weight else []
    if unread:
        log.info(
            "In %d rows, the lighter items got no effect. They held %.1f%% of such a row's weight "
            "on average, and %.1f%% at most.",
            *(len(unread), 100 * sum(unread) / len(unread), 100 * max(unread)),
        )
    if missing:
        log.warning("Rows with no forecast: %d. The same command asks for them again.", missing)
    _log_work(sum((getattr(model, "work", Work()) for model in swm.models), Work()))
    return total


def _log_work(work: Work) -> None:
    if work.tokens:
        log.info(
            "The prompts had %s tokens. With shared beginnings read only once, the models "
            "computed %s, of which %.1f%% were padding.",
            f"{work.prompt_tokens:,}",
            f"{work.tokens:,}",
            100 * work.padding,
        )


def _check_records(records: Location, posterior: bool) -> tuple[int, Sampling]:
    """Returns the number of rows to come, and how the records were sampled."""
    total, unlabelled, sampling = 0, [], SamplingTally()
    for line, transition in unique_transitions(records):
        total += 1
        sampling.add(transition)
        if posterior and transition.needs_scores:
            unlabelled.append(line)
    if posterior and (len(unlabelled) == total or not has_scores(records)):
        raise SwmError(
            "The transitions are unlabelled, so there is no posterior. "
            "Score their news with `swm label`, or forecast with an attributor.",
            file=records,
            field="attributions",
        )
    if unlabelled:
        log.warning(
            "Transitions left out: %d unlabelled (a score is missing), the first on line %d.",
            len(unlabelled),
            unlabelled[0],
        )
    return total - len(unlabelled), sampling.result()
