"""A network before it has weights: their names, shapes, precision and place on the devices."""

import zlib
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike

from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.kernels import choose_kernel
from swm_jax.models.qwen.network import (
    EMBEDDINGS,
    LAYERS,
    Head,
    Network,
    Weights,
    in_head,
    in_last_layer,
    in_lora,
    split_weights,
)
from swm_jax.models.qwen.sharding import weight_sharding


@dataclass(frozen=True)
class Blueprint:
    arch: Architecture
    dtype: DTypeLike  # Of the computation, and of frozen weights. The rest are fp32 masters.
    frozen: Literal["backbone", "embeddings", "nothing"] = "backbone"
    head: Head = "linear"
    output_scale: float = 1.0
    lora: Lora | None = None
    remat: bool = False
    storage: DTypeLike | None = None  # Of frozen weights, if they are kept narrower than `dtype`.

    def is_frozen(self, name: str) -> bool:
        if self.frozen == "backbone":
            return not (in_head(name) or in_lora(name))
        return self.frozen == "embeddings" and name == EMBEDDINGS

    def outline(self, mesh: Mesh) -> tuple[nnx.GraphDef, Weights]:
        """The network's graph, and a `ShapeDtypeStruct` for each weight. Allocates nothing."""
        settings = (self.arch, self.dtype, self.output_scale, self.remat, self.head, self.lora)
        kernel = choose_kernel(self.arch, self.dtype, mesh)
        graph, weights = split_weights(nnx.eval_shape(lambda: Network(*settings, kernel)))
        return graph, {
            name: jax.ShapeDtypeStruct(
                weight.shape,
                (self.storage or self.dtype) if self.is_frozen(name) else jnp.float32,
                sharding=weight_sharding(weight.shape, name.startswith(LAYERS), mesh),
            )
            for name, weight in weights.items()
        }


def new_weight(name: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """A new head outputs 0, and a new adapter changes nothing. Every host draws the same values."""
    if in_last_layer(name) or name.endswith((".bias", ".lora_b")):
        return np.zeros(shape, np.float32)
    bound = shape[-1] ** -0.5
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return rng.uniform(-bound, bound, shape).astype(np.float32)
