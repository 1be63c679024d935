"""The subcommand that exports a run's model, and publishes it."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from swm_jax.support.errors import SwmError


def export(
    workdirs: Annotated[
        list[Path],
        Argument(
            metavar="WORKDIR",
            help="The folder of a run, finished or not. For both models, name two runs or a demo's "
            "folder. A finished model's folder can be pushed or paired too.",
        ),
    ],
    out: Annotated[Path | None, Option(help="The model folder to write.")] = None,
    step: Annotated[
        int | None,
        Option(help="The step to export: the best, which is the default, or the latest."),
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16"] | None,
        Option(help="The type of the backbone's weights. By default the config's export_dtype."),
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="A calibration of the two models, to go with them.")
    ] = None,
    push: Annotated[
        str | None,
        Option(metavar="REPO", help="Publish to this Hugging Face repository, named OWNER/NAME."),
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Make a new repository public. By default it is private.")
    ] = False,
    replace: Annotated[
        bool,
        Option("--replace", help="Replace another model, or an edited card, in the repository."),
    ] = False,
    licence: Annotated[
        str | None,
        Option("--license", metavar="ID", help="The licence to publish under, such as apache-2.0."),
    ] = None,
) -> None:
    """Write a run's checkpoint as a Hugging Face folder, with any LoRA merged in, or publish it.

    Pushing needs a token that may write, from `hf auth login` or HF_TOKEN.

    Example: swm export runs/wm_8b --out wm-8b --dtype bfloat16, or for both models, swm export
    runs/wm_8b runs/attributor_8b --calibration calibration.json --push OWNER/swm-8b
    """
    if push is None and (public or replace or licence):
        raise SwmError("--public, --replace and --license are for the hub. Give --push REPO too.")
    from swm_jax.training.publish import Push, publish

    wish = None if push is None else Push(push, public, replace, licence)
    address = publish(workdirs, out, wish, calibration, step, dtype)
    for place in filter(None, (out, address)):
        print(place)
