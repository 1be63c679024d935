"""The flags that name models and say how to ask them. Every command that uses models has them."""

import functools
import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from swm_jax.interfaces.cli.costs import check_prices, print_requests
from swm_jax.interfaces.cli.options import (
    AnyServer,
    ExtraBodyJson,
    InputPrice,
    OutputPrice,
    day_option,
)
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
    base_url: Annotated[
        str | None,
        Option(help="The address of an llm: model's server, such as http://127.0.0.1:8000/v1."),
    ] = None
    any_server: AnyServer = False
    released: Annotated[
        date | None,
        day_option("The release date of a backbone or llm: model whose date is not known."),
    ] = None
    memory_control: Annotated[bool, Option(help=_CONTROL)] = True
    max_tokens: Annotated[
        int | None, Option(min=1, help="The most tokens that an llm: model may use in a reply.")
    ] = None
    extra_body: ExtraBodyJson = None
    concurrency: Annotated[
        int, Option(min=1, max=512, help="How many requests to send at once.")
    ] = 8
    requests_per_minute: Annotated[
        float, Option(min=0, help="The most requests to send in a minute. 0 sets no limit.")
    ] = 0
    timeout: Annotated[
        float, Option(min=0.01, max=86_400, help="How many seconds to wait for a reply.")
    ] = 600
    retries: Annotated[int, Option(min=0, help="How many times to retry a request that fails.")] = 7
    max_failures: Annotated[
        int, Option(min=1, help="Stop when this many requests fail in a row.")
    ] = 50
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the requests, tokens and cost, and send nothing.")
    ] = False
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

        values = {field.name: getattr(self, field.name) for field in fields(ModelSettings)}
        values["dry_run"] = DryRun() if self.dry_run else None
        return ModelSettings(**values)

    def load(self, calibration: str | None = None) -> "SocialWorldModel":
        from swm_jax.analyst.social_world_model import SocialWorldModel

        return SocialWorldModel.load(*self.named, self.template, None, calibration, self.settings)


def with_model_flags(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's `flags` parameter with an option for each field of `ModelFlags`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = dict(inspect.signature(command).parameters)
        del own["flags"]
        shared = inspect.signature(ModelFlags).parameters
        added = {name: p for name, p in shared.items() if name not in (*own, *left_out)}

        @functools.wraps(command)
        def run(**values: Any) -> None:
            flags = ModelFlags(**{name: values.pop(name) for name in added})
            check_prices(flags.input_price, flags.output_price)
            if not flags.dry_run:
                return command(flags, **values)
            counted = _rehearse(command, flags, values)
            prices = flags.input_price, flags.output_price
            print_requests(len(counted.requests), len(counted.cached), counted.tokens, prices)

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (own | added).values()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate


def _rehearse(command: Callable[..., None], flags: ModelFlags, values: dict[str, Any]) -> "DryRun":
    """Runs the command on placeholder answers, to count exactly the requests that it would send."""
    if "llm:" not in str([*flags.named, values.get("world_model"), values.get("attributor")]):
        raise SwmError("Only an llm: model has requests to count. Name one.", field="--dry-run")
    with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        command(flags, **values | ({"out": Path(scratch, "out")} if "out" in values else {}))
    assert flags.settings.dry_run is not None
    return flags.settings.dry_run
