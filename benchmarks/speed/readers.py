"""Our side of the benchmark of `zero-shot`, and the headlines that every side reads."""

from collections.abc import Iterator
from itertools import cycle, islice

import jax
import numpy as np

from speed.sides import Round, Setup, Tokenised, Workload
from swm_jax.method.types import NewsItem, Transition
from swm_jax.models.qwen.folder import WEIGHT_FILES, ModelFolder
from swm_jax.models.qwen.packing import Work
from swm_jax.models.zero_shot.backbone import Int8Backbone
from swm_jax.models.zero_shot.passes import passes, places
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import local_folder
from swm_jax.training.speed import measured_peak

# A round has this many calls, of this many headlines each.
CALLS: dict[Workload, tuple[int, int]] = {"zero_shot": (10, 1), "zero_shot_50": (1, 50)}


def reading_plan(
    task: Workload, backbone: str, transitions: Iterator[Transition], rounds: int
) -> tuple[Setup, Round, list[Round]]:
    """Takes the question and the first headline of each transition. A short file is reused."""
    reader, (calls, size) = Reader(ModelFolder(backbone), None), CALLS[task]
    pairs = [
        (t.question, NewsItem(title=t.news[0].title or t.news[0].article))
        for t in islice(transitions, 2 + rounds * calls * size)
    ]
    if not pairs:
        raise SwmError(f"No transition has news, which {task} needs. Give other records.")
    cases = cycle(Tokenised([prompt], np.zeros(0), 0.0) for prompt in reader.prompts(pairs))
    given = {"examples": reader.examples}
    config = {"network": {"dtype": "int8", "layers": reader.depth}, "backbone": backbone}
    setup = Setup(task, config, local_folder(backbone, WEIGHT_FILES), given, "cpu", 512)
    check = [list(islice(cases, 2))]
    return setup, check, [[list(islice(cases, size)) for _ in range(calls)] for _ in range(rounds)]


class Int8Reader:
    def __init__(self, setup: Setup) -> None:
        folder, depth = ModelFolder(setup.config["backbone"]), setup.config["network"]["layers"]
        self.examples = setup.new_weights["examples"]
        self.model = Int8Backbone(folder, depth, self.examples)

    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        """Nothing is remembered but the compiled programs, of which each shape of pass has one."""
        compiled: set[tuple[int, int]] = set()
        for call in (call for round in rounds for call in round):
            prompts = [case.prompts[0] for case in call]
            sizes = {places(prompt, self.examples) for prompt in prompts}
            shapes = {(n, len(x.tokens)) for n in sizes for x in passes(prompts, self.examples, n)}
            if shapes - compiled:
                self.run([call])
            compiled |= shapes
        return {}

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        calls = (dict(self.model.states([case.prompts[0] for case in call])) for call in round)
        states = [call[i] for call in calls for i in range(len(call))]
        return np.array(states), Work(prompts=len(states))

    def peak_flops(self) -> float:
        return measured_peak(jax.devices("cpu")[0], np.dtype("float32"), repeats=30)

    def device_bytes(self) -> None:
        return None
