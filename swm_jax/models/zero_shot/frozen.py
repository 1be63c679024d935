"""What all heads on the reader's frozen backbone have in common.

A head gets a prompt's hidden state, and some facts that the prompt does not show.

Axes: N prompts, D hidden size, F facts.
"""

from collections.abc import Sequence
from itertools import chain, compress
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from swm_jax.method.types import Query
from swm_jax.models.qwen.tokens import Prompt
from swm_jax.models.zero_shot.reader import Reader

PRICE, IS_READ = 0, 1  # Every head's facts begin with these.


class Inputs(NamedTuple):
    """What a head gets for one query's prompts."""

    states: list[np.ndarray]  # Those that were not read are 0. [N, ..., D]
    facts: np.ndarray  # [N, F]


class FrozenHead(nnx.Module):
    WHOLE = False  # Whether it needs the whole backbone, in fp32.

    def __call__(self, states: jax.Array) -> jax.Array:
        """Only the doctor calls this, to time the backbone. Answers come from `outputs`."""
        return states[..., :1]

    def outputs(self, states: jax.Array, facts: jax.Array) -> jax.Array:
        """Returns real news' effects, or its logits. [..., D], [..., F] -> [...]"""
        raise NotImplementedError

    def facts(self, query: Query) -> np.ndarray:
        """[N, F]"""
        return np.tile([query.state.last.p, True], (len(query.news), 1))

    def states(self, reader: Reader, prompts: Sequence[Prompt]) -> np.ndarray:
        """[N, D]"""
        return reader.states(prompts)

    def inputs(
        self, reader: Reader, queries: Sequence[Query], prompts: Sequence[Sequence[Prompt]]
    ) -> list[Inputs]:
        """All queries are read in one call, so that they share batches."""
        facts = [self.facts(query).astype(np.float32) for query in queries]
        are_read = (row[IS_READ] for x in facts for row in x)
        states = self.states(reader, [*compress(chain(*prompts), are_read)])
        found, unread = iter(states), np.zeros(states.shape[1:], np.float32)
        return [Inputs([next(found) if row[IS_READ] else unread for row in x], x) for x in facts]
