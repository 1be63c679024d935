"""Saves and restores a run in progress with Orbax, and keeps only the steps that are needed."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol

import jax
import orbax.checkpoint as ocp

from swm_jax.models.qwen import hosts
from swm_jax.support.errors import SwmError
from swm_jax.training.config import TrainConfig

FOLDER = "checkpoints"
# Orbax's own limit is 20 minutes, and an 8B model's checkpoint of 91 GB can take longer.
SAVE_SECONDS = 6 * 3600
# A run needs room for this many whole checkpoints: the one to resume from, one that is being
# written, and the best step before those.
MOST_ON_DISK = 3

# Only a "whole" checkpoint has the optimizer's moments, which are two thirds of its size. The
# "best" step so far is saved only to be exported, and after the "last" there is nothing to resume.
Kind = Literal["whole", "best", "last"]
Metrics = Mapping[str, Any]


class Saved(Protocol):
    """The parts of a learner that a checkpoint holds."""

    weights: Any
    optimizer_state: Any


def has_checkpoints(workdir: Path) -> bool:
    return any(workdir.glob(f"{FOLDER}/*"))


class Checkpoints:
    """A run's checkpoints, which are saved in the background. Every host must make every call."""

    def __init__(self, workdir: Path, read_only: bool = False) -> None:
        self.workdir = workdir
        options = ocp.CheckpointManagerOptions(
            best_fn=_rank,  # Orbax stores a step's metrics only if it has this.
            best_mode="min",
            preservation_policy=None if read_only else _Needed(),
            cleanup_tmp_directories=not read_only,
            create=not read_only,
            async_options=ocp.AsyncOptions(timeout_secs=SAVE_SECONDS),
        )
        self._manager = ocp.CheckpointManager((workdir / FOLDER).resolve(), options=options)
        # A killed run can leave a half-deleted step, which has no metrics.
        found = {step: self._manager.metrics(step) for step in self._manager.all_steps()}
        self._metrics = {step: metrics for step, metrics in found.items() if metrics}

    @property
    def latest(self) -> int:
        return self._manager.latest_step() or 0

    @property
    def best(self) -> int:
        """The step with the lowest validation loss."""
        return _best(self._metrics)

    @property
    def resumable(self) -> int:
        """The latest step that the run can continue from, or 0 if it must start again."""
        return _resumable(self._metrics)

    def valid_loss(self, step: int) -> float | None:
        return self._metrics[step]["valid_loss"]

    def is_best(self, valid_loss: float) -> bool:
        return all(valid_loss <= _rank(metrics) for metrics in self._metrics.values())

    def save(
        self, step: int, learner: Saved, valid_loss: float | None, kind: Kind = "whole"
    ) -> None:
        """Starts to save a step. A step with no `valid_loss` ranks below all that have one."""
        state = {"weights": learner.weights}
        if kind == "whole":
            state["optimizer"] = learner.optimizer_state
        items = ocp.args.Composite(**{k: ocp.args.StandardSave(v) for k, v in state.items()})
        metrics = {"valid_loss": valid_loss, "resumable": kind != "best"}
        with self._explained("write"):
            self._manager.save(step, args=items, metrics=metrics, force=True)
        self._metrics[step] = metrics

    def rewind(self) -> None:
        """Removes any step after the one that the run continues from, since it will run again."""
        with self._explained("remove"):
            for step in [step for step in self._manager.all_steps() if step > self.resumable]:
                self._manager.delete(step)
                self._metrics.pop(step, None)

    def restore(self, step: int, item: str, like: Any) -> Any:
        """Reads the item "weights" or "optimizer", sharded as `like` is, from any saved mesh."""
        self.wait()
        target = ocp.args.StandardRestore(jax.tree.map(ocp.utils.to_shape_dtype_struct, like))
        with self._explained("read"):
            return self._manager.restore(step, args=ocp.args.Composite(**{item: target}))[item]

    def wait(self) -> None:
        with self._explained("write"):
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._explained("write"):
            self._manager.close()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:  # TensorStore raises ValueError for a full disk.
            raise SwmError(
                f"Cannot {verb} a checkpoint ({str(error)[:300]}). Check the disk and its free "
                "space, and run the same command again.",
                file=self._manager.directory,
            ) from None


class SaveSchedule:
    """Decides after each step what to save. Every host asks, and all get the same answer."""

    def __init__(
        self,
        config: TrainConfig,
        steps: int,
        checkpoints: Checkpoints,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config, self._steps, self._checkpoints = config, steps, checkpoints
        self._clock, self._saved_at = clock, clock()

    def to_save(self, step: int, valid_loss: float | None, stops: bool) -> Kind | None:
        if self._config.checkpoint_every:
            return "whole" if stops or valid_loss is not None else None
        if step == self._steps:
            return "last"
        is_late = self._clock() - self._saved_at >= 60 * self._config.checkpoint_minutes
        if stops or hosts.from_every_host(is_late).any():
            # On a slow disk, the run should still get its minutes of training between two saves.
            self._checkpoints.wait()
            self._saved_at = self._clock()
            return "whole"
        return "best" if valid_loss is not None and self._checkpoints.is_best(valid_loss) else None


class _Needed(ocp.checkpoint_managers.PreservationPolicy):
    """Keeps the latest step, the best, the one to resume from, and the best up to that one.

    A resumed run takes the later steps again, and they may not come out as the best a second time.
    """

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        saved = {each.step: each.metrics for each in checkpoints if each.metrics}
        start = _resumable(saved)
        before = {step: metrics for step, metrics in saved.items() if step <= start}
        needed = {max(saved, default=0), _best(saved), start, _best(before)}
        return [each.step in needed for each in checkpoints]


def _best(saved: Mapping[int, Metrics]) -> int:
    return min(saved, key=lambda step: (_rank(saved[step]), -step), default=0)


def _resumable(saved: Mapping[int, Metrics]) -> int:
    return max((step for step in saved if saved[step].get("resumable", True)), default=0)


def _rank(metrics: Metrics) -> float:
    return math.inf if metrics["valid_loss"] is None else metrics["valid_loss"]
