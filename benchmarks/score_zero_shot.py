"""Scores `zero-shot` on invented what-ifs and on real days. Readings are cached.

python benchmarks/score_zero_shot.py [--cases FILE]... [--data DATA [--test]] [--ordinary RECORDS]

Each FILE is in the format of the training cases. DATA is as for fit_zero_shot.py. Its test.jsonl is
scored only with --test, so leave that out while you change the model.
"""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from scipy import special, stats

from swm_jax import NewsPolicy, SocialWorldModel, State, Transition, read_transitions
from swm_jax.evaluation.comparison import Method
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.evaluation.scores import method_scores
from swm_jax.inference.predictions import PRIOR_METHOD, prediction_row
from swm_jax.interfaces.cli.runner import run
from swm_jax.interfaces.cli.score_tables import print_scores
from swm_jax.method.candidates import Cutoff
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.metrics import interval_score
from swm_jax.method.quantiles import log_odds
from swm_jax.models.settings import ModelSettings
from swm_jax.models.zero_shot.cases import InventedCase, read_cases
from swm_jax.models.zero_shot.model import ZeroShot
from zero_shot.days import Caused, caused_days, fitted_files, labelled_days

ORDINARY_DAYS, LEVEL = 2000, 0.8

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(
    cases: list[Path] | None = None,
    data: Path | None = None,
    test: bool = False,
    ordinary: Path | None = None,
) -> None:
    what_ifs = {file.name: read_cases(file) for file in cases or ()}
    model = ZeroShot.load(None, ModelSettings().open_cache())
    swm = SocialWorldModel(model, model)
    swm.quiet = True
    for name, some in what_ifs.items():
        model.reader.read([case.pair for case in some])  # This is faster than one by one.
        print_what_ifs(name, swm, some)
    if data:
        fitted = caused_days(labelled_days(fitted_files(data)))
        print_caused("Train and valid", swm, fitted, fitted)
    if data and test:
        print_caused("Test", swm, caused_days(labelled_days([data / "test.jsonl"])), fitted)
        days = list(read_transitions(data / "test.jsonl"))
        print_forecasts("The nowcast", swm, days, "target")
        print_forecasts("Shuffled news", swm, shuffle_news(days), "target")
        print_forecasts("News up to the last price", swm, days, "last-price")
    if ordinary:
        days = list(read_transitions(ordinary))
        sample = random.Random(0).sample(days, min(ORDINARY_DAYS, len(days)))
        print_forecasts("Ordinary days", swm, sample, "target")


def print_what_ifs(title: str, swm: SocialWorldModel, cases: Sequence[InventedCase]) -> None:
    answers = [swm.simulate(State.daily(x.question, [x.before]), x.headline)[0] for x in cases]
    kind = np.array([case.kind for case in cases])
    before, after = np.array([(case.before, case.after) for case in cases]).T
    ours, theirs = np.array([x.expected_price for x in answers]) - before, after - before
    moves, right = abs(theirs) > 0.02 - 1e-9, np.sign(ours) == np.sign(theirs)
    settles, is_quiet = np.isin(kind, ["yes", "no"]), np.isin(kind, ["decoy", "same", "off"])
    shares = {
        "right sign": right[moves],
        "for rivals": right[moves & (kind == "rival")],
        "for indirect causes": right[moves & (kind == "indirect")],
        "settling headlines that go over half of the way": (ours * theirs > theirs**2 / 2)[settles],
        "idle headlines that stay within 3 points": abs(ours[is_quiet]) <= 0.03,
    }
    error = Bootstrap(theirs, [x.question for x in cases]).ratio(abs(ours - theirs), abs(theirs))
    print(f"{title}: {len(cases)} cases, with {error.text()} of no change's error")
    for name, hits in shares.items():
        print(f"  {name}: {hits.sum()} of {len(hits)}", flush=True)


def print_caused(title: str, swm: SocialWorldModel, days: Caused, fitted: Caused) -> None:
    """The rule that reads no text is a + b × price, and its range has one width in log-odds."""
    change, usual = days.after - days.before, fitted.after - fitted.before
    line = np.polyfit(fitted.before, usual, 1)
    items = [
        swm.fits.with_dynamics(*x).news[0]
        for x in zip(days.queries, swm.suppose(days.queries), strict=True)
    ]
    effects = np.array([x.effect for x in items]), np.polyval(line, days.before)
    width = np.quantile(abs(log_odds(fitted.after) - log_odds(fitted.before)), LEVEL)
    ranges = (
        np.array([x.range for x in items]),
        special.expit(log_odds(days.before[:, None]) + np.array([-width, width])),
    )
    bootstrap, ones, rose = Bootstrap(change, days.events), np.ones(len(change)), change > 0
    print(f"{title}: {len(change)} days with a cause")
    for name, effect, ends in zip(("zero-shot", "no text"), effects, ranges, strict=True):
        auc = stats.mannwhitneyu(effect[rose], effect[~rose]).statistic / rose.sum() / sum(~rose)
        mase, (lower, upper) = bootstrap.ratio(abs(effect - change), abs(change)), ends.T
        held = bootstrap.ratio((lower <= days.after) & (days.after <= upper), ones)
        print(
            f"  {name}: AUC {auc:.3f}, MASE {mase.text()}, correlation "
            f"{np.corrcoef(effect, change)[0, 1]:.3f}, range held {held.text()}, interval score "
            f"{interval_score(lower, upper, days.after, LEVEL).mean():.3f}"
        )
    gain = bootstrap.ratio(abs(effects[1] - change) - abs(effects[0] - change), abs(change))
    print(f"  reading lowers MASE by {gain.text()}", flush=True)


def print_forecasts(
    title: str, swm: SocialWorldModel, days: Sequence[Transition], cutoff: Cutoff
) -> None:
    forecasts = swm.forecast_many((day.query for day in days), NewsPolicy(cutoff))
    origin = swm.origin(PRIOR_METHOD, cutoff, title)
    rows = [prediction_row(*pair, origin) for pair in zip(days, forecasts, strict=True)]
    null = np.array([row.null_weight for row in rows if row.news], float)
    print(f"{title}: null weight {null.mean():.3f}, median {np.median(null):.3f}, of {len(null)}")
    print_scores(method_scores(Method.of(title, rows)) | {"file": title})


if __name__ == "__main__":
    run(app)
