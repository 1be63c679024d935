"""Times the sides in turn. Each has its own process, so that they share no threads or memory."""

import multiprocessing
import os
import pkgutil
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from speed.sides import Round, Setup, Side
from speed.whole_command import peak_bytes
from swm_jax.environment import keep_freed_memory
from swm_jax.models.qwen.packing import Work
from swm_jax.support.errors import SwmError
from swm_jax.support.progress import progress

OURS, PAIRS, CACHE = "swm_jax", "one sequence a pair", "cached state"
FORECASTERS = {
    OURS: "ours:PackedForecaster",
    PAIRS: "peers:PairForecaster",
    CACHE: "peers:CacheForecaster",
}
TRAINERS = {OURS: "ours:PackedTrainer", PAIRS: "peers:PairTrainer"}
EXAMPLES = "cached examples"
READERS = {OURS: "readers:Int8Reader", EXAMPLES: "peer_readers:TransformersReader"}
LLAMA_CPP = {
    "llama.cpp F16": "peer_readers:LlamaCppReader",
    "llama.cpp Q8_0": "peer_readers:LlamaCppQ8Reader",
}
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1, "int8": 0.1}

_side: Side  # This is set only in a side's own process.


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)  # The time that each round took.
    work: Work = field(default_factory=Work)
    error: float = 0.0  # The largest disagreement with our side.
    compile_seconds: float = 0.0
    shapes: int = 0
    peak_flops: float = 0.0
    peak_bytes: int = 0


def race(setup: Setup, check: Round, rounds: list[Round], pairs: bool = True) -> dict[str, Timings]:
    """Times each side on `rounds`. They must first agree on `check`, which also warms them up."""
    classes = FORECASTERS if setup.task == "forecast" else TRAINERS
    if setup.task == "forecast" and not pairs:
        classes = {name: side for name, side in classes.items() if name != PAIRS}
    if setup.task.startswith("zero_shot"):
        classes = READERS | (LLAMA_CPP if "gguf" in setup.config else {})
    results = {name: Timings() for name in classes}
    with ExitStack() as stack:
        advance = stack.enter_context(progress(setup.task, (1 + len(rounds)) * len(classes)))
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in classes}

        def take_turns(round: Round, names: list[str]) -> dict[str, tuple[float, Work]]:
            values, turns = {}, {}
            for name in names:
                seconds, (values[name], work) = processes[name].submit(_run, round).result()
                turns[name] = seconds, work
                advance()
            for name, result in results.items():
                result.error = max(result.error, disagreement(setup, values[OURS], values[name]))
            return turns

        names = list(classes)
        for name in names:
            processes[name].submit(_start, classes[name], setup).result()
        take_turns(check, names)
        for name in names:
            vars(results[name]).update(processes[name].submit(_prepare, rounds).result())
        for i, round in enumerate(rounds):
            for name, (seconds, work) in take_turns(round, names[:: -1 if i % 2 else 1]).items():
                results[name].seconds.append(seconds)
                results[name].work += work
        for name in names:
            vars(results[name]).update(processes[name].submit(_peaks).result())
    return results


def disagreement(setup: Setup, ours: np.ndarray, theirs: np.ndarray) -> float:
    """Returns the largest relative difference between two sides, or refuses if it is too large.

    Outputs are measured against the largest output. A loss and a gradient's norm are each
    measured against their own size.
    """
    scale = np.abs(theirs) if setup.task.endswith("_step") else np.abs(theirs).max()
    error = float(np.max(np.abs(ours - theirs) / scale))
    if not error <= TOLERANCES[setup.config["network"]["dtype"]]:
        raise SwmError(
            f"The sides disagree on {setup.task}, by {error:.2g} of the values, so their times "
            "would mean nothing. Try SWM_ATTENTION=xla, and report this."
        )
    return error


def _start(name: str, setup: Setup) -> None:
    global _side
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # A cache would hide the compile times.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share the GPU.
    if setup.task.endswith("_step"):  # `swm train` does this, so the peer is given it too.
        keep_freed_memory()
    _side = pkgutil.resolve_name(f"speed.{name}")(setup)


def _prepare(rounds: list[Round]) -> dict[str, float]:
    return _side.prepare(rounds)


def _run(round: Round) -> tuple[float, tuple[np.ndarray, Work]]:
    began = time.perf_counter()
    outcome = _side.run(round)
    return time.perf_counter() - began, outcome


def _peaks() -> dict[str, Any]:
    memory = _side.device_bytes() or _own_peak_bytes()
    return {"peak_bytes": memory, "peak_flops": _side.peak_flops()}


def _own_peak_bytes() -> int:
    """On Linux, `getrusage` would count the peak of the parent process too."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return peak_bytes(resource.getrusage(resource.RUSAGE_SELF))
