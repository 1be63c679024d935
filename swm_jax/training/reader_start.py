"""Trains the head of a model that starts as the `zero-shot` reader.

The backbone is frozen, so it reads each item once, and the steps use only its hidden states.

Axes: N transitions, K outcomes, D hidden size, F facts.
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
    stack_labels,
    step_examples,
)
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Blueprint, Weights, in_head, merge_weights
from swm_jax.models.qwen.packing import Layout
from swm_jax.models.settings import ModelSettings
from swm_jax.models.zero_shot.frozen import Inputs
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.support.chunks import chunks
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
        self._graph, self._shapes = blueprint.outline(mesh)
        shapes = {name: shape for name, shape in self._shapes.items() if in_head(name)}
        self.weights = starting_weights(config, blueprint, backbone, shapes, mesh)

        examples = [*chain(*(pool.examples for pool in course.pools)), *course.valid]
        head, asked = self._head(self.weights), [(x.query, x.prompts) for x in examples]
        with closing(ModelSettings().open_cache()) as cache:
            inputs = head.inputs(Reader(backbone, cache, head.WHOLE), *zip(*asked, strict=True))
        self._inputs, self._width = dict(zip(examples, inputs, strict=True)), outcomes(examples)

        self.objective = make_objective(config, head_outputs=1)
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
            batches = map(self._arrays, chunks(examples, self._config.batch_size))
            found = [self._measure(self.weights, *batch)[1] for batch in batches]
        losses, outputs = (np.concatenate(each) for each in zip(*found, strict=True))
        return float(losses.mean()), outputs

    def close(self) -> None:
        self._inputs = {}

    def _head(self, weights: Weights) -> Any:
        return merge_weights(self._graph, self._shapes | weights).score

    def _arrays(self, examples: Sequence[Example]) -> tuple[Inputs, Labels]:
        """Returns the states [N, K, ..., D] with their facts [N, K, F], and the labels."""
        labels = stack_labels(examples, (len(examples), self._width))

        def padded(each: Sequence[Any]) -> Any:
            known = np.concatenate(each)
            array = np.zeros(labels.prompted.shape + known.shape[1:], np.float32)
            array[labels.prompted] = known
            return array

        return Inputs(*map(padded, zip(*map(self._inputs.get, examples), strict=True))), labels

    def _loss(self, weights: Weights, inputs: Inputs, labels: Labels) -> tuple[jax.Array, tuple]:
        outputs = jnp.where(labels.prompted, self._head(weights).outputs(*inputs), 0)
        losses = self.objective.loss(outputs[..., None], labels)
        return losses.mean(), (losses, outputs)

    def _apply(self, weights: Weights, state: optax.OptState, *batch: Any) -> tuple:
        (loss, _), gradients = jax.value_and_grad(self._loss, has_aux=True)(weights, *batch)
        updates, state = self._optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss, optax.tree.norm(gradients)
