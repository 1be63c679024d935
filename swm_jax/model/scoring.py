"""The head's output for many prompts, through packed batches."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from swm_jax.inputs.batches import inference_batches
from swm_jax.inputs.packing import Layout, Packed, Rows
from swm_jax.inputs.tokens import Prompt
from swm_jax.model.network import Network
from swm_jax.model.sharding import shard_rows

ROW_LENGTHS = (256, 512, 1024, 2048)  # For finished models.


@jax.jit
def forward(network: Network, rows: Rows) -> jax.Array:
    return network(rows)


def score_rows(network: Network, rows: Rows, mesh: Mesh) -> np.ndarray:
    """The output at every token, on every host. [R * T]"""
    with jax.set_mesh(mesh):
        return np.asarray(forward(network, shard_rows(rows, mesh)))


def score_prompts(
    network: Network,
    prompts: Sequence[Prompt],
    layout: Layout,
    mesh: Mesh,
    on_batch: Callable[[Packed], None] = lambda packed: None,
) -> np.ndarray:
    """One output for each prompt, in order. `on_batch` is told of each finished batch."""
    outputs = np.zeros(len(prompts))
    for indices, packed in inference_batches(prompts, layout):
        outputs[indices] = score_rows(network, packed.rows, mesh)[packed.readout]
        on_batch(packed)
    return outputs
