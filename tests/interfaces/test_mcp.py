"""`swm mcp`, through the SDK's own client."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest
from mcp import Client, StdioServerParameters

from swm_jax import SocialWorldModel
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.interfaces.answers import Answers
from swm_jax.interfaces.mcp import make_server
from tests.chat_server import weigher
from tests.corpora import TODAY, Fan, daily, eventful_town, news
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("offline")
TYPED = {"question": "Will Ada win?", "prices": [0.4]}


def test_an_assistant_gets_the_commands_answers_and_changes_nothing(swm, corpus, server):
    server.respond, before = weigher, eventful_town(corpus).read_bytes()
    flags = ["--corpus", str(corpus), "--models=llm:m", "--base-url", server.url]
    calls = {
        "search_markets": {"words": "bridges"},
        "simulate": {"news": ["Good news"], "event_id": "mayor"},
        "explain": {"market_id": "Ben"},
        "brief": {},
    }

    async def ask():
        arguments = ["-m", "swm_jax", "mcp", *flags]
        command = StdioServerParameters(
            command=sys.executable, args=arguments, env=dict(os.environ), cwd=ROOT
        )
        async with Client(command) as client:
            tools = (await client.list_tools()).tools
            assert {x.name: x.annotations.read_only_hint for x in tools} == dict.fromkeys(
                calls, True
            )
            wrong = await client.call_tool(
                "simulate", {"news": ["a"], "question": "Q?", "prices": [4]}
            )
            assert wrong.is_error
            assert "divide by 100" in wrong.content[0].text
            return [json.loads((await client.call_tool(*x)).content[0].text) for x in calls.items()]

    found, simulated, explained, briefed = asyncio.run(ask())
    assert corpus.read_bytes() == before
    assert {market["market_id"] for market in found["markets"]} == {"may", "june"}
    same = json.loads(swm("simulate", *flags, "--news=Good news", "--event=mayor", "--json"))
    assert [x["path"][0]["price"] for x in simulated["impacts"]] == [x["price"] for x in same]
    assert (explained["day"], round(explained["move"], 3)) == ("2026-01-20", 0.08)
    assert briefed["markets"][0]["market_id"] == "june"


def talk(corpus, conversation, model=None, **settings):
    async def run():
        with open_markets((), corpus) as markets:
            answers = Answers(SocialWorldModel.load(model or Fan()), markets, **settings)
            async with Client(make_server(answers)) as client:
                return await conversation(client)

    return asyncio.run(run())


def call(corpus, tool, **arguments):
    return talk(corpus, lambda client: client.call_tool(tool, arguments)).content[0].text


def test_every_tool_calls_the_time_date(corpus):
    eventful_town(corpus)
    day = {"date": "2026-01-17"}
    assert json.loads(call(corpus, "explain", market_id="Ben", **day))["day"] == "2026-01-17"
    assert json.loads(call(corpus, "brief", **day))["now"] == TODAY - 2 * 86_400 - 1
    simulated = json.loads(call(corpus, "simulate", news=["Ben leads"], market_id="Ben", **day))
    assert simulated["impacts"][0]["path"][0]["day"] == "2026-01-18"


@pytest.mark.parametrize(
    ("tool", "arguments", "start"),
    [
        ("brief", {"now": "2026-01-17"}, "brief has no argument 'now'. It takes date, since,"),
        ("explain", {"market_id": "Ben", "day": "2026-01-17"}, "explain has no argument 'day'."),
        ("search_markets", {"q": "Ben"}, "search_markets has no argument 'q'. It takes words,"),
        ("simulate", TYPED | {"news": ["a"], "event_id": "mayor"}, "Give both question and"),
        ("simulate", TYPED | {"news": ["a"], "days": "many"}, "days: "),
        ("simulate", TYPED | {"news": ["a"], "date": "0001-01-01"}, "date: 0001-01-01 is too far"),
        ("explain", {"market_id": "Ben", "date": "2020-01-01"}, "date: This market has no"),
        ("brief", {"date": "0001-01-01T00:00+23:59"}, "date: 0001-01-01T00:00+23:59 is too far"),
    ],
)
def test_a_wrong_argument_is_refused_by_its_name(corpus, tool, arguments, start):
    assert call(eventful_town(corpus), tool, **arguments).startswith(start)


def crowded(corpus):
    """Sixty runners with long questions, all of whom move on the last day, amid wordy news."""
    with open_corpus(corpus, create=True) as opened:
        for i in range(60):
            question = f"Will runner {i} win the élection for mayor, {'as polls say, ' * 8}in May?"
            opened.add_market(Market(f"m{i}", "mayor", question, exclusive=True))
            opened.add_prices(f"m{i}", daily([0.01] * 19 + [0.02]))
        opened.add_news(news(f"mayor {i} " + "“talks” " * 40, TODAY - 99 - i) for i in range(30))
    return corpus


ACROSS = {"news": ["runner wins", "mayor fails"], "event_id": "mayor", "days": 7}
HEADLINES = TYPED | {"news": [f"Ada {i}" for i in range(30)], "days": 60}


@pytest.mark.parametrize(
    ("tool", "arguments", "entries", "keys", "total"),
    [
        ("search_markets", {}, "markets", ["market_id"], 60),
        ("simulate", ACROSS, "impacts", ["name", "market_id"], 120),
        ("simulate", HEADLINES, "simulations", ["news"], 30),
        ("explain", {"market_id": "m0"}, "news", ["news_idx"], 30),
        ("brief", {}, "markets", ["market_id"], 12),
        ("brief", {"since": "2026-01-12"}, "markets", ["market_id"], 12),
    ],
)
def test_a_long_answer_stays_small_and_leads_to_the_rest(
    corpus, tool, arguments, entries, keys, total
):
    async def read_all(client):
        found = []
        while len(found) < total:
            result = await client.call_tool(tool, arguments | {"offset": len(found)})
            assert len(result.model_dump_json(exclude_none=True).encode()) < 9_900
            answer = json.loads(result.content[0].text)
            assert 0 < len(answer[entries]) < total
            found += answer[entries]
            assert f"of the {total} " in answer["left_out"][0]
            assert (f"offset={len(found)}." in answer["left_out"][0]) == (len(found) < total)
        return found

    found = talk(crowded(corpus), read_all)
    assert len({tuple(x[key] for key in keys) for x in found}) == total


def test_a_shortened_what_if_keeps_each_headlines_largest_move(corpus):
    first, second, *_ = json.loads(call(crowded(corpus), "simulate", **ACROSS))["impacts"]
    whole = SocialWorldModel.load(Fan()).simulate_corpus(
        corpus, ACROSS["news"], event="mayor", days=7
    )
    for shown, name in zip((first, second), ACROSS["news"], strict=True):
        top = max((x for x in whole.impacts if x.name == name), key=lambda x: abs(x.move))
        assert (shown["name"], shown["move"]) == (name, round(top.move, 4))
        assert [day["day"] for day in shown["path"]] == ["2026-01-21", "2026-01-27"]


def test_a_search_does_not_wait_and_a_cancelled_call_stops(corpus):
    model, started, resume = Fan(), threading.Event(), threading.Event()
    effects = model.effects
    model.effects = lambda queries: started.set() or (resume.wait(60) and effects(queries))
    weights, days = model.weights, []
    model.weights = lambda queries: days.append(1) or weights(queries)

    async def conversation(client):
        long = TYPED | {"news": ["Ada leads"], "days": 60}
        calls = [asyncio.create_task(client.call_tool("simulate", long)) for _ in range(3)]
        assert await asyncio.to_thread(started.wait, 60)
        for each in calls:
            each.cancel()
        await asyncio.wait(calls)
        assert not (await client.call_tool("search_markets", {})).is_error
        assert not model.read
        resume.set()
        await client.call_tool("simulate", TYPED | {"news": ["Ada leads"]})

    talk(eventful_town(corpus), conversation, model)
    assert len(days) == 2


def test_a_closed_input_ends_the_process_in_the_middle_of_an_answer(server):
    asked, ended = threading.Event(), threading.Event()
    server.respond = lambda request: asked.set() or (ended.wait(120) and weigher(request))
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    question = {"name": "simulate", "arguments": TYPED | {"news": ["Good news"]}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": question},
    ]
    command = [sys.executable, "-m", "swm_jax", "mcp", "--models=llm:m", "--base-url", server.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as mcp:
        try:
            for message in messages:
                mcp.stdin.write(json.dumps(message | {"jsonrpc": "2.0"}).encode() + b"\n")
            mcp.stdin.flush()
            assert asked.wait(60)
            mcp.stdin.close()
            assert mcp.wait(60) == 0
        finally:
            ended.set()
