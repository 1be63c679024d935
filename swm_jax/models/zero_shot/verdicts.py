"""What a headline can mean for a question, and how far each meaning moves a price.

Axes: V verdicts.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

SETTLED = (0.005, 0.99)  # A market that is all but settled trades at these prices.
TICK = 0.0005  # No market trades nearer to 0 or 1.
LONG_SHOT = 0.02  # Hardly any training case starts nearer to 0 or 1.


class Verdict(IntEnum):
    NO = 0  # It settles the question as No.
    LOWER = 1
    NOTHING = 2
    RAISE = 3
    YES = 4


class Sizes(NamedTuple):
    """How far each verdict moves a price. It also takes JAX's arrays."""

    step: Any  # How far the log-odds rise or fall from a price of 0.5.
    room: Any  # How much larger that step is away from the nearer end than towards it.
    reach: Any  # How much of the further way to 0 or 1 a headline goes if it settles the question.

    def moves(self, price: Any) -> Any:
        """[...] -> [..., V]"""
        xp, inside = price.__array_namespace__(), price.clip(TICK, 1 - TICK)
        start = xp.log(inside / (1 - inside))

        def stepped(sign: int) -> Any:
            end = start + sign * self.step * xp.exp(-sign * self.room * start)
            return (price + 1 / (1 + xp.exp(-end)) - inside).clip(0, 1) - price

        fall, rise = stepped(-1), stepped(1)
        no = fall + self.reach * xp.minimum(SETTLED[0] - price - fall, 0)
        yes = rise + self.reach * xp.maximum(SETTLED[1] - price - rise, 0)
        return xp.stack([no, fall, 0 * price, rise, yes], axis=-1)

    def effect(self, chances: Any, price: Any) -> Any:
        """Returns the mean move, if the headline is the cause. [..., V], [...] -> [...]"""
        return (as_the_cause(chances) * self.moves(price)).sum(-1)


def given_price(chances: Any, price: Any) -> Any:
    """Lowers the odds that a long shot is settled in its favour, in proportion to its price.

    The reader sees no price, so it would give the race to anyone when the favourite withdraws. What
    is taken from settling goes to a mere move. [..., V], [...] -> [..., V]. It takes JAX's arrays.
    """
    xp = chances.__array_namespace__()
    no, lower, nothing, higher, yes = xp.moveaxis(chances, -1, 0)

    def doubt(chance: Any, prior: Any) -> Any:
        ratio = (prior.clip(TICK) / LONG_SHOT).clip(None, 1)
        return chance - chance * ratio / (1 - chance + chance * ratio)

    less_no, less_yes = doubt(no, 1 - price), doubt(yes, price)
    return xp.stack([no - less_no, lower + less_no, nothing, higher + less_yes, yes - less_yes], -1)


def typed_weights(chances: np.ndarray) -> np.ndarray:
    """Returns the chance that each supposed headline is the cause, and last that none is.

    For one headline, that is the chance that it does anything. Among several, one that settles the
    question overrides those that only move it. [items, V] -> [items + 1]
    """
    settles = chances[:, [Verdict.NO, Verdict.YES]].sum(1)
    shifts = chances[:, [Verdict.LOWER, Verdict.RAISE]].sum(1)
    unsettled, null = np.prod(1 - settles).clip(0), np.prod(chances[:, Verdict.NOTHING])
    parts = ((1 - unsettled, settles), (max(unsettled - null, 0), shifts))
    return np.append(sum(total * each / max(each.sum(), 1e-300) for total, each in parts), null)


def as_the_cause(chances: Any) -> Any:
    """Supposes that the headline does something, as far as that is believable.

    Small chances are noise, which must not add up to a large effect. So they are not scaled up if
    the headline probably does nothing. And settling against its own direction counts mostly as a
    mere move, or at a low price a stray 1% on Yes would outweigh a sure fall.
    """
    xp = chances.__array_namespace__()
    no, lower, _, higher, yes = xp.moveaxis(chances, -1, 0)
    down, up = no + lower, higher + yes
    larger, total = xp.maximum(down, up).clip(1e-9), (down + up).clip(0.5)
    no, yes = no * down / larger, yes * up / larger
    rest = (total - down - up).clip(0)
    return xp.stack([no, down - no, rest, up - yes, yes], -1).clip(0) / total[..., None]
