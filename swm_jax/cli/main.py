"""The `swm` command: its subcommands, its log, and the one place where errors are printed."""

import io
import logging
import os
import sys
from collections.abc import Sequence

import typer

from swm_jax.cli import commands, labelling
from swm_jax.errors import SwmError

app = typer.Typer(
    help="Social World Models: how news moves a prediction market's price.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_WITH_OVERRIDES)(commands.demo)
app.command()(labelling.label)
app.command()(labelling.compare)
app.command(context_settings=_WITH_OVERRIDES)(commands.train)
app.command()(commands.forecast)
app.command()(commands.simulate)
app.command()(commands.evaluate)


class _StandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def main(args: Sequence[str] | None = None) -> None:
    log = logging.getLogger("swm_jax")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A headline may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(args, prog_name="swm")
    except (SwmError, OSError) as error:
        if isinstance(error, OSError):
            remedy = "Check the path, its permissions and the free space."
            error = SwmError(f"{error.strerror or error}. {remedy}", file=error.filename)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
