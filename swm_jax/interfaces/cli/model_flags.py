"""The flags that name models and say how to ask them. Every command that uses models has them."""

import functools
import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from swm_jax.interfaces.cli.costs import check_prices, print_requests
from swm_jax.interfaces.cli.flag_groups import Command, with_flags, with_server_flags
from swm_jax.interfaces.cli.options import DryRunFlag, InputPrice, OutputPrice, day_option
from swm_jax.support.errors import SwmError

if TYPE_CHECKING:
    from swm_jax.analyst.social_world_model import SocialWorldModel
    from swm_jax.models.settings import DryRun, ModelSettings

_BOTH = (
    "Name the world model and the attributor at once: zero-shot (the default), "
    "zero-shot:BACKBONE, llm:NAME, or a folder or hub id that holds both, such as runs/demo."
)
_ONE = "Name the {} alone: a trained model's folder or hub id, or anything that --models takes."
_CONTROL = "Also ask an llm: model about each past day without its news, to test what it remembers."


@dataclass
class ModelFlags:
    models: Annotated[str | None, Option(metavar="MODEL", help=_BOTH)] = None
    world_model: Annotated[str | None, Option(metavar="MODEL", help=_ONE.format("world model"))] = (
        None
    )
    attributor: Annotated[str | None, Option(metavar="MODEL", help=_ONE.format("attributor"))] = (
        None
    )
    template: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A Jinja prompt template, for models that the paper's authors' code saved.",
        ),
    ] = None
    cache: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file in which the answers of zero-shot and llm: models are cached.",
        ),
    ] = None
    released: Annotated[
        date | None,
        day_option("The release date of a backbone or llm: model whose date is not known."),
    ] = None
    memory_control: Annotated[bool, Option(help=_CONTROL)] = True
    server: dict[str, Any] = field(default_factory=dict)  # These are fields of `ServerSettings`.
    dry_run: DryRunFlag = False
    input_price: InputPrice = None
    output_price: OutputPrice = None

    @property
    def named(self) -> tuple[str | None, str | None]:
        """The world model and the attributor, as `SocialWorldModel.load` takes them."""
        if self.world_model and not self.attributor:
            return self.world_model, self.models
        return self.world_model or self.models, self.attributor

    @functools.cached_property
    def settings(self) -> "ModelSettings":
        from swm_jax.models.settings import DryRun, ModelSettings

        return ModelSettings(
            cache=self.cache,
            released=self.released,
            memory_control=self.memory_control,
            dry_run=DryRun() if self.dry_run else None,
            **self.server,
        )

    def load(self, calibration: str | None = None) -> "SocialWorldModel":
        from swm_jax.analyst.social_world_model import SocialWorldModel

        return SocialWorldModel.load(*self.named, self.template, None, calibration, self.settings)


def with_model_flags(*left_out: str) -> Callable[[Command], Command]:
    """Replaces a command's `flags` parameter with an option for each field of `ModelFlags`."""
    shared = [
        p for p in inspect.signature(ModelFlags).parameters.values() if p.name not in left_out
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(flags: ModelFlags, **values: Any) -> None:
            prices = flags.input_price, flags.output_price
            check_prices(*prices)
            if not flags.dry_run:
                return command(flags, **values)
            counted = _rehearse(command, flags, values)
            print_requests(len(counted.requests), len(counted.cached), counted.tokens, prices)

        return with_server_flags()(with_flags(run, "flags", shared, ModelFlags))

    return decorate


def _rehearse(command: Command, flags: ModelFlags, values: dict[str, Any]) -> "DryRun":
    """Runs the command on placeholder answers, to count exactly the requests that it would send."""
    if "llm:" not in str([*flags.named, values.get("world_model"), values.get("attributor")]):
        raise SwmError("Only an llm: model has requests to count. Name one.", field="--dry-run")
    with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        command(flags, **values | ({"out": Path(scratch, "out")} if "out" in values else {}))
    assert flags.settings.dry_run is not None
    return flags.settings.dry_run
