"""Trains the head of a world model that starts as the `zero-shot` reader.

The backbone is frozen, so it reads each item once, and the steps use only its hidden states.

Axes: N transitions, K outcomes, D hidden size.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from swm_jax.models.qwen.batches import (
    Example,
    Labels,
    outcomes,
    prompts_of,
    stack_labels,
    step_examples,
)
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Blueprint, Weights, in_head, merge_weights
from swm_jax.models.qwen.packing import Layout
from swm_jax.models.settings import ModelSettings
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.support.errors import SwmError
from swm_jax.training.config import TrainConfig
from swm_jax.training.objectives import Course, make_objective
from swm_jax.training.step import make_optimizer, starting_weights


class ReaderLearner:
    """Takes the place of `Learner` in the training loop."""

    def __init__(
        self,
        config: TrainConfig,
        blueprint: Blueprint,
        backbone: ModelFolder,
        course: Course,
        mesh: Mesh,
    ) -> None:
        if jax.process_count() > 1:
            raise SwmError("This head trains on one host. Start only one.", field="network.head")
        self.mesh, self._config, self._course = mesh, config, course
        examples = [*chain(*(pool.examples for pool in course.pools)), *course.valid]
        prompts = {prompt.tobytes(): prompt for prompt in prompts_of(examples)}
        kind: Any = blueprint.head
        with closing(ModelSettings().open_cache()) as cache:
            states = kind.states(Reader(backbone, cache, kind.WHOLE), [*prompts.values()])
        self._states, self._width = dict(zip(prompts, states, strict=True)), outcomes(examples)

        self._graph, self._shapes = blueprint.outline(mesh)
        head = {name: shape for name, shape in self._shapes.items() if in_head(name)}
        self.weights = starting_weights(config, blueprint, backbone, head, mesh)
        self.objective = make_objective(config)
        self._optimizer = make_optimizer(config.optimizer, course.steps)
        with jax.set_mesh(mesh):
            self.optimizer_state = jax.jit(self._optimizer.init)(self.weights)
        self._measure, self._update = jax.jit(self._loss), jax.jit(self._apply)

    def batches(self, steps: range) -> Iterator[list[Example]]:
        every = step_examples(self._course.pools, self._config.batch_size, self._config.seed)
        return (every[step] for step in steps)

    def step(self, examples: Sequence[Example]) -> tuple[float, float]:
        with jax.set_mesh(self.mesh):
            self.weights, self.optimizer_state, loss, norm = self._update(
                self.weights, self.optimizer_state, *self._arrays(examples)
            )
        return float(loss), float(norm)

    def validate(self, examples: Sequence[Example], layout: Layout) -> tuple[float, np.ndarray]:
        with jax.set_mesh(self.mesh):
            loss, effects = self._measure(self.weights, *self._arrays(examples))
        return float(loss), np.asarray(effects)

    def close(self) -> None:
        self._states = {}

    def _arrays(self, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray, Labels]:
        """Returns the states [N, K, ..., D], the last prices [N, 1] and the labels."""
        labels = stack_labels(examples, (len(examples), self._width))
        known = np.array([self._states[prompt.tobytes()] for prompt in prompts_of(examples)])
        states = np.zeros(labels.prompted.shape + known.shape[1:], np.float32)
        states[labels.prompted] = known
        return states, np.array([[example.price] for example in examples], np.float32), labels

    def _loss(
        self, weights: Weights, states: jax.Array, prices: jax.Array, labels: Labels
    ) -> tuple[jax.Array, jax.Array]:
        head = merge_weights(self._graph, self._shapes | weights).score
        effects = jnp.where(labels.prompted, head.effects(states, prices), 0)
        return self.objective.loss(effects[..., None], labels).mean(), effects

    def _apply(self, weights: Weights, state: optax.OptState, *batch: jax.Array) -> tuple:
        (loss, _), gradients = jax.value_and_grad(self._loss, has_aux=True)(weights, *batch)
        updates, state = self._optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss, optax.tree.norm(gradients)
