"""Runs the doctor's checks in order. One is skipped only if it could not or should not be run."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.attention import wanted_kernel
from swm_jax.models.qwen.folder import CONFIG, ModelFolder
from swm_jax.models.qwen.network import Blueprint
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.support.errors import Location
from swm_jax.support.files import as_path, write_json
from swm_jax.support.text import plain
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import load_config
from swm_jax.training.doctor import hardware, reach, rehearsal, storage
from swm_jax.training.doctor.results import (
    CheckResult,
    Diagnosis,
    outcome,
    passed,
    skipped,
    worst_of_hosts,
)
from swm_jax.training.fit import preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.inheritance import with_inherited
from swm_jax.training.objectives import check_own_files
from swm_jax.training.step import Learner, is_known, make_blueprint

log = logging.getLogger(__name__)

STUCK_SECONDS = 90
# These are the checks, in the order of the report. Each remedy is for errors that bring none.
REMEDIES = {
    "devices": "Check the driver, as with `nvidia-smi`, and JAX_PLATFORMS. Then reinstall JAX "
    "with the `cuda` or `tpu` extra.",
    "collectives": hardware.LINKS_REMEDY,
    "weights": "Name a whole model, as a folder or a hub id, with --config.backbone.",
    "data": "Name labelled records with --config.data.train=FILE. `swm check` validates them.",
    "host memory": "Check that /proc can be read.",
    "disk": "Make room, or name a --workdir that you may write in.",
    "attention": "Set SWM_ATTENTION=xla.",
    "device memory": "Try SWM_ATTENTION=xla, or reinstall JAX with the `cuda` or `tpu` extra.",
    "steps": "If memory ran out, stop other programs on the devices, or try shorter "
    "packing.row_lengths or LoRA. Otherwise try SWM_ATTENTION=xla.",
    "checkpoint": "Check the disk and its quota. If a GPU's pinned host memory ran out, raise "
    "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB.",
}
# With no config, a CPU takes one row of wm_small in each step.
QUICK = {"packing.row_lengths": (1024,), "batch_size": 2}
# This is the shape of the small configs' backbone, so that a CPU can be checked with no network.
SMALL_BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_SHAPE = {
    "model_type": "llama",
    "vocab_size": 49_152,
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
}


def doctor(
    config: TrainConfig | Location | None = None,
    workdir: Location | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Diagnosis:
    """Checks that this machine can train a config, and measures how fast it would.

    This downloads no weights and no data, and removes what it writes. A fault of the machine does
    not raise an error: the result lists it, with a remedy. If several hosts share the run, each of
    them makes this call.

        for check in doctor("wm_8b", "runs/wm_8b").checks:
            print(check.name, check.status, check.detail, check.remedy)

    Args:
        config: A config, as `train` takes it. The default is "wm_8b" on an accelerator, and on a
            CPU it is "wm_small" with shorter steps and no data.
        workdir: The folder in which the run would be, whose disk is checked. By default it is
            runs/<config>. A run that is already there is left as it is.
        overrides: Settings to change, by their dotted keys.
    """
    started = outcome(lambda: passed(jax.default_backend()), REMEDIES["devices"])
    works, overrides = started.status == "passed", dict(overrides or {})
    on_cpu = works and not preflight.on_accelerator()
    needs_data = bool(config) or not on_cpu or "data.train" in overrides
    if on_cpu and not config:
        config, overrides = "wm_small", QUICK | overrides
    config = config or "wm_8b"
    settings = load_config(config, overrides)
    check_own_files(settings)  # A fault in the user's own loss or head is no fault of the machine.
    name = "" if isinstance(config, TrainConfig) else Path(config).stem
    mesh = make_mesh(settings.replicas) if works else None

    with ExitStack() as stack:
        visit = _Visit(settings, as_path(workdir or Path("runs", name)), stack)
        if mesh is None:
            visit.run("devices", lambda: started)
        else:
            wanted_kernel(jnp.float32, mesh.local_devices[0])  # This refuses a misspelt kernel.
            visit.check_devices(mesh)
        visit.run("weights", visit.check_weights)
        no_data = skipped("No config is named. To check data, give --config.data.train=FILE.")
        visit.run("data", lambda: reach.check_data(settings.data) if needs_data else no_data)
        if mesh is not None and visit.linked:
            visit.check_training(mesh)

    rest = skipped("The devices cannot be used.")
    checks = [replace(visit.found.get(name, rest), name=name) for name in REMEDIES]
    return Diagnosis(all(check.status != "failed" for check in checks), settings.backbone, checks)


class _Visit:
    """Runs checks and keeps their results. Every host takes the same path through them."""

    def __init__(self, config: TrainConfig, workdir: Path, stack: ExitStack) -> None:
        self.config, self.workdir, self.stack = config, workdir, stack
        self.found: dict[str, CheckResult] = {}
        self.linked = False  # Whether the devices have started, and can carry the hosts' messages.
        self.blueprint: Blueprint | None = None
        self.has_scratch = False

    def run(self, name: str, check: Callable[[], CheckResult], *after: str) -> None:
        """Runs a check, unless one that it comes `after` has failed."""
        if failed := [other for other in after if self.found[other].status == "failed"]:
            self.found[name] = skipped(f"It cannot be run until the {failed[0]} check passes.")
            return
        log.info("Checking the %s.", name)
        found = own = outcome(check, REMEDIES[name])
        if self.linked:
            found = outcome(lambda: worst_of_hosts(own), hardware.LINKS_REMEDY)
        self.found[name] = found
        if found.status == "failed":  # This is said now, in case the process dies.
            log.warning("The %s check failed. %s", name, plain(found.detail))

    def check_devices(self, mesh: Mesh) -> None:
        self.linked = True
        with _warning_if_stuck():
            self.run("devices", lambda: hardware.check_devices(self.config, mesh))
            self.run("collectives", lambda: hardware.check_collectives(mesh))
        self.linked = jax.process_count() == 1 or self.found["collectives"].status != "failed"

    def check_weights(self) -> CheckResult:
        """Also learns the network's shape, and does so first if that needs no network."""
        backbone = self.config.backbone
        is_at_hand = is_known(backbone) or backbone == SMALL_BACKBONE or as_path(backbone).is_dir()
        if self.linked and is_at_hand:
            self.blueprint = _blueprint(self.config)
        found = reach.check_weights(backbone)
        if self.linked and not is_at_hand:
            self.blueprint = _blueprint(self.config)
        return found

    def check_training(self, mesh: Mesh) -> None:
        config, workdir, blueprint = self.config, self.workdir, self.blueprint
        needs = Needs(config, blueprint, mesh) if blueprint else None
        download = round(1e9 * self.found["weights"].figures.get("download_gb", 0))
        processes = hosts.on_this_machine()

        def check_disk() -> CheckResult:
            hosts.on_first(lambda: self.stack.enter_context(storage.scratch(workdir)))
            storage.check_shared(workdir)
            self.has_scratch = True
            return storage.check_disk(needs, workdir, download)

        self.run("disk", check_disk)
        if not hosts.from_every_host(blueprint is not None).all():
            unknown = skipped("The backbone's shape is unknown until the weights check passes.")
            self.found = dict.fromkeys(REMEDIES, unknown) | self.found
            return
        assert needs is not None
        self.run("host memory", lambda: storage.check_host_memory(needs, processes))
        self.run("attention", lambda: hardware.check_attention(needs), "devices")
        self.run("device memory", lambda: hardware.check_device_memory(needs), "devices")
        self._rehearse(needs, processes)

    def _rehearse(self, needs: Needs, processes: int) -> None:
        """Runs the two checks that fill the memory, if they would not get this process killed."""
        learner: Learner | None = None
        spare = partial(storage.spare_memory, needs, processes)

        def check_steps() -> CheckResult:
            nonlocal learner
            compiled = self.found["device memory"].figures
            step_bytes = compiled["needed_gib"] * preflight.GIB
            needed = processes * rehearsal.extra_host_bytes(needs, step_bytes)
            if hosts.from_every_host(spare() < needed).any():
                return skipped("They would be killed, for want of host memory.")
            blueprint = replace(needs.blueprint, remat=compiled["remat"])
            learner = rehearsal.random_learner(self.config, blueprint, needs.mesh)
            self.stack.enter_context(closing(learner))
            return rehearsal.check_steps(self.config, learner)

        def check_checkpoint() -> CheckResult:
            if self.found["host memory"].status == "failed":
                return skipped("It would be killed, for want of host memory.")
            if learner is None:
                return skipped("It saves the weights of the steps, which were not taken.")
            if not self.has_scratch:
                return skipped("It cannot be run until the disk check passes.")
            copies = spare() / preflight.copy_bytes(needs, processes)
            fewest = float(hosts.from_every_host(np.array(copies, np.float32)).min())
            return storage.check_checkpoint(learner, self.workdir, fewest)

        self.run("steps", check_steps, "devices", "collectives", "device memory")
        self.run("checkpoint", check_checkpoint, "steps")


def _blueprint(config: TrainConfig) -> Blueprint:
    if config.backbone == SMALL_BACKBONE and not as_path(SMALL_BACKBONE).is_dir():
        with tempfile.TemporaryDirectory() as folder:
            write_json(Path(folder, CONFIG), SMALL_SHAPE)
            return make_blueprint(config, ModelFolder(folder))
    return make_blueprint(with_inherited(config))


@contextmanager
def _warning_if_stuck() -> Iterator[None]:
    """A broken link between devices often hangs, and a call that hangs cannot be stopped."""
    message = "The devices have not answered for %d s, and may never do so. Kill this command. %s"
    timer = threading.Timer(
        STUCK_SECONDS, log.error, [message, STUCK_SECONDS, hardware.LINKS_REMEDY]
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
