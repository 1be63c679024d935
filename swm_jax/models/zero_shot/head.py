"""The arithmetic of `zero-shot` as a head that can be trained.

Axes: N prompts, D hidden size, V verdicts.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from swm_jax.models.qwen.tokens import Prompt
from swm_jax.models.zero_shot.classifier import Classifier, classifier_for
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.first_head import FirstHead
from swm_jax.models.zero_shot.reader import ENDING, ENTRY, MAX_ARTICLE, MAX_TITLE, PREAMBLE, Reader
from swm_jax.models.zero_shot.verdicts import Sizes, Verdict, given_price

# Adam moves every weight at about the same rate. A verdict adds up thousands of them, so they are
# stored in this small unit, or they would overfit before the few other weights had moved.
UNIT = 0.003

_LENGTH = f"[[news.title | length, {MAX_ARTICLE}] | max, {MAX_TITLE}] | min"
# This gives the same text as `Reader.prompts`.
TEMPLATE = PREAMBLE + ENTRY.format("{{ question }}", "{{ news.article[:" + _LENGTH + "] | trim }}")


class ReaderHead(nnx.Module):
    """Gives an item's effect from the reader's state, and from the last price."""

    WHOLE = False  # Whether it needs the whole backbone, in fp32.

    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        self.usual, self.spread = nnx.Param(jnp.zeros(size)), nnx.Param(jnp.ones(size))
        self.verdicts = nnx.Param(jnp.zeros((size, len(Verdict))))
        self.bias = nnx.Param(jnp.zeros(len(Verdict)))
        self.sizes = nnx.Param(jnp.zeros(3))

    def __call__(self, states: jax.Array) -> jax.Array:
        """An effect needs the price too, so the network only passes each state on."""
        return states

    def chances(self, states: jax.Array, price: jax.Array) -> jax.Array:
        """[..., D], [...] -> [..., V]"""
        usual, spread = jax.lax.stop_gradient((self.usual[...], self.spread[...]))
        with jax.default_matmul_precision("highest"):
            weights = UNIT * self.verdicts[...], self.bias[...]
            return given_price(Classifier(usual, spread, *weights).chances(states), price)

    def effects(self, states: jax.Array, price: jax.Array) -> jax.Array:
        """Returns the effects of real news. [..., D], [...] -> [...]"""
        step, room, reach = self.sizes[...]
        return Sizes(step, room, reach.clip(0, 1)).effect(self.chances(states, price), price)

    @staticmethod
    def states(reader: Reader, prompts: Sequence[Prompt]) -> np.ndarray:
        """[N, D]"""
        return reader.states(prompts)

    @staticmethod
    def start(reader: Reader) -> dict[str, np.ndarray]:
        """Returns the weights with which the head gives exactly the effects of `zero-shot`."""
        usual, spread, weight, bias = classifier_for(reader)
        own = {"usual": usual, "spread": spread, "verdicts": weight / UNIT, "bias": bias}
        return own | {"sizes": np.array(Constants.shipped().real)}


def head_for(template: str) -> type[ReaderHead | FirstHead] | None:
    """Returns the head that reads such prompts, if any does."""
    text = template.rstrip("\n")
    if text.startswith(PREAMBLE) and text.endswith(ENDING):
        return ReaderHead
    return FirstHead if text.endswith(FirstHead.ENDING) else None
