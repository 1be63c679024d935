"""The brief, its ledger and its track record."""

import csv
import json
import subprocess
import sys
import time

import numpy as np
import pytest

from swm_jax import SocialWorldModel, SwmError, brief, evaluate
from swm_jax.analyst.brief.morning import Morning
from swm_jax.corpus.store import Market, Search, Window, open_corpus
from swm_jax.method.protocols import About
from swm_jax.models.dynamics.plain import PlainBand
from swm_jax.support import jsonl
from swm_jax.support.times import iso_time
from tests.chat_server import weigher
from tests.corpora import TODAY, Fan, daily, eventful_town, fill, news
from tests.helpers import DAY, ROOT, T0, read_lines, write_lines

MORNING = TODAY + 7 * 3600


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


def by_id(result):
    return {market.market_id: market for market in result.markets}


def test_moves_with_a_cause_without_one_and_with_no_news_stand_apart(corpus):
    result = brief(eventful_town(corpus), models=Fan(), now=MORNING)
    large = {title: [x.market_id for x in some] for title, some in result.sections.items()}
    assert list(large.values())[:3] == [["june"], ["Ben"], ["x0"]]
    ben, june, hill = (by_id(result)[key] for key in ("Ben", "june", "x0"))
    assert (ben.status, june.status, hill.status) == ("explained", "unexplained", "no news")
    assert (ben.price, ben.change, ben.unusual) == pytest.approx((0.38, 0.08, 8))
    assert {story.url for story in ben.news} == {"https://example.org/ben", None}
    assert ben.week.lower < ben.lower < ben.tomorrow.expected_price <= ben.upper < ben.week.upper
    assert (str(ben.tomorrow.day), str(ben.week.day)) == ("2026-01-21", "2026-01-27")
    assert result.may_move[0] is ben
    ada = by_id(result)["Ada"]
    assert ada.tomorrow.expected_price < ada.own_expected_price == 0.5
    assert "over" not in by_id(result)


def test_an_unexplained_move_shows_its_nearest_news(corpus):
    result = brief(eventful_town(corpus), models=Fan(), now=MORNING)
    (story,) = by_id(result)["june"].news
    assert story.title == "A history of the bridge, open to all"
    assert "The nearest:" in (page := result.to_html()) and "It has a weight of 0%" in page
    assert not by_id(result)["x0"].news


def test_a_story_that_shares_only_one_name_is_not_offered(corpus):
    items = [news("A new video from the Supreme Cats", TODAY - 60)]
    items += [news("Yen slides", TODAY - 90, "The Supreme Court heard a party leader.")]
    fill(corpus, daily([0.3] * 19 + [0.6]), items, "Will Orlo be out as Supreme Leader?")
    (market,) = brief(corpus, models=Fan(), now=MORNING).markets
    assert (market.status, market.news) == ("no news", [])


def test_a_market_links_to_the_day_of_its_move(corpus):
    page = brief(eventful_town(corpus), models=Fan(), now=MORNING).to_html(whole=False)
    assert '<h4><a href="#market_id=Ben&amp;day=2026-01-20">' in page
    assert page.index('id="record"') < page.index("market_id=")


def test_a_list_of_ids_is_a_watchlist(corpus):
    result = brief(eventful_town(corpus), ["bridge", "Ben", 7], Fan(), now=MORNING)
    assert (set(by_id(result)), result.absent[0].market_id) == ({"may", "june", "Ben"}, "7")
    with pytest.raises(SwmError, match="watchlist: Give a file, or a list"):
        brief(corpus, [], Fan(), now=MORNING)


def test_the_track_record_says_what_it_left_out_or_could_not_read(corpus, ledger):
    other = Fan()
    other.about = About("other")
    brief(fill(corpus, daily([0.4] * 20)), models=other, now="2026-01-18", ledger=ledger)
    assert "2 rows by other models" in brief(corpus, None, Fan(), ledger=ledger).verdict
    ledger.write_text(ledger.read_text().replace("\n", "\nbroken\n", 1))
    with open_corpus(corpus) as opened:
        record = Morning(opened, None, MORNING).record(SocialWorldModel(Fan()), ledger)
    assert "cannot be read. ledger.jsonl, line 2" in record["verdict"]


def test_a_watchlist_says_what_it_could_not_brief(corpus, tmp_path):
    with open_corpus(eventful_town(corpus)) as opened:
        opened.add_prices("x1", {TODAY: 1})
    (file := tmp_path / "list").write_text("bridge\nover\nx1\nnope\n")
    result = brief(corpus, file, Fan(), now=TODAY + 3 * DAY)
    assert set(by_id(result)) == {"may", "june"}
    assert [x.why[:15] for x in result.absent] == [
        "The corpus does",
        "It closed on 20",
        "It seems to be ",
    ]
    assert "2 of the 2 prices are old" in result.warnings[0]
    assert str(result.markets[0].tomorrow.day) == "2026-01-24"


def test_no_later_data_changes_a_replay(corpus, ledger):
    def replay():
        return brief(corpus, models=Fan(), now=MORNING, ledger=ledger).to_html()

    eventful_town(corpus)
    before = replay()
    with open_corpus(corpus) as opened:
        opened.add_prices("Ben", daily([0.9, 1], TODAY + DAY) | {MORNING + 1: 0.7})
        opened.add_news([news("Ben fails", MORNING + 1), news("Ben fails again", "2026-01-20")])
        opened.add_market(Market("Cy", "mayor", "Will Cy be elected mayor?", closed_at=MORNING + 1))
        opened.add_market(Market("new", "mayor", "Will Di win?", exclusive=True))
        opened.add_prices("new", {TODAY + DAY: 0.3})
        opened.note_fetch("a feed", MORNING + 1, "It failed.")
    brief(corpus, models=Fan(), now=MORNING + DAY, ledger=ledger)
    assert replay() == before


def test_a_live_brief_logs_forward_rows_and_nowcasts_once(corpus, ledger, monkeypatch):
    fill(corpus, daily([0.4] * 20), [news("Ashholt wins", TODAY + 60)], "Will Ashholt win?")
    for hours in (0, 1):
        monkeypatch.setattr(time, "time", lambda hours=hours: MORNING + 3600 * hours)
        brief(corpus, models=Fan(), ledger=ledger)
    rows = read_lines(ledger)
    assert [(x["task"], x["horizon"], x["pred_price"]) for x in rows] == [
        *(("forecast", days, 0.4) for days in (1, 7)),
        *(("nowcast", days, pytest.approx(0.55)) for days in (1, 7)),
    ]
    assert {(x["issued_at"], x["replayed"], x["model"]) for x in rows} == {(MORNING, False, "fan")}
    assert evaluate(ledger, corpus=corpus)["unscored"] == 4

    fill(corpus, {TODAY + DAY: 0.5}, question="Will Ashholt win?")
    record = evaluate(ledger, corpus=corpus)
    assert [(x["kind"], x["mase"]) for x in record["parts"]] == [
        ("forward", 1),
        ("nowcast", pytest.approx(0.5)),
    ]
    # The market had already moved when the rows were issued, though the corpus did not know yet.
    fill(corpus, {TODAY + 7200: 0.48}, question="Will Ashholt win?")
    (part,) = evaluate(ledger, corpus=corpus)["parts"]
    assert (part["kind"], part["n"], part["mase"]) == ("forward", 1, pytest.approx(0.1 / 0.02))


def test_thirty_mornings_by_hand(swm, corpus, ledger, monkeypatch):
    prices = (0.5 + np.random.default_rng(0).normal(0, 0.01, (6, 47)).cumsum(axis=1)).round(3)
    for i, own in enumerate(prices):
        fill(corpus, daily(own.tolist()), market=f"m{i}")
    plain = SocialWorldModel.load(Fan(), calibration=PlainBand())
    for day in range(16, 46):
        monkeypatch.setattr(time, "time", lambda day=day: T0 + day * DAY + 60)
        result = brief(corpus, models=plain, ledger=ledger)
        assert ("too short" in result.verdict) == (day < 26)
    (record,) = json.loads(swm("evaluate", ledger, "--corpus", corpus, "--json"))
    day, week = record["parts"]
    sizes = abs(np.diff(prices))
    usual = np.array([sizes[:, d - 15 : d].mean(axis=1) for d in range(16, 46)]).T
    reach = 1.2 * (0.0005 + 0.06 * (prices * (1 - prices))[:, 16:46] + usual)
    moves = sizes[:, 16:]
    assert (day["n"], week["n"], record["unscored"]) == (180, 144, 36)
    assert day["mae"] == pytest.approx(moves.mean())
    assert day["uncertainty"]["coverage"] == pytest.approx((moves <= reach + 1e-6).mean())
    score = 2 * reach + 20 * (moves - reach).clip(0, None)
    assert day["uncertainty"]["interval_score"] == pytest.approx(score.mean())
    assert "not clearly different from predicting no change" in swm(
        "evaluate", ledger, "--corpus", corpus
    )


def test_late_and_replayed_rows_are_never_forward(corpus, ledger):
    fill(corpus, daily([0.4, 0.5]))
    row = {"market_id": "m1", "t": T0 + DAY, "before_price": 0.4, "pred_delta": 0.1}
    write_lines(
        ledger, row | {"issued_at": iso_time(T0 + DAY)}, row | {"issued_at": T0, "replayed": True}
    )
    record = evaluate(ledger, corpus=corpus)
    assert ([part["kind"] for part in record["parts"]], record["all"]["n"]) == (
        ["replayed", "late"],
        0,
    )
    assert set(record.to_frame()["kind"]) == {"replayed", "late"}
    assert evaluate(write_lines(ledger, row), corpus=corpus)["all"]["mase"] == pytest.approx(0)


def test_an_old_corpus_is_replayed_and_the_future_is_refused(corpus, ledger):
    assert brief(eventful_town(corpus), models=Fan(), ledger=ledger).now == TODAY
    assert all(row["replayed"] for row in read_lines(ledger))
    with pytest.raises(SwmError, match="in the future"):
        brief(corpus, models=Fan(), now=time.time() + 2 * DAY)
    with pytest.raises(SwmError, match="would be lost"):
        brief(corpus, models=Fan(), ledger=write_lines(ledger, {"mine": 1}))


def test_a_failed_write_loses_nothing(corpus, ledger, monkeypatch):
    brief(eventful_town(corpus), models=Fan(), now="2026-01-18", ledger=ledger)
    before, encode, count = ledger.read_bytes(), jsonl.encode, iter(range(3))
    monkeypatch.setattr(jsonl, "encode", lambda row: [encode(row)][next(count) // 2])
    with pytest.raises(IndexError):
        brief(corpus, models=Fan(), now="2026-01-19", ledger=ledger)
    assert ledger.read_bytes() == before


def test_two_writers_lose_nothing(ledger):
    program = (
        "import sys; from swm_jax.inference.ledger import *\n"
        "for i in range(30): append(sys.argv[1], [Prediction(format_version=1, t=9, pred_delta=0, "
        "market_id=name, issued_at=1) for name in (f'both{i}', f'{sys.argv[2]}{i}')])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", program, ledger, x], cwd=ROOT) for x in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    names = [row["market_id"] for row in read_lines(ledger)]
    assert len(names) == len(set(names)) == 90


def test_the_command_with_trained_models_in_each_form(
    swm, corpus, world_model, attributor, tmp_path
):
    command = ["brief", "--corpus", eventful_town(corpus), "--top=4"]
    command += ["--world-model", world_model, "--attributor", attributor]
    page = tmp_path / "b.html"
    assert "Large moves with no news to go by" in swm(*command, "--out", page)
    assert "<script" not in page.read_text()
    (first, *_) = json.loads(swm(*command, "--json", "--out", page))["markets"]
    assert {"market_id", "price", "change", "unusual", "news", "lower", "upper"} <= set(first)


def test_an_llm_is_asked_nothing_twice_and_a_dry_run_logs_nothing(swm, corpus, server, ledger):
    server.respond = weigher
    command = ["brief", "--corpus", eventful_town(corpus), "--ledger", ledger]
    command += ["--models=llm:m", "--base-url", server.url]
    swm(*command, "--dry-run")
    assert not (server.requests or ledger.exists())
    swm(*command)
    asked = len(server.requests)
    swm(*command)
    assert len(server.requests) == asked > 0


def test_text_stays_text_in_the_page_and_the_csv(corpus, tmp_path):
    result = brief(eventful_town(corpus), models=Fan(), now=MORNING)
    page = result.to_html()
    assert "&lt;img" in page
    assert "javascript:" not in page
    result.save(tmp_path / "brief.csv")
    rows = csv.DictReader((tmp_path / "brief.csv").read_text("utf-8-sig").splitlines())
    assert {row["source"] for row in rows} == {"", "'=Post"}


@pytest.mark.parametrize(
    ("prices", "later", "section", "change"),
    [
        ([0.3] * 18 + [None, 0.7], {}, "no news to go by", 0.4),
        ([0.3, 0.3, None] * 6 + [0.3, 0.7], {}, "no news to go by", 0.4),
        ([None] * 18 + [0.3, 0.7], {}, "no news to go by", 0.4),
        ([0.3] * 20, {TODAY + 6 * 3600: 0.7}, "since the last close", 0),
        ([0.3] * 15 + [0.7], {}, "Other markets", 0.4),
    ],
)
def test_a_jump_after_a_gap_since_the_close_or_long_ago(corpus, prices, later, section, change):
    fill(corpus, daily(prices) | later, [news("Zed wins the Harl Open", TODAY - 60)])
    result = brief(corpus, models=Fan(), now=MORNING)
    ((title, (market,)),) = result.sections.items()
    assert (title.endswith(section), market.change) == (True, change)
    assert ("As of" in result.to_html()) == (None in prices[-2:] or len(prices) < 20)


def test_odd_and_closed_markets_stop_nothing(corpus, tmp_path):
    fill(corpus, {TODAY - 46 * 3600: 0.3, TODAY: 0.4}, market="odd")
    with open_corpus(corpus) as opened:
        for name in "ab":
            opened.add_market(Market(name, "gone", f"{name}?", closed_at=T0))
    (file := tmp_path / "list").write_text("odd\ngone")
    result = brief(corpus, file, Fan(), now=MORNING)
    assert [x.why[:14] for x in result.absent] == ["None of its ma", "The prices are"]
    for _ in range(2):
        result.save(tmp_path / "brief.csv")


def test_rows_of_one_close_count_once_and_levels_stay_apart(corpus, ledger):
    fill(corpus, {T0 + 1800 * i: 0.4 for i in range(48 * 5)})
    for minutes, level in ((-20, 0.9), (360, 0.9), (360, 0.5)):
        brief(corpus, models=Fan(), now=T0 + 3 * DAY + 60 * minutes, ledger=ledger, level=level)
    parts = evaluate(ledger, corpus=corpus)["parts"]
    assert [(part["level"], part["n"]) for part in parts] == [(0.5, 1), (0.9, 1)]


def test_an_earlier_versions_rows_stay_in_the_track_record_but_apart(swm, corpus, ledger):
    def morning(day, name, identity):
        model = Fan()
        model.about = About(name, identity)
        return brief(corpus, models=model, now=T0 + day * DAY + 60, ledger=ledger)

    fill(corpus, daily([0.4] * 24))
    for day, name in ((17, "fan"), (18, "fan"), (19, "other")):
        morning(day, name, f"old {name}")
    assert "fan, earlier" in morning(20, "fan", "new").to_html()
    record = morning(21, "fan", "new").record
    assert [(x["n"], x.get("earlier")) for x in record["parts"]] == [(1, None), (2, True)]
    table = swm("evaluate", ledger, "--corpus", corpus)
    assert all(f"({part['model_id']})" in table for part in record["parts"])


def test_a_world_model_alone_gives_moves_and_ranges(corpus):
    result = brief(eventful_town(corpus), models=SocialWorldModel(Fan()), now=MORNING)
    ben = by_id(result)["Ben"]
    assert (ben.status, ben.large, ben.tomorrow.expected_price) == ("unknown", True, 0.38)


def test_an_open_market_is_briefed_at_its_leap(corpus):
    fill(corpus, daily([0.61] * 19 + [0.9995]))
    (market,) = brief(corpus, models=Fan(), now=MORNING).markets
    assert (market.price, market.large) == (0.9995, True)


def test_a_replay_sees_no_price_whose_day_has_not_ended(corpus):
    with open_corpus(fill(corpus, daily([0.4] * 19))) as opened:
        opened.add_prices("m1", {TODAY: 0.8}, {TODAY: TODAY + DAY - 1})
    seen = [brief(corpus, models=Fan(), now=now) for now in (MORNING, "2026-01-20", None)]
    assert [result.markets[0].latest_price for result in seen] == [0.4, 0.8, 0.8]


def test_a_replay_gets_no_news_that_was_sought_for_a_later_jump(corpus):
    prices = daily([0.4] * 21 + [0.7] * 9)
    fill(corpus, prices, [news("Ashholt wins", TODAY - 60)], "Will Ashholt win?")
    assert brief(corpus, models=Fan(), now=MORNING).markets[0].coming
    with open_corpus(corpus) as opened:
        opened.set_search("m1", Window(TODAY - DAY, TODAY + 2 * DAY), Search(None, 1))
    result = brief(corpus, models=Fan(), now=MORNING)
    assert not result.markets[0].coming
    assert "--days every" in result.warnings[0]


def test_a_brief_claims_no_news_that_came_while_it_worked(corpus):
    fill(corpus, daily([0.4] * 19 + [0.7]), [news("Owl", TODAY - 8 * DAY)], "Will Ashholt win?")

    def collect(*_):
        fill(corpus, items=[news("Ashholt wins", TODAY - 60)])

    with open_corpus(corpus, read_only=True) as opened:
        result = Morning(opened, None, MORNING).brief(
            SocialWorldModel(Fan(), Fan()), interrupt=collect
        )
    assert (result.markets[0].status, result.news_at) == ("no news", TODAY - 8 * DAY)
    assert "The news is old" in result.warnings[0]
    assert brief(corpus, models=Fan(), now=MORNING).markets[0].status == "explained"


def test_a_market_that_never_traded_says_so(corpus):
    fill(corpus, daily([0.5] * 20), platform="polymarket")
    (absent,) = brief(corpus, models=Fan(), now=MORNING).absent
    assert "empty order book" in absent.why
