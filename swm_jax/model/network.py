"""A decoder with a scalar head. The world model is one of these, and the attributor another."""

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from jax.typing import DTypeLike

from swm_jax.inputs.packing import Rows
from swm_jax.model.architecture import Architecture
from swm_jax.model.decoder import Decoder, Linear
from swm_jax.model.sharding import gathered

Weights = dict[str, jax.Array]  # By Hugging Face name, less the layer's number.

HEAD = "score.weight"
EMBEDDINGS = "model.embed_tokens.weight"
LAYERS = "model.layers."


class Network(nnx.Module):
    def __init__(
        self, arch: Architecture, dtype: DTypeLike, output_scale: float = 1.0, remat: bool = False
    ) -> None:
        self.model = Decoder(arch, dtype, remat)
        self.score = Linear(arch.hidden_size, 1)
        self.output_scale = output_scale

    def __call__(self, rows: Rows) -> jax.Array:
        """The head's value at every token, in fp32, flattened for readout indices. [R * T]"""
        hidden = self.model(rows)
        with jax.default_matmul_precision("float32"):
            values = self.score(hidden) * self.output_scale
        return gathered(values, jnp.float32).reshape(-1)


def split_weights(network: Network) -> tuple[nnx.GraphDef, Weights]:
    graph, state = nnx.split(network)
    return graph, traverse_util.flatten_dict(nnx.to_pure_dict(state), sep=".")


def merge_weights(graph: nnx.GraphDef, weights: Weights) -> Network:
    return nnx.merge(graph, traverse_util.unflatten_dict(weights, sep="."))
