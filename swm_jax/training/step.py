"""One training step: the gradients of its micro-batches are summed, then applied."""

from collections.abc import Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from swm_jax.inputs.batches import Example, Labels, MicroBatch, outcomes, prompts_of, stack_labels
from swm_jax.inputs.packing import Layout, Rows
from swm_jax.model.network import Network, Weights, merge_weights, split_weights
from swm_jax.model.scoring import score_prompts
from swm_jax.model.sharding import shard_rows
from swm_jax.training.objectives import Objective


class Learner:
    """A network, its optimizer's state, and the compiled step of one objective."""

    def __init__(
        self,
        network: Network,
        frozen: Container[str],
        objective: Objective,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
    ) -> None:
        self.objective, self.optimizer, self.mesh = objective, optimizer, mesh
        self.graph, weights = split_weights(network)
        self.frozen = {name: w for name, w in weights.items() if name in frozen}
        self.weights = {name: w for name, w in weights.items() if name not in frozen}
        with jax.set_mesh(mesh):
            self.optimizer_state = jax.jit(optimizer.init)(self.weights)
        self._zeros = jax.jit(lambda weights: (jnp.float32(0), optax.tree.zeros_like(weights)))
        self._accumulate = jax.jit(self._add_micro_batch, donate_argnums=0)
        self._update = jax.jit(self._apply, donate_argnums=(0, 1))

    @property
    def network(self) -> Network:
        return merge_weights(self.graph, self.weights | self.frozen)

    def gradients(self, batches: Sequence[MicroBatch]) -> tuple[jax.Array, Weights]:
        """The mean loss of a step's transitions, and its gradients."""
        with jax.set_mesh(self.mesh):
            total = self._zeros(self.weights)
            for batch in batches:
                rows = shard_rows(batch.rows, self.mesh)
                total = self._accumulate(
                    total, self.weights, self.frozen, rows, batch.readout, batch.labels
                )
        return total

    def step(self, batches: Sequence[MicroBatch]) -> tuple[float, float]:
        """Updates the weights. Returns the loss, and the gradients' norm before clipping."""
        loss, gradients = self.gradients(batches)
        with jax.set_mesh(self.mesh):
            self.weights, self.optimizer_state, norm = self._update(
                self.weights, self.optimizer_state, gradients
            )
        return float(loss), float(norm)

    def mean_loss(self, examples: Sequence[Example], layout: Layout) -> float:
        labels = stack_labels(examples, (len(examples), outcomes(examples)))
        outputs = np.zeros_like(labels.posterior)
        prompts = prompts_of(examples)
        outputs[labels.prompted] = score_prompts(self.network, prompts, layout, self.mesh)
        return float(self.objective.loss(jnp.asarray(outputs), labels).mean())

    def _add_micro_batch(
        self,
        total: tuple[jax.Array, Weights],
        weights: Weights,
        frozen: Weights,
        rows: Rows,
        readout: jax.Array,
        labels: Labels,
    ) -> tuple[jax.Array, Weights]:
        def loss(weights: Weights) -> jax.Array:
            outputs = merge_weights(self.graph, weights | frozen)(rows)[readout]
            # Labels have a slot for each of the step's transitions, so this is the step's mean.
            return self.objective.loss(outputs, labels).mean()

        return optax.tree.add(total, jax.value_and_grad(loss)(weights))

    def _apply(self, weights: Weights, state: Any, gradients: Weights) -> tuple[Any, ...]:
        updates, state = self.optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, optax.tree.norm(gradients)
