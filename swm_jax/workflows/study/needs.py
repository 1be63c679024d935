"""What is left of a study: its time and disk, and the backbones that it must fetch."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub

from swm_jax.models.qwen.folder import WEIGHT_FILES, ModelFolder
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import download_size
from swm_jax.training.rates import DOWNLOAD_RATE
from swm_jax.workflows.study import baseline_needs, our_needs
from swm_jax.workflows.study.costs import Cost, fullest
from swm_jax.workflows.study.schedule import Schedule, group_of
from swm_jax.workflows.study.steps import BaselineStep, Step, TrainingStep

log = logging.getLogger(__name__)

Call = Callable[..., Any]  # This calls a function with its arguments, in the process that has JAX.


class StudyNeeds:
    """Making one checks the records against every step that is left, and fetches no weights.

    A baseline's fault is raised if `strict`. Otherwise it is kept in `faults`, and logged.
    """

    def __init__(self, schedule: Schedule, call: Call, strict: bool) -> None:
        self.schedule, self._call, self._strict = schedule, call, strict
        self.left = [step for step in schedule.steps if not step.is_done()]
        self.faults: dict[Step, str] = {}
        self._trainings = [step for step in self.left if isinstance(step, TrainingStep)]
        self._baselines = [step for step in self.left if isinstance(step, BaselineStep)]
        self.costs = dict.fromkeys(self.left, Cost(None))
        preset, backbones = schedule.request.preset, [s.config.backbone for s in self._trainings]

        estimator = baseline_needs.BaselineEstimator(schedule.records, preset)
        for step in self._baselines:
            with self._noting_a_fault(step):
                self.costs[step] = estimator.cost(step)
                backbones += [model.backbone] if (model := baseline_needs.tuned(step)) else []
        if ours := [step for step in self.left if not isinstance(step, BaselineStep)]:
            log.info("Checking the records against each of our models.")
            self.costs |= zip(ours, call(our_needs.our_costs, ours, preset), strict=True)
        sizes = {name: download_size(name, WEIGHT_FILES) for name in dict.fromkeys(backbones)}
        # The bytes of each backbone's weights that are not on this disk yet.
        self.downloads = {name: size or 0 for name, size in sizes.items()}
        self.unknown_sizes = [name for name, size in sizes.items() if size is None]
        for name in self.unknown_sizes:
            log.warning(
                "The hub does not give the size of %s, so the hours and the disk leave out its "
                "download. Check the network and, for a private or gated repository, HF_TOKEN.",
                name,
            )

    @property
    def hours(self) -> float:
        seconds = sum(cost.seconds or 0 for cost in self.costs.values())
        return (seconds + sum(self.downloads.values()) / DOWNLOAD_RATE) / 3600

    @property
    def disk(self) -> float:
        """The most bytes that the study's folder will hold at once, beyond what it has now."""
        return fullest(self.costs.values())

    def check_disk(self, only_downloads: bool = False) -> None:
        """Refuses a disk that lacks room for the whole study. Two folders may share one disk."""
        out = _nearest(self.schedule.request.out)
        cache = _nearest(Path(huggingface_hub.constants.HF_HUB_CACHE))
        own, fetched = 0 if only_downloads else self.disk, sum(self.downloads.values())
        same_disk = out.stat().st_dev == cache.stat().st_dev
        for folder, size in [(out, own + fetched)] if same_disk else [(out, own), (cache, fetched)]:
            if size > (free := shutil.disk_usage(folder).free):
                raise SwmError(
                    f"The study needs {size / 1e9:,.1f} GB more on this disk, which has "
                    f"{free / 1e9:,.1f} free. Make room, or move --out or HF_HOME. --dry-run lists "
                    "what each step needs, and --config.preflight=False skips this check.",
                    file=folder,
                )

    def check_machine(self) -> None:
        """Refuses a server that does not answer, and devices or memory that a step does not fit."""
        for baseline in self._baselines:
            if baseline not in self.faults:
                with self._noting_a_fault(baseline):
                    baseline_needs.check_machine(baseline)
        records = self.schedule.records
        transitions = sum(records.counts[file] for file in records.files["train"])
        for training in self._trainings:
            self._call(our_needs.check_fit, training, transitions)

    def fetch(self) -> None:
        """Downloads every backbone, and opens its files."""
        for backbone, size in self.downloads.items():
            if size:
                log.info("To fetch: %s, of %.1f GB.", backbone, size / 1e9)
        for backbone in dict.fromkeys(step.config.backbone for step in self._trainings):
            ModelFolder(backbone).fingerprint()
        for step in self._baselines:
            if step not in self.faults:
                with self._noting_a_fault(step):
                    if model := baseline_needs.tuned(step):
                        model.fetch()

    @contextmanager
    def _noting_a_fault(self, step: BaselineStep) -> Iterator[None]:
        try:
            yield
        except SwmError as error:
            if self._strict:
                if not step.name.endswith(".py"):
                    names = dict.fromkeys([step.name, group_of(step.name)])
                    error.message += f" Or do without it: --skip {', or --skip '.join(names)}."
                raise
            log.warning("%s cannot run as things stand. %s", step.label, error)
            self.faults[step] = str(error)


def _nearest(path: Path) -> Path:
    """Returns the path, or the nearest folder above it that exists."""
    return next(folder for folder in (path, *path.resolve().parents) if folder.exists())
