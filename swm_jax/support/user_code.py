"""Runs the Python files that users supply, such as configs and their own forecasting methods."""

import re
import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from swm_jax.support.errors import SwmError


@contextmanager
def running(path: Path, remedy: str, name: str = "") -> Iterator[dict[str, Any]]:
    """Runs a file and yields its globals. An error there or in the block becomes a `SwmError`.

    If no line of the file raised it, the line that defines `name` is blamed.
    """
    try:
        yield runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        if name and not lines:
            text = enumerate(path.read_bytes().splitlines(), 1) if path.is_file() else ()
            lines = [n for n, line in text if re.match(rf"(def|class) {name}\b".encode(), line)]
        raise SwmError(
            f"{type(error).__name__}: {error}. {remedy}",
            file=path,
            line=lines[-1] if lines else None,
        ) from error
