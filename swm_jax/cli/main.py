"""The `swm` command: its subcommands, its log, and the one place where errors are printed."""

import io
import logging
import os
import sys
from collections.abc import Sequence

import typer

from swm_jax import environment
from swm_jax.cli import collect, data, experiments, forecasting, labelling, scoring, training
from swm_jax.errors import SwmError

app = typer.Typer(
    help="Social World Models: how news moves a prediction market's price.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_WITH_OVERRIDES)(experiments.demo)
app.add_typer(collect.app, name="collect")
app.command("import")(data.import_)
app.command()(data.build)
app.command()(data.check)
app.command()(labelling.label)
app.command()(labelling.compare)
app.command(context_settings=_WITH_OVERRIDES)(training.plan)
app.command(context_settings=_WITH_OVERRIDES)(training.train)
app.command()(training.export)
app.command()(scoring.calibrate)
app.command()(forecasting.forecast)
app.command()(forecasting.simulate)
app.command()(forecasting.explain)
app.command(context_settings=_WITH_OVERRIDES)(experiments.baseline)
app.command()(scoring.evaluate)
app.command()(scoring.backtest)
app.command()(experiments.ablate)
app.command()(experiments.report)
app.command(context_settings=_WITH_OVERRIDES)(experiments.reproduce)


class _StandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def main(args: Sequence[str] | None = None) -> None:
    run(app, args, "swm")


def run(command: typer.Typer, args: Sequence[str] | None = None, name: str | None = None) -> None:
    log = logging.getLogger("swm_jax")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)
    # Orbax logs a failed save many times, with tracebacks, before it raises what we report.
    libraries = logging.StreamHandler()
    libraries.addFilter(lambda record: record.name not in ("absl", "asyncio"))
    logging.basicConfig(handlers=[libraries])
    if isinstance(sys.stdout, io.TextIOWrapper):  # A headline may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    environment.set_defaults()
    try:
        command(args, prog_name=name)
    except SwmError as error:
        _fail(error)
    except OSError as error:
        remedy = "Check the path, its permissions and the free space."
        _fail(SwmError(f"{error.strerror or error}. {remedy}", file=error.filename))
    except RuntimeError as error:  # JAX's own class would have to be imported.
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        cause = str(error).splitlines()[0]
        remedy = (
            "Use more devices or a smaller model; to train, LoRA or shorter packing.row_lengths."
        )
        _fail(SwmError(f"A device is out of memory ({cause}). {remedy}"))


def _fail(error: SwmError) -> None:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(2)
