"""What the moves made or lost on each position. No model and no ledger sees any of this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from swm_jax.analyst.brief.moves import close_at
from swm_jax.analyst.positions import Position
from swm_jax.corpus.closes import ended_at
from swm_jax.corpus.current import latest_traded
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import Market
from swm_jax.support.tables import Table
from swm_jax.support.times import day_of


@dataclass(frozen=True)
class PositionBrief:
    market_id: str
    question: str
    side: Literal["yes", "no"]
    shares: float
    cost: float | None
    note: str | None
    # The prices are those of Yes, and the sums are in dollars. `note` says why any is unknown.
    before_price: float | None = None
    latest_price: float | None = None  # A market that has settled is at its payout.
    worth: float | None = None
    gain: float | None = None
    gain_on_cost: float | None = None


def valued(snapshot: Snapshot, positions: Sequence[Position], start: float) -> list[PositionBrief]:
    """Values each position from its close at `start`. The largest gain or loss comes first."""
    markets, briefs = {x.market_id: x for x in snapshot.corpus.markets()}, []
    for held in positions:
        market = snapshot.corpus.as_known_at(markets[held.market_id], snapshot.now)
        prices, note = _prices(snapshot, markets[held.market_id], start)
        sums = {}
        if prices:
            before, latest = prices
            sums = {"worth": held.worth(latest), "latest_price": latest}
            if (on_cost := held.gain_on_cost(latest)) is not None:
                sums["gain_on_cost"] = on_cost
            if before is not None:
                sums |= {"gain": held.gain(before, latest), "before_price": before}
        rounded: dict[str, Any] = {key: round(x, 6) + 0.0 for key, x in sums.items()}
        briefs.append(PositionBrief(**asdict(held) | rounded, question=market.question, note=note))
    return sorted(briefs, key=lambda x: -abs(x.gain or 0))


def _prices(
    snapshot: Snapshot, market: Market, start: float
) -> tuple[tuple[float | None, float] | None, str | None]:
    """Returns the price at `start` and the latest, where known, and anything to remark."""
    corpus, now = snapshot.corpus, snapshot.now
    first, latest = close_at(snapshot, market, start), latest_traded(corpus, market, now)
    end, payout = ended_at(corpus, market, now), market.paid(now)
    if payout is not None and max(end, market.settled_at or 0) <= start:
        return (payout, payout), f"It had already settled, and Yes paid {payout:g}."
    if not (first and latest):
        return None, "It has no daily close yet."
    if payout is not None:
        return (first.p, payout), f"It settled, and Yes paid {payout:g}."
    if end <= now:
        return None, f"It ended on {day_of(end)}, and its payout is unknown."
    if latest[0] <= start:
        return (None, latest[1]), f"Its last price is from {day_of(latest[0])}."
    opened = f"It counts from its first close, on {day_of(first.t)}."
    return (first.p, latest[1]), opened if first.t > start else None


def total(positions: Sequence[PositionBrief], field: str) -> float | None:
    """Adds up the field where it is known."""
    known = [value for x in positions if (value := getattr(x, field)) is not None]
    return round(sum(known), 6) if known else None


def positions_table(positions: Sequence[PositionBrief], title: str) -> Table:
    sums = {"Made, $": "gain", "Worth, $": "worth"}
    if total(positions, "gain_on_cost") is not None:
        sums["On cost, $"] = "gain_on_cost"
    rows = [
        {"Position": f"{x.shares:,.10g} {x.side.title()}: {x.question}"}
        | {"From": x.before_price, "To": x.latest_price}
        | {name: getattr(x, field) for name, field in sums.items()}
        for x in positions
    ]
    rows.append({"Position": "Total"} | {name: total(positions, x) for name, x in sums.items()})
    is_partial = any(row[name] is None for row in rows for name in sums)
    notes = ["From and To are prices of Yes." + " A total leaves out each dash." * is_partial]
    notes += dict.fromkeys(f"{x.question} {x.note}" for x in positions if x.note)
    formats = {"Made, $": "+z,.2f", "Worth, $": ",.2f", "On cost, $": "+z,.2f"}
    return Table(title, rows, notes, formats)
