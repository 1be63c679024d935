"""After an evening's collection, every view starts from the evening's prices."""

import json

import pytest

from swm_jax import SocialWorldModel, brief
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import open_corpus
from swm_jax.interfaces import bodies, shortening
from swm_jax.interfaces.answers import Answers
from tests.corpora import TODAY, Fan, town

EVENING = TODAY + 18 * 3600
PRICES = {"Ada": 0.2, "Ben": 0.65, "Cy": 0.05}  # At midnight, they were 0.5, 0.3 and 0.1.
NEWS = ["Ada leads"]


@pytest.fixture
def evening(corpus):
    with open_corpus(town(corpus)) as opened:
        for market, price in PRICES.items():
            opened.add_prices(market, {EVENING: price})
    return corpus


def test_a_named_market_has_the_same_rivals_as_its_whole_event(evening):
    swm = SocialWorldModel.load(Fan())
    whole = swm.simulate_corpus(evening, NEWS, event="mayor")
    named = swm.simulate_corpus(evening, NEWS, markets=["Ben", "Ada"])
    assert {x["market_id"]: x["before_price"] for x in whole.as_json()} == PRICES
    assert {x["price_at"] for x in whole.as_json()} == {EVENING}
    assert named.totals == whole.totals
    assert {
        x.market_id: x.latest_price for x in brief(evening, models=swm).markets
    }.items() >= PRICES.items()
    closes = swm.simulate_corpus(evening, NEWS, markets=["Ada"], day="2026-01-20")
    assert [(x["before_price"], x["price_at"]) for x in closes.as_json()] == [(0.5, TODAY)]


def test_the_api_and_an_assistant_get_the_price_and_its_time(evening):
    with open_markets((), evening) as markets:
        answers = Answers(SocialWorldModel.load(Fan()), markets)
        one = answers.simulate(bodies.SimulateBody(market_id="Ada", news=NEWS))
        forecast = answers.forecast(bodies.ForecastBody(market_id="Ada", day=one.market.day))
        across = answers.across(bodies.AcrossBody(news=NEWS, market_ids=["Ada"]))
        (found,) = answers.search("Ada").markets
    (told,) = json.loads(shortening.across(across, 0))["impacts"]
    assert one.market.history[-1] == forecast.market.history[-1] == bodies.TimedPrice(EVENING, 0.2)
    assert (told["before_price"], told["price_at"], found.price) == (0.2, EVENING, 0.2)
    assert told["path"][0]["own_price"] == one.simulations[0].price == pytest.approx(0.4)
