import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from swm_jax import SwmError, read_transitions, write_transitions
from swm_jax.support import jsonl
from tests.helpers import (
    DAY,
    SHARED,
    T0,
    item,
    needs_shared,
    read_lines,
    record,
    scored,
    transition,
    write_lines,
)

NAN = float("nan")


def read(path):
    return list(read_transitions(path))


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"attributions": [{"news_idx": 99, "score": 1}]}, "attributions[0].news_idx", "from 0"),
        ({"attributions": [{"news_idx": -1, "score": 1}]}, "attributions[0].news_idx", "from 0"),
        ({"attributions": scored(0.1) + scored(0.2)}, "attributions[1].news_idx", "Keep one"),
        ({"attributions": scored(85)}, "attributions[0].score", "divide by 100"),
        ({"attributions": scored(True)}, "attributions[0].score", "a number"),
        ({"history": [{"t": T0, "p": 43}]}, "history[0].p", "cents"),
        ({"history": [{"t": T0, "p": NAN}]}, "history[0].p", "not a finite"),
        ({"history": [{"t": T0, "p": None}]}, "history[0].p", "number"),
        ({"history": [{"t": T0 * 1000, "p": 0.4}]}, "history[0].t", "milliseconds"),
        ({"history": [{"t": T0, "p": 0.4}, {"t": T0, "p": 0.6}]}, "history", "two prices"),
        ({"history": []}, "history", "at least one"),
        ({"history": ...}, "history", "missing"),
        ({"target": {"t": T0 + DAY, "p": NAN}}, "target.p", "not a finite"),
        ({"target": {"t": T0, "p": 0.5}}, "target.t", "not after the last price"),
        ({"news": [item("a", "03/04/2025"), item("b")]}, "news[0].published_at", "2025-11-30"),
        ({"news": ["a headline"]}, "news[0]", "an object"),
        ({"question": " "}, "question", "empty"),
    ],
)
def test_a_bad_record_is_named_by_file_line_and_field(tmp_path, changes, field, words):
    path = write_lines(tmp_path / "r.jsonl", record(), record(**changes))
    with pytest.raises(SwmError) as error:
        read(path)
    assert str(error.value).startswith(f"{path}, line 2, {field}: ")
    assert words in error.value.message


LINE = json.dumps(record(question="Café?"), ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{LINE}\r\n{LINE}\r\n".encode(),
        f"\ufeff{LINE}\n\ufeff{LINE}\n".encode(),
        f"\n{LINE}\n  \n\n{LINE}".encode(),
        f"{LINE}\r{LINE}\r".encode(),
        gzip.compress(f"{LINE}\n{LINE}\n".encode()),
    ],
    ids=["bom-crlf", "joined", "blank-lines", "cr", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "r.jsonl").write_bytes(content)
    assert read(tmp_path / "r.jsonl") == [transition(question="Café?")] * 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"{LINE}\n{LINE[:50]}".encode(), "line 2: Not valid JSON"),
        (LINE.encode("cp1252"), "line 1: This is not UTF-8"),
        (LINE.encode("utf-16"), "line 1: This is not UTF-8"),
        (f"[{LINE}]".encode(), "one object on each line"),
        (json.dumps(record(), indent=2).encode(), "one object on each line"),
        (b'{"a":' * 100_000, "Not valid JSON"),
        (gzip.compress(LINE.encode())[:-20], "Damaged gzip"),
        (b"\n", "empty"),
    ],
    ids=["truncated", "cp1252", "utf-16", "array", "indented", "nested", "cut-gzip", "empty"],
)
def test_an_unreadable_file_is_named(tmp_path, content, words):
    (tmp_path / "r.jsonl").write_bytes(content)
    with pytest.raises(SwmError, match=rf"r\.jsonl.*{words}"):
        read(tmp_path / "r.jsonl")


def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE", 100)
    with pytest.raises(SwmError, match="line 1: Over the limit of 100"):
        read(write_lines(tmp_path / "r.jsonl", record()))


def test_reading_is_streamed(tmp_path):
    stream = read_transitions(write_lines(tmp_path / "r.jsonl", record(), record(history=[])))
    assert next(stream) == transition()
    with pytest.raises(SwmError):
        next(stream)


def test_history_is_sorted_and_a_repeated_price_counts_once():
    history = record()["history"]
    assert transition(history=history[::-1] + history) == transition()
    assert transition().delta == pytest.approx(0.1)


def test_numbers_serve_as_ids():
    assert transition(market_id=17).market_id == "17"


@pytest.mark.parametrize(
    ("target", "t"), [(..., T0 + DAY), (None, T0 + DAY), ({}, T0 + DAY), ({"t": T0 + 5}, T0 + 5)]
)
def test_a_missing_target_price_is_not_invented(target, t):
    assert transition(target=target).delta is None
    assert transition(target=target).t == t


@pytest.mark.parametrize("attributions", [scored(0.9, None), scored(0.9, NAN), None, ...])
def test_a_missing_score_makes_a_transition_unlabelled(attributions):
    assert transition(attributions=attributions).scores is None


def test_an_omitted_item_scores_zero_only_in_a_labelled_file(tmp_path):
    sparse, empty = record(attributions=[{"news_idx": 1, "score": 0.7}]), record(attributions=[])
    labelled = read(write_lines(tmp_path / "a.jsonl", empty, sparse))
    assert [t.scores for t in labelled] == [[0, 0], [0, 0.7]]

    (unlabelled,) = read(write_lines(tmp_path / "b.jsonl", empty))
    assert unlabelled.scores is None
    write_transitions(tmp_path / "c.jsonl", [unlabelled])
    assert read_lines(tmp_path / "c.jsonl")[0]["attributions"] == scored(None, None)


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_a_rewrite_keeps_everything(tmp_path, name):
    news = [item("Cut emoji \ud83d", rank=3), item("Line\u2028separator")]
    original = record(future=[{"t": 1, "p": 0.5}], z_score=2.5, news=news)
    out = tmp_path / "new" / name
    write_transitions(out, read(write_lines(tmp_path / "in.jsonl", original)))
    content = gzip.decompress(out.read_bytes()) if name.endswith("gz") else out.read_bytes()
    assert json.loads(content.decode()) == original


def test_nan_is_never_written(tmp_path):
    write_transitions(tmp_path / "r.jsonl", [transition(z_score=NAN)])
    assert read_lines(tmp_path / "r.jsonl")[0]["z_score"] is None


def test_a_failed_write_leaves_the_old_file(tmp_path):
    bad = write_lines(tmp_path / "bad.jsonl", record(), record(history=[]))
    out = write_lines(tmp_path / "out.jsonl", record(market_id="old"))
    with pytest.raises(SwmError):
        write_transitions(out, read_transitions(bad))
    assert read(out)[0].market_id == "old"
    assert set(tmp_path.iterdir()) == {bad, out}


def test_a_query_holds_no_hindsight():
    leaky = transition(future=[0.987], news=[item("a", attribution_score=0.987), item("b")])
    assert "0.987" not in repr(leaky.query)
    assert set(vars(leaky.query)) == {"state", "news", "t", "supposed"}


def test_hub_files_are_downloaded(tmp_path):
    body = gzip.compress(LINE.encode())

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path == "/datasets/owner/name/resolve/main/a/r.jsonl.gz"
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"abc"')
            self.send_header("X-Repo-Commit", "1" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    program = """
from swm_jax import SwmError, read_transitions
print(ascii(next(read_transitions("hf://datasets/owner/name/a/r.jsonl.gz")).question))
try:
    next(read_transitions("hf://datasets/owner/name/absent.jsonl"))
except SwmError as error:
    print(error)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | hub)
        server.shutdown()
    question, error = output.decode().splitlines()
    assert question == ascii("Café?")
    assert error.startswith("hf://datasets/owner/name/absent.jsonl: ")


@needs_shared
@pytest.mark.parametrize(
    "name", ["authors_records/daily", "authors_records/hourly", "polymarket_2025/valid"]
)
def test_real_records_survive_a_rewrite(tmp_path, name):
    source = SHARED / "data" / f"{name}.jsonl"
    write_transitions(tmp_path / "r.jsonl", read_transitions(source))
    assert read_lines(tmp_path / "r.jsonl") == read_lines(source)
