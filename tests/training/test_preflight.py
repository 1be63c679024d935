"""The checks of the host's memory and of the accelerator that come before a run."""

import shutil

import psutil
import pytest

from swm_jax import SwmError
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training.config_files import load_config
from swm_jax.training.fit import host_memory, preflight
from swm_jax.training.loop import train
from tests.hub_server import HubServer

GIB = 2**30
V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out the kernel's files for a process in a cgroup, on a machine with 1 TiB of RAM."""
    ram = psutil.virtual_memory()._replace(total=1024 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: ram)
    monkeypatch.setattr(host_memory, "PROC", tmp_path)

    def lay_out(group, root, kind, limits):
        (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/other\n{group}\n")
        mounts = (
            f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {root} {tmp_path} rw shared:4 - {kind}\n"
        )
        (tmp_path / "mountinfo").write_text(mounts)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    return lay_out


@pytest.mark.parametrize(
    ("group", "root", "kind", "tightest", "others"),
    [
        ("0::/job/step/task", "/", V2, "job/memory.max", {"job/step/task/memory.max": "max"}),
        ("0::/job/step", "/", V2, "job/step/memory.max", {"job/memory.max": 99 * GIB}),
        ("0::/", "/", V2, "memory.max", {"other/memory.max": GIB}),
        ("4:memory:/job", "/", V1, "job/memory.limit_in_bytes", {"memory.limit_in_bytes": 2**63}),
        ("4:memory:/docker/a", "/docker/a", V1, "memory.limit_in_bytes", {}),
    ],
)
def test_the_tightest_cgroup_is_found(cgroups, tmp_path, group, root, kind, tightest, others):
    cgroups(group, root, kind, {tightest: 64 * GIB, **others})
    assert host_memory.allowance() == (64 * GIB, tmp_path / tightest)


def test_with_no_limit_or_no_cgroups_the_ram_counts(cgroups):
    assert host_memory.allowance() == (1024 * GIB, None)
    cgroups("4:memory:/", "/", V1, {"memory.limit_in_bytes": 2**63 - 4096})
    assert host_memory.allowance() == (1024 * GIB, None)


def test_a_job_too_small_for_a_checkpoint_is_refused_first(cgroups, data, tmp_path, monkeypatch):
    cgroups("0::/", "/", V2, {"memory.max": 64 * GIB})
    usage = shutil.disk_usage(tmp_path)._replace(free=1e12)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    monkeypatch.setattr(preflight, "device_bytes", lambda: 80 * GIB)
    # 7.57 billion parameters take 12 bytes each, which is 84.6 GiB.
    words = r"memory\.max: .*cgroup's limit allows 64\.0 GiB.*takes 84\.6 GiB.*--mem=129G"
    with HubServer() as hub, pytest.raises(SwmError, match=words):
        train("wm_8b", tmp_path / "run", overrides={"data.train": data / "train.jsonl"})
    assert not hub.requests


@pytest.mark.skipif(preflight.on_accelerator(), reason="it needs a machine with no accelerator")
def test_a_missing_gpu_is_named_with_no_network(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with HubServer() as hub:
        with pytest.raises(SwmError, match=r"no GPU.*Qwen3-8B.*Unset JAX_PLATFORMS"):
            preflight.check_accelerator(load_config("wm_8b"), make_mesh())
        for name, overrides in {"wm_0_6b": {}, "wm_small": {}, "wm_8b": {"preflight": 0}}.items():
            preflight.check_accelerator(load_config(name, overrides), make_mesh())
    assert not hub.requests
