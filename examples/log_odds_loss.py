"""A loss that sees the last price: --config.loss.file=examples/log_odds_loss.py"""

import jax.numpy as jnp


def log_odds(price):
    # This much room keeps 0 and 1 finite. Beyond them it goes on straight, to keep a gradient.
    inside = price.clip(0, 1)
    return jnp.log((inside + 0.02) / (1.02 - inside)) + (price - inside) / 0.02


def world_model_loss(effects, posterior, delta, price):
    errors = log_odds(price + delta)[:, None] - log_odds(price[:, None] + effects)
    return jnp.sum(posterior * errors**2, axis=-1)
