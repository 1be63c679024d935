"""Checks the host's memory and its disk, and then both, by writing and reading a checkpoint."""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import accumulate, takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from swm_jax.models.qwen import hosts
from swm_jax.support.files import locked, writing
from swm_jax.training import checkpoints
from swm_jax.training.checkpoints import Checkpoints, Saved
from swm_jax.training.doctor.results import CheckResult, passed, skipped
from swm_jax.training.fit import host_memory, preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.preflight import GIB, Unfit
from swm_jax.training.step import Learner

log = logging.getLogger(__name__)

SCRATCH = ".swm-doctor"
SAMPLE_BYTES = 4e9  # A larger checkpoint is first tried in part, to learn the disk's speed.
PATIENCE = 300  # The whole is then tried only if that should take no more than so many seconds.


@contextmanager
def scratch(workdir: Path) -> Iterator[None]:
    """Makes a folder to write in. At the end, it removes that and every folder made for it."""
    folder = workdir / SCRATCH
    new = list(takewhile(lambda parent: not parent.exists(), (folder, *folder.parents)))
    try:
        with locked(folder / checkpoints.FOLDER):
            try:
                _clear(folder)  # A check that was killed may have left a checkpoint.
                yield
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        for parent in new:
            with suppress(OSError):  # It is gone already, or something else has been written there.
                parent.rmdir()


def check_host_memory(needs: Needs, processes: int) -> CheckResult:
    allowed = host_memory.allowance(free_now=True)
    needed = preflight.check_host(needs, allowed, processes)
    return passed(
        f"A run needs at least {needed / GIB:.1f} GiB while it saves, and {allowed}.",
        needed_gib=needed / GIB,
        allowed_gib=allowed.size / GIB,
        cgroup=allowed.cgroup and str(allowed.cgroup),
    )


def check_shared(workdir: Path) -> None:
    if not hosts.from_every_host((workdir / SCRATCH).is_dir()).all():
        raise Unfit(
            "Not every host sees what the first one wrote here.",
            "Name a --workdir on a disk that all hosts share.",
            workdir,
        )


def check_disk(needs: Needs | None, workdir: Path, download: int) -> CheckResult:
    added = preflight.check_disk(needs, workdir, download) if needs else {}
    # Only a write shows that a quota is used up.
    probe = workdir / SCRATCH / f"probe-{jax.process_index()}"
    with writing(workdir, probe), probe.open("wb") as file:
        file.write(os.urandom(2**20))
        file.flush()
        os.fsync(file.fileno())
    free = {folder: shutil.disk_usage(folder).free / 1e9 for folder in (workdir, *added)}
    if not added:
        return skipped(f"{workdir} has {free[workdir]:.1f} GB free, but the run's size is unknown.")
    return passed(
        " ".join(
            f"A run adds up to {size / 1e9:.1f} GB to the disk of {folder}, which has "
            f"{free[folder]:.1f} GB free."
            for folder, size in added.items()
        ),
        needed_gb=added[workdir] / 1e9,
        free_gb=free[workdir],
    )


def spare_memory(needs: Needs, processes: int) -> int:
    """Returns the bytes that this machine has beyond what a run always holds there."""
    allowed = host_memory.allowance(free_now=True).size
    return allowed - preflight.resident_bytes(needs, processes)


def check_checkpoint(learner: Learner, workdir: Path, copies: float) -> CheckResult:
    """Saves the learner's state and reads it back, which leaves the learner empty.

    The hosts' memory has room for so many `copies` of a checkpoint. This needs two, because pinned
    memory is not given back after the save.
    """
    folder, mesh = workdir / SCRATCH, learner.mesh
    state = SimpleNamespace(weights=learner.weights, optimizer_state=learner.optimizer_state)
    learner.close()
    size, free = _bytes(state), _least(shutil.disk_usage(folder).free)
    if 1.1 * size > free:
        return skipped(f"It would fill the disk: it takes {size / 1e9:.3g} GB of {free / 1e9:.3g}.")
    first = _sample(state) if size > SAMPLE_BYTES else state
    share = _bytes(first) / size
    if copies < 2 * share:
        return skipped("It could be killed, since reading it back needs memory for a second copy.")

    write, read = _round_trip(first, folder, mesh)
    if first is not state and copies >= 2 and (write + read) / share <= PATIENCE:
        share, (write, read) = 1.0, _round_trip(state, folder, mesh)
    times = f"was written in {write:.1f} s, and read back unchanged in {read:.1f} s"
    detail = f"A checkpoint of {size / 1e9:.2f} GB {times}."
    if share < 1:
        why = f"take over {PATIENCE} s" if copies >= 2 else "need memory for a second copy"
        detail = (
            f"Only {share:.0%} of a checkpoint of {size / 1e9:.2f} GB {times}, because the whole "
            f"would {why}. At that speed, each save takes {write / share:.0f} s."
        )
    return passed(
        detail, checkpoint_gb=size / 1e9, share_tried=share, write_seconds=write, read_seconds=read
    )


def _round_trip(state: Saved, folder: Path, mesh: Mesh) -> tuple[float, float]:
    """Saves, restores, compares and removes. Returns the seconds of the first two."""
    log.info("Writing %.3g GB to %s.", _bytes(state) / 1e9, folder)
    before = _checksums([state.weights, state.optimizer_state], mesh)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding),
        {"weights": state.weights, "optimizer": state.optimizer_state},
    )
    with closing(Checkpoints(folder)) as saved:
        began = time.perf_counter()
        saved.save(1, state, None)
        saved.wait()
        written = time.perf_counter()
        state.weights = state.optimizer_state = None  # The devices may not hold two copies.
        restored = [saved.restore(1, item, shapes[item]) for item in ("weights", "optimizer")]
        jax.block_until_ready(restored)
        seconds = np.array([written - began, time.perf_counter() - written], np.float32)
    if _checksums(restored, mesh) != before:
        raise Unfit(
            "A checkpoint changed between being written and being read.",
            "Do not train on this disk. Name another --workdir.",
            folder.parent,
        )
    write, read = hosts.from_every_host(seconds).max(axis=0).tolist()
    hosts.on_first(lambda: _clear(folder))
    return write, read


def _sample(state: Saved) -> Saved:
    """Returns the smallest weights, up to about `SAMPLE_BYTES`, with their two moments."""
    names = sorted(state.weights, key=lambda name: state.weights[name].nbytes)
    totals = accumulate(3 * state.weights[name].nbytes for name in names)
    kept = names[: max(1, sum(total <= SAMPLE_BYTES for total in totals))]
    leaves, _ = jax.tree.flatten_with_path(state.optimizer_state)
    return SimpleNamespace(
        weights={name: state.weights[name] for name in kept},
        optimizer_state=[x for path, x in leaves if getattr(path[-1], "key", None) in kept],
    )


def _checksums(tree: Any, mesh: Mesh) -> list[int]:
    """Sums each array's bits as whole numbers, which no order of adding can change."""
    with jax.set_mesh(mesh):
        sums = _sums(jax.tree.leaves(tree))
    return hosts.to_host(sums).tolist()


@jax.jit
def _sums(arrays: list[jax.Array]) -> jax.Array:
    return jnp.stack([jax.lax.bitcast_convert_type(x, jnp.int32).sum() for x in arrays])


def _bytes(state: Saved) -> int:
    return sum(x.nbytes for x in jax.tree.leaves([state.weights, state.optimizer_state]))


def _least(size: int) -> int:
    """Returns the smallest of every host's size. They exchange 32-bit numbers, so it is rounded."""
    return int(hosts.from_every_host(min(size // 2**20, 2**31 - 1)).min()) * 2**20


def _clear(folder: Path) -> None:
    shutil.rmtree(folder / checkpoints.FOLDER, ignore_errors=True)
