"""The state of a run in progress. Orbax keeps the latest step and the best one."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from swm_jax.errors import SwmError
from swm_jax.files import read_versioned, write_json
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import flatten
from swm_jax.training.step import Learner

FORMAT_VERSION = 1

# These do not change what is learned. Data files are compared by content, not by name.
_FREE_TO_CHANGE = ("packing.", "replicas", "network.remat", "checkpoint_every")


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self._run_file = workdir / "run.json"
        policies = ocp.checkpoint_managers
        best = policies.BestN(get_metric_fn=_valid_loss, reverse=True, n=1)
        options = ocp.CheckpointManagerOptions(
            best_fn=_valid_loss,
            best_mode="min",
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager((workdir / "checkpoints").resolve(), options=options)

    @property
    def latest(self) -> int:
        return self._manager.latest_step() or 0

    def best(self) -> tuple[int, float]:
        """The step with the lowest validation loss, and that loss."""
        self._manager.wait_until_finished()
        step = self._manager.best_step()
        return step, _valid_loss(self._manager.metrics(step))

    def claim(self, config: TrainConfig, data_sha256: dict[str, tuple[str, ...]]) -> None:
        """Records whose checkpoints these are, and refuses to continue those of another run."""
        settings = flatten(config.model_dump(mode="json"))
        settings |= {key: list(hashes) for key, hashes in data_sha256.items()}
        if self.latest:
            saved = read_versioned(self._run_file, FORMAT_VERSION)["settings"]
            for key, value in settings.items():
                if saved.get(key, value) != value and not key.startswith(_FREE_TO_CHANGE):
                    was = "other data" if key in data_sha256 else repr(saved[key])
                    raise SwmError(
                        f"The run in this folder began with {was}. Go back to that to continue "
                        "it, or start anew in another folder.",
                        file=self._run_file.parent,
                        field=key,
                    )
        write_json(self._run_file, {"format_version": FORMAT_VERSION, "settings": settings})

    def save(self, step: int, learner: Learner, valid_loss: float) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in _state(learner).items()}
        self._manager.save(
            step, args=ocp.args.Composite(**items), metrics={"valid_loss": valid_loss}
        )

    def restore(self, step: int, learner: Learner) -> None:
        """Replaces the learner's state, keeping its shardings."""
        items = {
            name: ocp.args.StandardRestore(jax.tree.map(ocp.utils.to_shape_dtype_struct, tree))
            for name, tree in _state(learner).items()
        }
        learner.weights, learner.optimizer_state = {}, None  # Two copies might not fit.
        restored = self._manager.restore(step, args=ocp.args.Composite(**items))
        learner.weights, learner.optimizer_state = restored["weights"], restored["optimizer"]

    def close(self) -> None:
        self._manager.close()


def _state(learner: Learner) -> dict[str, Any]:
    return {"weights": learner.weights, "optimizer": learner.optimizer_state}


def _valid_loss(metrics: dict[str, float]) -> float:
    return metrics["valid_loss"]
