"""Exports one of a run's checkpoints as a finished model."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.export import check_dtype, export
from swm_jax.models.qwen.folder import CODE_FILES, ModelFolder
from swm_jax.models.qwen.network import merge_weights
from swm_jax.models.qwen.own_head import stored_head
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.training.checkpoints import Checkpoints
from swm_jax.training.metrics_log import valid_losses, validations
from swm_jax.training.run_file import CODE, RunFile
from swm_jax.training.step import make_blueprint, starting_weights
from swm_jax.training.validation import better_baseline

log = logging.getLogger(__name__)

NOT_SAVED = "No step has been saved yet. Let the run reach its first checkpoint."


def export_run(
    workdir: Location, out: Location, step: int | None = None, dtype: str | None = None
) -> int:
    """Writes a checkpoint of a training run as a Hugging Face folder, and returns its step.

    `train` already exports the best step when it ends. Use this for a run that is unfinished, for
    its latest step, or for smaller files. It works on any devices, whichever ones trained the run.
    The folder is fit to share, since it holds no path of this machine.

        export("runs/wm", "wm-bf16", dtype="bfloat16")

    Args:
        workdir: The folder that was given to `train`.
        out: The folder to write. It must be new, empty, or an earlier export of the same run.
        step: The step to export. A run keeps only its best step, the default, and its latest.
            A run that started as the reader can also export step 0.
        dtype: "float32" or "bfloat16", for the backbone. The default is the config's
            `export_dtype`. A run that used LoRA must be exported in float32.
    """
    workdir, out = as_path(workdir), as_path(out)
    run = RunFile.read(workdir)
    run.check_own_export(out, workdir)
    dtype = dtype or run.config.export_dtype
    check_dtype(dtype, bool(run.config.network.lora_rank))
    with closing(Checkpoints(workdir, read_only=True)) as checkpoints:
        best, latest = best_step(run, checkpoints), checkpoints.latest
        if not latest:
            raise SwmError(NOT_SAVED, file=workdir)
        step = best if step is None else step
        if step not in (checkpoints.best, latest) and not (
            step == 0 and run.config.starts_as_reader
        ):
            raise SwmError(
                f"Step {step} is not kept. Name the best, {best}, or the latest, {latest}.",
                file=workdir,
            )
        export_step(run, checkpoints, step, out, dtype, make_mesh(), to_share=True)
    return step


def best_step(run: RunFile, checkpoints: Checkpoints) -> int:
    """Returns the step to export. Step 0 counts only if it is the reader, which already reads."""
    best = checkpoints.best
    return 0 if run.config.starts_as_reader and is_worse_than_start(checkpoints, best) else best


def is_worse_than_start(checkpoints: Checkpoints, step: int) -> bool:
    """Says whether a step's validation loss is worse than that of the untrained model."""
    at_start = valid_losses(checkpoints.workdir).get(0, math.inf)
    return step > 0 and (checkpoints.valid_loss(step) or 0) > at_start


def export_step(
    run: RunFile,
    checkpoints: Checkpoints,
    step: int,
    out: Path,
    dtype: str,
    mesh: Mesh,
    to_share: bool = False,
) -> None:
    with hosts.together():
        backbone = ModelFolder(run.backbone)
        if run.fingerprint and run.fingerprint != backbone.fingerprint():
            raise SwmError(
                "These are not the weights that the run began with. Restore them.",
                file=run.backbone,
            )
        code = {role: checkpoints.workdir / CODE / CODE_FILES[role] for role in run.card.code}
        head = stored_head(code["head"], run.card.code["head"].sha256) if "head" in code else None
        blueprint = make_blueprint(run.config, backbone, head)
        if run.config.starts_as_reader:
            blueprint = replace(blueprint, storage=backbone.narrowest_dtype())
        graph, shapes = blueprint.outline(mesh)
        # Checkpoints hold neither frozen weights nor step 0, so those come from the backbone.
        unsaved = {n: shapes.pop(n) for n in list(shapes) if not step or blueprint.is_frozen(n)}
        weights = starting_weights(run.config, blueprint, backbone, unsaved, mesh)
    scores = validations(checkpoints.workdir).get(step, {})
    valid_loss = scores.pop("valid_loss", None)
    if step:
        weights |= checkpoints.restore(step, "weights", shapes)
        valid_loss = checkpoints.valid_loss(step)
    facts = {"step": step, "valid_loss": valid_loss, "scores": scores, "run": run.identity}
    facts["settings"] = _shareable(run.settings)
    # Each seed's best step is pooled with the others'. Any other step is pooled only by number.
    named = None if step == best_step(run, checkpoints) else step
    facts["recipe"] = run.recipe(backbone, named, checkpoints.latest, dtype)
    beaten_by = "step 0" if is_worse_than_start(checkpoints, step) else better_baseline(scores)
    card = run.card.model_copy(update=facts | {"unlearned": bool(beaten_by)})
    export(merge_weights(graph, weights), card, backbone, out, dtype, code.values(), to_share)
    validated = "not validated" if valid_loss is None else f"validation loss {valid_loss:.4g}"
    log.info("Exported step %d (%s).", step, validated)
    if beaten_by:
        log.warning("This step did worse than %s. Its card and its results will say so.", beaten_by)


def _shareable(settings: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the prompt, the backbone and the head, which have their own fields."""
    elsewhere = ("kind", "prompt.", "backbone", "network.head")
    return {key: value for key, value in settings.items() if not key.startswith(elsewhere)}
