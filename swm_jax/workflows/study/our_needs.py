"""Checks and estimates the steps of our own models. This starts JAX, and reads no weights."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax

from swm_jax.corpus.records import numbered_transitions
from swm_jax.method.candidates import PAPER_POLICY, choose_candidates
from swm_jax.models.qwen.batches import inference_batches, training_batches, work_of
from swm_jax.models.qwen.export import check_dtype
from swm_jax.models.qwen.folder import TOKENIZER, ModelFolder
from swm_jax.models.qwen.network import Blueprint
from swm_jax.models.qwen.packing import Layout, Work
from swm_jax.models.qwen.scoring import ROW_LENGTHS
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from swm_jax.support import progress
from swm_jax.support.errors import located
from swm_jax.support.files import sha256
from swm_jax.training import checkpoints, preflight, wandb_log
from swm_jax.training.config import TrainConfig
from swm_jax.training.objectives import Course, make_course
from swm_jax.training.overhead import overhead
from swm_jax.training.rates import DISK_RATE
from swm_jax.training.row_lengths import with_few_lengths
from swm_jax.training.speed import model_flops
from swm_jax.training.splits import read_splits
from swm_jax.training.step import make_blueprint
from swm_jax.workflows.presets import Preset
from swm_jax.workflows.study.costs import Cost
from swm_jax.workflows.study.steps import AblationStep, ForecastStep, Step, TrainingStep

log = logging.getLogger(__name__)

SAMPLED_STEPS, SAMPLED_TRANSITIONS = 20, 100
# The ablations of the window, the pool and the shuffled news run the main models about this often.
ABLATION_PASSES = 3


def check_accelerator(config: TrainConfig) -> None:
    preflight.check_accelerator(config, make_mesh(config.replicas))


def check_fit(step: TrainingStep, transitions: int) -> None:
    """Makes the checks of devices, memory and logging that the training would make in its turn."""
    wandb_log.check(step.config.wandb_project)
    if step.config.preflight:
        step.workdir.mkdir(parents=True, exist_ok=True)
        config, mesh = step.config, make_mesh(step.config.replicas)
        preflight.check(config, transitions, step.workdir, mesh)
        if preflight.on_accelerator() and not config.starts_as_reader:
            log.info("Compiling the step, to check that it fits.")
            preflight.check_step(config, make_blueprint(config), mesh)


def our_costs(steps: Sequence[Step], preset: Preset) -> list[Cost]:
    """Estimates each step. Records that one of the models could not use raise their error here."""
    estimator = _Estimator(preset)
    with _quietly():
        return [estimator.cost(step) for step in progress.tracked("Checking steps", steps)]


class _Estimator:
    def __init__(self, preset: Preset) -> None:
        self._devices, self._rate = preset.devices, preset.devices * preset.tflops * 1e12
        self._mesh = make_mesh(devices=jax.devices()[:1])  # Sizes in total suit any mesh.
        self._folder, self._splits = cache(ModelFolder), cache(read_splits)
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

    def _training(self, step: TrainingStep) -> Cost:
        config, blueprint, mesh = step.config, self._blueprint(step.config), self._mesh
        check_dtype(config.export_dtype, bool(config.network.lora_rank))
        course = self._course(config)
        packing = with_few_lengths(config, course, self._devices).packing
        rows, lengths = packing.rows_per_device * self._devices, tuple(sorted(packing.row_lengths))
        layout = Layout(rows, lengths, packing.share_prefixes)
        sample = range(min(course.steps, SAMPLED_STEPS))
        batches = training_batches(course.pools, layout, config.batch_size, config.seed, sample)
        work = work_of(batch for each in batches for batch in each)
        # Padding is counted, because a small batch leaves many devices with nothing else to do.
        each = work.tokens / work.real_tokens / len(sample)
        flops = model_flops(blueprint.arch, work, "lora" if blueprint.lora else "full")
        flops *= each * course.steps
        saves = config.validations(course.steps)
        validated = (saves + 1) * len(course.valid) / config.batch_size
        flops += model_flops(blueprint.arch, work, "forward") * each * validated

        checkpoint = preflight.checkpoint_bytes(blueprint, mesh)
        export = preflight.export_bytes(blueprint, mesh, config.export_dtype)
        seconds = flops / self._rate
        seconds += overhead(config, blueprint, mesh, course.steps, seconds).seconds
        on_disk = min(saves, checkpoints.MOST_ON_DISK)
        most = preflight.disk_bytes(blueprint, mesh, config.export_dtype, on_disk)
        kept = export + step.keeps_checkpoints * min(saves, 2) * checkpoint
        held = sum(f.stat().st_size for f in step.workdir.rglob("*") if f.is_file())
        return Cost(seconds, kept - held, most - kept)

    def _course(self, config: TrainConfig) -> Course:
        """Tokenises the records as the training will, but only once for sizes that agree."""
        if (key := self._wording(config)) not in self._courses:
            tokenizer = load_tokenizer(self._folder(config.backbone).tokenizer_path)
            self._courses[key] = make_course(config, self._splits(config.data), tokenizer)
        course = self._courses[key]
        examples = config.epochs * sum(pool.per_epoch for pool in course.pools)
        return replace(course, steps=config.max_steps or math.ceil(examples / config.batch_size))

    def _forward(self, model: TrainingStep, test: Path) -> float:
        """Estimates the seconds to load a model and run it once on a test file's candidates."""
        config, blueprint = model.config, self._blueprint(model.config)
        if (key := (self._wording(config), test)) not in self._samples:
            self._samples[key] = self._sample(config, test)
        work, scale = self._samples[key]
        # A model is read once for its checksums, and once to load it.
        read = 2 * preflight.export_bytes(blueprint, self._mesh, config.export_dtype)
        return scale * model_flops(blueprint.arch, work, "forward") / self._rate + read / DISK_RATE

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
        layout = Layout(self._devices, (max(ROW_LENGTHS[-1], config.prompt.max_tokens),))
        batches = inference_batches(prompts, layout) if prompts else ()
        return sum((packed.work for packed in batches), Work()), len(queries) / len(sample)

    def _wording(self, config: TrainConfig) -> str:
        """Returns a key that two configs share only if they make the same prompts."""
        tokenizer = self._folder(config.backbone).tokenizer_path / TOKENIZER
        settings = config.model_dump_json(exclude={"backbone", "batch_size"})
        return settings + sha256(tokenizer)

    def _blueprint(self, config: TrainConfig) -> Blueprint:
        return make_blueprint(config, self._folder(config.backbone))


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
