"""A head from the user's own Python file, and the rule for when a stored one may run."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from swm_jax.environment import usable_cache
from swm_jax.method.quantiles import LEVELS
from swm_jax.support.errors import SwmError
from swm_jax.support.files import sha256
from swm_jax.support.user_code import running

TRUST = "SWM_TRUSTED_HEAD"
TRIAL_SIZE = 64  # A head is tried on hidden states of this size.
_TRUSTED = "swm_jax/trusted"  # This folder of the user's cache has an empty file for each hash.
_REMEDY = (
    "The file must define `class Head(nnx.Module)`, which is built as Head(size, rngs), holds only "
    "nnx.Param weights, and maps hidden states [..., size] to outputs [..., count]. It may have a "
    "static method quantiles(outputs, price, levels), which returns prices [items, levels]."
)

_named: set[str] = set()  # This stands in for that folder if the cache is read-only.


def named_head(path: Path) -> type[nnx.Module]:
    """Runs a file that the user named in a config. From then on, copies of it are trusted too."""
    digest = sha256(path)
    head = _head_class(path, digest)
    if folder := usable_cache(_TRUSTED):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / digest).touch()
    else:
        _named.add(digest)
    return head


def stored_head(path: Path, digest: str) -> type[nnx.Module]:
    """Runs the copy in a model's or a run's folder, which may have come from a stranger."""
    if not path.is_file() or sha256(path) != digest:
        raise SwmError(
            "This file is missing, or is not the head that was trained. Copy it again.", file=path
        )
    folder = usable_cache(_TRUSTED)
    was_named = digest in _named or (folder and (folder / digest).exists())
    if not was_named and digest not in os.environ.get(TRUST, ""):
        raise SwmError(
            "This model's head is Python code that you have not trained with, so it was not run. "
            f"Read it, and if you trust it, set {TRUST}={digest}.",
            file=path,
        )
    return _head_class(path, digest)


@functools.cache  # JAX would compile again for each new copy of the class.
def _head_class(path: Path, digest: str) -> type[nnx.Module]:
    with running(path, _REMEDY, "Head") as own:
        head: Any = nnx.eval_shape(lambda: own["Head"](TRIAL_SIZE, nnx.Rngs(0)))
        graph, weights, others = nnx.split(head, nnx.Param, ...)  # type: ignore[misc]
        if jax.tree.leaves(others) or not jax.tree.leaves(weights):
            raise TypeError("The head has no weights, or has other state, such as dropout's")
        states = jax.ShapeDtypeStruct((2, 3, TRIAL_SIZE), jnp.float32)
        outputs = jax.eval_shape(lambda w, x: nnx.merge(graph, w)(x), weights, states)
        if outputs.shape[:-1] != (2, 3):
            raise ValueError(f"States of shape {states.shape} gave outputs of {outputs.shape}")
        if quantiles := getattr(own["Head"], "quantiles", None):
            prices = quantiles(np.zeros(outputs.shape[1:]), np.full(3, 0.5), LEVELS)
            if np.shape(prices) != (3, len(LEVELS)):
                raise ValueError(f"3 items and {len(LEVELS)} levels gave {np.shape(prices)} prices")
            if np.isnan(prices).any():
                raise ValueError("Outputs of 0 gave quantiles that are not numbers")
        return own["Head"]
