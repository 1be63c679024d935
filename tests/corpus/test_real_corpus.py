from collections import Counter
from datetime import date

import numpy as np
import pytest

from swm_jax.corpus.closes import daily_closes, z_scores
from swm_jax.corpus.import_files import import_files
from swm_jax.corpus.outcomes import outcomes_in
from swm_jax.corpus.ranking import NewsIndex
from swm_jax.corpus.records import read_transitions
from swm_jax.corpus.selection import Selection, select_days
from swm_jax.corpus.store import Window, open_corpus
from swm_jax.models.dynamics.features import volatility
from swm_jax.models.dynamics.plain import plain_quantile
from swm_jax.support.times import midnight
from tests.helpers import DAY, SHARED, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "corpus.db"
    names = "markets.jsonl", "prices.csv.gz", "news.jsonl.gz"
    import_files([SHARED / "data" / "corpus" / name for name in names], path)
    with open_corpus(path) as corpus:
        yield corpus


@pytest.fixture(scope="module")
def transitions():
    files = sorted((SHARED / "data" / "polymarket_2025").glob("*.jsonl"))
    assert len(files) == 3
    return [transition for file in files for transition in read_transitions(file)]


def test_closes_and_z_equal_those_of_records_built_elsewhere(real, transitions):
    for transition in transitions[::7]:
        closes = daily_closes(real.prices(transition.market_id))
        i = [close.t for close in closes].index(transition.t)
        assert [c.p for c in closes[i - 16 : i]] == [price.p for price in transition.history]
        assert z_scores(closes)[i] == pytest.approx(transition.z_score, abs=1e-3)


def test_the_top_30_hold_the_best_scored_item(real, transitions):
    index, found = NewsIndex(real), []
    for t in (t for t in transitions if max(t.scores) >= 0.5):
        best = t.news[t.scores.index(max(t.scores))]
        ours = index.candidates(t.question, Window(t.t - 3 * DAY, t.t), 30)
        found.append(best.article in [item.article for item in ours])
    assert len(found) == 428
    assert sum(found) >= 0.8 * len(found)


def test_real_targets_were_traded_and_latest_histories_are_full(real):
    every, latest = Selection(days="every"), Selection(days="latest").for_corpus(real)
    left_out, states, final_leaps = Counter(), [], {}
    for market in real.markets():
        for day in select_days(real, market, every, Counter()):
            leap = abs(day.p - day.history[-1].p)
            assert not (abs(day.p - 0.5) < 0.01 and leap > 0.45), market
            assert 0 < day.p < 1, market
            if leap > 0.1 and not 0.001 < day.p < 0.999:
                final_leaps[market.market_id] = day.history[-1].p, day.p
        states += select_days(real, market, latest, left_out)
    assert len(states) + left_out.total() == len(real.markets())
    assert final_leaps["253697"] == (0.285, 0.0005)
    assert len(states) == 200
    assert {(len(day.history), day.t - day.history[-1].t) for day in states} == {(16, DAY)}


def test_the_plain_band_holds_its_level_however_decided_a_market_is(real):
    days = outcomes_in(real, midnight(date(2025, 11, 1)))
    days = days.where(np.isfinite(days.windows[:, 0] + days.later[:, 6]))
    price, true = days.windows[:, -1], days.later[:, 6]
    low, high = (plain_quantile(price, volatility(days.windows), 7, end) for end in (0.05, 0.95))
    group = np.digitize(np.minimum(price, 1 - price), [0.05, 0.2])
    held = [((low <= true) & (true <= high))[group == i].mean() for i in range(3)]
    assert held == pytest.approx([0.9] * 3, abs=0.05)
