"""Both exchanges' strict stand-in, with a clock that moves only when a test says so."""

import pytest

from swm_jax.corpus.sources.gdelt import PATH as GDELT
from tests.exchange_servers import Clock, ExchangeServer


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, "2026-03-02T07:00")


@pytest.fixture
def web(clock):
    with ExchangeServer() as server:
        server.routes[GDELT] = {"articles": []}
        yield server
