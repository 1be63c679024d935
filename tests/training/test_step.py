import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from swm_jax.models.qwen.batches import Example, micro_batches, prompts_of
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import EMBEDDINGS, HEAD, Blueprint, Network
from swm_jax.models.qwen.packing import Layout
from swm_jax.models.qwen.scoring import score_prompts
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training import step
from swm_jax.training.config import OptimizerConfig
from swm_jax.training.config_files import load_config
from swm_jax.training.objectives import WorldModelObjective, make_objective
from swm_jax.training.step import Learner, learning_rate, make_optimizer
from tests.helpers import assert_close, random_forest, with_random_head

WIDTH = 7


def make_learner(
    backbone, config, mesh, frozen="nothing", dtype=jnp.float32, remat=False, rate=1e-3
):
    network = ModelFolder(backbone).load(mesh, dtype, frozen=frozen, remat=remat)
    blueprint = Blueprint(network.model.arch, dtype, frozen)
    optimizer = make_optimizer(OptimizerConfig(learning_rate=rate), steps=10)
    objective = make_objective(load_config(config))
    return Learner(with_random_head(network), blueprint.is_frozen, objective, optimizer, mesh)


def random_examples(seed, learner, scale=1):
    rng = np.random.default_rng(seed)
    extra = isinstance(learner.objective, WorldModelObjective)
    return [
        Example(tree, rng.dirichlet(np.ones(len(tree) + extra)), rng.normal(0, 0.1))
        for tree in random_forest(seed, scale)
    ]


@pytest.fixture(scope="module", params=["wm_8b", "attributor_8b"])
def learners(request, backbone):
    """Returns a learner on all devices with rematerialisation, and a plain one on one device."""
    return (
        make_learner(backbone, request.param, make_mesh(), remat=True),
        make_learner(backbone, request.param, make_mesh(devices=jax.devices()[:1])),
    )


@pytest.mark.parametrize(
    ("seed", "scale"),
    [
        *((seed, 1) for seed in range(10)),
        *(pytest.param(seed, 5, marks=pytest.mark.slow) for seed in (10, 11)),
    ],
)
def test_packed_rows_equal_one_prompt_per_row(learners, seed, scale):
    packed, plain = learners
    examples = random_examples(seed, plain, scale)
    shared = Layout(packed.mesh.size, (64 * scale,))
    alone = Layout(32, (40 * scale,), share=False)

    prompts = prompts_of(examples)
    outputs = score_prompts(packed.network, prompts, shared, packed.mesh)
    assert_close(outputs, score_prompts(plain.network, prompts, alone, plain.mesh), 1e-5)

    loss, gradients = packed.gradients(micro_batches(examples, shared, WIDTH))
    expected_loss, expected = plain.gradients(micro_batches(examples, alone, WIDTH))
    assert_close(loss, expected_loss, 1e-5)
    assert_close(packed.validate(examples, shared)[0], expected_loss, 1e-5)
    for name in expected:
        assert_close(gradients[name], expected[name], 1e-5, name)


def test_a_transition_too_large_for_the_rows_goes_in_parts(learners):
    packed, plain = learners
    rng = np.random.default_rng(0)
    prompts = [rng.integers(0, 1024, 40, dtype=np.int32) for _ in range(6)]
    extra = isinstance(plain.objective, WorldModelObjective)
    examples = [Example(prompts, rng.dirichlet(np.ones(6 + extra)), 0.1)] * 5
    batches = micro_batches(examples, Layout(packed.mesh.size, (64,)), WIDTH)
    assert len(batches[0].parts) > 1
    loss, gradients = packed.gradients(batches)
    expected_loss, expected = plain.gradients(
        micro_batches(examples, Layout(32, (40,), False), WIDTH)
    )
    assert_close(loss, expected_loss, 1e-5)
    for name in expected:
        assert_close(gradients[name], expected[name], 1e-5, name)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_validation_and_parts_share_one_compiled_shape(learners, monkeypatch):
    _, learner = learners
    traced, call = [], Network.__call__

    def recording(network, rows):
        """Under `jit`, this runs only when JAX traces a new program."""
        traced.append(rows.tokens.size)
        return call(network, rows)

    monkeypatch.setattr(Network, "__call__", recording)
    prompts = [np.full(40, token, np.int32) for token in range(3)]
    extra = isinstance(learner.objective, WorldModelObjective)
    large, small = (Example(p, np.ones(len(p) + extra), 0.1) for p in (prompts, [prompts[0][:9]]))
    layout = Layout(1, (48, 88))
    (batch,) = micro_batches([large], layout, WIDTH)
    assert [part.rows.tokens.size for part in batch.parts] == [88, 48]
    learner.gradients([batch])
    learner.validate([small], layout)
    # The short length is compiled only for its gradients, and never for a forward pass.
    assert traced.count(48) == 1


def test_a_layer_adds_only_to_its_own_slice_of_the_gradient(backbone):
    """If each layer added to the gradients of all, a step would be quadratic in the layers.

    XLA's cost analysis counts the body of a loop once. With very many layers, the count is
    therefore almost wholly that of operations on whole stacks of weights. Only two are needed: one
    adds the last layer's gradient, and one adds the result to the step's total.
    """
    config, mesh = load_config("wm_8b"), make_mesh()
    arch = ModelFolder(backbone).architecture.model_copy(update={"num_hidden_layers": 100_000})
    blueprint = Blueprint(arch, jnp.float32, "nothing", remat=True)
    learner = step.make_learner(config, blueprint, mesh, 1, {})  # Its weights are only shapes.
    batch = micro_batches(random_examples(0, learner), Layout(mesh.size, (64,)), WIDTH)[0]
    cost = learner.compile(batch)[0].result().cost_analysis()
    weights_per_device = sum(w.size for w in learner.weights.values()) / mesh.size
    assert 1 <= cost["flops"] / weights_per_device < 2.5


def test_bf16_compute_keeps_fp32_masters_and_frozen_embeddings(backbone):
    mesh = make_mesh(replicas=jax.device_count())
    learner = make_learner(backbone, "wm_8b", mesh, "embeddings", jnp.bfloat16, rate=1e-6)
    before = jax.tree.map(np.array, learner.weights)
    learner.step(micro_batches(random_examples(0, learner), Layout(mesh.size, (128,)), WIDTH))
    assert list(learner.frozen) == [EMBEDDINGS]
    assert EMBEDDINGS not in learner.weights
    state = jax.tree.leaves((learner.weights, learner.optimizer_state))
    assert {array.dtype.name for array in state if array.ndim} == {"float32"}
    assert all((learner.weights[name] != before[name]).mean() > 0.5 for name in before)


def test_the_schedule_by_hand():
    config = OptimizerConfig(learning_rate=1.0, warmup_steps=2)
    assert [learning_rate(config, 6, done) for done in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_the_optimizer_against_torch():
    config = OptimizerConfig(learning_rate=0.1, head_multiplier=5, warmup_steps=2, weight_decay=0.3)
    groups = {  # Each weight has a multiplier of the learning rate, and a decay.
        HEAD: (5, 0.3),
        "model.layers.mlp.up_proj.weight": (1, 0.3),
        "model.layers.mlp.up_proj.bias": (1, 0),
        "model.layers.input_layernorm.weight": (1, 0),
    }
    rng = np.random.default_rng(0)
    ours = {name: rng.normal(size=5).astype(np.float32) for name in groups}
    theirs = {name: torch.tensor(ours[name]) for name in groups}
    adamw = torch.optim.AdamW(
        [{"params": [theirs[n]], "lr": 0.1 * m, "weight_decay": d} for n, (m, d) in groups.items()]
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(adamw, [0.5, 1, 1, 0.5, 0].__getitem__)
    optimizer = make_optimizer(config, steps=4)
    state = optimizer.init(ours)
    for size in (5, 0.1, 2, 0.01):  # Some of these gradients are clipped, and some are not.
        gradients = {name: rng.normal(0, size, 5).astype(np.float32) for name in groups}
        updates, state = optimizer.update(gradients, state, ours)
        ours = jax.tree.map(jnp.add, ours, updates)
        for name in groups:
            theirs[name].grad = torch.tensor(gradients[name])
        torch.nn.utils.clip_grad_norm_(theirs.values(), 1.0)
        adamw.step()
        schedule.step()
    for name in groups:
        assert_close(ours[name], theirs[name], 1e-4, name)
