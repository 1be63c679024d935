"""Reads invented what-ifs with the prices that should follow. cases/README.md describes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swm_jax.method.quantiles import log_odds
from swm_jax.method.types import NewsItem
from swm_jax.models.zero_shot.reader import Pair
from swm_jax.models.zero_shot.verdicts import Verdict
from swm_jax.support.documents import read_text
from swm_jax.support.errors import SwmError

FOLDER = Path(__file__).with_name("cases")
LEAST_SHIFT = 0.12  # A smaller change in log-odds counts as none.


class InventedCase(NamedTuple):
    question: str
    before: float
    kind: str
    after: float
    headline: str

    @property
    def pair(self) -> Pair:
        return self.question, NewsItem(title=self.headline)

    @property
    def verdict(self) -> Verdict:
        """News of another kind can settle a question too, as when a rival wins."""
        shift = log_odds(self.after) - log_odds(self.before)
        if self.kind == "yes" or (self.after >= 0.97 and shift > 1.5):
            return Verdict.YES
        if self.kind == "no" or (self.after <= 0.01 and shift < -1.5):
            return Verdict.NO
        return Verdict(Verdict.NOTHING + int(np.sign(shift)) * (abs(shift) >= LEAST_SHIFT))


def read_cases(file: Path) -> list[InventedCase]:
    cases, asked = [], None
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            kind, price, text = (field.strip() for field in line.strip().split("\t"))
            is_right = 0 <= float(price) <= 1 and text and (asked or kind == "Q")
        except ValueError:
            is_right = False
        if not is_right:
            raise SwmError(
                "Give a kind, a price from 0 to 1 and a text, with tabs between them. A question "
                "has the kind Q, and comes before its headlines.",
                file=file,
                line=number,
            )
        if kind == "Q":
            asked = text, float(price)
        elif asked:
            cases.append(InventedCase(*asked, kind, float(price), text))
    if not cases:
        raise SwmError("There is no case here. Give a question and its headlines.", file=file)
    return cases


def training_cases() -> list[InventedCase]:
    return [case for file in sorted(FOLDER.glob("*.tsv")) for case in read_cases(file)]


def some_of(cases: Sequence[InventedCase], count: int) -> list[InventedCase]:
    """Takes about `count` cases from all over. A question's stay together, as they read faster."""
    questions = list(dict.fromkeys(case.question for case in cases))
    places = np.linspace(0, len(questions) - 1, len(questions) * count // len(cases))
    chosen = {questions[round(place)] for place in places}
    return [case for case in cases if case.question in chosen]
