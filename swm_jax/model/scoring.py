"""The head's output for many prompts, through packed batches."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from swm_jax.inputs.batches import inference_batches
from swm_jax.inputs.packing import Assignment, Layout, Packed, Rows, Work, fill
from swm_jax.inputs.tokens import Prompt
from swm_jax.model.network import Network
from swm_jax.model.sharding import shard_rows

ROW_LENGTHS = (256, 512, 1024, 2048)


def scoring_layout(mesh: Mesh, longest_prompt: int) -> Layout:
    """For a finished model or a local teacher."""
    longest = max(ROW_LENGTHS[-1], 2 ** (longest_prompt - 1).bit_length())
    return Layout(mesh.size, (*ROW_LENGTHS[:-1], longest))


@jax.jit
def forward(network: Network, rows: Rows) -> jax.Array:
    return network(rows)


def score_rows(network: Network, rows: Rows, mesh: Mesh) -> jax.Array:
    """The output at every readout, on every host. It returns before the devices finish. [R * M]"""
    with jax.set_mesh(mesh):
        return forward(network, shard_rows(rows, mesh))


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
    """One output for each prompt, in order. `on_batch` is told of each finished batch."""
    outputs = np.zeros(len(prompts))
    running: list[tuple[Packed, jax.Array]] = []

    def collect(packed: Packed, values: jax.Array) -> None:
        outputs[packed.indices] = np.asarray(values)[packed.slots]
        on_batch(packed.work)

    # A batch is started before the last is awaited, so that the devices never idle.
    for packed in inference_batches(prompts, layout):
        running.append((packed, score_rows(network, packed.rows, mesh)))
        if running[1:]:
            collect(*running.pop(0))
    for last in running:
        collect(*last)
    return outputs
