"""Packs a small sample of every stored format, from invented data and tiny random weights.

python -m tests.formats.write_samples tests/formats/NAME.tar.gz

Add an archive whenever a format gets a new version. Never rewrite an old one.
"""

import signal
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from swm_jax.corpus.invented_world import invent_world
from swm_jax.corpus.records import write_transitions
from swm_jax.interfaces.cli.main import main
from swm_jax.support.times import iso_time
from swm_jax.training.checkpoints import Checkpoints
from tests.chat_server import ChatServer
from tests.helpers import (
    DAY,
    T0,
    edit_json,
    every_day,
    item,
    save_backbone,
    tiny_settings,
    write_lines,
)

MODELS = "--world-model world_model --attributor attributor"
SETTINGS = tiny_settings("backbone") | {"network.layers": 1, "data.train": "train.jsonl"}
TRAIN = "train " + " ".join(f"--config.{key}={value}" for key, value in SETTINGS.items())


def swm(command, code=0):
    try:
        main(command.split())
    except SystemExit as stop:
        assert stop.code == code, command


def write_stopped_run(train):
    save = Checkpoints.save
    with patch.object(
        Checkpoints, "save", lambda *x: save(*x) or signal.raise_signal(signal.SIGINT)
    ):
        swm(f"{train} --workdir run", code=130)
    edit_json(Path("run/run.json"), backbone="backbone")  # So that it can move.


def write_samples():
    save_backbone(
        Path("backbone"), "qwen3", hidden_size=8, intermediate_size=8, num_hidden_layers=1
    )
    for (split, transitions), count in zip(invent_world().items(), (20, 10, 10), strict=True):
        write_transitions(f"{split}.jsonl", transitions[:count])
    write_lines(Path("prices.jsonl"), *({"t": T0 + i * DAY, "p": i / 40} for i in range(20)))
    write_lines(Path("news.jsonl"), item("Bridge opens", iso_time(T0 + 17 * DAY)))
    swm("import prices.jsonl news.jsonl --corpus corpus.db --question Bridge?")
    swm("build --corpus corpus.db --out built --days every")
    with ChatServer() as server:
        swm(f"label test.jsonl --overwrite --model invented --base-url {server.url}")

    for kind, config in [("world_model", "wm_small"), ("attributor", "attributor_small")]:
        swm(f"{TRAIN} --config {config} --workdir ../{kind}")
        Path("..", kind, "model").rename(kind)
    write_stopped_run(f"{TRAIN} --config wm_small")
    swm("export run --out ../exported")
    swm("forecast test.jsonl --world-model ../exported --posterior --out from-run.jsonl")

    write_lines(Path("../days.jsonl"), *every_day(days=20, reversion=0.6))
    swm(f"calibrate ../days.jsonl {MODELS} --out ../calibration.json")
    Path("../calibration.json").rename("calibration.json")
    swm(f"forecast test.jsonl {MODELS} --out predictions.jsonl")
    swm(f"forecast test.jsonl {MODELS} --calibration calibration.json --out calibrated.jsonl")
    swm(f"ablate test.jsonl {MODELS} --out ablations.json")


def anonymous(entry):
    if not entry.name.endswith((".lock", "tensorboard")):  # Its files are named after the host.
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def pack(write):
    with tarfile.open(sys.argv[1], "x:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "samples")).mkdir()
        with chdir(folder):
            write()
        archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    pack(write_samples)
