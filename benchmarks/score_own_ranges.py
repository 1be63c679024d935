"""Scores the 90% ranges of a model with its own distribution, such as examples/scaled_head.py's.

python benchmarks/score_own_ranges.py WORLD_MODEL ATTRIBUTOR TEST

Its peers have the same weights. One has the default ranges around the same effects, and the other
has what the head gives for outputs of 0, which reads nothing.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import typer

from swm_jax import SocialWorldModel
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.metrics import interval_score
from swm_jax.support.cache import AnswerCache
from zero_shot.days import labelled_days

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(world_model: Path, attributor: Path, test: Path) -> None:
    swm = SocialWorldModel.load(world_model, attributor, cache=AnswerCache(None))
    own: Any = swm.world_model
    days = labelled_days([test])

    def untrained(queries: Any, levels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        prices = (np.full(len(query.news), query.state.last.p) for query in queries)
        outputs = (0 * each for each in own.outputs(queries))
        quantiles = own.folder.head().quantiles
        return [(0 * p, quantiles(x, p, levels)) for x, p in zip(outputs, prices, strict=True)]

    models: dict[str, Any] = {
        "own": own,
        "default": SimpleNamespace(effects=own.effects),
        "untrained": SimpleNamespace(distributions=untrained),
    }
    true, ones, scores = np.array([day.price for day in days]), np.ones(len(days)), {}
    bootstrap = Bootstrap(ones, [day.event for day in days])
    for name, model in models.items():
        forecasts = SocialWorldModel(model, swm.attributor).forecast_many(x.query for x in days)
        lower, upper = forecasts.to_frame()[["lower", "upper"]].to_numpy().T
        scores[name] = interval_score(lower, upper, true, 0.9)
        held = (lower <= true) & (true <= upper)
        figures = held, scores[name], scores[name] - scores["own"]
        texts = (bootstrap.ratio(each, ones).text() for each in figures)
        print("{}: coverage {}, interval score {}, above its own by {}".format(name, *texts))


if __name__ == "__main__":
    run(app)
