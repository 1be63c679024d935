"""The limits of what models know: questions to refuse, and caveats for a result's `notes`."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from swm_jax.corpus import invented_world
from swm_jax.corpus.horizons import MAX_HORIZON, SLACK, is_daily, spacing
from swm_jax.method.mixture import Outlook
from swm_jax.method.protocols import About
from swm_jax.method.types import Query, State
from swm_jax.models.calibration.calibration import Calibration
from swm_jax.models.dynamics.fitted import FittedDynamics
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import sha256
from swm_jax.support.hub import local_file
from swm_jax.support.times import DAY, day_of

INVENTED = "A model learned from invented records, so this says nothing about real markets."
FIRST_DAY = "The models read only the first day's news. Beyond it, the range is from prices alone."
FAR_AHEAD = f"Ranges beyond {MAX_HORIZON} days are extrapolated, and have not been tested."
DUE = (
    "A range marked as due is for a day by which its market is due to resolve, at 0 or 1. The "
    "range does not allow for that, because scheduled ends are often wrong."
)
UNLEARNED = (
    "On validation, a model did worse than before it was trained, or than a rule that reads no "
    "news, so do not rely on it."
)
LATER_CALIBRATION = "The calibration is left out, as it was fitted on later prices."
LATER_RANGES = "The ranges are the default ones, as yours were fitted on later prices."
OTHER_READER = (
    "The calibration was fitted for other models, such as an earlier zero-shot, so only its ranges "
    "are used. Run `swm calibrate` again to renew the rest."
)
WITHHELD = (
    "The calibration learned only from days with large moves, so it is withheld on an ordinary day "
    "like this, and the range comes from prices alone. Calibrating on ordinary days mends that."
)


def of_models(abouts: Iterable[About]) -> list[str]:
    return [
        note
        for about in abouts
        for note in [INVENTED] * about.invented + [UNLEARNED] * about.unlearned + [*about.notes]
    ]


def of_what_ifs(calibration: Calibration | None) -> list[str]:
    if calibration is None or calibration.mean.shrink:
        return []
    return [
        "The calibration found that the news does not improve a forecast, so every effect is 0. "
        "Leave it out to see the models' own effects."
    ]


def of_outlook(outlook: Outlook | None, days: int) -> list[str]:
    return [FAR_AHEAD] * (days > MAX_HORIZON) + [DUE] * bool(outlook.due) if outlook else []


def of_seen(count: int, horizon: date) -> list[str]:
    return [
        f"Forecasts of prices that the models may have seen: {count}. The models may know of "
        f"anything up to {horizon}, so only later days are a fair test."
    ] * bool(count)


def check_invented_market(question: str) -> None:
    """A model of the invented world would answer any other question, confidently and at random."""
    if not invented_world.what_if_headlines(question):
        raise SwmError(
            "This model learned from invented records, and knows only their markets, such as "
            "'Will the Ashholt bridge open this year?'. For any other, use --models zero-shot.",
            field="question",
        )


def of_strange_headlines(query: Query) -> list[str]:
    question = query.state.question
    if all(invented_world.is_own_headline(question, item.article) for item in query.news):
        return []
    return [
        "A headline is not from the invented world, so its effect means nothing. Try "
        f"{invented_world.what_if_headlines(question)[0]!r}, or use --models zero-shot."
    ]


def fitted_until(abouts: Iterable[About], records: Location | None) -> date | None:
    """Returns the day of the latest target that any of the models was fitted on.

    A model is left out if these are its validation records, since those only chose its best step.
    """
    fitted = [about for about in abouts if about.fitted_until]
    digest = sha256(local_file(records)) if fitted and records else None
    days = [a.fitted_until for a in fitted if digest not in a.data_sha256.get("data.valid", ())]
    return max(filter(None, days), default=None)


def check_step(query: Query, name: str, longest: float, shortest: float = 0) -> None:
    """Refuses a target, or a history, whose spacing in days is not one that `name` knows."""
    steps = {"history": spacing(query.state), "target.t": (query.t - query.state.last.t) / DAY}
    for field, days in steps.items():
        # A target may be several days ahead of prices that are daily.
        least = min(shortest, 1) if field == "history" else shortest
        if days and not least / SLACK <= days <= longest * SLACK:
            what = "The prices are {} apart" if field == "history" else "The target is {} ahead"
            remedy = "Give prices at that spacing, and ask for the next one."
            if days > MAX_HORIZON and is_daily(query.state):
                remedy = f"From daily prices, ask for at most {MAX_HORIZON} days ahead."
            raise SwmError(
                f"{what.format(_length(days))}, but {name} knows steps of {_length(longest)}. "
                + remedy,
                field=field,
            )


def within_reach(query: Query, longest: float) -> Query:
    """Asks about only the next day if the target is too far ahead, since the dynamics go on."""
    days = (query.t - query.state.last.t) / DAY
    if SLACK * max(longest, 1) < days < MAX_HORIZON + 0.5 and is_daily(query.state):
        return replace(query, t=query.state.last.t + DAY)
    return query


def of_dynamics(dynamics: object, state: State) -> list[str]:
    if isinstance(dynamics, FittedDynamics) and day_of(state.last.t) < dynamics.last_day:
        return [f"The ranges were fitted on prices up to {dynamics.last_day}, which is hindsight."]
    return []


def _length(days: float) -> str:
    count, unit = (days, "day") if days > 0.95 else (24 * days, "hour")
    return f"{round(count, 1):g} {unit}{'s' * (round(count, 1) != 1)}"
