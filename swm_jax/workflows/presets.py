"""The presets of `swm reproduce`: one at the paper's scale, and one for a laptop."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from swm_jax.training.fit.rates import Speed

# This maps a size's name to a config and its overrides. The last size is the main one.
Sizes = Mapping[str, tuple[str, Mapping[str, Any]]]
ONE_CPU = Speed(devices=1, tflops=0.1)


@dataclass(frozen=True)
class Preset:
    name: str
    world_models: Sizes
    attributors: Sizes
    # The settings of each baseline, by its name.
    baselines: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # If set, the tuned baselines use only this many transitions from each split.
    subset: Mapping[str, int] | None = None
    # If set, a baseline that could not run stops the study before it starts, and is not skipped.
    strict: bool = False
    keeps_checkpoints: bool = True  # If not, a run's checkpoints are deleted once it is exported.
    speed: Speed = ONE_CPU  # The estimates of time assume this.


_QWEN = {"0.6B": "0_6b", "4B": "4b", "8B": "8b"}
PAPER = Preset(
    "paper",
    {name: (f"wm_{size}", {}) for name, size in _QWEN.items()},
    {name: (f"attributor_{size}", {}) for name, size in _QWEN.items()},
    strict=True,
    keeps_checkpoints=False,  # Those of the six runs would take about 585 GB.
    speed=Speed(devices=8, tflops=110),  # This is 35% of an A100's peak, as in `swm plan`.
)

_SMALL = {
    "backbone": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "max_article": 120,
    "steps": 24,
    "batch_size": 4,
    "validations": 3,
    "learning_rate": 1e-3,
}
CPU = Preset(
    "cpu",
    {"1 layer": ("wm_small", {"network.layers": 1}), "3 layers": ("wm_small", {})},
    {"1 layer": ("attributor_small", {"network.layers": 1}), "3 layers": ("attributor_small", {})},
    {
        "time-llm": _SMALL,
        "chattime": _SMALL,
        "fnf": _SMALL | {"rounds": 2, "reviewed": 3, "agent_tokens": 48},
        "llmforecasting": _SMALL
        | {"max_items": 3, "summary_tokens": 32, "reasoning_tokens": 16, "candidates": 4},
    },
    {"train": 96, "valid": 16, "test": 64},
)

PRESETS = {preset.name: preset for preset in (PAPER, CPU)}
