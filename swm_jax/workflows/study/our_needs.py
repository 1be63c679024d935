"""Checks and estimates the steps of our own models. This starts JAX, and reads no weights."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax

from swm_jax.corpus.records import numbered_transitions
from swm_jax.method.candidates import PAPER_POLICY, choose_candidates
from swm_jax.models.qwen.batches import inference_batches
from swm_jax.models.qwen.export import check_dtype
from swm_jax.models.qwen.folder import TOKENIZER, ModelFolder
from swm_jax.models.qwen.packing import Layout, Work
from swm_jax.models.qwen.scoring import ROW_LENGTHS
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from swm_jax.support import progress
from swm_jax.support.errors import located
from swm_jax.support.files import sha256
from swm_jax.training import wandb_log
from swm_jax.training.config import TrainConfig
from swm_jax.training.fit import preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.rates import DISK_RATE, Speed
from swm_jax.training.inheritance import with_inherited
from swm_jax.training.objectives import Course, count_steps, make_course
from swm_jax.training.splits import read_splits
from swm_jax.training.step import make_blueprint
from swm_jax.workflows.study.steps import AblationStep, Cost, ForecastStep, Step, TrainingStep

log = logging.getLogger(__name__)

SAMPLED_TRANSITIONS = 100
# The ablations of the window, the pool and the shuffled news run the main models about this often.
ABLATION_PASSES = 3


def check_accelerator(config: TrainConfig) -> None:
    preflight.check_accelerator(config, make_mesh(config.replicas))


def check_fits(configs: Sequence[TrainConfig]) -> None:
    """Makes the checks of devices, memory and logging that each training would make in its turn."""
    for config in configs:
        wandb_log.check(config.wandb_project)
        if config.preflight:
            needs = preflight.check_memory(config, make_mesh(config.replicas))
            if preflight.on_accelerator() and not config.starts_as_reader:
                log.info("Compiling the step, to check that it fits.")
                preflight.check_step(needs)


def our_costs(steps: Sequence[Step], speed: Speed) -> list[Cost]:
    """Estimates each step. Records that one of the models could not use raise their error here."""
    estimator = _Estimator(speed)
    with _quietly():
        return [estimator.cost(step) for step in progress.tracked("Checking steps", steps)]


class _Estimator:
    def __init__(self, speed: Speed) -> None:
        self._speed, self._mesh = speed, make_mesh(devices=jax.devices()[:1])
        self._folder, self._splits = cache(ModelFolder), cache(read_splits)
        self._needs = cache(self._needs_of)
        self._courses: dict[str, Course] = {}
        self._samples: dict[tuple[str, Path], tuple[Work, float]] = {}

    def cost(self, step: Step) -> Cost:
        if isinstance(step, TrainingStep):
            return self._training(step)
        assert isinstance(step, ForecastStep | AblationStep)
        size = step.test.stat().st_size  # Rows repeat the news, and outputs are cached.
        if isinstance(step, ForecastStep):
            models = [step.world_model, step.attributor]
            return Cost(sum(self._forward(m, step.test) for m in models), len(step.outputs) * size)
        taught = [model for _, model in step.teachers.values() if model]
        main = [step.world_models[-1], step.attributors[-1]] * ABLATION_PASSES
        models = [*step.world_models[:-1], *step.attributors[:-1], *taught, *main]
        return Cost(sum(self._forward(model, step.test) for model in models), size)

    def _needs_of(self, step: TrainingStep) -> Needs:
        config = with_inherited(step.config)
        check_dtype(config.export_dtype, bool(config.network.lora_rank))
        return Needs(config, make_blueprint(config, self._folder(config.backbone)), self._mesh)

    def _training(self, step: TrainingStep) -> Cost:
        needs = self._needs(step)
        seconds = sum(needs.timing(self._course(needs.config), self._speed).seconds.values())
        kept = needs.finished if step.keeps_checkpoints else needs.export
        return Cost(seconds, kept - preflight.held(step.workdir), needs.disk - kept)

    def _course(self, config: TrainConfig) -> Course:
        """Tokenises the records as the training will, but only once for sizes that agree."""
        if (key := self._wording(config)) not in self._courses:
            tokenizer = load_tokenizer(self._folder(config.backbone).tokenizer_path)
            self._courses[key] = make_course(config, self._splits(config.data), tokenizer)
        course = self._courses[key]
        return replace(course, steps=count_steps(config, course.pools))

    def _forward(self, model: TrainingStep, test: Path) -> float:
        """Estimates the seconds to load a model and run it once on a test file's candidates."""
        needs = self._needs(model)
        if (key := (self._wording(needs.config), test)) not in self._samples:
            self._samples[key] = self._sample(needs.config, test)
        work, scale = self._samples[key]
        computing = scale * needs.seconds(work, "forward", self._speed) if work.tokens else 0
        # A model is read once for its checksums, and once to load it.
        return computing + 2 * needs.export / DISK_RATE

    def _sample(self, config: TrainConfig, test: Path) -> tuple[Work, float]:
        """Checks every record. Returns the work for some, and how many times more all would be."""
        tokenizer = load_tokenizer(self._folder(config.backbone).tokenizer_path)
        encoder, queries = PromptEncoder(tokenizer, config.prompt, config.kind), []
        for line, transition in numbered_transitions(test):
            with located(test, line):
                encoder.room(transition.query)
            queries.append(transition.query)
        sample = random.Random(0).sample(queries, min(len(queries), SAMPLED_TRANSITIONS))
        chosen = (query.only(choose_candidates(query, PAPER_POLICY).indices) for query in sample)
        prompts = [prompt for query in chosen for prompt in encoder.encode(query)]
        # With one row at a time, the sample's last batch adds little padding that the whole lacks.
        layout = Layout(1, (max(ROW_LENGTHS[-1], config.prompt.max_tokens),))
        batches = inference_batches(prompts, layout) if prompts else ()
        return sum((packed.work for packed in batches), Work()), len(queries) / len(sample)

    def _wording(self, config: TrainConfig) -> str:
        """Returns a key that two configs share only if they make the same prompts."""
        tokenizer = self._folder(config.backbone).tokenizer_path / TOKENIZER
        settings = config.model_dump_json(exclude={"backbone", "batch_size"})
        return settings + sha256(tokenizer)


@contextmanager
def _quietly() -> Iterator[None]:
    """Each training logs its own counts of the records, so they are not repeated here."""
    package = logging.getLogger("swm_jax")
    level = package.level
    progress.log.setLevel(package.getEffectiveLevel())  # This can take minutes, so progress stays.
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)
        progress.log.setLevel(logging.NOTSET)
