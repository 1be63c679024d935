"""The subcommand that plans a training run."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from swm_jax.interfaces.cli.options import AsJson, Template
from swm_jax.interfaces.cli.training import Config, settings_of
from swm_jax.support.tables import Table, number
from swm_jax.training.fit.rates import ASSUMED

if TYPE_CHECKING:
    from swm_jax.training.fit.plan import Plan

_SOURCES = {
    "gpu": "The memory figures are from XLA's GPU compiler, for A100s with this card's memory. "
    "They use XLA's attention, where a real run would use cuDNN's.",
    "cpu": "The memory figures are the CPU's estimate, and a GPU's can be higher. After "
    "`pip install '.[cuda]'`, they come from XLA's GPU compiler, even with no GPU.",
}
_ROOM = (
    "A whole checkpoint is written only every checkpoint_minutes, or at a stop. A best step and "
    "the last one save only the weights, unless checkpoint_every is set. So a short run may write "
    "less in all than one whole checkpoint, but the disk must still have room for whole ones."
)


def plan(
    context: typer.Context,
    config: Config,
    gpu: Annotated[
        str, Option(help="The card that the run must fit: a100-80, a100-40, h100 or 24gb.")
    ] = "a100-80",
    devices: Annotated[
        int, Option(min=1, max=1024, help="The number of devices, over all hosts.")
    ] = 8,
    tflops: Annotated[
        float,
        Option(
            min=0.001,
            help="The model TFLOP/s of one device on full rows. 110 is 35% of an A100's peak.",
        ),
    ] = 110,
    template: Template = None,
    as_json: AsJson = False,
) -> None:
    """Work out a run's memory, disk, tokens and time, with no weights and no accelerator.

    With the `cuda` extra, XLA's GPU compiler gives the memory, even where there is no GPU. Without
    it, the memory is the CPU's estimate. Override any setting with --config.KEY=VALUE.

    Example: swm plan --config wm_8b --gpu a100-80 --devices 8
    """
    settings = settings_of(config, context, template)
    from swm_jax.models.qwen.sharding import make_mesh
    from swm_jax.training.fit.gpus import simulate
    from swm_jax.training.fit.plan import make_plan

    mesh = make_mesh(settings.replicas, simulate(gpu, devices))
    result = make_plan(settings, mesh, tflops, gpu)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        _print_plan(result, tflops)


def _print_plan(plan: "Plan", tflops: float) -> None:
    needs = {
        "Parameters": plan.parameters,
        "Trainable": plan.trainable_parameters,
        "Weights, gradients and moments, per device": f"{plan.state_gib_per_device:.1f} GiB",
        "Worst step, per device": f"{plan.gib_per_device:.1f} GiB",
        "Recomputes its layers": "yes" if plan.remat else "no",
        "Row lengths to compile": plan.compiled_shapes,
        "Forecast with two such models, per device": f"{plan.forecast_gib_per_device:.1f} GiB",
        "A whole checkpoint, to resume from": f"{plan.checkpoint_gb:.1f} GB",
        "A checkpoint of only the weights": f"{plan.checkpoint_gb / 3:.1f} GB",
        "Disk at its fullest, without the backbone": f"{plan.disk_gb:.1f} GB",
        "Steps": plan.steps,
        "Tokens, without padding": plan.tokens,
        "Padding": number(plan.padding, ".1%"),
        "Checkpoints written with no stop, at most": _written(plan),
        f"Hours, if a device sustains {tflops:g} TFLOP/s": number(plan.hours, ".2f"),
    }
    for key, hours in asdict(plan).items():
        if key.endswith("_hours") and hours:
            needs[f"Of those, minutes spent {key.removesuffix('_hours')}"] = f"{60 * hours:.1f}"
    notes = [_verdict(plan), _SOURCES[plan.compiled_for], _ROOM]
    if plan.steps is None:
        notes.append("Steps, tokens and time need the data. Name it with --config.data.train=FILE.")
    else:
        notes.append(ASSUMED)
    if plan.tokens_estimated:
        notes.append("The tokens are an estimate, made without the backbone's tokenizer.")
    rows = [{"Need": need, "Amount": amount} for need, amount in needs.items()]
    Table(f"{plan.backbone} in {plan.dtype}. Devices: {plan.devices}.", rows, notes).show()


def _written(plan: "Plan") -> str | None:
    if plan.checkpoint_gb_written is None:
        return None
    whole = f"{plan.whole_checkpoints} × {plan.checkpoint_gb:.1f}"
    weights = f"{plan.weights_checkpoints} × {plan.checkpoint_gb / 3:.1f}"
    return f"{whole} + {weights} = {plan.checkpoint_gb_written:.1f} GB"


def _verdict(plan: "Plan") -> str:
    verdict = (
        f"The run {'fits' if plan.fits else 'does not fit'} {plan.devices} × {plan.gpu}: its worst "
        f"step takes {plan.gib_per_device:.1f} GiB, and JAX may use "
        f"{plan.usable_gib_per_device:.1f} GiB of each card."
    )
    remedy = "Try more devices, shorter packing.row_lengths, LoRA or a smaller config."
    return verdict if plan.fits else f"{verdict} {remedy}"
