"""Measures the time and memory of whole commands.

It runs `simulate` with a cold and a warm cache of compiled programs, and `forecast` on a file of
records and on ten copies of it.

python benchmarks/benchmark_commands.py RECORDS WORLD_MODEL ATTRIBUTOR
"""

import tempfile
from pathlib import Path

import typer

from speed.whole_command import measure
from swm_jax.corpus.records import read_transitions, write_transitions
from swm_jax.interfaces.cli.runner import run

WHAT_IF = ("--question=Will the Ashholt bridge open this year?", "--prices=0.42,0.40,0.41,0.44")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def benchmark(records: str, world_model: str, attributor: str) -> None:
    originals = list(read_transitions(records))
    models = ("--world-model", world_model, "--attributor", attributor)
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "compiled")

        def report(name: str, *arguments: object, cold: bool = False) -> None:
            folder = Path(tempfile.mkdtemp(dir=scratch)) if cold else cache
            before = set(folder.glob("*-cache"))
            seconds, memory = measure(*arguments, *models, JAX_COMPILATION_CACHE_DIR=str(folder))
            compiled = len(set(folder.glob("*-cache")) - before)
            print(f"{name}: {seconds:.1f} s, {memory:.0f} MiB, {compiled} compiled", flush=True)

        report("simulate, cold", "simulate", *WHAT_IF, "--news=Cracks halt all work")
        report("simulate, warm", "simulate", *WHAT_IF, "--news=The bridge passes its test")
        for times in (1, 10):
            # Each copy is a market of its own, so that it shares no tokens with the others.
            copies = (
                t.model_copy(
                    update={"market_id": f"{i}-{t.market_id}", "question": f"{i}. {t.question}"}
                )
                for i in range(times)
                for t in originals
            )
            path, out = (Path(scratch, f"{name}-{times}.jsonl") for name in ("in", "out"))
            write_transitions(path, copies)
            name = f"forecast, {times * len(originals):,} records"
            report(name, "forecast", path, "--out", out, cold=True)


if __name__ == "__main__":
    run(app)
