"""What every side is given and what it returns. This module imports neither JAX nor PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from swm_jax.models.qwen.packing import Work

Workload = Literal["forecast", "attributor_step", "world_model_step", "zero_shot", "zero_shot_50"]


class Tokenised(NamedTuple):
    """One transition, tokenised. A forecast uses only its prompts."""

    prompts: list[np.ndarray]
    posterior: np.ndarray
    delta: float


# A round is the work that is timed at once. For a forecast it has two lists, one for each model,
# and for a training step it has one.
Round = list[list[Tokenised]]


@dataclass(frozen=True)
class Setup:
    task: Workload
    # This is a `TrainConfig` as a dict, so that the peers need not import it.
    config: dict[str, Any]
    folder: Path  # The folder that holds the backbone.
    new_weights: dict[str, np.ndarray]  # The head and any adapters, or what a reader is given.
    platform: str
    peer_batch_tokens: int


class Side(Protocol):
    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        """Compiles all that the rounds need. Returns `compile_seconds` and `shapes`."""

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        """Returns each prompt's output or, in training, the step's loss and gradient norm."""

    def peak_flops(self) -> float:
        """Returns the FLOP/s of the fastest matrix product that this side's library can do."""

    def device_bytes(self) -> int | None:
        """Returns the accelerator's peak memory, or None on a CPU."""
