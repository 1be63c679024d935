"""A head with two outputs, an effect and its scale, and the loss that trains both.

--config.network.head=examples/scaled_head.py --config.loss.file=examples/scaled_head.py
"""

import jax.numpy as jnp
from flax import nnx
from jax.scipy.stats import logistic


def scale(outputs, price):
    """A price near 0 or 1 has less room to move."""
    return 0.1 * jnp.sqrt(price * (1 - price) + 0.01) * jnp.exp(outputs[..., 1])


class Head(nnx.Module):
    def __init__(self, size, rngs):
        self.linear = nnx.Linear(size, 2, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, states):
        return self.linear(states) * jnp.array([0.125, 1])

    @staticmethod
    def quantiles(outputs, price, levels):
        mean = price + outputs[:, 0]
        return logistic.ppf(levels, mean[:, None], scale(outputs, price)[:, None])


def world_model_loss(effects, posterior, delta, price, outputs):
    log_density = logistic.logpdf(delta[:, None], effects, scale(outputs, price[:, None]))
    return -jnp.sum(posterior * log_density, axis=-1)
