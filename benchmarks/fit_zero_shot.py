"""Fits the head and the constants that `zero-shot` ships with. This takes two cores half an hour.

python benchmarks/fit_zero_shot.py [DATA]

The head and the typed sizes are fitted on the cases in swm_jax/models/zero_shot/cases. With DATA, a
folder with the labelled files train.jsonl and valid.jsonl, the sizes and weights of real news are
fitted too. Readings are cached, so the same command continues after an interruption.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from scipy import optimize, special

from swm_jax.interfaces.cli.runner import run
from swm_jax.method.posterior import posterior
from swm_jax.models.settings import ModelSettings
from swm_jax.models.zero_shot import classifier, constants, screen
from swm_jax.models.zero_shot.cases import InventedCase, training_cases
from swm_jax.models.zero_shot.model import ZeroShot, for_a_second_look
from swm_jax.models.zero_shot.verdicts import Sizes, Verdict
from swm_jax.support.files import sha256, write_json
from swm_jax.support.times import day_of
from zero_shot.days import Caused, Day, caused_days, fitted_files, labelled_days

# This share of all days from May to October 2025 had a large move. Labelled records favour those.
LARGE_SHARE = 0.027

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def fit(data: Annotated[Path | None, typer.Argument()] = None) -> None:
    model, cases = ZeroShot.load(None, ModelSettings().open_cache()), training_cases()
    days = labelled_days(fitted_files(data)) if data else []
    states = model.reader.read([case.pair for case in cases])
    classifier.Classifier.fit(states, cases).save(classifier.FILE)
    fitted: dict[str, Any] = {"typed": typed_sizes(cases)}
    if data:
        fitted |= {"real": real_sizes(caused_days(days), model), **real_weights(days, model)}
        fitted["last_day"] = day_of(days[-1].query.t)
        fitted["data_sha256"] = list(map(sha256, fitted_files(data)))
    write_json(constants.FILE, model.constants.model_copy(update=fitted).model_dump(mode="json"))
    print(f"Fitted on {len(cases):,} cases and {len(days):,} real days: {constants.FILE.parent}")


def typed_sizes(cases: Sequence[InventedCase]) -> Sizes:
    """Fits the step on the cases that move a price. Those that settle it go all of the way."""
    moving = [case for case in cases if case.verdict in (Verdict.LOWER, Verdict.RAISE)]
    before, after = np.array([(case.before, case.after) for case in moving]).T
    sure = np.eye(len(Verdict))[[case.verdict for case in moving]]

    def prices(x: Sequence[float]) -> np.ndarray:
        return before + Sizes(x[0], x[1], 1).effect(sure, before)

    step, room = _best(lambda x: abs(prices(x) - after), 1, 0)
    return Sizes(step, room, 1)


def real_sizes(days: Caused, model: ZeroShot) -> Sizes:
    """Fits the sizes by absolute error."""
    chances = np.concatenate(model.verdicts(days.queries))
    change = days.after - days.before

    def errors(x: Sequence[float]) -> np.ndarray:
        return abs(Sizes(*x).effect(chances, days.before) - change)

    return Sizes(*_best(errors, 0.4, 0.1, 0.2))


def real_weights(days: Sequence[Day], model: ZeroShot) -> dict[str, dict[str, float]]:
    """Fits the screen, and then the items that it has read. The others keep their log-odds."""
    embed = screen.load_embeddings()
    features = [screen.features(day.query, embed) for day in days]
    first = fit_softmax(days, features, [np.zeros(len(x)) for x in features])
    offsets = [x @ first for x in features]
    chosen = list(map(for_a_second_look, offsets))
    verdicts = model.verdicts([d.query.only(read) for d, read in zip(days, chosen, strict=True)])
    features = [np.zeros((len(logits), len(screen.SECOND_LOOK))) for logits in offsets]
    for x, logits, read, chances in zip(features, offsets, chosen, verdicts, strict=True):
        x[read], logits[read] = screen.second_look(logits[read], chances), 0
    second = fit_softmax(days, features, offsets)
    return {
        "screen": dict(zip(screen.FEATURES, first.tolist(), strict=True)),
        "second_look": dict(zip(screen.SECOND_LOOK, second.tolist(), strict=True)),
    }


def fit_softmax(
    days: Sequence[Day], features: Sequence[np.ndarray], offsets: Sequence[np.ndarray]
) -> np.ndarray:
    """Finds the coefficients that minimise the attributor's loss, KL(π‖q). Null's logit is 0.

    Nobody knows in advance which days will move, so each kind counts as often as it really occurs.
    """
    share = np.mean([day.is_large for day in days])
    counts = {True: LARGE_SHARE / share, False: (1 - LARGE_SHARE) / (1 - share)}
    posteriors = [counts[day.is_large] * posterior(day.scores.tolist()) for day in days]

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros_like(coefficients)
        for pi, x, offset in zip(posteriors, features, offsets, strict=True):
            log_q = special.log_softmax(np.append(x @ coefficients + offset, 0))
            total -= pi @ log_q
            gradient += (pi.sum() * np.exp(log_q) - pi)[:-1] @ x
        return total, gradient

    return optimize.minimize(loss, np.zeros(features[0].shape[1]), jac=True).x.round(3)


def _best(errors: Callable[[Any], np.ndarray], *start: float) -> list[float]:
    found = optimize.minimize(lambda x: errors(x).sum(), start, method="Nelder-Mead")
    return found.x.round(3).tolist()


if __name__ == "__main__":
    run(app)
