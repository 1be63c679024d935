"""The arithmetic of `zero-shot` as two heads that can be trained.

Axes: D hidden size, F facts, V verdicts.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from swm_jax.method.types import Query
from swm_jax.models.qwen.prompts import Kind
from swm_jax.models.zero_shot import screen
from swm_jax.models.zero_shot.classifier import Classifier, classifier_for
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.first_head import FirstHead
from swm_jax.models.zero_shot.frozen import IS_READ, PRICE, FrozenHead
from swm_jax.models.zero_shot.model import for_a_second_look
from swm_jax.models.zero_shot.reader import ENDING, ENTRY, MAX_ARTICLE, MAX_TITLE, PREAMBLE, Reader
from swm_jax.models.zero_shot.verdicts import Sizes, Verdict, given_price

# Adam moves every weight at about the same rate. A verdict adds up thousands of them, so they are
# stored in this small unit, or they would overfit before the few other weights had moved.
UNIT = 0.003
_FEATURES = IS_READ + 1  # The screen's features begin here among an attributor's facts.

_LENGTH = f"[[news.title | length, {MAX_ARTICLE}] | max, {MAX_TITLE}] | min"
_ARTICLE = "{{ news.article[:" + _LENGTH + "] | trim if news }}"
# This gives the same text as `Reader.prompts`. An attributor's prompt for no news is never read.
TEMPLATE = PREAMBLE + ENTRY.format("{{ question }}", _ARTICLE)


class VerdictHead(FrozenHead):
    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        self.usual, self.spread = nnx.Param(jnp.zeros(size)), nnx.Param(jnp.ones(size))
        self.verdicts = nnx.Param(jnp.zeros((size, len(Verdict))))
        self.bias = nnx.Param(jnp.zeros(len(Verdict)))

    def chances(self, states: jax.Array, facts: jax.Array) -> jax.Array:
        """[..., D], [..., F] -> [..., V]"""
        usual, spread = jax.lax.stop_gradient((self.usual[...], self.spread[...]))
        classifier = Classifier(usual, spread, UNIT * self.verdicts[...], self.bias[...])
        with jax.default_matmul_precision("highest"):
            return given_price(classifier.chances(states), facts[..., PRICE])

    @staticmethod
    def start(reader: Reader) -> dict[str, np.ndarray]:
        """Returns the weights with which either head gives exactly the answers of `zero-shot`."""
        (usual, spread, weight, bias), constants = classifier_for(reader), Constants.shipped()
        screened = np.array([constants.screen[name] for name in screen.FEATURES])
        return {
            "usual": usual,
            "spread": spread,
            "verdicts": weight / UNIT,
            "bias": bias,
            "sizes": np.array(constants.real),
            "chooser": screened,
            "screen": screened,
            "second_look": np.array([constants.second_look[name] for name in screen.SECOND_LOOK]),
        }


class EffectHead(VerdictHead):
    """A world model's head. It learns the verdicts, and how far each moves a price."""

    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        super().__init__(size, rngs)
        self.sizes = nnx.Param(jnp.zeros(3))

    @property
    def real(self) -> Sizes:
        step, room, reach = self.sizes[...]
        return Sizes(step, room, reach.clip(0, 1))

    def outputs(self, states: jax.Array, facts: jax.Array) -> jax.Array:
        return self.real.effect(self.chances(states, facts), facts[..., PRICE])


class WeightHead(VerdictHead):
    """An attributor's head. It learns the screen, and what in a reading marks a cause.

    It keeps the verdicts as they are, since they alone weigh typed headlines. And it chooses what
    to read as `zero-shot` does, so that nothing new has to be read as it learns.
    """

    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        super().__init__(size, rngs)
        self.chooser = nnx.Param(jnp.zeros(len(screen.FEATURES)))
        self.screen = nnx.Param(jnp.zeros(len(screen.FEATURES)))
        self.second_look = nnx.Param(jnp.zeros(len(screen.SECOND_LOOK)))
        self.cause = nnx.Param(jnp.zeros(size))

    def facts(self, query: Query) -> np.ndarray:
        """Adds the screen's features. Those of no news are 0, and so is its logit."""
        facts = np.zeros((len(query.news) + 1, _FEATURES + len(screen.FEATURES)))
        facts[:-1, :_FEATURES] = super().facts(query)
        if not query.supposed:
            features = facts[:-1, _FEATURES:] = screen.features(query, screen.load_embeddings())
            read = for_a_second_look(features @ np.asarray(self.chooser[...]))
            facts[:, IS_READ] = np.isin(np.arange(len(facts)), read)
        return facts

    def outputs(self, states: jax.Array, facts: jax.Array) -> jax.Array:
        chances, standard = jax.lax.stop_gradient(
            (self.chances(states, facts), (states - self.usual[...]) / self.spread[...])
        )
        with jax.default_matmul_precision("highest"):
            screened = facts[..., _FEATURES:] @ self.screen[...]
            read = screen.second_look(screened, chances) @ self.second_look[...]
            read += UNIT * standard @ self.cause[...]
        return jnp.where(facts[..., IS_READ], read, screened)


def head_for(template: str, kind: Kind) -> type[FrozenHead] | None:
    """Returns the head that reads such prompts, if any does."""
    text = template.rstrip("\n")
    if text.startswith(PREAMBLE) and text.endswith(ENDING):
        return EffectHead if kind == "world_model" else WeightHead
    return FirstHead if kind == "world_model" and text.endswith(FirstHead.ENDING) else None
