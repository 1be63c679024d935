"""The `llm:NAME` model, in which an LLM on a chat server is both world model and attributor.

For each news item, one request gives a weight, the price if that item is the cause, and a reason.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from swm_jax.method.protocols import About, Remarks
from swm_jax.method.types import Query
from swm_jax.models import wording
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.settings import ModelSettings
from swm_jax.models.wording import published
from swm_jax.support.cache import cache_key
from swm_jax.support.chat import ChatClient, Unreadable
from swm_jax.support.chat_address import server_name
from swm_jax.support.chat_pool import Ask, Asker
from swm_jax.support.chat_request import ChatRequest, estimated_tokens, request_key
from swm_jax.support.errors import SwmError
from swm_jax.support.json_replies import json_in_reply, strict_object
from swm_jax.support.text import plain, quoted

PREFIX = "llm:"
VERSION = "llm-1"  # Change this with the prompt, since a calibration suits only one wording.
MAX_RULES, MAX_ARTICLE, MAX_REASON = 4000, 600, 200  # These limits are in characters.
BASE_TOKENS, TOKENS_PER_ITEM = 64, 96  # A reply's token budget. A usual reply takes half of it.

_WEIGH = """\
At most one of these items will be the cause of the next price. For each item, give:
- reason: one sentence of at most 20 words, on what it means for the question under its rules.
- price: the next price if this item is the cause, from 0 to 1. News that settles the question \
takes the price close to 0 or 1. Unrelated or stale news leaves it at the last price.
- weight: the chance, as a whole percentage, that this item is the cause.
Give as "none" the chance that no item moves the price. It and the weights add up to 100.
Reply with only {"items": {"1": {"reason": R, "price": P, "weight": W}, ...}, "none": W}, \
with an entry for each item's id.
"""
_RECALL = "You are shown no news. Draw on anything that you know about this market and this day.\n"
_PERCENT = {"type": "integer", "minimum": 0, "maximum": 100}
_ITEM = strict_object({"reason": {"type": "string"}, "price": wording.PRICE, "weight": _PERCENT})


class PromptedModel:
    def __init__(self, model: str, settings: ModelSettings) -> None:
        if not model.strip():
            raise SwmError(f"Write {PREFIX}NAME, with the name that its server gives the model.")
        self._model, self._settings = model, settings
        server = server_name(settings.base_url)
        if not (server or settings.dry_run):
            raise SwmError(
                f"{PREFIX}{model} needs its server's address, such as http://127.0.0.1:8000/v1. "
                "Give it here or in OPENAI_BASE_URL.",
                field="--base-url",
            )
        self._client = ChatClient(model, settings) if server else None
        self._cache = settings.open_cache(server)

    @cached_property
    def about(self) -> About:
        name, day = PREFIX + self._model, self._settings.released or RELEASE_DATES.get(self._model)
        note = (
            f"{name} may remember how past days ended. Its weights and prices are its own "
            "opinion, and were not fitted on real moves."
        )
        identity = cache_key(name, VERSION, *sorted(self._settings.extra_body.items())).hex()[:16]
        return About(name, identity, day, day, notes=(note,))

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [
            prices - query.state.last.p
            for query, (prices, _) in zip(queries, self._weighed(queries), strict=True)
        ]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [weights for _, weights in self._weighed(queries)]

    def remarks(self, query: Query) -> Remarks:
        answer = self._recall(_weighing(query))
        cut = len(plain(query.state.rules)) > MAX_RULES
        return Remarks(
            notes=[f"Only the first {MAX_RULES:,} characters of the rules were read."] * cut,
            reasons=[answer["reasons"][place] for place in _places(query)] if answer else (),
        )

    def without_news(self, queries: Sequence[Query]) -> np.ndarray:
        """Forecasts each change with no news shown, to reveal what the model remembers."""
        asks = [
            wording.ask_price(wording.market(q, MAX_RULES) + wording.prices(q) + _RECALL)
            for q in queries
        ]
        prices = np.array(self._answers(asks), float)
        return prices - [query.state.last.p for query in queries]

    def _weighed(self, queries: Sequence[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns each query's prices [items] and weights [items + 1], in the order of its news."""
        results = []
        for query, answer in zip(queries, self._answers([*map(_weighing, queries)]), strict=True):
            count, places = len(query.news), _places(query)
            prices, weights = np.full(count, math.nan), np.full(count + 1, math.nan)
            if answer:
                prices, weights = np.array(answer["prices"]), np.array(answer["weights"])
            elif self._settings.dry_run:
                prices, weights = np.full(count, query.state.last.p), np.ones(count + 1)
            results.append((prices[places], weights[[*places, count]] / weights.sum()))
        return results

    def _answers(self, asks: Sequence[Ask]) -> list[Any]:
        """Returns each answer, or None where there is none. A dry run only counts the requests."""
        if dry_run := self._settings.dry_run:
            for ask in asks:
                if self._cache.get(key := self._key(ask)):
                    dry_run.cached.add(key)
                elif key not in dry_run.requests:
                    dry_run.requests.add(key)
                    dry_run.tokens["input"] += estimated_tokens(ask.request.prompt)
                    dry_run.tokens["output"] += ask.request.answer_tokens // 2
        else:
            assert self._client is not None
            Asker(self._client, self._cache).ask_or_miss(asks)
        return list(map(self._recall, asks))

    def _recall(self, ask: Ask) -> Any:
        answer = self._cache.get(self._key(ask))
        return answer and answer.value

    def _key(self, ask: Ask) -> bytes:
        return request_key(self._model, ask.request, self._settings.extra_body)


def read_weighing(text: str, count: int) -> dict[str, list]:
    """Reads a reply. Its weights need not add up to 100, since only their ratios are used."""
    content = json_in_reply(text, "items")
    try:
        items = [content["items"][str(number)] for number in range(1, count + 1)]
        prices, reasons = ([item[key] for item in items] for key in ("price", "reason"))
        weights = [*(item["weight"] for item in items), content["none"]]
    except (KeyError, TypeError):
        raise Unreadable("a reply without a reason, a price and a weight for each item") from None
    if len(content["items"]) != count or not all(type(reason) is str for reason in reasons):
        raise Unreadable("a reply without exactly one reason for each item")
    if not (_within(prices, 1) and _within(weights, 100) and any(weights)):
        raise Unreadable("a reply whose prices are not from 0 to 1, or its weights from 0 to 100")
    reasons = [plain(reason)[:MAX_REASON] for reason in reasons]
    return {"prices": prices, "weights": weights, "reasons": reasons}


def _within(values: list[Any], most: float) -> bool:
    return all(type(value) in (int, float) and 0 <= value <= most for value in values)


def _order(query: Query) -> list[int]:
    """The prompt lists items by time, because some files list the attributed ones first."""
    return sorted(
        range(len(query.news)), key=lambda i: (query.news[i].published, query.news[i].article)
    )


def _places(query: Query) -> list[int]:
    """Returns the position in the prompt of each of the query's items."""
    return np.argsort(_order(query)).tolist()


def _weighing(query: Query) -> Ask:
    items = {str(n): item for n, item in enumerate(query.only(_order(query)).news, start=1)}
    news = "".join(
        f'<news id="{n}">\nPublished: {published(x)}\n{quoted(x.article, MAX_ARTICLE)}\n</news>\n'
        for n, x in items.items()
    )
    context = wording.market(query, MAX_RULES) + wording.prices(query) + news
    schema = strict_object({"items": strict_object(dict.fromkeys(items, _ITEM)), "none": _PERCENT})
    prompt = f"{wording.ROLE}{wording.GUARD}\n{context}\n{_WEIGH}"
    request = ChatRequest(prompt, schema, BASE_TOKENS + TOKENS_PER_ITEM * len(items))
    return Ask(request, partial(read_weighing, count=len(items)))
