"""Measures the time and the memory of a whole `swm` command, including its start-up."""

import os
import subprocess
import sys
import time
from resource import struct_rusage


def measure(*arguments: object, **variables: str) -> tuple[float, float]:
    """Runs `swm` with these arguments and environment variables. Returns seconds and peak MiB."""
    command = [sys.executable, "-m", "swm_jax", *map(str, arguments)]
    began = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"swm {arguments[0]} failed.")
    return time.perf_counter() - began, peak_bytes(usage) / 2**20


def peak_bytes(usage: struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
