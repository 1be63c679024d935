"""A report pools the runs that differ only in their seed."""

import csv
import shutil
from statistics import mean, stdev

import pytest

import swm_jax
from swm_jax import NewsPolicy, evaluate
from swm_jax.inference.forecast_file import forecast_file
from tests.helpers import edit_json, read_lines, tiny_config, write_lines
from tests.reporting.test_report import rows


@pytest.fixture
def report(swm, tmp_path):
    def run(*arguments):
        """Returns the figures on all transitions, by table, method and metric."""
        swm("report", *arguments, "--out", tmp_path / "r.html")
        tables = {}
        with (tmp_path / "r.tables.csv").open(encoding="utf-8-sig") as file:
            for x in (x for x in csv.DictReader(file) if x["subset"] == "All"):
                table = tables.setdefault(x["table"].partition(" on ")[0], {})
                figure = [float(x[key]) for key in ("value", "lower", "upper") if x[key]]
                table.setdefault(x["method"], {})[x["metric"]] = figure
        return tables

    return run


def test_a_pool_by_hand(report, tmp_path):
    def file(name, share, seed, recipe="r"):
        some = rows("a", share, model=name, model_recipe=recipe, model_seed=seed)
        return write_lines(tmp_path / name, *some)

    # The mean of the three forecasts would have no error, but a pool is no ensemble.
    runs = [file("x", 0.4, 1), file("y", 0.9, 2), file("z", 1.7, 3)]
    others = [file("again", 0.4, 1), file("other", 0.8, 4, "s"), file("old", 0.3, None, None)]
    tables, pool = report(*runs, *others, "--against", "a@other"), "a@x and 2 more seeds"
    errors = [0.6, 0.1, 0.7]
    assert list(tables["Scores"]) == [pool, "a@again", "a@other", "a@old"]
    assert list(tables["Seeds"]) == [pool, "a@x", "a@y", "a@z"]
    assert tables["Scores"][pool]["MASE"] == pytest.approx([mean(errors)] * 3)
    assert tables["Seeds"][pool]["SD of MASE"] == pytest.approx([stdev(errors)])
    assert tables["Difference from a@other"][pool]["MASE"][0] == pytest.approx(mean(errors) - 0.2)
    assert "Here a@other has the lowest error" in (tmp_path / "r.html").read_text()  # Not a@y.
    gaps = report(*runs, others[1], "--against", pool)[f"Difference from {pool}"]
    assert gaps["a@other"]["MASE"][0] == pytest.approx(0.2 - mean(errors))
    assert "Seeds" not in report(f"A={runs[0]}", f"B={runs[0]}")


def test_trained_runs(report, world_model, attributor, backbone, data, tmp_path):
    def trained(name, **changes):
        config = tiny_config("wm_small", backbone, data, **changes)
        return swm_jax.train(config, tmp_path / name)

    def forecast(name, model, records=data / "test.jsonl", **options):
        forecast_file(records, tmp_path / f"{name}.jsonl", model, attributor, **options)
        return f"{name}={tmp_path / name}.jsonl"

    second = trained("second", seed=7)
    old = shutil.copytree(second, tmp_path / "old")
    edit_json(old / "swm.json", recipe=...)
    swm_jax.export(second.parent, tmp_path / "narrow", dtype="bfloat16")
    records = [x | {"question": "Will it?"} for x in read_lines(data / "test.jsonl")]
    tables = report(
        forecast("first", world_model),
        forecast("faster", trained("faster", seed=8, optimizer__learning_rate=1e-2)),
        forecast("old", old),
        forecast("narrow", tmp_path / "narrow"),
        forecast("less", second, policy=NewsPolicy(max_news=1)),
        forecast("reworded", second, write_lines(tmp_path / "test.jsonl", *records)),
        forecast("second", second),
    )
    assert list(tables["Seeds"]) == ["first and 1 more seed", "first", "second"]
    errors = [evaluate(tmp_path / f"{name}.jsonl")["all"]["mase"] for name in ("first", "second")]
    pool = tables["Seeds"]["first and 1 more seed"]
    assert (pool["MASE"][0], *pool["SD of MASE"]) == pytest.approx((mean(errors), stdev(errors)))
    assert read_lines(tmp_path / "second.jsonl")[0]["model_seed"] == "7+42"


def test_a_baselines_seeds(swm, report, data, tmp_path):
    def run(name, seed, train="train.jsonl"):
        flags = "--train", data / train, "--seed", seed, "--out", tmp_path / name
        swm("baseline", "ridge", data / "test.jsonl", *flags)
        return tmp_path / name

    tables = report(run("a", 0), run("b", 1), run("c", 2, "valid.jsonl"))
    assert list(tables["Scores"]) == ["Ridge@seed-0 and 1 more seed", "Ridge@seed-2"]
