"""What-ifs, explanations, calibrations and backtests as tables on standard output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from swm_jax.cli.tables import estimate, number, print_table

if TYPE_CHECKING:
    from swm_jax.calibration.calibration import Calibration
    from swm_jax.inference.explanations import Explanation
    from swm_jax.inference.simulations import Rollout, Simulation, Step
    from swm_jax.records.types import State

CAVEAT = "These are a model's associations, not proof of a cause."
MAX_NEWS_SHOWN = 10


def print_simulations(
    state: "State", simulations: Sequence["Simulation"], no_news: "Step | None" = None
) -> None:
    rows = [["(no news)", "+0.000", number(no_news.price if no_news else state.last.p), "-"]]
    rows += [
        [s.news, number(s.effect, "+z.3f"), number(s.price), number(s.weight)] for s in simulations
    ]
    headers = ["What if", "Effect", "Price", "Weight"]
    if quiet := no_news and no_news.outlook:
        headers[2] = f"{quiet.point.capitalize()} price"
        headers += [f"{100 * quiet.level:g}% interval", "Rise"]
        for row, outlook in zip(rows, [quiet, *(s.outlook for s in simulations)], strict=True):
            assert outlook is not None
            row += [
                f"{outlook.lower:.3f} to {outlook.upper:.3f}",
                f"{outlook.rise_probability:.0%}",
            ]
    print_table(state.question, headers, rows, width=110 if quiet else None)
    print("An effect assumes that the headline is the day's cause. Its weight, which needs an")
    print(f"attributor, is the chance of that against no news.\n{CAVEAT}")


def print_rollouts(rollouts: Sequence["Rollout"]) -> None:
    for rollout in rollouts:
        quiet, *_ = rollout.paths.values()
        rows = [
            [
                name if step is path[0] else "",
                str(step.day),
                " + ".join(step.news),
                number(step.price),
                number(without.price),
                number(step.weight),
            ]
            for name, path in rollout.paths.items()
            if path is not quiet
            for step, without in zip(path, quiet, strict=True)
        ]
        title = f"{rollout.state.question} (from {rollout.state.last.p:.3f})"
        print_table(
            title, ["Scenario", "Day", "News", "Price", "No news", "Weight"], rows, width=120
        )
    print(f"Each day builds on the model's own last price, and so on its errors.\n{CAVEAT}")


def print_explanation(explanation: "Explanation") -> None:
    from swm_jax.records.fields import plain

    e, shown = explanation, explanation.news[:MAX_NEWS_SHOWN]
    rows = [
        [
            x.title,
            number(x.weight),
            number(x.effect, "+z.3f"),
            "yes" * x.fits,
            number(x.score, ".2f"),
        ]
        for x in shown
    ]
    if rest := e.news[MAX_NEWS_SHOWN:]:
        rows.append([f"({len(rest)} more)", number(sum(x.weight for x in rest)), "", "", ""])
    rows.append(["(no news)", number(e.null_weight), "", "", ""])
    title = f"{e.question} On {e.day} it moved {e.move:+z.3f}, from {e.before_price:.3f}."
    print_table(title, ["News", "Weight", "Effect", "Fits", "Teacher"], rows)
    print(f"{plain(e.verdict)}\n{CAVEAT}")


def print_calibration(calibration: "Calibration") -> None:
    source, layers = calibration.source, {"mean": calibration.mean, "median": calibration.median}
    assert source is not None
    rows = [
        [
            f"{point}, in {'squared' if point == 'mean' else 'absolute'} error",
            *(f"{x:+z.1%}" for x in (g.prices, g.news, g.prices + g.news, g.uncalibrated)),
        ]
        for point, g in calibration.gains.items()
    ]
    title = f"Gain over persistence on {source.held_out:,} held-out transitions, cross-validated"
    print_table(title, ["Point", "Prices", "News", "Both", "Uncalibrated"], rows)
    for point, layer in layers.items():
        gate = f" where the null weight is at most {layer.gate:g}" * (layer.gate < 1)
        parts = ["a drift from prices"] * any(layer.drift)
        parts += [f"{layer.shrink:.0%} of the news term{gate}"] * (layer.shrink > 0)
        print(f"The {point} keeps {' and '.join(parts) or 'nothing, so it is persistence'}.")
    news = " and the spread of the news effects" * (calibration.band.spread > 0)
    print(f"Intervals scale with recent volatility{news}.")
    print(f"Jumps were {source.sampling.jump_share or 0:.0%} of the transitions.")


def print_backtest(result: dict[str, Any]) -> None:
    titles = {
        "mase": "MASE of the median",
        "corr": "Corr of the mean",
        "prices_only_corr": "Corr, prices only",
        "uncalibrated_mase": "MASE, uncalibrated",
    }
    rows = [
        [
            s.get("month", "all"),
            f"{s['n']:,}",
            *(estimate(s, key) for key in titles),
            estimate(s["uncertainty"], "coverage"),
        ]
        for s in (*result["months"], result["all"])
    ]
    coverage = f"Coverage at {result['all']['uncertainty']['level']:g}"
    title = "Skill by month, with 95% intervals, resampling events"
    print_table(title, ["Month", "n", *titles.values(), coverage], rows, width=180)
    if untested := result["prices_only"]:
        print(f"For their prices only: {untested:,} that the models may have seen, or not sampled.")
    if result["too_early"]:
        print(f"Not tested: {result['too_early']:,} in months with too little before them.")
    for reason in result["why_no_returns"]:
        print(f"No returns are given. {reason}")
    if result["returns"]:
        rows = [
            [
                name,
                f"{r['trades']:,}",
                estimate(r, "return", "+z.1%"),
                estimate(r, "profit_per_trade", "+z.4f"),
            ]
            for name, r in result["returns"].items()
        ]
        print()
        title = (
            "One contract for one day, after a spread of {spread:g} and fees of {fee:.1%} each way"
        )
        headers = ["Rule", "Trades", "Return on stakes", "Profit a trade"]
        print_table(title.format(**result["terms"]), headers, rows, width=180)
        print(
            "Every order is assumed to fill at the daily price, which a thin market may not allow."
        )
