import os
import platform
import subprocess
import sys

import pytest

from swm_jax import environment
from tests.helpers import ROOT, on_devices

CACHE = "JAX_COMPILATION_CACHE_DIR"


@pytest.fixture
def defaults(monkeypatch, tmp_path):
    def run(**variables):
        monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **variables})
        environment.set_defaults()
        return os.environ

    return run


def test_a_second_simulation_compiles_nothing(world_model, attributor, tmp_path):
    variables = on_devices(1, XDG_CACHE_HOME=str(tmp_path), JAX_EXPLAIN_CACHE_MISSES="1")
    del variables[CACHE]
    command = [sys.executable, "-m", "swm_jax", "simulate", "--world-model", world_model]
    command += ["--attributor", attributor, "--prices=0.4,0.5", "--question=Will it open?"]
    first, second = (
        subprocess.run([*command, news], env=variables, capture_output=True, text=True, check=True)
        for news in ("--news=It opens", "--news=Cracks halt all work")
    )
    assert "PERSISTENT COMPILATION CACHE MISS for 'jit_forward'" in first.stderr
    assert "PERSISTENT COMPILATION CACHE MISS" not in second.stderr
    assert len(list(tmp_path.glob("swm_jax/compiled/jit_forward*-cache"))) == 1


def test_the_users_settings_are_left_alone(defaults):
    own = {CACHE: "mine", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}
    variables = defaults(**own)
    assert own.items() <= variables.items()
    assert not {"JAX_COMPILATION_CACHE_MAX_SIZE", "XLA_CLIENT_MEM_FRACTION"} & set(variables)


def test_without_a_home_to_write_in_there_is_no_cache(defaults, tmp_path):
    (tmp_path / "swm_jax").touch()
    assert CACHE not in defaults()


def test_a_half_written_program_is_removed(defaults, tmp_path):
    folder = tmp_path / "swm_jax" / "compiled"
    folder.mkdir(parents=True)
    for name in ("whole-cache", "whole-atime", "half-cache"):
        (folder / name).touch()
    assert defaults()[CACHE] == str(folder)
    assert environment.is_default_cache(str(folder))
    assert not environment.is_default_cache(str(tmp_path))
    assert sorted(path.name for path in folder.iterdir()) == ["whole-atime", "whole-cache"]


@pytest.mark.parametrize(("plugin", "level"), [("jax_cuda12_plugin", "O1"), ("libtpu", None)])
def test_only_gpus_get_the_optimisation_level(defaults, monkeypatch, plugin, level):
    monkeypatch.setattr(environment, "find_spec", lambda name: name == plugin)
    assert defaults().get("JAX_OPTIMIZATION_LEVEL") == level


# This prints the share of a large block's memory that the process holds after a thread frees it.
KEPT = """
import threading, psutil
from swm_jax.environment import keep_freed_memory
keep_freed_memory()
size, before = 2**28, psutil.Process().memory_info().rss
thread = threading.Thread(target=lambda: b"x" * size)
thread.start()
thread.join()
print((psutil.Process().memory_info().rss - before) / size)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these settings")
@pytest.mark.parametrize(
    ("before", "variables", "kept"),
    [
        ("", {}, not environment.has_cuda_plugin()),
        ("", {"MALLOC_ARENA_MAX": "8"}, False),
        ("import jax", {}, False),
    ],
)
def test_freed_memory_is_kept_unless_malloc_is_tuned_or_jax_has_begun(before, variables, kept):
    command = [sys.executable, "-c", before + KEPT]
    share = subprocess.check_output(command, env=variables, cwd=ROOT)
    assert float(share) == pytest.approx(float(kept), abs=0.1)
