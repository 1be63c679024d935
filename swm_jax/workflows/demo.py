"""The whole method, start to finish: train, calibrate, forecast, score, and ask what if."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swm_jax.calibration.fitting import MIN_CASES
from swm_jax.evaluation.controls import shuffle_news
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.inference.social_world_model import SocialWorldModel
from swm_jax.method.simulations import Simulation
from swm_jax.models.demo_folder import DemoFolder
from swm_jax.records.invented_world import invent_world, what_if_headlines
from swm_jax.records.split_files import find_splits
from swm_jax.records.transitions import read_transitions, unique_transitions, write_transitions
from swm_jax.records.types import State, Transition
from swm_jax.training.config_files import load_config
from swm_jax.training.loop import train
from swm_jax.workflows.calibrate import calibrate

log = logging.getLogger(__name__)

CONFIGS = {"world_model": "wm_small", "attributor": "attributor_small"}

# The invented world is easy, and its past prices say nothing, so prompts show few.
INVENTED_SETTINGS = {
    "prompt.window": 4,
    "max_steps": 100,
    "checkpoint_every": 20,
    "optimizer.learning_rate": 5e-4,
    "packing.row_lengths": (384, 768),
}


@dataclass(frozen=True)
class DemoResult:
    scores: dict[str, Any]
    shuffled_scores: dict[str, Any]  # With the news shuffled between transitions.
    state: State
    simulations: list[Simulation]


def run_demo(
    out: Path, data: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> DemoResult:
    """`data` holds train.jsonl, test.jsonl and maybe valid.jsonl. Without it, data is invented."""
    invented, folder = data is None, DemoFolder(out)
    if data is None:
        data = out / "data"
        log.info("Inventing markets, prices and news in %s. None of it is real.", data)
        for split, transitions in invent_world().items():
            write_transitions(data / f"{split}.jsonl", transitions)
    train_files, valid_files, test_files = find_splits(data).values()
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
        models.append(train(config, out / kind))
    world_model, attributor = models

    if (
        sum(t.delta is not None for file in valid_files for t in read_transitions(file))
        >= MIN_CASES
    ):
        log.info("Calibrating on the validation records.")
        calibrate(valid_files, folder.calibration, world_model, attributor, drift_from=train_files)

    def score(records: Path, predictions: Path) -> dict[str, Any]:
        log.info("Forecasting %s.", records)
        forecast_file(records, predictions, world_model, attributor)
        return evaluate(predictions)

    write_transitions(folder.markets, test)
    write_transitions(out / "shuffled" / "test.jsonl", shuffle_news(test))
    scores = score(folder.markets if test_files[1:] else test_files[0], out / "predictions.jsonl")
    shuffled = score(out / "shuffled" / "test.jsonl", out / "shuffled" / "predictions.jsonl")

    example = next((transition for transition in test if transition.news), test[0])
    headlines = what_if_headlines(example.question) if invented else _own_headlines(example)
    state = example.query.state
    swm = SocialWorldModel.load(world_model, attributor)
    swm.quiet = True
    simulations = swm.simulate(state, headlines if invented or not swm.invented else [])
    return DemoResult(scores, shuffled, state, simulations)


def _own_headlines(transition: Transition) -> list[str]:
    return [item.article for item in transition.news if item.article][-3:]
