"""A decoder with a scalar head, and the blueprint from which one is built.

The world model is one such network, and the attributor is another.

Axes: R rows, M readouts (the last token of each prompt), O outputs of the head.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.attention import Kernel, choose_kernel
from swm_jax.models.qwen.decoder import Decoder, Linear, Lora
from swm_jax.models.qwen.packing import Rows
from swm_jax.models.qwen.sharding import BY_ROW, gathered, weight_sharding

# Weights are arrays, or only their shapes. Each has its Hugging Face name without the layer's
# number, because all layers are stacked in one array.
Weights = dict[str, Any]
# A head is one of ours, or a module's class that is built as `head(hidden_size, rngs)`.
Head = Literal["linear", "mlp"] | type[nnx.Module]

HEAD = "score.weight"
EMBEDDINGS = "model.embed_tokens.weight"
LAYERS = "model.layers."


class MLPHead(nnx.Module):
    """The authors' head, without its dropout."""

    def __init__(self, size: int) -> None:
        width = max(256, size // 4)
        self.first = Linear(size, width, bias=True)
        self.second = Linear(width, 64, bias=True)
        self.last = Linear(64, 1, bias=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.last(jax.nn.relu(self.second(jax.nn.relu(self.first(x)))))


class Network(nnx.Module):
    def __init__(
        self,
        arch: Architecture,
        dtype: DTypeLike,
        output_scale: float = 1.0,
        remat: bool = False,
        head: Head = "linear",
        lora: Lora | None = None,
        kernel: Kernel = "xla",
    ) -> None:
        self.model = Decoder(arch, dtype, remat, lora, kernel)
        self.score = _built(head, arch.hidden_size, seed=0)
        self.output_scale, self.head, self.lora = output_scale, head, lora

    def __call__(self, rows: Rows) -> jax.Array:
        """Returns the head's outputs at every readout, in fp32. [R * M, O]"""
        states = self.model(rows)
        with jax.default_matmul_precision("highest"):  # A user's head stays in fp32 too.
            values = self.score(states) if isinstance(self.head, str) else _own(self.score, states)
        return gathered(values * self.output_scale, jnp.float32).reshape(-1, values.shape[-1])


def _own(head: Any, states: jax.Array) -> jax.Array:
    """Calls a user's head, and leaves its sharding to the compiler so that the user need not."""
    graph, weights = nnx.split(head)
    call = jax.sharding.auto_axes(lambda w, x: nnx.merge(graph, w)(x), out_sharding=BY_ROW)
    return call(weights, states)


def _built(head: Head, size: int, seed: int) -> Any:
    if isinstance(head, str):
        return MLPHead(size) if head == "mlp" else Linear(size, 1)
    return cast(Any, head)(size, nnx.Rngs(seed))


def count_outputs(head: Head, size: int) -> int:
    """Only a user's head can have more than one. The first is the effect, or the logit."""
    if isinstance(head, str):
        return 1
    return jax.eval_shape(lambda: _built(head, size, 0)(jnp.zeros((1, 1, size)))).shape[-1]


def in_head(name: str) -> bool:
    return name.startswith("score.")


def in_last_layer(name: str) -> bool:
    """Says whether a weight belongs to the head's last layer.

    That layer starts at zero, and an export folds the output scale into it.
    """
    return name == HEAD or name.startswith("score.last.")


def in_lora(name: str) -> bool:
    return name.endswith((".lora_a", ".lora_b"))


def split_weights(network: nnx.Module) -> tuple[nnx.GraphDef, Weights]:
    graph, state = nnx.split(network)
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(state))
    return graph, {".".join(map(str, path)): weight for path, weight in flat.items()}


def merge_weights(graph: nnx.GraphDef, weights: Weights) -> Any:
    def path(name: str) -> tuple[str | int, ...]:  # The layers of an `nnx.Sequential` are numbered.
        return tuple(int(part) if part.isdigit() else part for part in name.split("."))

    return nnx.merge(graph, traverse_util.unflatten_dict({path(n): w for n, w in weights.items()}))


@dataclass(frozen=True)
class Blueprint:
    """Describes a network without its weights: their names, shapes, precision and sharding."""

    arch: Architecture
    # The network computes in `dtype`, and frozen weights are held in it. Trainable ones are fp32.
    dtype: DTypeLike
    frozen: Literal["backbone", "embeddings", "nothing"] = "backbone"
    head: Head = "linear"
    output_scale: float = 1.0
    lora: Lora | None = None
    remat: bool = False
    # If `storage` is set, frozen weights are held in that narrower type instead.
    storage: DTypeLike | None = None
    row_lengths: tuple[int, ...] = ()  # The attention kernel is tried on rows of these lengths.

    def is_frozen(self, name: str) -> bool:
        if self.frozen == "backbone":
            return not (in_head(name) or in_lora(name))
        return self.frozen == "embeddings" and name == EMBEDDINGS

    def outline(self, mesh: Mesh) -> tuple[nnx.GraphDef, Weights]:
        """Returns the network's graph and each weight's `ShapeDtypeStruct`, allocating nothing."""
        settings = (self.arch, self.dtype, self.output_scale, self.remat, self.head, self.lora)
        kernel = choose_kernel(self.arch, self.dtype, mesh, self.row_lengths)
        graph, weights = split_weights(nnx.eval_shape(lambda: Network(*settings, kernel)))

        def sharding(name: str, shape: tuple[int, ...]) -> NamedSharding:
            # Only our own layers know how to gather a weight that is split.
            if in_head(name) and not isinstance(self.head, str):
                return NamedSharding(mesh, P())
            return weight_sharding(shape, name.startswith(LAYERS), mesh)

        return graph, {
            name: jax.ShapeDtypeStruct(
                weight.shape,
                (self.storage or self.dtype) if self.is_frozen(name) else jnp.float32,
                sharding=sharding(name, weight.shape),
            )
            for name, weight in weights.items()
        }

    def new_head(self, seed: int) -> dict[str, np.ndarray]:
        """Returns the weights with which the head starts. A user's head initialises itself."""
        _, weights = split_weights(_built(self.head, self.arch.hidden_size, seed))
        named = {f"score.{name}": np.asarray(w, np.float32) for name, w in weights.items()}
        if isinstance(self.head, str):
            return {name: new_weight(name, w.shape, seed) for name, w in named.items()}
        return named


def new_weight(name: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Initialises a weight of the head or of an adapter, with the same values on every host.

    A new head outputs 0, and a new adapter changes nothing.
    """
    if in_last_layer(name) or name.endswith((".bias", ".lora_b")):
        return np.zeros(shape, np.float32)
    bound = shape[-1] ** -0.5
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return rng.uniform(-bound, bound, shape).astype(np.float32)
