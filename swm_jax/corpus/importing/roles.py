"""Decides what a table holds and which role each column plays, or asks for the flag that says."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, tzinfo

import pandas as pd

from swm_jax.corpus.importing import cells
from swm_jax.corpus.importing.layouts import recognise
from swm_jax.corpus.importing.options import ROLES, ImportOptions
from swm_jax.corpus.importing.table import NAMES, Sheet, key, listed
from swm_jax.corpus.importing.zones import names_local_time, read_zone, says_utc
from swm_jax.support.errors import SwmError
from swm_jax.support.frames import is_zone
from swm_jax.support.times import HOUR

SERIES = ["market", "question", "subtitle", "outcome"]  # These roles tell series apart.
_FACTS = ["exclusive", "end", "end_known", "payout", "settled"]  # Only markets have these roles.
_BY_NAME = {  # In each kind of table, columns take these roles without a flag.
    "markets": ["market", "event", "question", "subtitle", "description", "category", "platform"],
    "prices": ["market", "question", "subtitle"],
    "news": ["title", "description", "url", "source"],
}
# These match the `key` of a market's deadline, of a quote that is not its price, and of a count.
_DEADLINE = ".*(end(date|time|known)|close(d|time|date)|expir|resol|settle|deadline|election).*"
_QUOTE = "(yes|no|best)?(bid|ask|spread|open|high|low|mid)(share)?(price)?(dollar|cent)?|noprice"
_COUNT = r"#|no|n|row|size|amount|count|trade|.*ercount|.*(volume|openinterest|liquidity|sample).*"
_RESULT = ".*(resol|result|outcome|settle|winner|won|closed|active).*"
_CLOCK = r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AP]M)? ?(Z|[A-Z]{2,4}|[+-][\d:]+)?"
_END = r"(?i:(\b|_)end(s|ed|ing)?(\b|_))|[a-z]End|(\b|_)ends?[A-Z]"
_MAYBE_OUTCOME = "name|side"  # These may as well be a trader's name, or a bid and an ask.


class Roles:
    """Gives columns their roles, by flags or else by names. It refuses others that may matter."""

    def __init__(self, table: Sheet, options: ImportOptions) -> None:
        self.table, self.options, self.layout = table, options, recognise(table)
        self.columns = {role: table.find(options.named(role)) for role in ROLES}
        self.flagged = {role for role, names in self.columns.items() if names}
        if not (zone := read_zone(options.timezone or "UTC")):
            raise SwmError(f"Unknown --timezone {options.timezone!r}. Write it like Europe/Berlin.")
        self.zone = zone
        if self.layout:
            self._follow(self.layout.roles)
        else:
            self._guess()
        if self.kind != "markets":
            self.columns |= {role: [] for role in _FACTS}
        for row in table.cells.index[self.text("market").str.fullmatch(r"[\d.,]+[eE]\+\d+")]:
            raise table.fault("This id was rounded like a number. Save the ids as text.", row)

    @property
    def unused(self) -> list[str]:
        taken = {name for names in self.columns.values() for name in names}
        return [name for name in self.table.cells.columns if name not in taken]

    def called(self, role: str) -> list[str]:
        return [name for usual in NAMES[role].split() for name in self._matching(key(usual))]

    def text(self, role: str) -> pd.Series:
        """Returns the cells that have this role. Those of several columns are joined by commas."""
        if not self.columns[role]:
            return pd.Series("", self.table.cells.index)
        first, *others = self.columns[role]
        column, rest = self.table.cells[first], self.table.cells[others]
        return column.str.cat(rest, sep=", ").str.strip(", ") if others else column

    def frame(self, roles: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame({role: self.text(role) for role in roles})

    def times(self, role: str = "time") -> list[date | None]:
        """Returns each row's moment with its zone, or its day if it has no time of day."""
        table, column = self.table, self.text(role)
        orders = [self.options.date_order] if self.options.date_order else list[str]()
        for cell in column.unique():  # One date such as 13/04 settles how the others are read.
            if match := cells.NUMERIC_DATE.fullmatch(cells.tidied(cell)):
                orders = list(cells.numeric_days(match, orders)) or orders
        table.notes.update(f"dates {cells.ORDERS[order]}" for order in orders[:1])
        moments = table.convert(column, lambda c: cells.read_time(c, orders) if c else None)
        bare = {type(m) for m in moments if m and not getattr(m, "tzinfo", None)}
        # News with only a date counts from when that day has ended everywhere.
        if not bare or (self.kind == "news" and datetime not in bare):
            return moments
        if not (self.options.timezone or self.columns["timezone"]):
            self._check_no_zone(self.columns[role], datetime in bare)
        if datetime in bare and self.text("timezone").eq("").any():
            table.notes.add(f"times with no zone as {self.options.timezone or 'UTC'}")
        return [
            m.replace(tzinfo=zone) if isinstance(m, datetime) and not m.tzinfo else m
            for m, zone in zip(moments, self.zones(), strict=True)
        ]

    def zones(self) -> list[tzinfo]:
        """Returns the zone of each row's times, for those that do not state their own."""

        def read(cell: str) -> tzinfo:
            if zone := read_zone(cell) if cell else self.zone:
                return zone
            remedy = "Write it like Europe/Berlin or +01:00, or give --ignore-column."
            raise SwmError(f"Cannot read {cell[:40]!r} as one time zone. {remedy}")

        return self.table.convert(self.text("timezone"), read)

    def _check_no_zone(self, names: list[str], has_clock: bool) -> None:
        """Refuses to take times for UTC if anything in the table says that they may not be."""
        if names_local_time(names, self.table.captions, has_clock):
            remedy = "Name their zone, as in --timezone America/New_York or --timezone UTC."
            raise self.table.fault(f"These times seem to be local. {remedy}", column=names[0])
        others = [
            n for n in self.columns["ignore"] if n not in self.table.find(self.options.all_named)
        ]
        for name in [] if says_utc(names) or not has_clock else self.unused + others:
            if re.search("zone|offset|tz$", key(name)) and any(map(read_zone, self._sample(name))):
                remedy = "Name it with --timezone-column if so, or else with --ignore-column."
                raise self.table.fault(f"This may be the times' zone. {remedy}", column=name)

    def _follow(self, roles: dict[str, str]) -> None:
        """Takes a known layout's roles, except where the flags say otherwise."""
        self.kind = "prices" if "price" in roles or self.columns["price"] else "markets"
        replaced = {"outcome", "side"} if self.flagged & {"outcome", "side"} else set()
        for role, name in roles.items():
            self._assign(role, [name] if name in self.unused and role not in replaced else [])
        self.columns["ignore"] += self.unused

    def _guess(self) -> None:
        self.kind = self._find_kind()
        for role in _BY_NAME[self.kind]:
            self._assign(role, self.called(role)[:1])
        if self.kind != "news":
            self._assign("question", self.called("title")[:1])
        zones = [name for name in self.unused if is_zone(name)]
        if self.kind == "markets":
            for role in ("exclusive", "end", "end_known"):
                self._assign(role, self.called(role)[:1])
            self._assign("market", self._matching("id") or self.columns["event"])
            self._find_payout()
        else:
            self._find_time()
        dated = "time", "end", "end_known", "settled"
        headings = [name for role in dated for name in self.columns[role]]
        self._assign("timezone", [] if says_utc(headings) else zones[:1])
        self.columns["ignore"] += [name for name in zones if name in self.unused]
        if self.kind == "prices":
            self._find_prices()
            self._find_outcome()

    def _assign(self, role: str, names: list[str]) -> None:
        self.columns[role] = self.columns[role] or names

    def _matching(self, pattern: str) -> list[str]:
        return [name for name in self.unused if re.fullmatch(pattern, key(name))]

    def _sample(self, name: str) -> list[str]:
        distinct = self.table.cells[name].unique()
        return list(filter(None, distinct[:: len(distinct) // 100 + 1]))

    def _dated(self) -> list[str]:
        """Returns the columns that mostly hold dates, with the best named first."""
        found = []
        for name in dict.fromkeys(self.called("time") + self.unused):
            sample = self._sample(name)
            serial = r"[34]\d{4}\b" if "date" in key(name) else "$"  # Spreadsheets count days.
            dates = [c for c in sample if cells.looks_like_time(c) or re.match(serial, c)]
            if 2 * len(dates) > len(sample) and not re.fullmatch(f"{_COUNT}|.*id", key(name)):
                found.append(name)
        return found

    def _find_kind(self) -> str:
        has = {role for role in NAMES if self.columns[role] or self.called(role)}
        if {"history", "question"} <= set(self.unused):
            raise self.table.fault("These are finished records. Use `swm check`, not a corpus.")
        is_news = self._matching("headline" if "price" in has else "headline|pub(lished.*|date)")
        if self.columns["price"] or self.columns["title"] or ("title" in has and is_news):
            return "prices" if self.columns["price"] else "news"
        ids = self.columns["market"] + self.called("market") + self._matching("id|event(id|ticker)")
        has_facts = has & {*_FACTS} or self._payouts(self._matching("outcome"))
        if ids and not has & {"time", "price"} and has_facts:
            ends = self._matching(_DEADLINE) + self.called("end")
            if all(name in ends for name in self._dated()):
                return "markets"
        if ids and has & {"question", "title"} and "time" not in has:
            dates = [name for name in self._dated() if name not in self._matching(_DEADLINE)]
            is_list = self.table.cells[ids[0]].is_unique
            if has & {"question", "event"} if is_list and dates else not dates:
                # Several prices of one market are a series, whatever their dates are called.
                return "markets" if is_list or "price" not in has or not self._dated() else "prices"
            if is_list:
                raise self.table.fault(
                    f"If this lists markets, name {listed(dates)} with --ignore-column. If it "
                    "holds prices, give --column, and if news, --title-column."
                )
        if "title" not in has or has & {"price", "question"} or self._matching(_QUOTE):
            return "prices"
        if "market" in has:
            raise self.table.fault("If this is news, give --title-column. If not, give --column.")
        return "news"

    def _payouts(self, names: list[str]) -> list[str]:
        """Returns the columns that hold some result, and not only prose or the names of winners."""
        return [name for name in names if any(map(cells.is_payout, self._sample(name)))]

    def _find_payout(self) -> None:
        named, outcomes = self.called("payout"), self._payouts(self._matching("outcome"))
        # A list of questions is worth having without its results, but a table of facts may not be.
        named = self._payouts(named) or ([] if self.columns["question"] else named)
        is_dated = self.columns["settled"] or self.called("settled")
        if not self.columns["payout"] and (
            len(named) > 1 or (outcomes and not named and not is_dated)
        ):
            raise self.table.fault(
                f"{listed(named or outcomes)} may say how each market resolved. Name the column "
                "that does with --payout-column, or leave one out with --ignore-column."
            )
        self._assign("payout", named or outcomes)
        # With no result, a column such as resolution_date is only a plan.
        if self.columns["payout"] or not self.columns["question"]:
            self._assign("settled", self.called("settled")[:1])

    def _find_time(self) -> None:
        named, dated = self.called("time"), self._dated()
        clocks = [n for n in named if any(re.fullmatch(_CLOCK, c) for c in self._sample(n))]
        # A column that is named as a date comes first even if it holds none, so its fault shows.
        # But one of mere words or small numbers, such as weekdays, is no rival for real dates.
        odd = [
            n for n in named if not all(re.fullmatch(r"\D*|\d{1,3}", c) for c in self._sample(n))
        ]
        days = [n for n in named if n in dated] + [n for n in odd if n not in clocks]
        found = self.columns["time"] or days + dated or [n for n in named if n not in clocks]
        if not found:
            raise self.table.fault(f"Name the dates with --time-column. {self.table.listing}")
        first, others = found[0], [] if self.columns["time"] else dated
        if others == [first] and (first in self._matching(_DEADLINE) or re.search(_END, first)):
            raise self.table.fault(
                "These are the only dates, but they are named as an end or a resolution. If they "
                "say when each row became known, name them with --time-column.",
                column=first,
            )
        harmless = [first, *(self._matching(_DEADLINE) if first in named else [])]
        if rivals := [n for n in others if n not in harmless and not self._repeats(first, n)]:
            raise self.table.fault(
                f"The columns {listed([first, *rivals])} hold different dates. Name the one that "
                "says when each row became known, with --time-column."
            )
        no_offsets = (re.sub(r"[+-]\d\d:\d\d$", "", cell) for cell in self._sample(first))
        has_clock = any(re.search(r"[1-9]\d?:|:\d?[1-9]", cell) for cell in no_offsets)
        given = self.columns["time"][1:] or ([] if has_clock else clocks[:1])
        self.columns["time"] = [first, *given]
        hours = [] if has_clock or given else self._matching(rf"(?!{_DEADLINE})\D*(time|hour)")
        for name in (name for name in hours if name not in dated and self._sample(name)):
            remedy = "Write it as 16:00 and name it in a second --time-column, or --ignore-column."
            raise self.table.fault(f"This may be the time of day. {remedy}", column=name)
        self.columns["ignore"] += [name for name in self.unused if name in dated + named]

    def _repeats(self, first: str, second: str) -> bool:
        """Returns whether the second column gives the first's times again, or their local days."""
        rows = self.table.cells[[first, second]].to_numpy()[:: len(self.table.cells) // 200 + 1]
        for order in cells.ORDERS:
            with suppress(SwmError):
                pairs = [[cells.read_time(c, [order]) for c in row] for row in rows if row[1]]
                gaps = [cells.seconds(a) - cells.seconds(b) for a, b in pairs]
                is_day = any(isinstance(a, datetime) and type(b) is date for a, b in pairs)
                if all(-14 * HOUR <= gap < 36 * HOUR if is_day else abs(gap) < 60 for gap in gaps):
                    return True
        return False

    def _find_prices(self) -> None:
        """If no column is named as the price, each column of numbers is one of the `outcomes`."""
        named, others = self.called("price"), self._matching(rf"{_COUNT}|index|id|unnamed\d+")
        others += [name for name in self.unused if re.search(r"(?i:[ _]id)$|[a-z]I[dD]$", name)]
        numbers = [n for n in self.unused if any(map(cells.NUMBER.fullmatch, self._sample(n)))]
        self.outcomes: list[str] = [] if named else [name for name in numbers if name not in others]
        if self.columns["price"]:
            return
        remedy = "Name the prices with --column, or the headlines with --title-column."
        if not named and (not self.outcomes or self.table.nested):
            raise self.table.fault(f"{remedy} {self.table.listing}")
        differ = any(not self.table.cells[n].equals(self.table.cells[named[0]]) for n in named)
        # Several numbers beside a market's id are measures of that market, and not its outcomes.
        has_measures = len(self.outcomes) > 1 and self.columns["market"]
        if differ or has_measures or {*self.outcomes} & {*self._matching(_QUOTE)}:
            choices = listed(named or self.outcomes)
            raise self.table.fault(f"The price may be any of {choices}. Name it with --column.")
        if self.options.unit != "odds" and any(map(self._is_large, self.outcomes)):
            raise self.table.fault(
                f"Not all of the numbers are prices. {remedy} {self.table.listing}"
            )
        self.columns["price"] = named[:1] or self.outcomes

    def _is_large(self, name: str) -> bool:
        """Returns whether most of a column's numbers are too large even for percentages."""
        numbers = [cells.read_number(c) for c in self._sample(name) if cells.NUMBER.fullmatch(c)]
        return 2 * sum(number > 100 for number in numbers) > len(numbers)

    def _find_outcome(self) -> None:
        """Looks for whatever else tells one series from another, such as a candidate or a side."""
        values = {n: {*map(str.casefold, self.table.cells[n].unique())} - {""} for n in self.unused}
        # The side that a trader took does not change what the price is for.
        is_yes = all("yes" in name.casefold() for name in self.columns["price"])
        harmless = {"yes", "no", "buy", "sell"} if is_yes else {"yes", "buy", "sell"}
        self.columns["ignore"] += [name for name in values if values[name] <= harmless]
        sides = [name for name in self.unused if values[name] in ({"yes", "no"}, {"no"})]
        named = [n for n in self.called("outcome") if not (n in sides and self._varies(n))]
        has_markets = self.columns["market"] + self.columns["question"]
        maybe = self._matching(_MAYBE_OUTCOME)
        is_asked = "{}" in (self.options.question or "") and not has_markets
        named = [name for name in named if is_asked or name not in maybe][:1]
        unsure = not self.columns["outcome"] and [*map(key, named)] == ["outcome"]
        if unsure and (has_markets or named[0] in sides) and not self._varies(named[0]):
            raise self.table.fault(
                f"Each market has one {named[0]!r}, so this may be how it resolved. Name it with "
                "--ignore-column if so. If the price is for it, give --side-column for Yes and No, "
                "or else --outcome-column."
            )
        self._assign("outcome", named)
        sides = [n for n in sides if self._varies(n) or n not in self._matching(_RESULT)]
        self._assign("side", [name for name in self._matching("outcome") if name in sides])
        ids = self.called("market") + maybe + list(filter(self._recurs, self.unused))
        if labels := [n for n in self.unused if n in sides or (n in ids and self._varies(n))]:
            raise self.table.fault(
                f"The rows may hold several series, told apart by {listed(labels)}. Name each with "
                "--market-column or --outcome-column, with --side-column if it says whether the "
                "price is for Yes or No, or with --ignore-column if it does not matter."
            )

    def _recurs(self, name: str) -> bool:
        """Returns whether a column repeats its values, as a series' id or name would."""
        column = self.table.cells[name].loc[lambda column: column != ""]
        is_measure = name in self.outcomes or column.str.match(r"\W*0?[.,]\d|[\d.,]+ ?%$").any()
        if is_measure or re.fullmatch(f"{_COUNT}|{_QUOTE}|note|comment|remark", key(name)):
            return False
        return column.duplicated().mean() >= 0.25

    def _varies(self, name: str) -> bool:
        """Returns whether a column has more than one value within any one series."""
        rows = self.frame(SERIES).assign(value=self.table.cells[name]).query("value != ''")
        return bool(rows.drop_duplicates().duplicated(SERIES).any())
