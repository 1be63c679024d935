"""Puts one model, or both models and their calibration, on the hub or in a folder to share."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from swm_jax.models.calibration.calibration import Calibration
from swm_jax.models.loading import CALIBRATION_FILE, SUBFOLDERS, PairFolder
from swm_jax.models.qwen.card import Card
from swm_jax.models.qwen.export import README, check_dtype, is_exported
from swm_jax.models.qwen.folder import CARD, ModelFolder
from swm_jax.models.qwen.readme import Section, readme
from swm_jax.models.qwen.sharing import without_paths
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import as_path, atomic, locked
from swm_jax.support.hub import local_file
from swm_jax.support.hub_upload import Repository, check_name
from swm_jax.support.progress import progress
from swm_jax.training.checkpoints import has_checkpoints
from swm_jax.training.destination import licence_in, sealed, survey
from swm_jax.training.export_run import NOT_SAVED, export_run
from swm_jax.training.run_file import RunFile

log = logging.getLogger(__name__)

SCRATCH = ".to-publish"  # An export that is not kept goes here, since the run's disk has room.

Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class Push:
    repo: str
    public: bool = False  # Whether a new repository is public. One that exists stays as it is.
    replace: bool = False  # Whether to replace another model, or a README that someone wrote.
    licence: str | None = None  # One of the hub's identifiers, such as "apache-2.0".


class _Model(NamedTuple):
    source: Path
    card: Card
    finished: ModelFolder | None  # This is None if a checkpoint must be exported first.


def publish(
    sources: Sequence[Location],
    out: Location | None = None,
    push: Push | None = None,
    calibration: Location | None = None,
    step: int | None = None,
    dtype: str | None = None,
) -> str | None:
    """Writes the models to `out`, or pushes them, or both. Returns the repository's address.

    `sources` is one or two runs or finished models, or a demo's or an export's folder of both.
    A finished run gives its model as it is, unless `step` or `dtype` asks for another.
    """
    paths, out = [*map(as_path, sources)], as_path(out) if out else None
    if not (out or push):
        raise SwmError("Give --out FOLDER, --push REPO or both, to say where the model goes.")
    if push:
        _check_push(push)
    if len(paths) == 1 and (pair := PairFolder(paths[0])).holds_both:
        paths = [pair.world_model.parent, pair.attributor.parent]
        calibration = calibration or (pair.calibration if pair.calibration.exists() else None)
    _check_choices(len(paths), calibration, step, dtype)
    # Such a folder is an ordinary export. With no checkpoints, the finished model is copied.
    alone_in_out = out if len(paths) == 1 and has_checkpoints(paths[0]) else None
    anew = bool(step is not None or dtype or alone_in_out)
    models = _by_subfolder([_open(path, anew, dtype) for path in paths])
    fitted = _fitted(calibration, models) if calibration else None
    cards = {subfolder: model.card for subfolder, model in models.items()}
    if out:
        _check_out(out, models, cards, bool(fitted))
    if push:
        repository, replaceable, licence = _open_repository(push, cards, bool(fitted))

    with ExitStack() as stack:
        folders = {
            subfolder: model.finished
            or stack.enter_context(_exported(model.source, alone_in_out, step, dtype))
            for subfolder, model in models.items()
        }
        if alone_in_out and not push:
            return None
        files = _files(folders) | ({CALIBRATION_FILE: fitted} if fitted else {})
        if out and not alone_in_out:
            _write(files | _readme(folders, None, None, bool(fitted)), out)
        if not push:
            return None
        files |= _readme(folders, push.repo, licence, bool(fitted))
        _commit(repository, files, replaceable - files.keys(), folders)
    return repository.url


def _check_push(push: Push) -> None:
    check_name(push.repo)
    if push.licence is not None and not re.fullmatch(r"[a-z][a-z0-9.+-]*", push.licence):
        raise SwmError("Give one of the hub's identifiers, such as apache-2.0.", field="--license")


def _check_choices(
    count: int, calibration: Location | None, step: int | None, dtype: str | None
) -> None:
    if calibration and count == 1:
        raise SwmError("A calibration goes with both models. Name both.", field="--calibration")
    if step is not None and count > 1:
        raise SwmError(
            "Each run has its own steps. Export each with --out, and then name the two folders.",
            field="--step",
        )
    if calibration and dtype:
        raise SwmError(
            "The calibration would not fit models of another type. Export each run with --out, "
            "calibrate those two folders, and then name them.",
            field="--dtype",
        )


def _open(source: Path, anew: bool, dtype: str | None) -> _Model:
    for path in () if anew and has_checkpoints(source) else (source, source / "model"):
        if (path / CARD).exists() and (folder := ModelFolder(path)).card:
            if anew:
                raise SwmError(
                    "There are no checkpoints here, so the finished model can only be taken as it "
                    "is. Leave out --step and --dtype, or name a run that has checkpoints.",
                    file=source,
                )
            return _Model(source, folder.card, folder)
    run = RunFile.read(source)
    check_dtype(dtype or run.config.export_dtype, bool(run.config.network.lora_rank))
    if not has_checkpoints(source):
        raise SwmError(NOT_SAVED, file=source)
    return _Model(source, run.card.model_copy(update={"run": run.identity}), None)


def _by_subfolder(models: Sequence[_Model]) -> dict[str, _Model]:
    if len(models) == 1:
        return {"": models[0]}
    if sorted(model.card.kind for model in models) != sorted(SUBFOLDERS):
        raise SwmError("Name one model, or one world model and one attributor.")
    kinds: dict[str, _Model] = {model.card.kind: model for model in models}
    return {subfolder: kinds[kind] for kind, subfolder in SUBFOLDERS.items()}


def _fitted(calibration: Location, models: Mapping[str, _Model]) -> Path:
    """Returns the calibration's file, after checking that it was fitted for these models."""
    identities: dict[str, str] = {}
    for source, card, folder in models.values():
        if folder is None:
            raise SwmError(
                "This run has no finished model. Name the folder that was calibrated.", file=source
            )
        identities[card.kind] = folder.identity(card.prompt.template).hex()[:16]
    with located(calibration):
        Calibration.load(calibration).check_models(identities)
    return local_file(calibration)


def _check_out(
    out: Path, models: Mapping[str, _Model], cards: Mapping[str, Card], calibrated: bool
) -> None:
    if (alone := models.get("")) and not alone.finished:
        return RunFile.read(alone.source).check_own_export(out, alone.source)
    if out.is_file():
        raise SwmError("This is a file. Name a new folder.", file=out)
    paths = {path.relative_to(out).as_posix() for path in out.rglob("*") if not path.is_dir()}
    if others := paths - survey(paths, out.joinpath, cards, calibrated).own:
        raise SwmError(f"This would lose {_some(others)}. Name a new folder.", file=out)


def _open_repository(
    push: Push, cards: Mapping[str, Card], calibrated: bool
) -> tuple[Repository, set[str], str | None]:
    """Returns the repository, the files in it that may be replaced or removed, and the licence."""
    repository = Repository(push.repo, push.public)
    own, in_the_way = survey(repository.files, repository.fetch, cards, calibrated)
    if in_the_way and not push.replace:
        raise SwmError(
            f"The push would replace or remove {_some(in_the_way)}, which it cannot write again "
            "from these runs. Name another repository, or give --replace.",
            file=push.repo,
        )
    log.info("%s is %s.", push.repo, "private" if repository.private else "public")
    if push.public and repository.private:
        log.warning("--public is for a new repository. Change this one in its settings on the hub.")
    if code := {file.name for card in cards.values() for file in card.code.values()}:
        log.info("Your own code goes with the model, unchanged: %s.", _some(code))
    # The licence of another run's model may not suit this one, which may have learned other data.
    same_runs = not any(PurePosixPath(name).name == CARD for name in in_the_way)
    earlier = licence_in(repository.fetch(README)) if README in own and same_runs else None
    return repository, own | in_the_way, push.licence or earlier


@contextmanager
def _exported(
    workdir: Path, out: Path | None, step: int | None, dtype: str | None
) -> Iterator[ModelFolder]:
    with ExitStack() as stack:
        if out is None:
            stack.enter_context(locked(scratch := workdir / SCRATCH))
            shutil.rmtree(scratch, ignore_errors=True)  # A push that was killed leaves it behind.
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            out = scratch / "model"
        export_run(workdir, out, step, dtype)
        yield ModelFolder(out)


def _files(folders: Mapping[str, ModelFolder]) -> Files:
    """Returns each file's path or new content, leaving out the READMEs and any stray file."""
    files: Files = {}
    for subfolder, folder in folders.items():
        assert folder.card is not None
        found = {path.name: path for path in sorted(folder.checked_path.iterdir())}
        for name, content in (found | without_paths(folder)).items():
            if is_exported(name, folder.card.code) and name != README:
                files[str(PurePosixPath(subfolder, name))] = content
    return files


def _readme(
    folders: Mapping[str, ModelFolder], repo: str | None, licence: str | None, calibrated: bool
) -> Files:
    sections = [
        Section(folder.card, folder.lineage, folder.architecture.num_hidden_layers, subfolder)
        for subfolder, folder in folders.items()
        if folder.card
    ]
    return {README: sealed(readme(sections, repo, licence, calibrated))}


def _write(files: Files, out: Path) -> None:
    with atomic(out) as folder, progress("Copying", len(files)) as advance:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                (folder / name).write_bytes(content)
            else:
                shutil.copyfile(content, folder / name)
            advance()


def _commit(
    repository: Repository, files: Files, stale: set[str], folders: Mapping[str, ModelFolder]
) -> None:
    size = sum(len(x) if isinstance(x, bytes) else x.stat().st_size for x in files.values())
    log.info("Pushing %d files, %s MB.", len(files), f"{size / 1e6:,.1f}")
    cards = [folder.card for folder in folders.values() if folder.card]
    steps = " and ".join(f"the {c.kind.replace('_', ' ')} at step {c.step}" for c in cards)
    repository.commit(files, stale, f"Publish {steps}")
    if stale:
        log.info("Removed, as no longer part of the model: %s.", _some(stale))


def _some(names: set[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(sorted(names)[:3]) + more
