"""The README's commands for an analyst, on two mornings, against strict stand-ins."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.chat_server import weigher
from tests.exchange_servers import Clock, ExchangeServer
from tests.helpers import ROOT, read_lines
from tests.news_servers import FeedServer, GdeltServer

README = (ROOT / "README.md").read_text(encoding="utf-8")
HOUR = 3600


@pytest.fixture
def clock(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Clock(monkeypatch, "2026-02-10T07:00")


@pytest.fixture
def services(clock):
    with ExchangeServer() as exchange, GdeltServer() as gdelt, FeedServer() as feed:
        yield exchange, gdelt, feed


@pytest.fixture
def readme(swm, services, server):
    """Runs the README's command that starts so, with flags that only point it at the stand-ins."""
    exchange, gdelt, _ = services
    server.respond = weigher
    sources = ["--base-url", exchange.url, "--gdelt-url", gdelt.url, "--requests-per-minute=0"]
    models = ["--models=llm:m", "--base-url", server.url, "--json"]

    def run(start):
        line = re.search(rf"^swm ({start}.*)", README, re.MULTILINE)[1]
        command = shlex.split(line, comments=True)
        return swm(*command, *sources) if "collect" in start else json.loads(swm(*command, *models))

    return run


def test_two_mornings(swm, readme, services, clock, offline):
    exchange, gdelt, feed = services
    chair, fed = exchange.polymarket.event("chair"), exchange.kalshi.event("KXFED-26MAR")
    powell = chair.market("powell-out", "Powell out as Fed Chair by May 14?", [0.1] * 19 + [0.3])
    visit = exchange.polymarket.event("xi").market("xi-uk", "Will Xi visit the UK?", [0.6] * 20)
    cut = fed.market("T4", "Will the Fed cut rates in March?", [0.4] * 20)
    fed.market("T3", "Will the Fed cut rates twice in March?", [0.1] * 20)
    gdelt.add(
        "Good odds that Powell quits as Fed Chair, with U.S. rates at 4.25%", clock.now - 9 * HOUR
    )
    feed.add("Rain falls on the harbour", clock.now - 8 * HOUR)
    lines = [
        powell.address,
        visit.address,
        f"{fed.address}?op_market_ticker={cut.id}",
        feed.address,
    ]
    Path("watchlist.txt").write_text("\n".join(lines))

    readme("collect watchlist")
    first = readme("brief")
    markets = {market["market_id"]: market for market in first["markets"]}
    assert {key: x["latest_price"] for key, x in markets.items()} == {
        powell.id: 0.3,
        visit.id: 0.6,
        cut.id: 0.4,
    }
    assert (markets[powell.id]["status"], first["warnings"]) == ("explained", [])
    assert markets[powell.id]["news"][0]["title"].endswith("U.S. rates at 4.25%")
    assert first["record"]["parts"] == []
    issued = Path("ledger.jsonl").read_bytes()

    clock.advance(hours=5)
    powell.trade(0.9995)
    cut.trade(0.45)
    visit.settle(1)
    clock.advance(hours=19)
    readme("collect watchlist")
    second = readme("brief")
    assert {x["market_id"]: (x["price"], x["large"]) for x in second["markets"]} == {
        powell.id: (0.9995, True),
        cut.id: (0.45, True),
    }
    assert Path("ledger.jsonl").read_bytes().startswith(issued)

    # The leap and the day's trade settle a row each. The payout settles the week's row too.
    truths = {(powell.id, 1): 0.9995, (cut.id, 1): 0.45, (visit.id, 1): 1, (visit.id, 7): 1}
    rows = read_lines(Path("ledger.jsonl"))[: issued.count(b"\n")]
    said = {(x["market_id"], x["horizon"]): x["pred_price"] for x in rows}
    errors = [abs(said[key] - truth) for key, truth in truths.items()]
    (record,) = json.loads(swm("evaluate", "ledger.jsonl", "--corpus", "corpus.db", "--json"))
    assert (record["all"]["n"], record["never_priced"]) == (4, 0)
    assert record["all"]["mae"] == pytest.approx(sum(errors) / 4)
    assert second["record"]["all"] == record["all"]

    clock.advance(hours=10)
    powell.trade(0.9)
    readme("collect watchlist")
    starts = {x["market_id"]: x["before_price"] for x in readme("simulate --corpus")}
    assert starts[powell.id] == 0.9

    assert (bool(gdelt.queries), gdelt.complaints) == (True, [])
    files = [path for path in Path().rglob("*") if path.is_file() and path.name != "watchlist.txt"]
    assert not any(feed.TOKEN.encode() in path.read_bytes() for path in files)
