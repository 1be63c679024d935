"""Times `swm import` and `swm build` on a folder's files, and on ten times as much data.

python benchmarks/benchmark_corpus.py FOLDER

The folder holds markets.jsonl, prices.csv.gz with market_id, t and p, and news.jsonl.gz.
"""

import gzip
import json
import tempfile
from pathlib import Path

import typer

from speed.whole_command import measure
from swm_jax.interfaces.cli.runner import run

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def benchmark(folder: Path) -> None:
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            corpus = Path(scratch, "corpus.db")
            commands = [("import", *copied(folder, times, Path(scratch)))]
            for name, *arguments in [*commands, ("build", "--out", Path(scratch, "out"))]:
                seconds, memory = measure(name, *arguments, "--corpus", corpus)
                print(f"{name}, {times}×: {seconds:.1f} s, {memory:.0f} MiB", flush=True)


def copied(folder: Path, times: int, out: Path) -> list[Path]:
    """Writes `times` copies of the data, each with its own markets and news on the same days."""
    paths = [out / name for name in ("markets.jsonl", "prices.csv", "news.jsonl")]
    with paths[0].open("w") as markets, paths[1].open("w") as prices, paths[2].open("w") as news:
        prices.write("market_id,t,p\n")
        for i in range(times):
            for row in map(json.loads, (folder / "markets.jsonl").read_bytes().splitlines()):
                print(json.dumps(row | {"market_id": f"{i}-{row['market_id']}"}), file=markets)
            with gzip.open(folder / "prices.csv.gz", "rt") as file:
                next(file)
                prices.writelines(f"{i}-{line}" for line in file)
            with gzip.open(folder / "news.jsonl.gz") as lines:
                for row in map(json.loads, lines):
                    print(json.dumps(row | {"title": f"{row['title']} {i}"}), file=news)
    return paths


if __name__ == "__main__":
    run(app)
