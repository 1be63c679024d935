"""The first layers of a frozen language model, which give the hidden state that ends a prompt.

For a CPU they are converted to int8 once, and kept in the user's cache folder. A later process maps
those files into memory, so it starts without loading or converting anything.

A layer's `past` has the keys and values of the prompt that is being read. [2, G, S, H]

Axes: B blocks, L tokens in a block, S positions, G key/value heads, H head size, D hidden size.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from swm_jax.environment import usable_cache
from swm_jax.models.qwen.attention import dense_attention
from swm_jax.models.qwen.decoder import Layer, rotary_angles
from swm_jax.models.qwen.folder import ModelFolder, check_finite
from swm_jax.models.qwen.int8 import ConvertingLinear, ExactLinear, Int8Linear
from swm_jax.models.qwen.network import EMBEDDINGS, LAYERS, Weights, merge_weights, split_weights
from swm_jax.models.qwen.tensors import TensorFiles
from swm_jax.models.qwen.tokens import Prompt
from swm_jax.models.zero_shot.passes import Pass, passes, places
from swm_jax.support.cache import cache_key
from swm_jax.support.errors import SwmError
from swm_jax.support.files import atomic, locked, remove_leftovers
from swm_jax.support.progress import tracked

log = logging.getLogger(__name__)

FORMAT_VERSION = 3  # This is part of a stored folder's name, so another version is prepared anew.
FOLDER = "swm_jax/readers"  # This path is inside the user's cache folder.
MOST_STORED = 2
_ON_A_CPU = {
    "xla_cpu_prefer_vector_width": 512,
    # Otherwise a square root's last digits would depend on how many tokens a pass has.
    "xla_cpu_enable_platform_dependent_math": False,
}


class Backbone:
    """Computes in fp32, from the weights as they were published."""

    LINEAR: Callable = ExactLinear

    def __init__(self, folder: ModelFolder, depth: int) -> None:
        self.folder, self.arch = folder, folder.architecture.first_layers(depth)
        self.identity = _identity(folder, depth)
        self._known: Prompt = np.zeros(0, np.int32)  # The tokens whose keys every prompt may use.
        self._graph, self._shapes = self._outline(self.LINEAR)
        self._apply = jax.jit(self._layer, compiler_options=_ON_A_CPU)
        self._starts: dict[int, list[jax.Array]] = {}

    def states(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each prompt's number, and its last hidden state with a mean square of 1. [D]"""
        for size in sorted({places(prompt, self._known) for prompt in prompts}):
            pasts = list(self._first_pasts(size))
            for step in passes(prompts, self._known, size):
                x, angles = self._embedded(step.tokens, step.position)
                for i, layer in enumerate(self.layers):
                    # Of the last layer's outputs, only those that end a prompt are used.
                    wanted = (step.ending if layer is self.layers[-1] else step.position) >= 0
                    turned = angles * self.arch.rotary[i]
                    x, pasts[i] = self._apply(layer, pasts[i], x, turned, step, wanted)
                states = np.asarray(x)[step.ending >= 0]
                check_finite(states, self.folder)
                states /= np.sqrt(np.mean(states**2, 1, keepdims=True) + self.arch.rms_norm_eps)
                yield from zip(step.ending[step.ending >= 0].tolist(), states, strict=True)

    @cached_property
    def layers(self) -> list[Weights]:
        numbers = tracked("Loading weights", range(self.arch.num_hidden_layers))
        return [jax.device_put(self._published(i, self._shapes)) for i in numbers]

    @cached_property
    def _files(self) -> TensorFiles:
        return self.folder.first_tensors(self.arch.num_hidden_layers)

    def _published(self, layer: int, names: Iterable[str]) -> Weights:
        return {name: self._files.read(f"{LAYERS}{layer}.{name}") for name in names}

    def _outline(self, linear: Callable) -> tuple[nnx.GraphDef, Weights]:
        return split_weights(nnx.eval_shape(lambda: Layer(self.arch, linear, "xla")))

    def _first_pasts(self, size: int) -> list[jax.Array]:
        if size not in self._starts:
            self._starts = {size: [self._past(size, x.get("past", 0)) for x in self.layers]}
        return self._starts[size]

    def _past(self, size: int, known: Any = 0) -> jax.Array:
        past = np.zeros((2, self.arch.num_key_value_heads, size, self.arch.head_dim), np.float32)
        past[:, :, : len(self._known)] = known
        return jax.device_put(past)

    def _embedded(self, tokens: np.ndarray, position: np.ndarray) -> tuple[jax.Array, np.ndarray]:
        rows = self._files.rows(EMBEDDINGS, tokens.ravel().tolist())
        rope = self.arch.head_dim, self.arch.rope_parameters
        angles = np.asarray(rotary_angles(position.astype(np.float32), *rope))
        return jax.device_put(rows.reshape(*tokens.shape, -1)), angles

    def _layer(
        self,
        weights: Weights,
        past: jax.Array,
        x: jax.Array,
        angles: jax.Array,
        step: Pass,
        wanted: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        layer = merge_weights(self._graph, {name: weights[name] for name in self._shapes})
        for path, module in nnx.iter_modules(layer):
            if isinstance(module, Int8Linear):
                is_kept = path[-1] in ("k_proj", "v_proj")  # Later tokens need these.
                module.wanted = nnx.data(step.position >= 0 if is_kept else wanted)
        with jax.default_matmul_precision("highest"):
            return _through(layer, past, x, angles, step.position)


class Int8Backbone(Backbone):
    """Computes in int8, with the `examples` that begin every prompt already read."""

    LINEAR = Int8Linear

    def __init__(self, folder: ModelFolder, depth: int, examples: Prompt) -> None:
        super().__init__(folder, depth)
        self.identity = _identity(folder, depth, FORMAT_VERSION, examples.tolist())
        self._known = examples

    @cached_property
    def layers(self) -> list[Weights]:
        """Each layer's weights, with the examples' keys and values as "past"."""
        cache, name = usable_cache(FOLDER), self.identity[:16]
        if cache and (stored := self._stored(cache / name)):
            return stored
        layers = self._prepared()
        try:
            if cache:
                _store(layers, cache / name)
        except OSError as error:
            log.warning(
                "The next start will be slow too, as %s cannot be written (%s).",
                cache,
                error.strerror,
            )
        return layers

    def _prepared(self) -> list[Weights]:
        """Converts one layer at a time, while the examples pass through it.

        They pass in fp32, because an error in their keys and values would shift every reading.
        """
        (graph, names), index = self._outline(ConvertingLinear), np.arange(len(self._known))[None]
        x, angles = self._embedded(self._known[None], index)

        @jax.jit
        def convert(stored: Weights, x: jax.Array, angles: jax.Array) -> tuple[jax.Array, Weights]:
            weights = {name: array.astype(jnp.float32) for name, array in stored.items()}
            layer = merge_weights(graph, weights)
            x, past = _through(layer, self._past(index.size), x, angles, jnp.asarray(index))
            for path, module in nnx.iter_modules(layer):
                if isinstance(module, ConvertingLinear):
                    prefix = ".".join(map(str, path))
                    weights |= {f"{prefix}.{k}": v for k, v in module.converted.items()}
            return x, weights | {"past": past}

        layers = []
        for i in tracked("Preparing the reader, once", range(self.arch.num_hidden_layers)):
            x, layer = convert(self._published(i, names), x, angles * self.arch.rotary[i])
            layers.append(jax.block_until_ready(layer))
        return layers

    def _stored(self, path: Path) -> list[Weights] | None:
        """Returns None if any file is missing or was cut short."""
        mapped = partial(np.load, mmap_mode="r")
        try:
            layers = [
                {name: mapped(path / f"{i}.{name}.npy") for name in [*self._shapes, "past"]}
                for i in range(self.arch.num_hidden_layers)
            ]
            path.touch()
        except (OSError, ValueError, EOFError):
            return None
        return jax.device_put(layers, may_alias=True)


def _identity(folder: ModelFolder, *usage: Any) -> str:
    """Finished models that differ only in their heads share what they have read."""
    own = cache_key(folder.fingerprint(), *usage) if folder.card else folder.identity(*usage)
    return own.hex()


def _through(
    layer: Layer, past: jax.Array, x: jax.Array, angles: jax.Array, position: Any
) -> tuple[jax.Array, jax.Array]:
    """Returns a layer's output [B, L, D], and `past` with the keys and values of these tokens."""
    # A norm takes one block at a time, because XLA orders a sum by the size of its array.
    normed = jax.lax.map(lambda block: layer.input_layernorm(block), x)
    q, k, v = layer.self_attn.project(normed, angles, normed, angles)
    new = jnp.stack([k, v], axis=1).swapaxes(2, 3)

    def attend(b: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        past = jax.lax.dynamic_update_slice_in_dim(state[0], new[b], position[b, 0], axis=2)
        visible = jnp.arange(past.shape[2]) <= position[b][:, None]
        keys, values = (each.swapaxes(0, 1) for each in past)
        return past, state[1].at[b].set(dense_attention(q[b], keys, values, visible))

    past, mixed = jax.lax.fori_loop(0, jnp.sum(position[:, 0] >= 0), attend, (past, 0 * q))
    x += layer.self_attn.o_proj(mixed.reshape(*x.shape[:2], -1))
    normed = jax.lax.map(lambda block: layer.post_attention_layernorm(block), x)
    return x + layer.mlp(normed), past


def _store(layers: list[Weights], path: Path) -> None:
    """Writes a new folder, after removing those that were used longest ago."""
    others = sorted(path.parent.glob("[!.]*"), key=lambda other: -other.stat().st_mtime)
    for other in others[MOST_STORED - 1 :]:
        shutil.rmtree(other, ignore_errors=True)
    # If another process holds the lock, it is writing the same files.
    with suppress(SwmError), locked(path), atomic(path) as new:
        remove_leftovers(path)
        new.mkdir()
        for i, layer in enumerate(layers):
            for name, array in layer.items():
                with (new / f"{i}.{name}.npy").open("wb") as file:
                    np.save(file, array)
                    file.flush()
                    os.fsync(file.fileno())  # Or a power cut could leave zeros in a whole folder.
