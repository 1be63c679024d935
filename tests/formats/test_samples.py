"""What each release stored must open in every later one, and give what it gave."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from swm_jax import Calibration, SocialWorldModel
from tests.formats.write_samples import MODELS, TRAIN
from tests.helpers import edit_json, read_lines


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def run(request, swm, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return lambda command, code=0: swm(*command.split(), code=code)


def assert_same(new, old, *keys):
    for key in ("pred_delta", *keys):
        values, expected = ([row[key] for row in read_lines(Path(name))] for name in (new, old))
        assert any(expected)
        assert values == pytest.approx(expected, rel=1e-3, abs=1e-7)


def test_the_corpus_and_its_build(run):
    before = read_lines(Path("built/test.jsonl"))
    run("build --corpus corpus.db --out built --days every")
    assert read_lines(Path("built/test.jsonl")) == before
    assert [len(record["news"]) for record in before] == [0, 0, 0, 1]  # Midnight is a date alone.


def test_the_label_cache(run, server, request):
    # Answers of version 1 name no server, and count for all. Later ones are from another address.
    reuse = " --any-server" * ("version-1" not in request.node.name)
    teacher = f"--model invented --base-url {server.url}{reuse}"
    run(f"label test.jsonl --overwrite {teacher} --out new.jsonl")
    assert not server.requests
    assert read_lines(Path("new.jsonl")) == read_lines(Path("test.labelled.jsonl"))


def test_a_stopped_run_exports_and_continues(run):
    run("export run --out exported")
    run("forecast test.jsonl --world-model exported --posterior --out new.jsonl")
    assert_same("new.jsonl", "from-run.jsonl")
    run(f"{TRAIN} --config wm_small --workdir run")
    steps = [row["step"] for row in read_lines(Path("run/metrics.jsonl")) if "loss" in row]
    assert steps == [1, 2, 3, 4]
    ours, unbroken = (
        json.loads(Path(f, "swm.json").read_text()) for f in ("run/model", "world_model")
    )
    assert ours["valid_loss"] == pytest.approx(unbroken["valid_loss"], rel=1e-4)


def test_the_models_and_their_calibration(run):
    run(f"forecast test.jsonl {MODELS} --out new.jsonl")
    assert_same("new.jsonl", "predictions.jsonl", "null_weight")
    run(f"forecast test.jsonl {MODELS} --calibration calibration.json --out new.jsonl")
    assert_same("new.jsonl", "calibrated.jsonl", "lower", "upper")
    # A mixture has the band at 205 levels, and counts a rise from half a tick on.
    for new, old in zip(
        *(read_lines(Path(x)) for x in ("new.jsonl", "calibrated.jsonl")), strict=True
    ):
        assert new["rise_probability"] == pytest.approx(old["rise_probability"], abs=0.02)
    fitted_for = Calibration.load("calibration.json").source.models
    assert SocialWorldModel.load("world_model", "attributor").identities == fitted_for


def test_the_rows_and_the_ablations(run):
    run("report predictions.jsonl calibrated.jsonl --ablations ablations.json")
    assert "History window" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("corpus.db", "build --corpus corpus.db --out new"),
        ("built/manifest.json", "build --corpus corpus.db --out built"),
        ("label-cache.sqlite", "label test.jsonl --dry-run"),
        ("run/run.json", "export run --out new"),
        ("run/run.json", f"{TRAIN} --config wm_small --workdir run"),
        ("world_model/swm.json", f"forecast test.jsonl {MODELS} --out new"),
        (
            "calibration.json",
            f"forecast test.jsonl {MODELS} --calibration calibration.json --out n",
        ),
        ("predictions.jsonl", "evaluate predictions.jsonl"),
        ("ablations.json", "report predictions.jsonl --ablations ablations.json"),
    ],
    ids=lambda text: text[:20],
)
def test_a_newer_version_is_refused_by_name_and_left_alone(run, file, command):
    path = Path(file)
    if path.suffix in (".db", ".sqlite"):
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")
    elif path.suffix == ".json":
        edit_json(path, format_version=99)
    else:  # It may have renamed anything else.
        path.write_text('{"format_version": 99}\n')
    before, message = path.read_bytes(), run(command, code=2)
    assert file in message
    assert "not 99. Upgrade swm_jax" in message
    assert path.read_bytes() == before


@pytest.mark.parametrize("file", ["corpus.db", "label-cache.sqlite"])
def test_a_database_keeps_all_of_its_rows(run, file):
    def content():
        tables = ["answers"] if "cache" in file else ["markets", "prices", "news", "searches"]
        columns = {"answers": "key, value, settings", "prices": "market_id, t, p"}
        with closing(sqlite3.connect(file)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            queries = (f"SELECT {columns.get(table, '*')} FROM {table}" for table in tables)
            return version, [db.execute(query).fetchall() for query in queries]

    _, before = content()
    run(
        "label test.jsonl --dry-run"
        if "cache" in file
        else "build --corpus corpus.db --out new --days every"
    )
    assert before[0]
    assert content() == (2 if "cache" in file else 5, before)


def test_a_corpus_that_may_not_be_written_still_opens(run, monkeypatch):
    before, connect = Path("corpus.db").read_bytes(), sqlite3.connect

    def read_only(path, **settings):  # A file's mode does not bind the root user.
        address = path if path == ":memory:" else f"file:{path}?mode=ro"
        return connect(address, uri=True, **settings)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    run("build --corpus corpus.db --out new --days every")
    assert read_lines(Path("new/test.jsonl")) == read_lines(Path("built/test.jsonl"))
    assert "permissions" in run("import prices.jsonl --corpus corpus.db --question New?", code=2)
    assert Path("corpus.db").read_bytes() == before


def test_a_run_knows_its_own_export_from_a_like_runs(run):
    run(f"{TRAIN} --config wm_small --workdir run")
    for folder in ("run/model", "world_model"):
        edit_json(Path(folder, "swm.json"), run=...)
    edit_json(Path("world_model/swm.json"), valid_loss=0.5)
    run("export run --out run/model")
    assert "another run's model" in run("export run --out world_model", code=2)
