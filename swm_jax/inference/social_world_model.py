"""The world model and the attributor together: forecasts, simulations and explanations."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import tee
from pathlib import Path
from typing import Any, Self

from swm_jax.calibration.calibration import DEFAULT_LEVEL, Calibration
from swm_jax.errors import Location, SwmError, located
from swm_jax.inference.explanations import Explanation, explain
from swm_jax.inference.finished import FinishedModel
from swm_jax.inference.forecasts import finish, posterior_forecasts, prior_forecasts
from swm_jax.inference.simulations import Rollout, Simulation, Simulator
from swm_jax.inputs.prompts import Kind, read_template
from swm_jax.model.folder import ModelFolder
from swm_jax.model.sharding import make_mesh
from swm_jax.net.cache import AnswerCache
from swm_jax.progress import Advance, no_progress
from swm_jax.records.candidates import Cutoff, NewsPolicy, report_dropped
from swm_jax.records.forecast import Forecast, Point, check_reading
from swm_jax.records.sampling import Sampling
from swm_jax.records.scenarios import Scenarios
from swm_jax.records.times import day_of
from swm_jax.records.types import NewsItem, Query, State, Transition

log = logging.getLogger(__name__)

DEFAULT_POLICY = NewsPolicy()


class SocialWorldModel:
    def __init__(
        self,
        world_model: FinishedModel,
        attributor: FinishedModel | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.world_model, self.attributor, self.calibration = world_model, attributor, calibration
        self.models = [model for model in (world_model, attributor) if model]
        self._warned: set[str] = set()
        fitted = calibration.source.models if calibration and calibration.source else {}
        for model in self.models:
            if fitted and fitted.get(model.card.kind) != model.identity:
                name = model.card.kind.replace("_", " ")
                log.warning("The calibration was fitted for another %s. Calibrate again.", name)

    @classmethod
    def load(
        cls,
        world_model: Location,
        attributor: Location | None = None,
        template: Location | None = None,
        cache: AnswerCache | None = None,
        calibration: Location | Calibration | None = None,
    ) -> Self:
        """From folders or hub ids. Simulations and posterior forecasts need no attributor.

        `template` is a file that words the prompts of models that the paper's authors' code saved.
        With a `cache`, no prompt is computed twice. Without a `calibration`, this is the paper's
        method.
        """
        if not isinstance(calibration, Calibration | None):
            calibration = Calibration.load(calibration)
        text = read_template(Path(template)) if template else None
        folders: dict[Kind, ModelFolder] = {"world_model": ModelFolder(world_model)}
        if attributor:
            folders["attributor"] = ModelFolder(attributor)
        if text and not any(folder.by_authors for folder in folders.values()):
            raise SwmError("These models carry their own wording. Give no template.", file=template)
        mesh = make_mesh()
        models = {kind: FinishedModel(f, kind, mesh, text, cache) for kind, f in folders.items()}
        return cls(models["world_model"], models.get("attributor"), calibration)

    @property
    def identities(self) -> dict[str, str]:
        return {model.card.kind: model.identity for model in self.models}

    @property
    def horizon(self) -> date | None:
        """The last day that the models are known to have seen, or the calibration."""
        cards = [model.card for model in self.models]
        dates = [day for card in cards for day in (card.backbone_released, card.last_training_date)]
        if self.calibration and self.calibration.source:
            dates.append(self.calibration.source.last_target)
        return max(filter(None, dates), default=None)

    @property
    def model_date(self) -> str:
        dated = all(m.card.backbone_released and m.card.last_training_date for m in self.models)
        return str(self.horizon) if dated else "unknown"

    def check(self, query: Query) -> None:
        """Refuses, without running a model, a state that leaves no room for news."""
        for model in self.models:
            model.encoder.room(query)

    def simulate(
        self,
        state: State,
        news: str | Sequence[str],
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> list[Simulation]:
        """What each headline would do on its own, if it broke halfway to the next day's price."""
        headlines = [news] if isinstance(news, str) else list(news)
        simulations = self._simulator(point, level).each_alone(state, headlines)
        self._report_shortened()
        return simulations

    def roll_out(
        self,
        state: State,
        timelines: Mapping[str, Any],
        days: int = 1,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Rollout:
        """Each named timeline's path, beside "no news". A timeline gives headlines by day, from 1.

        Paths run to the last headline, and for at least `days`.
        """
        with located():
            scenarios = Scenarios.of(state, timelines, days)
        return self.roll_out_many([scenarios], point=point, level=level)[0]

    def roll_out_many(
        self,
        markets: Sequence[Scenarios],
        advance: Advance = no_progress,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> list[Rollout]:
        rollouts = self._simulator(point, level).roll_out(markets, advance)
        self._report_shortened()
        return rollouts

    def forecast(
        self,
        state: State,
        news: Iterable[NewsItem],
        t: float | None = None,
        policy: NewsPolicy = DEFAULT_POLICY,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Forecast:
        """The price at Unix time `t`, or else a day after the last: last price + Σ q·μ."""
        (forecast,) = self.forecast_many(
            [Query.of(state, news, t)], policy, point=point, level=level
        )
        return forecast

    def forecast_many(
        self,
        queries: Iterable[Query],
        policy: NewsPolicy = DEFAULT_POLICY,
        advance: Advance = no_progress,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
        sampling: Sampling | None = None,
    ) -> Iterator[Forecast]:
        """One forecast for each query, in order, streamed. `sampling` is how they were picked."""
        self._check_use(point, level, policy.cutoff, sampling)
        inputs, again = tee(queries)
        return self._with_report(
            finish(forecast, query.state, self.calibration, point, level)
            for forecast, query in zip(self._prior(inputs, policy, advance), again, strict=True)
        )

    def explain(self, transition: Transition, policy: NewsPolicy = DEFAULT_POLICY) -> Explanation:
        """Ranks the news behind a past move, by the two models alone."""
        (forecast,) = self._with_report(self._prior([transition.query], policy, no_progress))
        return explain(transition, forecast)

    def forecast_with_posterior(
        self,
        transitions: Iterable[Transition],
        policy: NewsPolicy = DEFAULT_POLICY,
        advance: Advance = no_progress,
    ) -> Iterator[Forecast]:
        """Last price + Σ π·μ. The teacher saw the target, so this cannot be done in advance."""
        if self.calibration:
            raise SwmError("A calibration is for an attributor's weights, not the posterior's.")
        forecasts = posterior_forecasts(self.world_model, transitions, policy, advance)
        return self._with_report(forecasts)

    def _prior(
        self, queries: Iterable[Query], policy: NewsPolicy, advance: Advance
    ) -> Iterator[Forecast]:
        if self.attributor is None:
            raise SwmError("Weighing news needs an attributor. Load one with the world model.")
        return prior_forecasts(self.world_model, self.attributor, queries, policy, advance)

    def _simulator(self, point: Point, level: float) -> Simulator:
        self._check_use(point, level)
        if self.calibration and not getattr(self.calibration, point).shrink:
            self._warn(
                f"The calibration found the news of no use to the {point}, so every effect is 0. "
                "Leave it out to see the models' own effects."
            )
        return Simulator(self.world_model, self.attributor, self.calibration, point, level)

    def _check_use(
        self,
        point: Point,
        level: float,
        cutoff: Cutoff | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        check_reading(point, level)
        for misfit in self.calibration.misfits(level, cutoff, sampling) if self.calibration else ():
            self._warn(misfit)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _report_shortened(self) -> None:
        for model in self.models:
            model.encoder.report_shortened()

    def _with_report(self, forecasts: Iterator[Forecast]) -> Iterator[Forecast]:
        """Passes forecasts on, then logs what their reader should know."""
        horizon = self.horizon or date.min
        dropped: Counter[str] = Counter()
        seen = 0
        for forecast in forecasts:
            dropped.update(forecast.dropped)
            seen += day_of(forecast.t) <= horizon
            yield forecast
        report_dropped(dropped)
        self._report_shortened()
        if seen:
            log.warning(
                "Targets that the models may have seen: %d. Their data, or the backbone's "
                "release, is as late as %s.",
                seen,
                horizon,
            )
