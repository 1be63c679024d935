"""Times a brief and a headline with zero-shot, as the number of markets grows tenfold.

python benchmarks/benchmark_markets.py corpus.db --day 2026-01-22

The brief is of markets that were undecided, as those near 0 or 1 seldom move and so cost little.
The larger corpus has ten copies of each market. Each copy's question is worded apart, so that no
cache can answer for it. The times are those of the work, with the models loaded.
"""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from swm_jax import ModelSettings, SocialWorldModel, brief
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import open_corpus
from swm_jax.interfaces.cli.options import day_option
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.sampling import draw
from swm_jax.models.dynamics.features import is_central
from swm_jax.models.zero_shot import screen
from swm_jax.support.tables import Table
from swm_jax.support.times import HOUR, midnight

COPIES, WATCHED = 10, 30

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def benchmark(
    corpus: Path,
    day: Annotated[date, day_option("The day of the last prices.")],
    news: str = "Powell resigns",
) -> None:
    rows = []
    with TemporaryDirectory() as scratch:
        with open_corpus(corpus) as opened:
            then = Snapshot.on(opened, day)
            live = [x for x in then.markets if (s := then.state(x)) and is_central(s.last.p)]
        ids = sorted(live, key=draw)[:WATCHED]
        larger = _copied(corpus, Path(scratch, "larger.db"))
        for copies, file in ((1, corpus), (COPIES, larger)):
            screen.load_embeddings.cache_clear()
            swm = SocialWorldModel.load(settings=ModelSettings(cache=Path(scratch, f"{copies}.db")))
            swm.quiet = True
            swm.warm_up()
            listed = [f"{each}{'x' * copy}" for each in ids for copy in range(copies)]
            (watchlist := Path(scratch, "list")).write_text("\n".join(listed))
            morning = partial(brief, file, watchlist, swm, now=midnight(day) + 7 * HOUR)
            works: dict[str, Callable[[], object]] = {
                f"A brief of {len(listed)} markets": morning,
                f"That brief of {len(listed)} again": morning,
                f"A headline over {copies} × the corpus": partial(
                    swm.simulate_corpus, file, news, day=day
                ),
            }
            rows += [{"Work": name} | _timed(work, swm) for name, work in works.items()]
    print(Table("", rows, formats={"Seconds": ".1f"}).to_markdown())


def _timed(work: Callable[[], object], swm: Any) -> dict[str, float]:
    backbone, read = swm.world_model.reader.backbone, list[Any]()

    def counted(prompts: list[Any]) -> Any:
        read.extend(prompts)
        return type(backbone).states(backbone, prompts)

    backbone.states, began = counted, time.perf_counter()
    work()
    return {"Seconds": time.perf_counter() - began, "Headlines read": len(read)}


def _copied(corpus: Path, out: Path) -> Path:
    with open_corpus(shutil.copy(corpus, out)) as opened, opened.transaction():
        for market in opened.markets():
            prices = dict(opened.prices(market.market_id))
            for copy in range(1, COPIES):
                names = {
                    key: getattr(market, key) + "x" * copy for key in ("market_id", "event_id")
                }
                opened.add_market(replace(market, question=f"{market.question} ({copy})", **names))
                opened.add_prices(names["market_id"], prices)
    return out


if __name__ == "__main__":
    run(app)
