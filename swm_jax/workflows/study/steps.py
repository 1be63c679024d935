"""The four kinds of step in a study. A step whose output is there is done, and is not run again."""

import random
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from swm_jax.baselines.baseline import Baseline
from swm_jax.baselines.registry import make_baseline
from swm_jax.baselines.run import run_baseline
from swm_jax.corpus.records import read_transitions, write_transitions
from swm_jax.corpus.splits import Files, stem
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.method.candidates import PAPER_POLICY
from swm_jax.support.cache import CACHE_NAME, OUTPUTS_NAME, AnswerCache
from swm_jax.training.config import TrainConfig
from swm_jax.workflows.ablate import ablate

PRIOR, POSTERIOR = "swm-prior", "swm-posterior"
LAST_PRICE = "swm-last-price"  # Our method again, with only the news from before the last price.


class Cost(NamedTuple):
    seconds: float | None  # This is None for a baseline, whose time we do not estimate.
    kept: int = 0  # The bytes that the step leaves on disk.
    passing: int = 0  # The bytes that it needs beyond those, until it ends.


@dataclass(frozen=True, eq=False)
class Step:
    out: Path  # The study's folder.

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def outputs(self) -> list[Path]:
        raise NotImplementedError

    def is_done(self) -> bool:
        return all(path.exists() for path in self.outputs)

    def run(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class TrainingStep(Step):
    name: str
    config: TrainConfig
    keeps_checkpoints: bool

    @property
    def title(self) -> str:
        return f"Train the {self.config.kind.replace('_', ' ')} ({self.name})"

    @property
    def workdir(self) -> Path:
        return self.out / f"{self.config.kind}-{self.name.replace(' ', '-')}"

    @property
    def model(self) -> Path:
        return self.workdir / "model"

    @property
    def outputs(self) -> list[Path]:
        return [self.model]

    def run(self) -> None:
        from swm_jax.training import checkpoints, loop

        loop.train(self.config, self.workdir, keep_unlearned=True)
        if not self.keeps_checkpoints:
            shutil.rmtree(self.workdir / checkpoints.FOLDER)


@dataclass(frozen=True, eq=False)
class ForecastStep(Step):
    test: Path
    world_model: TrainingStep
    attributor: TrainingStep
    labelled: bool

    @property
    def title(self) -> str:
        return f"Forecast {stem(self.test)}"

    @property
    def outputs(self) -> list[Path]:
        names = [PRIOR, LAST_PRICE, *[POSTERIOR] * self.labelled]
        return [self.out / "predictions" / f"{name}-{stem(self.test)}.jsonl" for name in names]

    def run(self) -> None:
        (self.out / "ablations").mkdir(exist_ok=True)
        with closing(AnswerCache(self.out / "ablations" / OUTPUTS_NAME)) as cache:
            for out in (out for out in self.outputs if not out.exists()):
                early = out.name.startswith(LAST_PRICE)
                policy = replace(PAPER_POLICY, cutoff="last-price" if early else None)
                attributor = None if out.name.startswith(POSTERIOR) else self.attributor.model
                forecast_file(
                    self.test, out, self.world_model.model, attributor, policy, cache=cache
                )


@dataclass(frozen=True, eq=False)
class AblationStep(Step):
    test: Path
    world_models: list[TrainingStep]  # The last of each kind is the main one.
    attributors: list[TrainingStep]
    # Each other teacher's copy of the test, and any world model that it taught.
    teachers: dict[str, tuple[Path, TrainingStep | None]]

    @property
    def title(self) -> str:
        return f"Ablate on {stem(self.test)}"

    @property
    def outputs(self) -> list[Path]:
        return [self.out / "ablations" / f"{stem(self.test)}.json"]

    def run(self) -> None:
        ablate(
            self.test,
            self.outputs[0],
            {step.name: step.model for step in self.world_models},
            {step.name: step.model for step in self.attributors},
            {name: (f, step.model if step else None) for name, (f, step) in self.teachers.items()},
            PAPER_POLICY,
        )


@dataclass(frozen=True, eq=False)
class BaselineStep(Step):
    name: str  # A shipped baseline's name, or the path of the user's file.
    label: str  # The name of its file of rows.
    files: Files
    settings: Mapping[str, Any] = field(default_factory=dict)
    subset: Mapping[str, int] | None = None  # If set, it gets only this many of each split.

    @property
    def title(self) -> str:
        return f"Run {self.label}"

    @property
    def outputs(self) -> list[Path]:
        folder = self.out / "subset" if self.subset else self.out
        return [folder / "predictions" / f"{self.label}.jsonl"]

    def is_done(self) -> bool:
        (out,) = self.outputs
        # A prompted one runs again in case its flags changed, which is cheap as answers are cached.
        if "model" in self.settings or not out.exists():
            return False
        return not self.name.endswith(".py") or (
            out.stat().st_mtime >= Path(self.name).stat().st_mtime
        )

    def baseline(self) -> Baseline:
        return make_baseline(self.name, self.settings, cache=self.out / CACHE_NAME)

    def run(self) -> None:
        (out,) = self.outputs
        out.unlink(missing_ok=True)
        files = self._drawn(self.subset) if self.subset else self.files
        run_baseline(
            self.baseline(), files["test"], out, files["train"], files["valid"], PAPER_POLICY
        )

    def _drawn(self, sizes: Mapping[str, int]) -> Files:
        files: Files = {split: [] for split in sizes}
        for split, size in sizes.items():
            for source in self.files[split]:
                files[split].append(file := self.out / "subset" / source.name)
                if not file.exists():
                    pool = sorted(read_transitions(source), key=lambda transition: transition.key)
                    share = min(len(pool), max(1, size // len(self.files[split])))
                    write_transitions(file, random.Random(0).sample(pool, share))
        return files
