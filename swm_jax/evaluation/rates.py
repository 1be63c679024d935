"""How often the moves of a test set have a cause in the news, and how often they revert.

These describe the transitions, and no method. They help to explain why one exchange is harder to
forecast than another.
"""

from typing import Any

import pandas as pd

from swm_jax.evaluation.comparison import Comparison
from swm_jax.method.metrics import DEAD_BAND

REVERTED_SHARE = 0.5  # A move is reverted if the next one takes back at least this much of it.


def rates(comparison: Comparison) -> list[dict[str, Any]]:
    """Returns each rate as a figure. Its `n` counts the transitions that hold all that it needs."""
    transitions = comparison.transitions
    last, move, following = (transitions[f"{x}_delta"] for x in ("last", "true", "following"))
    attributed = transitions["attributed"].fillna(False)
    moved = move.abs() > DEAD_BAND

    def share(name: str, hits: pd.Series, among: pd.Series) -> dict[str, Any]:
        estimate = comparison.bootstrap.ratio((hits & among).to_numpy(float), among.to_numpy(float))
        return {"metric": name, "n": int(among.sum()), **estimate._asdict()}

    reverted = -following * move >= (REVERTED_SHARE * move.abs() - DEAD_BAND) * move.abs()
    followed, preceded = moved & following.notna(), moved & (last.abs() > DEAD_BAND)
    return [
        share("Attributed transitions", attributed, transitions["attributed"].notna()),
        share("Moves that are reverted", reverted, followed),
        share("Attributed moves that are reverted", reverted, followed & attributed),
        share("Moves that turn", last * move < 0, preceded),
        share("Attributed moves that turn", last * move < 0, preceded & attributed),
    ]
