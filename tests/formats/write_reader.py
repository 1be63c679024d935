"""Packs a finished and a stopped run of `wm_reader`, from invented data and tiny random weights.

SWM_READER=exact python -m tests.formats.write_reader tests/formats/readers/NAME.tar.gz

Add an archive whenever the reader's head changes. Never rewrite an old one.
"""

from pathlib import Path

import torch

from swm_jax.corpus.invented_world import invent_world
from swm_jax.corpus.records import write_transitions
from swm_jax.models.zero_shot.reader import PREAMBLE
from tests.formats.write_samples import pack, swm, write_stopped_run
from tests.helpers import save_backbone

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
    write_stopped_run(f"{TRAIN} --config.backbone=backbone")
    swm("forecast test.jsonl --world-model model --posterior --out step-4.jsonl")
    for step in (0, 2):
        swm(f"export run --step {step} --out ../{step}")
        swm(f"forecast test.jsonl --world-model ../{step} --posterior --out step-{step}.jsonl")


if __name__ == "__main__":
    pack(write_reader)
