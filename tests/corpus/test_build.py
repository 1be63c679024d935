import hashlib
import json
import time
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from swm_jax import SwmError
from swm_jax.corpus.build import BuildSettings, build
from swm_jax.corpus.records import read_transitions
from swm_jax.corpus.store import Market, Search, Window, open_corpus
from tests.corpora import daily, fill, news
from tests.helpers import DAY, T0, read_lines

SPLITS = ("train", "valid", "test")
NOON = DAY // 2
STORIES = [news(f"Bridge report {i}", T0 + i * DAY + NOON) for i in range(60)]
PRICES = [0.3] * 30 + [0.6] * 30  # The price jumps on day 30.


@pytest.fixture
def built(swm, corpus, tmp_path):
    def run(*flags):
        run.output = swm("build", "--corpus", corpus, "--out", tmp_path / "out", *flags)
        return [row for path in sorted(tmp_path.glob("out/*.jsonl")) for row in read_lines(path)]

    return run


def days(rows):
    return sorted((row["target"]["t"] - T0) // DAY for row in rows)


def test_a_jump_and_quiet_days_far_from_it(built, corpus):
    fill(corpus, daily(PRICES), STORIES, rules="By May.", platform="town", categories=("works",))
    rows = built()
    (jump,) = (row for row in rows if row["selection"] == "jump")
    assert jump["history"] == [{"t": T0 + i * DAY, "p": 0.3} for i in range(14, 30)]
    assert (jump["target"], jump["z_score"]) == ({"t": T0 + 30 * DAY, "p": 0.6}, 30)
    assert [item["title"][-2:] for item in jump["news"]] == ["27", "28", "29"]
    assert (jump["description"], jump["categories"]) == ("By May.", ["works"])
    assert "attributions" not in jump
    assert len(rows) == 4
    assert days(built("--seed=1")) != days(rows)
    assert days(built("--quiet-days=99")) == [*range(16, 27), 30, *range(34, 60)]


def test_the_cutoff_at_the_last_price(built, corpus):
    fill(corpus, daily(PRICES), STORIES)
    (jump,) = built("--quiet-days=0", "--news-cutoff=last-price")
    assert [item["title"][-2:] for item in jump["news"]] == ["27", "28"]
    assert jump["news_cutoff"] == "last-price"


def test_every_day_is_kept_even_with_no_news(built, corpus):
    fill(corpus, daily(PRICES), STORIES[25:30])
    assert days(built("--days=every")) == list(range(16, 60))
    assert days(built("--days=every", "--start=2026-02-01", "--end=2026-02-02")) == [31, 32]
    assert days(built("--quiet-days=99")) == [26, 30]
    assert "Left out: 36 days with no matching news" in built.output


def test_a_gap_is_counted_or_bridged_on_request(built, corpus):
    fill(corpus, daily([0.1, 0.2, 0.3, None, 0.5, 0.6, 0.7]))
    assert days(built("--days=every", "--window=2")) == [2, 6]
    assert "Left out: 2 days with a gap" in built.output
    rows = built("--days=every", "--window=2", "--fill-days=1")
    assert days(rows) == [2, 4, 5, 6]
    assert rows[1]["history"][-1] == {"t": T0 + 3 * DAY, "p": 0.3, "filled": True}


def test_a_filled_price_does_not_move_the_cutoff(built, swm, corpus, tmp_path):
    fill(corpus, daily([0.1, 0.2, 0.3, None, 0.5]), STORIES)
    _, row = built("--days=every", "--window=2", "--fill-days=1", "--news-cutoff=last-price")
    assert [item["title"] for item in row["news"]] == ["Bridge report 1"]
    assert "train.jsonl, which is empty" in swm("check", *tmp_path.glob("out/*.jsonl"))


def test_splits_are_whole_days_in_order(built, swm, corpus, tmp_path):
    for market in "ab":
        fill(corpus, daily(PRICES), STORIES, market=market)
    files = [tmp_path / "out" / f"{split}.jsonl" for split in SPLITS]
    for flags, first_valid in [([], 43), (["--valid-date=2026-02-01"], 31)]:
        built("--days=every", "--split-date=2026-02-16", *flags)
        spans = [range(16, first_valid), range(first_valid, 46), range(46, 60)]
        assert [days(read_lines(file)) for file in files] == [sorted([*s, *s]) for s in spans]
    assert "No leak was found" in swm("check", *files)


def test_the_latest_state_has_no_target_and_the_news_up_to_now(built, corpus, tmp_path):
    fill(corpus, daily(PRICES[:40]), STORIES[:40])
    fill(corpus, daily(PRICES[:20]), market="stale")
    fill(corpus, daily(PRICES[:40]), market="over", closed_at=T0 + 39 * DAY)
    (row,) = built("--days=latest")
    assert "target" not in row
    assert (row["history"][-1]["t"], row["news"][-1]["title"]) == (
        T0 + 39 * DAY,
        "Bridge report 39",
    )
    assert "1 markets that have closed" in built.output
    assert "1 markets with no close" in built.output
    row, _ = built("--days=latest", "--now=2026-01-31T06:00:00Z")
    assert (row["history"][-1]["t"], row["news"][-1]["title"]) == (
        T0 + 30 * DAY,
        "Bridge report 29",
    )


@pytest.mark.parametrize("late", [STORIES[40], news("Bridge shuts", "2026-02-10")])
def test_news_past_the_prices_leaves_the_target_at_the_next_day(built, corpus, tmp_path, late):
    fill(corpus, daily(PRICES[:40]), [*STORIES[:40], late])
    built("--days=latest")
    (transition,) = read_transitions(tmp_path / "out" / "latest.jsonl")
    assert (transition.t, transition.news[-1].title) == (T0 + 40 * DAY, "Bridge report 39")


def test_the_latest_histories_are_full_or_counted(built, corpus):
    fill(corpus, daily([*PRICES[:38], None, 0.7]), STORIES)
    fill(corpus, daily([None] * 35 + PRICES[:5]), market="young")
    (row,) = built("--days=latest")
    assert len(row["history"]) == 16
    assert row["history"][-2] == {"t": T0 + 38 * DAY, "p": 0.6, "filled": True}
    assert "1 markets with fewer than 16 closes" in built.output


def test_no_placeholder_or_payout_is_a_target(built, corpus):
    fill(corpus, daily([0.02] * 20 + [0.5] + [0.02] * 20 + [1]), STORIES)
    assert {row["target"]["p"] for row in built("--days=every")} == {0.02}
    assert "Left out: 2 placeholders and payouts" in built.output


def test_a_state_has_the_rules_known_at_its_time(built, swm, corpus, tmp_path, monkeypatch):
    for day, rules in ((20, "First."), (30.5, "Clarified."), (31, ""), (99, "Latest.")):
        monkeypatch.setattr(time, "time", lambda day=day: T0 + day * DAY)
        fill(corpus, daily(PRICES[:40]), rules=rules)
    rules = [row["description"] for row in built("--days=every")]
    assert rules == ["First."] * 16 + ["Clarified."] * 8
    swm("build", "--corpus", corpus, "--out", tmp_path / "now", "--days=latest")
    assert read_lines(tmp_path / "now/latest.jsonl")[0]["description"] == "Latest."


def test_repeats_are_counted(built, corpus):
    fill(corpus, daily(PRICES[:17]), [news("Bridge shuts", T0 + 15 * DAY + i) for i in (1, 2, 3)])
    built("--days=every")
    assert "Left out: 2 candidates that repeat" in built.output


def test_a_build_of_jumps_also_samples_ordinary_days(built, corpus, tmp_path):
    fill(corpus, daily(PRICES), STORIES[:35])
    built("--valid-date=2026-01-26", "--split-date=2026-02-15")
    valid, test = (read_lines(tmp_path / f"out/ordinary/{x}.jsonl") for x in ("valid", "test"))
    assert (days(valid), days(test)) == ([*range(25, 45)], [*range(45, 60)])
    built("--days=every")
    assert not list(tmp_path.glob("out/ordinary/*"))


@pytest.mark.parametrize("renames", range(1, 8))
def test_a_build_that_was_stopped_at_any_rename_continues(corpus, tmp_path, monkeypatch, renames):
    fill(corpus, daily(PRICES), STORIES)
    build(corpus, tmp_path / "out")
    settings, done, replace = BuildSettings(split_date=date(2026, 2, 10)), [], Path.replace

    def stops(path, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(replace(path, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stops)
        build(corpus, tmp_path / "out", settings)
    assert build(corpus, tmp_path / "out", settings) == build(corpus, tmp_path / "new", settings)


def test_the_same_corpus_gives_the_same_bytes(tmp_path):
    ties = [news(f"Bridge rumour {i}", T0 + 29 * DAY) for i in range(9)]
    outputs = []
    for name, order in [("a", 1), ("b", -1)]:
        for market in "xy"[::order]:
            fill(tmp_path / f"{name}.db", daily(PRICES), (STORIES + ties)[::order], market=market)
        build(tmp_path / f"{name}.db", tmp_path / name, BuildSettings(max_news=4))
        outputs.append(
            {
                str(p.relative_to(tmp_path / name)): p.read_bytes()
                for p in (tmp_path / name).rglob("*.*")
            }
        )
    assert outputs[0] == outputs[1]
    manifest = json.loads(outputs[0]["manifest.json"])
    assert manifest["settings"]["max_news"] == 4
    digest = hashlib.sha256(outputs[0]["test.jsonl"]).hexdigest()
    assert manifest["files_sha256"]["test.jsonl"] == digest
    assert b"| other | test | 8 | 2 | 2 |" in outputs[0]["statistics.md"]


def test_settings_by_name_and_the_statistics_as_a_frame(corpus, tmp_path):
    fill(corpus, daily(PRICES), STORIES, platform="a|b")
    out, settings = tmp_path / "out", BuildSettings(days="every", split_date=date(2026, 1, 20))
    manifest = build(str(corpus), str(out), settings, split_date="2026-02-16")
    assert json.loads(json.dumps(manifest)) == json.loads((out / "manifest.json").read_text())
    frame = manifest.to_frame().set_index("split")
    assert frame["transitions"].to_dict() == {"train": 27, "valid": 3, "test": 14}
    assert frame.loc["train", "mean_move"] == pytest.approx(0.3 / 27)
    assert frame.loc["test", "first_target"] == pd.Timestamp("2026-02-16", tz="UTC")
    assert r"| a\|b | test | 14 |" in (out / "statistics.md").read_text()
    with pytest.raises(SwmError, match="split_day: There is no such setting"):
        build(corpus, out, split_day="2026-02-16")


def test_a_file_that_was_changed_is_never_replaced(built, swm, corpus, tmp_path):
    fill(corpus, daily(PRICES), STORIES)
    built()
    (labelled := tmp_path / "out" / "test.jsonl").write_text("labelled")
    assert "would be lost" in swm("build", "--corpus", corpus, "--out", tmp_path / "out", code=2)
    assert labelled.read_text() == "labelled"


def test_nothing_to_build_says_why(swm, corpus, tmp_path):
    command = ("build", "--corpus", corpus, "--out", tmp_path / "out")
    assert "There is no corpus" in swm(*command, code=2)
    fill(corpus, daily(PRICES))
    assert "4 days with no matching news" in swm(*command, code=2)
    assert not list(tmp_path.glob("out/*.jsonl"))


@pytest.mark.parametrize("cutoff", ["target", "last-price"])
@pytest.mark.parametrize("seed", range(10))
def test_the_future_changes_no_state_and_no_candidates(tmp_path, seed, cutoff):
    rng = np.random.default_rng(seed)
    vocabulary = ["Ashholt", "bridge", "opens", "owl", "fair", "rain", "vote", "mayor"]

    def stories(count, start, end):
        times = rng.integers(start, end, count).tolist()
        texts = [" ".join(rng.choice(vocabulary, rng.integers(2, 7))) for _ in times]
        return [news(text, t) for text, t in zip(texts, [start, *times[1:]], strict=True)]

    step = int(rng.choice([DAY, NOON]))
    times = [T0 + i * step + int(rng.integers(9)) for i in range(20 * DAY // step + 1)]
    prices = {t: round(rng.random(), 3) for t in times}
    items = stories(300, T0, T0 + 20 * DAY) + [
        news("Bridge", f"2026-01-{d}") for d in range(10, 20)
    ]
    settings = BuildSettings(days="every", window=5, max_news=4, news_cutoff=cutoff)

    def rows(name, prices, items):
        build(fill(tmp_path / f"{name}.db", prices, items), tmp_path / name, settings)
        return read_lines(tmp_path / name / "test.jsonl")

    before = rows("before", prices, items)
    k = int(rng.integers(3, len(before) - 1))
    t = before[k]["target"]["t"]
    end = t if cutoff == "target" else before[k]["history"][-1]["t"]
    new_prices = {
        time: p if time < t else float(rng.choice([0.01, 0.3, 0.99])) for time, p in prices.items()
    }
    past = [item for item in items if item.published < end]
    echoes = [news(item["title"], end) for item in before[k]["news"]]
    after = rows("after", new_prices, stories(400, end, end + 2 * DAY) + echoes + past)

    def visible(rows):
        return [{key: row[key] for key in row.keys() - {"target", "z_score"}} for row in rows]

    assert len(before[k]["news"]) == 4
    assert visible(after[: k + 1]) == visible(before[: k + 1])
    assert visible(after)[k + 1] != visible(before)[k + 1]


def test_news_that_was_sought_only_for_jumps_gives_no_ordinary_day_away(built, corpus, tmp_path):
    fill(corpus, daily(PRICES), STORIES[27:30])
    with open_corpus(corpus) as opened:
        opened.set_search("m1", Window(T0 + 27 * DAY, T0 + 30 * DAY), Search(None, 1))
    assert days(built()) == [30]
    sample = read_lines(tmp_path / "out/ordinary/test.jsonl")
    assert (len(sample), any(row["news"] for row in sample)) == (44, False)
    assert "--days every" in (tmp_path / "out/manifest.json").read_text()


def searched(corpus, *numbers):
    with open_corpus(corpus) as opened:
        for day in numbers:
            opened.set_search("m1", Window(T0 + (day - 3) * DAY, T0 + day * DAY), Search(None, 1))


def test_a_build_of_every_day_gives_no_jump_away_by_its_news(built, corpus):
    fill(corpus, daily(PRICES), STORIES[27:30])
    with open_corpus(corpus) as opened:
        opened.add_market(Market("rival", "m1", "Will the bridge stay shut?"))
        opened.add_prices("rival", daily([1 - p for p in PRICES]))
    searched(corpus, 20, 30)
    rows = built("--days=every")
    assert (len(rows), any(row["news"] for row in rows)) == (2 * 44, False)
    searched(corpus, *range(20, 50))
    with_news = [row for row in built("--days=every") if row["news"]]
    assert days(with_news) == sorted(2 * [28, 29, 30, 31, 32])


def test_a_final_leap_is_a_move_and_later_quotes_are_not(built, corpus):
    prices = daily([0.285] * 20 + [0.0005] * 5)
    fill(corpus, prices, STORIES)
    (jump,) = built("--quiet-days=0")
    assert jump["target"] == {"t": T0 + 20 * DAY, "p": 0.0005}
    fill(corpus, prices, closed_at=T0 + 21 * DAY + NOON)
    assert days(built("--days=every")) == list(range(16, 22))


@pytest.mark.parametrize(("horizon", "paid_on"), [(1, [20]), (3, [20, 21, 22])])
@pytest.mark.parametrize(("last", "closed"), [([], 19), ([], 22), ([1] * 9, 29)])
def test_every_day_ends_at_the_payout(built, corpus, horizon, paid_on, last, closed):
    fill(corpus, daily([0.3] * 20 + last), payout=1, settled_at=T0 + closed * DAY + NOON)
    paid = [row for row in built("--days=every", f"--horizon={horizon}") if row.get("ending")]
    assert days(paid) == paid_on
    assert {(row["history"][-1]["p"], row["target"]["p"]) for row in paid} == {(0.3, 1)}


def test_a_later_wording_reaches_no_earlier_day(built, corpus, monkeypatch):
    fill(corpus, daily(PRICES), STORIES)
    monkeypatch.setattr(time, "time", lambda: T0 + 40 * DAY + NOON)
    fill(corpus, daily(PRICES), question="Will the ferry sail?")
    rows = built("--days=every")
    assert days(row for row in rows if "bridge" in row["question"]) == list(range(16, 42))
    assert all(bool(row["news"]) == ("bridge" in row["question"]) for row in rows)
