"""What TensorBoard and Weights & Biases get. The latter runs offline, and its files are read."""

import json
import os
import signal
import struct
import sys
from contextlib import suppress
from unittest.mock import create_autospec

import psutil
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from swm_jax import SwmError
from swm_jax.models.qwen import hosts
from swm_jax.training import wandb_log
from swm_jax.training.config_files import load_config
from swm_jax.training.metrics_log import MetricsLog
from tests.helpers import read_lines

KEY = "0123456789abcdef" * 2 + "feedface"  # This is invented.
CONFIG = load_config("wm_small", {"optimizer.learning_rate": 0.125, "wandb_project": "sweep"})
PLAIN = CONFIG.model_copy(update={"wandb_project": ""})


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    wandb = pytest.importorskip("wandb")
    yield wandb
    with suppress(ConnectionError):  # One test kills the client's process.
        wandb.teardown()


def log_steps(workdir, start, stop, config=CONFIG):
    with MetricsLog(workdir, start, config) as metrics:
        for step in range(start + 1, stop + 1):
            metrics.write(step, loss=1 / step)


def stored(workdir):
    """Returns the records of each offline run, oldest first. Their files are LevelDB logs."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for path in sorted(workdir.glob("wandb/offline-*/*.wandb"), key=lambda p: p.stat().st_mtime):
        data, at, whole, records = path.read_bytes(), 7, b"", []
        while at < len(data):
            if (left := -at % 32768) < 7:
                at += left
            _, length, part = struct.unpack_from("<IHB", data, at)
            whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
            if part in (1, 4):
                records.append(Record.FromString(whole))
                whole = b""
        runs.append(records)
    return runs


def of_kind(records, kind):
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def losses(records):
    rows = (values(row.item) for row in of_kind(records, "history"))
    return [(row["step"], row["loss"]) for row in rows]


def test_tensorboard_has_the_settings_also_after_a_resume(tmp_path):
    log_steps(tmp_path, 0, 3, PLAIN)
    log_steps(tmp_path, 2, 4, PLAIN)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    listing = board.Tensors("settings/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert "    optimizer.learning_rate = 0.125" in listing.splitlines()
    assert all(line.startswith("    ") for line in listing.splitlines())
    (content,) = board.PluginTagToContent("hparams").values()
    cells = parse_session_start_info_plugin_data(content).hparams
    assert cells["optimizer.learning_rate"].number_value == 0.125
    assert cells["kind"].string_value == "world_model"
    assert not (tmp_path / "wandb").exists()


def test_a_resumed_run_continues_its_wandb_run_and_no_key_is_stored(wandb, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own.py", "--key", KEY])
    wandb_log.check("sweep")
    with pytest.raises(KeyboardInterrupt), MetricsLog(tmp_path, 0, CONFIG) as metrics:
        print(KEY)
        for step in (1, 2, 3):
            metrics.write(step, loss=1 / step)
        raise KeyboardInterrupt
    log_steps(tmp_path, 2, 4)
    log_steps(tmp_path, 0, 1)
    wandb.teardown()
    runs = stored(tmp_path)
    first, resumed, anew = (of_kind(records, "run")[0] for records in runs)
    assert first.run_id == resumed.run_id != anew.run_id
    assert (first.project, first.display_name) == ("sweep", tmp_path.name)
    assert values(first.config.update)["optimizer"]["learning_rate"] == 0.125
    assert losses(runs[0]) == [(1, 1), (2, 1 / 2), (3, 1 / 3)]
    assert losses(runs[1]) == [(3, 1 / 3), (4, 1 / 4)]
    assert [of_kind(records, "exit")[0].exit_code for records in runs] == [1, 0, 0]
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]


def test_training_goes_on_if_the_server_does_not_answer(wandb, tmp_path, monkeypatch, caplog):
    timing_out = create_autospec(wandb.init, side_effect=wandb.errors.CommError("Timed out."))
    monkeypatch.setattr(wandb, "init", timing_out)
    log_steps(tmp_path, 0, 2)
    assert len(read_lines(tmp_path / "metrics.jsonl")) == 2
    assert caplog.text.count("failed (Timed out), so the run goes on without it") == 1


def test_training_outlives_the_client(wandb, tmp_path, caplog):
    before = set(psutil.Process().children())
    with MetricsLog(tmp_path, 0, CONFIG) as metrics:
        (service,) = set(psutil.Process().children()) - before
        service.send_signal(signal.SIGKILL)
        for step in range(200):
            metrics.write(step, loss=0.5)
    assert len(read_lines(tmp_path / "metrics.jsonl")) == 200
    assert caplog.text.count("goes on without it") == 1


def test_only_the_first_host_logs(wandb, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    log_steps(tmp_path, 0, 2)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb.errors", None)
    wandb_log.check("")
    with pytest.raises(SwmError, match=r"wandb_project: .*pip install '\.\[wandb\]'"):
        wandb_log.check("sweep")


def test_a_bad_name_and_a_missing_login_are_named(wandb, monkeypatch):
    with pytest.raises(SwmError, match=r"wandb_project: .*team/sweep"):
        wandb_log.check("team/sweep")
    # The client itself stays offline. Only what it says of its mode and its login is replaced.
    login, setup = create_autospec(wandb.login, return_value=False), create_autospec(wandb.setup)
    setup.return_value.settings.mode = "online"
    monkeypatch.setattr(wandb, "login", login)
    monkeypatch.setattr(wandb, "setup", setup)
    with pytest.raises(SwmError, match="Run `wandb login`"):
        wandb_log.check("sweep")
    login.return_value = True
    wandb_log.check("sweep")
    login.assert_called_with(prompt=False, verify=False)
