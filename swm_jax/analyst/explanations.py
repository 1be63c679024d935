"""Which news lies behind a past move, if any does."""

import re
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np

from swm_jax.inference.weighing import with_scores
from swm_jax.method.forecast import Forecast, WeighedItem, news_frame
from swm_jax.method.sampling import is_filled
from swm_jax.method.types import NewsItem, Transition
from swm_jax.support.errors import SwmError
from swm_jax.support.times import day_of

if TYPE_CHECKING:
    import pandas as pd

MIN_MOVE = 0.005  # A smaller move, under half of a usual tick, needs no explanation.
FITS = 2  # An item fits a move that it makes this many times likelier than no news does.
# The dynamics know all days, and most large moves among those had a cause. So the moves with no
# news are taken to be this much of theirs, which was chosen on September and October 2025.
QUIET = 0.5

_VENUE = re.compile(
    r"(?i)polymarket|kalshi|predictit|(prediction|betting)[ -]market|bettors|bookies"
)
_CHANCE = re.compile(r"(?i)odds|chance|probabilit|favou?rite|front-?runner|\d ?%|percent|\bsees?\b")
_ODDS_MOVE = re.compile(
    r"(?i)(?!.*(against|at|beats?|def[iy]\w*)( the)? odds).*\b(odds|chances)\b.*"
    r"\b(rise|rose|jump|surg|soar|spik|climb|hit|fall|fell|drop|plung|slip|sink|shorten)"
)
_GIVES_A_REASON = re.compile(r"(?i)\b(after|following|amid|because|sending|pushing|lifting)\b")


@dataclass(frozen=True)
class Explanation:
    market_id: str
    question: str
    day: date
    before_price: float
    move: float
    explained: bool
    verdict: str
    null_weight: float  # This and the items' weights allow for the move.
    news: list[WeighedItem]  # The likeliest cause comes first.
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Returns each item's weight and effect, and whether it fits the move."""
        frame = news_frame(self.news, self.null_weight, self.notes)
        return frame.assign(fits=[bool(item.fits) for item in self.news] + [False])


def explain(transition: Transition, forecast: Forecast) -> Explanation:
    """Updates the weights by Bayes' rule. The forecast was made without the move."""
    move, mixture = transition.delta, forecast.mixture
    if move is None or mixture is None:
        raise SwmError(
            f"There is no price for {day_of(transition.t)} yet, so no move. Name an earlier day.",
            field="day",
        )
    items, ratios = with_scores(forecast.shown_news, transition), np.ones(len(forecast.news))
    if moved := abs(move) > MIN_MOVE - 1e-9:
        quiet = mixture.price + QUIET * (mixture.usual - mixture.price)
        ratios = replace(mixture, usual=quiet).likelihoods(move, len(items))
    reports = [reports_the_odds(transition.news[x.news_idx], transition.question) for x in items]
    ratios[reports] = 0
    # The last odds are never 0, or nothing would be left if all items only reported the odds.
    odds = np.append(ratios * [item.weight for item in items], forecast.null_weight or 1e-12)
    *weights, null = (odds / odds.sum()).tolist()
    news = [
        replace(
            item,
            title=item.title or transition.news[item.news_idx].article,
            weight=weight,
            prior=item.weight,
            fits=bool(ratio >= FITS),
        )
        for item, weight, ratio in zip(items, weights, ratios, strict=True)
    ]
    news.sort(key=lambda item: (-item.weight, item.title))
    fitting = sum(item.weight for item in news if item.fits)
    others = sum(item.weight for item in news if item.effect is not None and not item.fits)
    if explained := fitting > max(null, others):
        best = next(item for item in news if item.fits)
        verdict = f"News that fits the move has a weight of {fitting:.0%}, led by: {best.title}"
    elif not moved:
        verdict = "The price hardly moved, so there is nothing to explain."
    elif not news:
        verdict = "Nothing explains this move: there is no news from before it."
    elif null >= 0.5:
        verdict = f"Nothing explains this move: the weight on no news is {null:.0%}."
    else:
        verdict = (
            "Nothing explains this move: news seems to matter, but the items whose effect is like "
            f"the move weigh only {fitting:.0%}."
        )
    no_cause = f"Items that only report a market's odds, and so are no cause: {sum(reports)}."
    return Explanation(
        transition.market_id,
        transition.question,
        day_of(transition.t),
        forecast.before_price,
        move,
        explained,
        verdict,
        null,
        news,
        forecast.notes + (no_cause,) * any(reports) + _gap_notes(transition),
    )


def _gap_notes(transition: Transition) -> tuple[str, ...]:
    if not is_filled(transition.history[-1]):
        return ()
    days = [day_of(price.t) for price in transition.history if not is_filled(price)]
    start = days[-1] if days else f"before {day_of(transition.history[0].t)}"
    return (f"The previous price is from {start}, so the move may be older than this news.",)


def reports_the_odds(item: NewsItem, question: str) -> bool:
    """Such a headline follows the move. The wording is read in English only."""
    text = (item.title or item.article)[:300]
    # News of an exchange is real news for a market about that exchange.
    quotes = _VENUE.search(text) and _CHANCE.search(text) and not _VENUE.search(question)
    return bool(quotes or _ODDS_MOVE.match(text)) and not _GIVES_A_REASON.search(text)
