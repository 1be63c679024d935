"""Turns what a user names as a MODEL into a world model and an attributor."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from swm_jax.method.protocols import About, Attributor, WorldModel, about
from swm_jax.method.types import Query
from swm_jax.models import prompted
from swm_jax.models.qwen.prompts import read_template
from swm_jax.models.settings import ModelSettings
from swm_jax.support.cache import AnswerCache
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.support.hub import is_hub_id, local_folder

ZERO_SHOT = "zero-shot"
SUBFOLDERS = {"world_model": "world_model/model", "attributor": "attributor/model"}
CALIBRATION_FILE = "calibration.json"

Named = Location | WorldModel | Attributor | None  # A model's name or folder, or the model itself.


@dataclass(frozen=True)
class PairFolder:
    """A folder that stands for both models and their calibration: a demo's, or an export's."""

    path: Path

    @property
    def world_model(self) -> Path:
        return self.path / SUBFOLDERS["world_model"]

    @property
    def attributor(self) -> Path:
        return self.path / SUBFOLDERS["attributor"]

    @property
    def calibration(self) -> Path:
        return self.path / CALIBRATION_FILE

    @property
    def markets(self) -> Path:
        """A demo's own copy of its test records, which the page offers as markets."""
        return self.path / "markets.jsonl"

    @property
    def holds_both(self) -> bool:
        return self.world_model.is_dir() and self.attributor.is_dir()

    def check(self) -> None:
        if not self.holds_both:
            raise SwmError(
                "There is no finished demo here. Run `swm demo`, or give --models.",
                file=self.path,
            )


class Sources(NamedTuple):
    world_model: Any
    attributor: Any
    calibration: Path | None  # Only a folder or repository that holds both models brings one.

    def check_attributor(self) -> None:
        if self.attributor is None:
            raise SwmError(
                "This world model cannot weigh news. Name an attributor.", field="--attributor"
            )


def resolve(world_model: Named, attributor: Named) -> Sources:
    """A world model that can weigh news also serves as the attributor, unless one is named."""
    first = ZERO_SHOT if world_model is None else world_model
    if pair := _pair(first):
        if attributor is None or attributor == first:
            return pair
        first = pair.world_model
    if attributor is None:
        trained = hasattr(first, "card")  # A trained model has both methods, but only one works.
        both = _needs_no_training(first) or (hasattr(first, "weights") and not trained)
        return Sources(first, first if both else None, None)
    return Sources(first, pair.attributor if (pair := _pair(attributor)) else attributor, None)


def check_named(world_model: Named, attributor: Named) -> None:
    """Refuses a folder that holds no model, or the wrong kind, without loading any weights."""
    _folders(resolve(world_model, attributor))


def load_models(
    sources: Sources, template: Location | None, cache: AnswerCache | None, settings: ModelSettings
) -> tuple[WorldModel, Attributor | None]:
    """A model that is named twice is loaded once. `cache` is for trained networks' outputs."""
    text = read_template(as_path(template)) if template else None
    folders = _folders(sources)
    if template and not any(folder.by_authors for folder in folders.values()):
        raise SwmError("These models carry their own wording. Give no template.", file=template)

    def load(kind: Any, source: Any) -> Any:
        if kind in folders:
            from swm_jax.models.trained import DistributedModel, TrainedModel
            from swm_jax.models.zero_shot.tuned import TunedReader

            folder = folders[kind]
            if folder.card.head == "reader":
                # The two models of a pair, and later commands, share what has been read.
                return TunedReader(folder, kind, text, settings.open_cache())
            model = DistributedModel if hasattr(folder.head(), "quantiles") else TrainedModel
            return model(folder, kind, text, cache)
        return _untrained(str(source), settings) if _needs_no_training(source) else source

    world_model = load("world_model", sources.world_model)
    same = sources.attributor == sources.world_model
    attributor = world_model if same else load("attributor", sources.attributor)
    for model, method in ((world_model, "effects"), (attributor, "weights")):
        if model is not None and not callable(getattr(model, method, None)):
            raise SwmError(
                f"{type(model).__name__} has no method `{method}`. Give a folder, a hub id, "
                f"{ZERO_SHOT}, {prompted.PREFIX}NAME, or an object that has one."
            )
    if settings.dry_run:
        return _idle(world_model), attributor and _idle(attributor)
    return world_model, attributor


def _folders(sources: Sources) -> dict[str, Any]:
    """Opens the trained models' folders, by kind. JAX is imported only if there is one."""
    folders = {}
    kinds: Any = ("world_model", "attributor")
    for kind, source in zip(kinds, sources, strict=False):
        if isinstance(source, str | PathLike) and not _needs_no_training(source):
            from swm_jax.models.qwen.folder import ModelFolder

            folders[kind] = ModelFolder(source)
            folders[kind].card_of(kind)
    return folders


def _needs_no_training(source: Named) -> bool:
    prefixes = (f"{ZERO_SHOT}:", prompted.PREFIX)
    return isinstance(source, str) and (source == ZERO_SHOT or source.startswith(prefixes))


def _untrained(name: str, settings: ModelSettings) -> Any:
    if name.startswith(prompted.PREFIX):
        return prompted.PromptedModel(name.removeprefix(prompted.PREFIX), settings)
    from swm_jax.models.zero_shot.model import ZeroShot

    return ZeroShot.load(name.partition(":")[2], settings.open_cache())


def _pair(source: Named) -> Sources | None:
    """Returns what a folder or a repository holds, if that is both models."""
    if not isinstance(source, str | PathLike) or _needs_no_training(source):
        return None
    on_hub = is_hub_id(source)
    # The root's config.json is asked for only because the hub's client warns if nothing matches.
    small = ["config.json", CALIBRATION_FILE, *(f"{sub}/swm.json" for sub in SUBFOLDERS.values())]
    folder = PairFolder(local_folder(source, small) if on_hub else as_path(source))
    if not folder.holds_both:
        return None
    fitted = folder.calibration if folder.calibration.exists() else None
    if on_hub:  # Each model fetches its own weights, and only if it is used.
        world_model, attributor = (f"hf://{source}/{sub}" for sub in SUBFOLDERS.values())
        return Sources(world_model, attributor, fitted)
    return Sources(folder.world_model, folder.attributor, fitted)


@dataclass(frozen=True)
class _Idle:
    """Takes a local model's place in a dry run, which only counts requests."""

    about: About

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.zeros(len(query.news)) for query in queries]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [np.full(len(query.news) + 1, 1 / (len(query.news) + 1)) for query in queries]


def _idle(model: Any) -> Any:
    return model if isinstance(model, prompted.PromptedModel) else _Idle(about(model))
