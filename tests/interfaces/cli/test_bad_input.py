"""Every command, with each kind of bad input: one message, and nothing half-written."""

import errno
import os
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import typer
from tensorboardX import RecordWriter, event_file_writer

from swm_jax.interfaces.cli.main import app
from swm_jax.support.files import atomic
from swm_jax.training.metrics_log import MetricsLog
from tests.helpers import every_day, item, tiny_settings, write_lines

MODELS = "--world-model {model} --attributor {attributor}"
MARKET = "--question Q --prices 0.4"
SERVICE = "--corpus {out}/corpus.db --base-url {url} --requests-per-minute 0"
WRITERS = {
    "import": "import {table} --corpus {out}/corpus.db --question Q",
    "collect": f"collect rss {SERVICE}",
    "build": "build --corpus {corpus} --out {out}/records --days every",
    "label": "label {records} --overwrite --out {out}/l.jsonl --model m --base-url {chat}",
    "train": "train --config wm_small --workdir {out}/run {tiny} --config.data.train={records}",
    "export": "export {run} --out {out}/model",
    "calibrate": f"calibrate {{records}} {MODELS} --out {{out}}/c.json",
    "forecast": f"forecast {{records}} {MODELS} --out {{out}}/p.jsonl",
    "baseline": "baseline persistence {records} --out {out}/p.jsonl",
    "backtest": f"backtest {{days}} {MODELS} --out {{out}}/backtest",
    "ablate": f"ablate {{records}} {MODELS} --out {{out}}/a.json",
    "report": "report {rows} --out {out}/report.html",
    "reproduce": "reproduce {folder} --out {out}/study --skip networks --skip tuned --skip swm",
    "demo": "demo --data {folder} --out {out}/demo {tiny}",
}
# In each command below, the first name in braces is the file that a test makes faulty.
READERS = [
    *(command for name, command in WRITERS.items() if name not in ("collect", "train")),
    "collect gnews --dry-run --corpus {corpus}",
    "check {records}",
    "compare {records} {records}",
    "plan --config {config}",
    "doctor --config {config} --workdir {out}/run",
    "train --config {config} --workdir {out}/run",
    "train --config.data.train={records} --config wm_small --workdir {out}/run {tiny}",
    "train --template {template} --config wm_small --workdir {out}/run {tiny}",
    "forecast --world-model {model} {records} --posterior --out {out}/p.jsonl",
    f"forecast --calibration {{calibration}} {{records}} {MODELS} --out {{out}}/p.jsonl",
    f"simulate --scenarios {{scenarios}} {MARKET} {MODELS}",
    f"simulate --attributor {{attributor}} --world-model {{model}} {MARKET} --news N",
    f"explain {{records}} --market m --day 2026-01-02 {MODELS}",
    "evaluate {rows}",
    "evaluate --corpus {corpus} {rows}",
    f"brief --corpus {{corpus}} {MODELS}",
    f"simulate --corpus {{corpus}} {MODELS} --news N",
    "calibrate --corpus {corpus} --out {out}/c.json",
    "mcp --corpus {corpus}",
    "markets --corpus {corpus}",
    "baseline ridge --train {records} {records} --out {out}/p.jsonl",
    "report --ablations {ablations} {rows} --out {out}/report.html",
    "serve {folder} --port 0",
    f"serve --records {{records}} {MODELS} --port 0",
    f"serve --corpus {{corpus}} {MODELS} --port 0",
]
WRONG = {
    "missing": lambda path: None,
    "empty": Path.touch,
    "folder": Path.mkdir,
    "binary": lambda path: path.write_bytes(b"\x89PNG\r\n" + random.Random(0).randbytes(999)),
    "prose": lambda path: path.write_text("Dear reader\nNothing to see\n"),
    "other JSON": lambda path: path.write_text('{"name": "other"}\n'),
}
WHOLE = (".lock", ".partial", ".sqlite", "-wal", "-shm", ".db")  # What a next run takes up.

needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


@pytest.fixture
def line(swm, world_model, attributor, backbone, data, corpus, server, web, tmp_path):
    """Fills in a command."""
    table = tmp_path / "prices.csv"
    table.write_text("date,price\n" + "".join(f"2025-01-{d:02},0.{d}\n" for d in range(1, 31)))
    swm("import", table, "--corpus", corpus, "--question", "Q")
    story = "<item><title>News</title><pubDate>{published_at}</pubDate></item>".format(**item(""))
    web.routes["/"] = f'<rss version="2.0"><channel>{story}</channel></rss>'.encode()
    rows = [{"market_id": i, "t": i, "pred_delta": 0, "true_delta": 0.1} for i in range(9)]
    settings = tiny_settings(backbone) | {"preflight": False}
    good = {
        "table": table,
        "corpus": corpus,
        "records": data / "test.jsonl",
        "folder": data,
        "days": write_lines(tmp_path / "days.jsonl", *every_day(markets=2, days=40)),
        "rows": write_lines(tmp_path / "rows.jsonl", *rows),
        "model": world_model,
        "attributor": attributor,
        "run": world_model.parent,
        "url": web.url,
        "chat": server.url,
        "tiny": " ".join(f"--config.{key}={value}" for key, value in settings.items()),
        "out": tmp_path / "out",
    }
    return lambda command, **others: command.format(**good | others).split()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(WHOLE)]


def the_message(log):
    assert "Traceback" not in log
    *before, last = log.splitlines()
    assert last.startswith("Error: ")
    assert not any(line.startswith("Error") for line in before)
    return last


def test_every_command_is_here_and_has_an_example(swm):
    commands = typer.main.get_command(app).commands
    assert {command.split()[0] for command in READERS} == set(commands)
    for name in [*commands, *(f"collect {name}" for name in commands["collect"].commands)]:
        assert f"Example: swm {name}" in " ".join(swm(*name.split(), "--help").split())


@pytest.mark.parametrize("command", READERS, ids=lambda text: text.partition("}")[0])
def test_a_missing_empty_or_wrong_file(swm, line, tmp_path, command):
    start, _, rest = command.partition("{")
    for kind, make in WRONG.items():
        make(bad := tmp_path / kind.replace(" ", "-"))
        log = swm(*line(f"{start}{bad}{rest.partition('}')[2]}"), code=2)
        assert str(bad) in the_message(log), kind
        assert not files_in(tmp_path / "out"), kind


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_that_cannot_be_written(swm, line, tmp_path, name):
    if os.geteuid():
        (tmp_path / "out").mkdir(0o555)
    else:  # Root may write in any folder, but not in a file.
        (tmp_path / "out").touch()
    assert str(tmp_path / "out") in the_message(swm(*line(WRITERS[name]), code=2))


@pytest.mark.parametrize("name", WRITERS)
def test_a_disk_that_fills(swm, line, tmp_path, name):
    command, limits = line(WRITERS[name]), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Or the tests' own cache of compiled programs would be cut short too.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        log = swm(*command, code=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    assert str(tmp_path / "out") in the_message(log)
    assert "free space" in log
    assert not files_in(tmp_path / "out")


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"import", "collect"}))
def test_ctrl_c_as_the_first_output_is_finished(swm, line, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Path, "replace", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert swm(*line(WRITERS[name]), code=130).endswith("for the next run.\n")
    assert not files_in(tmp_path / "out")


def test_ctrl_c_that_a_library_drops_or_disguises():
    program = """
import signal, sys, time, typer
from swm_jax.interfaces.cli.runner import run
class Dropping:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
app = typer.Typer()
@app.command()
def work():
    try:
        Dropping()
        for _ in range(3000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None
run(app, [])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (130, 1)


def test_ctrl_c_while_the_command_line_loads(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-m", "swm_jax"], env=env, capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"")


@pytest.mark.parametrize("order", [1, -1])
def test_a_failed_copy_or_move_names_the_output(tmp_path, order):
    with pytest.raises(OSError) as failure, atomic(tmp_path / "out") as temporary:
        source, target = ["other", str(temporary / "copy")][::order]
        raise OSError(errno.ENOSPC, "No space", source, None, target)
    assert failure.value.filename == str(tmp_path / "out")


@needs_full_device
def test_tensorboard_on_a_full_disk_fails_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(event_file_writer, "RecordWriter", lambda _: RecordWriter("/dev/full"))
    with pytest.raises(OSError) as failure:
        MetricsLog(tmp_path, 0).write(1, loss=0.5)
    assert (failure.value.errno, failure.value.filename) == (errno.ENOSPC, str(tmp_path))


@needs_full_device
def test_results_sent_to_a_full_disk(line):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "swm_jax", *line("evaluate {rows} --json")]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert "No space left" in the_message(result.stderr)
