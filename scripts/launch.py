"""Starts a `swm` command for a script, or says how to install the project.

This must run where nothing is installed yet, so it imports only the standard library at first.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def launch(command: str) -> None:
    # The clone may be on the path although its dependencies are not installed.
    if not all(map(find_spec, ("swm_jax", "typer", "jax"))):
        print(
            f"Error: swm_jax is not installed for {sys.executable}. Activate the environment that "
            f"has it, or run `pip install '.[cuda]'` in {Path(__file__).resolve().parents[1]}, "
            "with Python 3.11 or later. Use '.[tpu]' for a TPU, and '.' for a CPU.",
            file=sys.stderr,
        )
        sys.exit(2)
    from swm_jax.__main__ import main

    main([command, *sys.argv[1:]])


def benchmark(script: str) -> None:
    """Becomes the program of the same name in benchmarks/."""
    path = Path(script).resolve().parents[1] / "benchmarks" / Path(script).name
    os.execv(sys.executable, [sys.executable, str(path), *sys.argv[1:]])
