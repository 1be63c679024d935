"""The API's answers, from models that are loaded once. Nothing here knows of HTTP."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

from swm_jax.app import bodies
from swm_jax.corpus.lookup import Markets
from swm_jax.errors import SwmError, located
from swm_jax.inference.social_world_model import SocialWorldModel
from swm_jax.records.candidates import Cutoff, NewsPolicy
from swm_jax.records.scenarios import Scenarios, Timeline
from swm_jax.records.times import day_of
from swm_jax.records.types import Query, State, Transition
from swm_jax.workflows.invented_world import INVENTED


class Answers:
    """`forecast`, `simulate` and `explain` must be called one at a time."""

    def __init__(self, swm: SocialWorldModel, markets: Markets) -> None:
        self._swm, self._markets = swm, markets

    def loaded(self) -> bodies.Loaded:
        swm = self._swm
        return bodies.Loaded(
            bool(swm.attributor), bool(swm.calibration), len(self._markets.questions)
        )

    def search(self, text: str) -> bodies.Found:
        found, questions = self._markets.search(text), self._markets.questions
        return bodies.Found(
            len(found), [bodies.Match(key, questions[key]) for key in found[: bodies.MAX_FOUND]]
        )

    def forecast(self, body: bodies.ForecastBody) -> bodies.ForecastReply:
        with self._asking() as (swm, notes):
            market, query = self._market(body, body.news_cutoff)
            news = query.news if body.news is None else body.news
            policy = NewsPolicy(body.news_cutoff)
            f = swm.forecast(query.state, news, query.t, policy, point=body.point, level=body.level)
        return bodies.ForecastReply(
            market, f.price, f.delta, f.null_weight, f.news, f.outlook, notes
        )

    def simulate(self, body: bodies.SimulateBody) -> bodies.SimulateReply:
        # Numbered, because headlines may repeat each other or a scenario's name.
        timelines: list[Timeline] = [
            *({1: (text,)} for text in body.news),
            *body.scenarios.values(),
        ]
        numbered = {str(i): timeline for i, timeline in enumerate(timelines)}
        with self._asking() as (swm, notes):
            market, query = self._market(body)
            swm.check(query)
            scenarios = Scenarios(query.state, numbered, body.days)
            (rollout,) = swm.roll_out_many([scenarios], point=body.point, level=body.level)
        no_news, *paths = rollout.paths.values()
        what_ifs = [
            bodies.WhatIf(text, path[0].effect, path[0].price, path[0].weight, path)
            for text, path in zip(body.news, paths, strict=False)
        ]
        named = dict(zip(body.scenarios, paths[len(what_ifs) :], strict=True))
        return bodies.SimulateReply(market, no_news, what_ifs, named, notes)

    def explain(self, body: bodies.ExplainBody) -> bodies.ExplainReply:
        with self._asking() as (swm, notes):
            explanation = swm.explain(
                self._transition(body, body.news_cutoff), NewsPolicy(body.news_cutoff)
            )
        return bodies.ExplainReply(**vars(explanation), notes=notes)

    def _market(
        self, body: bodies.MarketBody, cutoff: Cutoff = "target"
    ) -> tuple[bodies.Market, Query]:
        if body.question and body.prices:
            state = State.daily(body.question, body.prices, rules=body.rules, day=body.date)
            query = Query.of(state, ())
            return _shown(query, None), query
        transition = self._transition(body, cutoff)
        return _shown(
            transition.query,
            transition.target.p if transition.target else None,
            market_id=transition.market_id,
            days=tuple(self._markets.days(transition.market_id)),
            invented=transition.teacher == INVENTED,
        ), transition.query

    def _transition(
        self, body: bodies.MarketBody | bodies.ExplainBody, cutoff: Cutoff
    ) -> Transition:
        if body.market_id not in self._markets.questions:
            raise SwmError("No such market is loaded. Search for another.", field="market_id")
        return self._markets.transition(body.market_id, body.day, cutoff)

    @contextmanager
    def _asking(self) -> Iterator[tuple[SocialWorldModel, list[str]]]:
        """What the command line would log goes to the caller, as notes, and not to our log."""
        log, kept = logging.getLogger("swm_jax"), BufferingHandler(1000)
        before = log.handlers, log.propagate
        log.handlers, log.propagate = [kept], False
        notes: list[str] = []
        try:
            with located():  # Each instance warns only once, and this one shares the weights.
                swm = self._swm
                yield SocialWorldModel(swm.world_model, swm.attributor, swm.calibration), notes
        finally:
            log.handlers, log.propagate = before
        notes += dict.fromkeys(record.getMessage() for record in kept.buffer)


def _shown(query: Query, target: float | None, **loaded: Any) -> bodies.Market:
    history = [bodies.TimedPrice(price.t, price.p) for price in query.state.history]
    due = bodies.TimedPrice(query.t, target)
    return bodies.Market(query.state.question, history, due, day_of(query.t), **loaded)
