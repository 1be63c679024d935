"""Tests the client against a real server. To run them, name llama-server and a GGUF chat model:

SWM_LLAMA_SERVER=llama-server SWM_LLAMA_MODEL=model.gguf pytest tests/labelling/test_llama_cpp.py
"""

import json
import os
import subprocess
import time
from contextlib import suppress

import pytest
import requests

from swm_jax import read_transitions
from tests.helpers import free_port, item, read_lines, record, write_lines

PROGRAM, MODEL = os.environ.get("SWM_LLAMA_SERVER"), os.environ.get("SWM_LLAMA_MODEL")
KEY = "sk-invented"

pytestmark = pytest.mark.skipif(
    not (PROGRAM and MODEL), reason="SWM_LLAMA_SERVER and SWM_LLAMA_MODEL are not set"
)


@pytest.fixture(scope="module")
def base_url():
    port = free_port()
    command = [PROGRAM, "-m", MODEL, "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    with subprocess.Popen([*command, "-c", "2048", "-np", "1", "-t", "1"]) as process:
        try:
            for _ in range(240):
                assert process.poll() is None, "The server did not start."
                with suppress(requests.ConnectionError):
                    if requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.fixture
def label(swm, base_url, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def run(*flags, code=0, **changes):
        records = write_lines(tmp_path / "r.jsonl", record(attributions=..., **changes))
        return swm("label", records, "--model", "any", "--base-url", base_url, *flags, code=code)

    return run


@pytest.mark.parametrize(("flags", "requests"), [([], 2), (["--joint"], 1)])
def test_every_item_gets_a_score_under_the_schema(label, tmp_path, flags, requests):
    assert f"Requests: {requests} answered, 0 failed" in label(*flags)
    (labelled,) = read_transitions(tmp_path / "r.labelled.jsonl")
    assert len(labelled.scores) == 2
    assert labelled.labelled_by[0]["settings"]["response_format"] == "json_schema"
    assert "Requests: 0 answered" in label(*flags)


def test_its_errors_are_understood(label, base_url, monkeypatch):
    assert "too long for the server's context" in label(code=1, news=[item("7" * 2000)] * 2)
    assert "token budget" in label("--max-tokens", 2, "--retries", 0, code=1)
    assert "--base-url" in label("--base-url", f"{base_url}/wrong", code=2)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    assert "OPENAI_API_KEY" in label(code=2)


def test_it_serves_as_both_models(swm, base_url, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    models = "--models", "llm:any", "--base-url", base_url
    market = "--question", "Will the bridge open?", "--prices", 0.4
    (answer,) = json.loads(swm("simulate", *market, "--news", "It opens", *models, "--json"))
    assert answer["reason"]
    swm("forecast", write_lines(tmp_path / "r", record()), "--out", tmp_path / "p", *models)
    (row,) = read_lines(tmp_path / "p")
    assert row["null_weight"] + sum(x["weight"] for x in row["news"]) == pytest.approx(1)
    assert row["no_news_delta"] is not None
