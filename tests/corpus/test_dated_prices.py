"""A price with only a date belongs to that date in any zone, and counts once the day has ended."""

import pandas as pd
import pytest

from swm_jax import brief, evaluate, import_files, read_news, read_state
from swm_jax.analyst.across import choose
from swm_jax.analyst.scenarios import NewsPlan
from swm_jax.corpus.store import Search, Window, open_corpus
from tests.corpora import Fan, daily, fill, news
from tests.helpers import DAY, T0

DAYS = pd.date_range("2026-01-01", periods=30).strftime("%Y-%m-%d")
TABLE = pd.DataFrame({"date": DAYS, "price": [(30 + day) / 100 for day in range(1, 31)]})


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Europe/Berlin", "Pacific/Auckland"])
@pytest.mark.parametrize("day", [25, 30])
def test_a_day_has_the_price_of_its_own_date(corpus, zone, day):
    import_files(TABLE, corpus, question="Will it open?", timezone=zone)
    state = read_state(corpus, "open", f"2026-01-{day}")
    (group,) = choose(corpus, NewsPlan.of("It opens", {}, 1), day=f"2026-01-{day}").days
    assert state.last.p == group.states[0].last.p == (30 + day) / 100


def test_a_replay_is_scored_from_the_price_that_it_saw(corpus, tmp_path):
    import_files(TABLE, corpus, question="Will it open?")
    fill(corpus, items=[news("Owl", T0 + 19 * DAY)])
    result = brief(corpus, models=Fan(), now="2026-01-20T07:00Z", ledger=tmp_path / "ledger")
    assert (result.markets[0].latest_price, result.warnings) == (0.49, [])
    parts = evaluate(tmp_path / "ledger", corpus=corpus)["parts"]
    assert [part["mase"] for part in parts] == pytest.approx([1, 1])


def test_read_news_gives_no_later_jump_away(corpus):
    fill(corpus, daily([0.4] * 21 + [0.7] * 9), [news("The bridge opens", T0 + 19 * DAY - 60)])
    assert len(read_news(corpus, "m1", "2026-01-20")) == 1
    with open_corpus(corpus) as opened:
        opened.set_search("m1", Window(T0 + 18 * DAY, T0 + 21 * DAY), Search(None, 1))
    assert read_news(corpus, "m1", "2026-01-20").empty
