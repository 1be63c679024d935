"""AdamW with clipping, a linear schedule, and the head's own rate."""

import jax
import jax.numpy as jnp
import optax

from swm_jax.models.qwen.network import Weights, in_head
from swm_jax.training.config import OptimizerConfig


def learning_rate(config: OptimizerConfig, steps: int, done: int | jax.Array) -> jax.Array:
    """The rate after `done` of `steps` updates. Neither the first nor the last is wasted on 0."""
    rising = (done + 1) / max(config.warmup_steps, 1)
    falling = (steps - done) / max(steps - config.warmup_steps, 1)
    return config.learning_rate * jnp.minimum(1.0, jnp.minimum(rising, falling))


def make_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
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
