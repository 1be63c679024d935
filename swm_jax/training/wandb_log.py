"""Sends a run's settings and metrics to Weights & Biases. No fault there stops the training."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from swm_jax.support.errors import SwmError
from swm_jax.support.files import read_json, write_json
from swm_jax.training.config import TrainConfig

log = logging.getLogger(__name__)

ID_FILE = "wandb/swm-run.json"  # This names the W&B run that a resumed run continues.

_SETTINGS = {
    # By default the end of a run waits for as long as an outage lasts.
    "init_timeout": 30,
    "finish_timeout": 60,
    # The terminal's text, the command line, the code and its remotes may all hold keys.
    "console": "off",
    "x_disable_meta": True,
    "x_save_requirements": False,
    "save_code": False,
    "disable_git": True,
    "quiet": True,
    "reinit": "create_new",  # A caller in Python may have a W&B run of their own open.
}


def check(project: str) -> None:
    """Refuses a missing extra, a bad name or a missing login. It asks nothing of the server."""
    if not project:
        return
    try:
        # A folder of W&B's logs would satisfy a bare `import wandb`.
        import wandb.errors
    except ImportError:
        raise SwmError(
            "Weights & Biases is not installed. Run `pip install '.[wandb]'` in swm_jax's folder, "
            "or leave this setting empty.",
            field="wandb_project",
        ) from None
    try:
        wandb.Settings(project=project)
        needs_login = wandb.run is None and wandb.setup().settings.mode in ("online", "shared")
        if not needs_login or wandb.login(prompt=False, verify=False):
            return
        fault = "You are not logged in to Weights & Biases. Run `wandb login`, set WANDB_API_KEY, "
        fault += "or set WANDB_MODE=offline to upload later."
    except (wandb.Error, ValueError) as error:
        fault = f"Weights & Biases refuses this setup ({_first_line(error)}). Correct it."
    raise SwmError(fault, field="wandb_project")


class WandbLog:
    def __init__(self, workdir: Path, config: TrainConfig, resumes: bool) -> None:
        self._run: Any = None
        self._works = True
        with self._surviving():
            import wandb

            path, project = workdir / ID_FILE, config.wandb_project
            saved = read_json(path) if resumes and path.exists() else {}
            run_id = saved["id"] if saved.get("project") == project else None
            self._run = wandb.init(
                project=project,
                name=workdir.resolve().name,
                job_type=config.kind,
                config=config.model_dump(mode="json"),
                dir=workdir,
                id=run_id,
                resume="allow" if run_id else None,
                settings=_SETTINGS,
            )
            write_json(path, {"project": project, "id": self._run.id})
            # W&B's own step can only rise, but a resumed run repeats those after its checkpoint.
            self._run.define_metric("step", hidden=True)
            self._run.define_metric("*", step_metric="step")

    def write(self, row: Mapping[str, float]) -> None:
        if self._works:
            with self._surviving():
                self._run.log(dict(row))

    def close(self, failed: bool) -> None:
        if self._run:
            with self._surviving():
                self._run.finish(exit_code=int(failed))

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The client's errors share no base class.
            if self._works:
                log.warning(
                    "Weights & Biases failed (%s), so the run goes on without it. metrics.jsonl "
                    "and TensorBoard still get every metric.",
                    _first_line(error),
                )
            self._works = False


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
