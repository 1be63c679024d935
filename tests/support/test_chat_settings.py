"""Every way of asking a chat server has the same settings, with the same defaults."""

import re
from pathlib import Path

import pytest

import swm_jax
from swm_jax import ModelSettings, SocialWorldModel, State, SwmError
from swm_jax.labelling.endpoint import EndpointTeacher
from swm_jax.labelling.job import LabelJob
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.http import HttpPolicy
from tests.chat_server import error
from tests.helpers import item, record, write_lines

DEFAULTS = {
    "max_tokens": None,
    "extra_body": {},
    "any_server": False,
    "concurrency": 8,
    "requests_per_minute": 0,
    "timeout": 600,
    "retries": 7,
    "max_failures": 50,
}
OTHERS = dict(zip(DEFAULTS, (99, {"top_k": 1}, True, 3, 6000, 45, 0, 4), strict=True))
COMMANDS = {
    "label": ["label", "r.jsonl", "--model", "m"],
    "forecast": ["forecast", "r.jsonl", "--models", "llm:m", "--out", "p.jsonl"],
    "baseline": ["baseline", "llm", "r.jsonl", "--model", "m", "--out", "p.jsonl"],
}
CALLS = {
    "label": lambda **given: swm_jax.label("r.jsonl", model="m", **given),
    "teacher": lambda **given: LabelJob("r.jsonl", EndpointTeacher("m", **given)).run(),
    "model": lambda **given: SocialWorldModel.load(
        "llm:m", settings=ModelSettings(**given)
    ).simulate(State.daily("Q?", [0.4]), "Good"),
    "baseline": lambda **given: swm_jax.baseline(
        "llm", "r.jsonl", "p.jsonl", settings={"model": "m", **given}
    ),
}
RARE = {f"--{name}".replace("_", "-") for name in DEFAULTS} - {"--max-tokens"}


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("r.jsonl"), record(news=[item("Good 70")], attributions=...))


@pytest.mark.parametrize("given", [{}, OTHERS], ids=["defaults", "others"])
def test_the_commands_and_python_ask_with_the_same_settings(swm, server, monkeypatch, given):
    used = []

    def ask_all(asker, *_):
        client = asker._client
        used.append((client.server.model_dump(include={*DEFAULTS}), client.http.policy))
        raise SwmError("Far enough.")

    monkeypatch.setattr("swm_jax.support.chat_pool.Asker.ask_all", ask_all)
    flags = [f"--{name.replace('_', '-')}={x}".replace("'", '"') for name, x in given.items()]
    flags = [flag.removesuffix("=True") for flag in flags]
    for command in COMMANDS.values():
        assert "Far enough" in swm(*command, "--base-url", server.url, *flags, code=2)
    for call in CALLS.values():
        with pytest.raises(SwmError, match="Far enough"):
            call(base_url=server.url, **given)
    wanted = DEFAULTS | given
    policy = HttpPolicy(wanted["timeout"], wanted["retries"], wanted["requests_per_minute"])
    assert used == [(wanted, policy)] * (len(COMMANDS) + len(CALLS))
    assert {"base_url", *DEFAULTS} == set(ServerSettings.model_fields)
    assert HttpPolicy() == HttpPolicy(600, 7, 0)


@pytest.mark.parametrize("call", CALLS)
def test_a_wrong_setting_is_named_in_python(server, call):
    with pytest.raises(SwmError, match=r"concurrency: .*1, but is 0"):
        CALLS[call](base_url=server.url, concurrency=0)
    with pytest.raises(SwmError, match=r"time_out: .*setting"):
        CALLS[call](base_url=server.url, time_out=5)


@pytest.mark.parametrize("command", [*COMMANDS.values(), ["mcp"], ["reproduce", "data"]])
def test_a_wrong_flag_is_named(swm, server, command):
    for flag, words in ("--concurrency=0", "concurrency: "), ("--timeout=nan", "timeout: "):
        assert words in swm(*command, "--base-url", server.url, flag, code=2)
    assert not server.requests


def test_a_teacher_takes_a_policy(server):
    server.script = [error(500)]
    teacher = EndpointTeacher("m", server.url, policy=HttpPolicy(retries=0))
    assert LabelJob("r.jsonl", teacher).run().failures == {"status 500": 1}


def test_only_the_help_of_label_lists_the_rarely_needed_flags(swm):
    def listed(text):
        return set(re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE))

    assert listed(swm("label", "--help")) > RARE
    commands = "simulate brief explain forecast serve mcp calibrate backtest ablate baseline"
    for command in (*commands.split(), "reproduce"):
        text = swm(command, "--help", "--retries=1")
        assert listed(text) & {*RARE, "--base-url", "--max-tokens"} == {
            "--base-url",
            "--max-tokens",
        }
        assert "`swm label --help` work here too" in " ".join(text.split())
