"""A calibration and dynamics have seen their own days, so they neither answer nor score on them."""

from datetime import date

import numpy as np
import pytest

from swm_jax import Query, SocialWorldModel, State, calibrate, evaluate, forecast
from swm_jax.analyst.paths import follow
from swm_jax.analyst.scenarios import NewsPlan, typed
from swm_jax.corpus.lookup import read_state
from swm_jax.inference.caveats import LATER_CALIBRATION, LATER_RANGES
from tests.corpora import Fan, town
from tests.helpers import every_day, read_lines, write_lines

LAST = date(2026, 1, 16)  # The last target of `every_day(days=15)`.
NEWS = "Ada leads"


class Narrow:
    last_day = LAST

    def quantiles(self, states, days, levels):
        return [s.last.p + 0.002 * np.outer(days, np.subtract(levels, 0.5)) for s in states]


@pytest.fixture(params=["calibration", "dynamics"])
def fit(request, tmp_path):
    """Something that was fitted up to LAST, and the note that says that it is left out."""
    if request.param == "dynamics":
        return Narrow(), LATER_RANGES
    past = write_lines(tmp_path / "past.jsonl", *every_day(days=15, reversion=0.6))
    return calibrate(past, tmp_path / "calibration.json", Fan()), LATER_CALIBRATION


QUESTIONS = {
    "simulate": lambda swm, state, _: swm.simulate(state, NEWS, days=3)[0].path[-1],
    "roll_out": lambda swm, state, _: swm.roll_out(state, {"a": [NEWS]}).paths["a"][0],
    "forecast": lambda swm, state, _: swm.forecast(state, NEWS),
    "forecast_many": lambda swm, state, _: next(swm.forecast_many([Query.of(state, NEWS)])),
    "across": lambda swm, _, at: swm.simulate_corpus(news=NEWS, **at).impacts[0].path[0],
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_an_answer_leaves_out_a_fit_on_later_prices(ask, fit, corpus):
    swm, plain = (SocialWorldModel.load(Fan(), calibration=x) for x in (fit[0], None))
    town(corpus)
    for day, is_later in (("2026-01-15", True), ("2026-01-16", False)):
        state, at = read_state(corpus, "Ada", day), {"corpus": corpus, "event": "mayor", "day": day}
        ours, usual = ask(swm, state, at), ask(plain, state, at)
        assert ((ours.price, ours.outlook) == (usual.price, usual.outlook)) == is_later
        assert (fit[1] in ours.notes) == is_later
        assert not any("may have seen" in note for note in ours.notes)


def test_each_market_is_judged_by_its_own_day(fit):
    swm = SocialWorldModel.load(Fan(), calibration=fit[0])
    states = [State.daily("Will Ada win?", [0.4, 0.5], day=f"2026-01-{x}") for x in (20, 10, 21)]
    markets = [(state, NewsPlan.of(NEWS, {}, 2)) for state in states]
    together = follow(swm, typed(*markets))
    assert [fit[1] in each.notes for each in together] == [False, True, False]
    assert together == [follow(swm, typed(market))[0] for market in markets]


def test_the_days_of_a_fit_are_not_scored(fit, tmp_path):
    records = write_lines(tmp_path / "records.jsonl", *every_day(days=20, seed=1))
    forecast(records, rows := tmp_path / "rows.jsonl", Fan(), calibration=fit[0])
    assert {row["fitted_until"] for row in read_lines(rows)} == {str(LAST)}
    assert evaluate(rows)["all"]["n"] == 8 * 5
