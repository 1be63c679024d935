import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from datetime import date
from urllib.parse import urlsplit

import pytest
import requests

from swm_jax import NewsItem, SocialWorldModel, State, SwmError, read_transitions
from swm_jax.interfaces.web.guard import MAX_BODY
from swm_jax.interfaces.web.routes import MAX_QUEUE
from swm_jax.interfaces.web.server import choose_access
from swm_jax.models.qwen.network import Network
from tests.helpers import item, write_lines

PASTED = {"question": "Will it open?", "prices": [0.4, 0.46], "date": "2026-01-01"}
STATE = State.daily("Will it open?", [0.4, 0.46], day=date(2026, 1, 1))
EARLY = "0001-01-01T00:00+23:59"
TOKEN = "sixteen-letters-long"


def post(url, route, status=200, headers=None, **body):
    response = requests.post(f"{url}api/{route}", json=body, headers=headers, timeout=60)
    assert response.status_code == status, response.text
    return response.json()


def test_simulate_equals_the_library(url, models):
    news, timelines = ["no news", "Cracks", "Cracks"], {"0": {2: ["Late", "Later"]}}
    answer = post(url, "simulate", **PASTED, news=news, scenarios=timelines, days=3)
    for got, expected in zip(answer["simulations"], models.simulate(STATE, news), strict=True):
        assert got["news"] == expected.news
        assert (got["price"], got["weight"]) == pytest.approx((expected.price, expected.weight))
        outlook = got["path"][0]["outlook"]
        assert outlook.pop("quantiles") == pytest.approx(expected.outlook.quantiles)
        assert outlook.pop("due") is None
        assert outlook == pytest.approx(expected.outlook.as_row())
    path = models.roll_out(STATE, timelines, 3).paths["0"]
    assert [s["price"] for s in answer["scenarios"]["0"]] == pytest.approx([s.price for s in path])
    assert [step["price"] for step in answer["no_news"]] == pytest.approx([0.43, 0.445, 0.4375])


def test_forecast_and_explain_equal_the_library(url, models, records):
    first = next(read_transitions(records))
    market = {"market_id": first.market_id}
    market["day"] = post(url, "forecast", market_id=first.market_id)["market"]["days"][0]
    answer = post(url, "forecast", **market)
    expected = models.forecast(first.query.state, first.news)
    assert answer["price"] == expected.price
    assert answer["news"] == list(map(asdict, expected.news))
    assert answer["market"]["target"]["p"] == first.target.p
    assert post(url, "explain", **market)["verdict"] == models.explain(first).verdict


def test_late_news_is_left_out_with_a_note_each_time(url, models):
    news = [item("In time"), item("Late", "2026-01-03")]
    for _ in range(2):
        answer = post(url, "forecast", **PASTED, news=news)
        assert answer["notes"] == ["News items left out: 1 published at or after the cutoff."]
    assert answer["price"] == models.forecast(STATE, [NewsItem(**news[0])]).price


def test_odd_text_comes_back_whole(url):
    (found,) = requests.get(f"{url}api/markets", {"q": "ONERROR img"}).json()["markets"]
    answer = post(url, "forecast", market_id=found["market_id"])
    assert answer["news"][1]["title"] == "Cut \ud83d"


@pytest.mark.parametrize(
    ("route", "body", "field", "words"),
    [
        ("simulate", {}, None, "either market_id"),
        ("simulate", PASTED | {"market_id": "open"}, None, "either market_id"),
        ("simulate", PASTED | {"prices": "41, 44"}, "prices", "Price 1 is 41"),
        ("simulate", PASTED | {"prices": [0.5] * 1001}, "prices", "limit of 1,000"),
        ("simulate", PASTED | {"news": ["x"] * 31}, None, "limit of 30"),
        ("simulate", PASTED | {"scenarios": {"a": [["x"] * 16] * 2}}, None, "limit of 30"),
        ("simulate", PASTED | {"news": [" "]}, "news[0]", "empty"),
        ("simulate", PASTED | {"days": 61}, "days", "60"),
        ("simulate", PASTED | {"date": "1/2/26"}, "date", "as 2025-11-30"),
        ("simulate", PASTED | {"date": "0001-01-01"}, "date", "Check the year"),
        ("simulate", PASTED | {"prices": []}, "prices", "empty"),
        ("simulate", PASTED | {"rules": "x" * 20_001}, "rules", "20000"),
        ("simulate", PASTED | {"question": "Why? " * 999}, "question", "no room"),
        ("simulate", PASTED | {"headline": "x"}, "headline", "spelling"),
        ("forecast", PASTED | {"news": [item("x")] * 31}, "news", "limit of 30"),
        ("forecast", PASTED | {"news": ["x"]}, "news[0]", "as an object"),
        ("forecast", PASTED | {"news": [item("x", EARLY)]}, "news[0].published_at", "the year"),
        ("forecast", PASTED | {"level": 90}, "level", "less than 1"),
        ("forecast", {"market_id": "absent"}, "market_id", "No such market"),
        ("forecast", {"market_id": "open", "day": "2020-01-01"}, "day", "Near it: 2026-01-02"),
        ("explain", {"market_id": "open"}, "day", "no move"),
        ("explain", {"market_id": "open", "day": "0001-01-01"}, "day", "Near it"),
        ("across", {"news": ["x"], "date": "9999-12-31"}, "date", "Check the year"),
        ("brief", {"now": EARLY}, "now", "Check the year"),
        ("brief", {"now": "9999-12-31T23:59-23:59"}, "now", "Check the year"),
        ("brief", {"now": "0001-01-01"}, "now", "Check the year"),
    ],
)
def test_a_mistake_gets_422_and_its_field(url, route, body, field, words):
    fault = post(url, route, 422, **body)
    assert fault["field"] == field
    assert words in fault["error"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'"\xff"', b"[" * 9999, b'{"level": NaN}'])
@pytest.mark.parametrize("kind", ["application/json", "text/plain"])
def test_a_body_that_is_no_object_is_refused(url, body, kind):
    response = requests.post(f"{url}api/simulate", body, headers={"Content-Type": kind})
    assert response.status_code == 422
    assert response.json()["error"]


def test_a_large_body_is_refused_before_it_ends(url):
    chunk = b"x" * (MAX_BODY + 1)
    for header, sent in [
        (("Content-Length", 10**9), b""),
        (("Transfer-Encoding", "chunked"), b"%x\r\n%s\r\n" % (len(chunk), chunk)),
    ]:
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)
        connection.putrequest("POST", "/api/simulate")
        connection.putheader(*header)
        connection.endheaders(sent)
        assert connection.getresponse().status == 413
        connection.close()


def test_a_full_queue_is_refused_and_the_rest_get_one_clients_answers(url, gate):
    def ask(i):
        return requests.post(f"{url}api/simulate", json=PASTED | {"news": [f"Report {i % 4}"]})

    with ThreadPoolExecutor(MAX_QUEUE + 1) as pool:
        asked = [pool.submit(ask, i) for i in range(MAX_QUEUE + 1)]
        refused = next(as_completed(asked)).result()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "2")
        assert requests.get(f"{url}health").json() == {"status": "ok"}
        gate.set()
    alone = [ask(i).text for i in range(4)]
    assert len(set(alone)) == 4
    assert sum(f.result().text == alone[i % 4] for i, f in enumerate(asked)) == MAX_QUEUE


def test_an_abandoned_request_is_skipped(url, models, gate, monkeypatch):
    asked, outputs = [], models.attributor.outputs
    monkeypatch.setattr(models.attributor, "outputs", lambda *x: asked.append(x) or outputs(*x))
    for _ in range(3):  # The first is running, and the others wait.
        with pytest.raises(requests.Timeout):
            requests.post(f"{url}api/simulate", json=PASTED | {"news": ["A"]}, timeout=(30, 0.3))
    requests.get(f"{url}health")
    gate.set()
    post(url, "simulate", **PASTED, news=["A"])
    assert len(asked) <= 2


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example"}, 400),
        ({"Host": "127.0.0.1.other.example"}, 400),
        ({"Host": "localhost:1@other.example"}, 400),
        ({"Host": "192.0.2.1"}, 400),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_its_own_names_and_page_are_served(url, headers, status):
    assert requests.get(f"{url}api/loaded", headers=headers).status_code == status


def test_a_token_guards_every_route_of_the_api(serve, models):
    url = serve(models, token=TOKEN)
    routes = requests.get(f"{url}openapi.json").json()["paths"]
    assert {"/health", "/api/simulate"} < routes.keys()
    for path, methods in routes.items():
        for header in ("", "Bearer", f"Bearer {TOKEN}é", f"Basic {TOKEN}"):
            response = requests.request(*methods, url + path[1:], headers={"Authorization": header})
            assert response.status_code == (200 if path == "/health" else 401)
    post(url, "simulate", headers={"Authorization": f"Bearer {TOKEN}"}, **PASTED)


def test_any_other_address_or_name_needs_a_token(monkeypatch):
    assert choose_access("::1").knows("localhost")
    for token in ("", "short"):
        monkeypatch.setenv("SWM_TOKEN", token)
        for host, names in [("0.0.0.0", []), ("", []), ("127.0.0.1", ["swm.example"])]:
            with pytest.raises(SwmError, match="needs a token"):
                choose_access(host, names)
    monkeypatch.setenv("SWM_TOKEN", TOKEN)
    access = choose_access("0.0.0.0", ["SWM.example"])
    hosts = ["swm.example:80", "192.0.2.1:8000", "other.example"]
    assert list(map(access.knows, hosts)) == [True, True, False]
    assert TOKEN not in repr(access)


def test_the_docs_examples_work(url):
    api, page = requests.get(f"{url}openapi.json").json(), requests.get(f"{url}docs").text
    assert all(f" {path}</code>" in page for path in api["paths"])
    for route in ("forecast", "simulate"):
        (example,) = api["components"]["schemas"][f"{route.title()}Body"]["examples"]
        assert post(url, route, **example)["market"]["question"] == example["question"]


def test_nothing_compiles_after_the_start(url, models, monkeypatch):
    models.warm_up()
    traced, call = [], Network.__call__  # Under `jit`, this runs only to trace a new program.
    monkeypatch.setattr(Network, "__call__", lambda *args: traced.append(1) or call(*args))
    for count in (1, 8, 16, 30):
        post(url, "simulate", **PASTED, news=[f"{i} reports " * 20 for i in range(count)])
    assert not traced


def test_a_corpus_and_no_attributor(serve, swm, models, corpus, tmp_path):
    days = [{"date": f"2026-01-{d:02}", "price": d / 50} for d in range(1, 21)]
    swm("import", write_lines(tmp_path / "p", *days), "--corpus", corpus, "--question", "Up?")
    url = serve(SocialWorldModel(models.world_model), corpus=corpus)
    (market,) = requests.get(f"{url}api/markets").json()["markets"]
    answer = post(url, "simulate", market_id=market["market_id"], news=["Up"])
    assert (answer["no_news"][0]["price"], answer["simulations"][0]["weight"]) == (0.4, None)
    assert "attributor" in post(url, "forecast", 422, market_id=market["market_id"])["error"]


def test_the_command_needs_only_the_demos_folder(models, world_model, attributor, data, tmp_path):
    shutil.copytree(world_model, tmp_path / "world_model/model")
    shutil.copytree(attributor, tmp_path / "attributor/model")
    shutil.copy(data / "test.jsonl", tmp_path / "markets.jsonl")
    models.calibration.save(tmp_path / "calibration.json")
    command = [sys.executable, "-m", "swm_jax", "serve", tmp_path, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as p:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", p.stdout.readline())[0]
            loaded = json.loads(requests.get(f"{url}api/loaded", timeout=60).text)
        finally:
            p.send_signal(signal.SIGINT)
        assert "Traceback" not in p.stderr.read()
    assert loaded.pop("last_day") == "2025-11-25"
    assert loaded == {"attributor": True, "calibration": True, "markets": 4, "invented": False}
    assert p.returncode == 130


def test_a_taken_port_or_no_demo_is_refused(swm, world_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in swm(
            "serve", "--world-model", world_model, "--port", port, code=2
        )
    assert "Run `swm demo`" in swm("serve", tmp_path, code=2)
