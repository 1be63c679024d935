"""The subcommands that make and check records: build and check."""

import logging
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from swm_jax.interfaces.cli.options import AsJson, NewsCutoff, Seed, day_option, print_json
from swm_jax.support.errors import SwmError

log = logging.getLogger(__name__)


# `build` and `collect gnews` share these flags, since they must choose the same days.
CorpusFile = Annotated[
    Path, Option("--corpus", metavar="FILE", help="The corpus, one SQLite file.")
]
Days = Annotated[
    Literal["jumps", "every", "latest"],
    Option(
        help="Which days to use: jumps and some quiet days, as in the paper; every day; or each "
        "market's latest day."
    ),
]
Start = Annotated[date | None, day_option("Use only targets on or after this day.")]
End = Annotated[date | None, day_option("Use only targets on or before this day.")]
History = Annotated[int, Option(min=1, max=1000, help="How many daily prices each record has.")]
FillDays = Annotated[
    int, Option(min=0, max=31, help="Fill gaps of up to this many days with the last price.")
]
MinZ = Annotated[float, Option(min=0, help="A move is a jump if its z-score is above this.")]
QuietDays = Annotated[int, Option(min=0, help="How many quiet days to sample from each market.")]


def build(
    corpus: CorpusFile,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the records in.")],
    days: Days = "jumps",
    split_date: Annotated[date, day_option("The first day of the test.")] = "2025-11-01",  # type: ignore[assignment]
    valid_date: Annotated[
        date | None,
        day_option(
            "The first day of validation. By default, validation gets the last tenth of "
            "the targets before the test."
        ),
    ] = None,
    news_cutoff: NewsCutoff = "target",
    max_news: Annotated[
        int, Option(min=1, max=1000, help="The most news items to keep for each transition.")
    ] = 30,
    start: Start = None,
    end: End = None,
    window: History = 16,
    horizon: Annotated[
        int, Option(min=1, max=30, metavar="DAYS", help="How many days ahead each target is.")
    ] = 1,
    fill_days: FillDays = 0,
    min_z: MinZ = 2,
    quiet_days: QuietDays = 3,
    seed: Seed = 0,
    now: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="The time that --days latest treats as the present. By default, the time "
            "at which the data ends.",
        ),
    ] = None,
) -> None:
    """Turn a corpus into train, valid and test.jsonl, or with --days latest, into latest.jsonl.

    Example: swm build --corpus corpus.db --out data/mine --split-date 2025-11-01
    """
    flags = dict(locals())  # The other parameters are keywords of `build` too.

    from swm_jax.corpus import build as building
    from swm_jax.corpus.statistics import statistics_table
    from swm_jax.support.times import iso_time

    flags["now"] = _parse_now(now, days)
    manifest = building.build(flags.pop("corpus"), **flags)
    as_of = f", as of {iso_time(t)}" if (t := manifest["settings"]["now"]) else ""
    statistics_table(f"Written to {out}{as_of}", manifest["statistics"], "platform", "split").show()
    for reason, count in manifest["left_out"].items():
        print(f"Left out: {count:,} {reason}.")
    for caveat, count in manifest["caveats"].items():
        log.warning("%s %s.", f"{count:,}", caveat)


def _parse_now(text: str | None, days: str) -> int | None:
    from swm_jax.support.fields import checked_now

    if text is None:
        return None
    if days != "latest":
        raise SwmError(
            "This flag needs --days latest. To stop at a day, give --end.", field="--now"
        )
    try:
        return checked_now(text)
    except SwmError as error:
        raise SwmError(error.message, field="--now") from None


def check(
    records: Annotated[
        list[str], Argument(help="Files of records, with train, valid or test in their names.")
    ],
    as_json: AsJson = False,
) -> None:
    """Validate records, print their statistics, and look for leaks. Exits with 1 if it finds any.

    Example: swm check data/mine/train.jsonl data/mine/valid.jsonl data/mine/test.jsonl
    """
    from swm_jax.corpus.statistics import statistics_table
    from swm_jax.evaluation.audit import audit

    result = audit(records)
    if as_json:
        print_json(asdict(result))
    else:
        statistics_table("The records are valid.", result.statistics, "file").show(wrap_after=100)
        print("\n".join(map(str, result.findings)) or "No leak was found.")
        for text in result.not_checked:
            print(f"Not checked: {text}")
    raise typer.Exit(1 if result.findings else 0)
