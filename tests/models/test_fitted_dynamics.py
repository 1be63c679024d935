"""The dynamics that are shipped, and the chance that a market settles."""

from datetime import date
from pathlib import Path

import numpy as np
import pytest

from swm_jax import State
from swm_jax.models.calibration.calibration import read_calibration
from swm_jax.models.dynamics import fitted, fitting
from tests.helpers import edit_json

FILE = Path(fitted.__file__).with_name("default.json")
LEVELS = (np.arange(1000) + 0.5) / 1000


@pytest.fixture(scope="module")
def shipped():
    return read_calibration(FILE)


def test_the_shipped_file_is_small_and_is_what_calibrate_writes(shipped, tmp_path):
    shipped.save(out := tmp_path / "out.json")
    assert out.read_bytes() == FILE.read_bytes()
    assert FILE.stat().st_size < 150_000
    assert (shipped.last_day, shipped.settling) == (date(2025, 10, 31), fitting.SETTLING)


def test_a_market_may_settle_either_way_in_the_shares_of_its_price(shipped):
    quiet = State.daily("Q?", [0.25, 0.255] * 7 + [0.25] * 2)
    (found,) = shipped.quantiles([quiet], [10, 30], LEVELS)
    assert (found == 0).mean(axis=1) == pytest.approx([0.016, 0.047])
    assert (found == 1).mean(axis=1) == pytest.approx([0.005, 0.016])
    (trading,) = shipped.model_copy(update={"settling": 0}).quantiles([quiet], [10, 30], LEVELS)
    assert (found == trading)[:, 47:-16].all()


def test_a_file_of_version_1_opens_and_gains_no_chance_of_settling(shipped, tmp_path):
    shipped.model_copy(update={"settling": 0}).save(file := tmp_path / "old.json")
    assert "settling" not in file.read_text()
    edit_json(file, format_version=1)
    assert read_calibration(file).quantiles([State.daily("Q?", [0.1])], [30], [0.05]) > 0
    assert shipped.quantiles([State.daily("Q?", [0.1])], [30], [0.05]) == 0


@pytest.mark.parametrize("prices", [1, 3, 16])
@pytest.mark.parametrize("price", [0, 0.002, 0.03, 0.2, 0.5, 0.8, 0.97, 1])
def test_shipped_ranges_grow_with_the_days_and_stay_around_the_price(shipped, price, prices):
    (found,) = shipped.quantiles([State.daily("Q?", [price] * prices)], [1, 7, 30, 600], LEVELS)
    assert (np.diff(found, prepend=0, append=1) >= 0).all()
    assert (np.diff(found[:3, 950] - found[:3, 49]) >= 0).all()
    assert found[0].mean() == pytest.approx(price, abs=0.005)
    assert found.mean(axis=1) == pytest.approx(price, abs=0.05)
