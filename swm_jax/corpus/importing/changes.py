"""Stores markets and prices, and refuses to change what the corpus has unless the user says to."""

from collections.abc import Mapping
from typing import NamedTuple

from swm_jax.corpus.importing.table import Sheet
from swm_jax.corpus.store import Corpus, Market
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, iso_time

# If one of these differs, it may be another market. Rules, events and ends are often just edited.
_GUARDED = {x: x for x in ("question", "platform", "payout")} | {"settled_at": "settlement time"}


class Series(NamedTuple):
    market: Market
    prices: dict[int, float]
    known_at: Mapping[int, int] | None = None  # A price with only a date has that day's end here.
    is_own: bool = False  # Whether these are an exchange's own prices, under its own id.
    is_trades: bool = False


def store_market(corpus: Corpus, market: Market, table: Sheet, replace: bool) -> None:
    stored = corpus.market(market.market_id) or market
    for name, what in _GUARDED.items():
        old, new = getattr(stored, name), getattr(market, name)
        if {old, new} & {None, ""} or plain(str(old)).casefold() == plain(str(new)).casefold():
            continue
        if not replace:
            old, new = map(iso_time, (old, new)) if name == "settled_at" else (old, new)
            raise table.fault(
                f"Market {market.market_id[:80]!r} already has another {what}: {old!r:.200}, where "
                f"this has {new!r:.200}. Give --replace if this is right, or another id if it is "
                "another market."
            )
        table.replaced[f"{what}s"] += 1
    corpus.add_market(market)
    if market.ends:  # Even a repeat is kept, since a later file may give another end in between.
        corpus.add_ends(market.market_id, market.ends, only=replace)


def store_prices(corpus: Corpus, series: Series, table: Sheet, replace: bool) -> int:
    """Returns how many of the prices were new."""
    market, prices = series.market, series.prices
    store_market(corpus, market, table, replace)
    stored = dict(corpus.prices(market.market_id))
    if series.is_trades and not replace:  # A page of trades can end in the middle of a second.
        prices = {t: stored.get(t, p) for t, p in prices.items()}
        others = prices.items() - series.prices.items()
        table.skipped["further prices in the same second"] += len(others)
    changed = [t for t, p in prices.items() if stored.get(t, p) != p]
    rivals = [] if series.is_own else _rivals(stored, prices)
    if (changed or rivals) and not replace:
        t = min(changed or rivals)
        here = f"{prices[t]:g}" if changed else "other times of that day"
        raise table.fault(
            f"{market.question!r:.200} already has other prices for these days "
            f"({len(changed + rivals):,}), such as {stored[t]:g} at {iso_time(t)}, where this has "
            f"{here}. Give --replace to drop those, or another --question or id if this is another "
            "market or source."
        )
    corpus.remove_prices(market.market_id, rivals)
    table.replaced["prices"] += len(changed + rivals)
    return corpus.add_prices(market.market_id, prices, series.known_at)


def _rivals(stored: dict[int, float], prices: dict[int, float]) -> list[int]:
    """Returns the times of stored prices that the new ones would alternate with.

    Two sources for the same days would make a series zigzag. A table that repeats a stored price
    is from the same source, and one that only carries on or fills missing days does no harm.
    """
    overlaps = stored and min(prices) < max(stored) and min(stored) < max(prices)
    if not overlaps or stored.items() & prices.items():
        return []
    days = {t // DAY for t in prices}
    return [t for t in stored if t // DAY in days and t not in prices]
