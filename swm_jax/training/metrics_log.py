"""Writes a run's metrics, as JSON Lines, for TensorBoard and, if asked, for Weights & Biases."""

import json
import time
from pathlib import Path
from typing import Self

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import hparams, scalar, text

from swm_jax.models.qwen import hosts
from swm_jax.support.files import atomic, writing
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import flatten
from swm_jax.training.wandb_log import WandbLog

NAME = "metrics.jsonl"


def valid_losses(workdir: Path) -> dict[int, float]:
    """Returns the validation losses that were logged, by step. Step 0 is the untrained model."""
    return {step: row["valid_loss"] for step, row in validations(workdir).items()}


def validations(workdir: Path) -> dict[int, dict[str, float]]:
    """Returns all that was logged of each validation, by step."""
    rows = map(json.loads, _whole_lines(workdir / NAME))
    return {row.pop("step"): row for row in rows if "valid_loss" in row}


def _whole_lines(path: Path) -> list[str]:
    """Returns the file's lines, without a last line that a killed run left unfinished."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [line for line in lines if line.endswith("\n")]


class MetricsLog:
    """The open log of a run. Every host must make every call, but only the first one writes."""

    def __init__(self, workdir: Path, start: int, config: TrainConfig | None = None) -> None:
        """Keeps what was logged up to step `start`, and drops the steps that will run again."""
        self._workdir, self.board_folder = workdir, workdir / "tensorboard"
        self._wandb: WandbLog | None = None
        hosts.on_first(lambda: self._open(start, config))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.close(failed=error_type is not None)

    def write(self, step: int, **metrics: float) -> None:
        hosts.on_first(lambda: self._write(step, metrics))

    def close(self, failed: bool = False) -> None:
        if self._wandb:
            self._wandb.close(failed)
        if hosts.is_first():
            with writing(self._workdir), self._file:
                self._board.close()

    def _open(self, start: int, config: TrainConfig | None) -> None:
        path = self._workdir / NAME
        lines = _whole_lines(path) if start else []
        kept = [line for line in lines if json.loads(line)["step"] <= start]
        with atomic(path) as temporary:
            temporary.write_text("".join(kept))
        self._file = path.open("a", buffering=1)
        self.board_folder.mkdir(exist_ok=True)
        # We avoid SummaryWriter, because on a full disk its thread dies with a traceback.
        self._board = EventsWriter(str(self.board_folder / "events"))
        # This event makes TensorBoard drop the later steps that older files hold.
        restart = SessionLog(status=SessionLog.START)
        self._board.write_event(Event(step=start and start + 1, session_log=restart))
        if config:
            self._write_settings(start, config)
            if config.wandb_project:
                self._wandb = WandbLog(self._workdir, config, resumes=bool(kept))

    def _write_settings(self, step: int, config: TrainConfig) -> None:
        """The Text tab shows one run's settings, and the HParams tab compares those of a sweep."""
        settings = flatten(config.model_dump(mode="json"))
        as_json = {key: json.dumps(value) for key, value in settings.items()}
        listing = "\n".join(f"    {key} = {value}" for key, value in as_json.items())  # As code.
        cells = {
            k: x if isinstance(x, str | int | float) else as_json[k] for k, x in settings.items()
        }
        # With only this part, TensorBoard finds the columns and the metrics in all of the runs.
        _, session, _ = hparams(cells, {})
        with writing(self._workdir):
            for summary in (text("settings", listing), session):
                self._board.write_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._board.flush()

    def _write(self, step: int, metrics: dict[str, float]) -> None:
        with writing(self._workdir):
            self._file.write(json.dumps({"step": step, **metrics}) + "\n")
            for name, value in metrics.items():
                event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
                self._board.write_event(event)
            self._board.flush()
        if self._wandb:
            self._wandb.write({"step": step, **metrics})
