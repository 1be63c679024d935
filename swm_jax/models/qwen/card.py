"""A finished model's card, `swm.json`: what it is, how to prompt it, and what it has seen."""

import os
from datetime import date
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from swm_jax.method.candidates import Cutoff
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.prompts import Kind, PromptFormat

FORMAT_VERSION = 1

Role = Literal["head", "loss"]  # What a file of the user's own can replace.
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class OwnFile(BaseModel):
    """A Python file of the user's that the model was trained with."""

    model_config = ConfigDict(frozen=True)

    name: str
    sha256: Digest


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
    recipe: str | None = None  # A hash that is the same for exports that differ only in their seed.
    # `lora` describes any adapters. They are merged into the weights, and also stored separately.
    lora: Lora | None = None
    weights_sha256: dict[str, str] = {}  # The checksum of each weights file, by its name.
    code: dict[Role, OwnFile] = {}
    # These are the settings that decided what it learned, by their dotted keys.
    settings: dict[str, Any] = {}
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


class Lineage(BaseModel):
    """The file's `lineage` key, which says what the model was made from.

    The defaults stand for "not recorded", as in the folders that earlier releases wrote.
    """

    model_config = ConfigDict(frozen=True)

    hub_id: str | None = None  # The pretrained backbone's name, if it came from the hub.
    layers: PositiveInt | None = None  # How many layers the whole backbone has.
    trained_before: bool = False  # Whether the run began from a finished model.
    # Publishing removes local paths from the card, which is part of the model's identity. This maps
    # the identity that results to the one before, so that a calibration still fits.
    same_as: dict[Digest, Digest] = {}

    def base_model(self, card: Card) -> str | None:
        """Returns the backbone's hub id. The card's name alone may be a path, as in models/qwen."""
        return self.hub_id or (card.backbone if card.backbone in RELEASE_DATES else None)

    def backbone_name(self, card: Card) -> str:
        return self.base_model(card) or _last_part(card.backbone)


def without_path(name: str) -> str:
    """Shortens a path to its last part. A name such as Qwen/Qwen3-32B stays as it is."""
    if " + " in name:  # Labels from several teachers name them all.
        return " + ".join(map(without_path, name.split(" + ")))
    is_path = name.startswith(("/", "~", ".")) or "\\" in name or name.count("/") > 1
    is_file = name.endswith(".gguf") or os.path.exists(name)  # noqa: PTH110 (Path's may raise.)
    return _last_part(name) if is_path or is_file else name


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name or "unnamed"  # This class splits at either kind of slash.
