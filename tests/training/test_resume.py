"""Runs the real commands in their own processes, and kills, stops and moves them."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from swm_jax.training.export_run import export_run
from tests.helpers import ROOT, free_port, on_devices, read_lines, tiny_settings

STEPS = 60  # This is about four epochs.

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def start(backbone, data):
    settings = tiny_settings(backbone) | {"max_steps": STEPS, "checkpoint_every": 10}
    settings |= {f"data.{split}": data / f"{split}.jsonl" for split in ("train", "valid")}
    settings["optimizer.learning_rate"] = 3e-4
    command = [sys.executable, ROOT / "scripts/train.py", "--config", "attributor_small"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    started = []

    def run(workdir, *flags, devices=1, limit=None, **variables):
        env = on_devices(devices, **variables)
        arguments = [*command, "--workdir", workdir, *flags]
        if limit:  # A limit on a file's size, in blocks, makes writes fail as a full disk does.
            arguments = ["sh", "-c", f'ulimit -f {limit}; exec "$@"', "sh", *arguments]
        started.append(subprocess.Popen(arguments, env=env, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield run
    for process in started:
        process.kill()


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    finish(start(workdir))
    return workdir


def finish(process, code=0):
    _, log = process.communicate(timeout=600)
    assert process.returncode == code, log
    assert "Traceback" not in log
    return log


def wait_until(process, condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def has_reached(workdir, step):
    path = workdir / "metrics.jsonl"
    return path.exists() and f'"step": {step},' in path.read_text()


def losses(workdir):
    return [
        (row["step"], row.get("loss", row.get("valid_loss")))
        for row in read_lines(workdir / "metrics.jsonl")
    ]


def two_hosts(start, workdir, *second_flags):
    flags = ["--coordinator", f"127.0.0.1:{free_port()}", "--hosts", "2", "--host-index"]
    return [start(workdir, *flags, "0"), start(workdir, *flags, "1", *second_flags)]


def two_slurm_tasks(start, workdir):
    """Starts two hosts with no flags, and with the variables that `srun` would set."""
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1"}
    job |= {
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "JAX_COORDINATOR_PORT": str(free_port()),
    }
    return [start(workdir, SLURM_PROCID=i, SLURM_LOCALID=i, **job) for i in "01"]


def export(workdir, out, step=None):
    export_run(workdir, out, step)
    return (out / "model.safetensors").read_bytes()


def test_kills_change_nothing(start, unbroken, tmp_path):
    rng = random.Random(0)
    for step in (rng.randint(1, 9), rng.randint(21, 29)):
        process = start(tmp_path)
        wait_until(process, lambda step=step: has_reached(tmp_path, step))
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        finish(process, -signal.SIGKILL)

    def saving():
        return list((tmp_path / "checkpoints").glob("[45]0.orbax-checkpoint-tmp*"))

    process = start(tmp_path)
    wait_until(process, saving)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert saving()

    assert "Continuing from step" in finish(start(tmp_path))
    assert losses(tmp_path) == losses(unbroken)
    assert not saving()
    final = [export(w, w / "final", STEPS) for w in (tmp_path, unbroken)]
    assert final[0] == final[1]
    for name in ("model/model.safetensors", "model/swm.json"):
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_checkpoint_that_cannot_be_written_gets_a_message(start, tmp_path):
    _, log = (process := start(tmp_path, limit=40)).communicate(timeout=600)
    assert process.returncode == 2
    assert log.count("Cannot write a checkpoint") == 1
    assert "absl" not in log


def test_a_run_moves_from_four_devices_to_two_hosts_and_exports_anywhere(start, unbroken, tmp_path):
    workdir = tmp_path / "run"
    process = start(workdir, devices=4)
    wait_until(process, lambda: has_reached(workdir, 3))
    process.terminate()
    assert "Stopped, with step" in finish(process, 128 + signal.SIGTERM)
    command = [sys.executable, ROOT / "scripts/export_hf.py", workdir, "--out", tmp_path / "one"]
    subprocess.run(command, env=on_devices(1), check=True)
    assert export(workdir, tmp_path / "two") == (tmp_path / "one/model.safetensors").read_bytes()

    first, second = two_hosts(start, workdir)
    wait_until(first, lambda: has_reached(workdir, 24))
    second.terminate()
    logs = [finish(process, 128 + signal.SIGTERM) for process in (first, second)]
    last_step = losses(workdir)[-1][0]
    assert f"Stopped, with step {last_step} saved" in logs[0]
    assert "validation loss" not in logs[1]

    logs = [finish(process) for process in two_slurm_tasks(start, workdir)]
    assert f"Continuing from step {last_step} " in logs[0]
    np.testing.assert_allclose(losses(workdir), losses(unbroken), rtol=1e-3)
    ours, reference = (load_file(w / "model/model.safetensors") for w in (workdir, unbroken))
    assert all(np.allclose(ours[name], reference[name], atol=1e-4) for name in reference)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--config.data.train=absent", "No file matches absent"),
        ("--config.seed=1", "began with 42"),
    ],
)
def test_one_hosts_fault_stops_both(start, tmp_path, flag, words):
    first, second = (finish(process, 2) for process in two_hosts(start, tmp_path, flag))
    assert "Host 1 failed" in first
    assert words in first
    assert words in second
