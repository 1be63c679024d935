"""A world model that began as `zero-shot`: a frozen backbone, and a trained head."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from swm_jax.method.protocols import About
from swm_jax.method.types import Query
from swm_jax.models.qwen.network import Blueprint, in_head, merge_weights
from swm_jax.models.trained import TrainedModel
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.head import ReaderHead, head_for
from swm_jax.models.zero_shot.model import MAX_ITEMS, MIN_ODDS
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.support.errors import SwmError


class TunedReader(TrainedModel):
    @cached_property
    def about(self) -> About:
        about = super().about
        # The head began from constants that were fitted on files of their own.
        fitted = (*about.data_sha256.get("data.train", ()), *Constants.shipped().data_sha256)
        hashes = {**about.data_sha256, "data.train": fitted}
        about = replace(about, max_items=MAX_ITEMS, data_sha256=hashes)
        is_current = self._kind is ReaderHead
        return replace(about, min_odds=MIN_ODDS, two_sizes=True) if is_current else about

    def warm_up(self) -> None:
        self._reader.warm_up()

    def outputs(self, queries: Sequence[Query]) -> list[np.ndarray]:
        counts = [len(query.news) for query in queries]
        prompts = [prompt for query in queries for prompt in self.encoder.fit(query)[0]]
        states = jnp.asarray(self._kind.states(self._reader, prompts))
        prices = np.repeat([query.state.last.p for query in queries], counts)
        effects = np.asarray(self._head.effects(states, jnp.asarray(prices)), float)
        supposed = np.repeat([query.supposed for query in queries], counts)
        if self.about.two_sizes and supposed.any():  # Training sized only real news.
            chances = np.asarray(self._head.chances(states, jnp.asarray(prices)), float)
            typed = Constants.shipped().typed.effect(chances, prices)
            effects = np.where(supposed, typed, effects)
        return np.split(effects[:, None], np.cumsum(counts, dtype=int))[:-1]

    @cached_property
    def _kind(self) -> Any:
        if not (kind := head_for(self.card.prompt.template)):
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
        return merge_weights(graph, shapes | self.folder.read(blueprint, head, self.mesh)).score
