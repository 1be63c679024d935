"""The subcommand that finds markets in a corpus."""

import logging
import textwrap
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from swm_jax.interfaces.cli.data import CorpusFile
from swm_jax.interfaces.cli.options import AsJson, day_option, print_json
from swm_jax.support.tables import number
from swm_jax.support.text import plain
from swm_jax.support.times import day_of

if TYPE_CHECKING:
    from swm_jax.method.types import State

log = logging.getLogger(__name__)

MAX_SHOWN, WIDTH = 20, 100
LONGEST_ID = 30  # A longer id gets a line of its own, so that it can be copied whole.


def markets(
    corpus: CorpusFile,
    words: Annotated[
        list[str] | None, Argument(help="Words from a question, an id, or a page's address.")
    ] = None,
    date: Annotated[
        date | None, day_option("List the markets of this day, and not the latest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List open markets with their ids, prices and changes. The best matches come first.

    Example: swm markets fed chair --corpus corpus.db
    """
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.corpus.search import Likeness
    from swm_jax.corpus.snapshot import Snapshot

    with open_markets(corpus=corpus) as known:
        found, snapshot = known.matching(" ".join(words or ())), Snapshot.on(known.corpus, date)
        rows = [_row(state) for state in map(snapshot.state, found) if state]
    rows.sort(key=lambda x: (found[x["market_id"]], -abs(x["week_change"] or x["day_change"] or 0)))
    if Likeness.SOME_WORDS in found.values():
        log.warning("No question has all of these words. The nearest have only some of them.")
    if as_json:
        print_json(rows)
        return
    if rows:
        print(f"Open markets on {max(row['day'] for row in rows)}: {len(rows):,}.\n")
        _print_rows(rows[:MAX_SHOWN])
    else:
        print("No open market matches." if words else "No market is open.")
    if more := len(rows[MAX_SHOWN:]):
        print(f"Not shown: {more:,} more. Add words, or give --json for all.")
    if others := len(found) - len(rows):
        print(f"Not open on that day: {others:,}. Give --date DAY to see another day's markets.")


def _row(state: "State") -> dict[str, Any]:
    def change(days: int) -> float | None:
        earlier = state.history[-1 - days : -days]
        return round(state.last.p - earlier[0].p, 9) if earlier else None

    return {
        "market_id": state.market_id,
        "event_id": state.event_id,
        "question": state.question,
        "price": state.last.p,
        "day": day_of(state.last.t),
        "day_change": change(1),
        "week_change": change(7),
    }


def _print_rows(rows: list[dict[str, Any]]) -> None:
    """A question is wrapped and never cut, since its last words often tell it from the next."""
    lines = [("Id", "Price", "1 day", "7 days", "Question")]
    for x in rows:
        day, week = (number(x[key], "+z.3f") for key in ("day_change", "week_change"))
        lines.append((plain(x["market_id"]), number(x["price"]), day, week, plain(x["question"])))
    id_width = max(len(key) for key, *_ in lines if len(key) <= LONGEST_ID)
    for key, price, day, week, question in lines:
        if len(key) > id_width:
            print(key)
            key = ""
        start = f"{key:{id_width}}  {price}  {day:>6}  {week:>6}  "
        print(
            textwrap.fill(question, WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
        )
    print()
