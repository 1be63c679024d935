"""Reads Polymarket's markets, events and price histories."""

import math
import time
from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, NonNegativeInt
from pydantic.alias_generators import to_camel

from swm_jax.corpus.exchanges.fields import Loose, Moment, Nested
from swm_jax.corpus.store import Market
from swm_jax.support.fields import Id, Probability, Seconds


class _Gamma(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    id: Id


class _Tag(_Gamma):
    label: str | None = None
    slug: str | None = None


class _Scheduled(_Gamma):
    """What a market and its event may both say."""

    neg_risk: bool | None = None  # This is how Polymarket marks exclusive outcomes.
    end_date: Loose[Moment] = None


class GammaMarket(_Scheduled):
    question: str | None = None
    description: str | None = None
    outcomes: Nested[list[str]] = None
    outcome_prices: Loose[Nested[list[Probability]]] = None
    clob_token_ids: Nested[list[str]] = None
    position_ids: Nested[list[str]] = None
    version: str | None = None
    market_type: str | None = None
    volume_num: float | None = None
    start_date: Moment = None
    closed: bool | None = None
    closed_time: Moment = None
    resolution_status: Loose[str] = None  # Markets of version 2 have this, and others the next.
    uma_resolution_status: Loose[str] = None
    uma_end_date: Loose[Moment] = None
    category: str | None = None
    tags: Nested[list[_Tag]] = None
    events: Nested[list[_Scheduled]] = None

    @property
    def side(self) -> int:
        """The outcome that we follow, which is Yes if there is one, and otherwise the first."""
        names = [name.casefold() for name in self.outcomes or ()]
        return names.index("yes") if "yes" in names else 0

    @property
    def token(self) -> str | None:
        tokens = self.position_ids if self.version == "v2" else self.clob_token_ids
        return tokens[self.side] if tokens and self.side < len(tokens) else None

    @property
    def price(self) -> float | None:
        """Our side's current price, or its payout once the market is resolved."""
        prices = self.outcome_prices or []
        # A market with no price has a 0 for every outcome.
        is_stated = self.side < len(prices) and math.isclose(sum(prices), 1, abs_tol=0.05)
        return prices[self.side] if is_stated else None

    def as_market(self) -> Market | None:
        """Returns None if this has no question, or is not a market of yes or no."""
        question = (self.question or "").strip()
        if not question or self.market_type == "scalar":
            return None
        if self.outcomes and self.outcomes[self.side].casefold() != "yes":
            question += f" ({self.outcomes[self.side]})"
        labels = [self.category, *(tag.label for tag in self.tags or ())]
        event = self.events[0] if self.events else self
        # A closed market's result may still be only proposed, or disputed.
        is_final = "resolved" in (self.resolution_status, self.uma_resolution_status)
        payout = self.price if is_final else None
        settled_at = max(self.closed_time or 0, self.uma_end_date or 0) or None
        return Market(
            self.id,
            event.id,
            question,
            self.description or "",
            "polymarket",
            self.closed_time or (settled_at if is_final else None),
            tuple(dict.fromkeys(filter(None, labels))),
            exclusive=event.neg_risk if self.neg_risk is None else self.neg_risk,
            scheduled_end=self.end_date or event.end_date,
            payout=payout,
            settled_at=None if payout is None else settled_at,
        )


class GammaEvent(_Scheduled):
    markets: Nested[list[Loose[GammaMarket]]] = None  # A damaged market is None.
    tags: Nested[list[_Tag]] = None

    def members(self) -> list[GammaMarket | None]:
        """Returns the event's markets, each with what the event says about it."""
        return [
            market
            and market.model_copy(update={"events": [self], "tags": market.tags or self.tags})
            for market in self.markets or ()
        ]


class Bucket(BaseModel):
    """A point of the Data API's history."""

    timestamp: Seconds
    price: Probability
    resolution_seconds: NonNegativeInt


class ClobPoint(BaseModel):
    """A point of the order book's history."""

    t: Seconds
    p: Probability


def bucket_prices(buckets: Iterable[Bucket], skipped: Counter[str]) -> dict[int, float]:
    """Dates each price at the end of its bucket, since it may be from as late as that."""
    prices, now = {}, time.time()
    for bucket in buckets:
        end = int(bucket.timestamp) + bucket.resolution_seconds
        # A bucket with no length is a payout or a live quote, and it does not say which.
        if bucket.resolution_seconds and end <= now:
            prices[end] = bucket.price
        else:
            skipped["points dropped as payouts or unfinished"] += 1
    return prices
