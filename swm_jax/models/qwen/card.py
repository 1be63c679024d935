"""`swm.json`: what a finished model is, how to prompt it, and what it may have seen."""

from datetime import date

from pydantic import BaseModel, ConfigDict, PositiveFloat

from swm_jax.inputs.prompts import Kind, PromptFormat
from swm_jax.models.qwen.network import Head

FORMAT_VERSION = 1


class Card(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    kind: Kind
    head: Head = "linear"
    prompt: PromptFormat
    temperature: PositiveFloat = 1.0  # Divides an attributor's outputs before the softmax.
    backbone: str
    backbone_released: date | None = None
    teachers: tuple[str, ...] = ()  # As the training records name them.
    data_sha256: dict[str, tuple[str, ...]] = {}
    last_training_date: date | None = None  # The latest target trained or validated on.
    step: int = 0
    valid_loss: float | None = None
