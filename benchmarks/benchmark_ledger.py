"""Measures what a year's ledger for 300 markets adds to a morning's brief, and to a what-if.

python benchmarks/benchmark_ledger.py

The markets and the news are invented, and the model is a few lines of Python, so the figures are
the product's own overhead. The ledger takes about 3.4 GB in the temporary folder.
"""

import json
import statistics
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Any

import numpy as np
import requests

from speed.whole_command import peak_bytes
from swm_jax import About, NewsItem, Query, SocialWorldModel, brief, evaluate
from swm_jax.corpus.lookup import open_markets
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.interfaces.answers import Answers
from swm_jax.interfaces.web.guard import Access
from swm_jax.interfaces.web.routes import make_app
from swm_jax.interfaces.web.server import address_of, listen, make_server
from swm_jax.support.times import DAY, HOUR, iso_time

MARKETS, DAYS, MORNINGS = 300, 365, 3
START = 20_000 * DAY


class Even:
    about = About("even")

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.full(len(query.news), 0.01) for query in queries]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.full(len(query.news) + 1, 1 / (len(query.news) + 1)) for query in queries]


def morning(day: int) -> int:
    return START + day * DAY + 7 * HOUR


def invent(corpus: Path, ledger: Path) -> None:
    """Writes a price for every 12 hours, and repeats one real brief's rows over a year."""
    rng, times = np.random.default_rng(0), range(START - 30 * DAY, morning(DAYS + 9), 12 * HOUR)
    with open_corpus(corpus, create=True) as opened, opened.transaction():
        for i in range(MARKETS):
            prices = 0.5 + 0.4 * np.sin(rng.normal(0, 0.03, len(times)).cumsum())
            opened.add_market(Market(f"m{i}", f"e{i // 3}", f"Will town {i} open its bridge?"))
            opened.add_prices(f"m{i}", dict(zip(times, prices.round(3).tolist(), strict=True)))
        text = "The council meets again to talk about the bridge and its cost, in report number"
        hours = range(times[0] + 60, times[-1], 2 * HOUR)
        opened.add_news(NewsItem(title=f"{text} {t}", published_at=iso_time(t)) for t in hours)
    brief(corpus, models=Even(), now=morning(0), ledger=ledger)
    rows = [json.loads(line) for line in ledger.read_text().splitlines()]
    with ledger.open("w") as file:
        for day in range(DAYS):
            for row in rows:
                later = {key: row[key] + day * DAY for key in ("t", "issued_at", "price_at")}
                news = row["news"][:-1] + [
                    x | {"published_at": iso_time(later["price_at"] + (row["task"] == "nowcast"))}
                    for x in row["news"][-1:]
                ]
                print(json.dumps(row | later | {"news": news, "replayed": False}), file=file)
    print(f"The ledger has {DAYS * len(rows):,} rows, in {ledger.stat().st_size / 1e9:.1f} GB.")


def timed(function: Any, *arguments: Any, **keywords: Any) -> tuple[float, float]:
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start, peak_bytes(getrusage(RUSAGE_SELF)) / 1e6


def apart(function: Any, *arguments: Any, **keywords: Any) -> tuple[float, float]:
    """Returns the seconds and the peak megabytes of a call in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(timed, function, *arguments, **keywords).result()


def what_ifs(corpus: Path, ledger: Path) -> None:
    """Times what-ifs on an idle server, and then while it makes a brief."""
    body = {"question": "Will it open?", "prices": [0.3, 0.4], "news": ["It opens"]}
    with open_markets(corpus=corpus) as markets:
        answers = Answers(SocialWorldModel(Even(), Even()), markets, None, ledger)
        server, listener = make_server(make_app(answers, Access())), listen("127.0.0.1", 0)
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        while not server.started:
            time.sleep(0.1)

        def ask(route: str, content: dict[str, Any]) -> float:
            with requests.Session() as session:
                session.trust_env, start = False, time.perf_counter()
                session.post(f"{address_of(listener)}api/{route}", json=content).raise_for_status()
            return 1000 * (time.perf_counter() - start)

        idle, busy = [ask("simulate", body) for _ in range(50)], []
        (briefing := threading.Thread(target=ask, args=("brief", {}))).start()
        while briefing.is_alive():
            busy.append(ask("simulate", body))
        server.should_exit = True
    for name, waits in {"an idle server": idle, "one that is making a brief": busy}.items():
        middle, worst = statistics.median(waits), max(waits)
        print(f"{len(waits)} what-ifs on {name}: median {middle:.0f} ms, slowest {worst:.0f} ms.")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        corpus, ledger = Path(scratch, "corpus.db"), Path(scratch, "ledger.jsonl")
        apart(invent, corpus, ledger)
        for name in ("The first reading, which makes the index", "evaluate"):
            print("{}: {:.1f} s, {:.0f} MB.".format(name, *apart(evaluate, ledger, corpus=corpus)))
        for day in range(DAYS, DAYS + MORNINGS):
            for name, file in {"no": None, "a new": Path(scratch, f"{day}"), "the": ledger}.items():
                cost = apart(brief, corpus, models=Even(), now=morning(day), ledger=file)
                print(
                    "A brief with {} ledger: {:.1f} s, {:.0f} MB.".format(name, *cost), flush=True
                )
        what_ifs(corpus, ledger)


if __name__ == "__main__":
    main()
