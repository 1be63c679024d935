"""Makes markets from a list of them, or from whatever a table of prices calls its series."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any

import pandas as pd

from swm_jax.corpus.importing.cells import read_payout, read_truth
from swm_jax.corpus.importing.roles import SERIES, Roles
from swm_jax.corpus.store import Market
from swm_jax.corpus.words import words
from swm_jax.support.errors import SwmError
from swm_jax.support.text import plain
from swm_jax.support.times import DAY

LABELS = [*SERIES, "event", "description", "category", "platform"]  # These describe a market.


def read_markets(roles: Roles, known: Mapping[str, Market]) -> list[Market]:
    """A table with no questions adds its facts to the markets that are `known`."""
    markets: dict[str, Market] = {}
    rows, platform = roles.frame(LABELS).itertuples(), roles.layout.platform if roles.layout else ""
    truths = roles.table.convert(roles.text("exclusive"), read_truth)
    payouts = roles.table.convert(roles.text("payout"), read_payout)
    # A market with no result has at most a plan to settle, which may be a word such as TBD.
    paid = {name for name, market in known.items() if market.payout is not None}
    is_open = ~roles.text("market").isin(paid) & pd.isna(payouts)
    ends = zip(_ends(roles), _moments(roles, "end_known"), strict=True)
    roles.table.cells.loc[is_open, roles.columns["settled"]] = ""
    facts = zip(rows, truths, ends, payouts, _moments(roles, "settled"), strict=True)
    for row, exclusive, (end, known_at), payout, settled_at in facts:
        identity = plain(str(row.market))
        question = _question(row.question, row.subtitle or row.outcome)
        if identity and not roles.columns["question"]:
            if identity not in known:
                roles.table.skipped["rows about markets that the corpus does not have"] += 1
                continue
            question = known[identity].question
        if not identity or not question:
            raise roles.table.fault("A market needs an id and a question. Add them.", row.Index)
        if settled_at and settled_at > datetime.now(UTC).timestamp() + DAY:
            fault = (
                "This market has a result, but settles on a day that is yet to come. Correct it."
            )
            raise roles.table.fault(fault, row.Index, roles.columns["settled"][0])
        market = Market(identity, identity, question, "", platform, exclusive=exclusive)
        market = replace(market, scheduled_end=end, payout=payout, settled_at=settled_at)
        for name in ("question", "payout"):
            if getattr(markets.get(identity, market), name) != getattr(market, name):
                raise roles.table.fault(f"This id already has another {name}. Keep one.", row.Index)
        # Several rows may give a market's end as it stood at different times.
        seen = markets.get(identity, market).ends + (((known_at, end),) if known_at and end else ())
        market = replace(market, ends=seen, scheduled_end=max(seen)[1]) if seen else market
        markets[identity] = _described(market, row)
    if not markets:
        raise roles.table.fault("The corpus has none of these markets. Import their questions too.")
    for name in roles.called("outcome"):
        if len({market.question for market in markets.values()}) < len(markets):
            remedy = "Name this with --subtitle-column if it tells them apart, or --ignore-column."
            raise roles.table.fault(f"Some markets share a question. {remedy}", column=name)
    return list(markets.values())


def name_series(row: Any, default: Market, known: Mapping[str, Market], own_ids: int = 0) -> Market:
    """`row` has the `LABELS` of one series, and `default` has what the flags say of them all.

    `own_ids` counts the table's markets, if an exchange wrote it and so gave their ids.
    """
    name, question = plain(row.market), _question(row.question, row.subtitle)
    given = default.question
    outcome = plain(row.outcome or ("" if question else row.subtitle))
    outcome = "" if outcome.casefold() == "yes" else outcome
    if name in known and not outcome:
        return _described(Market(name, name, question or known[name].question), row)
    if question or name in known:
        question, given = question or known[name].question, given * (not own_ids)
    elif given and name and own_ids:  # The id is kept, so that the exchange's other files match.
        is_whole = own_ids == 1 and (outcome or "{}" not in given)
        question, given = given if is_whole else _filled(given, name), ""
    elif given:  # The names tell its series apart, unless they are questions themselves.
        name, outcome = "", ", ".join(filter(None, [name, outcome]))
        is_question = outcome.endswith("?") and "{}" not in given
        question, outcome = (outcome, "") if is_question else (given, outcome)
    elif " " in name:  # Kalshi's charts put the question where the market's id would be.
        name, question = "", name
    elif outcome.endswith("?"):
        question, outcome = outcome, ""
    elif name:
        remedy = "Import a file of market_id and question with this one, or give --question."
        raise SwmError(f"Market {name[:80]!r} has no question. {remedy}")
    else:
        each = f" In it, {{}} stands for each outcome, such as {outcome[:80]!r}." if outcome else ""
        raise SwmError(f'The table does not say what was asked. Give --question "...".{each}')
    event = name or _identity(question)
    if "{}" in given and not ("{}" in question and outcome):
        raise SwmError("No outcome is named to stand for the {} in --question. Write it out.")
    question = _filled(question, outcome) if outcome else question
    identity = name if name and not outcome else _identity(f"{name} {question}")
    return _described(replace(default, market_id=identity, event_id=event, question=question), row)


def _ends(roles: Roles) -> list[int | None]:
    """Few users need the end, so a column that they did not name may be unreadable."""
    try:
        return _moments(roles, "end")
    except SwmError as error:
        if (
            roles.options.named("end")
            or roles.columns["end_known"]
            or not roles.columns["question"]
        ):
            raise
        roles.table.notes.add(f"no scheduled ends ({error.message.rstrip('.')})")
        return [None] * len(roles.table.cells)


def _moments(roles: Roles, role: str) -> list[int | None]:
    """A day with no time lasts to its end."""

    def seconds(moment: date | None, zone: tzinfo) -> int | None:
        if isinstance(moment, datetime):
            return int(moment.timestamp())
        return int(datetime.combine(moment, time(23, 59, 59), zone).timestamp()) if moment else None

    if not roles.columns[role]:
        return [None] * len(roles.table.cells)
    return list(map(seconds, roles.times(role), roles.zones()))


def _filled(question: str, name: str) -> str:
    return question.replace("{}", name) if "{}" in question else _question(question, name)


def _question(title: Any, subtitle: Any) -> str:
    return plain(f"{title} ({subtitle})" if title and subtitle else title)


def _described(market: Market, row: Any) -> Market:
    categories = tuple(filter(None, map(plain, re.split("[;|]", row.category))))
    fields = {"event_id": row.event, "rules": row.description, "categories": categories}
    fields["platform"] = row.platform.casefold()
    return replace(market, **{name: value for name, value in fields.items() if value})


def _identity(text: str) -> str:
    """Makes an id that a later download of the same question will get too."""
    digest = hashlib.sha256(text.strip().casefold().encode()).hexdigest()[:8]
    return "-".join([*words(text.casefold())[:8], digest])
