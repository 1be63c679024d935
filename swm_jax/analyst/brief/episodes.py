"""Tells the large moves of one event on one day as one story, under one cause."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from swm_jax.analyst.brief.markets import DayMove, Status, Story
from swm_jax.analyst.brief.moves import Move, past_moves
from swm_jax.corpus.snapshot import Snapshot


@dataclass(frozen=True)
class Mover:
    market_id: str
    question: str
    price: float
    change: float


@dataclass(frozen=True)
class Episode:
    event_id: str
    day: date
    movers: list[Mover]  # The one that led comes first, and then the larger moves.
    market_id: str  # The status and the news are those of this market's move.
    status: Status
    news: list[Story]

    @classmethod
    def of(cls, moves: Sequence[Move], judged: Mapping[Move, DayMove]) -> "Episode":
        """A rise may be due to a rival's bad news, so any move's cause can stand for all."""
        some = [move for move in moves if move in judged]
        told = next((move for move in some if judged[move].status == "explained"), some[0])
        movers = [
            Mover(x.state.market_id, x.state.question, x.state.last.p, x.change or 0) for x in moves
        ]
        state, why = told.state, judged[told]
        return cls(state.event_id, told.day, movers, state.market_id, why.status, why.news)


def moves_together(snapshot: Snapshot, listed: Sequence[Move], start: float) -> list[list[Move]]:
    """Returns an event's moves for each day after `start` on which a listed market's was large.

    Markets that are not listed count too, or a fall could be told without the rise behind it.
    """
    ids = {move.state.market_id for move in listed}
    found: defaultdict[tuple[date, str], list[Move]] = defaultdict(list)
    for event_id in {move.state.event_id for move in listed}:
        for state in snapshot.open_in(event_id):
            for move in past_moves(snapshot, snapshot.markets[state.market_id], start):
                found[move.day, event_id].append(move)

    def in_order(moves: list[Move]) -> list[Move]:
        moves = sorted(moves, key=lambda x: -abs(x.change or 0))
        rivals = (x for x in moves if snapshot.markets[x.state.market_id].exclusive)
        lead = next((x for x in rivals if (x.change or 0) > 0), moves[0])
        return sorted(moves, key=lambda x: x is not lead)

    return [
        in_order(found[key])
        for key in sorted(found)
        if any(move.is_large and move.state.market_id in ids for move in found[key])
    ]
