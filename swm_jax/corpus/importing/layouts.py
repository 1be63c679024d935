"""Recognises the exchanges' lists of trades and bets, whose columns then need no guessing."""

from typing import NamedTuple

import pandas as pd

from swm_jax.corpus.importing.table import Sheet, key


class TradeLayout(NamedTuple):
    what: str
    platform: str
    roles: dict[str, str]  # This gives each role's column. The other columns do not matter.


def recognise(table: Sheet) -> TradeLayout | None:
    """May add columns that it works out from the others, and leave out rows that are no trades."""
    has = {key(name): name for name in table.cells.columns}
    is_polymarket = "conditionid" in has or {"side", "size", "slug", "title"} <= has.keys()
    if is_polymarket and {"timestamp", "price", "outcome", "size"} <= has.keys():
        return TradeLayout("Polymarket's trades", "polymarket", _polymarket(table, has))
    is_kalshi = has.keys() & {"yesprice", "yespricedollar"} and has.keys() & {
        "tradeid",
        "takerside",
    }
    if is_kalshi and "createdtime" in has:
        return TradeLayout("Kalshi's trades", "kalshi", _kalshi(table, has))
    if {"probafter", "createdtime"} <= has.keys():
        return TradeLayout("Manifold's bets", "manifold", _bets(table, has))
    is_manifold = {"id", "question", "outcometype", "createdtime"} <= has.keys()
    if is_manifold and table.cells[has["id"]].is_unique:
        return TradeLayout("Manifold's markets", "manifold", _questions(table, has))
    return None


def _polymarket(table: Sheet, has: dict[str, str]) -> dict[str, str]:
    roles = _roles(has, time="timestamp", price="price", question="title", event="eventslug")
    roles |= _roles(has, market="slug conditionid", outcome="outcome")
    # A wallet's activity also lists payouts, splits and rewards, with a price of 0.
    if "side" in has:
        _skip(table, table.cells[has["side"]] == "", "rows that are no trades")
    if "outcomeindex" in has and "market" in roles:
        # As in a collected market, the price is that of Yes, or else of the first of two outcomes.
        outcome, market = (table.cells[roles[role]] for role in ("outcome", "market"))
        is_plain = outcome.str.casefold().isin(["yes", "no"])
        first = outcome.where(table.cells[has["outcomeindex"]].isin(["0", "0.0"]))
        first = first.groupby(market).transform("first").fillna(outcome).mask(is_plain, "Yes")
        is_other = first.str.casefold() != outcome.str.casefold()
        roles["outcome"] = _add(table, "first outcome", first)
        roles["side"] = _add(table, "is first outcome", is_other.map({True: "No", False: "Yes"}))
    return roles


def _kalshi(table: Sheet, has: dict[str, str]) -> dict[str, str]:
    roles = _roles(has, time="createdtime", market="ticker marketticker", question="title")
    roles |= _roles(has, price="yespricedollar yesprice")
    if "yesprice" in has:  # Older trades have only this, in which a whole number counts cents.
        cents = table.cells[has["yesprice"]].str.replace(r"^(\d+)(\.0)?$", r"\1¢", regex=True)
        dollars = table.cells[roles["price"]].where(lambda cells: cells != "", cents)
        prices = dollars if "yespricedollar" in has else cents
        roles["price"] = _add(table, "price of Yes", prices)
    return roles


def _bets(table: Sheet, has: dict[str, str]) -> dict[str, str]:
    """`probAfter` is the chance of Yes, whichever outcome the bet was on."""
    if {"isredemption", "probbefore"} <= has.keys():
        # In a market of several answers, a redemption records how a bet on another moved this one.
        is_still = table.cells[has["probbefore"]] == table.cells[has["probafter"]]
        is_redemption = table.cells[has["isredemption"]].str.casefold() == "true"
        _skip(table, is_redemption & is_still, "redemptions that moved no price")
    roles = _roles(has, time="createdtime", price="probafter", market="contractid")
    return roles | _roles(has, outcome="answerid", question="question contractquestion")


def _questions(table: Sheet, has: dict[str, str]) -> dict[str, str]:
    """`closeTime` moves forward on an early result, so it is no scheduled end."""
    roles = _roles(has, market="id", question="question", description="textdescription")
    if "resolution" in has:  # It may also be CANCEL or an answer's id, which are no payouts.
        result = table.cells[has["resolution"]]
        share = table.cells.get(has.get("resolutionprobability"), "")
        payout = result.where(result.isin(["YES", "NO"]), "").mask(result == "MKT", share)
        roles |= _roles(has, settled="resolutiontime") | {"payout": _add(table, "paid", payout)}
    return roles


def _roles(has: dict[str, str], **keys: str) -> dict[str, str]:
    """Finds for each role the first of its columns that the table has."""
    found = {role: [has[k] for k in names.split() if k in has] for role, names in keys.items()}
    return {role: names[0] for role, names in found.items() if names}


def _add(table: Sheet, name: str, cells: pd.Series) -> str:
    table.cells[name] = cells.astype("str")
    return name


def _skip(table: Sheet, rows: pd.Series, reason: str) -> None:
    table.skipped[reason] += int(rows.sum())
    table.cells = table.cells[~rows]
    if table.cells.empty:
        raise table.fault(f"The table holds only {reason}. Check where it came from.")
