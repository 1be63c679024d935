"""Which news lies behind a past move, if any does."""

from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

from swm_jax.method.forecast import Forecast, WeighedItem, news_frame
from swm_jax.method.mixture import with_scores
from swm_jax.method.protocols import About
from swm_jax.method.types import Transition
from swm_jax.support.errors import SwmError
from swm_jax.support.times import day_of

if TYPE_CHECKING:
    import pandas as pd

MIN_MOVE = 0.005  # A smaller move, under half of a usual tick, needs no explanation.
MIN_SHARE = 0.25  # An effect fits a move only if it is at least this share of it.


@dataclass(frozen=True)
class Explanation:
    market_id: str
    question: str
    day: date
    before_price: float
    move: float
    explained: bool
    verdict: str
    null_weight: float
    news: list[WeighedItem]  # The heaviest item comes first.
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Returns each item's weight and effect, and whether it fits the move."""
        frame = news_frame(self.news, self.null_weight, self.notes)
        return frame.assign(fits=[bool(item.fits) for item in self.news] + [False])


def explain(transition: Transition, forecast: Forecast, attributor: About) -> Explanation:
    """The forecast was made without the move, which only decides whose effect fits."""
    move, null = transition.delta, forecast.null_weight or 0.0
    if move is None:
        raise SwmError(
            f"There is no price for {day_of(transition.t)} yet, so no move. Name an earlier day.",
            field="day",
        )
    moved = abs(move) > MIN_MOVE - 1e-9
    news = [
        replace(
            item,
            title=item.title or transition.news[item.news_idx].article,
            fits=moved and _fits(item, forecast.before_price, move),
        )
        for item in with_scores(forecast.shown_news, transition)
    ]
    news.sort(key=lambda item: (-item.weight, item.title))
    fitting = sum(item.weight for item in news if item.fits)
    others = sum(item.weight for item in news if item.effect is not None and not item.fits)
    # Weights for all days favour no news, which seldom brings a move far above the usual one.
    usual = transition.query.state.usual_move
    rarity = usual / max(abs(move), usual) if attributor.ordinary_days else 1
    explained = fitting > max(null * rarity, others)
    if explained:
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
            "Nothing explains this move: news seems to matter, but the items whose effect has its "
            f"sign and at least {MIN_SHARE:.0%} of its size weigh only {fitting:.0%}."
        )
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
        forecast.notes,
    )


def _fits(item: WeighedItem, price: float, move: float) -> bool:
    """Where a model knows an effect's size only as a range, the range must reach far enough."""
    if item.effect is None or item.effect / move <= 0:
        return False
    changes = [item.effect, *(end - price for end in item.range or ())]
    return max(change / move for change in changes) >= MIN_SHARE
