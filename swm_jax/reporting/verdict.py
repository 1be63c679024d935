"""The report's first sentences: which method won, and how surely."""

from collections.abc import Iterator

from swm_jax.evaluation.comparison import PERSISTENCE, Comparison
from swm_jax.evaluation.marks import LEGEND, marks
from swm_jax.method.intervals import Estimate
from swm_jax.reporting.tables import Scores, shown


def verdicts(name: str, part: Comparison, is_one_of_several: bool) -> Iterator[str]:
    """Says which method won, and how the best readers, with hindsight and without, compare."""
    yield _winner(f"On {name}, " if is_one_of_several else "Here ", part)
    attributed = part.subsets()["attributed"]
    readers = [each for each in part.pooled if part.rows(each)["null_weight"].notna().any()]
    for hindsight in (False, True) if attributed else ():
        found = {x: attributed.scores(x) for x in readers if part.uses_posterior(x) == hindsight}
        if found := {each: scores for each, scores in found.items() if scores["mase"] is not None}:
            best = min(found, key=lambda each: found[each]["mase"])
            yield (
                f"On the attributed transitions{f' of {name}' * is_one_of_several}, {shown(best)} "
                f"has a MASE of {found[best]['mase']:.3f}. {against_control(found[best])}"
            )


def against_control(scores: Scores) -> str:
    """Says whether scores that hindsight favours are any evidence of reading."""
    control = scores["text_blind"]
    if control["mase"] is None:
        return "No price moved, so the text-blind control tells nothing."
    gap = Estimate.of(control["difference"], "mase")
    rule = f"the text-blind control's {control['mase']:.3f} (a difference of {gap.text('+z.3f')})"
    if control["clear_gain"]:
        return f"That is clearly better than {rule}, so hindsight alone does not explain it."
    if gap.upper is None:
        finding = f"There are too few events to tell that from {rule}"
    elif gap.upper < -1e-9:
        finding = f"That beats {rule}, but does not clearly beat no change"
    else:
        finding = f"That does not clearly beat {rule}"
    return f"{finding}, so it is no evidence of reading."


def _winner(start: str, part: Comparison) -> str:
    """A method that uses hindsight cannot win, unless no other method is compared."""
    signs = {each: marks(part.rows(each), part.memory[each]) for each in part.pooled}
    fair = [each for each in part.pooled if "*" not in signs[each]] or part.pooled
    scores = {each: part.scores(each) for each in fair}
    errors = {each: Estimate.of(scores[each], "mase") for each in fair}
    if any(error.value is None for error in errors.values()):
        return f"{start}no price moved, so no method can win."
    hindsight = "; ".join(shown(each) for each in part.pooled if each not in fair)
    end = f" This leaves out the methods that use hindsight: {hindsight}." * bool(hindsight)
    best, *others = sorted(fair, key=lambda each: errors[each].value or 0)
    if best == PERSISTENCE or (errors[best].value or 0) >= 1:
        return f"{start}no method did better than predicting no change.{end}"
    text = f"{start}{shown(best)} has the lowest error, "
    if errors[best].lower is None:
        text += "but on too few events to be sure of it"
    else:
        text += f"with a MASE of {errors[best].text()}. "
        if "text_blind" in scores[best]:  # With hindsight, no change is too easy a mark.
            text, link = text + against_control(scores[best]).removesuffix("."), ". It is"
        else:
            finding = errors[best].against(1, "better than", "worse than")
            text, link = f"{text}That is {finding} predicting no change", ", and"
        for second in [each for each in others if each != PERSISTENCE][:1]:
            gap = Estimate.of(part.scores(best, second), "mase")
            text += (
                f"{link} {gap.against(0, 'better than', 'worse than')} the next, {shown(second)}"
            )
    caveats = "".join(f" {shown(best)} is marked {mark}: {LEGEND[mark]}." for mark in signs[best])
    return f"{text}.{caveats}{end}"
