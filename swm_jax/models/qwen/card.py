"""A finished model's card, `swm.json`: what it is, how to prompt it, and what it has seen."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from swm_jax.method.candidates import Cutoff
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.prompts import Kind, PromptFormat

FORMAT_VERSION = 1

Role = Literal["head", "loss"]  # What a file of the user's own can replace.


class OwnFile(BaseModel):
    """A Python file of the user's that the model was trained with."""

    model_config = ConfigDict(frozen=True)

    name: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Card(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    kind: Kind
    head: Literal["linear", "mlp", "reader", "own"] = "linear"
    prompt: PromptFormat
    temperature: PositiveFloat = 1.0  # An attributor's logits are divided by this.
    backbone: str
    backbone_released: date | None = None
    teachers: tuple[str, ...] = ()  # The models that scored the training records.
    data_sha256: dict[str, tuple[str, ...]] = {}
    # This is the day of the latest target that the model was trained or validated on.
    last_training_date: date | None = None
    step: int = 0
    valid_loss: float | None = None
    # Cards that the first release wrote lack the fields from here on.
    fitted_until: date | None = None  # The day of the latest target that it was trained on.
    news_cutoff: Cutoff | None = None
    longest_step: PositiveFloat = 1  # How many days ahead it learned to predict.
    unlearned: bool = False  # On validation, step 0 or a rule that reads no news did better.
    run: str | None = None  # The identity of the run that exported it.
    # `lora` describes any adapters. They are merged into the weights, and also stored separately.
    lora: Lora | None = None
    weights_sha256: dict[str, str] = {}  # The checksum of each weights file, by its name.
    code: dict[Role, OwnFile] = {}
    settings: dict[
        str, Any
    ] = {}  # The settings that decided what it learned, by their dotted keys.
    scores: dict[str, float] = {}  # What metrics.jsonl says of this step's validation.

    @model_validator(mode="after")
    def _names_its_head(self) -> Self:
        if self.head == "own" and "head" not in self.code:
            raise ValueError("The card does not name its head's file. Restore the file.")
        return self

    def identity_json(self) -> str:
        """Returns the fields that are part of the model's identity.

        Stored calibrations name their models by that identity, so this text must stay exactly as
        the first release wrote it.
        """
        names = list(Card.model_fields)
        return self.model_dump_json(include=set(names[: names.index("fitted_until")]))
