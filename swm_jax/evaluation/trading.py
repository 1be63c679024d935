"""The return of a threshold rule that holds one contract from the last price to the target."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from swm_jax.inference.predictions import Prediction
from swm_jax.method.intervals import Bootstrap, as_json
from swm_jax.method.sampling import draw, is_filled

Small = Annotated[float, Field(ge=0, lt=1)]


class Terms(BaseModel):
    """The costs of trading, and the profit that makes a trade worth it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    spread: Small = 0.01  # The gap from bid to ask. Half is paid to enter, and half to leave.
    fee: Small = 0.01  # This share of the amount is paid to enter, and again to leave.
    threshold: Small = 0.0  # A trade's expected profit, after both costs, must exceed this.
    seed: int = 0  # The seed of the rule that picks sides at random.

    def trade(
        self, side: Any, entry: np.ndarray, exit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the profit and the stake. Side 1 buys Yes, −1 buys No, and 0 stays out."""
        entry, exit = (np.where(side > 0, price, 1 - price) for price in (entry, exit))
        paid = (entry + self.spread / 2) * (1 + self.fee)
        sold = np.maximum(exit - self.spread / 2, 0) * (1 - self.fee)
        received = np.where(exit == 1, 1, sold)  # A payout needs no sale.
        return (received - paid) * abs(side), paid * abs(side)

    def sides(self, entry: np.ndarray, expected: np.ndarray) -> np.ndarray:
        side = np.sign(expected - entry)
        return side * (self.trade(side, entry, expected)[0] > self.threshold)


def returns(rows: Sequence[Prediction], terms: Terms) -> dict[str, dict[str, Any]]:
    """Returns what trading on the calibrated means earns, beside two simpler rules.

    One rule trades on the drift from prices alone. The other trades whenever the calibrated means
    do, but tosses a coin for its side.
    """
    entry, exit, mean, drift = (
        np.array([getattr(row, key) for row in rows], float)
        for key in ("before_price", "true_price", "mean_price", "drift")
    )
    tradable = np.array([not is_filled(row.history[-1]) for row in rows])
    ours = terms.sides(entry, mean) * tradable
    rules = {
        "calibrated": ours,
        "prices only": terms.sides(entry, np.clip(entry + drift, 0, 1)) * tradable,
        "random": abs(ours) * [_coin(row, terms.seed) for row in rows],
    }
    bootstrap = Bootstrap(exit - entry, [row.event_id or row.market_id for row in rows])
    results = {}
    for name, side in rules.items():
        profit, stake = terms.trade(side, entry, exit)
        estimates = {
            "return": bootstrap.ratio(profit, stake),
            "profit_per_trade": bootstrap.ratio(profit, abs(side)),
        }
        results[name] = {"trades": int(abs(side).sum()), **as_json(estimates)}
    return results


def _coin(row: Prediction, seed: int) -> int:
    """The toss depends only on the seed and this row, so adding other rows does not change it."""
    return 1 if draw(seed, row.market_id, row.t)[0] % 2 else -1
