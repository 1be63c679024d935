"""Measures the request rate and memory of `swm label`, on invented records and a loopback server.

python benchmarks/benchmark_labelling.py
"""

import json
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path

from speed.whole_command import measure
from swm_jax.corpus.invented_world import invent_world
from swm_jax.corpus.records import write_transitions

CONCURRENCY = 32
# Each run has a number of transitions, and the server's latency in seconds.
RUNS = ((1000, 0.2), (1000, 0.0), (10_000, 0.0))
REPLY = json.dumps({"choices": [{"message": {"content": '{"score": 50}'}}]}).encode()


class Server(ThreadingHTTPServer):
    request_queue_size = 4 * CONCURRENCY
    latency = 0.0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(self.server.latency)
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(REPLY)))
        self.end_headers()
        self.wfile.write(REPLY)


def write_records(path: Path, count: int) -> int:
    """Numbers each question, so that no two prompts are alike. Returns the number of items."""
    originals = list(islice(cycle(invent_world()["train"]), count))
    copies = (
        t.model_copy(update={"question": f"{i}. {t.question}", "attributions": None})
        for i, t in enumerate(originals)
    )
    write_transitions(path, copies)
    return sum(len(transition.news) for transition in originals)


def label(records: Path, port: int) -> tuple[float, float]:
    flags = (f"--base-url=http://127.0.0.1:{port}/v1", f"--concurrency={CONCURRENCY}")
    variables = {"OPENAI_API_KEY": "", "no_proxy": "127.0.0.1"}
    return measure("label", records, "--model=benchmark", *flags, **variables)


def main() -> None:
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for count, server.latency in RUNS:
            with tempfile.TemporaryDirectory() as folder:
                records = Path(folder, "records.jsonl")
                requests = write_records(records, count)
                seconds, memory = label(records, server.server_port)
            rate = requests / seconds
            share = f" ({rate * server.latency / CONCURRENCY:.1%} of ideal)" * bool(server.latency)
            print(
                f"{count:,} transitions, {requests:,} requests, {server.latency * 1000:.0f} ms: "
                f"{rate:.0f} requests/s{share}, peak {memory:.0f} MiB",
                flush=True,
            )
        server.shutdown()


if __name__ == "__main__":
    main()
