"""Measures how often a real cause's market is among those that are found for its headline.

python benchmarks/score_related.py corpus.db test.jsonl

It takes each news item that the teacher scored 0.5 or more, and searches the markets that were open
at the record's last price. The peer is SQLite's BM25, over the same questions.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import typer

from swm_jax import read_transitions
from swm_jax.analyst.across import FOUND
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import TOKENIZER, open_corpus
from swm_jax.corpus.words import keywords
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.intervals import Bootstrap
from swm_jax.models.related import Related
from swm_jax.support.progress import tracked
from swm_jax.support.tables import Table
from swm_jax.support.times import day_of

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(corpus: Path, records: list[Path]) -> None:
    causes, hits, events = defaultdict(list), defaultdict(list), []
    for day in (day for file in records for day in read_transitions(file)):
        for item, value in zip(day.news, day.scores or (), strict=False):
            if value >= 0.5:
                causes[day_of(day.history[-1].t)].append((day, item.title or item.article))
    with open_corpus(corpus) as opened:
        for when in tracked("Searching", causes):
            markets = list(Snapshot.on(opened, when).markets.values())
            questions = [market.question for market in markets]
            related = Related(questions)
            for day, text in causes[when]:
                events.append(day.event_id)
                for name, order in (
                    ("Ours", related.ranked([text])),
                    ("BM25", bm25(questions, text)),
                ):
                    ids = [markets[i].market_id for i in order]
                    for count in (10, FOUND):
                        hits[f"{name}, the first {count}"].append(day.market_id in ids[:count])
    bootstrap, ones = Bootstrap(np.zeros(len(events)), events), np.ones(len(events))
    rows = [{"Search": k, "Share": bootstrap.ratio(np.array(x), ones)} for k, x in hits.items()]
    Table(f"Of {len(events):,} items, their market is among those found", rows).show()


def bm25(questions: Sequence[str], headline: str) -> list[int]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE markets USING fts5(question, tokenize='{TOKENIZER}')")
        db.executemany("INSERT INTO markets (rowid, question) VALUES (?, ?)", enumerate(questions))
        words = " OR ".join(f'"{word}"' for word in keywords(headline))
        return [i for (i,) in db.execute("SELECT rowid FROM markets(?) ORDER BY rank", (words,))]


if __name__ == "__main__":
    run(app)
