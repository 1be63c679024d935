import json

import numpy as np
import pytest

from swm_jax import NewsItem, SocialWorldModel
from swm_jax.analyst.explanations import reports_the_odds
from tests.helpers import DAY, T0, item, read_lines, record, transition, write_lines


def explained(*outcomes, target=0.5, titles="ABC"):
    """Explains a move from 0.4, by items that each have a weight and an effect."""
    weights, effects = np.reshape(outcomes, (-1, 2)).T

    class Given:
        def effects(self, queries):
            return [effects]

        def weights(self, queries):
            return [[*weights, 1 - weights.sum()]]

    news, end = [item(x) for x in titles[: len(outcomes)]], {"t": T0 + DAY, "p": target}
    return SocialWorldModel.load(Given()).explain(
        transition(news=news, attributions=..., target=end)
    )


def test_the_move_picks_the_cause_among_items_of_one_weight():
    outcomes = (0.2, -0.1), (0.2, 0.1), (0.2, 0.55)
    for target, cause in {0.3: "A", 0.5: "B", 0.95: "C"}.items():
        result = explained(*outcomes, target=target)
        assert (result.explained, result.news[0].title, result.news[0].fits) == (True, cause, True)
        assert result.verdict.endswith(f"led by: {cause}")
        assert [x.prior for x in result.news] == [0.2] * 3
        assert sum(x.weight for x in result.news) + result.null_weight == pytest.approx(1)


def test_the_odds_are_the_weights_times_one_ratio():
    def odds(weight):
        result = explained((weight, 0.1))
        return result.news[0].weight / result.null_weight

    assert odds(0.5) / odds(0.1) == pytest.approx(9)
    assert odds(0.5) > 20
    (idle,) = explained((0.3, 0)).news
    assert (idle.weight, idle.fits) == (pytest.approx(0.3), False)


@pytest.mark.parametrize(
    ("outcomes", "target", "words"),
    [
        ([], 0.5, "there is no news"),
        ([(0.001, 0.1)], 0.5, "weight on no news is"),
        ([(0.9, -0.1)], 0.5, "weigh only 0%"),
        ([(0.9, 0.001)], 0.6, "weigh only 0%"),
        ([(0.3, 0.5)], 0.406, "weight on no news is"),
        ([(0.9, 0.1)], 0.4, "hardly moved"),
    ],
)
def test_it_says_when_nothing_does(outcomes, target, words):
    result = explained(*outcomes, target=target)
    assert not result.explained
    assert words in result.verdict


def test_a_report_of_the_odds_is_no_cause():
    titles = ["Polymarket now gives the bridge a 50% chance", "Bridge passes its test"]
    result = explained((0.8, 0.1), (0.1, 0.1), titles=titles)
    assert [(x.title, x.fits) for x in result.news] == [(titles[1], True), (titles[0], False)]
    assert result.news[1].weight == 0
    assert "only report a market's odds" in result.notes[-1]
    assert not explained((1, 0.1), titles=titles).explained


@pytest.mark.parametrize(
    ("headline", "is_report"),
    [
        ("Odds of a town strike rise to 70% in prediction markets", True),
        ("Kalshi traders see Ada as the next mayor", True),
        ("Ben's odds surge", True),
        ("Ada is the new favourite with the bookies", True),
        ("Ben quits the race, sending Ada's Polymarket odds to 95%", False),
        ("Ada's odds jump after Ben quits", False),
        ("Against the odds, unemployment falls", False),
        ("Mayor at odds with the council as rents rise", False),
        ("Kalshi wins its appeal in court", False),
        ("Ben's chances soar to 60%", True),
        ("Underdog Cy defies odds as turnout surges", False),
        ("Court rules in favor of Kalshi", False),
        ("Judge bans Kalshi from taking sports bets", False),
        ("Poll gives Ada 55%", False),
    ],
)
def test_which_headlines_only_report_the_odds(headline, is_report):
    assert reports_the_odds(NewsItem(title=headline), "Will Ada be mayor?") == is_report


def test_news_of_an_exchange_may_move_a_market_about_it():
    assert not reports_the_odds(NewsItem(title="Kalshi's volume is up 50%"), "Will Kalshi list?")


def test_the_command_on_records(swm, world_model, attributor, tmp_path):
    other = record(market_id="m2", question="Will the tunnel open?", target=...)
    file = write_lines(tmp_path / "r.jsonl", record(), other)
    models = ["--world-model", world_model, "--attributor", attributor]
    swm("forecast", file, *models, "--out", tmp_path / "rows")
    row = read_lines(tmp_path / "rows")[0]

    def run(market, day="2026-01-02", *flags, code=0):
        return swm("explain", file, *models, "--market", market, "--day", day, *flags, code=code)

    result = json.loads(run("open BRIDGE", "2026-01-02", "--json"))
    weights = sorted((x["weight"] for x in row["news"]), reverse=True)
    assert sorted((x["prior"] for x in result["news"]), reverse=True) == pytest.approx(weights)
    assert result["move"] == pytest.approx(0.1)
    assert "Owl seen in the woods" in run("m1")
    assert "2 markets match" in run("open", code=2)
    assert "Near it: 2026-01-02" in run("m1", "2026-02-01", code=2)
    assert "no move" in run("m2", code=2)


def test_the_command_on_a_corpus(swm, world_model, attributor, corpus, tmp_path):
    prices = "".join(f"2026-01-{day:02},{0.4 + 0.1 * (day > 19):.1f}\n" for day in range(1, 23))
    (tmp_path / "prices.csv").write_text("date,price\n" + prices)
    news = [item("Bridge passes", "2026-01-19T09:00Z"), item("Bridge late", "2026-01-20T09:00Z")]
    files = tmp_path / "prices.csv", write_lines(tmp_path / "news.jsonl", *news)
    swm("import", *files, "--corpus", corpus, "--question", "Will the bridge open?")
    flags = ["--world-model", world_model, "--attributor", attributor, "--market", "bridge"]
    result = json.loads(swm("explain", "--corpus", corpus, *flags, "--day", "2026-01-20", "--json"))
    assert result["move"] == pytest.approx(0.1)
    assert [x["title"] for x in result["news"]] == ["Bridge passes"]
