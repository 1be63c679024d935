"""`swm import` adds a user's own files of markets, prices and news to a corpus."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from swm_jax.interfaces.cli.data import CorpusFile

Names = list[str] | None


def _column(what: str) -> Any:
    return Option(metavar="NAME", help=f"The column that holds {what}.")


def import_(
    files: Annotated[
        list[str],
        Argument(help="Markets, prices or news, as CSV, Excel, Parquet, JSON or a saved feed."),
    ],
    corpus: CorpusFile,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would be stored, and change nothing.")
    ] = False,
    replace: Annotated[
        bool,
        Option("--replace", help="Let the files replace stored prices, questions and payouts."),
    ] = False,
    question: Annotated[
        str | None,
        Option(
            help="The market's question, if the file has none. With several outcomes, write {} "
            "where each one's name goes."
        ),
    ] = None,
    rules: Annotated[str, Option(help="How the markets in a table of prices resolve.")] = "",
    column: Annotated[Names, _column("prices. Repeat it for each outcome")] = None,
    time_column: Annotated[Names, _column("dates. A second one gives the time of day")] = None,
    timezone_column: Annotated[Names, _column("the time zone of each row's time")] = None,
    market_column: Annotated[Names, _column("each market's id")] = None,
    question_column: Annotated[Names, _column("each market's question")] = None,
    subtitle_column: Annotated[Names, _column("words to add to each question")] = None,
    outcome_column: Annotated[Names, _column("the outcome that each price is for")] = None,
    side_column: Annotated[Names, _column("Yes or No. A No price p is stored as 1 - p")] = None,
    event_column: Annotated[Names, _column("the id of each market's event")] = None,
    exclusive_column: Annotated[Names, _column("true if the event has only one winner")] = None,
    end_column: Annotated[Names, _column("each market's scheduled end")] = None,
    end_known_column: Annotated[Names, _column("the time since when that end was known")] = None,
    payout_column: Annotated[Names, _column("each market's result: yes, no or a fraction")] = None,
    settled_column: Annotated[Names, _column("when each market was settled")] = None,
    category_column: Annotated[Names, _column("each market's categories")] = None,
    platform_column: Annotated[Names, _column("each market's exchange")] = None,
    title_column: Annotated[Names, _column("news headlines")] = None,
    description_column: Annotated[Names, _column("a news item's text or a market's rules")] = None,
    url_column: Annotated[Names, _column("each news item's link")] = None,
    source_column: Annotated[Names, _column("each news item's publisher")] = None,
    ignore_column: Annotated[
        Names, Option(metavar="NAME", help="A column to leave out. Repeatable.")
    ] = None,
    unit: Annotated[
        Literal["probability", "percent", "cents", "odds"] | None,
        Option(help="The unit of prices that are bare numbers. odds means decimal odds."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        Option(help="The order of day, month and year in dates such as 03/04/25."),
    ] = None,
    timezone: Annotated[
        str | None, Option(help="The time zone of times that have none. The default is UTC.")
    ] = None,
    end_of_day: Annotated[
        bool,
        Option("--end-of-day", help="Take a price with only a date as that day's close."),
    ] = False,
    keep: Annotated[
        Literal["first", "last"] | None,
        Option(help="Which of a series' prices to keep if two have the same time."),
    ] = None,
    sheet: Annotated[
        str | None, Option(help="The workbook's sheet to read, or the key of an array in JSON.")
    ] = None,
    encoding: Annotated[
        str | None,
        Option(help="The encoding of a CSV file that is not Unicode or Windows-1252."),
    ] = None,
) -> None:
    """Add files of markets, prices or news to a corpus, and say what was read.

    Columns with common names need no flag, and nor do the exchanges' own replies. If a column could
    change the meaning of a file, the command stops and names the flag that settles it.

    Example: swm import poll.csv news.csv --corpus corpus.db --question "Will the measure pass?"
    """
    flags = dict(locals())  # The other parameters are keywords of `import_files` too.
    for name in ("files", "corpus", "column"):
        del flags[name]

    from swm_jax.corpus.import_files import import_files
    from swm_jax.support.text import plain

    for report in import_files(files, corpus, columns=column, **flags):
        print(plain(f"{report.file}: {report.summary}."))
        for detail in report.details:
            print(" ", plain(detail))
    if dry_run:
        print("This was a dry run, so nothing was stored.")
