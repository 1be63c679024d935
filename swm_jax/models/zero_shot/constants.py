"""The fitted constants that turn the verdicts' chances into effects and weights.

benchmarks/fit_zero_shot.py fits them and writes constants.json.
"""

from datetime import date
from pathlib import Path
from typing import Self

from pydantic import BaseModel, field_serializer

from swm_jax.method.types import Query
from swm_jax.models.zero_shot.verdicts import Sizes

BACKBONE = "HuggingFaceTB/SmolLM3-3B"
FILE = Path(__file__).with_name("constants.json")


class Constants(BaseModel):
    typed: Sizes  # These are fitted on the invented cases, and all the others on real days.
    real: Sizes
    # These coefficients, one for each feature, give a real item's log-odds against no news.
    screen: dict[str, float]
    second_look: dict[str, float]
    last_day: date  # The day of the latest target that the constants were fitted on.
    data_sha256: list[str]

    @classmethod
    def shipped(cls) -> Self:
        return cls.model_validate_json(FILE.read_bytes())

    @field_serializer("typed", "real")
    def _by_name(self, sizes: Sizes) -> dict[str, float]:
        return sizes._asdict()

    def sizes(self, query: Query) -> Sizes:
        return self.typed if query.supposed else self.real
