"""The flags that several subcommands share."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from swm_jax.support.errors import SwmError
from swm_jax.support.times import parse_day

InputPrice = Annotated[
    float | None,
    Option(min=0, help="What the server charges for a million prompt tokens, to show the cost."),
]
OutputPrice = Annotated[
    float | None,
    Option(min=0, help="What the server charges for a million reply tokens, to show the cost."),
]
Template = Annotated[
    Path | None, Option(metavar="FILE", help="A Jinja template to word the prompts with.")
]
NewsCutoff = Annotated[
    Literal["target", "last-price"],
    Option(help="Use only news from before the target price, or before the last known price."),
]
ModelsCutoff = Annotated[
    Literal["target", "last-price"] | None,
    Option(
        help="Use only news from before the target price, or before the last known price. "
        "The default is the cutoff that the models were trained with, or else target."
    ),
]
IncludeFitted = Annotated[
    bool, Option("--include-fitted", help="Also score days that the method was fitted on.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
MaxNews = Annotated[
    int,
    Option(
        min=0,
        help="Keep a random sample of at most this many news items for each record. 0 keeps all.",
    ),
]
MaxEffects = Annotated[
    int,
    Option(
        min=0,
        help="Compute effects for only this many of each record's heaviest items. The paper finds "
        "5 enough. 0 computes all.",
    ),
]
Seed = Annotated[int, Option(help="The seed for random sampling.")]
DryRunFlag = Annotated[
    bool, Option("--dry-run", help="Print the requests, tokens and cost, and send nothing.")
]
CalibrationFile = Annotated[
    str | None, Option("--calibration", metavar="FILE", help="A file that `swm calibrate` wrote.")
]
Watchlist = Annotated[
    Path | None,
    Option(metavar="FILE", help="A text file with a market, an event or a feed on each line."),
]
Positions = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of what you hold: market, side, shares and maybe cost."),
]
Level = Annotated[float, Option(help="The share of outcomes that a range covers.")]
Point = Annotated[
    Literal["mean", "median"],
    Option(
        help="Which price to give. The mean is the expected price, which a trader needs. The "
        "median has the least absolute error."
    ),
]


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, default=date.isoformat))


def day_option(help: str) -> Any:
    return Option(parser=_parse_day, metavar="DAY", help=help)


def _parse_day(text: str) -> date:
    try:
        if (day := parse_day(text)).year < 1000:  # Counting back from it could leave the calendar.
            raise ValueError(f"{day} is too far off. Check the year.")
        return day
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_overrides(args: list[str]) -> dict[str, str]:
    """Turns `--config.a.b=value` or `--config.a.b value` into {"a.b": "value"}."""
    overrides = {}
    rest = iter(args)
    for arg in rest:
        flag, equals, value = arg.partition("=")
        if not flag.startswith("--config."):
            raise SwmError(f"Cannot use {arg!r}. Override a setting with --config.KEY=VALUE.")
        if not equals and (value := next(rest, "--")).startswith("--"):
            raise SwmError(f"The value is missing. Write {flag}=VALUE.", field=flag)
        overrides[flag.removeprefix("--config.")] = value
    return overrides
