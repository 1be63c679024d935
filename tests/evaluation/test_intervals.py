import json

import numpy as np
import pytest
from scipy import stats

from swm_jax.method import intervals, metrics
from swm_jax.method.intervals import Bootstrap
from tests.helpers import write_lines


def clustered(rng, events=100):
    """Makes events of unequal size, whose markets share most of their move and their error."""
    event = np.repeat(np.arange(events), rng.integers(1, 10, events))
    move, error, other = rng.normal(size=(3, events))[:, event] + rng.normal(
        0, 0.5, (3, len(event))
    )
    return move / 10, (move + error) / 20, (move + 2 * other) / 30, event


@pytest.mark.slow
def test_95_percent_intervals_cover_and_those_that_ignore_events_do_not(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 500)
    rng = np.random.default_rng(0)
    true, a, b, _ = clustered(rng, 400_000)
    of_a, of_b = (metrics.forecast_metrics(x, true) for x in (a, b))
    truths = [*of_a.values(), *(of_a[name] - of_b[name] for name in of_a)]

    def covers(true, a, b, event):
        bootstrap = Bootstrap(true, event.tolist())
        found = [*bootstrap.estimates(a).values(), *bootstrap.estimates(a, b).values()]
        return [e.lower <= truth <= e.upper for e, truth in zip(found, truths, strict=True)]

    samples = [clustered(rng) for _ in range(1000)]
    coverage = np.mean([covers(*sample) for sample in samples], axis=0)
    assert ((coverage >= 0.92) & (coverage <= 0.98)).all(), coverage
    assert np.mean([covers(*s[:3], np.arange(len(s[0]))) for s in samples[:100]]) < 0.85


def test_an_interval_equals_scipys_bootstrap_of_events():
    true, predicted, _, event = clustered(np.random.default_rng(1), 300)
    sums = [np.bincount(event, abs(x)) for x in (predicted - true, true)]
    expected = stats.bootstrap(
        sums, lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", rng=0
    ).confidence_interval
    ours = Bootstrap(true, event.tolist()).estimates(predicted)["mase"]
    assert ours[1:] == pytest.approx(expected, abs=0.05 * (expected.high - expected.low))


def rows(method, share, count=12):
    return [
        {"method": method, "market_id": f"m{i}", "t": 9, "true_delta": move}
        | {"pred_delta": share * move, "categories": ["odd"] * (i % 2), "records": "a.jsonl"}
        for i in range(count)
        for move in [(-1) ** i * 0.02 * (i + 1)]
    ]


def test_differences_are_paired_and_missing_rows_are_counted(swm, tmp_path):
    ours = write_lines(tmp_path / "a.jsonl", *rows("a", 0.75))
    theirs = write_lines(tmp_path / "b.jsonl", *rows("b", 0.5, count=10))
    for flags, n, gap in [([], 12, -0.75), (["--against", theirs], 10, -0.25)]:
        difference = json.loads(swm("evaluate", ours, "--json", *flags))[0]["difference"]
        assert (difference["all"]["n"], difference["missing"]) == (n, 12 - n)
        assert difference["all"]["intervals"]["mase"] == pytest.approx([gap, gap])
    assert "differences: 2 that one file lacks" in swm("evaluate", ours, "--against", theirs)
    write_lines(theirs, rows("b", 1)[0] | {"true_delta": 0.3})
    assert "disagree on how market m0" in swm("evaluate", ours, "--against", theirs, code=2)


def test_breakdowns(swm, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", *rows("a", 0.75))
    found = json.loads(swm("evaluate", file, "--json", "--breakdowns"))[0]["breakdowns"]
    assert {kind: {name: s["n"] for name, s in found[kind].items()} for kind in found} == {
        "file": {"a.jsonl": 12},
        "category": {"none": 6, "odd": 6},
        "move": {"0.01 to 0.05": 2, "0.05 to 0.15": 5, "0.15 or more": 5},
    }
    assert found["move"]["0.01 to 0.05"]["mae"] == pytest.approx(0.25 * 0.03)
