"""Plans of the 8B model on simulated devices, and the checks that are made before a run."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from swm_jax import SwmError
from swm_jax.corpus import swm_bench
from swm_jax.environment import has_cuda_plugin
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training.compiling import state_bytes
from swm_jax.training.config_files import load_config
from swm_jax.training.doctor import storage
from swm_jax.training.fit import host_memory, preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.plan import make_plan
from swm_jax.training.fit.rates import Speed
from swm_jax.training.loop import train
from swm_jax.training.speed import peak_flops
from swm_jax.training.step import make_blueprint
from swm_jax.workflows.study.needs import fullest
from swm_jax.workflows.study.our_needs import our_costs
from swm_jax.workflows.study.steps import TrainingStep
from tests.helpers import read_lines, tiny_config
from tests.hub_server import HubServer

# Qwen3-8B has this many parameters once our head replaces its vocabulary head.
PARAMETERS = 8_190_735_360 - 151_936 * 4096 + 4096


def plan(folder, *flags, **variables):
    command = [sys.executable, "-m", "swm_jax", "plan", "--json", *flags]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder), **variables}
    return json.loads(subprocess.check_output(command, cwd=folder, env=env))


@pytest.fixture(scope="module")
def wm_8b(tmp_path_factory):
    """Returns the plan, and the name, type and size of each operation in the partitioned step."""
    folder = tmp_path_factory.mktemp("plan")
    dump = (
        f"--xla_dump_to={folder} --xla_dump_hlo_pass_re=spmd-part --xla_dump_hlo_module_re=add_part"
    )
    uncached = {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # A cached program leaves no dump.
    result = plan(folder, "--config", "wm_8b", "--gpu=a100-40", XLA_FLAGS=dump, **uncached)
    path = max(folder.glob("*after_spmd-partitioning*.txt"))  # The last one compiled is used.
    found = re.findall(r"= (\w+)\[([\d,]+)\]\S* ([\w-]+)\(", path.read_text())
    return result, [(op, dtype, math.prod(map(int, dims.split(",")))) for dtype, dims, op in found]


@pytest.mark.slow
def test_the_8b_world_model_fits_eight_devices(wm_8b):
    result, _ = wm_8b
    assert (result["parameters"], result["devices"]) == (PARAMETERS, 8)
    assert result["state_gib_per_device"] == pytest.approx(16 * PARAMETERS / 8 / 2**30, rel=1e-3)
    assert result["state_gib_per_device"] < result["gib_per_device"] < 40
    assert result["checkpoint_gb"] == pytest.approx(90.8, abs=0.1)
    assert result["compiled_for"] == ("gpu" if has_cuda_plugin() else "cpu")
    assert (result["gpu"], result["fits"], result["steps"]) == ("a100-40", True, None)
    assert (result["remat"], result["compiled_shapes"]) == (True, 2)


@pytest.mark.slow
def test_the_8b_step_gathers_in_bf16_and_never_holds_the_whole_model(wm_8b):
    _, operations = wm_8b
    # The head and its outputs, one for each of 8 × 256 readouts, are fp32 by design.
    gathers = [
        (dtype, size) for op, dtype, size in operations if op == "all-gather" and size > 2**15
    ]
    assert {dtype for dtype, _ in gathers} == {"bf16"}
    assert max(size for _, size in gathers) == 4096 * 12288  # One layer's largest matrix.
    # The largest arrays of all are the layers' saved inputs, at 8% of the model.
    assert max(size for *_, size in operations) == 35 * 4096 * 4096


@pytest.mark.slow
def test_the_8b_attributor_fits_eight_devices(data, tmp_path):
    files = [f"--config.data.{split}={data / split}.jsonl" for split in ("train", "valid")]
    result = plan(tmp_path, "--config", "attributor_8b", *files)
    assert (result["gpu"], result["fits"], result["remat"]) == ("a100-80", True, False)
    assert (result["steps"], result["tokens_estimated"]) == (3, True)


@pytest.mark.slow
def test_the_8b_model_fits_one_device_with_lora(tmp_path):
    result = plan(
        tmp_path, "--config=wm_8b", "--devices=1", "--gpu=24gb", "--config.network.lora_rank=16"
    )
    sides = 2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 12288)
    assert result["trainable_parameters"] == 36 * 16 * sides + 4096
    assert 2 * PARAMETERS / 2**30 < result["gib_per_device"] < 22
    assert 4 * PARAMETERS / 2**30 < result["forecast_gib_per_device"] < 40


@pytest.fixture(scope="module")
def tiny(backbone, data):
    """Returns the config of the `world_model` fixture's run, and its plan."""
    settings = {"network__dtype": "float32", "network__remat": True}
    config = tiny_config("wm_small", backbone, data, **settings)
    return config, make_plan(config, make_mesh(), 1e-6, "24gb")


def test_a_plan_counts_what_the_run_then_does(tiny, world_model):
    _, result = tiny
    steps = [row for row in read_lines(world_model.parent / "metrics.jsonl") if "loss" in row]
    assert (result.steps, result.tokens) == (len(steps), sum(row["tokens"] for row in steps))
    padded = sum(row["tokens"] / (1 - row["padding"]) for row in steps)
    assert result.padding == pytest.approx(1 - result.tokens / padded)
    peak = peak_flops(jax.devices()[0], jnp.dtype("float32"))
    seconds = sum(row["mfu"] * row["tokens"] / row["tokens_per_second"] for row in steps)
    assert result.training_hours == pytest.approx(
        seconds * padded / result.tokens * peak / 1e6 / 3600
    )
    parts = [hours for key, hours in vars(result).items() if key.endswith("_hours")]
    assert result.training_hours < result.hours == pytest.approx(sum(parts))
    assert result.checkpoint_gb_written == pytest.approx(2 * result.checkpoint_gb)
    assert (result.whole_checkpoints, result.weights_checkpoints) == (2, 0)


def test_a_plan_a_study_a_run_and_the_doctor_agree(tiny, tmp_path, monkeypatch):
    config, planned = tiny
    step = TrainingStep(tmp_path, "main", config, keeps_checkpoints=False)
    (cost,) = our_costs([step], Speed(make_mesh().size, 1e-6))
    assert planned.padding > 0.1  # So the hours would differ if only one of them counted it.
    assert cost.seconds / 3600 == pytest.approx(planned.hours)
    disk = fullest([cost])
    assert disk / 1e9 == planned.disk_gb

    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=disk))
    preflight.check(config, tmp_path, make_mesh())
    with storage.scratch(tmp_path):
        found = storage.check_disk(Needs(config, make_blueprint(config), make_mesh()), tmp_path, 0)
    assert found.figures["needed_gb"] == planned.disk_gb
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=disk - 1))
    with pytest.raises(SwmError, match="GB more on this disk"):
        train(config, tmp_path)


def test_a_run_needs_room_for_the_backbone_that_it_will_download(
    tiny, backbone, tmp_path, monkeypatch
):
    config, planned = tiny
    needed = round(1e9 * planned.disk_gb) + (backbone / "model.safetensors").stat().st_size
    config, usage = load_config(config, {"backbone": "ada/tiny"}), shutil.disk_usage(tmp_path)
    with HubServer() as hub:
        hub.add("ada/tiny", backbone)
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=needed))
        preflight.check(config, tmp_path, make_mesh())
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=needed - 1))
        with pytest.raises(SwmError, match="GB more on this disk"):
            train(config, tmp_path)
    assert not [name for name in hub.downloads if name.endswith(".safetensors")]


def test_it_is_the_worst_step_that_must_fit(tiny, monkeypatch):
    config, roomy = tiny
    between = (roomy.state_gib_per_device + roomy.gib_per_device) / 2
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", str(between / 22))
    assert (roomy.fits, make_plan(config, make_mesh(), 1, "24gb").fits) == (True, False)


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_plan_does_not_fetch_the_papers_data(split, backbone, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(swm_bench, "fetch", lambda files: pytest.fail("It began to download."))
    settings = {
        "network__dtype": "float32",
        "network__remat": True,
        f"data__{split}": f"./{swm_bench.TRAIN}",
    }
    config = tiny_config("wm_small", backbone, data, **settings)
    assert make_plan(config, make_mesh(), 1).steps is None


def test_a_run_that_starts_as_the_reader_gets_no_figures():
    with pytest.raises(SwmError, match='no plan for the head "reader"'):
        make_plan(load_config("wm_reader"), make_mesh(), 110)


@pytest.fixture
def paper_run(data, tmp_path, monkeypatch):
    """Starts `wm_8b` on devices of a given size, and fails if it gets as far as a download."""
    monkeypatch.setattr(ModelFolder, "__init__", lambda *_: pytest.fail("It began to download."))

    def run(gib, **overrides):
        monkeypatch.setattr(preflight, "device_bytes", lambda: gib * 2**30)
        train(
            load_config("wm_8b", {"data.train": str(data / "train.jsonl"), **overrides}), tmp_path
        )

    return run


def test_a_run_that_cannot_fit_says_what_would(paper_run, monkeypatch):
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    with pytest.raises(SwmError, match=r"56\.4 GiB on each.*8 devices like these; LoRA.*smaller"):
        paper_run(36)
    with pytest.raises(SwmError, match="64 devices like these; or a smaller config"):
        paper_run(4)


def test_a_small_disk_is_found_before_any_download(paper_run, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=200e9)
    monkeypatch.setattr(host_memory, "allowance", lambda: host_memory.Allowance(2**40))
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with HubServer(), pytest.raises(SwmError, match=r"needs 302\.7 GB.*200\.0 free.*takes 90\.8"):
        paper_run(80, max_steps=1000)


def test_the_8b_model_is_not_trained_on_a_cpu_by_accident(paper_run, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=1e12)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(SwmError, match="JAX sees no accelerator"):
        paper_run(500)


def test_on_an_accelerator_the_compiled_step_must_fit(backbone, data, tmp_path, monkeypatch):
    config = tiny_config("wm_small", backbone, data)
    state = state_bytes(make_blueprint(config), make_mesh())
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    preflight.check(config, tmp_path, make_mesh())
    monkeypatch.setattr(preflight, "device_bytes", lambda: 2 * state)
    with pytest.raises(SwmError, match=r"shorter packing\.row_lengths"):
        train(config, tmp_path)
