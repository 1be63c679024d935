"""The two models and their fits, which together turn queries into mixtures."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import tee
from typing import Any, Self

import numpy as np

from swm_jax.corpus.horizons import MAX_HORIZON, SLACK, is_daily
from swm_jax.inference import caveats
from swm_jax.inference.fits import Fits
from swm_jax.inference.model_names import model_name
from swm_jax.inference.predictions import POSTERIOR_METHOD, Origin
from swm_jax.inference.weighing import mix, posterior_forecasts, prior_forecasts
from swm_jax.method.candidates import Cutoff, NewsPolicy, checked_policy, dropped_notes
from swm_jax.method.forecast import Forecast, Forecasts
from swm_jax.method.mixture import DEFAULT_LEVEL, Point, check_reading
from swm_jax.method.protocols import (
    About,
    Attributor,
    Dynamics,
    Limited,
    Remembering,
    Slow,
    WorldModel,
    about,
    ask_weights,
)
from swm_jax.method.sampling import Sampling
from swm_jax.method.types import Query, Transition
from swm_jax.models.calibration.calibration import Calibration, read_calibration
from swm_jax.models.loading import ZERO_SHOT, Named, load_models, resolve
from swm_jax.models.settings import ModelSettings
from swm_jax.support.cache import AnswerCache, cache_key
from swm_jax.support.chunks import chunks
from swm_jax.support.errors import Location, SwmError, expected
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY, day_of

log = logging.getLogger(__name__)

DEFAULT_POLICY = NewsPolicy()
DEFAULT_SETTINGS = ModelSettings()
READ_THEM = "Read them from a file of records with `read_transitions`."


class NoReader:
    """Stands in for both models where no news is to be read, so that nothing has to load."""

    about = About("no reader")

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.zeros(len(query.news)) for query in queries]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.append(np.zeros(len(query.news)), 1) for query in queries]


class Predictor:
    """Its forecasts carry their caveats as `notes`. Unless `quiet`, each is also logged, once."""

    def __init__(
        self,
        world_model: WorldModel,
        attributor: Attributor | None = None,
        calibration: Calibration | None = None,
        dynamics: Dynamics | None = None,
    ) -> None:
        self.world_model, self.attributor = world_model, attributor
        self.fits = Fits(calibration, dynamics or (calibration.dynamics if calibration else None))
        self.models = [world_model, *([attributor] * (attributor not in (None, world_model)))]
        self.abouts: dict[str, About] = {"world_model": about(world_model)}
        if attributor is not None:
            self.abouts["attributor"] = about(attributor)
        self.quiet, self.memory_control = False, True
        self.calibration_is_named = True  # False if it only came with the models' folder.
        self._logged: set[str] = set()
        self._in_turn: Callable[..., Any] = lambda work, *args: work(*args)
        self._batch: int | None = None
        if calibration:
            self._check_calibration(calibration)

    @classmethod
    def load(
        cls,
        world_model: Named = None,
        attributor: Named = None,
        template: Location | None = None,
        cache: AnswerCache | None = None,
        calibration: Location | Calibration | Dynamics | None = None,
        settings: ModelSettings = DEFAULT_SETTINGS,
    ) -> Self:
        """Loads both models. Each is a folder, a hub id, `zero-shot`, `llm:NAME` or an object.

        The default is `zero-shot`. That and an `llm:` model each give both models. So does a folder
        or a hub id that holds both, such as a demo's, which also gives its calibration. Simulations
        and forecasts with the posterior need no attributor.

        `template` is a file that words the prompts of models that the paper's authors' code saved.
        With a `cache`, a trained model computes no prompt twice. `calibration` is what `calibrate`
        wrote or returned, or dynamics of your own. Without one, the prices are those of the paper's
        method, and their ranges come from the default dynamics.
        """
        sources = resolve(world_model, attributor)
        given: Any = calibration
        if not (given is None or isinstance(given, Calibration) or hasattr(given, "quantiles")):
            given = read_calibration(given)
        is_named = isinstance(given, Calibration)
        own = (
            Calibration.load(sources.calibration) if sources.calibration and not is_named else None
        )
        fitted = (given, None) if is_named else (own, given)
        swm = cls(*load_models(sources, template, cache, settings), *fitted)
        swm.memory_control, swm.calibration_is_named = settings.memory_control, is_named
        for kind, known in swm.abouts.items():
            swm.abouts[kind] = replace(known, released=known.released or settings.released)
        return swm

    def _check_calibration(self, calibration: Calibration) -> None:
        """`zero-shot` changes with our releases, but dynamics know no model, so they stay good."""
        source, others = calibration.source, calibration.other_models(self.identities)
        are_readers = all(self.abouts[x].name.partition(":")[0] == ZERO_SHOT for x in others)
        was_one_model = source and len({source.models.get(x) for x in others}) == 1
        if not (source and was_one_model and are_readers and calibration.dynamics):
            return calibration.check_models(self.identities)
        self.fits, known = Fits(None, self.fits.dynamics), self.abouts[others[0]]
        notes = (*known.notes, caveats.OTHER_READER)
        self.abouts[others[0]] = replace(known, notes=notes, news_cutoff=source.news_cutoff)

    @property
    def calibration(self) -> Calibration | None:
        return self.fits.calibration

    @property
    def identities(self) -> dict[str, str]:
        return {kind: model.identity or model.name for kind, model in self.abouts.items()}

    @property
    def invented(self) -> bool:
        return any(model.invented for model in self.abouts.values())

    @property
    def horizon(self) -> date | None:
        """The last day that the models or their fits are known to have seen."""
        return self._horizon(self.fits)

    def _horizon(self, fits: Fits) -> date | None:
        dates = [day for a in self.abouts.values() for day in (a.released, a.last_training_date)]
        return max(filter(None, [*dates, fits.last_day]), default=None)

    def taking_turns(self, in_turn: Callable[..., Any], batch: int) -> Self:
        """Returns a copy that forecasts `batch` queries at a time, through `in_turn(work, *args)`.

        A server gives this to a long job, so that others can use the models between its batches.
        """
        swm = copy.copy(self)
        swm._in_turn, swm._batch = in_turn, batch
        return swm

    @property
    def is_dated(self) -> bool:
        return all(a.released and a.last_training_date for a in self.abouts.values())

    @property
    def remembering(self) -> Remembering | None:
        """The model to ask again without the news, if one may recall how past days ended."""
        for model in self.models if self.memory_control else ():
            if isinstance(model, Remembering):
                return model
        return None

    def own_policy(self, policy: NewsPolicy) -> NewsPolicy:
        """Gives a policy with no cutoff the one that the calibration or the models learned with."""
        policy, source = checked_policy(policy), self.calibration and self.calibration.source
        learned = [source.news_cutoff] if source else [a.news_cutoff for a in self.abouts.values()]
        own: Cutoff = "last-price" if "last-price" in learned else "target"
        return replace(policy, cutoff=policy.cutoff or own)

    def origin(self, method: str, cutoff: Cutoff, records: Location | None) -> Origin:
        """Returns what the rows made from this file of records say about their method."""
        abouts, day = self.abouts.values(), str(self.horizon) if self.is_dated else "unknown"
        fits = [caveats.fitted_until(abouts, records)]
        if method != POSTERIOR_METHOD:
            applies = self.calibration and not self.calibration.other_cutoff(cutoff)
            fits += [(self.fits if applies else Fits(None, self.fits.dynamics)).last_day]
        learned = max(filter(None, fits), default=None), any(about.unlearned for about in abouts)
        used = ["world_model"] if method == POSTERIOR_METHOD else list(self.abouts)
        return Origin(method, cutoff, records, day, self.invented, *learned)._replace(
            model=model_name(self.abouts[kind] for kind in used),
            model_id=cache_key(*(self.identities[kind] for kind in used)).hex()[:8],
        )

    def check(self, query: Query) -> None:
        """Refuses wrongly spaced prices, or a state too long to read, without running a model."""
        query = self._asked(query)
        for model in self.models:
            if isinstance(model, Limited):
                self._in_turn(model.check, query)

    def warm_up(self) -> None:
        for model in self.models:
            if isinstance(model, Slow):
                model.warm_up()

    def forecast_many(
        self,
        queries: Iterable[Query],
        policy: NewsPolicy = DEFAULT_POLICY,
        advance: Advance = no_progress,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
        sampling: Sampling | None = None,
        keep_fits: bool = False,
    ) -> Forecasts:
        """Streams one forecast for each query, in order. `sampling` says how they were picked.

        A calibration or ranges that were fitted on later prices than a query's are left out of its
        forecast. `keep_fits` applies them anyway, for rows whose `origin` marks such days.
        """
        check_reading(point, level)
        policy = self.own_policy(policy)
        unsuited = self.calibration and self.calibration.other_cutoff(policy.news_cutoff)
        if unsuited and self.calibration_is_named:
            raise SwmError(unsuited, field="calibration")
        on_jumps = sampling is not None and sampling.favours_jumps

        def finish(query: Query, forecast: Forecast) -> tuple[Forecast, Fits]:
            state = query.state
            fits = self.fits if keep_fits else self.fits.fair_to(state)
            if unsuited:
                fits = Fits(None, fits.dynamics, (f"The calibration is left out. {unsuited}",))
            forecast = fits.with_dynamics(query, forecast)
            if not forecast.mixture:
                return forecast, fits
            mixture = fits.calibrated(state, forecast.mixture, on_jumps)
            forecast = forecast.read(mixture, point, level, state.due_by(query.t))
            if not (is_daily(state) or fits.has_band(state, mixture.days, on_jumps)):
                forecast = replace(forecast, outlook=None)
            notes = caveats.of_outlook(forecast.outlook, mixture.days)
            notes += fits.caveats(state, mixture.days, level, on_jumps)
            return forecast.noting(*notes), fits

        inputs, again = tee(expected(Query, x, "Give each transition's `.query`.") for x in queries)
        return Forecasts(self._with_notes(map(finish, again, self._prior(inputs, policy)), advance))

    def forecast_alone(
        self, queries: Iterable[Query], policy: NewsPolicy, advance: Advance = no_progress
    ) -> Iterator[Forecast]:
        """Forecasts by the two models and the default dynamics, whatever else was fitted."""
        inputs, again = tee(queries)
        return self._alone(again, self._prior(inputs, policy), advance)

    def forecast_with_posterior(
        self,
        transitions: Iterable[Transition],
        policy: NewsPolicy = DEFAULT_POLICY,
        advance: Advance = no_progress,
    ) -> Forecasts:
        """Forecasts last price + Σ π·μ. The teacher saw the target, so this is hindsight."""
        if self.calibration:
            raise SwmError("A calibration is for an attributor's weights, not the posterior's.")

        def checked() -> Iterator[Transition]:
            for transition in transitions:
                self._check_step(expected(Transition, transition, READ_THEM).query)
                yield transition

        inputs, again = tee(checked())
        forecasts = posterior_forecasts(self.world_model, inputs, self.own_policy(policy))
        return Forecasts(self._alone((x.query for x in again), forecasts, advance))

    def suppose(self, queries: Sequence[Query]) -> list[Forecast]:
        """Reads all of each query's hypothetical news. With no attributor, it is the cause."""
        queries = [query.only(range(len(query.news))) for query in queries]
        if self.attributor:
            weights = ask_weights(self.attributor, queries)
        elif any(query.news[1:] for query in queries):
            raise SwmError("Several headlines on one day need an attributor. Give --attributor.")
        else:
            weights = [np.array([1.0, 0.0] if query.news else [1.0]) for query in queries]
        forecasts = list(mix(self.world_model, self.attributor, queries, weights))
        for i, query in enumerate(queries):
            if query.news:
                subject = f"the headline {query.news[0].article[:80]!r}"
                notes = caveats.of_strange_headlines(query) if self.invented else []
                forecasts[i] = forecasts[i].checked(subject).noting(*notes)
        return forecasts

    def log(self, notes: Iterable[str]) -> None:
        for note in () if self.quiet else notes:
            if note not in self._logged:
                self._logged.add(note)
                log.warning("%s", note)

    def _alone(
        self, queries: Iterable[Query], forecasts: Iterable[Forecast], advance: Advance
    ) -> Iterator[Forecast]:
        ranged = map(Fits().with_dynamics, queries, forecasts)
        return self._with_notes(((forecast, Fits()) for forecast in ranged), advance)

    def _prior(self, queries: Iterable[Query], policy: NewsPolicy) -> Iterator[Forecast]:
        if self.attributor is None:
            raise SwmError("Weighing news needs an attributor. Load one with the world model.")
        inputs, again = tee(queries)
        asked, policy = map(self._asked, inputs), self.own_policy(policy)
        batches = (
            prior_forecasts(self.world_model, self.attributor, batch, policy)
            for batch in chunks(asked, self._batch)
        )
        forecasts = (x for batch in batches for x in self._in_turn(list, batch))
        return (
            x if x.t == query.t else replace(x, t=query.t).noting(caveats.FIRST_DAY)
            for x, query in zip(forecasts, again, strict=True)
        )

    def _asked(self, query: Query) -> Query:
        """Returns the query as the models get it, or refuses it."""
        if self.calibration:
            longest, shortest = self.calibration.step or 1, self.calibration.step or 0
            days = (query.t - query.state.last.t) / DAY
            # From daily prices, the dynamics serve the horizons that the calibration does not.
            if not (
                is_daily(query.state)
                and min(days, longest) * SLACK >= 1
                and days < MAX_HORIZON + 0.5
            ):
                caveats.check_step(query, "the calibration", longest, shortest)
        steps = [known.longest_step for known in self.abouts.values() if known.longest_step]
        return self._check_step(caveats.within_reach(query, min(steps)) if steps else query)

    def _check_step(self, query: Query) -> Query:
        for known in self.abouts.values():
            if known.longest_step:
                caveats.check_step(query, "the model", known.longest_step)
        return query

    def _with_notes(
        self, forecasts: Iterable[tuple[Forecast, Fits]], advance: Advance
    ) -> Iterator[Forecast]:
        """Adds notes with each forecast's own counts, and logs the totals at the end.

        Each forecast comes with the fits that made it.
        """
        notes, latest = caveats.of_models(self.abouts.values()), date.min
        dropped: Counter[str] = Counter()
        all_seen = 0
        for forecast, fits in forecasts:
            forecast, horizon = forecast.noting(*notes), self._horizon(fits) or date.min
            self.log(forecast.notes)
            dropped.update(forecast.dropped)
            all_seen += (seen := int(day_of(forecast.t) <= horizon))
            latest = max(latest, horizon) if seen else latest
            advance()
            yield forecast.noting(*dropped_notes(forecast.dropped), *caveats.of_seen(seen, horizon))
        totals = dropped_notes(dropped) + caveats.of_seen(all_seen, latest)
        for total in () if self.quiet else totals:
            log.warning("%s", total)
