"""The report's first sentences: which method won, and how surely."""

from swm_jax.evaluation.comparison import PERSISTENCE, Comparison
from swm_jax.evaluation.intervals import Estimate
from swm_jax.evaluation.marks import LEGEND, marks
from swm_jax.reporting.tables import shown


def verdict(name: str, part: Comparison, is_one_of_several: bool) -> str:
    """A method that uses hindsight cannot win, unless no other method is compared."""
    signs = {each: marks(part.rows(each), part.memory[each]) for each in part.methods}
    fair = [each for each in part.methods if "*" not in signs[each]] or list(part.methods)
    errors = {each: Estimate.of(part.scores(each), "mase") for each in fair}
    start = f"On {name}, " if is_one_of_several else "Here "
    if any(error.value is None for error in errors.values()):
        return f"{start}no price moved, so no method can win."
    hindsight = "; ".join(shown(each) for each in part.methods if each not in fair)
    end = f" This leaves out the methods that use hindsight: {hindsight}." * bool(hindsight)
    best, *others = sorted(fair, key=lambda each: errors[each].value or 0)
    if best == PERSISTENCE or (errors[best].value or 0) >= 1:
        return f"{start}no method did better than predicting no change.{end}"
    text = f"{start}{shown(best)} has the lowest error, "
    if errors[best].lower is None:
        text += "but on too few events to be sure of it"
    else:
        text += (
            f"with a MASE of {errors[best].text()}. That is "
            f"{errors[best].against(1, 'better than', 'worse than')} predicting no change"
        )
        for second in [each for each in others if each != PERSISTENCE][:1]:
            gap = Estimate.of(part.scores(best, second), "mase")
            text += f", and {gap.against(0, 'better than', 'worse than')} the next, {shown(second)}"
    caveats = "".join(f" {shown(best)} is marked {mark}: {LEGEND[mark]}." for mark in signs[best])
    return f"{text}.{caveats}{end}"
