"""Finding a market by its words or its address, and listing what was found."""

import json
from datetime import date

import pytest

from swm_jax import SwmError, read_markets, read_state
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import Market, open_corpus
from tests.corpora import TODAY, daily, eventful_town, fill, town
from tests.helpers import DAY

QUESTIONS = {
    "a": "Will the Federal Chair visit Mexico's airport?",
    "b": "Will the Fed cut by March 15 or later?",
    "c": "Will the Fed cut by March 15?",
    "d": "Will Xi ban AI by March 1?",
    "e": "Will growth be <5%?",
    "f": "Will growth be >5%?",
    "g": "大桥今年会开通吗",
}


@pytest.fixture
def markets(corpus):
    for key, question in QUESTIONS.items():
        fill(corpus, daily([0.2, 0.3]), question=question, market=key)
    with open_markets((), corpus) as opened:
        yield opened


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("AI", "d"),
        ("Xi", "d"),
        ("fed", "bca"),
        ("will the fed cut by march 15", "cb"),
        ("March 1", "d"),
        ("airports mexico", "a"),
        ("me", "a"),
        ("hair", ""),
        ("growth in Peru", "ef"),
        ("开通", "g"),
        ("?!", ""),
        (" ", "abcdefg"),
        ("polymarket.com/", ""),
    ],
)
def test_the_best_matches_come_first(markets, text, ids):
    assert markets.search(text) == list(ids)


def test_only_a_clear_match_is_picked(markets, corpus):
    assert [markets.find(x) for x in (QUESTIONS["c"], "growth >5%", "Feder")] == ["c", "f", "a"]
    with pytest.raises(SwmError, match="2 markets match"):
        markets.find("Fed")
    with pytest.raises(SwmError, match=r"No markets match .* example: d "):
        markets.find("Xi resigns")
    assert read_markets(corpus, "Xi resigns").empty


def test_of_several_matches_the_one_that_is_open_that_day_is_picked(corpus):
    assert read_state(town(corpus), "Ada mayor").market_id == "Ada"
    with pytest.raises(SwmError, match="2 markets match"):
        read_state(corpus, "Ada mayor", "2026-01-10")
    with open_markets((), corpus) as markets:
        with pytest.raises(SwmError, match="2 markets match"):  # The other moved as it closed.
            markets.find_moved("Ada mayor", date(2026, 1, 19))
        assert markets.search("Ada mayor") == ["Ada", "over"]
        assert markets.find("Will Ada be mayor first?") == "over"


def test_an_address_that_the_corpus_knows(corpus):
    with open_corpus(town(corpus)) as opened:
        opened.watch("polymarket.com/event/mayor/ben", ["Ben"])
        opened.watch("polymarket.com/event/bridge", ["may", "june"])
        opened.add_market(Market("KXOWL-26-A", "KXOWL-26", "An owl?"))
    with open_markets((), corpus) as markets:
        assert markets.find("https://polymarket.com/event/mayor/ben?tid=1") == "Ben"
        assert markets.find("https://kalshi.com/markets/kxowl/owls/kxowl-26") == "KXOWL-26-A"
        with pytest.raises(SwmError, match="2 markets match"):
            markets.find("polymarket.com/event/bridge")
        with pytest.raises(SwmError, match="No markets match"):
            markets.find("polymarket.com/event/mayor")


def test_the_command_lists_open_markets_with_their_changes(swm, corpus):
    with open_corpus(eventful_town(corpus)) as opened:
        opened.add_prices("Ben", {TODAY - 7 * DAY: 0.2})
    ben, *others = json.loads(swm("markets", "mayor", "--corpus", corpus, "--json"))
    assert ben == {
        "market_id": "Ben",
        "event_id": "mayor",
        "question": "Will Ben be elected mayor?",
        "price": 0.38,
        "day": "2026-01-20",
        "day_change": 0.08,
        "week_change": 0.18,
    }
    assert [x["market_id"] for x in others] == ["Ada", "Cy"]
    table = swm("markets", "elected", "Ben", "--corpus", corpus)
    assert "Ben  0.380  +0.080  +0.180  Will Ben be elected mayor?" in table
    assert "Not open on that day: 1." in swm("markets", "first", "--corpus", corpus)
    (then,) = json.loads(swm("markets", "first", "--corpus", corpus, "--date=2026-01-03", "--json"))
    assert (then["day"], then["day_change"], then["week_change"]) == ("2026-01-03", 0, None)


def test_a_long_list_fits_the_screen(swm, corpus):
    long = "Will it " + "really " * 30 + "end?"
    fill(town(corpus, others=30), daily([0.1] * 19 + [0.9]), question=long, market="9" * 77)
    lines = swm("markets", "--corpus", corpus).splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[3] == "9" * 77 and any(line.endswith("end?") for line in lines)
    assert "Not shown: 16 more. Add words, or give --json for all." in lines
