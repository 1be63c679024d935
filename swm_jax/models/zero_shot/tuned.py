"""A model that began as `zero-shot`: a frozen backbone, and a trained head.

Training sees only real news. So typed headlines keep the sizes and the weights of `zero-shot`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from swm_jax.method.protocols import About
from swm_jax.method.types import Query
from swm_jax.models.qwen.network import Blueprint, in_head, merge_weights
from swm_jax.models.trained import TrainedModel
from swm_jax.models.zero_shot import screen
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.first_head import FirstHead
from swm_jax.models.zero_shot.frozen import Inputs
from swm_jax.models.zero_shot.head import head_for
from swm_jax.models.zero_shot.model import MAX_ITEMS, MIN_ODDS
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.models.zero_shot.verdicts import Sizes, Verdict, as_the_cause, typed_weights
from swm_jax.support.errors import SwmError


class TunedReader(TrainedModel):
    @cached_property
    def about(self) -> About:
        about = super().about
        # The head began from constants that were fitted on files of their own.
        fitted = (*about.data_sha256.get("data.train", ()), *Constants.shipped().data_sha256)
        hashes = {**about.data_sha256, "data.train": fitted}
        about = replace(about, max_items=MAX_ITEMS, data_sha256=hashes)
        is_first = self._kind is FirstHead
        return about if is_first else replace(about, min_odds=MIN_ODDS, two_sizes=True)

    def warm_up(self) -> None:
        self._reader.warm_up()
        if self.card.kind == "attributor":
            screen.load_embeddings()

    def branches(self, queries: Sequence[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        self.folder.card_of("world_model")
        inputs = self._inputs(queries)
        if self._kind is FirstHead:
            return [(np.ones((len(x.facts), 1)), self._outputs(x)) for x in inputs]
        sizes = {True: Constants.shipped().typed, False: Sizes(*map(float, self._head.real))}
        moves = (sizes[x.supposed].moves(np.full(len(x.news), x.state.last.p)) for x in queries)
        return list(zip((as_the_cause(self._chances(x)) for x in inputs), moves, strict=True))

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [(chances * moves).sum(axis=1) for chances, moves in self.branches(queries)]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        temperature = self.folder.card_of("attributor").temperature
        return [
            typed_weights(self._chances(x)[:-1])
            if query.supposed
            else softmax(self._outputs(x)[:, 0] / temperature)
            for query, x in zip(queries, self._inputs(queries), strict=True)
        ]

    def _inputs(self, queries: Sequence[Query]) -> list[Inputs]:
        return self._head.inputs(self._reader, queries, [self.encoder.fit(x)[0] for x in queries])

    @cached_property
    def _outputs(self) -> Callable[[Inputs], np.ndarray]:
        return _for_each_prompt(self._head.outputs, 1)

    @cached_property
    def _chances(self) -> Callable[[Inputs], np.ndarray]:
        return _for_each_prompt(self._head.chances, len(Verdict))

    @cached_property
    def _kind(self) -> Any:
        if not (kind := head_for(self.card.prompt.template, self.card.kind)):
            raise SwmError("This is not the reader's prompt. Restore it.", file=self.folder.source)
        return kind

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.folder, self.cache, self._kind.WHOLE)

    @cached_property
    def _head(self) -> Any:
        blueprint = Blueprint(self.folder.architecture, jnp.float32, head=self._kind)
        graph, shapes = blueprint.outline(self.mesh)
        head = {name: shape for name, shape in shapes.items() if in_head(name)}
        weights = jax.device_get(self.folder.read(blueprint, head, self.mesh))  # It needs no mesh.
        return merge_weights(graph, shapes | jax.device_put(weights)).score


def _for_each_prompt(function: Callable, width: int) -> Callable[[Inputs], np.ndarray]:
    """Takes one prompt at a time, so that a single compiled program serves every query."""
    compiled = jax.jit(function)
    return lambda inputs: np.array([*map(compiled, *inputs)], float).reshape(-1, width)
