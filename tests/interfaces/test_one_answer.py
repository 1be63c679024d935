"""A market has one answer, however and wherever it is asked for."""

import asyncio
import json
import re
import zlib
from dataclasses import asdict

import numpy as np
import pytest

from swm_jax import SocialWorldModel, State, brief, build, forecast, read_state
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.inference.caveats import DUE
from swm_jax.interfaces import bodies
from swm_jax.interfaces.answers import Answers
from swm_jax.interfaces.mcp import make_server
from tests.corpora import TODAY, Fan, daily, news, town
from tests.helpers import DAY, read_lines

pytestmark = pytest.mark.usefixtures("offline")

LONG_SHOTS = [f"Nobody{i}" for i in range(12)]
KEYS = ("expected_price", "price", "weight", "effect", "lower", "upper", "rise_probability")


class Erratic:
    """It gives every market its own arbitrary answer, so any difference in what is read shows."""

    def effects(self, queries):
        return [[self._draw(q, x, 1) * 0.8 - 0.4 for x in q.news] for q in queries]

    def weights(self, queries):
        odds = [[self._draw(q, x, 2) for x in q.news] + [0.5] for q in queries]
        return [np.divide(each, sum(each)) for each in odds]

    def _draw(self, query, item, seed):
        return zlib.crc32(f"{seed} {query.state.question} {item.title}".encode()) / 2**32


@pytest.fixture
def crowd(corpus):
    """The town, with a dozen long shots that bring the race for mayor to a total of 1."""
    with open_corpus(town(corpus)) as opened:
        for name in LONG_SHOTS:
            opened.add_market(Market(name, "mayor", f"Is {name} set to win?", exclusive=True))
            opened.add_prices(name, daily([0.1 / 12] * 20))
        opened.add_news([news("Ben is set to win, and be elected mayor by May", TODAY - 60)])
    return corpus


def numbers(day):
    day = day if isinstance(day, dict) else day.as_json()
    return [(day | (day.get("outlook") or {}))[key] for key in KEYS]


@pytest.mark.parametrize(
    "headline", ["Ben is set to win", "Nobody7 will open the bridge by May 31"]
)
def test_alone_in_its_event_and_across_in_every_view(swm, crowd, monkeypatch, headline):
    models = SocialWorldModel.load(Erratic())
    monkeypatch.setattr(SocialWorldModel, "load", lambda *_: models)
    across = models.simulate_corpus(crowd, headline, days=2).impacts
    assert {"Ada", "Nobody3"} <= {x.state.market_id for x in across}
    with open_markets((), crowd) as markets:
        answers = Answers(models, markets)
        for x in across:
            key, event, expected = x.state.market_id, x.state.event_id, numbers(x.path[1])
            in_event = models.simulate_corpus(crowd, ["Other", headline], event=event, days=2)
            command = "simulate", "--corpus", crowd, "--market", key, "--news", headline
            asked = {"market_id": key, "news": [headline], "days": 2}
            tool = asyncio.run(make_server(answers).call_tool("simulate", asked))
            views = [
                next(y for y in in_event.impacts if (y.name, y.state) == (headline, x.state)).path,
                models.simulate_corpus(crowd, headline, markets=[key], days=2)[0].path,
                json.loads(swm(*command, "--days=2", "--json"))[0]["path"],
                answers.simulate(bodies.SimulateBody(**asked)).simulations[0].path,
                json.loads(tool.content[0].text)["impacts"][0]["path"],
            ]
            assert [numbers(path[1]) for path in views] == [expected] * len(views)


@pytest.mark.parametrize("seed", range(5))
def test_an_event_keeps_its_total_and_a_ladder_its_order_on_every_day(crowd, seed):
    story = {"a": {1: f"Story {seed}", 3: [f"Twist {seed}", "Owl"]}}
    swm = SocialWorldModel.load(Erratic())
    race, ladder = (
        swm.simulate_corpus(crowd, scenarios=story, event=x).impacts for x in ("mayor", "bridge")
    )
    may, june = sorted(ladder, key=lambda x: x.state.last.p)
    for day in range(3):
        for key in ("price", "expected_price"):
            assert sum(getattr(x.path[day], key) for x in race) == pytest.approx(1, abs=1e-6)
            assert getattr(may.path[day], key) <= getattr(june.path[day], key) + 1e-9
    for x in (*race, *ladder):
        first = x.path[0]
        expected = first.weight * first.price + (1 - first.weight) * x.state.last.p
        assert first.expected_price == pytest.approx(expected)
        assert all(y.outlook.lower <= y.expected_price <= y.outlook.upper for y in x.path)


def test_serious_rivals_are_read_and_long_shots_crowd_nobody_out(crowd):
    result = SocialWorldModel.load(model := Fan()).simulate_corpus(crowd, "Is Nobody7 set to win?")
    read = {x.state.market_id: x.state.last.p for x in result.impacts if x.read}
    assert read.keys() == set(model.read) >= {"Ada", "Ben", "Cy", "Nobody7"}
    assert sum(price > 0.02 for price in read.values()) >= 10
    assert sum(price < 0.02 for price in read.values()) == 5


def test_a_rival_that_settles_yes_sinks_the_rest(crowd):
    class Crowning(Erratic):
        def effects(self, queries):  # It also takes the news to be good for every rival.
            return [[0.89 if q.state.market_id == "Cy" else 0.05] for q in queries]

        def weights(self, queries):
            return [[0.99, 0.01]] * len(queries)

    swm = SocialWorldModel.load(Crowning())
    cy, ada = swm.simulate_corpus(crowd, "Cy is elected", markets=["Cy", "Ada"])
    assert (cy.expected_price > 0.95, ada.expected_price < 0.02) == (True, True)
    assert ada.outlook.upper < 0.05


def test_heavy_rivals_that_do_not_move_take_nothing_from_the_one_that_does(corpus):
    class Unsure:
        def effects(self, queries):
            return [[0.9 * (q.state.market_id == "Cy")] for q in queries]

        def weights(self, queries):
            return [[0.5, 0.5] if q.state.market_id == "Cy" else [0.99, 0.01] for q in queries]

    cy, ada = SocialWorldModel.load(Unsure()).simulate_corpus(
        town(corpus), "Cy", markets=["Cy", "Ada"]
    )
    assert (cy.weight, cy.price, ada.price) == pytest.approx((0.5, 1, 0), abs=1e-6)


def test_a_markets_own_answer_is_that_of_the_same_market_typed(crowd):
    swm, story = SocialWorldModel.load(Erratic()), {"a": {1: "First", 3: "Third"}}
    for key in ("Ben", "Nobody9"):
        (fitted,) = swm.simulate_corpus(crowd, scenarios=story, markets=key).impacts
        typed = swm.roll_out(fitted.state, story).paths["a"]
        assert [(x.own_price, x.own_expected_price) for x in fitted.path] == [
            (x.price, x.expected_price) for x in typed
        ]
        assert ("only follows" in " ".join(fitted.notes)) == (key == "Nobody9")


@pytest.mark.parametrize("days", [1, 7])
def test_a_forecast_and_a_what_if_of_the_same_news_agree(days):
    swm, state = SocialWorldModel.load(Fan()), State.daily("Will Ada win?", [0.3] * 16)
    ahead = swm.forecast(state, "Ada leads", state.last.t + days * DAY)
    last = swm.roll_out(state, {"a": ["Ada leads"]}, days).paths["a"][-1]
    assert last.expected_price == pytest.approx(ahead.price)
    for key, value in asdict(ahead.outlook).items():
        assert getattr(last.outlook, key) == pytest.approx(value)


def test_a_brief_and_the_api_forecast_a_market_alike_whatever_else_is_listed(crowd, tmp_path):
    (watchlist := tmp_path / "list").write_text("Ada\n")
    swm = SocialWorldModel.load(Erratic())
    (alone,), whole = (brief(crowd, x, swm).markets for x in (watchlist, None))
    assert alone in whole
    assert abs(alone.tomorrow.expected_price - alone.own_expected_price) > 0.001
    with open_markets((), crowd) as markets:
        reply = Answers(swm, markets).forecast(bodies.ForecastBody(market_id="Ada"))
    assert "fitted to those of its event" in reply.notes[-1]
    assert reply.price == pytest.approx(alone.tomorrow.expected_price)
    assert reply.outlook.quantiles == pytest.approx(alone.tomorrow.quantiles)


def test_a_range_past_the_scheduled_end_is_marked_in_every_view(swm, corpus, monkeypatch, tmp_path):
    class Blind(Fan):
        def effects(self, queries):
            assert not any(query.state.scheduled_end for query in queries)
            return super().effects(queries)

    models = SocialWorldModel.load(Blind())
    monkeypatch.setattr(SocialWorldModel, "load", lambda *_: models)
    unmarked = models.forecast(read_state(town(corpus), "x0"), "Snow", TODAY + 7 * DAY).outlook
    with open_corpus(corpus) as opened:
        opened.add_market(Market("x0", "x0", "Snow on hill 0?", scheduled_end=TODAY + 3 * DAY - 1))
    week = models.forecast(state := read_state(corpus, "x0"), "Snow", TODAY + 7 * DAY)
    assert asdict(week.outlook) == asdict(unmarked) | {"due": "2026-01-22"}
    assert DUE in week.notes
    assert DUE not in models.forecast(state, "Snow").notes
    (path,) = models.simulate_corpus(corpus, "Snow", markets="x0", days=4)
    assert [day.outlook.due for day in path.path] == [None, None, "2026-01-22", "2026-01-22"]
    ask = "simulate", "--corpus", corpus, "--news=Snow", "--days=7"
    pages = swm(*ask), swm(*ask, "--market=x0"), swm("brief", "--corpus", corpus)
    for page in (*pages, brief(corpus, models=models).to_html()):
        assert re.search(r"\d \(due|\d\*", page)  # The brief's table has room only for a star.
        assert "is due to resolve" in " ".join(page.split())
    build(corpus, tmp_path / "week", days="latest", horizon=7)
    forecast(tmp_path / "week/latest.jsonl", rows := tmp_path / "rows.jsonl", Blind())
    assert {x["market_id"]: x["due"] for x in read_lines(rows) if "due" in x} == {
        "x0": "2026-01-22"
    }
