"""The brief, and its forms as JSON, a frame, a table of comma-separated values and a page."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from swm_jax.analyst.brief.episodes import Episode
from swm_jax.analyst.brief.holdings import PositionBrief, positions_table, total
from swm_jax.analyst.brief.markets import Ahead, DayMove, MarketBrief
from swm_jax.evaluation.track_record import KINDS
from swm_jax.method.intervals import Estimate
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path, atomic, check_output, text_kind
from swm_jax.support.frames import as_frame
from swm_jax.support.tables import Table
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, bare_day, day_of, iso_time, parse_published

if TYPE_CHECKING:
    import pandas as pd

STYLES = Path(__file__).with_name("brief.css")  # The served page shares these.
MOST_LIKELY = 5  # The ranking of what may move shows this many markets.
CAVEAT = (
    "A headline's weight is the chance that a model gives it of being the cause, and is no proof. "
    "Models also miss causes, so "
    "read the news yourself before you trust that a move is unexplained."
)
VERDICTS = {
    "explained": "Likely news:",
    "unexplained": "The model found no cause in our news.",
    "no news": "We had no news on this market, so we cannot say why.",
    "quiet": "It hardly moved.",
    "unknown": "It has no earlier price, or no model could weigh its news.",
}
LARGE = {
    "unexplained": "Large moves that no news explains",
    "explained": "Large moves with likely news",
    "no news": "Large moves with no news to go by",
    "unknown": "Large moves that the models could not judge",
}
HELD, SINCE, OTHERS = "Your markets", "Large moves since the last close", "Other markets"
_COLUMNS = ("market_id", "event_id", "question", "price", "latest_price", "change", "unusual")
_MORE_COLUMNS = ("large", "status", "lower", "upper", "may_move")
_OUTPUTS = {
    ".html": text_kind("a brief", r"\s*<!doctype html>.*<title>Market brief"),
    ".csv": text_kind("a brief", "market_id,event_id,question,price,"),
}


@dataclass(frozen=True)
class Absent:
    market_id: str
    question: str
    why: str


@dataclass(frozen=True)
class Brief:
    now: float
    replayed: bool
    level: float
    prices_at: float | None  # The time of the newest price, and below, of the newest news.
    news_at: float | None
    warnings: list[str]  # These say which data is old, and which sources failed.
    markets: list[MarketBrief]  # Held markets come first, and then the larger moves.
    absent: list[Absent]
    record: dict[str, Any] | None
    notes: list[str]
    since: date | None = None  # The moves after this day's close make up the episodes.
    episodes: list[Episode] | None = None
    positions: list[PositionBrief] | None = None
    gain: float | None = None  # What the moves made on all positions whose gain is known.

    @property
    def held(self) -> set[str]:
        return {position.market_id for position in self.positions or ()}

    @property
    def stories(self) -> dict[str, list[Episode]]:
        """Puts the episodes under headings, with those that moved a held market first."""
        episodes, held = self.episodes or [], self.held
        own = [x for x in episodes if any(mover.market_id in held for mover in x.movers)]
        others = [x for x in episodes if x not in own]
        found = {
            "Large days of your markets": own,
            "Other large days" if own else "Large days": others,
        }
        return {title: some for title, some in found.items() if some}

    @property
    def tables(self) -> list[Table]:
        """Returns the tables that lead the brief, of any positions and of any net moves."""
        tables, span = [], f"since {self.since}" if self.since else "on the last day"
        if self.positions:
            tables.append(positions_table(self.positions, f"Your positions {span}"))
        rows = [
            {"Market": x.question, "From": x.period.before_price, "To": x.latest_price}
            | {"Change": x.period.change, "Large days": len(x.period.large_days)}
            | {"In a week": x.week and span_of(x.week)}
            for x in self.markets
            if x.period
        ]
        notes = [
            f"{x.question} It counts from {x.period.first_day}."
            for x in self.markets
            if x.period and x.period.first_day != self.since
        ]
        if rows:
            title = f"Net moves {span}, with {100 * self.level:g}% ranges"
            notes += self.due_note
            tables.append(Table(title, rows, notes, {"Change": "+z.3f"}))
        return tables

    @property
    def due_note(self) -> list[str]:
        is_due = any(x.week and x.week.due for x in self.markets)
        return ["A * marks a range as due."] * is_due

    @property
    def sections(self) -> dict[str, list[MarketBrief]]:
        """Puts each market under one heading. A heading with no market is left out."""
        titles, held = (HELD, *LARGE.values(), SINCE, OTHERS), self.held
        sections: dict[str, list[MarketBrief]] = {title: [] for title in titles}
        for market in self.markets:
            title = (
                LARGE[market.status] if market.large else SINCE if market.large_since else OTHERS
            )
            sections[HELD if market.market_id in held else title].append(market)
        return {title: markets for title, markets in sections.items() if markets}

    @property
    def may_move(self) -> list[MarketBrief]:
        """The markets whose next change is expected to be the largest, up or down."""
        return sorted((x for x in self.markets if x.may_move), key=lambda x: -(x.may_move or 0))

    def when(self, market: MarketBrief) -> str:
        """Dates a move that is not simply the last day's."""
        is_usual = market.change_days <= 1 and self.now - market.price_at < 1.25 * DAY
        span = f" over {market.change_days} days" if market.change_days > 1 else ""
        return "" if is_usual else f"As of {day_of(market.price_at)}{span and ','}{span}."

    @property
    def title(self) -> str:
        return f"Market brief for {moment(self.now)}{', replayed' * self.replayed}"

    @property
    def freshness(self) -> str:
        times = {"price": self.prices_at, "news": self.news_at}
        return " ".join(
            f"The newest {name} is from {moment(t)}, {_age(self.now - t)} earlier."
            for name, t in times.items()
            if t
        )

    @property
    def verdict(self) -> str:
        if self.record is None:
            return (
                "There is no track record yet. `swm brief --ledger FILE` keeps one, which "
                "`swm serve --ledger FILE` also shows."
            )
        others = self.record.get("other_models")
        left_out = f" It leaves out the ledger's {others:,} rows by other models." if others else ""
        return self.record["verdict"] + left_out

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "record": self.record,
            "may_move": [x.market_id for x in self.may_move],
        }

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each market, with its likeliest headline and any gain on it."""
        rows = {market.market_id: _row(market) for market in self.markets}
        for x in self.positions or ():
            own = [other for other in self.positions or () if other.market_id == x.market_id]
            # A held market that has ended has no forecast, but the gains must still add up.
            row = rows.setdefault(x.market_id, {"market_id": x.market_id, "question": x.question})
            row |= {key: total(own, key) for key in ("gain", "worth", "gain_on_cost")}
            row |= {"note": x.note}
        return as_frame(rows.values(), _COLUMNS, self.notes)

    def to_html(self, whole: bool = True) -> str:
        """Unless it is `whole`, this is only the body, in which each market links to its view."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: plain(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        helpers = {"sketch": _sketch, "published": published, "record_table": record_table}
        return environment.get_template("brief.html.jinja").render(
            helpers
            | {
                "verdict_on": verdict_on,
                "caveat": CAVEAT,
                "others": OTHERS,
                "day_of": day_of,
                "most_likely": MOST_LIKELY,
            },
            brief=self,
            styles=STYLES.read_text(encoding="utf-8") if whole else None,
        )

    def save(self, out: Location) -> None:
        """Writes a page that needs no other file, or a CSV file, as the name's ending says."""
        check_brief(path := as_path(out))
        is_page = path.suffix.lower() == ".html"
        text = self.to_html() if is_page else Table("", self.to_frame()).to_csv()
        with atomic(path) as temporary:
            temporary.write_bytes(text.encode(errors="replace"))


def check_brief(out: Path) -> None:
    if out.suffix.lower() not in _OUTPUTS:
        raise SwmError("Give the brief a name that ends in .html or .csv.", file=out)
    check_output(out, _OUTPUTS[out.suffix.lower()])


def span_of(ahead: Ahead) -> str:
    """Writes a range for a table, which has no room for the day that a market is due."""
    return f"{ahead.lower:.3f} to {ahead.upper:.3f}{'*' * bool(ahead.due)}"


def verdict_on(market: MarketBrief | Episode) -> str:
    """Returns the words that lead into a market's headlines."""
    is_unsure = market.news and market.status != "explained"
    return VERDICTS[market.status] + (" The nearest:" if is_unsure else "")


def record_table(record: dict[str, Any]) -> Table:
    ranges = {"coverage": "Ranges held", "interval_gain": "Gain over the plain band"}
    keys = {"method": "Method", "ranges": "Ranges", "level": "Level"}
    models = _model_names(record["parts"])
    varied = [key for key in keys if len({part[key] for part in record["parts"]}) > 1]
    rows = [
        {"Rows": part["kind"]}
        | ({"Model": models[part["model_id"]]} if models else {})
        | {keys[key]: part[key] for key in varied}
        | {"Days ahead": part["horizon"], "n": part["n"], "MASE": Estimate.of(part, "mase")}
        | {t: Estimate.of(x, key) for key, t in ranges.items() if (x := part["uncertainty"])}
        for part in record["parts"]
    ]
    kinds = dict.fromkeys(part["kind"] for part in record["parts"])
    notes = ["MASE is the error relative to that of predicting no change, so below 1 is a gain."]
    if any(part["uncertainty"] for part in record["parts"]):
        notes.append("The plain band is a simple range, from the price and its recent moves alone.")
    notes += [f"{kind.capitalize()}: {KINDS[kind].lower()}." for kind in kinds]
    if waiting := record["unscored"] - record["never_priced"]:
        notes.append(f"{waiting:,} rows are waiting for their outcome.")
    if lost := record["never_priced"]:
        notes.append(f"{lost:,} rows have none, as the market closed or had no price that day.")
    return Table(
        "The track record, with 95% intervals", rows, notes, dict.fromkeys(ranges.values(), "z.0%")
    )


def _model_names(parts: list[dict[str, Any]]) -> dict[str, str]:
    """Tells the parts' models apart, by their ids. It is empty if that needs no column."""
    names = {x["model_id"]: x["model"] + ", earlier" * x.get("earlier", False) for x in parts}
    if len(names) == 1 and not parts[0].get("earlier"):
        return {}
    alike = Counter(names.values())
    return {key: name + f" ({key})" * (alike[name] > 1) for key, name in names.items()}


def moment(t: float) -> str:
    return f"{day_of(t)} {iso_time(t)[11:16]} UTC"


def published(text: str | None) -> str:
    return "" if not text else str(bare_day(text) or moment(parse_published(text)))


def _age(seconds: float) -> str:
    hours = round(seconds / 3600)
    return (
        f"{hours / 24:.0f} days"
        if hours >= 48
        else f"{hours} hours"
        if hours > 1
        else "an hour or less"
    )


def _row(market: MarketBrief) -> dict[str, Any]:
    row = {key: getattr(market, key) for key in _COLUMNS + _MORE_COLUMNS}
    row["expected_price"] = market.tomorrow and market.tomorrow.expected_price
    row |= {f"week_{end}": getattr(market.week, end, None) for end in ("lower", "upper")}
    story = market.news[0] if market.news and market.status == "explained" else None
    names = {"headline": "title", "source": "source", "published_at": "published_at", "url": "url"}
    row |= {column: getattr(story, key, None) for column, key in names.items()}
    row["due"] = market.week and market.week.due
    if period := market.period:
        days = (f"{x.day} {x.change:+.3f} ({_cause(x)})" for x in period.large_days)
        row |= {"first_day": period.first_day, "before_price": period.before_price}
        row |= {"net_change": period.change, "large_days": " | ".join(days)}
    return row


def _cause(move: DayMove) -> str:
    return move.news[0].title if move.news and move.status == "explained" else move.status


def _sketch(market: MarketBrief) -> dict[str, str]:
    """Returns the points of a small chart, 240 by 64: the prices, and the fan of their range."""
    today = day_of(market.price_at)
    past = list(enumerate(market.history, start=1 - len(market.history)))
    ahead = [((x.day - today).days, x) for x in (market.tomorrow, market.week) if x]
    lower, upper = ([(day, getattr(x, end)) for day, x in ahead] for end in ("lower", "upper"))
    fan = [past[-1], *upper, *lower[::-1]]
    days, prices = np.array(past + fan).T
    # A flat market must look flat, so the chart spans at least ten points.
    middle, half = (prices.max() + prices.min()) / 2, max(np.ptp(prices) / 2, 0.05)

    def points(pairs: list[tuple[int, float]]) -> str:
        x = np.interp([day for day, _ in pairs], [-15, max(days.max(), 7)], [2, 238])
        y = np.interp([p for _, p in pairs], [middle - half, middle + half], [62, 2])
        return " ".join(map("{:.1f},{:.1f}".format, x, y))

    return {"line": points(past), "fan": points(fan)}
