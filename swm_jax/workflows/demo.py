"""The whole method, start to finish: train, calibrate, forecast, score, and ask what if."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swm_jax.analyst.social_world_model import SocialWorldModel
from swm_jax.analyst.what_ifs import WhatIf
from swm_jax.corpus.invented_world import (
    SPLITS,
    invent_ordinary_days,
    invent_world,
    what_if_headlines,
)
from swm_jax.corpus.records import read_transitions, unique_transitions, write_transitions
from swm_jax.corpus.splits import (
    ORDINARY_FOLDER,
    Files,
    find_splits,
    ordinary_days,
    splits_in_time,
)
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.inference.predictions import ROWS
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.types import Transition
from swm_jax.models.calibration.calibration import CALIBRATION, MIN_CASES
from swm_jax.models.loading import PairFolder
from swm_jax.support.files import OutputKind, check_output, check_unused
from swm_jax.training.config_files import load_config
from swm_jax.training.loop import train
from swm_jax.workflows.calibrate import calibrate

log = logging.getLogger(__name__)

CONFIGS = {"world_model": "wm_small", "attributor": "attributor_small"}
SHUFFLED, ROWS_OF_SHUFFLED = "shuffled/test.jsonl", "shuffled/predictions.jsonl"
ROWS_OF_TEST, ROWS_OF_FORECAST = "predictions.jsonl", "predictions-last-price.jsonl"

# The invented world is easy, and its past prices say nothing, so prompts show few.
INVENTED_SETTINGS = {
    "prompt.window": 4,
    "max_steps": 100,
    "optimizer.learning_rate": 5e-4,
    "packing.row_lengths": (384, 768),
}

_RECORDS = OutputKind("the demo's records", lambda path: any(read_transitions(path)))


@dataclass(frozen=True)
class DemoResult:
    scores: dict[str, Any]
    variants: dict[str, dict[str, Any]]  # The scores with the news shuffled, and as a forecast.
    what_if: WhatIf


def run_demo(
    out: Path, data: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> DemoResult:
    """`data` holds train.jsonl, test.jsonl and maybe valid.jsonl. Without it, data is invented."""
    invented, folder = data is None, PairFolder(out)
    world = {} if data else _invented_files()
    _check_own(folder, world)
    files = splits_in_time(find_splits(data)) if data else _write_invented(world, out / "data")
    train_files, valid_files, test_files = files.values()
    test = [transition for file in test_files for _, transition in unique_transitions(file)]

    settings: dict[str, Any] = {
        "data.train": [*map(str, train_files)],
        "data.valid": [*map(str, valid_files)],
    }
    settings |= (INVENTED_SETTINGS if invented else {}) | dict(overrides or {})
    configs = {kind: load_config(name, settings) for kind, name in CONFIGS.items()}
    models = []
    for kind, config in configs.items():
        log.info("Training the %s.", kind.replace("_", " "))
        models.append(train(config, out / kind, keep_unlearned=True))
    world_model, attributor = models

    targets = sum(t.delta is not None for file in valid_files for t in read_transitions(file))
    if targets >= MIN_CASES:
        log.info("Calibrating on the validation records.")
        drift_from = [] if all(map(ordinary_days, valid_files)) else train_files
        calibrate(valid_files, folder.calibration, world_model, attributor, drift_from=drift_from)

    def score(records: Path, predictions: Path, policy: NewsPolicy) -> dict[str, Any]:
        log.info("Forecasting %s.", records)
        forecast_file(records, predictions, world_model, attributor, policy)
        return evaluate(predictions)

    write_transitions(folder.markets, test)
    write_transitions(out / SHUFFLED, shuffle_news(test))
    tested = folder.markets if test_files[1:] else test_files[0]
    scores = score(tested, out / ROWS_OF_TEST, NewsPolicy())
    variants = {"with news shuffled": score(out / SHUFFLED, out / ROWS_OF_SHUFFLED, NewsPolicy())}
    if scores["task"] == "nowcast":
        early = score(tested, out / ROWS_OF_FORECAST, NewsPolicy("last-price"))
        variants["as a forecast, at the last price"] = early

    example = next((transition for transition in test if transition.news), test[0])
    headlines = what_if_headlines(example.question) if invented else _own_headlines(example)
    swm = SocialWorldModel.load(world_model, attributor)
    swm.quiet = True
    what_if = swm.simulate(example.query.state, headlines if invented or not swm.invented else [])
    return DemoResult(scores, variants, what_if)


def _check_own(folder: PairFolder, world: Mapping[str, list[Transition]]) -> None:
    """Refuses to replace files that are not the demo's, before anything is written.

    A folder counts as the demo's own once the demo has begun to train in it.
    """
    out, rows = folder.path, (ROWS_OF_TEST, ROWS_OF_FORECAST, ROWS_OF_SHUFFLED)
    kinds = {folder.calibration: CALIBRATION, folder.markets: _RECORDS, out / SHUFFLED: _RECORDS}
    kinds |= {out / name: ROWS for name in rows}
    if not (folder.world_model.parent / "run.json").exists():
        check_unused(out, [str(path.relative_to(out)) for path in kinds], "swm demo")
    for name, own in world.items():
        kinds[out / "data" / f"{name}.jsonl"] = _exactly(own)
    for path, kind in kinds.items():
        check_output(path, kind)


def _exactly(own: list[Transition]) -> OutputKind:
    return OutputKind("the demo's invented records", lambda path: [*read_transitions(path)] == own)


def _invented_files() -> dict[str, list[Transition]]:
    return invent_world() | {f"{ORDINARY_FOLDER}/valid": invent_ordinary_days()}


def _write_invented(world: Mapping[str, list[Transition]], data: Path) -> Files:
    log.info("Inventing markets, prices and news in %s. None of it is real.", data)
    for name, transitions in world.items():
        write_transitions(data / f"{name}.jsonl", transitions)
    return {split: [data / f"{split}.jsonl"] for split in SPLITS}


def _own_headlines(transition: Transition) -> list[str]:
    return [item.article for item in transition.news if item.article][-3:]
