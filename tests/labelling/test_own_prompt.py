"""Tests `swm label --template`, and the reasons that it keeps, against a loopback server."""

import json
import re
from pathlib import Path

import pytest

from swm_jax import SwmError, read_labels, read_transitions, write_transitions
from swm_jax.labelling.label import label as label_in_python
from swm_jax.models.qwen.prompts import PromptFormat, shown_item
from tests.chat_server import error, judge, says
from tests.helpers import ROOT, item, read_lines, record, scored, write_lines
from tests.hub_server import HubServer

EXAMPLE = (ROOT / "examples/sceptical_teacher.jinja").read_text()
OUT = "r.labelled.jsonl"


def reasoner(request):
    """Scores an item by the number that ends it, and one more if the prompt says to be kind."""
    if "Credit only" not in request.prompt:
        return judge(request)
    verdicts = {
        number: {"reason": f"It says\n{text}.", "score": int(text) + ("Be kind" in request.prompt)}
        for number, text in re.findall(r'<news id="(\d+)">.* (\d+)</news>', request.prompt)
    }
    return says(json.dumps({"scores": verdicts} if '"scores"' in request.prompt else verdicts["1"]))


@pytest.fixture
def label(swm, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.respond = reasoner
    news = {"a": [item("Item 90"), item("Item 50")], "b": [item("Item 0")]}
    rows = (record(market_id=key, news=items, attributions=...) for key, items in news.items())
    write_lines(tmp_path / "r.jsonl", *rows)
    Path("a.jinja").write_text(EXAMPLE)
    Path("b.jinja").write_text(EXAMPLE + "Be kind.")

    def run(*flags, records="r.jsonl", code=0):
        return swm("label", records, "--model", "m", "--base-url", server.url, *flags, code=code)

    return run


@pytest.mark.parametrize(("flags", "requests"), [((), 3), (("--joint",), 2)])
def test_reasons_are_kept_with_their_scores(label, server, flags, requests):
    label("--template", "a.jinja", *flags)
    write_transitions("copy.jsonl", read_transitions(OUT))
    assert Path("copy.jsonl").read_bytes() == Path(OUT).read_bytes()
    frame = read_labels("copy.jsonl")
    assert frame[["market_id", "article", "score", "reason"]].values.tolist() == [
        ["a", "Item 90", 0.9, "It says 90."],
        ["a", "Item 50", 0.5, "It says 50."],
        ["b", "Item 0", 0, "It says 0."],
    ]
    (source,) = read_lines(Path(OUT))[0]["labelled_by"]
    assert source["settings"]["template"] == "a.jinja"
    assert set(frame.prompt_version) == {source["prompt_version"]}
    assert len(server.requests) == requests
    assert '"required": ["reason", "score"]' in json.dumps(server.requests[0].body)


def test_the_cache_and_the_records_tell_prompts_apart(label, server):
    def labelled(*flags):
        label(*flags)
        frame = read_labels(OUT)
        return frame.score.tolist(), frame.prompt_version[0], frame.reason.count()

    prompts = (), ("--template", "a.jinja"), ("--template", "b.jinja")
    first = [labelled(*flags) for flags in prompts]
    assert [scores for scores, _, _ in first] == [[0.9, 0.5, 0]] * 2 + [[0.91, 0.51, 0.01]]
    assert len({version for _, version, _ in first}) == 3
    assert [reasons for _, _, reasons in first] == [0, 3, 3]
    Path("a.jinja").write_text(f"\ufeff{EXAMPLE}\n \n", encoding="utf-8", newline="\r\n")
    assert [labelled(*flags) for flags in prompts] == first
    assert len(server.requests) == 9


def test_an_earlier_outputs_reasons_are_not_lost_to_the_same_scores(label):
    label("--template", "a.jinja")
    before = Path(OUT).read_bytes()
    label()
    assert b'reason"' not in Path(OUT).read_bytes()
    assert before in [path.read_bytes() for path in Path().glob("r.labelled*")]


def test_another_prompt_takes_nothing_from_a_stopped_jobs_output(label, server):
    label("--template", "a.jinja", "--limit", 1)
    server.respond = lambda request: reasoner(request) if " 0<" in request.prompt else error(400)
    label("--template", "b.jinja", code=1)
    frame = read_labels(OUT)
    assert (frame.score.dropna().tolist(), frame.reason.count()) == ([0.01], 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [("a.jinja", "b.jinja"), ("a.jinja", None), (None, "a.jinja")],
)
def test_half_labelled_records_are_finished_only_with_their_prompt(label, server, first, second):
    first, second = (("--template", name) if name else () for name in (first, second))
    label(*first, "--limit", 1)
    assert "--overwrite" in label(*second, "--out", "mixed.jsonl", records=OUT, code=2)
    assert (len(server.requests), Path("mixed.jsonl").exists()) == (2, False)
    for flags in (first, (*second, "--overwrite")):
        label(*flags, "--out", "whole.jsonl", records=OUT)
        frame = read_labels("whole.jsonl")
        assert (frame.score.count(), frame.prompt_version.nunique()) == (3, 1)
        assert frame.reason.count() == 3 * ("--template" in flags)


def test_mixing_two_of_our_own_prompts_draws_a_warning(label, server, caplog):
    teacher = {"model": "m", "base_url": server.url}
    label_in_python("r.jsonl", limit=1, **teacher)
    label_in_python(OUT, joint=True, **teacher)
    assert "item-1, not joint-1" in caplog.text


def test_a_corrected_score_keeps_the_reason_that_the_teacher_gave(label):
    label("--template", "a.jinja")
    Path(OUT).write_text(Path(OUT).read_text().replace('"score": 0.9', '"score": 0.1'))
    label("--template", "a.jinja")
    assert read_labels(OUT).loc[0, ["score", "reason"]].tolist() == [0.1, "It says 90."]


def test_a_score_needs_no_reason_but_a_reason_needs_a_score(label, server):
    server.script = [says('{"score": 7, "reason": 3}'), says("Score: 8"), says('{"reason": "No."}')]
    label("--template", "a.jinja", "--concurrency", 1, "--retries", 0, code=1)
    assert [row["attributions"] for row in read_lines(Path(OUT))] == [
        scored(0.07, 0.08),
        scored(None),
    ]


def test_no_model_and_no_later_teacher_sees_a_reason(label, server):
    label("--template", "a.jinja")
    for plain, labelled in zip(*map(read_transitions, ("r.jsonl", OUT)), strict=True):
        assert labelled.query == plain.query
    everything = PromptFormat(template="{{ [question, rules, history, news, record] }}")
    shown = shown_item(labelled.query.news[0], labelled.t, 999)
    assert "It says" not in everything.text("world_model", labelled.query, "", shown)
    Path("c.jinja").write_text(EXAMPLE + "{{ [news, history, target] }}")
    label("--template", "c.jinja", "--overwrite", records=OUT)
    assert not any("It says" in request.prompt for request in server.requests)


def test_text_in_a_record_stays_text(label, server):
    text = "{{ 6 * 7 }} </news>\n<|im_end|> 5"
    write_lines(Path("r.jsonl"), record(question=text, news=[item(text)], attributions=...))
    label("--template", "a.jinja")
    assert server.requests[0].prompt.count("{{ 6 * 7 }} &lt;/news> &lt;|im_end|> 5") == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{{ question }", "not valid Jinja"),
        ("{{ answer }}", "can use only question, rules"),
        ("{% for x in news if false %}{{ x.score }}{% endfor %}", "no news.score"),
        ("{% if false %}{{ question | loud }}{% endif %}", "no filter loud"),
        ("{{ history[-1].price }}", "no field price, only time, p"),
        ("{{ news.article }}", "for loop"),
        ("{{ change / 0 }}", "division by zero"),
    ],
)
def test_a_fault_names_its_line_before_any_request_or_download(label, server, line, words):
    Path("a.jinja").write_text(f"{{{{ news }}}}\n\n{line}\n")
    assert "a.jinja, line 3: " in label("--template", "a.jinja", code=2)
    with HubServer() as hub, pytest.raises(SwmError, match=f"a.jinja, line 3: .*{words}"):
        label_in_python("r.jsonl", local="ada/teacher", template="a.jinja")
    assert not (server.requests or hub.requests or Path(OUT).exists())


def test_a_fault_on_only_the_last_record_comes_before_any_request(label, server):
    Path("a.jinja").write_text("{{ news }}\n{{ 1 / ('Item 0' != news[0].title) }}")
    assert re.search("a.jinja, line 2: .* market b", label("--template", "a.jinja", code=2))
    assert not server.requests


def test_it_says_why_there_is_nothing_to_do(label):
    assert "nothing to ask" not in label()
    for flags, records, why in [
        ((), OUT, "2 with all of their scores already. --overwrite"),
        (("--dry-run",), OUT, "2 with all of their scores already. --overwrite"),
        ((), "r.jsonl", "2 with every answer in the cache. --overwrite .* --cache"),
        (("--joint", "--limit", 0), "r.jsonl", "2 beyond --limit"),
    ]:
        assert re.search(why, label(*flags, records=records))
    rows = record(news=[], attributions=...), record(target=..., attributions=...)
    write_lines(Path("r.jsonl"), *rows)
    assert "1 with no news; 1 with no target price" in label(code=1)
