import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from swm_jax.corpus.store import Market, open_corpus
from swm_jax.support.errors import SwmError
from tests.corpora import daily, fill, markets_in, news, news_in, prices_in
from tests.helpers import DAY, ROOT, T0

ITEMS = [news("Bridges opened", T0), news("Owl seen", "2026-01-01")]


def digest(path):
    with open_corpus(path) as corpus:
        return corpus.sha256()


def test_writes_repeat_harmlessly_in_any_order(corpus, tmp_path):
    fill(corpus, daily([0.4, 0.5]), ITEMS, rules="Rules", categories=("a",))
    before = digest(corpus)
    fill(corpus, daily([0.4]), ITEMS[::-1])
    other = fill(
        tmp_path / "b.db", daily([0.4, 0.5]), ITEMS[::-1], rules="Rules", categories=("a",)
    )
    assert digest(corpus) == before == digest(other)
    assert digest(fill(corpus, daily([0.41]))) != before


def test_news_keeps_its_precision_and_is_searchable(corpus):
    with closing(sqlite3.connect(fill(corpus, items=ITEMS * 2))) as db:
        times = db.execute("SELECT precision, known_at FROM news").fetchall()
        found = db.execute("SELECT title FROM news_text('bridge AND open')").fetchall()
    assert times == [("second", T0), ("day", T0 + 36 * 3600)]
    assert found == [("Bridges opened",)]


def test_a_failed_transaction_leaves_nothing(corpus):
    with pytest.raises(SwmError), open_corpus(corpus, create=True) as opened, opened.transaction():
        opened.add_market(Market("m", "e", "Q?"))
        opened.add_prices("m", daily([0.4]))
        opened.add_news([ITEMS[0], news("Undated", "")])
    assert (markets_in(corpus), prices_in(corpus), news_in(corpus)) == ({}, {}, [])


def test_a_newer_version_and_other_files_are_refused_untouched(corpus, tmp_path):
    other, text = tmp_path / "other.db", tmp_path / "notes.txt"
    text.write_text("Not a database. " * 20)
    for path, statement in [
        (fill(corpus), "PRAGMA user_version = 99"),
        (other, "CREATE TABLE t(a)"),
    ]:
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    for path, message in [(corpus, "version"), (other, "other database"), (text, "not a database")]:
        before = path.read_bytes()
        with pytest.raises(SwmError, match=message):
            fill(path, items=ITEMS)
        assert path.read_bytes() == before


def test_a_payout_counts_only_from_when_it_was_settled(corpus):
    fill(corpus, daily([0.4]), closed_at=T0, payout=0, settled_at=T0 + DAY)
    fill(corpus, daily([0.4]))
    fill(corpus, daily([0.4]), market="undated", payout=1)
    markets = markets_in(corpus)
    assert [markets["m1"].paid(T0 + hours * 3600) for hours in (23, 24)] == [None, 0]
    assert markets["undated"].paid() is None


def test_a_price_with_only_a_date_is_known_at_its_days_end_or_once_we_have_it(corpus, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + DAY + 3600)
    with open_corpus(fill(corpus, daily([0.4]))) as opened:
        opened.add_prices("m1", daily([0.4, 0.8]), {T0: T0 + DAY - 1, T0 + DAY: T0 + 2 * DAY - 1})
        assert [len(opened.prices("m1", T0 + hours * 3600)) for hours in (7, 24, 25)] == [0, 1, 2]


def test_a_large_write_holds_up_no_reader(corpus):
    with open_corpus(fill(corpus, daily([0.4]))) as writer, writer.transaction():
        writer.add_news(news(f"Story {i}", T0, "word " * 2000) for i in range(400))
        with closing(sqlite3.connect(corpus, timeout=0)) as reader:
            assert reader.execute("SELECT count(*) FROM news").fetchone() == (0,)


KILLED = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("UPDATE prices SET p = 0.9")
db.executemany("INSERT INTO fetches VALUES (?, 0, ?)", ((i, "x" * 9999) for i in range(400)))
os._exit(1)
"""


def test_readers_undo_a_killed_writers_work(corpus, monkeypatch):
    def kill_a_writer():
        subprocess.run([sys.executable, "-c", KILLED, corpus], cwd=ROOT)
        assert corpus.with_name(f"{corpus.name}-journal").exists()

    fill(corpus, daily([0.4]))
    kill_a_writer()
    with open_corpus(corpus, read_only=True) as running:
        assert running.prices("m1") == [(T0, 0.4)]
        kill_a_writer()
        assert running.prices("m1") == [(T0, 0.4)]

    kill_a_writer()
    connect = sqlite3.connect  # A file's mode does not bind the root user.
    monkeypatch.setattr(sqlite3, "connect", lambda x, **y: connect(x.replace("=rw", "=ro"), **y))
    with pytest.raises(SwmError, match="-journal is needed"), open_corpus(corpus, read_only=True):
        pass
