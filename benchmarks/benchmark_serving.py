"""Measures `swm serve` with the demo's models.

It times one client's requests. Then 16 clients ask at once, and it checks that they get the same
answers and watches the server's memory.

python benchmarks/benchmark_serving.py runs/demo [SECONDS]
"""

import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain, count

import psutil
import requests

from swm_jax.corpus.invented_world import TOPICS

CLIENTS, WHAT_IFS = 16, 50

Call = tuple[str, dict]


def what_if(i: int) -> Call:
    topic, town = TOPICS[i % len(TOPICS)], f"Ashholt {i}"
    news = [text.format(town) for text in (*topic.raises, *topic.lowers, topic.neutral[0])]
    prices = [0.4 + (i + day) % 7 / 100 for day in range(16)]
    market = {"question": topic.question.format(town), "prices": prices, "date": "2026-01-01"}
    return "simulate", market | {"news": news, "days": 3}


class Client(threading.local):
    def __init__(self, url: str) -> None:
        self.url, self.session = url, requests.Session()
        self.session.trust_env = False  # Ignore any proxy that the environment names.

    def ask(self, call: Call) -> requests.Response:
        return self.session.post(f"{self.url}api/{call[0]}", json=call[1])


def measure(client: Client, server: psutil.Process, seconds: float) -> None:
    calls = [what_if(i) for i in range(WHAT_IFS)]
    markets = client.session.get(f"{client.url}api/markets").json()["markets"]
    calls += [(r, {"market_id": m["market_id"]}) for m in markets for r in ("forecast", "explain")]
    alone, waits = [], []
    for call in calls:
        start = time.perf_counter()
        (response := client.ask(call)).raise_for_status()
        waits.append(1000 * (time.perf_counter() - start))
        alone.append(response.text)
    print(
        f"A what-if of five headlines: median {statistics.median(waits[:WHAT_IFS]):.0f} ms, "
        f"first {waits[0]:.0f} ms, slowest of {WHAT_IFS} {max(waits[:WHAT_IFS]):.0f} ms."
    )
    end, turns = time.monotonic() + seconds, count()

    def keep_asking() -> list[tuple[int, bool]]:
        outcomes = []
        while time.monotonic() < end:
            response = client.ask(calls[i := next(turns) % len(calls)])
            outcomes.append((response.status_code, response.text == alone[i]))
        return outcomes

    memory = [server.memory_info().rss >> 20]
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(keep_asking) for _ in range(CLIENTS)]
        while wait(running, timeout=10).not_done:
            memory.append(server.memory_info().rss >> 20)
    statuses, same = zip(*chain.from_iterable(f.result() for f in running), strict=True)
    print(f"{CLIENTS} clients got {len(same)} answers in {seconds:g} s.")
    print(f"Answers equal to the single client's: {sum(same)}.")
    print(f"By status: {dict(Counter(statuses))}. Memory in MiB, every 10 s: {memory}.")


def main(folder: str = "runs/demo", seconds: str = "60") -> None:
    command = [sys.executable, "-m", "swm_jax", "serve", folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if server.stdout and (line := server.stdout.readline()):
                measure(Client(line.split()[-1]), psutil.Process(server.pid), float(seconds))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
