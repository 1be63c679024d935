"""Our side of the benchmark: what `swm forecast` and `swm train` run after tokenising."""

from dataclasses import replace

import jax
import numpy as np

from speed.sides import Round, Setup, Tokenised
from swm_jax.models.qwen.batches import MIN_OUTCOMES, Example, MicroBatch, micro_batches, work_of
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Weights, merge_weights
from swm_jax.models.qwen.packing import Layout, Work, assign_batches, fill
from swm_jax.models.qwen.scoring import fitted_layout, score_prompts, score_rows, scoring_layout
from swm_jax.models.qwen.sharding import make_mesh, placed
from swm_jax.training.config import TrainConfig
from swm_jax.training.speed import measured_peak
from swm_jax.training.step import make_blueprint, make_layout, make_learner

STEPS = 10**9  # So long a run keeps the learning rate constant, like the peer's.
PROGRAMS = ("forward", "_add_part", "_apply")


class _Ours:
    def __init__(self, setup: Setup) -> None:
        jax.monitoring.register_event_duration_secs_listener(self._on_event)
        self.compile_seconds = 0.0
        self.config = TrainConfig.model_validate(setup.config)
        self.device = jax.devices(setup.platform)[0]
        self.mesh = make_mesh(devices=[self.device])
        backbone = ModelFolder(setup.folder)
        self.blueprint = make_blueprint(self.config, backbone)
        if setup.task == "forecast":
            self.blueprint = replace(self.blueprint, frozen="backbone")
        self.graph, shapes = self.blueprint.outline(self.mesh)
        self.weights: Weights = backbone.read(self.blueprint, shapes, self.mesh)
        for name, values in setup.new_weights.items():
            self.weights[name] = placed(values, shapes[name].sharding)

    def peak_flops(self) -> float:
        return measured_peak(self.device, np.dtype(self.blueprint.dtype), repeats=30)

    def device_bytes(self) -> int | None:
        return (self.device.memory_stats() or {}).get("peak_bytes_in_use")

    def _on_event(self, event: str, duration_secs: float, **details: object) -> None:
        """Adds up the time that our main programs spend in tracing, lowering and compiling.

        A function that is traced inside one of them is already part of that program's time.
        """
        program = str(details.get("fun_name")).removeprefix("jit(").removesuffix(")")
        if event.startswith("/jax/core/compile/") and program in PROGRAMS:
            self.compile_seconds += duration_secs


class PackedForecaster(_Ours):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = merge_weights(self.graph, self.weights)
        self.layout = scoring_layout(self.mesh, self.config.prompt.max_tokens)

    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        shapes = {
            batch.length: (prompts, batch)
            for prompts in (_prompts(cases) for round in rounds for cases in round)
            for batch in assign_batches(prompts, self._layout(prompts))
        }
        for prompts, batch in shapes.values():
            rows = fill(prompts, batch, self.layout.rows).rows
            score_rows(self.network, rows, self.mesh).block_until_ready()
        return {"compile_seconds": self.compile_seconds, "shapes": len(shapes)}

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        works: list[Work] = []
        outputs = [
            score_prompts(self.network, prompts, self._layout(prompts), self.mesh, works.append)
            for prompts in map(_prompts, round)
        ]
        return np.concatenate(outputs)[:, 0], sum(works, Work())

    def _layout(self, prompts: list[np.ndarray]) -> Layout:
        on_cpu = self.device.platform == "cpu"
        return fitted_layout(prompts, self.layout) if on_cpu else self.layout


class PackedTrainer(_Ours):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.learner = make_learner(self.config, self.blueprint, self.mesh, STEPS, self.weights)
        self.weights = {}  # The learner's first step invalidates these arrays.
        self.layout = make_layout(self.config, self.mesh)

    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        shapes = {
            (part.rows.tokens.shape, part.slots.shape): batch
            for round in rounds
            for batch in self._batches(round)
            for part in batch.parts
        }
        for batch in shapes.values():
            jax.block_until_ready(self.learner.gradients([batch]))
        return {"compile_seconds": self.compile_seconds, "shapes": len(shapes)}

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        batches = self._batches(round)
        values = self.learner.step(batches)
        jax.block_until_ready(self.learner.weights)
        return np.array(values), work_of(batches)

    def _batches(self, round: Round) -> list[MicroBatch]:
        (cases,) = round
        return micro_batches([Example(*case) for case in cases], self.layout, MIN_OUTCOMES)


def _prompts(cases: list[Tokenised]) -> list[np.ndarray]:
    return [prompt for case in cases for prompt in case.prompts]
