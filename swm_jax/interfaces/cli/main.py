"""The `swm` command. A subcommand imports what it needs only when it runs, so help is quick."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer
from typer.core import TyperGroup

from swm_jax.interfaces.cli import (
    briefing,
    collect,
    data,
    doctor,
    experiments,
    exporting,
    forecasting,
    importing,
    labelling,
    listing,
    planning,
    scoring,
    serving,
    simulating,
    training,
)
from swm_jax.interfaces.cli.runner import run


class _Commands(TyperGroup):
    def list_commands(self, ctx: object) -> list[str]:
        """Lists `collect` before `import`. Typer would put it last, because it has subcommands."""
        names = [name for name in self.commands if name != "collect"]
        names.insert(names.index("import"), "collect")
        return names


app = typer.Typer(
    cls=_Commands,
    help="Social World Models: how news moves a prediction market's price.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"swm {version('swm_jax')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Declares the flags that come before any subcommand."""


# These commands take --config.KEY=VALUE for any key, so they parse their unknown flags themselves.
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}


def _add(command: Callable[..., None], summary: str, overrides: bool = False) -> None:
    """Adds a command, with a summary that fits on one line of `swm --help`."""
    name, settings = command.__name__.removesuffix("_"), _WITH_OVERRIDES if overrides else None
    app.command(name, short_help=summary, context_settings=settings)(command)


_add(simulating.simulate, "Ask what a headline would do to one market, or to all.")
_add(briefing.brief, "Say what moved, why, and what may move next.")
_add(listing.markets, "List open markets, with their ids and prices.")
_add(forecasting.explain, "Rank the news behind a past move.")
_add(forecasting.forecast, "Forecast the next price of each record in a file.")
_add(serving.serve, "Serve the what-if page and its JSON API.")
_add(serving.mcp, "Answer an assistant over the Model Context Protocol.")
_add(experiments.demo, "Train and try both models on a CPU, in minutes.", overrides=True)
app.add_typer(collect.app, name="collect", short_help="Add markets or news from a service.")
_add(importing.import_, "Add markets, prices or news from your own files.")
_add(data.build, "Turn a corpus into records, split by time.")
_add(data.check, "Validate records, and look for leaks.")
_add(labelling.label, "Have a teacher model score the news in records.")
_add(labelling.compare, "Compare two teachers' scores.")
_add(planning.plan, "Work out a training run's memory, disk and time.", overrides=True)
_add(doctor.doctor, "Check that this machine can train, and how fast.", overrides=True)
_add(training.train, "Train a world model or an attributor.", overrides=True)
_add(exporting.export, "Write a model as a Hugging Face folder, or publish it.")
_add(scoring.calibrate, "Fit corrections and intervals on past forecasts.")
_add(experiments.baseline, "Forecast with another method, for comparison.", overrides=True)
_add(scoring.evaluate, "Score forecasts against what happened.")
_add(scoring.backtest, "Test the models month by month, with trading costs.")
_add(experiments.ablate, "Score the method with one part changed at a time.")
_add(experiments.report, "Compare methods on one HTML page.")
_add(experiments.reproduce, "Run the paper's whole study.", overrides=True)


def main(args: Sequence[str] | None = None) -> None:
    run(app, args, "swm")
