import json
import shutil
from datetime import date

import numpy as np
import pytest

from swm_jax import About, NewsPolicy, SwmError, build
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.evaluation.trading import Terms, returns
from swm_jax.inference.predictions import Prediction
from swm_jax.models.settings import ModelSettings
from swm_jax.support.times import midnight
from swm_jax.workflows.backtest import backtest
from tests.corpora import daily, fill
from tests.helpers import DAY, T0, edit_json, every_day, item, read_lines, write_lines

RECORDS = list(every_day(days=80, reversion=0.7))  # From 1 January to 21 March.


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("backtest")


@pytest.fixture
def run(world_model, attributor, out):
    def run(records, **settings):
        settings["settings"] = ModelSettings(released=date(2025, 1, 1))
        file = write_lines(out / "records.jsonl", *records)
        result = backtest([file], out, world_model, attributor, **settings)
        return result, read_lines(out / "backtest.jsonl")

    return run


def test_a_market_that_reverts_pays_the_rules_that_know(run):
    result, rows = run(RECORDS, terms=Terms(spread=0.002, fee=0))
    months = [(month["month"], month["n"]) for month in result["months"]]
    assert months == [("2026-02", 8 * 28), ("2026-03", 8 * 21)]
    assert (result["too_early"], len(rows)) == (8 * 31, 8 * 49)
    assert result["all"]["intervals"]["mase"][1] < 0.9 < result["all"]["uncalibrated_mase"]
    ours, prices, coin = result["returns"].values()
    assert min(ours["intervals"]["return"][0], prices["intervals"]["return"][0]) > 0
    assert coin["trades"] == ours["trades"]
    assert coin["return"] < ours["intervals"]["return"][0]


@pytest.mark.parametrize("sample", [1, 0.5])
def test_the_past_is_unchanged_by_edits_to_the_future(run, sample):
    result, rows = run(RECORDS, sample=sample)
    now = midnight(date(2026, 3, 2))  # The first target that March's calibration must not know.
    edited = [
        r | {"target": r["target"] | {"p": 0.9}} if r["target"]["t"] >= now else r for r in RECORDS
    ]
    edited = [r | {"news": [item("Other")]} if r["target"]["t"] > now else r for r in edited]
    later = [r | {"market_id": "new", "event_id": "a"} for r in RECORDS[60:80]]
    other, other_rows = run([*later, *reversed(edited)], sample=sample)
    assert other["months"][0] == result["months"][0]
    assert other["months"][1]["layers"] == result["months"][1]["layers"]
    assert other["months"][1]["mase"] != result["months"][1]["mase"]

    def known(rows):
        return [{k: v for k, v in r.items() if "true" not in k} for r in rows if r["t"] <= now]

    assert known(other_rows) == known(rows) != []


@pytest.mark.parametrize(
    ("records", "cutoff", "words"),
    [
        (RECORDS, "target", "--news-cutoff last-price"),
        ([r | {"selection": "quiet"} for r in RECORDS], "last-price", "jumps and quiet days"),
        ([r for r in RECORDS if r["target"]["p"] > r["history"][-1]["p"]], "last-price", "missing"),
        (
            [r | {"news": [item("Late", "2027-01-01")]} for r in RECORDS],
            "last-price",
            "affected which",
        ),
        ([r | {"target": r["target"] | {"p": 1}} for r in RECORDS[::9]], "last-price", "are jumps"),
        ([r | {"selection": None} for r in RECORDS[::5]], "last-price", "missing"),
    ],
)
def test_returns_are_withheld_with_the_reason(run, records, cutoff, words):
    result, _ = run(records, policy=NewsPolicy(cutoff))
    (reason,) = result["why_no_returns"]
    assert words in reason
    assert result["returns"] is None
    assert result["all"]["mase"] > 0


def test_no_returns_for_a_model_that_may_have_seen_anything(world_model, attributor, tmp_path):
    undated = shutil.copytree(world_model, tmp_path / "undated")
    edit_json(undated / "swm.json", last_training_date=None)
    result = backtest([write_lines(tmp_path / "r", *RECORDS[:70])], tmp_path, undated, attributor)
    assert (result["returns"], result["model_date"]) == (None, "unknown")
    assert "last_training_date" in result["why_no_returns"][0]


def test_a_sample_keeps_whole_events_and_the_rest_feed_the_drift(run):
    result, rows = run(RECORDS, sample=0.5)
    events = len({row["event_id"] for row in rows})
    assert 0 < events < 8
    assert (len(rows), result["prices_only"]) == (49 * events, 80 * (8 - events))


def test_nothing_to_test(run, data):
    with pytest.raises(SwmError, match="may have seen"):
        run(read_lines(data / "train.jsonl"))
    with pytest.raises(SwmError, match="No month has 30"):
        run(RECORDS[:20])


def test_an_empty_split_is_skipped(swm, world_model, attributor, out):
    file, empty = write_lines(out / "test.jsonl", *RECORDS), out / "train.jsonl"
    empty.touch()
    flags = ["--world-model", world_model, "--attributor", attributor, "--out", out, "--json"]
    assert swm("backtest", empty, file, *flags) == swm("backtest", file, *flags)
    assert "is empty" in swm("backtest", empty, *flags, code=2)


def test_the_command(swm, world_model, attributor, out):
    file = write_lines(out / "records.jsonl", *RECORDS)
    command = ["backtest", file, "--world-model", world_model, "--attributor", attributor]
    assert "No returns are given" in swm(*command, "--out", out)
    command += ["--released", "2025-01-01"]
    shown = swm(*command, "--out", out)
    result = json.loads(swm(*command, "--out", out, "--json"))
    for text in ("2026-03", "prices only", f"{result['returns']['random']['return']:+.1%}"):
        assert text in shown
    assert "spread" in swm(*command, "--spread", 2, code=2)


def test_trades_by_hand():
    def row(mean, true, **price):
        history = [{"t": DAY, "p": 0.4, **price}]
        prices = {"before_price": 0.4, "mean_price": mean, "true_price": true, "drift": 0}
        return Prediction(market_id="m", t=2 * DAY, pred_delta=0, history=history, **prices)

    rows = [row(0.6, 0.5), row(0.1, 0.5), row(0.45, 0.9), row(0.9, 0.9, filled=True)]
    result = returns(rows, Terms(spread=0.02, fee=0.1))
    stakes = 1.1 * np.array([0.41, 0.61])  # Yes, and then No.
    profit = 0.9 * (0.49 + 0.49) - stakes.sum()
    assert result["calibrated"]["trades"] == 2
    assert result["calibrated"]["return"] == pytest.approx(profit / stakes.sum())
    assert result["calibrated"]["profit_per_trade"] == pytest.approx(profit / 2)
    assert (result["prices only"]["trades"], result["prices only"]["return"]) == (0, None)
    assert returns(rows, Terms(spread=0.02, fee=0.1, threshold=0.1))["calibrated"]["trades"] == 1


def test_a_payout_needs_no_sale():
    terms, entry = Terms(spread=0.02, fee=0.1), np.full(4, 0.4)
    profit, _ = terms.trade(np.array([1, 1, -1, -1]), entry, np.array([1, 0, 1, 0]))
    assert profit == pytest.approx([1 - 0.451, -0.451, -0.671, 1 - 0.671])


class Blind:
    about = About("blind", released=date(2025, 1, 1), last_training_date=date(2025, 1, 1))

    def effects(self, queries):
        return [np.zeros(len(query.news)) for query in queries]

    def weights(self, queries):
        return [np.append(np.zeros(len(query.news)), 1) for query in queries]


@pytest.mark.parametrize(("top", "is_stated"), [(0.999, False), (1, True), (1, False)])
def test_fair_markets_pay_nothing_or_the_returns_are_withheld(corpus, tmp_path, top, is_stated):
    """Each day a market falls by 0.04 or leaps to the top, with the chances that make it fair."""
    rng = np.random.default_rng(0)
    with open_corpus(corpus, create=True) as opened, opened.transaction():
        for i in range(300):
            prices = [0.725, 0.685]
            while 0.01 < (price := prices[-1]) < top:
                is_leap = rng.random() < 0.04 / (top - price + 0.04)
                prices.append(top if is_leap else round(price - 0.04, 3))
            dated = daily(prices, T0 + i // 5 * DAY)
            paid = {"payout": round(price), "settled_at": max(dated) - 60} if is_stated else {}
            opened.add_market(Market(str(i), str(i), f"Market {i}?", **paid))
            opened.add_prices(str(i), dated)
    build(corpus, tmp_path, days="every", window=2, news_cutoff="last-price")
    result = backtest(tmp_path / "test.jsonl", tmp_path, Blind(), Blind())
    if top == 1 and not is_stated:
        assert (result["returns"], result["unpaid"] > 100) == (None, True)
        assert "no payout" in result["why_no_returns"][0]
    else:
        assert (result["why_no_returns"], result["unpaid"]) == ([], 0)
        assert (result["returns"]["calibrated"]["return"] or 0) <= 0
        assert result["all"]["mase"] > 0.5


def test_a_gap_in_an_open_market_is_no_end(corpus, tmp_path):
    fill(corpus, daily([0.4] * 90))
    fill(corpus, daily([0.4] * 80 + [None] + [0.4] * 9), market="quiet")
    build(corpus, tmp_path, days="every", news_cutoff="last-price")
    result = backtest(tmp_path / "test.jsonl", tmp_path, Blind(), Blind())
    assert (result["unpaid"], result["why_no_returns"]) == (0, [])
