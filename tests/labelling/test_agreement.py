import json
from statistics import correlation

import pytest

from tests.helpers import item, record, scored, write_lines

NEWS = [item("A"), item("B")]


def labelled(path, teacher, news, **markets):
    records = [
        record(market_id=market, teacher=teacher, news=news, attributions=scored(*scores))
        for market, scores in markets.items()
    ]
    return write_lines(path, *records)


def test_a_comparison_by_hand(swm, tmp_path):
    first = labelled(tmp_path / "1", "big", NEWS, a=(0.5, 0), b=(0.5, 0.5), c=(0, 0), d=(1, 0))
    # The other file has its records and its news in another order, and lacks a score for `d`.
    second = labelled(
        tmp_path / "2", "small", NEWS[::-1], c=(0.3, 0), b=(0.9, 0), a=(0, 0.2), d=(None, 0)
    )
    assert json.loads(swm("compare", first, second, "--json")) == {
        "n": 3,
        "n_attributed_by_both": 2,
        "teachers": [
            {"file": str(first), "teacher": "big", "coverage": 2 / 3, "top_1_mass": (1 + 0.5) / 2},
            {"file": str(second), "teacher": "small", "coverage": 1, "top_1_mass": 1},
        ],
        "correlation": pytest.approx(
            correlation([0.5, 0, 0.5, 0.5, 0, 0], [0.2, 0, 0, 0.9, 0, 0.3])
        ),
        "top_1_agreement": (1 + 0.5) / 2,
    }
    assert "Top-1 agreement: 0.750" in swm("compare", first, second)


def test_files_with_other_news_are_refused(swm, tmp_path):
    first = labelled(tmp_path / "1", "big", NEWS, a=(0.5, 0))
    second = labelled(tmp_path / "2", "small", [item("A"), item("C")], a=(0.5, 0))
    assert "Label the same records" in swm("compare", first, second, code=2)
