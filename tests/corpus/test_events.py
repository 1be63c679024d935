"""Coherence, against arithmetic by hand and as properties."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swm_jax.corpus.events import Event, coherent
from swm_jax.corpus.ladders import event_of
from swm_jax.corpus.store import Market

PRICE = st.integers(0, 1000).map(lambda x: x / 1000)
PAIRS = st.lists(st.tuples(PRICE, PRICE), min_size=1, max_size=8).map(lambda x: np.array(x).T)


def exclusive(before, own):
    return coherent(np.array(before), np.array(own), Event(tuple(range(len(before)))))


def ladder(before, own):
    return coherent(np.array(before), np.array(own), Event((), (tuple(range(len(before))),)))


@pytest.mark.parametrize(
    ("before", "own", "after"),
    [
        ([0.2], [0.6], [0.6]),  # A lone outcome draws on the remainder.
        ([1.0], [0.9], [0.9]),
        ([0.2, 0.4], [0.6, 0.4], [0.6, 0.2]),  # The rival and the remainder each lose half.
        ([0.5, 0.5], [0.7, 0.3], [0.7, 0.3]),
        ([0.5, 0.5], [0.9, 0.9], [0.5, 0.5]),
        ([0.5, 0.3, 0.2], [0.0, 0.3, 0.2], [0.0, 0.6, 0.4]),
        ([0.0, 1.0], [0.3, 1.0], [0.3, 0.7]),
        ([0.5, 0.3, 0.2], [0.1, 0.4, 0.2], [0.1, 0.58, 0.32]),
        ([0.6, 0.4, 0.0], [0.1, 0.0, 0.05], [0.95, 0.0, 0.05]),  # A long shot keeps its own rise.
    ],
)
def test_exclusive_outcomes_by_hand(before, own, after):
    assert exclusive(before, own) == pytest.approx(after, abs=1e-6)


@given(PAIRS)
def test_the_total_never_passes_certainty_or_what_it_was(pair):
    before, own = pair
    after = exclusive(before, own)
    assert ((after >= 0) & (after <= 1)).all()
    assert after.sum() <= max(1, before.sum()) + 1e-6
    assert after[::-1] == pytest.approx(exclusive(before[::-1], own[::-1]), abs=1e-6)


@given(PAIRS)
def test_a_whole_event_keeps_its_total(pair):
    before, own = (pair[0] + 0.001) / (pair[0] + 0.001).sum(), pair[1].clip(0.001, 0.999)
    if len(before) > 1:
        after = exclusive(before, own)
        assert after.sum() == pytest.approx(1, abs=1e-3)
        assert exclusive(before, after) == pytest.approx(after, abs=1e-3)


@given(PAIRS)
def test_with_no_news_nothing_moves(pair):
    for rule in (exclusive, ladder):
        assert (rule(pair[0], pair[0]) == pair[0]).all()


@given(PAIRS)
def test_a_ladder_gets_no_more_disorder_than_it_had(pair):
    before, own = pair
    after = ladder(before, own)
    assert ((after >= 0) & (after <= 1)).all()
    assert (np.diff(after) <= np.diff(before).clip(0, None) + 1e-6).all()


def test_a_rung_pushes_those_that_it_implies():
    assert ladder([0.6, 0.3, 0.1], [0.6, 0.3, 0.5]) == pytest.approx([0.6, 0.5, 0.5])
    assert ladder([0.6, 0.3, 0.1], [0.05, 0.3, 0.1]) == pytest.approx([0.05] * 3)


def test_a_market_in_two_ladders_keeps_both():
    grid = Event((), ((0, 1), (2, 3), (0, 2), (1, 3)))
    after = coherent(np.array([0.4, 0.3, 0.3, 0.1]), np.array([0.4, 0.3, 0.3, 0.8]), grid)
    assert after == pytest.approx([0.8] * 4)


@pytest.mark.parametrize(
    ("wording", "parts", "order"),
    [
        ("Ceasefire by {}?", ["January 31", "December 31", "March 1, 2026"], (2, 0, 1)),
        ("Out before {}?", ["2027", "July", "Dec. 25th"], (0, 1, 2)),
        ("Out by {}?", ["the end of 2025", "June 30"], (1, 0)),
        ("Will gold be above {} in May?", ["$4,500", "$4.2k", "$900"], (2, 1, 0)),
        ("Market cap >{} after launch?", ["$2B", "$600M"], (1, 0)),
        ("Will it dip to {}?", ["$50", "$70"], (1, 0)),
        ("{} or more cuts?", ["3", "2"], (1, 0)),
        ("Growth below {}%?", ["-1", "0.5"], (1, 0)),
        ("Will it hit {}?", ["$100", "$200"], (0, 1)),
        ("Will it hit {}?", ["$200", "$100"], None),  # These prices suggest that it means a low.
        ("Will it not open by {}?", ["May 1", "June 1"], None),
        ("Will it open on {}?", ["May 1", "June 1"], None),
        ("Will there be {} cuts?", ["1", "2"], None),
        ("{} open by May 1?", ["Ashholt", "Belvane"], None),
        ("Open by {}?", ["November 30", "June 1"], None),  # That may be yesterday, or next year.
        ("Beaten by {}?", ["Marco", "Junior"], None),
    ],
)
def test_the_ladders_that_a_wording_shows(wording, parts, order):
    markets = [Market(part, "e", wording.format(part)) for part in parts]
    found = event_of(markets, [0.5, 0.3, 0.1], date(2025, 12, 1))
    assert found == Event((), (order,) if order else ())


def test_an_exchanges_strikes_and_exclusive_outcomes():
    strikes = [Market(str(x), "e", f"Rain in June? ({x} in)", above=x) for x in (3, 1)]
    winners = [Market(x, "e", f"Over {x} seats?", exclusive=True) for x in "12"]
    assert event_of(strikes + winners, [0.1] * 4, date(2026, 1, 1)) == Event((2, 3), ((1, 0),))
