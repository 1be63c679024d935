"""A forecast beside its control for memory: the same model, shown none of the news."""

from typing import Any

from swm_jax.evaluation.rows import Rows, bootstrap_of, scoring_frame
from swm_jax.inference.predictions import POSTERIOR_METHOD
from swm_jax.method.intervals import Estimate, as_json

TITLES = {"with_news": "With the news", "without_news": "Shown no news", "difference": "Difference"}


def memory_scores(rows: Rows) -> dict[str, Any] | None:
    """Scores the rows that have a control, or returns None if there are none."""
    kept = scoring_frame(rows).dropna(subset=["no_news_delta", "pred_delta", "true_delta"])
    if (kept := kept[~kept["unreadable"]]).empty:
        return None
    read, recalled = kept["pred_delta"].to_numpy(), kept["no_news_delta"].to_numpy()
    bootstrap = bootstrap_of(kept)
    estimates = bootstrap.estimates(read), bootstrap.estimates(recalled)
    scores = dict(zip(TITLES, (*estimates, bootstrap.estimates(read, recalled)), strict=True))
    hindsight = bool((kept["method"] == POSTERIOR_METHOD).any())
    explained, verdict = _verdict(hindsight, *(each["mase"] for each in scores.values()))
    return {
        "n": len(kept),
        **{name: as_json(each) for name, each in scores.items()},
        "explained_without_reading": explained,
        "verdict": verdict,
    }


def _verdict(
    hindsight: bool, read: Estimate, recalled: Estimate, difference: Estimate
) -> tuple[bool, str]:
    """Returns whether memory explains the score, and the sentences that say why."""
    if read.value is None or recalled.value is None:
        return False, "No price moved on these days, so the control for memory tells nothing."
    figures = "MASE is {:.3f} with the news and {:.3f} shown none, a difference of {}."
    figures = figures.format(read.value, recalled.value, difference.text("+z.3f"))
    if _below(difference, 0):
        finding = "Reading the news helps."
        if hindsight:
            finding = "The news helps, but the posterior alone may do that. See text-blind."
        if _below(recalled, 1):
            finding += " But the model also beats no change without it, so it may remember."
    elif _below(recalled, 1) or (_below(read, 1) and recalled.value < 1):
        return True, (
            "The score is explained without reading: the model does about as well, or better, "
            f"when it is shown no news, so it may remember these days. {figures}"
        )
    else:
        finding = "Reading the news makes no clear gain, and there is no sign of memory."
    return False, f"{finding} {figures}"


def _below(estimate: Estimate, limit: float) -> bool:
    """Whether the whole interval is below the limit. Without an interval, the value decides."""
    highest = estimate.value if estimate.upper is None else estimate.upper
    return highest is not None and highest < limit - 1e-9
