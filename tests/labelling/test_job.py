"""Tests `swm label` against a loopback server, whose score is the number that ends a headline."""

import gzip
import subprocess
import sys
import threading
import time

import pytest

from swm_jax import read_transitions
from swm_jax.support.files import locked
from tests.chat_server import ChatServer, error, judge, refusing, says
from tests.helpers import ROOT, item, read_lines, record, scored, write_lines


def unlabelled(*numbers, **changes):
    news = [item(f"Item {number}") for number in numbers]
    return record(**{"news": news, "attributions": ...} | changes)


@pytest.fixture
def label(swm, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(records, *flags, code=0):
        write_lines(tmp_path / "r.jsonl", *records)
        return swm("label", "r.jsonl", "--model", "m", "--base-url", server.url, *flags, code=code)

    return run


@pytest.fixture
def rows(tmp_path):
    return lambda: read_lines(tmp_path / "r.labelled.jsonl")


@pytest.fixture
def scores(rows):
    return lambda: [[entry["score"] for entry in row["attributions"]] for row in rows()]


def test_benchmark_records_are_labelled(label, rows, server):
    records = [unlabelled(90, 50, z_score=3.1, future=[{"p": 0.987}]), unlabelled(0)]
    output = label(records, "--input-price", 2, "--output-price", 100)
    source = {"teacher": "m", "prompt_version": "item-1"}
    source["settings"] = rows()[0]["labelled_by"][0]["settings"]
    credit = {"teacher": "m", "labelled_by": [source]}
    assert rows() == [
        records[0] | {"attributions": scored(0.9, 0.5)} | credit,
        records[1] | {"attributions": scored(0.0)} | credit,
    ]
    assert not any("0.987" in request.prompt for request in server.requests)
    # The cost is (900 × 2 + 21 × 100) / 1,000,000. The first record's two items have odds of
    # 0.901 / 0.101 and 1, so the first has 0.899 of the mass.
    for text in ("3 answered", "900 in, 21 out", "0.0039", "50.0% of 2", "Top-1 mass: 0.899"):
        assert text in output


def test_nothing_is_bought_twice(label, scores, server):
    records = [unlabelled(1, 2, 2), unlabelled(2, 1)]
    label(records)
    assert scores() == [[0.01, 0.02, 0.02], [0.02, 0.01]]
    label([*records, unlabelled(3)], "--out", "other.jsonl", "--max-tokens", 999)
    assert len(server.requests) == 3
    label(records, "--model", "another")
    assert len(server.requests) == 5


def test_replies_are_parsed_strictly_and_failures_are_asked_again(label, scores, server):
    replies = [
        '<think>Perhaps 20.</think>{"score": 85}',
        "Of 3 factors, one matters. Score: 60",
        '{"score": 1}',
        '{"score":',
        "I cannot rate this.",
        '{"score": 250}',
        "0.85",
    ]
    server.respond = lambda request: says(replies[int(request.prompt.split()[-2])])
    output = label([unlabelled(*range(7))], code=1)
    assert scores() == [[0.85, 0.6, 0.01, None, None, None, None]]
    assert "Scores missing: 4" in output
    assert len(server.requests) <= 3 + 4 * 2  # Once a reply repeats itself, none is tried again.

    server.respond, server.requests = judge, []
    label([unlabelled(*range(7))])
    assert scores() == [[0.85, 0.6, 0.01, 0.03, 0.04, 0.05, 0.06]]
    assert len(server.requests) == 4


def test_null_content_is_missing_and_its_cause_is_named(label, scores, server):
    server.script = [says(None, reasoning_content="70")] * 2  # With the schema, and then without.
    server.script += [says(None, "length", reasoning="70")]
    output = label([unlabelled(1, 2)], "--retries", 0, "--max-tokens", 9, code=1)
    assert scores() == [[None, None]]
    assert "reasoning parser" in output
    assert "--max-tokens" in output


def test_the_settings_really_used_are_recorded(label, rows, server):
    server.respond = refusing("max_tokens", "temperature")
    for _ in range(2):
        label([unlabelled(*range(20))])
    assert sum(not {"max_tokens", "temperature"} & {*r.body} for r in server.requests) == 20
    (source,) = rows()[0]["labelled_by"]
    assert "max_completion_tokens" in source["settings"]
    assert not {"max_tokens", "temperature"} & set(source["settings"])


def test_given_scores_are_kept_unless_overwritten(label, rows, scores, server):
    records = [
        unlabelled(1, 2, attributions=[{"news_idx": 1, "score": 0.8}]),
        unlabelled(3, 4, attributions=scored(0.7, None), teacher="old"),
    ]
    label(records)
    assert rows()[0] == records[0]
    assert (scores()[1], rows()[1]["teacher"], len(server.requests)) == ([0.7, 0.04], "old + m", 1)
    label(records, "--overwrite")
    assert scores() == [[0.01, 0.02], [0.03, 0.04]]
    assert [row["teacher"] for row in rows()] == ["m", "m"]


def test_empty_attributions_in_a_file_with_no_score_are_unlabelled(label, scores):
    label([unlabelled(1, attributions=[]), unlabelled(2, attributions=[])], "--limit", 1)
    assert scores() == [[0.01], [None]]


def test_what_cannot_be_asked_is_kept_and_counted(label, scores, server):
    records = [unlabelled(), unlabelled(news=[item(""), item("Item 5")]), unlabelled(1, target=...)]
    assert "1 with no target price" in label(records, code=1)
    assert (scores(), len(server.requests)) == ([[], [0, 0.05], [None]], 1)


def test_a_limit_spends_less_and_loses_nothing(label, scores, server):
    records = [unlabelled(1, attributions=scored(0.5)), unlabelled(2, 3), unlabelled(4, 5)]
    assert "2 beyond --limit" in label(records, "--limit", 1)
    assert (scores(), len(server.requests)) == ([[0.5], [0.02, 0.03], [None, None]], 2)
    label(records)
    label(records, "--limit", 0)
    assert (scores()[2], len(server.requests)) == ([0.04, 0.05], 4)


def test_a_dry_run_counts_what_is_left_and_touches_nothing(label, server, tmp_path):
    records = [unlabelled(1, 2, 2), unlabelled(3)]
    output = label(records, "--dry-run", "--input-price", 1e6, "--output-price", 0)
    assert "Requests: 3 to send" in output
    tokens = output.partition("retries: ")[2].split()[0]
    assert f"cost of {tokens}.00" in output
    assert "Requests: 2 to send" in label(records, "--dry-run", "--joint")
    assert (server.requests, [path.name for path in tmp_path.iterdir()]) == ([], ["r.jsonl"])
    label(records, "--limit", 1)
    assert "Requests: 1 to send, 2 already" in label(records, "--dry-run")


def test_joint_labelling_takes_one_request_a_transition(label, rows, scores, server):
    news = [item("Item 3"), item(None), item("Item 4")]
    records = [unlabelled(*range(12)), unlabelled(news=news, attributions=scored(0.5, None, None))]
    label(records, "--joint")
    assert scores() == [[i / 100 for i in range(12)], [0.5, 0, 0.04]]
    assert rows()[0]["labelled_by"][0]["prompt_version"] == "joint-1"
    _, second = server.requests
    schema = second.body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["scores"]["required"] == ["1", "2"]


def test_concurrency_is_reached_and_bounded(label, server):
    barrier, active, peaks = threading.Barrier(4, timeout=20), [], []

    def respond(request):
        active.append(request)
        peaks.append(len(active))
        if len(peaks) > 1:
            barrier.wait()
            time.sleep(0.02)
        active.remove(request)
        return judge(request)

    server.respond = respond
    label([unlabelled(*range(1 + 3 * 4))], "--concurrency", 4, "--retries", 0)
    assert max(peaks) == 4


def test_the_rate_limit_holds_across_threads(label, server):
    began = time.monotonic()
    label([unlabelled(*range(8))], "--requests-per-minute", 600)
    assert len(server.requests) == 8
    assert all(r.time - began >= i / 10 for i, r in enumerate(server.requests))


def test_a_wrong_key_costs_one_request_and_is_written_nowhere(label, server, monkeypatch, tmp_path):
    monkeypatch.setenv(server.key_variable, "sk-invented")
    server.script = [error(401, message="Wrong key: sk-invented")]
    message = label([unlabelled(*range(20))], code=2)
    assert server.key_variable in message
    assert len(server.requests) == 1
    assert not (tmp_path / "r.labelled.jsonl").exists()

    server.script = [says('{"score": 1, "key": "sk-invented"}'), error(418, message="sk-invented")]
    server.respond = lambda request: error(402, message="sk-invented")
    message += label([unlabelled(*range(20))], "--concurrency", 1, code=2)
    assert message.count("[key]") == 3
    assert "sk-invented" not in message
    assert not any(b"sk-invented" in path.read_bytes() for path in tmp_path.iterdir())


def test_an_empty_account_stops_the_run_and_keeps_its_labels(label, scores, server):
    server.script = [says("7"), says("8"), error(429, type="insufficient_quota")]
    assert "billing" in label([unlabelled(1, 2, 3, 4)], "--concurrency", 1, code=2)
    assert (scores(), len(server.requests)) == ([[0.07, 0.08, None, None]], 3)


def test_many_failures_in_a_row_stop_the_run(label, scores, server):
    server.respond = lambda request: says("No.")
    flags = ["--max-failures", 3, "--concurrency", 1, "--retries", 0]
    assert "raise --max-failures" in label([unlabelled(*range(9))], *flags, code=2)
    assert len(server.requests) == 3


def test_repeated_items_do_not_hide_failures_in_a_row(label, server):
    server.respond = lambda request: says("No.")
    records = [unlabelled(i, i) for i in range(30)]
    label(records, "--max-failures", 5, "--concurrency", 4, "--retries", 0, code=2)
    assert len(server.requests) < 5 + 4


def test_filtered_prompts_never_stop_a_run(label, scores, server):
    server.script = [error(400, code="content_filter")] * 4
    label([unlabelled(*range(5))], "--max-failures", 2, "--concurrency", 1, code=1)
    assert scores() == [[None, None, None, None, 0.04]]


def test_another_teachers_output_is_set_aside(label, tmp_path):
    records = [unlabelled(1), unlabelled(2)]
    for limit in (1, 2, 0):
        label(records, "--limit", limit)
    first = (tmp_path / "r.labelled.jsonl").read_bytes()
    label(records, "--model", "another", "--limit", 1)
    assert [path.read_bytes() for path in tmp_path.glob("*.bak")] == [first]


def test_scattered_failures_never_stop_a_later_run(label, scores, server):
    server.respond = lambda r: error(500) if int(r.prompt.split()[-2]) % 2 else judge(r)
    for _ in range(2):
        flags = ["--max-failures", 3, "--concurrency", 1, "--retries", 0]
        assert "4 failed on status 500" in label([unlabelled(*range(9))], *flags, code=1)


@pytest.mark.parametrize(
    ("bad", "flags", "words"),
    [
        ({"history": []}, [], "r.jsonl, line 2, history"),
        ({"question": "Why? " * 999}, [], "r.jsonl, line 2, question: Over the limit"),
        ({}, ["--out", "./r.jsonl"], "the input"),
        ({}, ["--out", "r.jsonl/o"], "Check the path"),
        ({}, ["--cache", "r.jsonl"], "Cannot use this as the cache"),
        ({}, ["--model", ""], "Name the teacher"),
        ({}, ["--local", "folder"], "uses no server"),
        ({}, ["--input-price", 1], "Give both"),
    ],
)
def test_a_mistake_is_found_before_anything_is_bought(label, server, bad, flags, words):
    assert words in label([unlabelled(1), unlabelled(2, **bad)], *flags, code=2)
    assert not server.requests


def test_two_runs_cannot_buy_the_same_output(label, server, tmp_path):
    with locked(tmp_path / "r.labelled.jsonl"):
        assert "Another run" in label([unlabelled(1)], code=2)
    assert not server.requests


def test_the_script_reads_the_environment_and_needs_no_jax(server, tmp_path, monkeypatch):
    command = [sys.executable, "-X", "importtime", ROOT / "scripts/label_posterior.py"]
    assert "Example: swm label" in subprocess.check_output(
        command, text=True, stderr=subprocess.PIPE
    )

    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_MODEL", "m")
    text = write_lines(tmp_path / "plain", unlabelled(40)).read_bytes()
    (tmp_path / "r.jsonl.gz").write_bytes(gzip.compress(text))
    result = subprocess.run([*command, tmp_path / "r.jsonl.gz"], capture_output=True, check=True)
    assert b" jax" not in result.stderr
    (labelled,) = read_transitions(tmp_path / "r.labelled.jsonl.gz")
    assert (labelled.scores, labelled.teacher) == ([0.4], "m")


def test_a_model_that_thinks_unasked_gets_room_once(label, scores, server):
    def respond(request):
        enough = request.body["max_tokens"] > 1000 and "Item 3" not in request.prompt
        return judge(request) if enough else says(None, "length", reasoning_content="Hmm")

    server.respond = respond
    label([unlabelled(*range(6))], code=1)
    assert scores() == [[0, 0.01, 0.02, None, 0.04, 0.05]]
    assert [request.body["max_tokens"] for request in server.requests] == [64] + [4160] * 6
    assert "raise --max-tokens" in label([unlabelled(*range(7))], code=1)
    assert len(server.requests) == 8  # Only the new item is sent, with room to think at once.
    label([unlabelled(*range(7))], "--max-tokens", 9000, code=1)
    assert len(server.requests) == 9


@pytest.mark.parametrize(
    "reply",
    [
        'Here is my answer: {"score": 70}',
        'Sure!\n\n{"score": 70}',
        '{"score": 70} because it is relevant',
        '```json\n{"score": 70}\n```\nI hope that helps.',
        'Given {"move": 1}, I say:\n{"score": 70}',
    ],
)
def test_json_amid_prose_is_paid_for_once(label, scores, server, reply):
    server.respond = lambda request: says(reply)
    label([unlabelled(1)])
    assert (scores(), len(server.requests)) == ([[0.7]], 1)


def test_an_unreadable_reply_is_asked_again_only_while_replies_differ(label, scores, server):
    server.script = [says("Hmm")]
    label([unlabelled(1)])
    server.respond, server.requests = lambda request: says('{"score": 1}\n{"score": 2}'), []
    label([unlabelled(*range(1, 11))], "--concurrency", 1, code=1)
    assert (scores()[0][:2], len(server.requests)) == ([0.01, None], 9 + 1)


def test_a_corrected_score_is_kept(label, rows, scores, server, tmp_path):
    server.respond = lambda r: says("Hmm") if "Item 30" in r.prompt else judge(r)
    label([unlabelled(10, 20, 30)], code=1)
    (row,) = rows()
    write_lines(tmp_path / "r.labelled.jsonl", row | {"attributions": scored(0.1, 0.99, 0.5)})
    for _ in range(2):
        label([unlabelled(10, 20, 30), unlabelled(40, market_id="new")])
        assert scores() == [[0.1, 0.99, 0.5], [0.4]]
    assert not list(tmp_path.glob("*.bak"))


@pytest.mark.parametrize(
    "edit", [{"my_remark": "Odd"}, {"attributions": [{"news_idx": 0, "score": 0.1, "why": "Odd"}]}]
)
def test_any_other_edit_is_set_aside(label, rows, tmp_path, edit):
    label([unlabelled(10)])
    edited = write_lines(tmp_path / "r.labelled.jsonl", rows()[0] | edit).read_text()
    label([unlabelled(10)])
    assert (tmp_path / "r.labelled.jsonl.1.bak").read_text() == edited


def test_another_servers_answers_are_reused_only_when_asked(label, scores, server):
    label([unlabelled(10)])
    with ChatServer() as second, ChatServer() as third:
        second.respond = lambda request: says("90")
        label([unlabelled(10)], "--base-url", third.url, "--any-server")
        assert (scores(), third.requests) == ([[0.1]], [])
        label([unlabelled(10)], "--base-url", second.url)
        assert scores() == [[0.9]]
    label([unlabelled(10)])
    # The second server's score, which was in the output, is not taken for a user's correction.
    assert (scores(), len(server.requests)) == ([[0.1]], 1)


def test_one_cut_reply_costs_a_small_server_only_that_score(label, scores, server):
    def respond(request):
        if request.body["max_tokens"] > 4096:
            return error(400, message="The maximum context length is 4096")
        return says("{", "length") if "Item 1" in request.prompt else judge(request)

    server.respond = respond
    for _ in range(2):
        assert "raise --max-tokens" in label([unlabelled(*range(4))], code=1)
    assert scores() == [[0, None, 0.02, 0.03]]
    assert sum(request.body["max_tokens"] < 4096 for request in server.requests) == 4
