"""The morning brief: what moved, why, what may move next, and how far to trust that."""

import copy
import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from os import PathLike
from typing import Any

from swm_jax.analyst.brief.briefer import Briefer
from swm_jax.analyst.brief.episodes import Episode, moves_together
from swm_jax.analyst.brief.holdings import total, valued
from swm_jax.analyst.brief.markets import DayMove, MarketBrief
from swm_jax.analyst.brief.moves import Move, period_of
from swm_jax.analyst.brief.result import Absent, Brief
from swm_jax.analyst.positions import read_positions
from swm_jax.analyst.social_world_model import SocialWorldModel
from swm_jax.corpus.closes import NEAR
from swm_jax.corpus.lookup import Markets
from swm_jax.corpus.selection import UNSEARCHED
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.sources import gdelt
from swm_jax.corpus.store import Corpus, Market, open_corpus
from swm_jax.corpus.watchlist import Watched, markets_of, read_watchlist
from swm_jax.evaluation.track_record import TrackRecord, track_record
from swm_jax.inference import caveats
from swm_jax.inference.ledger import append, check_ledger, read_ledger
from swm_jax.inference.predictions import PRIOR_METHOD, Prediction
from swm_jax.method.mixture import DEFAULT_LEVEL, check_reading
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.fields import checked_day, checked_now
from swm_jax.support.files import as_path
from swm_jax.support.progress import Advance, no_progress, progress
from swm_jax.support.times import DAY, HOUR, day_of, iso_time, midnight

log = logging.getLogger(__name__)

MAX_AGE = 7 * DAY  # A watched market with an older price gets no forecast.
STALE = DAY + 6 * HOUR  # Data that is older than this has missed an update.


def brief(
    corpus: Location | Corpus,
    watchlist: Location | Iterable[str | int] | None = None,
    models: Any = None,
    *,
    now: date | str | float | None = None,
    ledger: Location | None = None,
    level: float = DEFAULT_LEVEL,
    top: int | None = None,
    since: date | str | None = None,
    positions: Any = None,
) -> Brief:
    """Reports on the markets of a watchlist, or else on all of the corpus's open markets.

    `models` is a `SocialWorldModel`, or whatever its `load` takes first. `now` replays a past
    moment, and sees nothing later. The forecasts are added to the `ledger`, whose track record the
    brief then shows. `top` keeps only so many markets, those whose moves are the most unusual.

    `watchlist` is a file, or a list of what its lines would hold. `since` adds each market's net
    move and large days after that day's close. `positions` is a file or a DataFrame of what you
    hold, and adds what the moves made or lost.
    """
    if ledger:
        check_ledger(ledger)
    with nullcontext(corpus) if isinstance(corpus, Corpus) else open_corpus(corpus) as opened:
        morning = Morning(opened, watchlist, now, top, since, positions)
        swm = models if isinstance(models, SocialWorldModel) else SocialWorldModel.load(models)
        result = morning.brief(swm, level, ledger)
    if morning.unlogged:
        log.warning("%s", morning.unlogged)
    return result


class Morning:
    """Finds the markets and their moves, which needs no model, and then makes the brief."""

    def __init__(
        self,
        corpus: Corpus,
        watchlist: Location | Iterable[str | int] | None,
        now: Any,
        top: int | None = None,
        since: date | str | None = None,
        positions: Any = None,
    ) -> None:
        present, entries = time.time(), _entries(watchlist)
        self._corpus, self._entries, self._notes = corpus, entries, list[str]()
        self.unlogged: SwmError | None = None  # Why the forecasts did not reach the ledger.
        self._is_replay, moment = now is not None, int(present) if now is None else checked_now(now)
        if now is not None and moment > present:
            if day_of(moment) > day_of(present):
                raise SwmError("This is in the future. Give a past time, or none.", field="now")
            moment = int(present)
        if now is None and 0 < (end := corpus.latest_price()) < present - MAX_AGE:
            self._is_replay, moment = True, corpus.all_known_at()
            self._notes.append(
                f"The corpus ends on {day_of(end)}, so this replays that day. `swm collect` brings "
                "it up to date."
            )
        self._snapshot = Snapshot(corpus, moment, moment - MAX_AGE)
        day = None if now is None else day_of(moment)
        held = [] if positions is None else read_positions(positions, Markets(corpus), day)
        self._held = {position.market_id for position in held}
        self._since = None if since is None else _first_day(since, day_of(moment))
        moves, self._absent = self._moves(
            watchlist if isinstance(watchlist, str | PathLike) else None
        )
        # With no first day, gains count from the close before the newest.
        newest = max((move.state.last.t for move in moves), default=midnight(day_of(moment)))
        self._start = midnight(self._since) + DAY - 1 if self._since else newest - DAY + NEAR
        self._positions = valued(self._snapshot, held, self._start)
        self._periods = {
            x.state.market_id: period_of(self._snapshot, x, self._start)
            for x in moves
            if self._since
        }
        moves.sort(
            key=lambda x: (
                not x.is_large,
                not x.is_large_since,
                -(x.unusual or 0),
                -abs(x.change or 0),
            )
        )
        if self._since:
            moves.sort(key=lambda x: -abs(self._periods[x.state.market_id].change))
        also = [x for x in moves[top:] if x.state.market_id in self._held] if top else []
        self.moves = moves[:top] + also
        if top and len(self.moves) < len(moves):
            how = "furthest" if self._since else "most unusually"
            self._notes.append(
                f"Of {len(moves):,} open markets, this has the {top} that moved {how}, and all of "
                "yours."
                if also
                else f"Of {len(moves):,} open markets, these {top} moved {how}."
            )

    def brief(
        self,
        swm: SocialWorldModel,
        level: float = DEFAULT_LEVEL,
        ledger: Location | None = None,
        interrupt: Advance = no_progress,
        dry_run: bool = False,
    ) -> Brief:
        """Adds the forecasts to any `ledger`, and gives the brief even if that fails.

        `interrupt` is called now and then, and may raise an error to stop the work.
        """
        check_reading("mean", level)
        corpus, moves, now = self._corpus, self.moves, self._snapshot.now
        swm = copy.copy(swm)
        swm.quiet, swm.fits = True, swm.fits.before(day_of(now)) if self._is_replay else swm.fits
        notes = list(swm.fits.notes)
        # The brief must describe the news that it read, whatever is collected meanwhile.
        faults = list(self._faults())
        briefer = Briefer(swm, self._snapshot, level)
        refused = {move: why for move in moves if (why := briefer.refusal(move))}
        moves = [move for move in moves if move not in refused]
        absent = [Absent(x.state.market_id, x.state.question, why) for x, why in refused.items()]
        together = moves_together(self._snapshot, moves, self._start) if self._since else []
        listed = {move.state.market_id for move in moves}
        past = [
            x
            for some in together
            for x in some
            if x is some[0] or (x.is_large and x.state.market_id in listed)
        ]
        with progress("Briefing", 2 * len(moves) + len(past)) as advance:

            def step(amount: float = 1, status: str = "") -> None:
                interrupt(amount)
                advance(amount)

            markets = briefer.briefs(moves, step)
            judged = briefer.judged(past, step) if past else {}
        # Only the result is put in the holder's order, which the ledger's rows must not give away.
        places = dict.fromkeys(
            [*(x.market_id for x in self._positions), *(x.market_id for x in markets)]
        )
        by_id = {market.market_id: self._with_period(market, judged) for market in markets}
        if ledger:
            rows = briefer.rows(moves, self._is_replay, int(time.time()))
            self.unlogged = None if dry_run else _log(ledger, rows)
            faults += [str(self.unlogged)] * bool(self.unlogged)
        unread = sum(market.tomorrow is None for market in markets)
        lost = [f"{unread} markets got no readable forecast. Run the same command again."] * bool(
            unread
        )
        notes += ["With no attributor, the news is not weighed."] * (swm.attributor is None)
        notes += caveats.of_models(swm.abouts.values())
        notes += [note for note in briefer.notes if note in (caveats.WITHHELD, caveats.DUE)]
        if swm.horizon and day_of(now) <= swm.horizon:
            notes.append(f"The models may know of anything up to {swm.horizon}.")
        prices_at = max((move.latest.t for move in moves), default=None)
        news_at = briefer.index.latest(now)
        unsearched = sum(move.state.event_id in briefer.unsearched for move in moves)
        lost += [f"{unsearched} markets get no news. {UNSEARCHED}"] * bool(unsearched)
        return Brief(
            now=now,
            replayed=self._is_replay,
            level=level,
            prices_at=prices_at,
            news_at=news_at,
            warnings=[*self._notes, *lost, *self._ages(news_at), *faults],
            markets=[by_id[market_id] for market_id in places if market_id in by_id],
            absent=self._absent + absent,
            record=self.record(swm, ledger, interrupt) if ledger else None,
            notes=list(
                dict.fromkeys(notes + [gdelt.CREDIT] * (gdelt.NAME in corpus.fetches(math.inf)))
            ),
            since=self._since,
            episodes=[Episode.of(some, judged) for some in together] if self._since else None,
            positions=self._positions or None,
            gain=total(self._positions, "gain"),
        )

    def record(
        self, swm: SocialWorldModel, ledger: Location, interrupt: Advance = no_progress
    ) -> TrackRecord:
        """Scores the rows that were known at the time, by these models or their earlier versions.

        The earlier versions' parts come last, and count towards no total and no verdict.
        """
        now, own = self._snapshot.now, swm.origin(PRIOR_METHOD, "target", None)
        try:
            rows = read_ledger(ledger, interrupt)
        except SwmError as error:
            if not error.file:
                raise
            # A served page names the file, but not where it lies.
            error.file = as_path(ledger).name
            return TrackRecord(parts=[], verdict=f"The track record cannot be read. {error}")
        is_known, is_own = rows["issued_at"] <= now, rows["model_id"] == own.model_id
        earlier = rows[is_known & ~is_own & (rows["model"] == own.model)]
        others = int((is_known & ~is_own).sum()) - len(earlier)
        rows = rows if (is_known & is_own).all() else rows[is_known & is_own]
        record = track_record(rows, self._corpus, now, interrupt)
        record["other_models"] = others
        if len(earlier):
            parts = track_record(earlier, self._corpus, now, interrupt)["parts"]
            record["parts"] += [part | {"earlier": True} for part in parts]
        return record

    def _with_period(self, market: MarketBrief, judged: dict[Move, DayMove]) -> MarketBrief:
        if not (period := self._periods.get(market.market_id)):
            return market
        own = (x for x in judged if x.is_large and x.state.market_id == market.market_id)
        return replace(market, period=replace(period, large_days=tuple(judged[x] for x in own)))

    def _moves(self, watchlist: Location | None) -> tuple[list[Move], list[Absent]]:
        snapshot, absent = self._snapshot, []
        if found := markets_of(self._corpus, self._entries):
            markets = list(dict.fromkeys(market for some in found.values() for market in some))
            why = "The corpus does not have it yet. Run `swm collect watchlist`."
            absent = [Absent(entry.name, entry.label, why) for entry in found if not found[entry]]
        else:
            markets = list(snapshot.markets.values())
        named = {some[0] for some in found.values() if len(some) == 1}
        held = (
            [x for x in self._corpus.markets() if x.market_id in self._held] if self._held else []
        )
        markets, named = list(dict.fromkeys(markets + held)), named | set(held)
        lately = min(snapshot.since, midnight(self._since) if self._since else math.inf)
        named |= {x for x in markets if lately <= (x.closed_at or 0) <= snapshot.now}
        for entry, some in found.items():
            if some and not any(x in named or x.market_id in snapshot.markets for x in some):
                absent.append(Absent(entry.name, entry.label, "None of its markets is open."))
        moves = []
        for market in markets:
            state, why_not = snapshot.state(market.market_id), self._why_absent(market)
            if state and not why_not:
                moves.append(Move.of(snapshot, state))
            elif why_not and (market in named or market.market_id in snapshot.markets):
                question = self._corpus.as_known_at(market, snapshot.now).question
                absent.append(Absent(market.market_id, question, why_not))
        if not (moves or absent):
            raise SwmError(
                f"No market has a price in the week before {iso_time(snapshot.now)}. Collect "
                "prices, or give another --now.",
                file=watchlist,
            )
        return moves, absent

    def _why_absent(self, market: Market) -> str | None:
        now, state = self._snapshot.now, self._snapshot.state(market.market_id)
        if market.has_closed(now):
            paid = "" if (payout := market.paid(now)) is None else f", and Yes paid {payout:g}"
            return f"It closed on {day_of(market.closed_at or 0)}{paid}."
        if not (known := self._corpus.prices(market.market_id, now)):
            return "It has no daily close yet."
        t, price = known[-1]
        if t not in self._snapshot.prices(market) and abs(price - 0.5) > 0.4:
            return f"It seems to be settled, at {price:g} on {day_of(t)}."
        if state:
            return None
        if not self._snapshot.prices(market):
            return f"It shows only {price:g}, as an empty order book does."
        return f"It has no recent daily close. Its last price is from {day_of(t)}."

    def _ages(self, news_at: float | None) -> Iterator[str]:
        now, moves = self._snapshot.now, self.moves
        times = ((x.state.market_id, int(x.latest.t)) for x in moves if now - x.latest.t > STALE)
        if old := [t for key, t in times if now - self._corpus.known_times(key).get(t, t) > STALE]:
            yield f"{len(old)} of the {len(moves)} prices are old, back to {day_of(min(old))}."
        if news_at is None:
            yield "The corpus has no news, so no move can be explained."
        elif now - news_at > STALE:
            yield f"The news is old. The latest item is from {iso_time(news_at)}."

    def _faults(self) -> Iterator[str]:
        faults = self._corpus.fetches(self._snapshot.now)
        labels = {entry.source: entry.label for entry in self._entries}
        for source in [*labels, gdelt.NAME] if labels else faults:
            if fault := faults.get(source):
                yield f"The last update from {labels.get(source, source)} failed. {fault}"


def _entries(watchlist: Location | Iterable[str | int] | None) -> list[Watched]:
    if watchlist is None or isinstance(watchlist, str | PathLike):
        return read_watchlist(watchlist) if watchlist else []
    with located(field="watchlist"):
        if not (isinstance(watchlist, Iterable) and (names := [str(x).strip() for x in watchlist])):
            raise SwmError("Give a file, or a list of the ids of markets or events.")
        return [Watched.of(name) for name in dict.fromkeys(names)]


def _first_day(since: date | str, today: date) -> date:
    try:
        day = checked_day(since)
    except SwmError as error:
        raise SwmError(error.message, field="since") from None
    if day >= today:
        raise SwmError(f"Give a day before the brief's own, which is {today}.", field="since")
    return day


def _log(ledger: Location, rows: list[Prediction]) -> SwmError | None:
    """Adds the rows to the ledger, or returns why it could not."""
    try:
        append(ledger, rows)
    except OSError as error:
        why = f"{error.strerror}. Check the permissions and the free space, and run this again."
    except SwmError as error:
        why = error.message
    else:
        return None
    return SwmError(f"These forecasts were not added to the ledger. {why}", file=ledger)
