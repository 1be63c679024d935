"""Reads the series in a table of prices, which has a column for each or names them in its rows."""

import math
import re
from collections import ChainMap
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from swm_jax.corpus.closes import traded
from swm_jax.corpus.exchanges import ExchangeReply
from swm_jax.corpus.importing.cells import HUNDREDTHS, MONEY, UNIT_IN_NAME, read_number
from swm_jax.corpus.importing.changes import Series
from swm_jax.corpus.importing.markets import LABELS, name_series
from swm_jax.corpus.importing.options import ImportOptions
from swm_jax.corpus.importing.roles import SERIES, Roles
from swm_jax.corpus.importing.table import NAMES, key
from swm_jax.corpus.store import Market
from swm_jax.support.errors import SwmError
from swm_jax.support.frames import is_close
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, day_of, iso_time


def read_prices(roles: Roles, known: dict[str, Market]) -> list[Series]:
    table, options, platform = roles.table, roles.options, _platform(roles)
    columns, moments, labels = roles.columns["price"], roles.times(), _labels(roles)
    at_end = {name: options.end_of_day or is_close(name) for name in columns}
    seconds = {end: _seconds(roles, moments, end) for end in set(at_end.values())}
    own_ids = labels["market"].nunique() if roles.layout and roles.columns["market"] else 0
    default, found = _default(options, platform), dict[str, Market]()
    markets, parts = ChainMap(found, known), []
    for name in columns:
        part = labels.join(seconds[at_end[name]]).assign(p=_probabilities(roles, name, platform))
        part = part.dropna(subset="p")
        table.skipped["empty prices"] += len(labels) - len(part)
        if _names_outcome(roles, name, platform):
            part["outcome"] = (part["outcome"] + ", " + name).str.removeprefix(", ")
        series, ids = part.groupby(SERIES, sort=False), {}
        for i, row in enumerate(series.head(1).itertuples()):
            try:
                if roles.columns["market"] and not row.market:
                    raise SwmError("This row names no market. Fill it in.")
                market = name_series(row, default, markets, own_ids)
                first = found.setdefault(market.market_id, market)
                if first.question.casefold() != market.question.casefold():
                    raise SwmError("This id already has another question. Keep one.")
            except SwmError as error:
                raise table.fault(error.message, row.Index) from None
            ids[i] = market.market_id
        parts.append(part[["t", "known_at", "p", "side"]].assign(id=series.ngroup().map(ids)))
    read = []
    for identity, rows in _one_per_second(roles, pd.concat(parts)).groupby("id", sort=False):
        prices = dict(zip(rows["t"].tolist(), rows["p"].tolist(), strict=True))
        if platform == "polymarket" and not roles.layout:
            prices = traded(prices.items(), platform)
        table.skipped["placeholders and payouts"] += len(rows) - len(prices)
        ends = zip(rows["t"].tolist(), rows["known_at"].tolist(), strict=True)
        known_at = {t: int(end) for t, end in ends if not math.isnan(end)}
        read.append(Series(found[str(identity)], prices, known_at, bool(own_ids), bool(own_ids)))
    return read


def reply_prices(
    reply: ExchangeReply, options: ImportOptions, known: dict[str, Market]
) -> list[Series]:
    default, read = _default(options, reply.platform), []
    for name, prices in reply.prices.items():
        if prices and max(prices) > _latest():
            raise SwmError(f"A price is dated {day_of(max(prices))}, which is yet to come.")
        row = SimpleNamespace(**dict.fromkeys(LABELS, "") | {"market": name})
        market = name_series(row, default, known, len(reply.prices))
        read.append(Series(market, prices, is_own=bool(name)))
    return read


def _default(options: ImportOptions, platform: str) -> Market:
    return Market("", "", plain(options.question or ""), options.rules, platform)


def _latest() -> float:
    return datetime.now(UTC).timestamp() + 2 * DAY  # Today may end that late somewhere.


def _labels(roles: Roles) -> pd.DataFrame:
    """Returns what each row says of its series, and whether its price is for Yes or No."""
    labels = roles.frame([*LABELS, "side"])
    labels["side"] = labels["side"].str.casefold()
    for row in labels.index[~labels["side"].isin(["yes", "no", ""])]:
        fault = "A side should be Yes or No. Correct it."
        raise roles.table.fault(fault, row, roles.columns["side"][0])
    if roles.layout and roles.columns["market"]:  # An exchange may reword a market between trades.
        labels["question"] = labels.groupby("market")["question"].transform("first")
    # Yes and No are two sides of one market, even if the table's other markets are between teams.
    if [*map(key, roles.columns["outcome"])] == ["outcome"] and not roles.flagged & {"outcome"}:
        outcome, markets = labels["outcome"].str.casefold(), [labels[r] for r in SERIES[:-1]]
        is_side = outcome.isin(["yes", "no", ""]).groupby(markets).transform("all")
        is_side &= labels["side"] == ""
        labels["side"] = labels["side"].mask(is_side, outcome)
        labels["outcome"] = labels["outcome"].mask(is_side, "")
    return labels


def _names_outcome(roles: Roles, name: str, platform: str) -> bool:
    """Tells whether a column's heading is the outcome that its prices are for."""
    if len(roles.columns["price"]) > 1 or name.endswith("?"):
        return True
    if roles.layout or key(name) in map(key, NAMES["price"].split()):
        return False
    # A single column is an outcome too, if the question or the exchange says to expect outcomes.
    if "{}" in (roles.options.question or ""):
        return not (roles.columns["outcome"] or roles.columns["market"])
    return bool(platform) and "price" not in roles.flagged


def _platform(roles: Roles) -> str:
    """Returns the exchange that saved this file, if its name or its header shows which."""
    if roles.layout:
        return roles.layout.platform
    name, header = Path(roles.table.file).name, ",".join(roles.table.cells.columns)
    if "polymarket-price-data" in name or "date (utc),timestamp (utc)" in header.casefold():
        return "polymarket"
    is_chart = header == "Market,Forecast,Timestamp"
    return "kalshi" if is_chart or re.search("kalshi-(price-history|chart-data)", name) else ""


def _seconds(roles: Roles, moments: list[date | None], at_end: bool) -> pd.DataFrame:
    """Returns each row's Unix time `t`. A day stands for its start, or for its end if `at_end`.

    A price that is put at its day's start may be from any time of it, and is `known_at` its end.
    """
    is_date = np.array([type(moment) is date for moment in moments])
    zones = roles.zones() if is_date.any() else [roles.zone] * len(moments)
    timed = [moment for moment in moments if isinstance(moment, datetime)]
    is_daily = all(time() in (m.time(), m.astimezone(roles.zone).time()) for m in timed)
    # Among other times of day, a cell that spells out midnight is a time and not a whole day.
    days = (is_daily and not roles.layout) | (~roles.text("time").str.contains(":") & is_date)
    if days.any():
        roles.table.notes.add(f"each date as its {'end' if at_end else 'start (see --end-of-day)'}")
    elif roles.options.end_of_day:
        roles.table.notes.add("times of day as they are (--end-of-day moves only dates)")

    def seconds(moment: date | None, zone: tzinfo, is_day: bool) -> tuple[float, float]:
        if not moment:
            return np.nan, np.nan
        start = moment if isinstance(moment, datetime) else datetime.combine(moment, time(), zone)
        if not is_day:
            return start.timestamp(), np.nan
        end = (start + timedelta(1)).timestamp()
        return (end, np.nan) if at_end else (start.timestamp(), end - 1)

    rows = list(map(seconds, moments, zones, days.tolist()))
    return pd.DataFrame(rows, days.index, ["t", "known_at"], float)


def _probabilities(roles: Roles, name: str, platform: str) -> pd.Series:
    """A sign such as % gives its own cell's unit. The unit of bare numbers is never guessed."""
    table, column, unit = roles.table, roles.table.cells[name], roles.options.unit
    if roles.layout and "price" not in roles.flagged:  # The flag may be meant for another file.
        unit = "probability"
    numbers = pd.Series(table.convert(column, read_number), column.index, float)
    in_hundredths = column.str.contains(HUNDREDTHS, case=False)
    is_bare = numbers.notna() & ~in_hundredths & ~column.str.contains(MONEY, case=False)
    top, is_hinted = numbers[is_bare].max(), in_hundredths.any() or re.search(UNIT_IN_NAME, name)
    if "kalshi-price-history" in Path(table.file).name or (is_hinted and 1 < top <= 100):
        unit = unit or "percent"
    # Kalshi's charts with no % sign forecast a quantity, such as growth.
    is_chart = platform == "kalshi" or [*table.cells] == ["Value", "Timestamp"]
    if not unit and is_bare.any() and (top > 1 or is_hinted or is_chart):
        doubt = f"{top:g} {'is not' if top > 100 else 'may not be'} a probability."
        remedy = "Give --unit percent, cents, probability or odds (decimal), or another --column."
        raise table.fault(f"{doubt} {remedy}", numbers[is_bare].idxmax(), name)
    in_hundredths |= is_bare & (unit in ("percent", "cents"))
    prices = numbers.mask(in_hundredths, (numbers.clip(-1, 101) / 100).round(12))
    prices = prices.mask(is_bare & (unit == "odds"), 1 / numbers)
    for row, cell in column[(prices < 0) | (prices > 1)].items():
        raise table.fault(f"{cell!r:.40} is outside 0 to 1. Check it and the --unit.", row, name)
    table.notes.update([f"plain numbers as {unit or 'probability'}"] if is_bare.any() else [])
    return prices.abs()  # This turns -0.0 into 0.0.


def _one_per_second(roles: Roles, prices: pd.DataFrame) -> pd.DataFrame:
    """Checks the times, turns No prices into Yes prices, and keeps each second's last price."""
    table = roles.table
    for row, t in prices["t"][~(prices["t"] <= _latest())].items():
        fault = "has no date" if pd.isna(t) else f"is dated {day_of(t)}, which is yet to come"
        raise table.fault(f"This price {fault}. Correct it.", row, roles.columns["time"][0])
    prices = _oldest_first(prices.reset_index(names="row"), bool(roles.layout))
    is_no = prices["side"] == "no"
    # A No quote only repeats the Yes quote beside it, but each trade has a price of its own.
    is_mirror = is_no & ~is_no.groupby([prices["id"], prices["t"]]).transform("all")
    is_mirror &= not roles.layout
    table.skipped["No prices beside a Yes price"] += int(is_mirror.sum())
    prices["p"] = prices["p"].mask(is_no, (1 - prices["p"]).round(12))
    prices, keep = prices[~is_mirror], roles.options.keep or ("last" if roles.layout else None)
    kept = prices.drop_duplicates(["id", "t"] if keep else ["id", "t", "p"], keep=keep or "first")
    for row, t in kept[kept.duplicated(["id", "t"])].set_index("row")["t"].items():
        remedy = "Name the series with --market-column or --outcome-column, or give --keep last."
        raise table.fault(f"{iso_time(t)} has two prices. {remedy}", row)
    kept = kept.sort_values("t").astype({"t": int}).drop_duplicates(["id", "t"], keep="last")
    table.skipped["further prices in the same second"] += len(prices) - len(kept)
    return kept.sort_index()


def _oldest_first(prices: pd.DataFrame, is_trades: bool) -> pd.DataFrame:
    """Reverses each series that runs newest first, so that rows of one time are in order too."""
    gaps = prices.groupby("id")["t"].diff()
    steps = gaps.gt(0).astype(int) - gaps.lt(0).astype(int)
    # If no times differ, nothing shows the order. The exchanges list trades newest first.
    usual = steps.sum() or np.sign(prices["t"].diff()).sum() or (-1 if is_trades else 1)
    direction = steps.groupby(prices["id"]).transform("sum").replace(0, usual)
    return prices.iloc[np.argsort(prices.index * np.sign(direction), kind="stable")]
