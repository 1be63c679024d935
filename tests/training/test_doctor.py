"""`swm doctor` on a sound machine, and on machines that each have one fault."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import psutil
import pytest

import swm_jax
from swm_jax.corpus import swm_bench
from swm_jax.models.qwen import attention
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training.checkpoints import Checkpoints
from swm_jax.training.config_files import load_config
from swm_jax.training.doctor import hardware, reach, rehearsal, storage
from swm_jax.training.doctor.results import outcome
from swm_jax.training.fit import host_memory, preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.step import make_blueprint
from tests.helpers import ROOT, SMOL, free_port, on_devices, tiny_settings
from tests.hub_server import HubServer
from tests.web_server import Response

pytestmark = pytest.mark.skipif(preflight.on_accelerator(), reason="the faults are those of a CPU")

TINY = "ada/tiny"


@pytest.fixture
def hub(backbone, data, tmp_path, monkeypatch):
    """Offers a backbone and the default data. Nothing may fetch the weights or the data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "DEVICE_FILES", tmp_path)
    train = {f"{swm_bench.SUBFOLDER}/train.jsonl": (data / "train.jsonl").read_bytes()}
    with HubServer() as hub:
        hub.add(TINY, backbone)
        hub.add(swm_bench.REPO, train, "dataset", swm_bench.REVISION)
        yield hub
    assert not [name for name in hub.downloads if name.endswith((".safetensors", ".jsonl"))]


def flags(backbone=TINY):
    return [f"--config.{key}={value}" for key, value in tiny_settings(backbone).items()]


@pytest.fixture
def examine(swm, hub, tmp_path):
    """Runs the command, and checks that only the named checks fail or are skipped."""

    def examine(*more, failed=(), skipped=(), backbone=TINY):
        before = set(tmp_path.rglob("*"))
        command = ["doctor", "--json", "--config", "wm_small", *flags(backbone), *more]
        result = json.loads(swm(*command, code=1 if failed else 0))
        checks = {check["name"]: check for check in result["checks"]}
        expected = dict.fromkeys(failed, "failed") | dict.fromkeys(skipped, "skipped")
        others = {n: c["status"] for n, c in checks.items() if c["status"] != "passed"}
        assert (others, result["ok"], len(checks)) == (expected, not failed, 10), checks
        assert all(checks[name]["remedy"] for name in failed)
        assert set(tmp_path.rglob("*")) == before
        return checks

    return examine


def needs_of(backbone, **settings):
    config = load_config("wm_small", tiny_settings(backbone) | settings)
    return Needs(config, make_blueprint(config), make_mesh())


@pytest.fixture
def try_checkpoint(backbone, tmp_path):
    """Runs that check alone, on weights that have taken no step."""

    def check():
        needs = needs_of(backbone)
        learner = rehearsal.random_learner(needs.config, needs.blueprint, needs.mesh)
        with storage.scratch(tmp_path):
            return outcome(lambda: storage.check_checkpoint(learner, tmp_path, copies=2), "")

    return check


def test_a_sound_machine_passes_and_is_measured(examine, backbone, tmp_path):
    (own := tmp_path / "run/checkpoints/1").mkdir(parents=True)  # A real run's files must stay.
    (own / "weights").touch()
    checks = examine("--workdir", "run")
    steps = checks["steps"]["figures"]
    assert 0.95 * 6 * 256 < steps["tokens"] <= 6 * 256  # Each transition fills a row.
    assert steps["tokens_per_second"] == pytest.approx(steps["tokens"] / steps["seconds"])
    assert 0 < steps["mfu"] < 1
    assert steps["peak_memory_gib"] > 0.1
    # Two layers, the last norm and the head train, and each weight has two moments in fp32.
    layer = 2 * 32 * 64 + 2 * 32 * 32 + 3 * 32 * 48 + 2 * 32 + 2 * 16
    saved = checks["checkpoint"]["figures"]["checkpoint_gb"] * 1e9
    assert saved == pytest.approx(12 * (2 * layer + 32 + 32), abs=16)
    weights = (backbone / "model.safetensors").stat().st_size
    assert checks["weights"]["figures"]["download_gb"] == weights / 1e9
    disk = needs_of(backbone).disk + weights
    assert checks["disk"]["figures"]["needed_gb"] == disk / 1e9
    assert swm_bench.REVISION in checks["data"]["detail"]


def test_too_little_ram_is_named_and_nothing_is_killed(examine, monkeypatch):
    ram = psutil.virtual_memory()._replace(total=2**29, available=2**29)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: ram)
    checks = examine(failed=["host memory"], skipped=["steps", "checkpoint"])
    assert "the RAM allows 0.5 GiB" in checks["host memory"]["detail"]
    assert "would be killed" in checks["checkpoint"]["detail"]


def test_a_cgroups_limit_is_named(backbone, monkeypatch, tmp_path):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "mountinfo").write_text(f"2 1 0:9 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "memory.max").write_text(str(2**29))
    monkeypatch.setattr(host_memory, "PROC", tmp_path)
    found = outcome(lambda: storage.check_host_memory(needs_of(backbone), 1), "")
    assert found.status == "failed"
    assert "the cgroup's limit allows 0.5 GiB" in found.detail
    assert "--mem=2G" in found.remedy


def test_a_full_disk_is_named_and_not_filled(examine, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    checks = examine("--workdir", "a/b", failed=["disk"], skipped=["checkpoint"])
    assert checks["disk"]["detail"].startswith("a/b: This run needs")
    assert "would fill the disk" in checks["checkpoint"]["detail"]


def test_a_spent_quota_is_found_by_writing(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", refuse)
    with storage.scratch(tmp_path):
        found = outcome(lambda: storage.check_disk(None, tmp_path, 0), "")
    assert (found.status, "Disk quota exceeded" in found.detail) == ("failed", True)


def test_a_wrong_kernel_is_named_with_its_row_length(backbone, monkeypatch):
    def wrong_when_long(q, k, v, end):
        end = end if len(end) < 256 else jax.numpy.full_like(end, len(end))
        return attention.sparse_attention(q, k, v, end)

    monkeypatch.setitem(attention._KERNELS, "cudnn", wrong_when_long)
    monkeypatch.setenv("SWM_ATTENTION", "cudnn")
    needs = needs_of(backbone, **{"packing.row_lengths": "128,256"})
    found = outcome(lambda: hardware.check_attention(needs), "")
    assert found.status == "failed"
    assert "cudnn kernel failed: on 256 tokens, its values differ" in found.detail
    assert "SWM_ATTENTION=xla" in found.remedy


def test_no_way_to_the_hub_names_the_weights_and_the_data(examine, hub):
    hub.die()
    unknown = ["host memory", "disk", "attention", "device memory", "steps", "checkpoint"]
    checks = examine(failed=["weights", "data"], skipped=unknown)
    assert f"hf download {TINY}" in checks["weights"]["remedy"]
    assert swm_bench.download_command() in checks["data"]["remedy"]


def test_weights_whose_own_server_is_blocked_fail(hub):
    elsewhere = f"127.0.0.1:{free_port()}"
    moved = Response(b"", 302, {"Location": f"http://{elsewhere}/file?signature=secret"})
    hub.interfere = lambda request: moved if request.path.endswith(".safetensors") else None
    found = outcome(lambda: reach.check_weights(TINY), "")
    assert found.status == "failed"
    assert elsewhere in found.detail and "secret" not in found.detail


def test_cached_weights_need_no_hub_unless_some_are_missing(backbone):
    with HubServer() as hub:
        hub.add(TINY, backbone)
        folder = huggingface_hub.snapshot_download(TINY)
        hub.die()
        assert "cache" in reach.check_weights(TINY).detail
        Path(folder, "model.safetensors").unlink()
        assert outcome(lambda: reach.check_weights(TINY), "").status == "failed"


def test_local_data_is_read_and_a_fault_is_placed(data, tmp_path):
    def check(file):
        return outcome(
            lambda: reach.check_data(load_config("wm_8b", {"data.train": file}).data), ""
        )

    assert check(data / "train.jsonl").figures["train"] > 40
    (tmp_path / "bad.jsonl").write_text("{}\n")
    assert "bad.jsonl, line 1" in check(tmp_path / "bad.jsonl").detail


def test_a_wrong_collective_fails(monkeypatch):
    monkeypatch.setattr(jax.lax, "psum", lambda own, axes: own)
    found = outcome(lambda: hardware.check_collectives(make_mesh()), "")
    assert (found.status, found.detail) == ("failed", "The all-reduce gave wrong values.")


def test_a_gpu_that_jax_does_not_see_fails(hub, tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    found = outcome(lambda: hardware.check_devices(load_config("wm_small"), make_mesh()), "")
    assert (found.status, "has an NVIDIA GPU" in found.detail) == ("failed", True)


def test_the_8b_config_on_a_cpu_says_first_that_there_is_no_gpu(swm, hub):
    lines = swm("doctor", "--config", "wm_8b", code=1).splitlines()
    assert lines[2].startswith("FAILED   devices        JAX sees no accelerator")
    assert any(line.startswith("skipped  steps") for line in lines)
    assert not hub.downloads


def test_a_checkpoint_that_comes_back_changed_fails(try_checkpoint, monkeypatch):
    def restore(self, step, item, like, real=Checkpoints.restore):
        return jax.tree.map(lambda x: 2 * x, real(self, step, item, like))

    monkeypatch.setattr(Checkpoints, "restore", restore)
    found = try_checkpoint()
    assert (found.status, "changed" in found.detail) == ("failed", True)


@pytest.mark.parametrize(("patience", "whole"), [(0, False), (np.inf, True)])
def test_a_large_checkpoint_is_tried_in_part_first(try_checkpoint, monkeypatch, patience, whole):
    monkeypatch.setattr(storage, "SAMPLE_BYTES", 60_000)
    monkeypatch.setattr(storage, "PATIENCE", patience)
    found = try_checkpoint()
    assert (found.figures["share_tried"] == 1, "Only" in found.detail) == (whole, not whole)


def test_a_reader_is_measured_by_its_frozen_pass(hub):
    diagnosis = swm_jax.doctor(ROOT / "configs/wm_reader.py", overrides={"backbone": TINY})
    frame = diagnosis.to_frame().set_index("name")
    assert diagnosis.ok and dict(frame.status[frame.status != "passed"]) == {"attention": "skipped"}
    assert "pass of the frozen backbone" in frame.detail["steps"]


def test_a_bad_setting_is_an_error_and_no_failed_check(swm, hub):
    assert "no such setting" in swm("doctor", "--config.epoch=1", code=2)


def start(*args, **variables):
    command = [sys.executable, "-m", "swm_jax", "doctor", "--json", *map(str, args)]
    env = on_devices(1, PYTHONPATH=str(ROOT), **variables)
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def statuses(output):
    return {check["name"]: check["status"] for check in json.loads(output)["checks"]}


def test_devices_that_cannot_start_hide_neither_weights_nor_data(hub):
    process = start(*flags(), JAX_PLATFORMS="tpu_that_is_absent")
    found = statuses(process.communicate(timeout=600)[0])
    assert process.returncode == 1
    assert [found[name] for name in ("devices", "weights", "data")] == ["failed", *["passed"] * 2]


@pytest.mark.slow
def test_the_default_on_a_cpu_takes_its_steps_with_no_way_to_the_weights(hub):
    process = start()
    output = process.communicate(timeout=600)[0]
    assert json.loads(output)["backbone"] == SMOL
    others = {name: status for name, status in statuses(output).items() if status != "passed"}
    assert others == {"collectives": "skipped", "weights": "failed", "data": "skipped"}


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_two_hosts_give_one_report_that_names_the_second_hosts_fault(hub, tmp_path):
    common = ["--config", "wm_small", *flags(), "--hosts", 2]
    common += ["--coordinator", f"127.0.0.1:{free_port()}", "--host-index"]
    processes = [start(*common, 0), start(*common, 1, "--config.data.train=absent")]
    try:
        first, second = (process.communicate(timeout=600)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [1, 1]
    assert not second
    (fault,) = [check for check in json.loads(first)["checks"] if check["status"] != "passed"]
    assert fault["detail"].startswith("On host 1: data.train: No file matches absent")
    assert not list(tmp_path.iterdir())


def test_two_cudas_in_one_environment_are_named(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    monkeypatch.syspath_prepend(tmp_path)
    for version in (12, 13):
        assert hardware.check_devices(load_config("wm_8b"), make_mesh()).status == "passed"
        (folder := tmp_path / f"nvidia_cudnn_cu{version}-9.0.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: nvidia-cudnn-cu{version}\nVersion: 9.0\n")
    with pytest.raises(preflight.Unfit, match=r"CUDA 12 and 13.*cuda13,baselines"):
        hardware.check_devices(load_config("wm_8b"), make_mesh())
