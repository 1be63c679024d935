"""The head of the `wm_reader` models and runs that earlier releases stored.

It compares two words after each of four continuations of the prompt. None of this may change.

Axes: N prompts, C cues, D hidden size, F facts.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from swm_jax.method.quantiles import EDGE
from swm_jax.models.qwen.tokens import Prompt
from swm_jax.models.zero_shot.frozen import PRICE, FrozenHead
from swm_jax.models.zero_shot.reader import Reader

_CUES = (
    ("", " related", " unrelated"),
    (" related. It points to", " yes", " no"),
    (" related. It points to yes. It is", " final", " not"),
    (" related. It points to no. It is", " final", " not"),
)
_UNIT = 0.01


class FirstHead(FrozenHead):
    ENDING = "The news is"
    WHOLE = True

    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        self.words = nnx.Param(jnp.zeros((len(_CUES), size)))
        self.bias = nnx.Param(jnp.zeros(len(_CUES)))
        self.sizes = nnx.Param(jnp.zeros(4))

    def outputs(self, states: jax.Array, facts: jax.Array) -> jax.Array:
        """[..., C, D], [..., F] -> [...]"""
        price = facts[..., PRICE]
        readings = _UNIT * (states * self.words[...]).sum(-1) + self.bias[...]
        related, yes, final_yes, final_no = jnp.moveaxis(readings, -1, 0)
        score = jax.nn.sigmoid(related) * jnp.tanh(yes)
        finality = jnp.where(yes > 0, final_yes, final_no).clip(-4, 4)
        nudge, at_zero, slope, room = self.sizes[...]
        start = jax.scipy.special.logit(price.clip(EDGE, 1 - EDGE))
        shift = score * jnp.maximum(nudge, jnp.exp(at_zero + slope * finality))
        shift *= jnp.exp(-room * start * jnp.sign(score))
        return (price + jax.nn.sigmoid(start + shift) - jax.nn.sigmoid(start)).clip(0, 1) - price

    def states(self, reader: Reader, prompts: Sequence[Prompt]) -> np.ndarray:
        """[N, C, D]"""
        encode, ending = reader.tokenizer.encode, len(reader.tokenizer.encode(self.ENDING))
        cues = [np.array(encode(self.ENDING + cue).ids[ending:], np.int32) for cue, *_ in _CUES]
        states = reader.states([np.append(prompt, cue) for prompt in prompts for cue in cues])
        norm = reader.folder.tensors.read("model.norm.weight").astype(np.float32)
        return (states * norm).reshape(len(prompts), len(cues), len(norm))

    @staticmethod
    def start(reader: Reader) -> dict[str, np.ndarray]:
        """Returns a run's step 0, which its checkpoints do not hold."""
        words = [word for _, *pair in _CUES for word in pair]
        tokens = [reader.tokenizer.encode(x, add_special_tokens=False).ids[0] for x in words]
        rows = reader.folder.vocabulary_rows(tokens)
        centre, deviation = np.array([[1.621, 0.328, 0.781, -0.569], [1, 1, 0.509, 0.417]])
        return {
            "words": (rows[::2] - rows[1::2]) / deviation[:, None] / _UNIT,
            "bias": -centre / deviation,
            "sizes": np.array([0.586, -1.326, 0.432, 0]),
        }
