"""Scores what a brief says, with zero-shot. What it has read is cached, so a stopped run continues.

python benchmarks/score_brief.py explanations test.jsonl
python benchmarks/score_brief.py mornings corpus.db --start 2026-01-05 --ledger ledger.jsonl
"""

from collections import Counter
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from swm_jax import NewsPolicy, SocialWorldModel, brief, evaluate, read_transitions
from swm_jax.analyst.brief.result import MOST_LIKELY, record_table
from swm_jax.analyst.explanations import explain
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import open_corpus
from swm_jax.interfaces.cli.options import CalibrationFile, day_option
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.sampling import draw
from swm_jax.models.dynamics.features import is_central
from swm_jax.support.progress import tracked
from swm_jax.support.tables import Table
from swm_jax.support.times import DAY, HOUR, midnight
from zero_shot.days import is_large

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, help=__doc__
)


@app.command()
def explanations(records: list[Path]) -> None:
    """Counts the large moves that are explained, by the teacher's best score."""
    swm, counts = SocialWorldModel.load(), Counter[tuple[str, bool]]()
    days = [day for file in records for day in read_transitions(file) if is_large(day)]
    forecasts = swm.forecast_alone((day.query for day in days), NewsPolicy())
    for day, forecast in zip(days, forecasts, strict=True):
        best = max(day.scores or [0])
        group = "0.5 or more" if best >= 0.5 else "Under 0.5" if best else "0"
        explained = explain(day, forecast).explained
        counts.update((name, explained) for name in (group, "Any"))
    rows = [
        {"The teacher's best score": name, "Large moves": n, "Explained": counts[name, True] / n}
        for name in ("0.5 or more", "Under 0.5", "0", "Any")
        if (n := counts[name, False] + counts[name, True])
    ]
    print(Table("", rows, formats={"Explained": ".1%"}).to_markdown())


@app.command()
def mornings(
    corpus: Path,
    start: Annotated[date, day_option("The first morning.")],
    ledger: Annotated[Path, typer.Option(help="The ledger to write.")],
    days: int = 30,
    markets: int = 30,
    calibration: CalibrationFile = None,
) -> None:
    """Replays briefs at 07:00 UTC, for a seeded sample of the markets that were then undecided."""
    swm, rows = SocialWorldModel.load(calibration=calibration), []
    with open_corpus(corpus) as opened, TemporaryDirectory() as scratch:
        first = Snapshot.on(opened, start)
        live = [x for x in first.markets if (s := first.state(x)) and is_central(s.last.p)]
        (watchlist := Path(scratch, "list")).write_text("\n".join(sorted(live, key=draw)[:markets]))
        for day in tracked("Replaying", range(days)):
            now = midnight(start) + day * DAY + 7 * HOUR
            for x in brief(opened, watchlist, swm, now=now, ledger=ledger).markets:
                later = [p for t, p in opened.prices(x.market_id) if now < t < now + DAY]
                if later and x.may_move is not None and len(x.history) > 1:
                    usual = np.abs(np.diff(x.history)).mean()
                    rows.append((day, abs(later[-1] - x.latest_price), x.may_move, usual))
    print(record_table(evaluate(ledger, corpus=corpus)).to_markdown())
    print(_rankings(pd.DataFrame(rows, columns=["day", "move", "The brief", "Volatility"])))


def _rankings(frame: pd.DataFrame) -> str:
    """The intervals are over mornings."""
    total, rows = frame.groupby("day")["move"].sum().to_numpy(), []
    bootstrap = Bootstrap(total, list(map(str, range(len(total)))))
    held = {}
    for name in frame.columns[2:]:
        top = frame.sort_values(name, ascending=False).groupby("day").head(MOST_LIKELY)
        held[name] = top.groupby("day")["move"].sum().to_numpy()
    held["The difference"] = np.subtract(*held.values())
    for name, moves in held.items():
        rows.append({"Ranking": name, "Share": bootstrap.ratio(moves, total)})
    title = f"The share of the next day's movement that the first {MOST_LIKELY} markets made"
    return Table(title, rows).to_markdown()


if __name__ == "__main__":
    run(app)
