"""A score that hindsight favours stands beside a rule that reads nothing."""

import numpy as np
import pytest
from bs4 import BeautifulSoup

from swm_jax import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.method.text_blind import blind_changes
from tests.helpers import SHARED, T0, needs_shared, write_lines


def refitted(price, weight, true, events):
    """Fits the rule anew for each event."""
    x = weight[:, None] * np.stack([np.ones_like(price), price - 0.5], axis=1)
    fits = [np.linalg.lstsq(x[events != e], true[events != e])[0] for e in events]
    return np.clip(price + (x * fits).sum(axis=1), 0, 1) - price


def world(count=240):
    """Prices rise a little and revert, and the news adds a part that only reading can give."""
    rng = np.random.default_rng(0)
    price, weight = rng.uniform(0.2, 0.8, count), rng.uniform(0.3, 1, count)
    weight[::4] = 0  # These are not attributed.
    news = rng.normal(0, 0.04, count)
    true = weight * (0.06 - 0.1 * (price - 0.5) + news) + rng.normal(0, 0.01, count)
    return price, weight, true, np.arange(count) % 41, news


def write(path, effects, method="swm-posterior", **changes):
    price, weight, true, events, _ = world()
    rows = [
        {"method": method, "market_id": f"m{i}", "event_id": f"e{events[i]}", "t": T0}
        | {"before_price": price[i], "true_delta": true[i], "pred_delta": change}
        | {"null_weight": 1 - weight[i], "attributed": bool(weight[i]), **changes}
        for i, change in enumerate(weight * effects)
    ]
    return write_lines(path, *rows)


def mase(predicted, true):
    return abs(predicted - true).sum() / abs(true).sum()


def test_the_closed_form_is_a_refit_for_each_event():
    price, weight, true, events, _ = world()
    price[1], price[2] = 0.9999, 0.0001
    held_out, whole = blind_changes(price, weight, true + 0.3 * (price - 0.5), events)
    assert held_out == pytest.approx(refitted(price, weight, true + 0.3 * (price - 0.5), events))
    assert (price + held_out)[1:3] == pytest.approx([1, 0])
    assert not np.allclose(held_out, whole)


@pytest.mark.parametrize(
    ("price", "weight", "events", "expected"),
    [
        ([0.3, 0.4, 0.6], [1, 1, 1], "aaa", [0, 0, 0]),  # No other event.
        ([0.3, 0.4, 0.6], [0, 0, 0], "abc", [0, 0, 0]),  # No weight on news.
        ([0.3, 0.4, 0.6], [0.1, 0.7, 0], "aab", [0, 0, 0]),  # None in the other event.
        ([0.3, 0.3, 0.3], [1, 1, 1], "abc", [0.25, 0.2, 0.15]),  # One price gives no slope.
        ([0.3, 0.3, 0.6], [1, 1, 1], "abc", [0.2, 0.1, 0.15]),  # Nor does one among the others.
    ],
)
def test_too_little_to_fit_on(price, weight, events, expected):
    true = np.array([0.1, 0.2, 0.3])
    assert blind_changes(np.array(price), np.array(weight), true, [*events])[0] == pytest.approx(
        expected
    )


def test_each_score_has_the_control_under_its_own_weights(tmp_path):
    price, weight, true, events, news = world()
    kept, own = weight > 0, weight * (0.06 + news)
    scores = evaluate(write(tmp_path / "p", 0.06 + news), breakdowns=True)
    blind = refitted(price, weight, true, events)
    large = (abs(true) >= 0.05) & (abs(true) < 0.15)
    for section, some in [
        (scores["all"], slice(None)),
        (scores["horizons"][0], slice(None)),
        (scores["attributed"], kept),
        (scores["breakdowns"]["move"]["0.05 to 0.15"], large),
    ]:
        control, expected = section["text_blind"], mase(blind[some], true[some])
        assert control["mase"] == pytest.approx(expected)
        assert control["corr"] == pytest.approx(np.corrcoef(blind[some], true[some])[0, 1])
        gap = mase(own[some], true[some]) - expected
        lower, upper = control["difference"]["intervals"]["mase"]
        assert lower < gap < upper and control["difference"]["mase"] == pytest.approx(gap)
    frame = scores.to_frame().set_index(["section", "subset", "metric"])["value"]
    assert frame["scores_text_blind", "all", "mase"] == scores["all"]["text_blind"]["mase"]
    assert frame["by_move_minus_text_blind", "0.05 to 0.15", "mase"] == pytest.approx(gap)

    # An attributor gives 0.4 to the news of every day, and a baseline weighs none.
    for changes, share in [({"null_weight": 0.6}, 0.4), ({"null_weight": None}, 1)]:
        scores = evaluate(write(tmp_path / "p", news, "other", **changes))
        blind = refitted(price[kept], np.full(kept.sum(), share), true[kept], events[kept])
        assert scores["attributed"]["text_blind"]["mase"] == pytest.approx(mase(blind, true[kept]))
        assert "text_blind" not in scores["all"]


def test_rows_with_no_price_or_weight_get_the_other_events_mean(tmp_path):
    rows = [
        {"market_id": name, "t": T0, "pred_delta": 0, "true_delta": move, "attributed": True}
        for name, move in zip("abc", [0.1, 0.2, 0.3], strict=True)
    ]
    control = evaluate(write_lines(tmp_path / "p", *rows))["attributed"]["text_blind"]
    assert (control["mase"], control["corr"]) == pytest.approx((0.3 / 0.6, -1))


def test_only_a_model_that_reads_is_credited(swm, tmp_path):
    def verdicts(effects):
        file = write(tmp_path / "p", effects)
        swm("report", file, "--out", tmp_path / "r.html")
        page = BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser")
        scores = evaluate(file)["all"]
        assert scores["intervals"]["mase"][1] < 1  # All of these clearly beat no change.
        table = page.find("figcaption", string="The text-blind control on unknown").find_next(
            "tbody"
        )
        assert table("td")[3].text.startswith(f"{scores['text_blind']['mase']:.3f}[")
        return [*(p.text for p in page.select(".verdict")), swm("evaluate", file)]

    price, weight, true, _, news = world()
    x = np.stack([np.ones_like(price), price - 0.5], axis=1)
    best_rule = x @ np.linalg.lstsq(weight[:, None] * x, true)[0]
    for text in (*verdicts(0.05), *verdicts(best_rule)):
        assert "no evidence of reading" in text and "clearly better" not in text
    for text in verdicts(best_rule + news):
        assert "clearly better than the text-blind control" in text and "no evidence" not in text


def test_a_breakdowns_control_is_in_the_same_columns(swm, tmp_path):
    file = write(tmp_path / "p", 0.05)
    swm("report", f"a={file}", "--out", tmp_path / "r.html")
    lines = (tmp_path / "r.tables.md").read_text().splitlines()
    (cells,) = (line.split("|")[2:-1] for line in lines if line.startswith("| a, text-blind"))
    groups = evaluate(file, breakdowns=True)["breakdowns"]["move"].values()
    expected = [f"{group['text_blind']['mase']:.3f}" for group in groups]
    assert [cell.split()[0] for cell in cells] == expected


def test_a_calibrations_drift_is_not_taken_for_reading(tmp_path):
    price, weight, *_ = world()
    drift = (0.04 - 0.065 * (price - 0.5)) / np.where(weight, weight, 1)
    rows = write(tmp_path / "p", drift, "swm-calibrated-mean", null_weight=1.0)
    scores = evaluate(rows)["attributed"]
    assert scores["intervals"]["mase"][1] < 1 and not scores["text_blind"]["clear_gain"]


def test_beating_a_poor_control_is_no_gain(tmp_path):
    moves = [0.4 if i % 6 == 0 else 0.001 for i in range(120)]
    rows = [
        {"market_id": i, "t": T0, "pred_delta": 0, "true_delta": move, "attributed": True}
        for i, move in enumerate(moves)
    ]
    control = evaluate(write_lines(tmp_path / "p", *rows))["attributed"]["text_blind"]
    assert control["difference"]["intervals"]["mase"][1] < 0 and not control["clear_gain"]


def test_the_control_for_memory_does_not_credit_the_posteriors_gain(tmp_path):
    verdicts = [
        evaluate(write(tmp_path / "p", 0.05, method, no_news_delta=0))["memory"]["verdict"]
        for method in ("swm-prior", "swm-posterior")
    ]
    assert ["Reading the news helps" in text for text in verdicts] == [True, False]


@needs_shared
def test_one_effect_for_every_real_headline(tmp_path):
    class Constant:
        def effects(self, queries):
            return [np.full(len(query.news), 0.03) for query in queries]

    records = SHARED / "data/polymarket_2025/test.jsonl"
    forecast_file(records, tmp_path / "p", Constant(), posterior=True)
    scores = evaluate(tmp_path / "p")["attributed"]
    assert scores["intervals"]["mase"][1] < 1 and not scores["text_blind"]["clear_gain"]
    assert scores["text_blind"]["mase"] == pytest.approx(0.961, abs=5e-4)
