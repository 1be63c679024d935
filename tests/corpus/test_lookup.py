import os
import sqlite3
from pathlib import Path

import pytest

from swm_jax import SocialWorldModel, SwmError, read_markets, read_prices, read_state
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import open_corpus
from tests.chat_server import weigher
from tests.corpora import Fan, daily, fill, news, town
from tests.helpers import DAY, T0

EVENING = T0 + 3 * DAY + 20 * 3600


def test_with_no_day_a_state_ends_at_the_latest_price(swm, server, corpus):
    fill(corpus, daily([0.1, 0.2, 0.25, 0.3]) | {EVENING: 0.8})
    state = read_state(corpus, "m1")
    assert ([x.p for x in state.history], state.last.t) == ([0.1, 0.2, 0.25, 0.8], EVENING)
    assert read_state(corpus, "m1", "2026-01-04").last.p == 0.3
    with open_markets((), corpus) as markets:  # The page and the API ask in this way.
        assert [(x.t, x.p) for x in markets.transition("m1").history] == [
            (x.t, x.p) for x in state.history
        ]
    server.respond = weigher
    models = "--models=llm:m", "--base-url", server.url
    table = swm("simulate", "--corpus", corpus, "--market=m1", "--news=Good news", *models)
    assert "(at 0.800 on 2026-01-04 at 20:00 UTC)" in " ".join(table.split())


def test_a_young_markets_state_is_still_daily(corpus):
    fill(corpus, daily([0.25, 0.3], start=T0 + 2 * DAY) | {EVENING: 0.8})
    assert [(x.t, x.p) for x in read_state(corpus, "m1").history] == [(EVENING, 0.8)]


def test_a_state_has_a_dated_price_from_its_own_day_on(corpus):
    fill(corpus, daily([0.1, 0.2]))
    with open_corpus(corpus) as opened:
        opened.add_prices("m1", {T0 + 2 * DAY: 0.9}, known_at={T0 + 2 * DAY: T0 + 3 * DAY - 1})
    assert [read_state(corpus, "m1", f"2026-01-0{day}").last.p for day in (2, 3)] == [0.2, 0.9]


def test_all_of_a_markets_traded_prices(corpus):
    traded = [0.1 + i / 200 for i in range(40)]
    prices = read_prices(fill(corpus, daily([*traded, 1])), "bridge")
    assert prices.tolist() == traded
    assert str(prices.index[0]) == "2026-01-01 00:00:00+00:00"


def test_any_day_with_an_earlier_price_is_explained(corpus):
    items = [news("Ashholt bridge passes", T0 + DAY / 2), news("Ashholt fails", T0 + 42.5 * DAY)]
    fill(corpus, daily([0.2, 0.4, 0.35, *[None] * 40, 0.15]), items)
    swm = SocialWorldModel.load(Fan())
    young, late = (swm.explain_corpus(corpus, "bridge", x) for x in ("2026-01-02", "2026-02-13"))
    assert (young.move, late.move) == pytest.approx((0.2, -0.2))
    assert [x.news[0].title for x in (young, late)] == [x.title for x in items]
    assert [any("from before 2026-01-28" in note for note in x.notes) for x in (young, late)] == [
        False,
        True,
    ]
    with open_markets((), corpus) as markets:
        assert [x.p for x in markets.transition("m1", young.day.replace(day=3)).history] == [
            0.2,
            0.4,
        ]
    for day in ("2026-01-01", "2026-01-10"):
        with pytest.raises(SwmError, match="Near it: 2026-01-02"):
            swm.explain_corpus(corpus, "m1", day)


def test_a_settlement_is_listed_as_a_time(corpus):
    fill(corpus, daily([0.1]), payout=1, settled_at=T0 + DAY)
    assert str(read_markets(corpus).settled_at[0]) == "2026-01-02 00:00:00+00:00"


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc to list open files")
def test_a_replaced_corpus_is_closed(corpus, tmp_path):
    def held():
        links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        return [link for link in links if link.startswith(str(corpus))]

    with open_markets((), town(corpus)) as markets:
        for others in range(3):
            assert markets.refreshed().latest.open_in("mayor")
            town(tmp_path / "new.db", others).replace(corpus)
            assert len(markets.refreshed().questions) == 6 + others
            assert held() == [str(corpus)]
    assert held() == []


def test_a_replaced_corpus_stays_open_for_a_reader_that_has_it(corpus, tmp_path):
    with open_markets((), town(corpus)) as markets:
        in_use = markets.corpus
        town(tmp_path / "new.db", others=0).replace(corpus)
        assert (len(markets.refreshed().questions), len(in_use.markets())) == (6, 18)
        db, in_use = in_use.db, None
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            db.execute("SELECT 1")
