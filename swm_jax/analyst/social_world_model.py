"""The world model and the attributor together: forecasts, simulations and explanations."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import tee
from typing import Any, Self, TypeVar

from swm_jax.analyst import across
from swm_jax.analyst.across import Impacts
from swm_jax.analyst.explanations import Explanation, explain
from swm_jax.analyst.scenarios import each_alone, scenarios_of, timelines_of
from swm_jax.corpus.store import Corpus
from swm_jax.inference import caveats
from swm_jax.inference.model_names import model_name
from swm_jax.inference.predictions import POSTERIOR_METHOD, Origin
from swm_jax.method.candidates import Cutoff, NewsPolicy, checked_policy, dropped_notes
from swm_jax.method.fans import Fans
from swm_jax.method.forecast import NO_NEWS, Forecast, Forecasts, Point, check_reading
from swm_jax.method.mixture import chunks, posterior_forecasts, prior_forecasts
from swm_jax.method.protocols import (
    About,
    Attributor,
    Dynamics,
    Limited,
    Remembering,
    Slow,
    WorldModel,
    about,
)
from swm_jax.method.ranges import MAX_HORIZON, SLACK, horizon_of, is_daily, with_range
from swm_jax.method.sampling import Sampling
from swm_jax.method.simulations import (
    Rollout,
    Scenarios,
    Simulations,
    Simulator,
    Timeline,
    as_what_if,
)
from swm_jax.method.types import Query, State, Transition
from swm_jax.models.calibration.calibration import DEFAULT_LEVEL, Calibration, read_calibration
from swm_jax.models.dynamics.plain import PlainBand
from swm_jax.models.loading import ZERO_SHOT, Named, load_models, resolve
from swm_jax.models.settings import ModelSettings
from swm_jax.support.cache import AnswerCache, cache_key
from swm_jax.support.errors import Location, SwmError, expected
from swm_jax.support.frames import has_rows
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY, day_of

log = logging.getLogger(__name__)

DEFAULT_POLICY = NewsPolicy()
DEFAULT_SETTINGS = ModelSettings()
_READ_THEM = "Read them from a file of records with `read_transitions`."

T = TypeVar("T")


class SocialWorldModel:
    """Every result carries its caveats as `notes`. Unless `quiet`, each is also logged, once."""

    def __init__(
        self,
        world_model: WorldModel,
        attributor: Attributor | None = None,
        calibration: Calibration | None = None,
        dynamics: Dynamics | None = None,
    ) -> None:
        self.dynamics: Dynamics = dynamics or (calibration and calibration.dynamics) or PlainBand()
        self.world_model, self.attributor, self.calibration = world_model, attributor, calibration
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
        method, and their ranges are the plain band's.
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
        self.calibration, known = None, self.abouts[others[0]]
        notes = (*known.notes, caveats.OTHER_READER)
        self.abouts[others[0]] = replace(known, notes=notes, news_cutoff=source.news_cutoff)

    @property
    def identities(self) -> dict[str, str]:
        return {kind: model.identity or model.name for kind, model in self.abouts.items()}

    @property
    def ranges_id(self) -> str:
        if isinstance(self.dynamics, PlainBand) and not self.calibration:
            return "plain"
        return cache_key(repr(self.dynamics), repr(self.calibration)).hex()[:8]

    @property
    def invented(self) -> bool:
        return any(model.invented for model in self.abouts.values())

    @property
    def horizon(self) -> date | None:
        """The last day that the models or the calibration are known to have seen."""
        dates = [day for a in self.abouts.values() for day in (a.released, a.last_training_date)]
        return max(filter(None, [*dates, self._calibrated_until, self._ranged_until]), default=None)

    @property
    def _calibrated_until(self) -> date | None:
        source = self.calibration.source if self.calibration else None
        return source.last_target if source else None

    @property
    def _ranged_until(self) -> date | None:
        return getattr(self.dynamics, "last_day", None)

    def as_of(self, day: date) -> tuple[Self, list[str]]:
        """Returns a copy without the fits that saw a price from `day` on, and notes that say so."""
        swm, notes = copy.copy(self), []
        if self._ranged_until and self._ranged_until >= day:
            swm.dynamics = PlainBand()
            notes.append(caveats.LATER_RANGES)
        if self._calibrated_until and self._calibrated_until >= day:
            swm.calibration = None
            notes.append(caveats.LATER_CALIBRATION)
        return swm, notes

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
            fits += [self._ranged_until, self._calibrated_until if applies else None]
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

    def simulate(
        self,
        state: State,
        news: Any,
        *,
        days: int = 1,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Simulations:
        """Says what each headline would do on its own, if it broke halfway to the next price.

        `news` is one headline, a list of headlines or dicts, a Series or a DataFrame. The news is
        hypothetical, so any times in it are not read. The result's frame has the input's index.
        With several `days`, each answer has a `path`, with a range for each day.
        """
        scenarios = each_alone(state, news, days)
        (rollout,) = self.roll_out_many([scenarios], point=point, level=level)
        answers = Simulations(as_what_if(rollout.paths[name]) for name in scenarios.timelines)
        return answers.indexed(news.index) if has_rows(news) else answers

    def simulate_corpus(
        self,
        corpus: Location | Corpus,
        news: Any = (),
        *,
        scenarios: Mapping[str, Any] | None = None,
        markets: Sequence[str | int] = (),
        event: str | int | None = None,
        day: date | str | None = None,
        days: int = 1,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Impacts:
        """Finds the open markets that each headline or scenario bears on, and ranks their moves.

        The answers for one event's markets agree with each other. `event` keeps to one event, and
        `markets` names the markets by their ids or their words. Only what was known on `day` is
        seen, which by default is the corpus's last day.
        """
        timelines, days = timelines_of(news, scenarios, days)
        choice = across.choose(corpus, timelines, markets, event, day)
        return self.impacts(choice, timelines, days, not scenarios, point=point, level=level)

    def impacts(
        self,
        choice: across.Chosen,
        timelines: Mapping[str, Timeline],
        days: int,
        are_headlines: bool,
        advance: Advance = no_progress,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Impacts:
        """Does the slow half of `simulate_corpus`, on markets that are already chosen."""
        markets = across.scenarios_for(choice, timelines, days)
        impacts, totals = across.impacts_of(choice, self._rollouts(markets, advance, point, level))
        for i, x in enumerate(impacts):
            fans = Fans(self._fair_to(x.state)[0].dynamics, x.state, x.no_news, point, level)
            impacts[i] = x._replace(path=fans.around(x.path), no_news=fans.around(x.no_news))
        return Impacts(impacts, totals, are_headlines)

    def roll_out(
        self,
        state: State,
        timelines: Mapping[str, Any],
        days: int = 1,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Rollout:
        """Follows each named timeline, and one with no news. A timeline maps days to headlines.

        Day 1 follows the last price. Paths run to the last headline, and for at least `days`.
        """
        scenarios = scenarios_of(state, timelines, days)
        return self.roll_out_many([scenarios], point=point, level=level)[0]

    def roll_out_many(
        self,
        markets: Sequence[Scenarios],
        advance: Advance = no_progress,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> list[Rollout]:
        def ranged(rollout: Rollout) -> Rollout:
            dynamics = self._fair_to(rollout.state)[0].dynamics
            fans = Fans(dynamics, rollout.state, rollout.paths[NO_NEWS], point, level)
            return replace(rollout, paths={n: fans.around(x) for n, x in rollout.paths.items()})

        return list(map(ranged, self._rollouts(markets, advance, point, level)))

    def forecast(
        self,
        state: State,
        news: Any,
        t: float | date | str | None = None,
        policy: NewsPolicy = DEFAULT_POLICY,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Forecast:
        """Forecasts the price at `t`, or else a day after the last one: last price + Σ q·μ.

        `news` is a DataFrame, or a list of `NewsItem`s, dicts or headlines. News from the cutoff on
        is left out. `t` is a Timestamp, ISO text or Unix seconds.
        """
        (forecast,) = self.forecast_many(
            [Query.of(state, news, t)], policy, point=point, level=level
        )
        return forecast.checked()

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

        def finish(query: Query, forecast: Forecast) -> tuple[Forecast, date | None]:
            swm, notes = (self, []) if keep_fits else self._fair_to(query.state)
            calibration = None if unsuited else swm.calibration
            notes += calibration.misfits(level, sampling) if calibration else []
            notes += [f"The calibration is left out. {unsuited}"] * bool(unsuited)
            forecast = swm._finish(calibration, query, forecast, point, level, on_jumps)
            return forecast.noting(*notes), swm.horizon

        inputs, again = tee(_each(queries, Query, "Give each transition's `.query`."))
        return Forecasts(self._with_notes(map(finish, again, self._prior(inputs, policy)), advance))

    def explain(self, transition: Transition, policy: NewsPolicy = DEFAULT_POLICY) -> Explanation:
        """Ranks the news behind a past move, by the two models alone."""
        queries = (each.query for each in _each([transition], Transition, _READ_THEM))
        (forecast,) = self.forecast_alone(queries, policy)
        return explain(transition, forecast.checked(), self.abouts["attributor"])

    def forecast_alone(
        self, queries: Iterable[Query], policy: NewsPolicy, advance: Advance = no_progress
    ) -> Iterator[Forecast]:
        """Forecasts by the two models alone, with no calibration and no range."""
        horizon = self.as_of(date.min)[0].horizon
        return self._with_notes(((x, horizon) for x in self._prior(queries, policy)), advance)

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
            for transition in _each(transitions, Transition, _READ_THEM):
                self._check_step(transition.query)
                yield transition

        forecasts = posterior_forecasts(self.world_model, checked(), self.own_policy(policy))
        horizon = self.as_of(date.min)[0].horizon
        return Forecasts(self._with_notes(((x, horizon) for x in forecasts), advance))

    def _fair_to(self, state: State) -> tuple[Self, list[str]]:
        return self.as_of(day_of(state.last.t + DAY))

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

    def _finish(
        self,
        calibration: Calibration | None,
        query: Query,
        forecast: Forecast,
        point: Point,
        level: float,
        on_jumps: bool,
    ) -> Forecast:
        """Applies the calibration, or else gives the forecast the range of the dynamics."""
        if forecast.unreadable:
            return forecast
        forecast, median = _calibrated(calibration, query, forecast, point, level, on_jumps)
        if forecast.outlook:
            return forecast
        forecast = forecast.noting(*caveats.of_dynamics(self.dynamics, query.state))
        return with_range(self.dynamics, query.state, forecast, median, point, level)

    def _rollouts(
        self, markets: Sequence[Scenarios], advance: Advance, point: Point, level: float
    ) -> list[Rollout]:
        """Markets whose days leave out the same fits are simulated together, to share batches."""
        check_reading(point, level)
        groups, rollouts = defaultdict(list), dict[int, Rollout]()
        for i, market in enumerate(markets):
            groups[tuple(self._fair_to(market.state)[1])].append(i)
        for places in groups.values():
            some = [markets[i] for i in places]
            swm, notes = self._fair_to(some[0].state)
            found = swm._simulator(some, notes, point, level).roll_out(some, advance)
            rollouts.update(zip(places, found, strict=True))
        return [rollouts[i] for i in range(len(markets))]

    def _simulator(
        self, markets: Sequence[Scenarios], left_out: list[str], point: Point, level: float
    ) -> Simulator:
        asked = [market.state for market in markets if market.timelines]
        for state in asked:
            self._asked(Query.of(state, ()))
            if self.invented:
                caveats.check_invented_market(state.question)
        notes = caveats.of_models(self.abouts.values()) + left_out
        calibration = None if self.abouts["world_model"].two_sizes else self.calibration
        notes += calibration.misfits(level) if calibration else []
        notes += caveats.of_what_ifs(calibration, point)

        def finish(query: Query, forecast: Forecast) -> Forecast:
            strange = caveats.of_strange_headlines(query) if self.invented else []
            # A day with a cause is like a jump, and a day with no news is an ordinary one.
            on_jumps = bool(query.news)
            forecast, median = _calibrated(calibration, query, forecast, point, level, on_jumps)
            if point == "median" and not forecast.outlook:
                forecast = replace(forecast, raw_delta=median)
            forecast = forecast.noting(*strange, *notes)
            self._log(forecast.notes)
            return forecast

        return Simulator(self.world_model, self.attributor, finish)

    def _with_notes(
        self, forecasts: Iterable[tuple[Forecast, date | None]], advance: Advance
    ) -> Iterator[Forecast]:
        """Adds notes with each forecast's own counts, and logs the totals at the end.

        Each forecast comes with the `horizon` of the models and fits that made it.
        """
        notes, latest = caveats.of_models(self.abouts.values()), date.min
        dropped: Counter[str] = Counter()
        all_seen = 0
        for forecast, known in forecasts:
            forecast, horizon = forecast.noting(*notes), known or date.min
            self._log(forecast.notes)
            dropped.update(forecast.dropped)
            all_seen += (seen := int(day_of(forecast.t) <= horizon))
            latest = max(latest, horizon) if seen else latest
            advance()
            yield forecast.noting(*dropped_notes(forecast.dropped), *caveats.of_seen(seen, horizon))
        totals = dropped_notes(dropped) + caveats.of_seen(all_seen, latest)
        for total in () if self.quiet else totals:
            log.warning("%s", total)

    def _log(self, notes: Iterable[str]) -> None:
        for note in () if self.quiet else notes:
            if note not in self._logged:
                self._logged.add(note)
                log.warning("%s", note)


def _each(values: Iterable[Any], kind: type[T], remedy: str) -> Iterator[T]:
    return (expected(kind, value, remedy) for value in values)


def _calibrated(
    calibration: Calibration | None,
    query: Query,
    forecast: Forecast,
    point: Point,
    level: float,
    on_jumps: bool,
) -> tuple[Forecast, float]:
    """Applies as much of the calibration as suits the day.

    If the result has no outlook, its change is the mean's, and the number is the median's change.
    """
    if calibration is None:
        return forecast, forecast.mixture()[1]
    history, is_withheld = query.state.history, calibration.favours_jumps and not on_jumps
    days = horizon_of((query.t - query.state.last.t) / DAY)
    suits = days == horizon_of(calibration.step or 1) or not is_daily(query.state)
    if suits and not is_withheld:
        return calibration.apply(history, forecast, point, level), 0.0
    mean, median = (calibration.news_alone(history, forecast, p) for p in ("mean", "median"))
    return replace(forecast, raw_delta=mean).noting(*[caveats.WITHHELD] * is_withheld), median
