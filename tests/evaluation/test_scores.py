import json
from math import log, nan

import pytest

from swm_jax import NewsPolicy, SwmError, read_transitions
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.predictions import Origin, prediction_row
from swm_jax.method.candidates import choose_candidates
from swm_jax.method.forecast import Forecast, WeighedItem
from swm_jax.support.jsonl import write_jsonl
from tests.helpers import SHARED, item, needs_shared, transition, write_lines


def row(t, predicted, true, **fields):
    return {"market_id": "m", "t": t, "pred_delta": predicted, "true_delta": true, **fields}


def news(weights, posterior):
    """The items are published a day apart, with the oldest first."""
    return [
        {"weight": q, "posterior": p, "score": p, "published_at": f"2026-01-0{i + 1}"}
        for i, (q, p) in enumerate(zip(weights, posterior, strict=True))
    ]


def test_forecast_scores_by_hand(tmp_path, caplog):
    rows = [
        row(1, 0.1, 0.2, attributed=True),
        row(2, -0.1, -0.4, attributed=True),
        row(3, 0.0, -0.2, attributed=False),
        row(4, 0.5, None),
    ]
    scores = evaluate(write_lines(tmp_path / "p.jsonl", *rows))
    for subset in ("all", "attributed"):  # One event is too few for an interval.
        assert set(scores[subset].pop("intervals").values()) == {None}
    assert scores["attributed"].pop("text_blind")["mase"] == 1  # No other event can teach it.
    assert scores["all"] == pytest.approx(
        {"n": 3, "mase": 0.75, "mae": 0.2, "da": 2 / 3, "corr": (27 / 28) ** 0.5, "events": 1}
    )
    assert scores["attributed"] == pytest.approx(
        {"n": 2, "mase": 2 / 3, "mae": 0.2, "da": 1, "corr": 1, "events": 1}
    )
    assert scores["persistence"]["all"] == pytest.approx(
        {"n": 3, "mase": 1, "mae": 0.8 / 3, "da": 0, "corr": None}
    )
    assert (scores["unscored"], scores["attribution"]) == (1, None)
    assert "1 with no target price" in caplog.text


def test_attribution_scores_by_hand(tmp_path):
    rows = [
        row(1, 0, 0.1, null_weight=0.3, news=news([0.25, 0.15, 0.15, 0.15], [0.5, 0, 0, 0])),
        row(2, 0, 0.1, null_weight=0.5, news=news([0.5], [0])),
        row(3, 0, 0.1, null_weight=1, news=[]),
    ]
    scores = evaluate(write_lines(tmp_path / "p.jsonl", *rows))["attribution"]
    assert (scores["n"], scores["n_attributed"]) == (2, 1)
    assert scores["mean_kl"] == pytest.approx((0.5 * log(2) + 0.5 * log(5 / 3) + log(2)) / 2)
    assert scores["recall_at_3"] == 1
    assert scores["newest_first"] == {"recall_at_3": 0}
    constant = scores["constant_null"]
    assert (constant["null_weight"], constant["recall_at_3"]) == (0.75, 0.75)
    assert constant["mean_kl"] == pytest.approx((0.5 * log(8) + 0.5 * log(2 / 3) + log(4 / 3)) / 2)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (row(2, float("nan"), 0.1), "line 2, pred_delta: nan"),
        (row(2, None, 0.1), "line 2, pred_delta"),
        (row(1, 0.1, 0.1), "line 2: Line 1 has the same"),
        (row(2, 0.1, 0.1, method="other"), "line 2: .*own file"),
        (row(2, 0.1, 0.1, format_version=2), "line 2, format_version: .*Upgrade"),
    ],
)
def test_a_bad_row_is_named(tmp_path, second, words):
    with pytest.raises(SwmError, match=words):
        evaluate(write_lines(tmp_path / "p.jsonl", row(1, 0.1, 0.1), second))


def test_a_file_without_targets_is_refused(tmp_path):
    with pytest.raises(SwmError, match="No row has a true_delta"):
        evaluate(write_lines(tmp_path / "p.jsonl", row(1, 0.1, None)))


def test_the_scores_as_a_frame(tmp_path):
    weighed = {"null_weight": 0.5, "news": news([0.5], [0.5]), "no_news_delta": 0}
    weighed |= {"before_price": 0.5, "lower": 0.4, "upper": 0.6}
    rows = [row(1, i / 40, i / 10, market_id=f"m{i}", method="a", **weighed) for i in range(1, 7)]
    scores = evaluate(str(write_lines(tmp_path / "p.jsonl", *rows)), breakdowns=True)
    assert json.loads(json.dumps(scores)) == scores
    frame = scores.to_frame().set_index(["section", "subset", "metric"]).sort_index()
    assert frame.index.is_unique
    assert set(frame["method"]) == {"a"}
    assert ("scores", "attributed") not in frame.index
    expected = {
        ("scores", "all", "mase"): [6, 0.75, 0.75, 0.75],
        ("difference", "all", "mase"): [6, -0.25, -0.25, -0.25],
        ("persistence", "all", "mae"): [6, 0.35, nan, nan],
        ("persistence", "all", "corr"): [6, nan, nan, nan],
        ("by_move", "0.05 to 0.15", "mae"): [1, 0.075, nan, nan],
        ("memory_without_news", "all", "mase"): [6, 1, 1, 1],
        ("uncertainty", "all", "width"): [6, 0.2, 0.2, 0.2],
        ("attribution", "all", "mean_kl"): [6, 0, nan, nan],
        ("attribution_newest_first", "attributed", "recall_at_3"): [6, 1, nan, nan],
    }
    for key, numbers in expected.items():
        found = frame.loc[key, ["n", "value", "lower", "upper"]].tolist()
        assert found == pytest.approx(numbers, nan_ok=True), key


def test_a_list_of_files_gives_a_list_of_scores(tmp_path):
    files = [
        write_lines(tmp_path / name, row(1, predicted, 0.2, method=name))
        for name, predicted in [("a", 0.1), ("b", 0.15)]
    ]
    scores = evaluate(files)
    assert json.loads(json.dumps(scores)) == [evaluate(file) for file in files]
    mase = scores.to_frame().query("section == 'scores' and metric == 'mase'")
    assert mase.set_index("method")["value"].to_dict() == pytest.approx({"a": 0.5, "b": 0.25})


def test_shuffled_news_is_anothers_and_keeps_its_age(data):
    original = list(read_transitions(data / "test.jsonl"))
    shuffled = shuffle_news(original)

    def aged(t):
        return [(item.title, t.t - item.published) for item in t.news]

    assert sorted(map(aged, shuffled)) == sorted(map(aged, original))
    for before, after in zip(original, shuffled, strict=True):
        assert aged(before) != aged(after)
        assert (after.key, after.delta, after.scores) == (before.key, before.delta, None)


def test_shuffled_news_is_never_of_the_same_event():
    events = [str(i % 3) for i in range(60)]
    shuffled = shuffle_news([transition(event_id=e, news=[item(e)] * 2) for e in events])
    assert [t.news[0].title != t.event_id for t in shuffled] == [True] * 60


@needs_shared
def test_the_real_sets_reference_figures(tmp_path):
    def equal_weights(t):
        indices = choose_candidates(t.query, NewsPolicy()).indices
        share = 0.286 / len(indices)
        items = tuple(WeighedItem(i, "", t.news[i].published_at, share, 0) for i in indices)
        return prediction_row(
            t,
            Forecast(t.t, t.history[-1].p, 0, 0.714, items),
            Origin("rule", "target", "test", None),
        )

    transitions = read_transitions(SHARED / "data/polymarket_2025/test.jsonl")
    write_jsonl(tmp_path / "p.jsonl", map(equal_weights, transitions))
    scores = evaluate(tmp_path / "p.jsonl")
    assert (scores["all"]["n"], scores["attributed"]["n"]) == (586, 315)
    assert scores["all"]["mae"] == pytest.approx(0.0789, abs=5e-5)
    assert scores["attribution"]["mean_kl"] == pytest.approx(0.768, abs=5e-4)
    assert scores["attribution"]["median_kl"] == pytest.approx(0.315, abs=5e-4)
