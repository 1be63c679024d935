"""The questions that an analyst asks of the two models: what if, what next, and why."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from swm_jax.analyst import across
from swm_jax.analyst.explanations import Explanation, explain
from swm_jax.analyst.paths import follow
from swm_jax.analyst.scenarios import NewsPlan, typed
from swm_jax.analyst.what_ifs import WhatIf
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import Corpus
from swm_jax.inference.predictor import DEFAULT_POLICY, READ_THEM, Predictor
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import DEFAULT_LEVEL, Point
from swm_jax.method.types import Query, State, Transition
from swm_jax.support.errors import Location, expected
from swm_jax.support.fields import checked_day
from swm_jax.support.frames import has_rows


class SocialWorldModel(Predictor):
    """The world model and the attributor together. `load` gives one.

    Every result carries its caveats as `notes`. Unless `quiet`, each is also logged, once.
    """

    def simulate(
        self,
        state: State,
        news: Any,
        *,
        days: int = 1,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> WhatIf:
        """Says what each headline would do on its own, if it broke halfway to the next price.

        `news` is one headline, a list of headlines or dicts, a Series or a DataFrame. The news is
        hypothetical, so any times in it are not read. The result's frame has the input's index.
        With several `days`, each answer has a `path`, with a range for each day.
        """
        result = follow(self, typed((state, NewsPlan.of(news, {}, days))), point=point, level=level)
        result.frame_index = news.index if has_rows(news) else None
        return result

    def simulate_corpus(
        self,
        corpus: Location | Corpus,
        news: Any = (),
        *,
        scenarios: Mapping[str, Any] | None = None,
        suppose: Any = None,
        positions: Any = None,
        markets: Sequence[str | int] = (),
        event: str | int | None = None,
        day: date | str | None = None,
        days: int = 1,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> WhatIf:
        """Finds the open markets that each headline or scenario bears on, and ranks their moves.

        The answers for one event's markets agree with each other. `event` keeps to one event, and
        `markets` names the markets by their ids or their words. Only what was known on `day` is
        seen, which by default is the corpus's last day.

        `suppose` maps markets to "yes", "no" or a price. `positions` is a file or a DataFrame with
        the columns market, side, shares and maybe cost, and gives the result its `profits`.
        """
        plan = NewsPlan.either(news, scenarios, days, suppose)
        asked = across.choose(corpus, plan, markets, event, day, positions)
        return follow(self, asked, point=point, level=level)

    def roll_out(
        self,
        state: State,
        timelines: Mapping[str, Any],
        days: int = 1,
        *,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> WhatIf:
        """Follows each named timeline, and one with no news. A timeline maps days to headlines.

        Day 1 follows the last price. Paths run to the last headline, and for at least `days`.
        """
        plan = NewsPlan.of((), timelines, days)._replace(are_headlines=False)
        return follow(self, typed((state, plan)), point=point, level=level)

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
        query = Query.of(state, news, t)
        (forecast,) = self.forecast_many([query], policy, point=point, level=level)
        return forecast.checked()

    def explain(self, transition: Transition, policy: NewsPolicy = DEFAULT_POLICY) -> Explanation:
        """Ranks the news by its chance of having caused a past move."""
        query = expected(Transition, transition, READ_THEM).query
        (forecast,) = self.forecast_alone([query], policy)
        return explain(transition, forecast.checked())

    def explain_corpus(
        self,
        corpus: Location,
        market: str | int,
        day: date | str,
        policy: NewsPolicy = DEFAULT_POLICY,
    ) -> Explanation:
        """Explains the move that ended on `day`. `market` is an id, or words from its question."""
        day, cutoff = checked_day(day), self.own_policy(policy).news_cutoff
        with open_markets(corpus=corpus) as markets:
            transition = markets.transition(markets.find_moved(market, day), day, cutoff)
        return self.explain(transition, policy)
