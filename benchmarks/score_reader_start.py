"""Scores a finished run of wm_reader or attributor_reader beside its step 0.

python benchmarks/score_reader_start.py WORKDIR TEST

A world model takes the attributed transitions of the labelled file TEST, with the posterior as the
weights, and again with the news shuffled. Its rows are written to WORKDIR/scored, where
`swm report` can compare them. What the backbone has read is cached, so a stopped run continues.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from swm_jax import NewsPolicy, SocialWorldModel, Transition, evaluate, export, read_transitions
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.inference.forecast_file import predict
from swm_jax.inference.predictions import POSTERIOR_METHOD
from swm_jax.inference.predictor import NoReader
from swm_jax.interfaces.cli.runner import run
from swm_jax.interfaces.cli.score_tables import print_scores
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.metrics import kl_divergence, recall_at
from swm_jax.method.posterior import posterior
from swm_jax.training.run_file import RunFile
from zero_shot.days import labelled_days

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(workdir: Path, test: Path) -> None:
    out = workdir / "scored"
    export(workdir, out / "step-0", step=0)
    models = {"step-0": out / "step-0", "trained": workdir / "model"}
    if RunFile.read(workdir).config.kind == "attributor":
        return score_attributors(models, test)
    days = [day for day in read_transitions(test) if any(day.scores or ())]
    for prefix, model in models.items():
        swm = SocialWorldModel.load(model)
        origin = swm.origin(POSTERIOR_METHOD, "target", test)
        for name, some in ((prefix, days), (f"{prefix}-shuffled", shuffled_with_scores(days))):
            rows = [row.model_dump_json() for *_, row in predict(swm, some, origin, NewsPolicy())]
            (out / f"{name}.jsonl").write_text("\n".join(rows) + "\n", encoding="utf-8")
            print_scores(evaluate(out / f"{name}.jsonl", against=out / "step-0.jsonl"))


def score_attributors(models: dict[str, Path], test: Path) -> None:
    """Labelled records favour large moves, so merely leaning towards news lowers the KL.

    The control does that to step 0, with the constant that suits the test itself best.
    """
    days = labelled_days([test])
    queries, truth = [day.query for day in days], [posterior(day.scores.tolist()) for day in days]
    weights = {}
    for name, model in models.items():
        attributor = SocialWorldModel.load(NoReader(), model).attributor
        assert attributor
        weights[name] = attributor.weights(queries)

    def kl(each: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([*map(kl_divergence, truth, each)])

    def leaning(shift: float) -> list[np.ndarray]:
        return [softmax(np.log(q) - shift * np.eye(len(q))[-1]) for q in weights["step-0"]]

    weights["step-0, leaning"] = leaning(minimize_scalar(lambda x: kl(leaning(x)).mean()).x)
    ones, trained = np.ones(len(days)), kl(weights["trained"])
    bootstrap = Bootstrap(ones, [day.event for day in days])
    for name, each in weights.items():
        hits = [
            recall_at(3, d.scores, q[:-1])
            for d, q in zip(days, each, strict=True)
            if d.scores.any()
        ]
        mean, gain = (bootstrap.ratio(x, ones).text() for x in (kl(each), kl(each) - trained))
        print(f"{name}: KL {mean}, above the trained by {gain}, Recall@3 {np.mean(hits):.3f}")


def shuffled_with_scores(days: Sequence[Transition]) -> list[Transition]:
    """Gives each day another event's news. The scores go along, since the posterior needs them."""

    def texts(day: Transition) -> tuple[str, ...]:
        return tuple(item.article for item in day.news)

    scores = {texts(day): day.attributions for day in days}
    return [x.model_copy(update={"attributions": scores[texts(x)]}) for x in shuffle_news(days)]


if __name__ == "__main__":
    run(app)
