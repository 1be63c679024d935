"""Scores a finished run of wm_reader beside its step 0, and with the news shuffled.

python benchmarks/score_reader_start.py WORKDIR TEST

It takes the attributed transitions of the labelled file TEST, and weighs their news by the
posterior. The rows are written to WORKDIR/scored, where `swm report` can compare them. What the
backbone has read is cached there too, so a stopped run continues.
"""

from collections.abc import Sequence
from pathlib import Path

import typer

from swm_jax import NewsPolicy, SocialWorldModel, Transition, evaluate, export, read_transitions
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.inference.forecast_file import predict
from swm_jax.inference.predictions import POSTERIOR_METHOD
from swm_jax.interfaces.cli.runner import run
from swm_jax.interfaces.cli.score_tables import print_scores
from swm_jax.support.cache import OUTPUTS_NAME, AnswerCache

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(workdir: Path, test: Path) -> None:
    out = workdir / "scored"
    export(workdir, out / "step-0", step=0)
    cache = AnswerCache(out / OUTPUTS_NAME)
    days = [day for day in read_transitions(test) if any(day.scores or ())]
    for model, prefix in ((workdir / "model", "trained"), (out / "step-0", "step-0")):
        swm = SocialWorldModel.load(model, cache=cache)
        origin = swm.origin(POSTERIOR_METHOD, "target", test)
        for name, some in ((prefix, days), (f"{prefix}-shuffled", shuffled_with_scores(days))):
            rows = [row.model_dump_json() for *_, row in predict(swm, some, origin, NewsPolicy())]
            (out / f"{name}.jsonl").write_text("\n".join(rows) + "\n", encoding="utf-8")
            print_scores(evaluate(out / f"{name}.jsonl"))


def shuffled_with_scores(days: Sequence[Transition]) -> list[Transition]:
    """Gives each day another event's news. The scores go along, since the posterior needs them."""

    def texts(day: Transition) -> tuple[str, ...]:
        return tuple(item.article for item in day.news)

    scores = {texts(day): day.attributions for day in days}
    return [x.model_copy(update={"attributions": scores[texts(x)]}) for x in shuffle_news(days)]


if __name__ == "__main__":
    run(app)
