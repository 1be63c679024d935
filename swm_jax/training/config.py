"""Every training setting, with its default. Config files and overrides are checked against this."""

import math
import os
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from swm_jax.method.candidates import Cutoff
from swm_jax.models.qwen.prompts import Kind, PromptFormat
from swm_jax.models.zero_shot.head import head_for
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import local_file

# Only a validated step can be exported, so even a short run needs enough of them to choose from.
MIN_VALIDATIONS = 10
VALIDATION_GAP = 1600  # By default, a run trains on at most this many transitions between two.


def _as_list(value: Any) -> Any:
    """Splits a list that the command line gives as `a,b`, `(a, b)` or `['a', 'b']`."""
    if isinstance(value, os.PathLike):
        return [value]
    if not isinstance(value, str):
        return value
    if value[:1] + value[-1:] in ("()", "[]"):
        value = value[1:-1]
    return [part.strip(" '\"") for part in value.split(",") if part.strip()]


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _known_head(head: str) -> str:
    if head not in ("linear", "mlp", "reader") and not head.endswith(".py"):
        raise ValueError(f"Use linear, mlp, reader or a file that ends in .py, not {head!r}.")
    return head


def _auto_or_bool(value: Any) -> Any:
    try:
        return value if value == "auto" else TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise ValueError(f"Use auto, True or False, not {value!r}.") from None


PathText = Annotated[str, BeforeValidator(_as_text)]
Files = Annotated[tuple[PathText, ...], BeforeValidator(_as_list)]
Lengths = Annotated[tuple[PositiveInt, ...], BeforeValidator(_as_list), Field(min_length=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataConfig(Settings):
    train: Files = ()  # Each entry is a path, a glob or an hf:// file.
    valid: Files = ()
    # If `valid` is empty, this share of the training data, from the latest days, is held out.
    valid_fraction: Fraction = 0.1
    # A run refuses data in which more than this share of the transitions with news lack a score.
    max_unlabelled: Annotated[float, Field(ge=0, le=1)] = 0.05
    news_cutoff: Cutoff = "target"
    # The attributor sees at most this many of a transition's items, drawn at random. 0 keeps all.
    max_news: NonNegativeInt = 30
    # An attributor's epoch has up to this many null transitions for each attributed one.
    null_ratio: NonNegativeFloat = 1.0


class NetworkConfig(Settings):
    layers: PositiveInt | None = None  # If this is set, only the backbone's first layers are kept.
    freeze_embeddings: bool = False
    # The head is "linear", "mlp", "reader" or a Python file that defines `Head`. "reader" starts a
    # model as `zero-shot`, with the backbone frozen. A finished model keeps the head it has.
    head: Annotated[PathText, AfterValidator(_known_head)] = "linear"
    # If this is above 0, the backbone is frozen, and only the head and adapters of this rank train.
    lora_rank: NonNegativeInt = 0
    lora_scale: PositiveFloat = 2.0  # This is LoRA's alpha divided by its rank.
    # The output of "linear" and "mlp" is multiplied by this. A power of two folds into the exported
    # head exactly.
    output_scale: PositiveFloat = 1.0
    # "auto" means float32 on a CPU, and bfloat16 on an accelerator.
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    # True recomputes each layer in the backward pass, which saves memory. False keeps the results
    # of its matrix products, which saves time. "auto" keeps them if the compiled step has room.
    remat: Annotated[Literal["auto"] | bool, BeforeValidator(_auto_or_bool)] = "auto"


class LossConfig(Settings):
    # The world model learns from this many of the posterior's largest entries.
    top_k: PositiveInt = 30
    # False leaves the null outcome out of the world model's posterior, so that a weak cause can
    # weigh as much as a strong one.
    include_null: bool = True
    temperature: PositiveFloat = 0.5  # The attributor's outputs are divided by this.
    # A Python file whose `world_model_loss` or `attributor_loss` replaces that of method/losses.py.
    file: PathText = ""


class OptimizerConfig(Settings):
    learning_rate: PositiveFloat = 2e-5
    head_multiplier: PositiveFloat = 1.0  # The head's learning rate is this many times as high.
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    b1: Fraction = 0.9
    b2: Fraction = 0.999
    eps: PositiveFloat = 1e-8


class PackingConfig(Settings):
    """These settings change the speed and the memory of a run, but never its result."""

    row_lengths: Lengths = (*range(1024, 3073, 256), 3584, 4096)
    # A run compiles its step for only this many of those lengths, which it picks to suit its data.
    shapes: Annotated[int, Field(ge=1, le=8)] = 2
    rows_per_device: PositiveInt = 1  # Each device computes this many rows at once.
    share_prefixes: bool = True


class TrainConfig(Settings):
    kind: Kind
    backbone: PathText = ""  # This is a hub id or a folder.
    backbone_released: date | None = None  # Give this if we do not know the backbone's date.
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42
    batch_size: PositiveInt = 32  # A step has this many transitions, over all devices.
    epochs: PositiveFloat = 1
    max_steps: PositiveInt | None = None  # If this is set, it replaces `epochs`.
    # The run validates every this many steps, and saves the weights if they are the best so far.
    # By default it validates after each tenth of its steps, and at least every 1,600 transitions.
    validate_every: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 10  # It saves all that resuming needs this often.
    # If this is set, it replaces those two: the run validates and saves every this many steps.
    checkpoint_every: PositiveInt | None = None
    # The devices hold this many copies of the weights. With 1, a single copy is split over them
    # all.
    replicas: PositiveInt = 1
    export_dtype: Literal["float32", "bfloat16"] = "float32"  # The head is always fp32.
    preflight: bool = True  # Check the memory and the disk before fetching any weight.
    profile: bool = False  # Write a profiler trace of three steps to WORKDIR/tensorboard.
    wandb_project: str = ""  # If this is set, the metrics also go to Weights & Biases.
    prompt: PromptFormat
    data: DataConfig = DataConfig()
    network: NetworkConfig = NetworkConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    packing: PackingConfig = PackingConfig()
    # This is no setting. `load_config` notes here the keys that its overrides named.
    overridden: frozenset[str] = Field(frozenset(), exclude=True, repr=False)

    @model_validator(mode="after")
    def _rows_hold_a_prompt(self) -> Self:
        if max(self.packing.row_lengths) < self.prompt.max_tokens:
            raise SwmError(
                f"No row holds a whole prompt. Add a length of {self.prompt.max_tokens} or more.",
                field="packing.row_lengths",
            )
        return self

    @model_validator(mode="after")
    def _reader_can_read(self) -> Self:
        faults = {
            "network.layers": self.network.layers,
            "network.lora_rank": self.network.lora_rank,
            "prompt.template": not head_for(self.prompt.template, self.kind),
        }
        for key in (key for key in faults if self.starts_as_reader and faults[key]):
            raise SwmError(
                'The head "reader" needs the frozen layers of zero-shot, and a prompt that begins '
                "and ends as its does. Start from the config wm_reader or attributor_reader.",
                field=key,
            )
        return self

    def steps_between_validations(self, steps: int) -> int:
        """Returns the interval for a run of so many steps."""
        usual = max(1, min(steps // MIN_VALIDATIONS, VALIDATION_GAP // self.batch_size))
        return self.checkpoint_every or self.validate_every or usual

    def validations(self, steps: int) -> int:
        """Counts the validations in a run of so many steps, apart from that of step 0."""
        return math.ceil(steps / self.steps_between_validations(steps))

    @property
    def starts_as_reader(self) -> bool:
        return self.network.head == "reader"

    @property
    def own_files(self) -> dict[str, Path]:
        """The Python files that the user names for the "head" and the "loss"."""
        head = self.network.head if self.network.head.endswith(".py") else ""
        files = {"head": head, "loss": self.loss.file}
        return {role: local_file(file) for role, file in files.items() if file}
