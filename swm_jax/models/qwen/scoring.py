"""Runs a network forward over many prompts, in packed batches.

Axes: R rows, M readouts, P prompts, O outputs of the head.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh

from swm_jax.models.qwen.batches import inference_batches
from swm_jax.models.qwen.network import Network, count_outputs
from swm_jax.models.qwen.packing import Assignment, Forest, Layout, Packed, Rows, Work, fill
from swm_jax.models.qwen.sharding import shard_rows
from swm_jax.models.qwen.tokens import Prompt

ROW_LENGTHS = (256, 512, 1024, 2048)
# A job of up to this many batches gets rows of its own length, which is a multiple of STEP.
SMALL_JOB, STEP = 16, 64
# A CPU cannot multiply in bf16, so such weights are converted to fp32 as they are used. This option
# stops the compiler from lifting the conversions out of the loop over layers, which would make an
# fp32 copy of the whole model.
UNLIFTED = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}


def scoring_layout(mesh: Mesh, longest_prompt: int, lengths: Sequence[int] = ROW_LENGTHS) -> Layout:
    """Returns a layout with one row for each device, long enough for the longest prompt."""
    longest = max(lengths[-1], 2 ** (longest_prompt - 1).bit_length())
    return Layout(mesh.size, (*lengths[:-1], longest))


def fitted_layout(prompts: Sequence[Prompt], layout: Layout) -> Layout:
    """Gives a small job the one row length that pads it least, so it also compiles only once."""
    forest, longest = Forest(prompts), layout.lengths[-1]

    def batches(length: int) -> int:
        return -(-len(forest.rows(length)) // layout.rows)

    if (count := batches(longest)) > SMALL_JOB:
        return layout
    # Each further batch repeats the prompts' beginnings, so much shorter rows cannot be better.
    least = max(*map(len, prompts), longest // 2 if count > 1 else 0)
    lengths = [*range(least + -least % STEP, longest, STEP), longest]
    return replace(layout, lengths=(min(lengths, key=lambda length: length * batches(length)),))


@jax.jit
def forward(network: Network, rows: Rows) -> jax.Array:
    return network(rows)


_forward_unlifted = jax.jit(Network.__call__, compiler_options=UNLIFTED)


def score_rows(network: Network, rows: Rows, mesh: Mesh) -> jax.Array:
    """Starts to compute the outputs at every readout, and returns without waiting. [R * M, O]"""
    widened = network.model.norm.weight.dtype != network.model.dtype
    run = _forward_unlifted if widened and jax.default_backend() == "cpu" else forward
    with jax.set_mesh(mesh):
        return run(network, shard_rows(rows, mesh))


def compile_scoring(network: Network, layout: Layout, mesh: Mesh) -> None:
    """Runs every shape once, so that no later call waits for the compiler."""
    for length in layout.lengths:
        packed = fill([np.zeros(1, np.int32)], Assignment(length, [[0]]), layout.rows)
        score_rows(network, packed.rows, mesh).block_until_ready()


def score_prompts(
    network: Network,
    prompts: Sequence[Prompt],
    layout: Layout,
    mesh: Mesh,
    on_batch: Callable[[Work], None] = lambda work: None,
) -> np.ndarray:
    """Returns each prompt's outputs, in order. `on_batch` is called after each batch. [P, O]"""
    outputs = np.zeros((len(prompts), count_outputs(network.head, network.model.arch.hidden_size)))
    for packed, values in scored_batches(network, prompts, layout, mesh):
        outputs[packed.indices] = values
        on_batch(packed.work)
    return outputs


def scored_batches(
    network: Network, prompts: Sequence[Prompt], layout: Layout, mesh: Mesh
) -> Iterator[tuple[Packed, np.ndarray]]:
    """Yields each batch as it finishes, with its outputs. [P, O]"""
    running: list[tuple[Packed, jax.Array]] = []

    def collect(packed: Packed, values: jax.Array) -> tuple[Packed, np.ndarray]:
        return packed, np.asarray(values)[packed.slots]

    # Each batch is started before we wait for the previous one, so the devices are never idle.
    for packed in inference_batches(prompts, layout):
        running.append((packed, score_rows(network, packed.rows, mesh)))
        if running[1:]:
            yield collect(*running.pop(0))
    for last in running:
        yield collect(*last)
