"""How each market's price moved, on the last day or since an earlier one. This needs no model."""

from datetime import date
from itertools import pairwise
from typing import NamedTuple

from swm_jax.analyst.brief.markets import Period
from swm_jax.corpus.closes import Z_FEWEST, Close, after_last_gap, daily_closes, z_scores
from swm_jax.corpus.current import latest_traded
from swm_jax.corpus.selection import LATEST_FILL_DAYS, Selection
from swm_jax.corpus.snapshot import Snapshot, state_of
from swm_jax.corpus.store import Market
from swm_jax.method.sampling import JUMP_Z
from swm_jax.method.types import Price, State
from swm_jax.support.times import DAY, day_of

NEW = 2 * DAY  # An older move is no longer this morning's, however large it was.
LARGE_MOVE = 0.03  # A move is large if it is a jump, and at least this big.


class Move(NamedTuple):
    """An open market, and its latest change."""

    state: State
    latest: Price
    change: float | None
    days: int  # The change is over this many days, as some days may have no price.
    unusual: float | None  # A young market has none.
    is_large: bool
    is_large_since: bool

    @classmethod
    def of(cls, snapshot: Snapshot, state: State) -> "Move":
        market = snapshot.markets[state.market_id]
        closes = _closes(snapshot, market)
        latest = latest_traded(snapshot.corpus, market, snapshot.now)
        return cls.after(state, closes, latest, snapshot.now - closes[-1].t < NEW)

    @classmethod
    def after(
        cls, state: State, closes: list[Close], latest: tuple[int, float] | None, is_new: bool
    ) -> "Move":
        last, real = closes[-1], [close for close in closes if not close.filled]
        t, p = latest or (last.t, last.p)
        since = Close(last.day + 1, t, p)
        z = z_scores([*closes, since])[-2:].tolist() if len(closes) > Z_FEWEST + 1 else [None] * 2
        change = round(last.p - closes[-2].p, 9) if state.history[1:] else None
        large = [
            is_new and _is_sizable(size or 0) and (score is None or score > JUMP_Z)
            for size, score in zip((change, since.p - last.p), z, strict=True)
        ]
        days, unusual = last.day - real[-2:][0].day, None if change is None else z[0]
        return cls(state, Price(t=t, p=since.p), change, days, unusual, *large)

    @property
    def day(self) -> date:
        return day_of(self.state.last.t)


def past_moves(snapshot: Snapshot, market: Market, start: float) -> list[Move]:
    """Returns each day's move of at least `LARGE_MOVE` after `start`, as it looked on that day."""
    closes, moves = _closes(snapshot, market), []
    for count, (before, close) in enumerate(pairwise(closes), 2):
        if close.t > start and _is_sizable(close.p - before.p):
            # `swm explain` reads this much history, and the rules that held before the move.
            history = after_last_gap(closes[:count][-Selection().window - 1 :])
            state = state_of(snapshot.corpus.as_known_at(market, before.t), history)
            moves.append(Move.after(state, closes[:count], None, True))
    return [move for move in moves if move.change]


def period_of(snapshot: Snapshot, move: Move, start: float) -> Period:
    """Returns the net move to the latest price. Its large days need models, and come later."""
    first = close_at(snapshot, snapshot.markets[move.state.market_id], start)
    assert first, "An open market has a close."
    return Period(day_of(first.t), first.p, round(move.latest.p - first.p, 9))


def close_at(snapshot: Snapshot, market: Market, start: float) -> Close | None:
    """Returns the last close up to `start`, or the first of a market that opened later."""
    closes = daily_closes(snapshot.prices(market).items())
    return next((x for x in reversed(closes) if x.t <= start), closes[0] if closes else None)


def _closes(snapshot: Snapshot, market: Market) -> list[Close]:
    return daily_closes(snapshot.prices(market).items(), LATEST_FILL_DAYS)


def _is_sizable(change: float) -> bool:
    return round(abs(change), 9) >= LARGE_MOVE
