"""Whether a run fits a card, and what XLA's GPU compiler makes of the 8B steps."""

import json
import math
import os
import re
import subprocess
import sys

import pytest

from swm_jax import SwmError
from swm_jax.environment import has_cuda_plugin
from swm_jax.training.fit.gpus import GPUS, usable_bytes
from tests.helpers import ROOT

SHARES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
# This Python has the `cuda` extra, so that the tests' own environment can do without it.
CUDA_PYTHON = os.environ.get("SWM_CUDA_PYTHON")
# One short row compiles quickly, and the weights alone need 113 GiB.
ON_ONE_SMALL_CARD = (
    *("--config=wm_8b", "--gpu=24gb", "--devices=1"),
    *("--config.prompt.max_tokens=128", "--config.packing.row_lengths=128"),
)

needs_cuda = pytest.mark.skipif(not CUDA_PYTHON, reason="`make test-cuda` runs this")


@pytest.fixture(autouse=True)
def no_share(monkeypatch):
    for name in SHARES:
        monkeypatch.delenv(name, raising=False)


def plan(python, folder, *flags, **variables):
    command = [python, "-m", "swm_jax", "plan", *flags]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder), **variables}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def results_of(operation, program):
    """Returns the type and the size of each array that such operations give. XLA combines some."""
    lines = re.findall(rf" = (.*) {operation}(?:-done)?\(", program)
    arrays = re.findall(r"(\w+)\[([\d,]+)\]", " ".join(lines))
    return {(dtype, math.prod(map(int, dims.split(",")))) for dtype, dims in arrays}


@pytest.mark.parametrize("name", SHARES)
def test_only_the_share_that_jax_takes_counts(monkeypatch, name):
    assert usable_bytes("a100-40") == 0.75 * 39 * 2**30
    monkeypatch.setenv(name, ".5")
    assert usable_bytes("24gb") == 11 * 2**30
    monkeypatch.setenv(name, "90%")
    with pytest.raises(SwmError, match=f"{name}.*such as 0.9"):
        usable_bytes("24gb")


def test_the_help_and_the_refusal_list_the_cards(swm):
    refusal = swm("plan", "--config=wm_8b", "--gpu=v100", code=2)
    for text in (refusal, swm("plan", "--help")):
        assert all(name in text for name in GPUS)


@pytest.mark.slow
@pytest.mark.skipif(has_cuda_plugin(), reason="the CUDA plugin is installed")
def test_without_the_plugin_the_figure_is_called_an_estimate(tmp_path):
    text = plan(sys.executable, tmp_path, *ON_ONE_SMALL_CARD).stdout
    assert re.search(r"does not fit 1 × 24gb.* may use 19\.8 GiB.*LoRA", text)
    assert "the CPU's estimate" in text


@pytest.mark.slow
@needs_cuda
def test_the_gpu_compiler_also_measures_a_step_that_does_not_fit(tmp_path):
    result = plan(CUDA_PYTHON, tmp_path, *ON_ONE_SMALL_CARD)
    assert "does not fit" in result.stdout
    assert "from XLA's GPU compiler" in result.stdout
    assert "Warning" not in result.stderr


@pytest.mark.slow
@needs_cuda
@pytest.mark.parametrize("config", ["wm_8b", "attributor_8b"])
def test_an_8b_step_fits_eight_a100s_of_40_gb(config, tmp_path):
    dump = f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text --xla_dump_hlo_module_re=add_part"
    flags = ("--config", config, "--gpu=a100-40", "--json")
    result = json.loads(plan(CUDA_PYTHON, tmp_path, *flags, XLA_FLAGS=dump).stdout)
    print(result)
    assert (result["compiled_for"], result["devices"], result["fits"]) == ("gpu", 8, True)
    assert result["state_gib_per_device"] < result["gib_per_device"] < 0.9 * 40e9 / 2**30

    path = max(tmp_path.glob("*sm_8.0_gpu_after_optimizations.txt"))  # The last one is used.
    program = path.read_text()
    matrices = {4096 * 1024, 4096 * 4096, 4096 * 12288}  # These are the sizes of a layer's weights.
    # The smaller arrays are the tokens, and the head and its outputs, which are fp32 by design.
    gathered, scattered = (
        {(dtype, size) for dtype, size in results_of(operation, program) if size > 2**15}
        for operation in ("all-gather", "reduce-scatter")
    )
    assert gathered == {("bf16", size) for size in matrices}
    # Each device gets only its eighth of a gradient. Just the norms' gradients are summed in full.
    assert scattered == {("bf16", size // 8) for size in matrices}
    assert max(size for _, size in results_of("all-reduce", program)) < min(matrices)


@pytest.mark.slow
@needs_cuda
def test_with_the_plugin_and_no_gpu_the_papers_command_says_so_first(tmp_path):
    command = [CUDA_PYTHON, ROOT / "scripts/train.py", "--config", ROOT / "configs/wm_8b.py"]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": ""}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert "no GPU" in result.stderr.splitlines()[0]
    assert "Traceback" not in result.stderr
