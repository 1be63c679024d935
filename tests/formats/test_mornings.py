"""An analyst's corpus, ledger and ranges from each release open whole, and give what they gave."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from swm_jax import SocialWorldModel, brief, evaluate
from swm_jax.models.dynamics.plain import PlainBand
from tests.corpora import Fan
from tests.helpers import DAY, T0

ARCHIVES = sorted(Path(__file__).with_name("mornings").glob("*.tar.gz"))


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_within(old, new):
    if isinstance(old, dict):
        for key in old:
            assert_within(old[key], new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair)
    else:
        assert new == pytest.approx(old)


def test_the_ledger_has_the_same_scores_and_goes_on(monkeypatch):
    before, old = Path("ledger.jsonl").read_bytes(), json.loads(Path("record.json").read_text())
    assert old["all"]["n"] > 100
    assert_within(old, evaluate("ledger.jsonl", corpus="corpus.db"))
    for day, grows in ((117, False), (118, True)):
        monkeypatch.setattr("time.time", lambda day=day: T0 + day * DAY + 3600)
        plain = SocialWorldModel.load(Fan(), calibration=PlainBand())  # The stored rows have this.
        brief("corpus.db", models=plain, ledger="ledger.jsonl")
        after = Path("ledger.jsonl").read_bytes()
        assert (after.startswith(before), after != before) == (True, grows)


def test_the_corpus_keeps_everything_but_a_feeds_key():
    def tables():
        names = ["markets", "market_facts", "earlier_rules", "prices", "news", "watched", "fetches"]
        with closing(sqlite3.connect("corpus.db")) as db:
            return {name: pd.read_sql(f"SELECT * FROM {name}", db) for name in names}

    before = tables()
    before["fetches"]["source"] = before["fetches"]["source"].str.removesuffix("/feed/t0ken/rss")
    assert "t0ken" not in brief("corpus.db", models=Fan()).to_html()
    after = tables()
    for name, rows in before.items():
        assert len(rows)
        pd.testing.assert_frame_equal(after[name][rows.columns], rows)
    assert b"t0ken" not in Path("corpus.db").read_bytes()


def test_the_ranges_load():
    fitted = SocialWorldModel.load(Fan(), calibration="ranges.json").fits.dynamics
    assert (fitted.markets, str(fitted.last_day)) == (6, "2026-04-30")
