"""`swm.json`: what a finished model is, how to prompt it, and what it may have seen."""

from datetime import date

from pydantic import BaseModel, ConfigDict, PositiveFloat

from swm_jax.inputs.prompts import Kind, PromptFormat
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.network import Head
from swm_jax.records.candidates import Cutoff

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
    # Folders of the first release lack these.
    fitted_until: date | None = None  # The latest target trained on.
    news_cutoff: Cutoff | None = None
    longest_step: PositiveFloat = 1  # In days, from a last price to its target.
    unlearned: bool = False  # Its validation loss is above that of step 0.
    run: str | None = None  # Tells the exports of one run from another's.
    lora: Lora | None = None  # Of the adapters that were merged in, and are also kept apart.
    weights_sha256: dict[str, str] = {}  # By file.

    def identity_json(self) -> str:
        """Calibrations name a model by this, so it must stay as the first release wrote it."""
        names = list(Card.model_fields)
        return self.model_dump_json(include=set(names[: names.index("fitted_until")]))
