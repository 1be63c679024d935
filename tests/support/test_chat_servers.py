"""Runs each command that asks a chat server, against the habits of real servers."""

import json
from pathlib import Path

import pytest
from urllib3.util import parse_url

from swm_jax import ModelSettings, SocialWorldModel
from swm_jax.support.chat_address import key_variable
from tests.chat_server import (
    ChatServer,
    dashscope,
    error,
    gemini,
    groq,
    judge,
    lm_studio,
    refusing,
    says,
    weigher,
)
from tests.corpora import eventful_town
from tests.helpers import item, read_lines, record, write_lines
from tests.web_server import Response

SIMULATE = ["simulate", "--question", "Will it open?", "--prices", "0.4", "--models", "llm:m"]
COMMANDS = {
    "label": ["label", "r.jsonl", "--model", "m"],
    "simulate": [*SIMULATE, "--news", "Good"],
    "forecast": ["forecast", "r.jsonl", "--models", "llm:m", "--out", "p.jsonl"],
    "baseline": ["baseline", "llm", "r.jsonl", "--model", "m", "--out", "p.jsonl"],
    "reproduce": [
        *("reproduce", "data", "--model", "m"),
        *(f"--skip={name}" for name in ("swm", "networks", "tuned", "ridge", "timecap")),
    ],
}
every_command = pytest.mark.parametrize("command", COMMANDS)


def anything(request):
    if "Reply with the word OK" in request.prompt or '"price"' in request.prompt:
        return weigher(request) if "Prices up to" in request.prompt else says("OK")
    return judge(request)


@pytest.fixture
def run(swm, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.respond = anything
    news = [item("Good 70"), item("Bad 20")]
    write_lines(Path("r.jsonl"), record(news=news, attributions=...))

    def run(command, *flags, code=0):
        if command == "reproduce" and not Path("data").exists():
            Path("data").mkdir()
            write_lines(Path("data/test.jsonl"), record(news=news, attributions=...))
            write_lines(Path("data/train.jsonl"), *map(earlier, range(10, 30)))
        return swm(*COMMANDS[command], "--base-url", server.url, *flags, code=code)

    return run


def earlier(days):
    row = record(attributions=..., news=[])
    back = [price | {"t": price["t"] - days * 86_400} for price in (*row["history"], row["target"])]
    return row | {"history": back[:-1], "target": back[-1]}


def scores():
    (row,) = read_lines(Path("r.labelled.jsonl"))
    return [entry["score"] for entry in row["attributions"]]


def keys(server):
    return {request.headers.get("Authorization") for request in server.requests}


@every_command
def test_a_server_gets_only_its_own_key_and_a_refusal_names_it(run, server, monkeypatch, command):
    server.respond = lambda request: (
        anything(request) if request.headers.get("Authorization") == "Bearer own" else error(401)
    )
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with ChatServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv(other.key_variable, "for-another")
        # A study goes on without the step, and says why.
        message = run(command, code=0 if command == "reproduce" else 2)
        assert f"Set {server.key_variable} " in message
        assert "OPENAI_API_KEY is sent only to" in message
        assert keys(server) == {None}
        monkeypatch.setenv(server.key_variable, "own")
        run(command)
    assert keys(server) == {None, "Bearer own"}
    assert not other.requests


def test_a_redirect_takes_no_key_along(run, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "for-this")
    with ChatServer() as other:
        server.script = [Response(b"", 307, {"Location": f"{other.url}/chat/completions"})]
        run("label", code=2)
    assert (keys(server), other.requests) == ({"Bearer for-this"}, [])


@pytest.mark.parametrize(
    ("address", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://EU.api.openai.com:443/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", "SWM_API_KEY_API_OPENAI_COM_80"),
        ("https://api.openai.com.example/v1", "SWM_API_KEY_API_OPENAI_COM_EXAMPLE"),
        ("https://default.example:443/other/v1", "OPENAI_API_KEY"),
        ("http://default.example/v1", "SWM_API_KEY_DEFAULT_EXAMPLE_80"),
        ("https://default.example:8443/v1", "SWM_API_KEY_DEFAULT_EXAMPLE_8443"),
        ("https://my.lab.example/v1", "SWM_API_KEY_MY_LAB_EXAMPLE"),
        ("https://my-lab.example/v1", "SWM_API_KEY_MY__LAB_EXAMPLE"),
        ("http://[::1]:8000/v1", "SWM_API_KEY____1__8000"),
    ],
)
def test_the_variable_that_holds_a_servers_key(monkeypatch, address, variable):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://default.example/v1")
    assert key_variable(parse_url(address)) == variable


def test_a_servers_own_variable_comes_before_the_shared_one(run, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv(server.key_variable, "own")
    run("label")
    assert keys(server) == {"Bearer own"}


@pytest.mark.parametrize("plays", [lm_studio, dashscope])
def test_a_servers_habit_is_learned_once_and_costs_no_score(run, server, plays):
    server.respond = plays(anything)
    run("label")
    assert (scores(), len(server.requests)) == ([0.7, 0.2], 4)
    assert json.loads(run("simulate", "--json"))[0]["price"] == pytest.approx(0.7)
    run("baseline")
    assert not read_lines(Path("p.jsonl"))[0]["unreadable"]


@pytest.mark.parametrize(("respond", "limit"), [(anything, 100), (lm_studio(anything), 4000)])
def test_a_plans_limit_is_named(run, server, respond, limit):
    server.respond = groq(respond, limit)
    for message in (run("label", code=1), run("simulate", code=2)):
        assert "tokens per minute" in message
        assert "context" not in message and "raise --max-tokens" not in message


def test_a_filtered_prompt_costs_one_request_and_one_answer(run, swm, server):
    server.respond = gemini(anything, "Bad")
    assert "1 failed on the server's content filter" in run("label", code=1)
    assert (scores(), len(server.requests)) == ([0.7, None], 2)
    message = swm(*SIMULATE, "--news", "Bad", "--base-url", server.url, code=2)
    assert "content filter" in message
    assert len(server.requests) == 3


def test_a_filtered_prompt_does_not_cost_the_brief(swm, server, corpus):
    server.respond = gemini(weigher, "Ben")
    flags = "--models=llm:m", "--base-url", server.url, "--json"
    markets = json.loads(swm("brief", "--corpus", eventful_town(corpus), *flags))["markets"]
    assert {"Ben", "june", "x0"} <= {market["market_id"] for market in markets}
    prompts = [request.prompt for request in server.requests]
    assert len(prompts) == len(set(prompts)) and any("Ben" in prompt for prompt in prompts)


@every_command
def test_a_users_fields_are_sent_and_cached_apart(run, server, command):
    def asked(*flags):
        server.requests.clear()
        run(command, *flags)
        return [r.body for r in server.requests if "the word OK" not in r.prompt]

    count = len(asked())
    bodies = asked("--extra-body", '{"top_k": 1, "temperature": 0.6, "reasoning_effort": null}')
    assert len(bodies) == count > 0
    for body in bodies:
        assert (body["top_k"], body["temperature"], "reasoning_effort" in body) == (1, 0.6, False)
    assert not asked("--extra-body", '{"reasoning_effort": null, "temperature": 0.6, "top_k": 1}')
    assert len(asked("--extra-body", '{"top_k": 2}')) == count
    assert not asked() and not asked("--extra-body", "{}")


def test_a_users_fields_make_it_another_model_to_a_calibration(server):
    def identities(fields):
        settings = ModelSettings(base_url=server.url, extra_body=fields)
        return SocialWorldModel.load("llm:m", settings=settings).identities

    assert identities(None) == identities({}) != identities({"top_k": 1})


def test_a_users_field_is_never_dropped_and_its_refusal_is_the_one_shown(run, server):
    def respond(request):
        unknown = [name for name in ("chat_template_kwargs", "seed") if name in request.body]
        return error(400, message=f"Unknown field {unknown[0]}") if unknown else anything(request)

    server.respond = respond
    assert "Unknown field seed" in run("simulate", "--extra-body", '{"seed": 1}', code=2)
    server.respond = refusing("temperature")
    run("label", "--extra-body", '{"temperature": 1}', code=1)
    assert scores() == [None, None]


@every_command
@pytest.mark.parametrize("fields", ["top_k=1", "[1]", '{"max_tokens": 5}', '{"stream": true}'])
def test_unusable_fields_are_refused_before_any_request(run, server, command, fields):
    assert "--extra-body: " in run(command, "--extra-body", fields, code=2)
    assert not server.requests
