"""The subcommand that trains a model, and the flags that name its config."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from swm_jax.environment import keep_freed_memory
from swm_jax.interfaces.cli.options import Template, parse_overrides

if TYPE_CHECKING:
    from swm_jax.training.config import TrainConfig

Config = Annotated[str, Option(help="A config file, or the name of a shipped one, such as wm_8b.")]
Coordinator = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="With several hosts, the address that host 0 listens on."),
]
Hosts = Annotated[
    int | None, Option(min=1, help="How many hosts take part, with one process each.")
]
HostIndex = Annotated[int | None, Option(min=0, help="This host's number, counting from 0.")]
Distributed = Annotated[
    bool, Option("--distributed", help="Let JAX find the other hosts, as on a TPU pod.")
]


def train(
    context: typer.Context,
    config: Config,
    workdir: Annotated[
        Path | None, Option(help="The folder for the run. By default runs/<config>.")
    ] = None,
    template: Template = None,
    coordinator: Coordinator = None,
    hosts: Hosts = None,
    host_index: HostIndex = None,
    distributed: Distributed = False,
) -> None:
    """Train a world model or an attributor, and export its best step.

    Override any setting with --config.KEY=VALUE. The same command continues a stopped run. Under
    Slurm's srun, the tasks find each other with no flags.

    Example: swm train --config wm_small --config.data.train=train.jsonl
    """
    keep_freed_memory()
    settings = settings_of(config, context, template)
    is_first = join_hosts(coordinator, hosts, host_index, distributed)
    import psutil

    from swm_jax.training import loop
    from swm_jax.training.speed import Stopwatch

    watch = Stopwatch(psutil.Process().create_time())
    model = loop.timed_training(settings, workdir or Path("runs", Path(config).stem), watch)
    if is_first:
        print(model)


def join_hosts(
    coordinator: str | None, hosts: int | None, host_index: int | None, distributed: bool
) -> bool:
    """Joins any other hosts, and says whether this is the first. The others log only errors."""
    import jax

    from swm_jax.models.qwen.hosts import connect, is_first

    connect(coordinator, hosts, host_index, distributed)
    # Asking for a host's number starts the devices, whose faults `doctor` must be able to report.
    if not jax.distributed.is_initialized() or is_first():
        return True
    logging.getLogger("swm_jax").setLevel(logging.ERROR)
    return False


def settings_of(config: str, context: typer.Context, template: Path | None) -> "TrainConfig":
    from swm_jax.models.qwen.prompts import read_template
    from swm_jax.training.config_files import load_config

    overrides = parse_overrides(context.args)
    if template:
        overrides["prompt.template"] = read_template(template)
    return load_config(config, overrides)
