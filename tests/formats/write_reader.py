"""Packs a finished and a stopped run of `wm_reader`, from invented data and tiny random weights.

python -m tests.formats.write_reader tests/formats/readers/NAME.tar.gz

Add an archive whenever the reader's head changes. Never rewrite an old one.
"""

import signal
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import torch

from swm_jax.corpus.invented_world import invent_world
from swm_jax.corpus.records import write_transitions
from swm_jax.models.zero_shot.reader import PREAMBLE
from swm_jax.training.checkpoints import Checkpoints
from tests.formats.write_samples import anonymous, swm
from tests.helpers import edit_json, save_backbone

SETTINGS = {"data.train": "train.jsonl", "data.valid": "valid.jsonl", "batch_size": 4}
SETTINGS |= {"max_steps": 4, "checkpoint_every": 2}
TRAIN = "train --config wm_reader " + " ".join(f"--config.{k}={x}" for k, x in SETTINGS.items())


def write_reader():
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
    save_backbone(Path("backbone"), "llama", dtype=torch.bfloat16, text=[PREAMBLE] * 3, **shape)
    for (split, transitions), count in zip(invent_world().items(), (12, 6, 6), strict=True):
        write_transitions(f"{split}.jsonl", transitions[:count])
    swm(f"{TRAIN} --config.backbone=backbone --workdir ../whole")
    swm("export ../whole --step 4 --out model")
    save = Checkpoints.save
    with patch.object(
        Checkpoints, "save", lambda *x: save(*x) or signal.raise_signal(signal.SIGINT)
    ):
        swm(f"{TRAIN} --config.backbone=backbone --workdir run", code=130)
    edit_json(Path("run/run.json"), backbone="backbone")  # So that it can move.
    swm("forecast test.jsonl --world-model model --posterior --out step-4.jsonl")
    for step in (0, 2):
        swm(f"export run --step {step} --out ../{step}")
        swm(f"forecast test.jsonl --world-model ../{step} --posterior --out step-{step}.jsonl")


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "x:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "samples")).mkdir()
        with chdir(folder):
            write_reader()
        archive.add(folder, ".", filter=anonymous)
