"""A workdir's `run.json`, which records what the run is, so that it can be resumed or exported."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.qwen.card import Card, OwnFile, Role
from swm_jax.models.qwen.export import check_replaceable
from swm_jax.models.qwen.folder import CARD, CODE_FILES, ModelFolder
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.support.cache import cache_key
from swm_jax.support.errors import SwmError, located
from swm_jax.support.files import as_path, atomic, read_json, read_versioned, sha256, write_json
from swm_jax.support.times import day_of
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import flatten
from swm_jax.training.metrics_log import valid_losses
from swm_jax.training.splits import Splits

FORMAT_VERSION = 1
NAME = "run.json"
CODE = "code"  # This folder keeps copies of the user's own head and loss.

# These settings may change when a run is resumed, because they do not affect what it learns. Data
# files and the loss's file are compared by their content, so their names may change too.
_FREE_TO_CHANGE = re.compile(
    r"packing\..*|replicas|network\.remat|checkpoint_every|export_dtype|preflight|profile"
    r"|backbone_released|wandb_project|data\.(train|valid)|loss\.file"
    r"|validate_every|checkpoint_minutes|data\.max_unlabelled"
)


class RunFile(BaseModel):
    format_version: int = FORMAT_VERSION
    config: TrainConfig
    backbone: str  # This is a hub id or an absolute path, so that exports work from any folder.
    # Checkpoints leave out frozen weights. If there are any, the backbone's fingerprint is kept, so
    # that we can check that they have not changed.
    fingerprint: str | None
    card: Card
    # The first release kept training transitions whose price history holds a validation target. Its
    # runs lack this field, and must keep those transitions when they are resumed.
    keeps_leaks: bool = True

    @classmethod
    def of(
        cls, config: TrainConfig, splits: Splits, backbone: ModelFolder, keeps_leaks: bool = False
    ) -> Self:
        local = as_path(config.backbone).is_dir()
        source = str(backbone.path.resolve()) if local else config.backbone
        card = _card(config, splits, backbone)
        network = config.network
        frozen = network.freeze_embeddings or network.lora_rank or config.starts_as_reader
        fingerprint = backbone.fingerprint() if frozen else None
        return cls(
            config=config,
            backbone=source,
            fingerprint=fingerprint,
            card=card,
            keeps_leaks=keeps_leaks,
        )

    @property
    def identity(self) -> str:
        """A hash of the settings and the data that decide what the run learns."""
        code = [file.sha256 for file in self.card.code.values()]
        return cache_key(self.settings, self.card.data_sha256, *code).hex()[:16]

    def recipe(self, backbone: ModelFolder, *export: Any) -> str:
        """A hash of all that decides the weights of an export, apart from the seed."""
        settings = self.settings | {"seed": None, "backbone": backbone.identity().hex()}
        # A resumed run may change these, but they decide which steps can be the best.
        validated = self.config.checkpoint_every or self.config.validate_every
        code = [file.sha256 for file in self.card.code.values()]
        data = self.card.data_sha256, self.keeps_leaks
        return cache_key(settings, validated, data, code, export).hex()[:16]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that decide what the run learns, by their dotted keys."""
        every = flatten(self.config.model_dump(mode="json"))
        return {key: x for key, x in every.items() if not _FREE_TO_CHANGE.fullmatch(key)}

    def check_own_export(self, out: Path, workdir: Path) -> None:
        """Refuses to replace anything in `out` but an earlier export of this same run."""
        if out.resolve() == Path(self.backbone):
            raise SwmError("This is the run's own backbone. Name a new folder.", file=out)
        check_replaceable(out)
        if not (out / CARD).exists():
            return
        with located(out / CARD):
            theirs = Card.model_validate(read_json(out / CARD))
        is_own = theirs.run == self.identity
        if theirs.run is None:  # The first release's cards name no run, so compare data and loss.
            same_data = (theirs.kind, theirs.data_sha256) == (self.card.kind, self.card.data_sha256)
            is_own = same_data and theirs.valid_loss == valid_losses(workdir).get(theirs.step)
        if not is_own:
            raise SwmError(
                "This is another run's model, and would be lost. Move it, or name a new folder.",
                file=out,
            )

    @classmethod
    def read(cls, workdir: Path) -> Self:
        if not (workdir / NAME).exists():
            raise SwmError(
                f"There is no {NAME} here. Name the workdir of `swm train`, which must be on a "
                "disk that all its hosts share.",
                file=workdir,
            )
        with located(workdir / NAME):
            return cls.model_validate(read_versioned(workdir / NAME, FORMAT_VERSION))

    def write(self, workdir: Path, code: dict[str, Path]) -> None:
        write_json(workdir / NAME, self.model_dump(mode="json"))
        for role, path in code.items():
            with atomic(workdir / CODE / CODE_FILES[role]) as copy:
                copy.write_bytes(path.read_bytes())

    def check_same_run(self, workdir: Path) -> None:
        """Refuses a workdir that began with other settings or other data."""
        saved = self.read(workdir)
        old = saved.settings
        changes = {key: repr(old[key]) for key, x in self.settings.items() if old[key] != x}
        files = {"data.train": self.config.data.train, "data.valid": self.config.data.valid}
        for key, hashes in self.card.data_sha256.items():
            if hashes != saved.card.data_sha256[key]:
                changes[key] = f"other data than is now in {', '.join(files[key]) or 'no file'}"
        keys: dict[Role, str] = {"head": "network.head", "loss": "loss.file"}
        for role, key in keys.items():
            before, now = saved.card.code.get(role), self.card.code.get(role)
            if (before and before.sha256) != (now and now.sha256):
                copy = workdir / CODE / CODE_FILES[role]
                changes.setdefault(key, f"the code in {copy}" if before else f"our {role}")
        if self.fingerprint != saved.fingerprint:
            changes.setdefault("backbone", f"other weights than {self.backbone} has now")
        for key, was in changes.items():
            raise SwmError(
                f"The run in this folder began with {was}. Restore that to continue the run, or "
                "start a new run in another folder.",
                file=workdir,
                field=key,
            )


def code_files(config: TrainConfig, backbone: ModelFolder) -> dict[str, Path]:
    """Returns the user's own files that the run uses. A finished model brings its own head."""
    files = config.own_files
    if backbone.card:
        files.pop("head", None)
        if backbone.card.head == "own":
            files["head"] = backbone.path / CODE_FILES["head"]
    return files


def _card(config: TrainConfig, splits: Splits, backbone: ModelFolder) -> Card:
    transitions = [entry.transition for entry in splits.train + splits.valid]
    dates = [day_of(transition.t) for transition in transitions]
    fitted = [day_of(entry.transition.t) for entry in splits.train]
    steps = sorted(entry.transition.step for entry in splits.train)
    # Records that were built with the last-price cutoff hold no later news. A model that learns
    # only from such records has that cutoff, whatever the config says.
    built = {getattr(transition, "news_cutoff", None) for transition in transitions}
    name, released = config.backbone, RELEASE_DATES.get(config.backbone)
    if backbone.card:  # A model that is trained further has still seen what it saw before.
        earlier = backbone.card_of(config.kind)
        name, released = earlier.backbone, earlier.backbone_released
        dates += filter(None, [earlier.last_training_date])
        fitted += filter(None, [earlier.fitted_until or earlier.last_training_date])
    elif config.starts_as_reader:  # The reader's constants were fitted on days of their own.
        dates.append(Constants.shipped().last_day)
    files = code_files(config, backbone)
    return Card(
        kind=config.kind,
        head="own" if "head" in files else "reader" if config.starts_as_reader else "linear",
        code={role: OwnFile(name=path.name, sha256=sha256(path)) for role, path in files.items()},
        prompt=config.prompt,
        temperature=config.loss.temperature if config.kind == "attributor" else 1.0,
        backbone=name,
        backbone_released=config.backbone_released or released,
        teachers=tuple(sorted({t.teacher for t in transitions if t.teacher})),
        data_sha256=splits.sha256,
        last_training_date=max(dates),
        fitted_until=max(fitted),
        news_cutoff="last-price" if built == {"last-price"} else config.data.news_cutoff,
        # The 95th percentile is used, since a few gaps in the prices do not teach a longer step.
        longest_step=steps[len(steps) * 19 // 20],
    )
