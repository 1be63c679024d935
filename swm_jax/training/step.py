"""One training step: the gradients of its micro-batches are summed, and AdamW applies them.

`make_learner` builds everything that a step needs from a config.

Axes: N transitions, K outcomes, O outputs of the head.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from swm_jax.models.backbones import SHAPES
from swm_jax.models.qwen.batches import (
    Example,
    Labels,
    MicroBatch,
    Part,
    inference_batches,
    outcomes,
    prompts_of,
    stack_labels,
)
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import (
    Blueprint,
    Head,
    Network,
    Weights,
    count_outputs,
    in_head,
    merge_weights,
    split_weights,
)
from swm_jax.models.qwen.own_head import named_head
from swm_jax.models.qwen.packing import Layout, Rows
from swm_jax.models.qwen.scoring import UNLIFTED, forward
from swm_jax.models.qwen.sharding import compute_dtype, placed, shard_rows
from swm_jax.models.settings import ModelSettings
from swm_jax.models.zero_shot.head import head_for
from swm_jax.models.zero_shot.reader import Reader, depth_of
from swm_jax.support.errors import SwmError
from swm_jax.support.files import sha256
from swm_jax.training.config import OptimizerConfig, TrainConfig
from swm_jax.training.objectives import Objective, make_objective

Program = Future[jax.stages.Compiled]


class Learner:
    """A network, its optimizer's state, and the compiled step of one objective.

    If the trainable weights are given only as shapes, nothing is allocated. Such a learner can
    still be compiled, or be filled from a checkpoint.
    """

    def __init__(
        self,
        network: Network,
        is_frozen: Callable[[str], bool],
        objective: Objective,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
    ) -> None:
        self.objective, self.optimizer, self.mesh = objective, optimizer, mesh
        self._head_outputs = count_outputs(network.head, network.model.arch.hidden_size)
        self.graph, weights = split_weights(network)
        self.frozen = {name: w for name, w in weights.items() if is_frozen(name)}
        self.weights = {name: w for name, w in weights.items() if not is_frozen(name)}
        self._zeros = jax.jit(lambda weights: (jnp.float32(0), optax.tree.zeros_like(weights)))
        self._accumulate = jax.jit(self._add_part, donate_argnums=0)
        self._update = jax.jit(self._apply, donate_argnums=(0, 1))
        self._programs: dict[Any, Program] = {}
        self._compiler = ThreadPoolExecutor()  # XLA compiles without holding Python's lock.
        self.load({})

    def load(self, weights: Weights) -> None:
        """Takes these weights in place of their shapes. With all of them, the optimizer starts."""
        self.frozen = {name: weights.get(name, w) for name, w in self.frozen.items()}
        self.weights = {name: weights.get(name, w) for name, w in self.weights.items()}
        init = jax.jit(self.optimizer.init)
        with jax.set_mesh(self.mesh):
            if all(isinstance(w, jax.Array) for w in self.weights.values()):
                self.optimizer_state = init(self.weights)
            else:
                self.optimizer_state = self._shapes(init.eval_shape(self.weights))

    @property
    def network(self) -> Network:
        return merge_weights(self.graph, self.weights | self.frozen)

    def gradients(self, batches: Sequence[MicroBatch]) -> tuple[jax.Array, Weights]:
        """Returns the mean loss of a step's transitions, and its gradients."""
        with jax.set_mesh(self.mesh):
            total = self._zeros(self.weights)
            for batch in batches:
                *others, last = batch.parts
                outputs = self._outputs(others, batch.labels)
                total, complete = self._run(
                    self._accumulate, total, *self._arguments(batch, last, outputs)
                )
                for part in others:
                    arguments = self._arguments(batch, part, np.asarray(complete))
                    total, _ = self._run(self._accumulate, total, *arguments)
        return total

    def step(self, batches: Sequence[MicroBatch]) -> tuple[float, float]:
        """Updates the weights. Returns the loss, and the gradients' norm before clipping."""
        loss, gradients = self.gradients(batches)
        with jax.set_mesh(self.mesh):
            self.weights, self.optimizer_state, norm = self._run(
                self._update, self.weights, self.optimizer_state, gradients
            )
        return float(loss), float(norm)

    def validate(self, examples: Sequence[Example], layout: Layout) -> tuple[float, np.ndarray]:
        """Returns the examples' mean loss, and each outcome's effect or logit. [N, K]"""
        labels = stack_labels(examples, (len(examples), outcomes(examples)))
        outputs, prompts = self._outputs([], labels), prompts_of(examples)
        longest = replace(layout, lengths=layout.lengths[-1:])  # One length compiles only once.
        values = np.zeros((len(prompts), self._head_outputs))
        for packed in inference_batches(prompts, longest):
            values[packed.indices] = self._forward(packed.rows)[packed.slots]
        outputs[labels.prompted] = values
        return float(self.objective.loss(jnp.asarray(outputs), labels).mean()), outputs[..., 0]

    def compile(self, batch: MicroBatch) -> list[Program]:
        """Starts to compile the accumulation and the update for such batches, without waiting."""
        with jax.set_mesh(self.mesh):
            return [self._program(*call) for call in self._calls(batch)]

    def compile_validation(self, rows: Rows) -> None:
        with jax.set_mesh(self.mesh):
            self._program(forward, self.network, shard_rows(rows, self.mesh))

    def wait_until_compiled(self) -> None:
        for program in self._programs.values():
            program.result()

    def close(self) -> None:
        """Frees the devices' memory now, since a reference cycle would keep the learner alive."""
        self.weights, self.frozen, self.optimizer_state = {}, {}, None
        self._programs = {}
        self._compiler.shutdown(wait=False, cancel_futures=True)

    def _calls(self, batch: MicroBatch) -> list[tuple[Any, ...]]:
        """Returns the accumulation and the update, each with arguments of the right shapes."""
        total = self._shapes(self._zeros.eval_shape(self.weights))
        arguments = self._arguments(batch, batch.parts[0], self._outputs([], batch.labels))
        return [
            (self._accumulate, total, *arguments),
            (self._update, self.weights, self.optimizer_state, total[1]),
        ]

    def _program(self, function: Any, *arguments: Any) -> Program:
        """Starts to compile the function for such arguments, unless that has been done already."""
        key = function, tuple(map(np.shape, jax.tree.leaves(arguments)))
        if key not in self._programs:
            lowered = function.lower(*arguments)
            on_cpu = self.mesh.devices.flat[0].platform == "cpu"
            options = UNLIFTED if on_cpu and self.network.model.dtype != jnp.float32 else None
            self._programs[key] = self._compiler.submit(lowered.compile, options)
        return self._programs[key]

    def _run(self, function: Any, *arguments: Any) -> Any:
        return self._program(function, *arguments).result()(*arguments)

    def _forward(self, rows: Rows) -> np.ndarray:
        with jax.set_mesh(self.mesh):
            return np.asarray(self._run(forward, self.network, shard_rows(rows, self.mesh)))

    def _outputs(self, parts: Sequence[Part], labels: Labels) -> np.ndarray:
        """Runs these parts forward, and returns their outputs. [N, K, O]

        A transition's loss needs all of its outputs. So if it is split into parts, all but one of
        them take this extra pass before any gradient is computed.
        """
        outputs = np.zeros((*labels.posterior.shape, self._head_outputs), np.float32)
        for part in parts:
            values = self._forward(part.rows)
            outputs[part.present] = values[part.slots[part.present]]
        return outputs

    def _arguments(self, batch: MicroBatch, part: Part, outputs: np.ndarray) -> tuple[Any, ...]:
        part = part._replace(rows=shard_rows(part.rows, self.mesh))
        return self.weights, self.frozen, part, outputs, batch.labels, 1 / len(batch.parts)

    def _add_part(
        self,
        total: tuple[jax.Array, Weights],
        weights: Weights,
        frozen: Weights,
        part: Part,
        other_outputs: jax.Array,
        labels: Labels,
        share: float,
    ) -> tuple[tuple[jax.Array, Weights], jax.Array]:
        """Adds one part's loss and gradients to `total`. Also returns the outputs of all parts."""

        def loss(weights: Weights) -> tuple[jax.Array, jax.Array]:
            outputs = merge_weights(self.graph, weights | frozen)(part.rows)[part.slots]
            outputs = jnp.where(part.present[..., None], outputs, other_outputs)
            # Labels have a slot for each of the step's transitions, so this is the step's mean.
            return self.objective.loss(outputs, labels).mean(), outputs

        # Every part computes the whole loss, so only a `share` of that is added. Its gradient is
        # added in full, because that flows only through the part's own outputs.
        (value, outputs), gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        return optax.tree.add(total, (share * value, gradients)), outputs

    def _apply(self, weights: Weights, state: Any, gradients: Weights) -> tuple[Any, ...]:
        updates, state = self.optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, optax.tree.norm(gradients)

    def _shapes(self, tree: Any) -> Any:
        """Moves shapes onto our mesh. `eval_shape` gives an abstract mesh, which Orbax rejects."""

        def on_mesh(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            sharding = NamedSharding(self.mesh, x.sharding.spec if x.sharding else P())
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

        return jax.tree.map(on_mesh, tree)


def learning_rate(config: OptimizerConfig, steps: int, done: int | jax.Array) -> jax.Array:
    """Returns the rate after `done` of `steps` updates: a linear warm-up, then a linear decay.

    The rate is above 0 at both the first and the last update, so that neither is wasted.
    """
    rising = (done + 1) / max(config.warmup_steps, 1)
    falling = (steps - done) / max(steps - config.warmup_steps, 1)
    return config.learning_rate * jnp.minimum(1.0, jnp.minimum(rising, falling))


def make_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    """Returns AdamW with clipping and a separate rate for the head.

    Norms and biases get no weight decay.
    """

    def decayed(weights: Weights) -> dict[str, bool]:
        return {name: not name.endswith(("norm.weight", ".bias")) for name in weights}

    def head(weights: Weights) -> dict[str, bool]:
        return {name: in_head(name) for name in weights}

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        optax.adamw(
            lambda done: learning_rate(config, steps, done),
            b1=config.b1,
            b2=config.b2,
            eps=config.eps,
            weight_decay=config.weight_decay,
            mask=decayed,
        ),
        optax.masked(optax.scale(config.head_multiplier), head),
    )


def is_known(backbone: str) -> bool:
    """Says whether the backbone's shape is known without a download."""
    return backbone in SHAPES and not Path(backbone).is_dir()


def make_blueprint(
    config: TrainConfig, backbone: ModelFolder | None = None, head: Head | None = None
) -> Blueprint:
    """Describes the config's network. This fetches no weights, and nothing for a known backbone."""
    if backbone is None and not is_known(config.backbone):
        backbone = ModelFolder(config.backbone)
    arch = backbone.architecture if backbone else SHAPES[config.backbone]
    settings = config.network
    lora = Lora(settings.lora_rank, settings.lora_scale) if settings.lora_rank else None
    head = head or _head(config, backbone)
    only_head, layers = lora or config.starts_as_reader, settings.layers
    if config.starts_as_reader:
        layers = depth_of(arch, cast(Any, head).WHOLE or bool(backbone and backbone.card))
    return Blueprint(
        arch.first_layers(layers),
        compute_dtype(settings.dtype),
        frozen="backbone"
        if only_head
        else "embeddings"
        if settings.freeze_embeddings
        else "nothing",
        head=head,
        # An export folds the scale into the head's last layer, which it knows only in our heads.
        output_scale=settings.output_scale if isinstance(head, str) else 1.0,
        lora=lora,
        remat=settings.remat is not False,  # `compiled_learner` settles "auto".
        row_lengths=config.packing.row_lengths,
        # The reader keeps its backbone as it was published, which is nearly always in bf16.
        storage=jnp.bfloat16 if config.starts_as_reader else None,
    )


def _head(config: TrainConfig, backbone: ModelFolder | None) -> Head:
    card = backbone and backbone.card
    if config.starts_as_reader:
        if card and card.head != "reader":
            raise SwmError(
                "This finished model did not start as the reader. Name a language model.",
                field="backbone",
            )
        return cast(Head, head_for(config.prompt.template, config.kind))
    file = config.own_files.get("head")
    if backbone and card:
        if file and not ("head" in card.code and card.code["head"].sha256 == sha256(file)):
            raise SwmError(
                "A finished model keeps the head that it has. Leave this out, or name a language "
                "model as the backbone.",
                field="network.head",
            )
        return backbone.head()
    if file:
        return named_head(file)
    return "mlp" if config.network.head == "mlp" else "linear"


def starting_weights(
    config: TrainConfig, blueprint: Blueprint, backbone: ModelFolder, shapes: Weights, mesh: Mesh
) -> Weights:
    """Returns the weights that `shapes` names, as they are before the first step."""
    weights = backbone.read(blueprint, shapes, mesh, config.seed)
    if config.starts_as_reader and not backbone.card:
        head: Any = blueprint.head
        with closing(ModelSettings().open_cache()) as cache:
            own = head.start(Reader(backbone, cache, head.WHOLE))
        start = {f"score.{name}": weight.astype(np.float32) for name, weight in own.items()}
        weights |= {
            name: placed(start[name], shapes[name].sharding) for name in start.keys() & shapes
        }
    return weights


def make_layout(config: TrainConfig, mesh: Mesh) -> Layout:
    packing = config.packing
    rows = packing.rows_per_device * mesh.size
    return Layout(rows, tuple(sorted(packing.row_lengths)), packing.share_prefixes)


def make_learner(
    config: TrainConfig, blueprint: Blueprint, mesh: Mesh, steps: int, weights: Weights
) -> Learner:
    """Builds the learner of a run of `steps` steps. A weight that is not given remains a shape."""
    graph, shapes = blueprint.outline(mesh)
    network = merge_weights(graph, shapes | weights)
    optimizer = make_optimizer(config.optimizer, steps)
    objective = make_objective(config, count_outputs(blueprint.head, blueprint.arch.hidden_size))
    return Learner(network, blueprint.is_frozen, objective, optimizer, mesh)
