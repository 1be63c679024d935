"""Reports the benchmark's results, as JSON and as a table."""

from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from speed.race import CACHE, EXAMPLES, LLAMA_CPP, OURS, PAIRS, Timings
from speed.sides import Workload
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.training.speed import Pass, model_flops

# We warn if PyTorch's fastest matrix product is below this share of the best one. Noise alone does
# not explain such a gap.
SLOW_PEER = 0.7
SUFFIXES = {PAIRS: "", CACHE: "_vs_cache", EXAMPLES: "_vs_cache"}
SUFFIXES |= {name: f"_vs_llama_cpp_{name.split()[1].lower()}" for name in LLAMA_CPP}
COLUMNS = {
    "pairs_per_second": ("Pairs/s", ",.2f"),
    "real_tokens_per_second": ("Real tokens/s", ",.0f"),
    "padding": ("Padding", ".1%"),
    "sharing": ("Sharing", ".2f"),
    "share_of_peak": ("Of peak", ".0%"),
    "compile_seconds": ("Compile, s", ".0f"),
    "peak_gib": ("GiB", ".1f"),
    "speedup": ("Our speedup", ".2f"),
    "least_speedup": ("Least", ".2f"),
    "most_speedup": ("Most", ".2f"),
}


def summarise(
    races: dict[Workload, dict[str, Timings]], arch: Architecture, training: Pass
) -> dict[str, Any]:
    peak = max(result.peak_flops for race in races.values() for result in race.values())
    tasks = {
        task: {
            name: _figures(
                result, race[OURS], arch, "forward" if task == "forecast" else training, peak
            )
            for name, result in race.items()
        }
        for task, race in races.items()
    }
    speedup = {
        task + SUFFIXES[name]: figures["speedup"]
        for task, sides in tasks.items()
        for name, figures in sides.items()
        if name != OURS
    }
    peer_peak = max(
        (race[PAIRS].peak_flops for race in races.values() if PAIRS in race), default=peak
    )
    peaks = {"peak_gflops": peak / 1e9, "peer_peak_gflops": peer_peak / 1e9}
    return {"speedup": speedup, **peaks, "tasks": tasks}


def _figures(
    result: Timings, ours: Timings, arch: Architecture, kind: Pass, peak: float
) -> dict[str, Any]:
    work, seconds = result.work, sum(result.seconds)
    by_round = [a / b for a, b in zip(result.seconds, ours.seconds, strict=True)]
    figures = {
        "pairs": work.prompts,
        "seconds": result.seconds,
        "pairs_per_second": work.prompts / seconds,
        "peak_gib": result.peak_bytes / 2**30,
        "error": result.error,
        "speedup": seconds / sum(ours.seconds),
        "speedup_by_round": by_round,
        "least_speedup": min(by_round),
        "most_speedup": max(by_round),
    }
    if not work.tokens:  # The readers count only their headlines.
        return figures
    # The peers take every token through the last layer, so that extra work is counted for them.
    done = (
        work if result is ours else replace(work, prompts=work.real_tokens, prompt_tokens=work.keys)
    )
    return figures | {
        "real_tokens_per_second": work.real_tokens / seconds,
        "padding": work.padding,
        "sharing": work.prompt_tokens / work.real_tokens,
        "share_of_peak": model_flops(arch, done, kind) / seconds / peak,
        "compile_seconds": result.compile_seconds,
        "shapes": result.shapes,
    }


def print_table(summary: dict[str, Any], stderr: bool) -> None:
    numbers = (Column(title, justify="right") for title, _ in COLUMNS.values())
    table = Table("Task", "Side", *numbers, box=box.SIMPLE_HEAD)
    for task, sides in summary["tasks"].items():
        for name, figures in sides.items():
            table.add_row(
                task,
                name,
                *(format(figures[k], f) if k in figures else "" for k, (_, f) in COLUMNS.items()),
            )
    console = Console(stderr=stderr, width=160, markup=False, highlight=False)
    console.print(table)
    console.print(
        "{backbone}, {layers} layers, in {dtype} on the {device}, whose fastest matrix product "
        "ran at {peak_gflops:,.0f} GFLOP/s.".format(**summary)
    )
    if summary["peer_peak_gflops"] < SLOW_PEER * summary["peak_gflops"]:
        console.print(
            "PyTorch's fastest ran at only {peer_peak_gflops:,.0f} GFLOP/s, which flatters "
            "swm_jax. For an AMD CPU, see docs/results.md#speed-against-pytorch.".format(**summary)
        )
