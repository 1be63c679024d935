import logging
import time
import traceback
from contextlib import suppress
from email.utils import formatdate
from urllib.parse import quote

import pytest

from swm_jax import SwmError
from swm_jax.support.chat import ChatClient, Unreadable
from swm_jax.support.chat_request import ChatRequest, request_key
from swm_jax.support.chat_settings import DEFAULT_SERVER, ServerSettings
from swm_jax.support.http import Failure, HttpPolicy, Reply
from tests.chat_server import ChatServer, dashscope, error, judge, refusing, says
from tests.web_server import Response

KEY = "sk-invented/0123456789"
REQUEST = ChatRequest("Rate this.", {"type": "object"}, 20)
ANSWER = '{"score": 70}'


def client(server, **policy):
    policy = HttpPolicy(**{"retries": 2, "backoff": 0.001} | policy)
    return ChatClient("m", ServerSettings(base_url=server.url), policy)


def test_a_request(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
    chat = ChatClient("m", DEFAULT_SERVER)
    text, settings = chat.complete(REQUEST)
    (request,) = server.requests
    assert (text, chat.tokens) == (ANSWER, {"input": 300, "output": 7})
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    plain_settings = {
        "temperature": 0,
        "max_tokens": 20,
        "chat_template_kwargs": {"enable_thinking": False},
        "reasoning_effort": "none",
    }
    assert settings == plain_settings | {"response_format": "json_schema"}
    assert request.body == plain_settings | {
        "model": "m",
        "messages": [{"role": "user", "content": "Rate this."}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": {"type": "object"}},
        },
    }


def test_a_proxy_in_the_environment_is_used(server, monkeypatch):
    with ChatServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        client(server).complete(REQUEST)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        client(server).complete(REQUEST)
    assert [request.path for request in proxy.requests] == [f"{server.url}/chat/completions"]
    assert len(server.requests) == 1


def test_a_reasoning_models_refusals_are_remembered(server):
    server.respond = refusing("max_tokens", "temperature", message="Not supported.")
    chat = client(server, retries=0)
    chat.complete(REQUEST)
    searched = len(server.requests)
    _, settings = chat.complete(REQUEST)
    assert len(server.requests) == searched + 1
    assert chat.tokens["input"] == 2 * 300
    for sent in (server.requests[-2].body, server.requests[-1].body, settings):
        assert sent["max_completion_tokens"] == 20 + 4096
        assert not {"max_tokens", "temperature"} & set(sent)


@pytest.mark.parametrize(
    ("names", "status", "message"),
    [
        (
            ["reasoning_effort"],
            400,
            "Reasoning is mandatory for this endpoint and cannot be disabled",
        ),
        (["chat_template_kwargs"], 400, "chat_template is not supported for this tokenizer"),
        (["response_format"], 400, "output_format.schema: 'minimum' is not supported"),
        (["reasoning_effort"], 400, "Reasoning effort must be low, medium or high"),
        (["reasoning_effort"], 400, "The model says that this effort does not exist"),
        (["temperature"], 422, "Cannot use max_tokens with response_format"),
        (["chat_template_kwargs", "reasoning_effort", "response_format"], 400, "无效的请求"),
    ],
)
def test_only_what_is_refused_is_dropped_whatever_the_error_says(server, names, status, message):
    server.respond = refusing(*names, status=status, message=message)
    assert client(server).complete(REQUEST)[0] == ANSWER
    assert set(server.requests[0].body) - set(server.requests[-1].body) == set(names)


def test_the_switch_for_thinking_is_added_as_well_as_options_dropped(server):
    server.respond = dashscope(refusing("response_format"))
    chat = client(server)
    assert chat.complete(REQUEST)[0] == ANSWER
    assert set(server.requests[0].body) ^ set(server.requests[-1].body) == {
        "enable_thinking",
        "response_format",
    }


def test_thinking_that_was_asked_for_is_never_switched_off(server):
    server.respond = dashscope(judge)
    with pytest.raises(Failure, match="enable_thinking must be set to false"):
        client(server).complete(REQUEST._replace(think=True))


def test_no_option_is_blamed_for_a_passing_refusal(server):
    server.script = [error(400, message="Provider returned error")]
    client(server).complete(REQUEST)
    assert server.requests[0].body == server.requests[1].body


def test_no_option_is_blamed_if_dropping_them_does_not_help(server):
    server.respond = refusing("messages", message="Cannot process 'Record temperature'")
    chat = client(server)
    for _ in range(5):
        with pytest.raises(Failure, match="status 400"):
            chat.complete(REQUEST)
    assert len(server.requests) == 3 * (2**6 + 1) + 2  # It gives up after three searches.
    server.respond = judge
    assert chat.complete(REQUEST)[1]["temperature"] == 0


def test_content_in_pieces_is_read_without_its_thinking(server):
    server.script = [says([{"type": "thinking", "text": "2"}, {"type": "text", "text": "70"}])]
    assert client(server).complete(REQUEST)[0] == "70"


def test_retry_after_holds_back_other_requests_too(server):
    server.script = [error(429, {"Retry-After": "0.4"})]
    chat = client(server, retries=0)
    with pytest.raises(Failure):
        chat.complete(REQUEST)
    chat.complete(REQUEST)
    assert server.requests[1].time - server.requests[0].time >= 0.4


@pytest.mark.parametrize(
    "fault",
    [
        error(429, code="rate_limit_exceeded"),
        error(402, {"Retry-After": "0"}, message="Too much in flight"),
        error(408),
        error(409),
        error(200, code=502, message="Upstream error"),
        Response(b"<html>Bad gateway</html>", 502),
        Response(b'{"choices": [{"mess'),
        Response(b""),
        Response({"choices": []}),
        Response({"choices": [{"finish_reason": "stop"}]}),
        says(ANSWER, "error"),
        says("8", "abort"),
        says("8", "insufficient_system_resource"),
        says(ANSWER)._replace(sent_bytes=0),
        says(ANSWER)._replace(sent_bytes=10),
        says(ANSWER)._replace(headers={"Content-Encoding": "gzip"}),
    ],
)
def test_a_passing_fault_is_retried(server, fault):
    server.script = [fault, fault]
    assert client(server).complete(REQUEST)[0] == ANSWER
    server.script = [fault] * 3
    with pytest.raises(Failure):
        client(server).complete(REQUEST)
    assert len(server.requests) == 6


@pytest.mark.parametrize("slow", [{"delay": 3}, {"trickle": 0.03}])
def test_a_slow_reply_times_out(server, slow):
    server.script = [says(ANSWER)._replace(**slow)]
    with pytest.raises(Failure, match="a time-out"):
        client(server, timeout=0.2, retries=0).complete(REQUEST)


def test_an_endless_reply_is_refused(server):
    with pytest.raises(Failure, match="over 50 bytes"):
        client(server, max_bytes=50).complete(REQUEST)


def test_retry_after_is_honoured(server):
    server.script = [error(429, {"Retry-After": "0.4"}, code="rate_limit_exceeded")]
    client(server).complete(REQUEST)
    first, second = server.requests
    assert second.time - first.time >= 0.4


def test_each_spelling_of_retry_after():
    def seconds(**headers):
        return Reply(429, {k.replace("_", "-"): v for k, v in headers.items()}, b"").retry_after

    assert seconds(retry_after_ms="1500", Retry_After="2") == 1.5
    assert seconds(Retry_After=formatdate(time.time() + 500, usegmt=True)) == pytest.approx(
        500, 0.1
    )
    assert seconds(Retry_After="Mon, 02 Mar 2020 09:00:00 GMT") == seconds(Retry_After="nan") == 0
    assert seconds(Retry_After="soon") is seconds() is None


def test_the_backoff_doubles(server):
    server.script = [error(500)] * 3
    client(server, retries=3, backoff=0.05).complete(REQUEST)
    times = [request.time for request in server.requests]
    assert all(times[i + 1] - times[i] >= 0.05 * 2**i for i in range(3))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(429, type="insufficient_quota", code="insufficient_quota"), "billing"),
        (error(429, code="organization_spend_limit_exceeded"), "billing"),
        (error(400, message="Your credit balance is too low"), "billing"),
        (error(400, code="billing_hard_limit_reached"), "billing"),
        (error(429, code="billing_not_active"), "billing"),
        (error(402, message="Add more credits"), "billing"),
        (error(200, code=402), "billing"),
        (error(429, {"Retry-After": "7200"}), "120 minutes"),
        (error(401, message=f"Incorrect API key: {KEY}"), "OPENAI_API_KEY"),
        (error(403, message="x" * 290 + KEY), "OPENAI_API_KEY"),
        (error(400, message="API key not valid"), "OPENAI_API_KEY"),
        (error(404, message="The model `m` does not exist."), "no such model"),
        (error(400, message="m is not a valid model ID"), "no such model"),
        (Response(f"No route for {KEY}".encode(), 404), "--base-url"),
        (Response(b"", 307, {"Location": "/elsewhere"}), "--base-url"),
        (Response(b"<html>Welcome</html>"), "not a chat completion"),
        (Response({"error": "Unexpected endpoint"}), "not a chat completion"),
    ],
)
def test_a_lasting_fault_stops_at_once_without_the_key(server, monkeypatch, reply, words):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = [reply]
    with pytest.raises(SwmError, match=words) as stop:
        client(server).complete(REQUEST)
    assert len(server.requests) == 1
    assert KEY[:6] not in "".join(traceback.format_exception(stop.value))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(400, type="exceed_context_size_error"), "too long"),
        (error(400, param="max_tokens", message="The maximum context length is 9"), "too long"),
        (error(403, message="Your input was flagged"), "content filter"),
        (error(400, code="content_filter", message="max_tokens, credit balance"), "filter"),
        (says(None, "content_filter"), "content filter"),
        (says("", "content_filter: SAFETY"), "content filter"),
        (Response({"choices": [{"message": None, "finish_reason": "content_filter"}]}), "filter"),
        (says(None, refusal="I cannot help with that."), "content filter"),
        (error(400, code="data_inspection_failed"), "content filter"),
        (error(413), "too long"),
        (error(413, code="rate_limit_exceeded"), "tokens per minute"),
        (
            error(429, message="Request too large for m on tokens per min (TPM)"),
            "plan's rate limit",
        ),
    ],
)
def test_a_fault_of_one_prompt_fails_only_that_one(server, reply, words):
    server.script = [reply]
    chat = client(server)
    with pytest.raises(Failure, match=words):
        chat.complete(REQUEST)
    assert chat.complete(REQUEST)[1]["max_tokens"] == 20
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (says(None, reasoning_content="70"), "reasoning parser"),
        (says(None, reasoning="70"), "reasoning parser"),
        (says(None, "length", reasoning="70"), "token budget"),
        (says("7", "length"), "token budget"),
        (Response(says("").body | {"choices": [{"finish_reason": "length"}]}), "token budget"),
        (says("<think>Score: 20"), "token budget"),
    ],
)
def test_a_reply_without_an_answer_is_paid_for_but_not_read(server, reply, words):
    server.respond = lambda request: reply
    chat = client(server)
    with pytest.raises(Unreadable, match=words):
        chat.complete(REQUEST)
    assert len(server.requests) == 1 + (words == "reasoning parser")  # Once without the schema.
    assert chat.tokens["input"] == 300 * len(server.requests)
    server.respond = judge
    assert chat.complete(REQUEST)[1]["response_format"] == "json_schema"


def test_a_wrong_address_stops_at_once_and_hides_its_query():
    with ChatServer() as server:
        chat = ChatClient("m", ServerSettings(base_url=f"{server.url}?key={KEY}"))
    with pytest.raises(SwmError, match=r"Cannot connect \(Connection refused\)") as stop:
        chat.complete(REQUEST)
    assert not chat.http.retried
    assert KEY not in "".join(traceback.format_exception(stop.value))


@pytest.mark.parametrize("url", [None, "127.0.0.1:1/v1", "http://u:p@127.0.0.1:1", "http://[::"])
def test_a_malformed_address_is_refused(url):
    with pytest.raises(SwmError, match="--base-url: Give the server's address"):
        ChatClient("m", ServerSettings(base_url=url))


def test_a_key_alone_goes_nowhere(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(SwmError, match="--base-url"):
        ChatClient("m", DEFAULT_SERVER)


def test_no_logger_prints_a_key(server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY[:-10])  # An earlier key must not hide just a part.
    client(server)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = [says(ANSWER)._replace(headers={"Echo": f"a\r\nno colon {KEY}"})]
    with suppress(Failure):
        client(server, retries=0, timeout=0.5).complete(REQUEST)
    assert "Failed to parse headers" in caplog.text
    logging.getLogger("any").error("%s", {"url": f"?key={quote(KEY, safe='')}"})
    assert "0123456789" not in caplog.text


def test_a_key_that_cannot_be_a_header_is_not_quoted(server, monkeypatch):
    monkeypatch.setenv(server.key_variable, f"{KEY}\nmore")
    with pytest.raises(SwmError, match="Copy it again") as stop:
        client(server)
    assert KEY not in str(stop.value)


def test_what_a_cache_key_depends_on():
    key = request_key("m", REQUEST)
    assert key == request_key("m", REQUEST._replace(answer_tokens=99))
    others = [REQUEST._replace(prompt="Other."), REQUEST._replace(schema=None)]
    assert key not in [request_key("n", REQUEST), *(request_key("m", r) for r in others)]
