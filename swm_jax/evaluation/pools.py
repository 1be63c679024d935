"""A forecast from only some of its news, worked out from its row with no model."""

import hashlib
from typing import Literal

from swm_jax.records.forecast import clip_price
from swm_jax.records.predictions import Prediction, PredictionItem

Order = Literal["random", "prior", "posterior"]


def with_pool(row: Prediction, size: int | None, order: Order, seed: int = 0) -> Prediction:
    """Keeps the first `size` items. Exact for a trained attributor, which scores each item alone.

    Other attributors have seen all of the items, and their weights are only renormalised.
    """
    if row.pred_delta is None:
        return row

    def rank(item: PredictionItem) -> tuple[float, bytes]:
        # Ties go by lot, because some files list the attributed items first.
        lot = f"{seed} {row.market_id} {row.t} {item.title} {item.published_at}"
        value = {"random": 0, "prior": item.weight, "posterior": item.posterior}[order]
        return -(value or 0), hashlib.sha256(lot.encode(errors="ignore")).digest()

    kept = sorted(row.news, key=rank)[:size]
    total = (row.null_weight or 0) + sum(item.weight or 0 for item in kept)
    change = sum((item.weight or 0) * (item.effect or 0) for item in kept) / (total or 1)
    before = row.before_price or 0
    return row.model_copy(update={"pred_delta": clip_price(before + change) - before, "news": ()})
