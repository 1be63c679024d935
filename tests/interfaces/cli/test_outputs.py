"""A command replaces a file only if that file is an earlier output of the same kind."""

import shutil
import tarfile
from contextlib import chdir
from functools import cache

import pytest

from swm_jax.corpus import invented_world
from swm_jax.interfaces.cli.main import main
from tests.helpers import ROOT, every_day, write_lines

MODELS = "--world-model world_model --attributor attributor"
TRAIN = "train --config wm_small --config.data.train=train.jsonl --config.backbone=backbone"
# These name a sample of every kind of file that the product reads or writes.
FILES = (
    *("corpus.db", "label-cache.sqlite", "test.jsonl", "test.labelled.jsonl", "predictions.jsonl"),
    *("calibration.json", "ablations.json", "built/manifest.json", "built/statistics.md"),
    *("run/run.json", "run/metrics.jsonl", "world_model/swm.json", "world_model/model.safetensors"),
    *("report.html", "report.tables.md", "report.tables.csv", "report.tables.tex", "prices.jsonl"),
    *("tested/backtest.json", "study.json", "prices.csv", "scenarios.yaml", "own.py", "notes.html"),
)
# Each entry is a command, a file that it writes, and the one sample that it may replace, or "".
OUTPUTS = (
    (f"forecast test.jsonl {MODELS} --out o/x", "o/x", "predictions.jsonl"),
    ("baseline persistence test.jsonl --out o/x", "o/x", "predictions.jsonl"),
    (f"calibrate days.jsonl {MODELS} --out o/x", "o/x", "calibration.json"),
    (f"calibrate days.jsonl {MODELS} --out o/x", "o/outputs-cache.sqlite", "label-cache.sqlite"),
    (f"ablate test.jsonl {MODELS} --out o/x", "o/x", "ablations.json"),
    (f"backtest days.jsonl {MODELS} --out o", "o/backtest.json", "tested/backtest.json"),
    (f"backtest days.jsonl {MODELS} --out o", "o/backtest.jsonl", "predictions.jsonl"),
    (
        "label valid.jsonl --overwrite --model m --base-url URL --out o/x",
        "o/x",
        "test.labelled.jsonl",
    ),
    ("label valid.jsonl --model m --base-url URL --cache o/x", "o/x", "label-cache.sqlite"),
    (
        "simulate --question Q --prices 0.4 --news N --models llm:m --base-url URL --cache o/x",
        *("o/x", "label-cache.sqlite"),
    ),
    ("import news.jsonl --corpus o/x", "o/x", "corpus.db"),
    ("collect rss URL --corpus o/x", "o/x", "corpus.db"),
    ("report predictions.jsonl --out o/x.html", "o/x.html", "report.html"),
    *(
        ("report predictions.jsonl --out o/x.html", f"o/x.tables.{end}", f"report.tables.{end}")
        for end in ("md", "csv", "tex")
    ),
    ("build --corpus corpus.db --out o --days every", "o/manifest.json", "built/manifest.json"),
    ("build --corpus corpus.db --out o", "o/statistics.md", "built/statistics.md"),
    *(("build --corpus corpus.db --out o", f"o/{x}.jsonl", "") for x in ("test", "ordinary/valid")),
    ("export run --out o/x", "o/x", ""),
    ("export run --out o", "o/model.safetensors", ""),
    (f"{TRAIN} --workdir o", "o/run.json", "run/run.json"),
    *((f"{TRAIN} --workdir o", f"o/{x}", "") for x in ("metrics.jsonl", "model/config.json")),
    ("demo --out o", "o/data/train.jsonl", ""),
    *(
        ("demo --out o", f"o/{name}", "")
        for name in (
            "markets.jsonl",
            "calibration.json",
            "predictions.jsonl",
            "shuffled/test.jsonl",
        )
    ),
    ("reproduce . --out o", "o/study.json", "study.json"),
    *(("reproduce . --out o", f"o/{x}", "") for x in ("report.html", "predictions/ridge.jsonl")),
)
# The demo invents the same records each time, which takes far longer than its refusal.
INVENTORS = {x: cache(getattr(invented_world, x)) for x in ("invent_world", "invent_ordinary_days")}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with tarfile.open(ROOT / "tests/formats/version-1.tar.gz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("samples"), filter="data")
    write_lines(folder / "days.jsonl", *every_day(2, 60))
    write_lines(folder / "study.json", {"format_version": 1, "preset": "cpu"})
    texts = {"prices.csv": "date,price\n", "scenarios.yaml": "days: 2\n", "own.py": "x = 1\n"}
    for name, text in (texts | {"notes.html": "<!doctype html><p>Mine"}).items():
        (folder / name).write_text(text)
    for command in ("report predictions.jsonl", f"backtest days.jsonl {MODELS} --out tested"):
        with chdir(folder), pytest.raises(SystemExit, match="0"):
            main(command.split())
    return folder


@pytest.fixture
def run(swm, samples, server, monkeypatch):
    monkeypatch.chdir(samples)
    for name, invent in INVENTORS.items():
        monkeypatch.setattr(f"swm_jax.workflows.demo.{name}", invent)
    shutil.rmtree(samples / "o", ignore_errors=True)
    return lambda command, code=0: swm(*command.replace("URL", server.url).split(), code=code)


@pytest.mark.parametrize(("command", "output", "own"), OUTPUTS)
def test_no_other_kind_of_file_is_replaced(run, samples, command, output, own):
    (samples / output).parent.mkdir(parents=True)
    for name in (name for name in FILES if name != own):
        before = shutil.copy(samples / name, samples / output).read_bytes()
        assert run(command, code=2).splitlines()[-1].startswith(("Error: o/", "Error: o:")), name
        assert (samples / output).read_bytes() == before, name


@pytest.mark.parametrize("command", [OUTPUTS[i][0] for i in (1, 7, 12, 16, 20)])
def test_a_command_replaces_its_own(run, command):
    assert run(command).splitlines()[0] == run(command).splitlines()[0]


def test_an_export_replaces_no_other_model(run, samples):
    before = shutil.copytree("attributor", samples / "o").joinpath("swm.json").read_bytes()
    assert "another run's model" in run("export run --out o", code=2)
    assert (samples / "o/swm.json").read_bytes() == before
