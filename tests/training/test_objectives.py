from math import exp, log

import jax.numpy as jnp
import numpy as np
import pytest

from swm_jax.models.qwen.batches import Example, stack_labels
from swm_jax.training.config_files import load_config
from swm_jax.training.objectives import AttributorObjective, balance, make_objective
from tests.helpers import item, scored, transition

# The price rises by 0.1. The odds of these scores are 901/101, 1/1001 and 1, and null's are 1.
TRANSITION = transition(news=[item("a"), item("b"), item("c")], attributions=scored(0.9, 0, 0.5))
STRONG, ZERO = 901 / 101, 1 / 1001


def loss(config, outputs, **overrides):
    """Returns the loss of TRANSITION, in a batch whose padding holds values that must not count."""
    objective = make_objective(load_config(config, overrides))
    lesson = objective.lesson(TRANSITION)
    assert len(outputs) == len(lesson.indices) + isinstance(objective, AttributorObjective)
    example = Example([np.zeros(1)] * len(outputs), lesson.posterior, TRANSITION.delta)
    padded = jnp.full((2, 6), 7.0).at[0, : len(outputs)].set(jnp.array(outputs))
    used, unused = objective.loss(padded[..., None], stack_labels([example], (2, 6)))
    assert unused == 0
    return float(used)


def test_world_model_loss_by_hand():
    by_hand = (STRONG * (0.1 - 0.08) ** 2 + (0.1 + 0.2) ** 2 + 0.1**2) / (STRONG + 2)
    assert by_hand == pytest.approx(0.00948359)
    assert loss("wm_8b", [0.08, -0.2]) == pytest.approx(by_hand, rel=1e-6)


def test_world_model_loss_without_null():
    by_hand = (STRONG * 0.02**2 + 0.3**2) / (STRONG + 1)
    assert loss("wm_8b", [0.08, -0.2], **{"loss.include_null": False}) == pytest.approx(by_hand)


def test_world_model_loss_over_the_top_one():
    assert loss("wm_8b", [0.3], **{"loss.top_k": 1}) == pytest.approx(0.2**2)


def test_attributor_loss_by_hand():
    pi = [odds / (STRONG + ZERO + 2) for odds in (STRONG, ZERO, 1, 1)]
    q = [exp(x) / (exp(2) + exp(-1) + exp(0) + exp(1)) for x in (2, -1, 0, 1)]
    by_hand = sum(p * log(p / weight) for p, weight in zip(pi, q, strict=True))
    assert loss("attributor_8b", [1, -0.5, 0, 0.5]) == pytest.approx(by_hand, rel=1e-5)


def test_attributor_loss_is_zero_at_the_posterior():
    logits = [0.5 * log(odds) for odds in (STRONG, ZERO, 1, 1)]
    assert loss("attributor_8b", logits) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("config", ["wm_8b", "attributor_8b"])
def test_late_news_is_never_trained_on(config):
    late = transition(news=[item("a", "2030-01-01"), item("b")], attributions=scored(0.9, 0.2))
    lesson = make_objective(load_config(config)).lesson(late)
    assert (lesson.indices, lesson.dropped) == ([1], {"late": 1})


@pytest.mark.parametrize(
    ("null", "ratio", "per_epoch"),
    [(50, 1, [10, 10]), (4, 1, [10, 4]), (50, 0, [10]), (0, 1, [10])],
)
def test_null_transitions_are_balanced(null, ratio, per_epoch):
    examples = [Example([], np.ones(1), 0, attributed=i < 10) for i in range(10 + null)]
    assert [pool.per_epoch for pool in balance(examples, ratio)] == per_epoch
