"""A ledger's file, its index, and how its rows are settled."""

import gzip
import json
import resource
from contextlib import contextmanager

import pytest

from swm_jax import SocialWorldModel, SwmError, brief, evaluate
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.inference import ledger_index
from swm_jax.inference.ledger import append, read_ledger
from swm_jax.inference.predictions import Prediction
from tests.corpora import TODAY, Fan, daily, eventful_town, fill
from tests.helpers import DAY, T0, read_lines, write_lines


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


def row(market="m1", day=1, **changes):
    times = {"t": T0 + day * DAY, "issued_at": T0 + (day - 1) * DAY + 60, "horizon": 1}
    own = {"market_id": market, "before_price": 0.3, "pred_delta": 0.1}
    return {"format_version": 1} | own | times | {"price_at": times["t"] - DAY} | changes


def add(ledger, *names):
    return append(ledger, [Prediction(**row(name)) for name in names])


def markets(ledger):
    return read_ledger(ledger)["market_id"].tolist()


@pytest.fixture
def parsed(monkeypatch):
    """Lists each line that is parsed."""
    lines, parse = [], ledger_index.parse_line
    monkeypatch.setattr(ledger_index, "parse_line", lambda x: lines.append(x) or parse(x))
    return lines


@pytest.mark.parametrize("name", ["ledger.jsonl", "ledger.jsonl.gz"])
def test_each_row_is_read_once_and_stored_once(tmp_path, parsed, name):
    ledger = tmp_path / name
    assert [add(ledger, *names) for names in ("ab", "bc", "ac")] == [2, 1, 0]
    ledger.touch()
    assert (markets(ledger), len(parsed)) == (list("abc"), 3)
    with (gzip.open if name.endswith("gz") else open)(ledger, "rt") as file:
        assert [json.loads(line)["market_id"] for line in file if line.strip()] == list("abc")


def test_the_index_follows_any_edit_and_is_only_a_cache(ledger, tmp_path):
    add(ledger, *"abc")
    ledger.write_text(ledger.read_text().replace('"a"', '"z"').rstrip())
    assert markets(ledger) == list("zbc")
    add(ledger, "a")
    assert [x["market_id"] for x in read_lines(ledger)] == list("zbca")
    index = tmp_path / ".ledger.jsonl.index"
    index.write_bytes(index.read_bytes()[:-99])
    assert markets(ledger) == list("zbca")
    assert markets(write_lines(ledger, row("b"))) == ["b"]
    with ledger.open("a") as file:
        file.write('{"market_id": "typed by hand"')
    with pytest.raises(SwmError, match="line 2: Not valid JSON"):
        add(ledger, "c")


def test_a_first_reading_goes_on_where_it_was_stopped(ledger, parsed, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ledger_index, "SECONDS_BETWEEN_SAVES", -1)
    write_lines(ledger, *(row(str(i)) for i in range(3000)))
    with pytest.raises(KeyboardInterrupt):
        read_ledger(ledger, stop)
    assert 0 < len(parsed) < 3000
    assert (markets(ledger), len(parsed)) == ([str(i) for i in range(3000)], 3000)


@pytest.mark.parametrize("lost", [20, 150])
def test_a_kill_in_the_middle_of_a_row_costs_only_that_row(ledger, lost):
    add(ledger, *"ab")
    ledger.write_bytes(ledger.read_bytes()[:-lost])
    assert markets(ledger) == ["a"]
    add(ledger, *"cb")
    assert [x["market_id"] for x in read_lines(ledger)] == list("acb")


@contextmanager
def no_file_over(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_costs_neither_the_brief_nor_the_ledger(
    swm, corpus, ledger, tmp_path, monkeypatch
):
    monkeypatch.setattr(SocialWorldModel, "load", lambda *_, **__: SocialWorldModel(Fan(), Fan()))
    for day in (17, 18, 19):
        brief(eventful_town(corpus), now=f"2026-01-{day}", ledger=ledger)
    before, page = ledger.read_bytes(), tmp_path / "brief.html"
    with no_file_over(len(before) + 3000):
        shown = swm("brief", "--corpus", corpus, "--ledger", ledger, "--out", page, code=2)
    assert "not added to the ledger" in shown
    assert all(x in page.read_text() for x in ("Will Ben be elected", "not added to the ledger"))
    assert ledger.read_bytes() == before


@pytest.mark.parametrize(
    "earlier", [[], [{"format_version": 1, "market_id": "m", "pred_delta": 0}]]
)
def test_no_forecast_replaces_a_ledger(swm, data, ledger, earlier):
    before = write_lines(ledger, *earlier, row()).read_bytes()
    command = ["baseline", "persistence", data / "test.jsonl", "--out", ledger]
    assert "would be lost" in swm(*command, code=2)
    assert ledger.read_bytes() == before


@pytest.mark.parametrize(
    ("last", "facts", "error"),
    [
        (0.999, {}, 0.599),
        (None, {"payout": 1, "settled_at": T0 + 7200}, 0.6),
        (0.9995, {"payout": 0, "closed_at": T0 + 7200, "settled_at": T0 + 3 * DAY}, 0.4),
        (None, {"payout": 0.5, "settled_at": T0 + 7200}, 0.1),
        (0.35, {"payout": 1, "settled_at": T0 + DAY + 7200}, 0.05),
        (1, {"payout": 1, "settled_at": T0 + 9 * DAY}, 0.6),
        (None, {"payout": 1, "settled_at": T0 + 2 * DAY}, 0.6),
        (None, {"closed_at": T0 + 7200}, None),
        (1, {}, None),
    ],
)
def test_a_row_is_settled_at_a_price_or_at_a_stated_payout(corpus, ledger, last, facts, error):
    fill(corpus, daily([0.3, last]), **facts)
    record = evaluate(write_lines(ledger, row()), corpus=corpus)
    assert (record["all"]["mae"], record["never_priced"]) == (pytest.approx(error), error is None)


def test_a_row_stops_waiting_once_only_other_markets_go_on(corpus, ledger):
    fill(corpus, daily([0.3]))
    write_lines(ledger, row())
    for days, lost in ((3, 0), (9, 1)):
        fill(corpus, daily([0.3] * days), market="other")
        assert evaluate(ledger, corpus=corpus)["never_priced"] == lost


def test_a_row_issued_after_the_close_is_late(corpus, ledger):
    fill(corpus, daily([0.3]), payout=1, settled_at=T0 + 30)
    (part,) = evaluate(write_lines(ledger, row()), corpus=corpus)["parts"]
    assert part["kind"] == "late"


def test_a_replay_knows_no_later_payout(corpus, ledger, tmp_path):
    fill(corpus, daily([0.3] * 30), market="open")
    fill(corpus, daily([0.3] * 20), closed_at=TODAY + 7200, payout=1, settled_at=TODAY + 3 * DAY)
    brief(corpus, models=Fan(), now=TODAY + 60, ledger=ledger)
    (file := tmp_path / "list").write_text("open\nm1")
    before, after = (brief(corpus, file, Fan(), now=TODAY + n * DAY, ledger=ledger) for n in (2, 3))
    assert [x.record["parts"][0]["mae"] > 0 for x in (before, after)] == [False, True]
    assert [x.absent[0].why for x in (before, after)] == [
        "It closed on 2026-01-20.",
        "It closed on 2026-01-20, and Yes paid 1.",
    ]


def test_there_is_no_verdict_while_a_payout_is_missing(corpus, ledger):
    for i in range(6):
        fill(corpus, daily([0.3, 0.4] * 7), market=f"m{i}")
    fill(corpus, daily([0.3]), market="ended", closed_at=T0 + 7200)
    rows = [row(f"m{i}", day) for i in range(6) for day in range(1, 13)]
    write_lines(ledger, *rows, row("ended"))
    assert "no known payout" in evaluate(ledger, corpus=corpus)["verdict"]
    with open_corpus(corpus) as opened:
        opened.add_market(Market("ended", "ended", "Ended?", payout=0))
    assert evaluate(ledger, corpus=corpus)["verdict"].startswith("In 73 forward forecasts")
