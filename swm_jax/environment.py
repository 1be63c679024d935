"""The command line's defaults for JAX. Any variable that the user has set is left alone."""

import ctypes
import os
import platform
import sys
from importlib.util import find_spec
from pathlib import Path

CACHE = "swm_jax/compiled"  # This path is inside the user's cache folder.
CACHE_BYTES = 2**30  # Past this, the programs that were used longest ago are deleted.
# These are the codes of glibc's `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def set_defaults() -> None:
    """Sets JAX's environment variables. Call this before importing JAX, which reads them then."""
    defaults = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _compiled_cache()):
        defaults["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        defaults["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(CACHE_BYTES)
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to have both spellings.
        defaults["XLA_CLIENT_MEM_FRACTION"] = "0.9"  # JAX would take only 0.75 of a GPU's memory.
    if has_cuda_plugin():
        # This overlaps gathers with compute. XLA's own flags for that change their names between
        # versions, and an unknown one aborts the process.
        defaults["JAX_OPTIMIZATION_LEVEL"] = "O1"
        # XLA would pin at most 64 GiB of the host's memory, and an 8B checkpoint takes 85. This is
        # only a ceiling: memory is pinned as it is needed.
        defaults["XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB"] = "1024"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def keep_freed_memory() -> None:
    """Makes glibc keep the memory that a training step on a CPU frees, for the next step.

    XLA allocates a step's activations afresh, and the kernel would have to fault in every page of
    them again. Only the main arena can keep such large blocks, and a thread never changes its
    arena, so this does nothing once JAX is imported. Nor does it if the user has tuned malloc.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    accelerated = has_cuda_plugin() or find_spec("libtpu")
    if platform.libc_ver()[0] == "glibc" and not (tuned or accelerated or "jax" in sys.modules):
        for setting in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(*setting)


def has_cuda_plugin() -> bool:
    return bool(find_spec("jax_cuda12_plugin") or find_spec("jax_cuda13_plugin"))


def is_default_cache(folder: str | None) -> bool:
    return folder is not None and Path(folder).match(CACHE)


def usable_cache(name: str) -> Path | None:
    """Returns a folder in the user's cache, or None if it is read-only, as in some containers."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / name
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
    except (OSError, RuntimeError):
        return None
    return folder if nearest.is_dir() and os.access(nearest, os.W_OK) else None


def _compiled_cache() -> Path | None:
    folder = usable_cache(CACHE)
    try:
        # JAX writes each compiled program, and then a file with its access time. If a kill or a
        # full disk leaves only the first, JAX warns in every later run and caches nothing more.
        for program in folder.glob("*-cache") if folder else ():
            if not program.with_name(program.name.removesuffix("cache") + "atime").exists():
                program.unlink(missing_ok=True)
    except OSError:
        return None
    return folder
