"""The subcommands of the paper's experiments: demo, baseline, ablate, report and reproduce."""

import os
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from swm_jax.interfaces.cli import what_if_tables
from swm_jax.interfaces.cli.flag_groups import with_server_flags
from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import (
    IncludeFitted,
    MaxNews,
    ModelsCutoff,
    NewsCutoff,
    day_option,
    parse_overrides,
)
from swm_jax.support.errors import Location, SwmError

Model = Annotated[str | None, Option(help="The model for llm and timecap, as its server names it.")]
Think = Annotated[bool, Option("--think", help="Let the server's model think before it answers.")]
Released = Annotated[date | None, day_option("The day that the pretrained model was released.")]
RandomSeed = Annotated[int, Option(min=0, help="The seed of every random choice.")]


def demo(
    context: typer.Context,
    out: Annotated[
        Path | None,
        Option(
            help="The folder to write in. By default runs/demo, or with --data, "
            "runs/demo-<the name of its folder>."
        ),
    ] = None,
    data: Annotated[
        Path | None, Option(help="A folder of real records: train, valid and test.jsonl.")
    ] = None,
) -> None:
    """Train both models on a CPU, forecast, score, and ask what if.

    The data is invented unless you give --data. Any --config.KEY=VALUE applies to both models.

    Example: swm demo
    """
    overrides = parse_overrides(context.args)
    from swm_jax.interfaces.cli.score_tables import print_scores
    from swm_jax.workflows.demo import run_demo

    out = out or Path("runs", f"demo-{data.resolve().name}" if data else "demo")
    result = run_demo(out, data, overrides)
    if data is None:
        print("The markets, prices and news below are INVENTED. They show that the method learns,")
        print("and say nothing about how well it forecasts real markets.\n")
    print_scores(result.scores, *result.variants.items())
    what_if_tables.print_what_if(result.what_if)
    print(f"The models and predictions are in {out}. For a page, run: swm serve {out}")


@with_server_flags()
def baseline(
    context: typer.Context,
    server: dict[str, Any],
    name: Annotated[str, Argument(help="A method listed above, or a .py file of your own.")],
    records: Annotated[
        str, Argument(help="A file of records, plain or gzipped: a path or hf://...")
    ],
    out: Annotated[Path, Option(help="The file of prediction rows to write.")],
    train: Annotated[list[str] | None, Option(help="Records to learn from. Repeatable.")] = None,
    valid: Annotated[
        list[str] | None,
        Option(help="Records to validate on. By default, the latest tenth of --train."),
    ] = None,
    backbone: Annotated[
        str | None, Option(help="The language model to fine-tune. By default Qwen/Qwen3-8B.")
    ] = None,
    model: Model = None,
    think: Think = False,
    released: Released = None,
    news_cutoff: NewsCutoff = "target",
    max_news: MaxNews = 0,
    seed: RandomSeed = 0,
) -> None:
    """Forecast with another method. Any --config.KEY=VALUE changes one of its settings.

    These methods read only prices: persistence, ridge, autoformer, dlinear, informer, itransformer,
    timemixer, timesnet and patchtst. These ask a language model's server: llm and timecap. These
    fine-tune a language model: time-llm, chattime, fnf and llmforecasting.

    Example: swm baseline ridge test.jsonl --train train.jsonl --out ridge.jsonl
    """
    from swm_jax.baselines.registry import make_baseline
    from swm_jax.baselines.run import run_baseline
    from swm_jax.method.candidates import NewsPolicy
    from swm_jax.support.cache import CACHE_NAME

    settings = _given(backbone=backbone, model=model, think=think, released=released, seed=seed)
    offered = _given(cache=out.with_name(CACHE_NAME), model=os.environ.get("OPENAI_MODEL"))
    method = make_baseline(name, server | settings | parse_overrides(context.args), **offered)
    policy = NewsPolicy(news_cutoff, max_news, seed)
    rows, unreadable = run_baseline(method, [records], out, train or (), valid or (), policy)
    print(f"Prediction rows written to {out}: {rows}.")
    if unreadable:
        print(f"Unreadable answers, which forecast no change: {unreadable}.")


@with_model_flags()
def ablate(
    flags: ModelFlags,
    records: Annotated[str, Argument(help="Labelled test records.")],
    out: Annotated[Path, Option(help="The JSON file to write, for `swm report`.")],
    world_model: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]MODEL",
            help="A world model. Repeat it to compare several. The last is the main one.",
        ),
    ] = None,
    attributor: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]MODEL",
            help="An attributor. Repeat it to compare several. The last is the main one.",
        ),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]RECORDS", help="The records as another teacher labelled them."),
    ] = None,
    teacher_model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=MODEL", help="A world model that learned from the --teacher of this name."
        ),
    ] = None,
    news_cutoff: ModelsCutoff = None,
    max_news: MaxNews = 0,
    seed: RandomSeed = 0,
) -> None:
    """Score the method again with one part of it changed at a time.

    It varies the models, the number of past prices, the number of news items and the teacher. As
    controls, it also shuffles the news between events, and removes it.

    Example: swm ablate test.jsonl --world-model 4B=runs/wm_4b/model --world-model
    8B=runs/wm_8b/model --attributor runs/attributor_8b/model --out ablations.json
    """
    from swm_jax.interfaces.cli.score_tables import print_ablations
    from swm_jax.method.candidates import NewsPolicy
    from swm_jax.models.loading import ZERO_SHOT, resolve
    from swm_jax.workflows.ablate import ablate as run

    files, taught = _by_name(teacher), _by_name(teacher_model)
    for name in taught.keys() - files:
        raise SwmError(f"Give --teacher {name}=RECORDS too.", field="--teacher-model")
    teachers = {name: (file, taught.get(name)) for name, file in files.items()}
    policy = NewsPolicy(news_cutoff, max_news, seed)
    world_models = _by_name(world_model or [flags.models or ZERO_SHOT])
    main = [*world_models.values()][-1]
    if not (attributor or flags.models):
        resolve(main, None).check_attributor()
    attributors = _by_name(attributor or [flags.models or main])
    content = run(
        records, out, world_models, attributors, teachers, policy, flags.template, flags.settings
    )
    print_ablations(content["results"])
    _print_skipped(content["skipped"])


def report(
    predictions: Annotated[list[str], Argument(help="Prediction rows, as FILE or NAME=FILE.")],
    out: Annotated[
        Path, Option(help="The page to write. Its tables are written beside it.")
    ] = Path("report.html"),
    ablations: Annotated[
        list[str] | None, Option(help="A file that `swm ablate` wrote. Repeatable.")
    ] = None,
    subset: Annotated[
        list[str] | None, Option(help="Rows of a method that ran on fewer transitions. Repeatable.")
    ] = None,
    against: Annotated[str, Option(help="The method to take differences from.")] = "Persistence",
    common: Annotated[
        bool, Option("--common", help="Leave out, and count, transitions that some method lacks.")
    ] = False,
    title: Annotated[
        str, Option(help="The title of the page.")
    ] = "Forecasts of prediction-market prices",
    include_fitted: IncludeFitted = False,
) -> None:
    """Compare methods on one page: scores with intervals, ablations and case studies.

    Example: swm report ridge.jsonl prior.jsonl --ablations ablations.json --out report.html
    """
    from swm_jax.reporting.report import write_report

    main, smaller = _by_file(predictions), _by_file(subset)
    paths = write_report(
        out, main, smaller, ablations or (), against, (), common, title, include_fitted
    )
    print(f"Written: {', '.join(map(str, paths))}.")


@with_server_flags()
def reproduce(
    context: typer.Context,
    server: dict[str, Any],
    data: Annotated[
        Path,
        Argument(
            help="A folder of records, named train, valid and test. Give data/swm-bench for the "
            "paper's, which are fetched if they are missing."
        ),
    ],
    preset: Annotated[
        Literal["cpu", "paper"], Option(help="Use cpu on a laptop, and paper on 8 GPUs.")
    ] = "cpu",
    out: Annotated[
        Path | None, Option(help="The folder to write in. By default runs/reproduce-<preset>.")
    ] = None,
    method: Annotated[
        list[Path] | None, Option(help="A .py file with a baseline of your own. Repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None,
        Option(
            help="A step to leave out: a baseline's name, networks, tuned, swm or ablations. "
            "Repeatable."
        ),
    ] = None,
    model: Model = None,
    think: Think = False,
    released: Released = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List each step's hours and disk, and fetch no weights.")
    ] = False,
    prefetch: Annotated[
        bool, Option("--prefetch", help="Only download all that the study needs, to run offline.")
    ] = False,
) -> None:
    """Run the paper's whole study: train, forecast, run the ablations and baselines, and report.

    Everything is fetched and checked before any training, and there is a report as soon as the main
    models are done. The same command resumes a study that was stopped. Any --config.KEY=VALUE
    applies to every world model and attributor.

    Example: swm reproduce data/swm-bench --preset paper --dry-run
    """
    overrides = parse_overrides(context.args)
    if (server or think or released) and not model:
        raise SwmError("Name the server's model too.", field="--model")
    if dry_run and prefetch:
        raise SwmError("Give either --dry-run or --prefetch, because only one of them downloads.")
    from swm_jax.workflows import reproduce as workflow
    from swm_jax.workflows.study.schedule import StudyRequest

    server |= _given(model=model, think=think, released=released)
    out = out or Path("runs", f"reproduce-{preset}")
    request = StudyRequest.of(data, out, preset, skip or (), method or (), server, overrides)
    if dry_run or prefetch:
        import jax

        jax.config.update("jax_platforms", "cpu")  # A study may be running on the GPUs.
    if dry_run:
        from swm_jax.interfaces.cli.study_table import print_needs

        print_needs(workflow.estimate(request))
    elif prefetch:
        needs = workflow.prefetch(request)
        _print_skipped([f"{step.title}: {fault}" for step, fault in needs.faults.items()])
        print(f"On this disk now: {', '.join([str(data), *needs.downloads])}.")
        print("To run offline, set HF_HUB_OFFLINE=1 and the same HF_HOME, and drop --prefetch.")
    else:
        _print_skipped(workflow.run_study(request))
        print(f"The report is {out / 'report.html'}.")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _named(text: str) -> tuple[str | None, str]:
    """Splits NAME=PATH, unless the whole text is the path of a file that exists."""
    name, equals, rest = text.partition("=")
    return (name, rest) if equals and not Path(text).exists() else (None, text)


def _by_file(texts: list[str] | None) -> list[tuple[Location, str | None]]:
    return [(file, name) for name, file in map(_named, dict.fromkeys(texts or ()))]


def _by_name(texts: list[str] | None) -> dict[str, str]:
    named = {name or path.removesuffix("/model"): path for name, path in map(_named, texts or ())}
    if len(named) < len(texts or ()):
        raise SwmError("Two of the paths have the same name. Give each its own, as NAME=PATH.")
    return named


def _print_skipped(skipped: list[str]) -> None:
    for text in skipped:
        print(f"Skipped: {text}")
