"""The `wm_reader` models and runs that a release stored must give what they gave."""

import tarfile
from pathlib import Path

import pytest

from swm_jax import SocialWorldModel
from tests.formats.write_reader import TRAIN
from tests.helpers import read_lines


@pytest.fixture(params=sorted(Path(__file__).parent.glob("readers/*")), ids=lambda path: path.name)
def run(request, swm, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWM_READER", "exact")  # int8 rounds differently on each processor.
    return lambda command: swm(*command.split())


def assert_gives(run, model, step):
    run(f"forecast test.jsonl --world-model {model} --posterior --out new-{step}.jsonl")
    new, old = (
        [x["effect"] or 0 for row in read_lines(Path(f"{name}-{step}.jsonl")) for x in row["news"]]
        for name in ("new", "step")
    )
    assert max(map(abs, old)) > 1e-3
    assert new == pytest.approx(old, rel=1e-3, abs=1e-6)


def test_a_finished_model(run, request):
    assert_gives(run, "model", 4)
    about = SocialWorldModel.load("model").world_model.about
    own = (1 / 6, False) if "first-head" in request.node.name else (1 / 30, True)
    assert (about.max_items, about.min_odds, about.two_sizes) == (3, *own)


def test_a_stopped_run_exports_and_continues_with_its_own_backbone_and_prompt(run):
    for step in (0, 2):
        run(f"export run --step {step} --out {step}")
        assert_gives(run, step, step)
    run(f"{TRAIN} --workdir run")
    run("export run --step 4 --out 4")
    assert_gives(run, 4, 4)
