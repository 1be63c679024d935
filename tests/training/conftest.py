import jax
import pytest


@pytest.fixture
def hasty(monkeypatch):
    """Compiles as the quick tests do. This is for a slow test that no optimisation can affect."""
    jax.config.update("jax_disable_most_optimizations", True)  # The next test sets it again.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "True")
