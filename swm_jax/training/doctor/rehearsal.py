"""Takes real steps with random weights and invented tokens, and measures them."""

import math
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.attention import check_hosts_agree
from swm_jax.models.qwen.batches import MIN_OUTCOMES, Example, MicroBatch, micro_batches, work_of
from swm_jax.models.qwen.network import Blueprint, Weights
from swm_jax.models.qwen.packing import Layout, pack
from swm_jax.models.qwen.scoring import score_rows
from swm_jax.models.qwen.sharding import placed
from swm_jax.training.compiling import per_device, state_bytes
from swm_jax.training.config import TrainConfig
from swm_jax.training.doctor.results import CheckResult, passed
from swm_jax.training.fit import preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.preflight import GIB, Unfit
from swm_jax.training.speed import Speedometer
from swm_jax.training.step import Learner, make_layout, make_learner

TIMED_STEPS = 2
ITEM_TOKENS = 96  # An invented news item has about so many tokens.
# Every weight repeats this many random values. That is too many for a checkpoint's compression to
# notice, and is a prime, so that a matrix's rows differ.
POOL = 4_194_301


def extra_host_bytes(needs: Needs, step_bytes: float) -> float:
    """Returns what these steps add to `preflight.resident_bytes` in one process."""
    # A weight passes through the host's memory, which on a CPU holds the activations as well.
    each: float = max(map(per_device, needs.shapes.values()))
    if not preflight.on_accelerator():
        each += step_bytes - state_bytes(needs.blueprint, needs.mesh)
    return each * len(needs.mesh.local_devices)


def random_learner(config: TrainConfig, blueprint: Blueprint, mesh: Mesh) -> Learner:
    with hosts.together():
        _, shapes = blueprint.outline(mesh)
        weights = _random_weights(blueprint, shapes)
    learner = make_learner(config, blueprint, mesh, 1 + TIMED_STEPS, weights)
    check_hosts_agree(learner.network.model.layers.self_attn.kernel)
    return learner


def check_steps(config: TrainConfig, learner: Learner) -> CheckResult:
    mesh = learner.mesh
    step: Callable[[], bool]
    if config.starts_as_reader:  # Its time goes on reading each item once, and not on its steps.
        length = 4096 if preflight.on_accelerator() else 256
        layout = Layout(mesh.size, (length,))
        prompts = [
            p for i in range(mesh.size) for p in _example(config, learner, length, i).prompts
        ]
        packed = pack(prompts, layout)
        work, what = packed.work, "pass of the frozen backbone"
        speedometer = Speedometer(learner.network, mesh, "forward")

        def step() -> bool:
            return bool(np.isfinite(score_rows(learner.network, packed.rows, mesh)).all())

    else:
        batches = _batches(config, learner)
        work, what, step = work_of(batches), "step", partial(_is_sound, learner, batches)
        speedometer = Speedometer(learner.network, mesh)

    seconds = []
    for _ in range(1 + TIMED_STEPS):
        began = time.perf_counter()
        if not step():
            raise Unfit(
                f"A {what} gave a value that is not finite, or no gradient.",
                "Check any loss or head of your own. Then try SWM_ATTENTION=xla, and "
                "--config.network.dtype=float32, to find the part that fails.",
            )
        seconds.append(time.perf_counter() - began)
    first, each = seconds[0], float(np.mean(seconds[1:]))
    speed, (peak, where) = speedometer.read(work, each), _peak_memory(mesh)
    return passed(
        f"{speed['tokens_per_second']:,.0f} tokens/s, {speed['mfu']:.0%} MFU, and a peak of "
        f"{peak / GIB:.1f} GiB {where}. A {what} on {work.real_tokens:,} tokens took {each:.2f} s, "
        f"and the first, with its compilation, {first:.0f} s.",
        tokens_per_second=speed["tokens_per_second"],
        mfu=speed["mfu"],
        peak_memory_gib=peak / GIB,
        tokens=work.real_tokens,
        seconds=each,
        first_seconds=first,
    )


def _is_sound(learner: Learner, batches: list[MicroBatch]) -> bool:
    loss, gradient_norm = learner.step(batches)
    return math.isfinite(loss) and 0 < gradient_norm < math.inf


def _random_weights(blueprint: Blueprint, shapes: Weights) -> Weights:
    """Fills the devices from the host, as loading does. Every host draws the same values."""
    pool = 0.02 * np.random.default_rng(0).standard_normal(POOL, np.float32)
    # Our heads start at zero, which would leave the backbone with no gradient.
    own_head = {} if isinstance(blueprint.head, str) else blueprint.new_head(0)

    def filled(name: str, like: jax.ShapeDtypeStruct) -> jax.Array:
        if name in own_head:
            return placed(own_head[name] + np.resize(pool, like.shape), like.sharding)
        values = (pool + 1 if name.endswith("norm.weight") else pool).astype(like.dtype)
        shard = like.sharding.shard_shape(like.shape)
        return jax.make_array_from_callback(
            like.shape, like.sharding, lambda _: np.resize(values, shard)
        )

    return {name: filled(name, like).block_until_ready() for name, like in shapes.items()}


def _batches(config: TrainConfig, learner: Learner) -> list[MicroBatch]:
    """Returns a step of the config's size, whose transitions fill the longest rows."""
    layout = make_layout(config, learner.mesh)
    length = layout.lengths[-1]
    in_a_row = min(math.ceil(config.batch_size / layout.rows), length // config.prompt.max_tokens)
    examples = [_example(config, learner, length // in_a_row, i) for i in range(config.batch_size)]
    return micro_batches(examples, replace(layout, lengths=(length,)), MIN_OUTCOMES)


def _example(config: TrainConfig, learner: Learner, tokens: int, seed: int) -> Example:
    """Invents a transition that packs into about so many tokens: a state, and its news items."""
    rng = np.random.default_rng(seed)

    def draw(count: int) -> np.ndarray:
        return rng.integers(0, learner.network.model.arch.vocab_size, count, np.int32)

    state = draw(min(tokens, config.prompt.max_tokens) // 2)
    room = tokens - len(state)
    count = int(np.clip(room // ITEM_TOKENS, 2, MIN_OUTCOMES - 1))
    prompts = [np.append(state, draw(room // count)) for _ in range(count)]
    outcomes = count + (config.kind == "world_model")  # Its null outcome has no prompt.
    return Example(prompts, rng.dirichlet(np.ones(outcomes)), rng.normal(0, 0.1))


def _peak_memory(mesh: Mesh) -> tuple[int, str]:
    """Returns the most bytes that have been in use, and where. A CPU device keeps no count."""
    peaks = [(d.memory_stats() or {}).get("peak_bytes_in_use", 0) for d in mesh.local_devices]
    if max(peaks):
        return max(peaks), "on a device"
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, "in this process"
