"""Where the demo leaves its results, so that its folder can stand for both models."""

from dataclasses import dataclass
from pathlib import Path

from swm_jax.errors import SwmError


@dataclass(frozen=True)
class DemoFolder:
    path: Path

    @property
    def world_model(self) -> Path:
        return self.path / "world_model" / "model"

    @property
    def attributor(self) -> Path:
        return self.path / "attributor" / "model"

    @property
    def calibration(self) -> Path:
        return self.path / "calibration.json"

    @property
    def markets(self) -> Path:
        """A copy of all test records, which may have come from another folder."""
        return self.path / "markets.jsonl"

    def check(self) -> None:
        if not (self.world_model.is_dir() and self.attributor.is_dir()):
            raise SwmError(
                "There is no finished demo here. Run `swm demo`, or give --world-model.",
                file=self.path,
            )
