"""What is left of a study: its time and disk, and the backbones that it must fetch."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from swm_jax.baselines.prompted import Prompted
from swm_jax.baselines.registry import TUNED
from swm_jax.baselines.run import learning_splits
from swm_jax.corpus.records import read_transitions
from swm_jax.models.qwen.folder import WEIGHT_FILES, ModelFolder
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import download_size
from swm_jax.training.fit.preflight import check_room
from swm_jax.training.fit.rates import DOWNLOAD_RATE
from swm_jax.workflows.study import our_needs
from swm_jax.workflows.study.schedule import Schedule, group_of
from swm_jax.workflows.study.steps import BaselineStep, Cost, Step, TrainingStep

if TYPE_CHECKING:  # Importing it needs PyTorch, which is an extra.
    from swm_jax.baselines.language_model import Tuned

log = logging.getLogger(__name__)

Call = Callable[..., Any]  # This calls a function with its arguments, in a process that has JAX.

SLOW_BASELINES = (
    "With a large backbone, the tuned baselines can take days, on one GPU. --skip tuned leaves "
    "them for later."
)


class StudyNeeds:
    """Making one checks the records against every step that is left, and fetches no weights.

    A baseline's fault is raised if `strict`. Otherwise it is kept in `faults`, and logged.
    """

    def __init__(self, schedule: Schedule, call: Call, strict: bool) -> None:
        self.schedule, self._call, self._strict = schedule, call, strict
        self.left = [step for step in schedule.steps if not step.is_done()]
        self.faults: dict[Step, str] = {}
        self._configs = [step.config for step in self.left if isinstance(step, TrainingStep)]
        self._baselines = [step for step in self.left if isinstance(step, BaselineStep)]
        self.tuned: dict[BaselineStep, Tuned] = {}
        files = schedule.records.files
        # A baseline's rows repeat the test's records, and take about as much room.
        rows = Cost(None, sum(file.stat().st_size for file in files["test"]))
        self.costs = dict.fromkeys(self.left, rows)

        @cache
        def check_records() -> None:
            tests = [t for file in files["test"] for t in read_transitions(file)]
            learning_splits(files["train"], files["valid"], tests)

        for step in self._baselines:
            with self._noting_a_fault(step):
                baseline: Any = step.baseline()
                if baseline.learns:
                    check_records()
                if step.name in TUNED:
                    baseline.architecture()  # This refuses a backbone that we cannot use.
                    self.tuned[step] = baseline
        if ours := [step for step in self.left if not isinstance(step, BaselineStep)]:
            log.info("Checking the records against each of our models.")
            costs = call(our_needs.our_costs, ours, schedule.request.preset.speed)
            self.costs |= zip(ours, costs, strict=True)
        backbones = [config.backbone for config in self._configs]
        backbones += [model.backbone for model in self.tuned.values()]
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
        """The time of the downloads and of our own models, without that of the baselines."""
        seconds = sum(cost.seconds or 0 for cost in self.costs.values())
        return (seconds + sum(self.downloads.values()) / DOWNLOAD_RATE) / 3600

    @property
    def disk(self) -> int:
        """The most bytes that the study's folder will hold at once, beyond what it has now."""
        return fullest(self.costs.values())

    def check_disk(self, only_downloads: bool = False) -> None:
        out, size = self.schedule.request.out, 0 if only_downloads else self.disk
        remedy = "Make room, or move --out or HF_HOME. --dry-run lists what each step needs."
        check_room("The study", out, size, sum(self.downloads.values()), remedy)

    def check_machine(self) -> None:
        """Refuses a server that does not answer, and devices or memory that a step does not fit."""
        for step in (step for step in self._baselines if step not in self.faults):
            with self._noting_a_fault(step):
                if step in self.tuned:
                    self.tuned[step].check_device()
                # With its rows written, its answers are cached, so its server may have gone.
                if isinstance(model := step.baseline(), Prompted) and not step.outputs[0].exists():
                    model.check_server()
        if self._configs:
            self._call(our_needs.check_fits, self._configs)

    def fetch(self) -> None:
        """Downloads every backbone, and opens its files."""
        for backbone, size in self.downloads.items():
            if size:
                log.info("To fetch: %s, of %.1f GB.", backbone, size / 1e9)
        for backbone in dict.fromkeys(config.backbone for config in self._configs):
            ModelFolder(backbone).fingerprint()
        for step, model in self.tuned.items():
            if step not in self.faults:
                with self._noting_a_fault(step):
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


def fullest(costs: Iterable[Cost]) -> int:
    """Returns the most bytes that these steps hold at once, if they run in this order."""
    most = held = 0
    for cost in costs:
        held += cost.kept
        most = max(most, held + cost.passing)
    return most
