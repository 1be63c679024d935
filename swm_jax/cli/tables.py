"""Results as tables on standard output."""

from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from swm_jax.training.plan import Plan


def print_scores(scores: dict[str, Any], shuffled: dict[str, Any] | None = None) -> None:
    methods = [(scores["method"], scores), ("persistence", scores["persistence"])]
    if shuffled:
        methods.append(("with news shuffled", shuffled))
    rows = [
        [name, subset, str(s["n"]), number(s["mase"]), number(s["mae"], ".4f")]
        + [number(s[key]) for key in ("da", "corr")]
        for subset in ("all", "attributed")
        for name, method in methods
        if (s := method[subset])["n"]
    ]
    print_table(
        scores["file"], ["Forecast", "Transitions", "n", "MASE", "MAE", "Direction", "Corr"], rows
    )

    if scores["unreadable"]:
        print(f"Unreadable answers, scored as no change: {scores['unreadable']:,}.\n")

    if attribution := scores["attribution"]:
        constant = attribution["constant_null"]
        rules = {
            "attributor": attribution,
            f"constant null weight ({constant['null_weight']:.2f})": constant,
            "newest first": attribution["newest_first"],
        }
        rows = [
            [name, *(number(rule.get(key)) for key in ("mean_kl", "median_kl", "recall_at_3"))]
            for name, rule in rules.items()
        ]
        title = "KL over {n} transitions with news; Recall@3 over the {n_attributed} attributed"
        print_table(
            title.format(**attribution), ["Weights", "Mean KL", "Median KL", "Recall@3"], rows
        )


def print_intervals(scores: dict[str, Any]) -> None:
    from swm_jax.evaluation import uncertainty
    from swm_jax.evaluation.intervals import MIN_EVENTS
    from swm_jax.metrics import TITLES

    def row(name: str, s: dict[str, Any]) -> list[str]:
        return [name, str(s["n"]), *(estimate(s, key) for key in TITLES)]

    difference = scores["difference"]
    groups = {subset: scores[subset] for subset in ("all", "attributed")}
    groups |= {f"{subset}, less {difference['against']}": difference[subset] for subset in groups}
    for kind, parts in scores.get("breakdowns", {}).items():
        groups |= {f"{kind}: {name}": part for name, part in parts.items()}
    rows = [row(name, group) for name, group in groups.items() if group["n"]]
    title = f"95% intervals, resampling events if there are {MIN_EVENTS} or more"
    print_table(title, ["Transitions", "n", *TITLES.values()], rows, width=160)
    if difference["missing"]:
        print(f"Left out of the differences: {difference['missing']:,} that one file lacks.\n")
    if sure := scores["uncertainty"]:
        title = f"The {sure['n']:,} rows with an interval, at level {number(sure['level'], 'g')}"
        rows = [[name, estimate(sure, key)] for key, name in uncertainty.TITLES.items()]
        print_table(title, ["Score", "Value"], rows)


def print_ablations(results: list[dict[str, Any]]) -> None:
    keys = [(subset, metric) for subset in ("all", "attributed") for metric in ("mase", "corr")]
    rows = [
        [r["ablation"], r["series"], r["setting"], *(number(r[s][m]) for s, m in keys)]
        for r in results
    ]
    headers = ["Ablation", "Series", "Setting", "MASE", "Corr", "Attr. MASE", "Attr. Corr"]
    print_table("The file has every metric, with intervals.", headers, rows, width=160)


def print_comparison(comparison: dict[str, Any]) -> None:
    rows = [
        [f"{t['teacher']} ({t['file']})", number(t["coverage"], ".1%"), number(t["top_1_mass"])]
        for t in comparison["teachers"]
    ]
    print_table(
        f"Transitions in both: {comparison['n']}", ["Teacher", "Coverage", "Top-1 mass"], rows
    )
    print(f"Correlation of the items' scores: {number(comparison['correlation'])}")
    print(
        f"Top-1 agreement: {number(comparison['top_1_agreement'])}, "
        f"over the {comparison['n_attributed_by_both']} that both attribute"
    )


def print_statistics(title: str, summaries: list[dict[str, Any]], *names: str) -> None:
    from swm_jax.records.statistics import as_table

    heading, *rows = as_table(summaries, *names)
    print_table(title, heading, rows, width=200)  # Too wide for 80 columns, and no cell may be cut.


def print_plan(plan: "Plan", tflops: float) -> None:
    rows = [
        ["Parameters", f"{plan.parameters:,}"],
        ["Trainable", f"{plan.trainable_parameters:,}"],
        ["Weights, gradients and moments, per device", f"{plan.state_gib_per_device:.1f} GiB"],
        ["Worst step, per device", f"{plan.gib_per_device:.1f} GiB"],
        ["Forecast with two such models, per device", f"{plan.forecast_gib_per_device:.1f} GiB"],
        ["One checkpoint", f"{plan.checkpoint_gb:.1f} GB"],
        ["Disk at its fullest, without the backbone", f"{plan.disk_gb:.1f} GB"],
        ["Steps", number(plan.steps, ",")],
        ["Tokens, without padding", number(plan.tokens, ",")],
        ["Padding", number(plan.padding, ".1%")],
        [f"Hours, if a device sustains {tflops:g} TFLOP/s", number(plan.hours, ".2f")],
    ]
    print_table(
        f"{plan.backbone} in {plan.dtype}. Devices: {plan.devices}.", ["Need", "Amount"], rows
    )
    print(f"Memory comes from a {plan.compiled_for.upper()} compile. An accelerator's will differ.")
    if plan.steps is None:
        print("Steps, tokens and time need the data. Name it with --config.data.train=FILE.")
    elif plan.tokens_estimated:
        print("Tokens are estimated, without the backbone's tokenizer.")


def estimate(scores: dict[str, Any], key: str, spec: str = "z.3f") -> str:
    from swm_jax.evaluation.intervals import Estimate

    return " ".join(Estimate(scores[key], *scores["intervals"][key] or ()).text(spec))


def number(value: float | None, spec: str = ".3f") -> str:
    return "-" if value is None else format(value, spec)


def print_table(
    title: str, headers: list[str], rows: list[list[str]], width: int | None = None
) -> None:
    from swm_jax.records.fields import plain

    first, *rest = headers
    columns = [Column(first, overflow="fold"), *(Column(h, justify="right") for h in rest)]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(plain, row))
    # Users' text is printed as it is: never as markup, emoji codes or terminal escapes.
    print(plain(title))
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
