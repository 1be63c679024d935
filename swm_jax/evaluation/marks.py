"""What a reader must know about a score, as a mark beside it and a sentence."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from swm_jax.evaluation.rows import Rows, scoring_frame
from swm_jax.inference.predictions import POSTERIOR_METHOD

LEGEND = {
    "*": "Uses scores from a teacher that saw the move, so it is hindsight",
    "~": "A nowcast, which reads news up to the target's time",
    "!": "Includes days that it was fitted on",
    "†": "Its model is younger than some targets, and may have seen them",
    "‡": "Its model's date is unknown, so it may have seen the targets",
    "§": "Unreadable answers, scored as no change",
    "#": "Its records, or those that it learned from, are invented",
    "°": "Its score is explained without reading the news",
    "?": "On validation, a model did worse than before it was trained, or than its baseline",
}


def marks(rows: pd.DataFrame, memory: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the marks that apply, each with any count of rows to add to its sentence.

    `memory` is what `memory_scores` returned for the same rows.
    """
    undated = rows["model_date"] == "unknown"
    counts = {
        "*": (rows["method"] == POSTERIOR_METHOD).sum(),
        "~": (rows["named_task"] == "nowcast").sum(),
        "!": rows["is_fitted"].sum(),
        "†": ((rows["first_day"] <= rows["model_date"]) & ~undated).sum(),
        "‡": undated.sum(),
        "§": rows["unreadable"].sum(),
        "#": rows["invented"].sum(),
        "°": len(rows) if memory and memory["explained_without_reading"] else 0,
        "?": rows["unlearned"].sum(),
    }
    return {
        mark: f", {count:,} of {len(rows):,}" if count < len(rows) or mark in "!†§" else ""
        for mark, count in counts.items()
        if count
    }


def task_of(rows: Rows) -> str:
    """Returns "nowcast" if any row is one, "forecast" if all rows are, and otherwise "unknown"."""
    tasks = set(scoring_frame(rows)["named_task"])
    return "nowcast" if "nowcast" in tasks else "forecast" if tasks == {"forecast"} else "unknown"
