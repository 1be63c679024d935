"""The subcommands that label transitions and compare teachers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from swm_jax.interfaces.cli import costs
from swm_jax.interfaces.cli.flag_groups import with_server_flags
from swm_jax.interfaces.cli.options import AsJson, DryRunFlag, InputPrice, OutputPrice, print_json
from swm_jax.support.tables import Table, number

if TYPE_CHECKING:
    from swm_jax.labelling.job import Summary


@with_server_flags(list_all=True)
def label(
    context: typer.Context,
    server: dict[str, Any],
    records: Annotated[
        str | None, Argument(help="A file of records, plain or gzipped: a path or hf://...")
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="The file to write. By default NAME.labelled.jsonl, beside the input."),
    ] = None,
    model: Annotated[
        str | None, Option(envvar="OPENAI_MODEL", help="The teacher, as its server names it.")
    ] = None,
    joint: Annotated[
        bool, Option("--joint", help="Score all of a transition's items in one request.")
    ] = False,
    template: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A Jinja template with your own prompt. A served teacher then gives its reasons.",
        ),
    ] = None,
    local: Annotated[
        str | None,
        Option(metavar="MODEL", help="Run this model here, with no server: a folder or a hub id."),
    ] = None,
    threshold: Annotated[
        float, Option(min=0, max=1, help="With --local, scores below this become 0.")
    ] = 0.5,
    dry_run: DryRunFlag = False,
    input_price: InputPrice = None,
    output_price: OutputPrice = None,
    limit: Annotated[
        int | None, Option(min=0, help="Ask about only the first N transitions that need it.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the scores that the records have.")
    ] = False,
    cache: Annotated[
        Path | None,
        Option(
            help="The file of cached answers. By default label-cache.sqlite, beside the output."
        ),
    ] = None,
) -> None:
    """Ask a teacher model, which sees each move, to score the news before it.

    The scores give the posterior that the two models learn from. The teacher can be on any
    OpenAI-compatible server, or run here with --local. Answers are cached as they arrive, so the
    same command finishes a job that was stopped. The exit code is 1 while any score is missing.

    OPENAI_API_KEY is sent only to OpenAI and to OPENAI_BASE_URL, which is the default server. Any
    other server has a variable named after its host, such as SWM_API_KEY_OPENROUTER_AI.

    Example: swm label train.jsonl --model Qwen/Qwen3-32B --base-url http://127.0.0.1:8000/v1
    """
    if records is None:
        print(context.get_help())
        return
    costs.check_prices(input_price, output_price)
    from swm_jax.labelling import label as step
    from swm_jax.labelling.job import LabelPlan

    prices = input_price, output_price
    try:
        result = step.label(
            records,
            out,
            model=model,
            joint=joint,
            template=template,
            local=local,
            threshold=threshold,
            dry_run=dry_run,
            limit=limit,
            overwrite=overwrite,
            cache=cache,
            **server,
        )
    except step.LabellingStopped as stop:
        _print_summary(stop.summary, prices)
        raise
    if isinstance(result, LabelPlan):
        print(f"Transitions: {result.transitions:,}")
        costs.print_requests(result.requests, result.cached, result.tokens, prices)
        if result.why_nothing:
            print(result.why_nothing)
        return
    _print_summary(result, prices)
    if not result.complete:
        raise typer.Exit(1)


def compare(
    first: Annotated[str, Argument(help="A file of labelled records.")],
    second: Annotated[str, Argument(help="The same records, labelled by another teacher.")],
    as_json: AsJson = False,
) -> None:
    """Compare two teachers: coverage, top-1 mass, correlation and top-1 agreement.

    Example: swm compare large.jsonl small.jsonl
    """
    from swm_jax.labelling.agreement import compare_teachers

    comparison = compare_teachers(first, second)
    if as_json:
        print_json(comparison)
    else:
        _print_comparison(comparison)


def _print_comparison(comparison: dict[str, Any]) -> None:
    rows = [
        {
            "Teacher": f"{teacher['teacher']} ({teacher['file']})",
            "Coverage": teacher["coverage"],
            "Top-1 mass": teacher["top_1_mass"],
        }
        for teacher in comparison["teachers"]
    ]
    notes = [
        f"Correlation of the items' scores: {number(comparison['correlation'])}",
        f"Top-1 agreement: {number(comparison['top_1_agreement'])}, over the "
        f"{comparison['n_attributed_by_both']} transitions that both teachers attribute",
    ]
    Table(f"Transitions in both files: {comparison['n']}", rows, notes, {"Coverage": ".1%"}).show()


def _print_summary(summary: "Summary", prices: costs.TokenPrices) -> None:
    plan, profile = summary.plan, summary.profile
    print(f"Transitions written to {summary.out}: {plan.transitions:,}")
    print(
        f"Requests: {summary.answered:,} answered, {summary.failures.total():,} failed, "
        f"{plan.cached:,} already in {summary.cache}"
    )
    for reason, count in summary.failures.most_common():
        print(f"  {count:,} failed on {reason}")
    print(f"Tokens: {costs.spent(summary.tokens, prices)}")
    print(f"Coverage: {number(profile.coverage, '.1%')} of {profile.labelled:,} labelled")
    print(f"Top-1 mass: {number(profile.top_1_mass)}")
    print(f"Scores missing: {summary.missing.total():,}")
    for reason, count in summary.missing.most_common():
        print(f"  {count:,} {reason}")
    if summary.failures:
        print("Run the same command to ask again for what failed.")
    if plan.why_nothing:
        print(plan.why_nothing)
