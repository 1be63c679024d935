"""A brief of several days, and what its moves made or lost on positions."""

import csv
import json
from datetime import date

import pandas as pd
import pytest

from swm_jax import SocialWorldModel, SwmError, brief
from swm_jax.corpus.lookup import Markets
from swm_jax.corpus.store import Market, open_corpus
from tests.chat_server import weigher
from tests.corpora import TODAY, Fan, daily, fill, news, town
from tests.helpers import DAY, T0

NOW, SINCE = TODAY + 7 * 3600, "2026-01-13"
HELD = "market,side,shares,cost\nAda,no,100,0.45\nBen,yes,200,\nBen,no,50,0.6\nx1,yes,10,\n"


@pytest.fixture
def week(corpus):
    """Ben takes 0.2 from his rivals on 2026-01-18, and the last day moves only a little."""
    prices = {
        "Ben": [0.5, 0.5, 0.52],
        "Ada": [0.34, 0.34, 0.33],
        "Cy": [0.06] * 3,
        "x0": [0.2, 0.1, 0.1],
    }
    with open_corpus(town(corpus, others=2)) as opened:
        for market, own in prices.items():
            opened.add_prices(market, daily(own, TODAY - 2 * DAY))
        opened.add_news([news("Ben leads", TODAY - 2 * DAY - 3600)])
    return corpus


@pytest.fixture
def held(tmp_path):
    (file := tmp_path / "held.csv").write_text(HELD)
    return file


def test_an_event_is_one_story_under_one_cause(week):
    result = brief(week, models=Fan(), now=NOW, since=SINCE)
    race, snow = result.episodes
    assert (str(race.day), race.status, race.news[0].title) == (
        "2026-01-18",
        "explained",
        "Ben leads",
    )
    assert [(x.market_id, x.change) for x in race.movers] == [
        ("Ben", 0.2),
        ("Ada", -0.16),
        ("Cy", -0.04),
    ]
    assert (str(snow.day), snow.status) == ("2026-01-19", "no news")
    net = [(x.market_id, x.period.change, len(x.period.large_days)) for x in result.markets]
    assert net[:4] == [("Ben", 0.22, 1), ("Ada", -0.17, 1), ("x0", -0.1, 1), ("Cy", -0.04, 1)]
    assert 'href="#market_id=Ada&amp;day=2026-01-18"' in result.to_html(whole=False)


def test_a_fall_is_told_with_its_riser_though_that_is_not_watched(week):
    (race,) = brief(week, ["Ada"], Fan(), now=NOW, since=SINCE).episodes
    assert (race.movers[0].market_id, race.market_id, race.status) == ("Ben", "Ben", "explained")


def test_the_first_days_own_move_is_left_out(week):
    result = brief(week, ["Ben"], Fan(), now=NOW, since=date(2026, 1, 18))
    assert (result.episodes, result.markets[0].period.change) == ([], 0.02)


def test_a_days_verdict_is_that_of_explain(week):
    swm, seen = SocialWorldModel.load(Fan()), []
    result = brief(week, models=swm, now=NOW, since=SINCE)
    with open_corpus(week) as opened:
        for market in result.markets:
            for day in market.period.large_days:
                why = swm.explain(Markets(opened).transition(market.market_id, day.day))
                assert (day.status == "explained", day.change) == (
                    why.explained,
                    pytest.approx(why.move),
                )
                assert [x.weight for x in day.news] == [x.weight for x in why.news[: len(day.news)]]
                seen.append(why.explained)
    assert set(seen) == {True, False}


def test_no_later_data_changes_a_replayed_week(week, held):
    def replay():
        return brief(week, models=Fan(), now=NOW, since=SINCE, positions=held).as_json()

    before = replay()
    with open_corpus(week) as opened:
        opened.add_prices("Ben", {NOW + 1: 0.9, TODAY + DAY: 1})
        opened.add_news([news("Ben fails", NOW + 1)])
        opened.add_market(Market("x1", "x1", "Snow on hill 1?", payout=1, settled_at=NOW + 1))
    assert replay() == before


@pytest.mark.parametrize("since", ["2026-01-20", "2027-01-01", "last week"])
def test_a_first_day_that_is_not_past_is_refused(week, since):
    with pytest.raises(SwmError, match=r"^since: "):
        brief(week, models=Fan(), now=NOW, since=since)


def test_gains_by_hand(week, held):
    day = brief(week, ["x0"], Fan(), now=NOW, positions=held)
    assert ([x.gain for x in day.positions], day.gain) == ([4, 1, -1, 0], 4)
    assert [x.market_id for x in day.markets] == ["Ben", "Ada", "x1", "x0"]
    assert next(iter(day.sections)) == "Your markets"
    whole = brief(week, models=Fan(), now=NOW, since=SINCE, top=1, positions=pd.read_csv(held))
    assert [(x.gain, x.worth, x.gain_on_cost) for x in whole.positions] == [
        (44, 104, None),  # 200 Yes went from 0.30 to 0.52.
        (17, 67, 22),  # 100 No went from 0.50 to 0.67, and cost 0.45.
        (-11, 24, -6),  # 50 No went from 0.70 to 0.48, and cost 0.60.
        (0, 2, None),
    ]
    assert (whole.gain, [x.market_id for x in whole.markets]) == (50, ["Ben", "Ada", "x1"])


def test_a_market_that_ended_counts_at_its_payout_or_is_named(week, tmp_path):
    end = TODAY - 3 * DAY + 7200
    fill(week, daily([0.4] * 17), market="paid", payout=1, settled_at=end)
    fill(week, daily([0.4] * 17), market="unpaid", closed_at=end)
    fill(week, daily([0.4] * 3), market="old", payout=1, settled_at=T0 + 3 * DAY)
    fill(week, daily([0.4] * 3), market="silent")
    fill(week, daily([0.2, 0.3], TODAY - DAY), market="young")
    names = ["paid", "young", "unpaid", "old", "silent"]
    held = pd.DataFrame({"market": names, "side": "yes", "shares": 10})
    result = brief(week, ["x1"], Fan(), now=NOW, since=SINCE, positions=held)
    assert [x.gain for x in result.positions] == [6, 1, None, 0, None]
    assert "ended on 2026-01-17, and its payout is unknown" in result.to_html()
    result.save(file := tmp_path / "brief.csv")
    rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    assert sum(float(row["gain"] or 0) for row in rows) == result.gain == 7
    assert brief(week, ["x1"], Fan(), now=NOW, positions=held).gain == 1


@pytest.mark.parametrize("flags", [[], ["--since", SINCE]])
def test_the_command_fits_100_columns_and_keeps_positions_private(
    swm, week, server, tmp_path, monkeypatch, flags
):
    monkeypatch.setenv("COLUMNS", "80")
    prices = daily([0.4] * 20) | {TODAY + 3 * 3600: 0.5}
    fill(week, prices, question="Will it " + "really " * 20 + "be?", scheduled_end=TODAY + 9 * 3600)
    (held := tmp_path / "held.csv").write_text("market,side,shares,cost\nBen,no,73519,0.61873")
    ledger, server.respond = tmp_path / "ledger.jsonl", weigher
    command = ["brief", "--corpus", week, "--now", NOW, "--positions", held, "--ledger", ledger]
    command += ["--models=llm:m", "--base-url", server.url, *flags]
    swm(*command, "--now", NOW - 2 * DAY)  # This gives the track record some rows.
    shown = swm(*command)
    assert "The plain band is" in shown
    assert max(map(len, shown.splitlines())) <= 100
    assert ("-16,174.18" if flags else "-1,470.38") in shown
    assert json.loads(swm(*command, "--json"))["positions"][0]["shares"] == 73519
    assert server.requests
    assert not any(x in ledger.read_text() + str(server.requests) for x in ("73519", "0.61873"))


def test_a_position_with_an_old_price_keeps_its_worth(corpus):
    with open_corpus(town(corpus)) as opened:
        opened.add_market(Market("lag", "lag", "Will it lag?"))
        opened.add_prices("lag", daily([0.6] * 19))
    held = [{"market": "lag", "side": "yes", "shares": 100}]
    (lag,) = brief(corpus, models=Fan(), positions=held).positions
    assert (lag.worth, lag.gain, lag.note) == (60, None, "Its last price is from 2026-01-19.")
