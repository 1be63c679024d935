"""Turns a request into a study's steps in their order, and says why any is left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from swm_jax.baselines.registry import CLASSES, NETWORKS, TUNED, make_baseline
from swm_jax.corpus.records import Locations, file_list, has_scores, read_transitions
from swm_jax.corpus.splits import Files, splits_in_time, stem
from swm_jax.support.chat_request import extra_fields
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import load_config
from swm_jax.workflows.presets import PRESETS, Preset
from swm_jax.workflows.study.records import StudyRecords
from swm_jax.workflows.study.steps import (
    AblationStep,
    BaselineStep,
    ForecastStep,
    Step,
    TrainingStep,
)

SKIPPABLE = (*CLASSES, "networks", "tuned", "swm", "ablations")
PROMPTED = ("llm", "timecap")


@dataclass(frozen=True)
class StudyRequest:
    data: Path
    out: Path
    preset: Preset
    skip: Sequence[str]
    methods: Sequence[Path]
    server: Mapping[str, Any]
    overrides: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        data: Location,
        out: Location,
        preset: str = "cpu",
        skip: Sequence[str] = (),
        methods: Locations = (),
        server: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """Checks the arguments of `reproduce`, as far as that needs no data."""
        if preset not in PRESETS:
            raise SwmError(f"{preset!r} is none of {', '.join(PRESETS)}.", field="preset")
        data, out, *own = (as_path(path) for path in (data, out, *file_list(methods)))
        skip = [skip] if isinstance(skip, str) else skip
        for name in set(skip) - set(SKIPPABLE):
            raise SwmError(f"{name!r} is none of {', '.join(SKIPPABLE)}.", field="--skip")
        for method in own:
            make_baseline(str(method))
        extra_fields((server or {}).get("extra_body"))
        request = cls(data, out, PRESETS[preset], skip, own, server or {}, overrides or {})
        request.main_config()
        return request

    def config(self, source: str, settings: Mapping[str, Any], files: Files) -> TrainConfig:
        data = {
            f"data.{split}": [str(file.resolve()) for file in files.get(split, ())]
            for split in ("train", "valid")
        }
        return load_config(source, {**data, **self.overrides, **settings})

    def main_config(self, files: Files | None = None) -> TrainConfig:
        """Returns the settings of the main world model."""
        return self.config(*[*self.preset.world_models.values()][-1], files or {})


class Schedule:
    """The steps come in stages, and the report is written anew after each stage.

    Our main models come first, then their ablations, and the slowest baselines last.
    """

    def __init__(self, request: StudyRequest, records: StudyRecords) -> None:
        self.request, self.records = request, records
        self.skipped: list[str] = []
        self.notes = list(records.notes)
        self.our_stages = self._ours()
        self.stages = [*self.our_stages, self._quick_baselines(), *([x] for x in self._tuned())]
        self.steps = [step for stage in self.stages for step in stage]
        self.earlier_rows = self._earlier_rows()
        if not (self.steps or self.earlier_rows):
            raise SwmError("Every method was skipped. Skip fewer.", field="--skip")

    def _ours(self) -> list[list[Step]]:
        out, preset, files = self.request.out, self.request.preset, self.records.files
        if self._skips("SWM and its ablations", "swm"):
            return []
        if not any(map(has_scores, files["train"])):
            self.skipped.append("SWM and its ablations: the training records need `swm label`.")
            return []
        world_models, attributors = (
            [self._training(name, self.request.config(*sizes[name], files)) for name in sizes]
            for sizes in (preset.world_models, preset.attributors)
        )
        main = world_models[-1], attributors[-1]
        forecasts = [ForecastStep(out, test, *main, has_scores(test)) for test in files["test"]]
        self.skipped += [
            f"the posterior and ablations of {step.test.name}: it is unlabelled."
            for step in forecasts
            if not step.labelled
        ]
        tests = [step.test for step in forecasts if step.labelled]
        if self._skips("the ablations", "ablations") or not tests:
            return [[*main, *forecasts]]
        teachers = self._teachers(tests)
        taught = dict.fromkeys(s for each in teachers.values() for _, s in each.values() if s)
        ablations = [AblationStep(out, t, world_models, attributors, teachers[t]) for t in tests]
        return [[*main, *forecasts], [*world_models[:-1], *attributors[:-1], *taught, *ablations]]

    def _training(self, name: str, config: TrainConfig) -> TrainingStep:
        return TrainingStep(self.request.out, name, config, self.request.preset.keeps_checkpoints)

    def _teachers(
        self, tests: list[Path]
    ) -> dict[Path, dict[str, tuple[Path, TrainingStep | None]]]:
        """For each test file, returns the other teachers' copies and the models that they teach."""
        teachers: dict[Path, dict] = {test: {} for test in tests}
        for name, files in self.records.teachers.items():
            step = None
            if files["train"]:
                step = self._training(f"of-{name}", self.request.main_config(splits_in_time(files)))
            copies = {stem(file): file for file in files["test"]}
            for test in (test for test in tests if stem(test) in copies):
                copy = copies[stem(test)]
                if lacking := len(_labelled(test) - _labelled(copy)):
                    self.skipped.append(
                        f"the teacher {name} on {test.name}: {copy} lacks scores for {lacking:,} "
                        "of its transitions."
                    )
                else:
                    teachers[test][name] = copy, step
        return teachers

    def _quick_baselines(self) -> list[Step]:
        request, out, files = self.request, self.request.out, self.records.files
        steps: list[Step] = [
            BaselineStep(out, name, name, files, request.preset.baselines.get(name, {}))
            for name in ("persistence", "ridge", *NETWORKS)
            if not self._skips(name, name, group_of(name))
        ]
        steps += [BaselineStep(out, str(f), f"own-{f.stem}", files) for f in request.methods]
        if server := request.server:
            model = re.sub(r"[^\w.]+", "-", server["model"]) + "-think" * server.get("think", False)
            steps += [
                BaselineStep(out, name, f"{name}-{model}", files, server)
                for name in PROMPTED
                if not self._skips(name, name)
            ]
        elif not any(out.glob("predictions/llm-*")):
            self.skipped.append("prompted models and TimeCAP: no --model was named.")
        return steps

    def _tuned(self) -> list[Step]:
        out, preset = self.request.out, self.request.preset
        if preset.subset:
            counts = ", ".join(f"{size} {split}" for split, size in preset.subset.items())
            self.notes.append(
                f"The subset is drawn with seed 0, of up to: {counts}. Only the tuned "
                "text-and-price methods trained on so little."
            )
        return [
            BaselineStep(
                out, name, name, self.records.files, preset.baselines.get(name, {}), preset.subset
            )
            for name in TUNED
            if not self._skips(name, name, group_of(name))
        ]

    def _earlier_rows(self) -> list[Path]:
        """Returns the rows of the prompted models that earlier commands named."""
        names = [name for name in PROMPTED if name not in self.request.skip]
        return [f for name in names for f in self.request.out.glob(f"predictions/{name}-*.jsonl")]

    def _skips(self, what: str, *names: str) -> bool:
        if asked := not set(names).isdisjoint(self.request.skip):
            self.skipped.append(f"{what}: --skip asked for that.")
        return asked


def group_of(baseline: str) -> str:
    """Returns the word for --skip that leaves out this baseline and those like it."""
    return "networks" if baseline in NETWORKS else "tuned" if baseline in TUNED else baseline


def _labelled(file: Path) -> set[tuple[str, float]]:
    return {t.key for t in read_transitions(file) if t.delta is not None and not t.needs_scores}
