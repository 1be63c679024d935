"""How much of the host's memory a run may use: its RAM, or its cgroup's limit if that is less.

Slurm and containers limit memory with a cgroup, and the kernel kills a job that goes over.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PROC = Path("/proc/self")


class Allowance(NamedTuple):
    size: int  # This is in bytes.
    cgroup: Path | None = None  # The file that sets the limit, if a cgroup does.

    def __str__(self) -> str:
        source = "the cgroup's limit" if self.cgroup else "the RAM"
        return f"{source} allows {self.size / 2**30:.1f} GiB"


def allowance(free_now: bool = False) -> Allowance:
    """Returns the tightest limit. `free_now` leaves out the RAM that other programs hold."""
    ram = psutil.virtual_memory()
    size = ram.available + psutil.Process().memory_info().rss if free_now else ram.total
    limits = [Allowance(min(size, ram.total))]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
            limits.append(Allowance(int(file.read_text()), file))
    return min(limits, key=lambda limit: limit.size)


def _limit_files() -> Iterator[Path]:
    """Yields the file for this process's cgroup, and for each above it, in versions 1 and 2."""
    try:
        groups, mounts = ((PROC / n).read_text("utf-8", "replace") for n in ("cgroup", "mountinfo"))
    except OSError:  # Only Linux has cgroups.
        return
    entries = (line.split(":", 2) for line in groups.splitlines())
    paths = {name: Path(path) for _, names, path in entries for name in names.split(",")}
    for line in mounts.splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2":
            path, name = paths.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            path, name = paths.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        if path and path.is_relative_to(root):  # A container mounts only its own part of the tree.
            inner = path.relative_to(root)
            yield from (mount / folder / name for folder in (inner, *inner.parents))
