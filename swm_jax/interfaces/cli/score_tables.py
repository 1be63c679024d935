"""Scores, ablations and backtests as tables on standard output.

This module imports pandas, so a command imports it only when it runs.
"""

from collections.abc import Mapping
from typing import Any

from swm_jax.analyst.brief.result import record_table
from swm_jax.evaluation import uncertainty
from swm_jax.evaluation.comparison import BY_MODEL, PERSISTENCE
from swm_jax.evaluation.scores import SUBSETS, control_of
from swm_jax.method.intervals import MIN_EVENTS, Estimate
from swm_jax.method.metrics import TITLES
from swm_jax.reporting import tables
from swm_jax.reporting.verdict import against_control
from swm_jax.support.tables import Table, number


def print_scores(scores: dict[str, Any], *others: tuple[str, dict[str, Any]]) -> None:
    """Prints what `evaluate` returned. `others` are more scores, each with a name to show."""
    own = BY_MODEL.join(filter(None, [scores["method"], scores.get("model")]))
    blind = {subset: control_of(scores[subset]).get("text-blind", {"n": 0}) for subset in SUBSETS}
    methods = [
        (own, scores),
        ("text-blind", blind),
        ("persistence", scores["persistence"]),
        *others,
    ]
    rows = [
        {"Method": name, "Transitions": subset, "n": s["n"], **_values(s, TITLES)}
        for subset in SUBSETS
        for name, method in methods
        if (s := method[subset])["n"]
    ]
    task = "task unknown" if scores["task"] == "unknown" else f"a {scores['task']}"
    notes = [*scores["marks"], *tables.left_out("the method", scores["fitted"], scores["missing"])]
    notes += [tables.TEXT_BLIND] * any(control["n"] for control in blind.values())
    notes += [
        f"On {subset} transitions, MASE is {number(part['mase'])}. {against_control(part)}"
        for subset in SUBSETS
        if "text_blind" in (part := scores[subset])
    ]
    Table(f"{scores['file']}: {task}", rows, notes, {"MAE": ".4f"}).show()
    _print_memory(scores["memory"])

    if attribution := scores["attribution"]:
        constant = attribution["constant_null"]
        rules = {
            "attributor": attribution,
            f"constant null weight ({constant['null_weight']:.2f})": constant,
            "newest first": attribution["newest_first"],
        }
        titles = {"mean_kl": "Mean KL", "median_kl": "Median KL", "recall_at_3": "Recall@3"}
        title = (
            "How well the weights match the teacher: KL on {n} transitions with news, and "
            "Recall@3 on the {n_attributed} attributed ones"
        )
        rows = [{"Weights": name, **_values(rule, titles)} for name, rule in rules.items()]
        Table(title.format(**attribution), rows).show()


def print_intervals(scores: dict[str, Any]) -> None:
    difference, against = scores["difference"], scores["difference"]["against"]
    groups = {subset: scores[subset] for subset in SUBSETS}
    for subset in SUBSETS:
        groups[f"{subset}, minus {against}"] = tables.fair_difference(difference[subset], against)
    for kind, parts in scores.get("breakdowns", {}).items():
        groups |= {f"{kind}: {name}": part for name, part in parts.items()}
    rows = [
        {"Transitions": name + f", {title}" * bool(title), "n": x["n"], **_estimates(x, TITLES)}
        for name, group in groups.items()
        for title, x in {"": group, **control_of(group)}.items()
        if group["n"]
    ]
    notes = _counted(
        difference, {"missing": "Left out of the differences: {:,} that one file lacks."}
    )
    notes += [tables.NO_DIRECTION] * (against == PERSISTENCE)
    Table(f"Scores with 95% intervals, which need at least {MIN_EVENTS} events", rows, notes).show()

    if found := scores["uncertainty"]:
        level = number(found["level"], "g")
        title = f"How well the intervals of {found['n']:,} forecasts held, at level {level}"
        estimates = _estimates(found, uncertainty.TITLES)
        Table(title, [{"Score": name, "Value": value} for name, value in estimates.items()]).show()
    if scores["horizons"][1:]:
        tables.horizon_table("Scores by horizon", {"": scores["horizons"]}).wide().show()


def print_track_record(record: Any) -> None:
    print(f"{record['file']}: {record['verdict']}")
    table = record_table(record)
    if record["parts"]:
        table.show()
    else:
        print(*table.notes[1:], "Outcomes are taken from the corpus that --corpus names.", sep="\n")


def print_ablations(results: list[dict[str, Any]]) -> None:
    names = {"ablation": "Ablation", "series": "Series", "setting": "Setting"}
    rows = [
        _values(result, names)
        | _values(result["all"], {"mase": "MASE", "corr": "Corr"})
        | _values(result["attributed"], {"mase": "MASE, attributed", "corr": "Corr, attributed"})
        for result in results
    ]
    title = f"Ablations of the {results[0]['task']}. The file has every metric, with intervals."
    Table(title, rows).show()
    rows = [
        _values(result, names)
        | {"Transitions": subset, "Text-blind": control["mase"]}
        | _estimates(control["difference"], {"mase": "Minus text-blind"})
        for result in results
        for subset in SUBSETS
        if (control := result[subset].get("text_blind"))
    ]
    Table("The MASE of each score's text-blind control", rows, [tables.TEXT_BLIND]).show()
    for result in results:
        if result["setting"] == "real news":
            _print_memory(result["memory"])


def print_backtest(result: dict[str, Any]) -> None:
    titles = {
        "mase": "MASE of the median",
        "corr": "Corr of the mean",
        "prices_only_corr": "Corr, prices only",
        "uncalibrated_mase": "MASE, uncalibrated",
    }
    coverage = {"coverage": f"Coverage at {100 * result['all']['uncertainty']['level']:g}%"}
    rows = [
        {"Month": month.get("month", "all")}
        | ({"Days ahead": month.get("horizon", "all")} if result["horizons"][1:] else {})
        | {"n": month["n"]}
        | _estimates(month, titles)
        | _estimates(month["uncertainty"], coverage)
        for month in (*result["months"], result["all"])
    ]
    counts = {
        "invented": "These records, or those that the model learned from, are invented, so this "
        "says nothing about real markets.",
        "missing": "{:,} transitions were not tested, because the model's answer was unreadable.",
        "prices_only": "{:,} transitions were not tested, because the models may have seen them "
        "or they were not sampled. Only their prices were used, for the calibrations.",
        "too_early": "{:,} transitions were not tested, because too few came before their month.",
    }
    notes = _counted(result, counts)
    notes += [f"No returns are given. {reason}" for reason in result["why_no_returns"]]
    title = f"Skill of the {result['task']} by month, with 95% intervals"
    Table(title, rows, notes).show()
    tables.horizon_table("All months, by horizon", {"": result["horizons"]}).wide().show()
    _print_memory(result["memory"])
    if result["returns"]:
        _print_returns(result["returns"], result["terms"])


def _print_returns(returns: dict[str, Any], terms: dict[str, Any]) -> None:
    titles = {"return": "Return on stakes", "profit_per_trade": "Profit per trade"}
    Table(
        f"Returns from holding one contract until its target, after a spread of "
        f"{terms['spread']:g} and fees of {terms['fee']:.1%} each way",
        [{"Rule": n, "Trades": r["trades"], **_estimates(r, titles)} for n, r in returns.items()],
        ["Every order is assumed to fill at the daily price, which a thin market may not allow."],
        {"Return on stakes": "+z.1%", "Profit per trade": "+z.4f"},
    ).show()


def _print_memory(control: dict[str, Any] | None) -> None:
    if control:
        tables.memory_table(control).wide().show()


def _values(scores: Mapping[str, Any], titles: Mapping[str, str]) -> dict[str, Any]:
    return {title: scores.get(key) for key, title in titles.items()}


def _estimates(scores: Mapping[str, Any], titles: Mapping[str, str]) -> dict[str, Any]:
    return {title: Estimate.of(scores, key) for key, title in titles.items()}


def _counted(result: Mapping[str, Any], sentences: Mapping[str, str]) -> list[str]:
    """Returns the sentence for each key whose count is not 0, with the count filled in."""
    return [text.format(result[key]) for key, text in sentences.items() if result[key]]
