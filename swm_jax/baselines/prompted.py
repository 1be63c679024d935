"""Baselines that need no training, and ask a model behind an OpenAI-compatible server."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from swm_jax.baselines.baseline import Baseline, Predict, Training
from swm_jax.method.types import Query
from swm_jax.models import wording
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.support.cache import AnswerCache
from swm_jax.support.chat import ChatClient, Unreadable
from swm_jax.support.chat_address import server_name
from swm_jax.support.chat_pool import Ask, Asker
from swm_jax.support.chat_request import ChatRequest, request_key
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure
from swm_jax.support.text import quoted

MAX_RULES, MAX_ARTICLE, MAX_SUMMARY = 2000, 600, 3000  # These limits are in characters.

_ASK_SUMMARY = (
    "As an analyst, describe in at most five sentences how this price has behaved, and what in the "
    "news bears on it. Give no forecast.\n"
)

# A stage builds a request from a query and the previous stage's answer.
Stage = Callable[[Query, Any], Ask]


def release_date(model: str, stated: date | None) -> date | Literal["unknown"]:
    """Returns when a pretrained model was released. The user's date wins over our list."""
    return stated or RELEASE_DATES.get(model) or "unknown"


class Prompted(ServerSettings, Baseline):
    """Shows the model the market, the news and the prices, and asks for the next price."""

    learns: ClassVar[bool] = False
    title: ClassVar[str] = "{}"  # The default name in tables, where {} is the model's name.

    model: str  # The model's name on its server.
    think: bool = False
    released: date | None = None
    memory_control: bool = True  # Also ask about each past day without its news.
    cache: Path

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_model(cls, values: dict[str, Any]) -> dict[str, Any]:
        model = str(values.get("model")).rpartition("/")[2]
        think = str(values.get("think")).lower() in ("true", "1", "yes", "on")
        return {"name": cls.title.format(model + "-think" * think)} | values

    def pretrained_until(self) -> date | Literal["unknown"]:
        return release_date(self.model, self.released)

    def may_remember(self) -> bool:
        return self.memory_control

    def stages(self) -> list[Stage]:
        return [lambda query, _: wording.ask_price(_everything(query), self.think)]

    def check_server(self) -> None:
        """Sends one short request, to learn at once whether the server answers for this model."""
        quick = self.model_copy(update={"retries": 2, "max_tokens": None})
        client = ChatClient(self.model, quick)
        try:
            client.complete(ChatRequest("Reply with the word OK.", None, 8))
        except Unreadable:  # The model answered, and what it said does not matter.
            pass
        except Failure as failure:
            raise SwmError(
                f"A short request failed: {failure}. Check the server.", file=client.address
            ) from None

    def ask_ahead(self, queries: Sequence[Query]) -> None:
        with closing(self._open_cache()) as cache:
            asker = Asker(ChatClient(self.model, self), cache)
            for i, stage in enumerate(self.stages()):
                so_far = ((query, self._answer(query, cache, i)) for query in queries)
                asker.ask_or_miss([stage(q, answer) for q, answer in so_far if answer is not None])

    def fit(self, data: Training) -> Predict:
        """Returns a forecaster that reads the answers which `ask_ahead` put in the cache."""
        cache = self._open_cache()

        def predict(query: Query) -> float | None:
            return self._answer(query, cache)

        weakref.finalize(predict, cache.close)
        return predict

    def _open_cache(self) -> AnswerCache:
        return AnswerCache(self.cache, server_name(self.base_url), self.any_server)

    def _answer(self, query: Query, cache: AnswerCache, stages: int | None = None) -> Any:
        """Returns the answer after this many stages, by default all, or None if one is missing."""
        value = ""
        for stage in self.stages()[:stages]:
            key = request_key(self.model, stage(query, value).request, self.extra_body)
            if not (answer := cache.get(key)):
                return None
            value = answer.value
        return value


class TimeCap(Prompted):
    """TimeCAP: one request summarises the prices and news, and a second forecasts from that."""

    title: ClassVar[str] = "TimeCAP ({})"

    def stages(self) -> list[Stage]:
        def summarise(query: Query, _: str) -> Ask:
            prompt = f"{wording.ROLE}{wording.GUARD}\n{_everything(query)}\n{_ASK_SUMMARY}"
            return Ask(ChatRequest(prompt, None, 768, self.think), str)

        def forecast(query: Query, summary: str) -> Ask:
            analysis = f"<analysis>\n{quoted(summary, MAX_SUMMARY)}\n</analysis>\n"
            context = wording.market(query) + analysis + wording.prices(query)
            return wording.ask_price(context, self.think)

        return [summarise, forecast]


def _everything(query: Query) -> str:
    news = wording.news(query.news, MAX_ARTICLE)
    return wording.market(query, MAX_RULES) + news + wording.prices(query)
