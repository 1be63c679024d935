"""Checks how little padding real records need with the shipped settings."""

from dataclasses import replace

import pytest

from swm_jax import read_transitions
from swm_jax.models.qwen.batches import inference_batches, training_batches, work_of
from swm_jax.models.qwen.packing import Layout, Work
from swm_jax.models.qwen.scoring import fitted_layout, scoring_layout
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from swm_jax.training.config_files import load_config
from swm_jax.training.objectives import make_course
from swm_jax.training.row_lengths import with_few_lengths
from swm_jax.training.splits import read_splits
from tests.helpers import SHARED, needs_shared

pytestmark = needs_shared
DATA = SHARED / "data" / "polymarket_2025"


@pytest.fixture(scope="module")
def tokenizer(smol):
    return load_tokenizer(smol)


@pytest.mark.parametrize(
    ("name", "devices"),
    [("wm_8b", 8), ("attributor_8b", 8), ("wm_small", 1), ("attributor_small", 1)],
)
@pytest.mark.slow
def test_a_training_run(tokenizer, name, devices):
    config = load_config(name, {f"data.{s}": str(DATA / f"{s}.jsonl") for s in ("train", "valid")})
    course = make_course(config, read_splits(config.data), tokenizer)
    layout = Layout(devices, with_few_lengths(config, course, devices).packing.row_lengths)
    steps = training_batches(
        course.pools, layout, config.batch_size, config.seed, range(course.steps)
    )
    batches = [batch for step in steps for batch in step]
    print(layout, work_of(batches).padding)
    assert work_of(batches).padding <= 0.15
    shapes = {(p.rows.tokens.shape, p.slots.shape) for batch in batches for p in batch.parts}
    assert len(shapes) <= len(layout.lengths) <= (2 if devices == 8 else 4)


@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.slow
def test_a_forecast(tokenizer, devices):
    config = load_config("attributor_8b")
    encoder = PromptEncoder(tokenizer, config.prompt, config.kind)
    prompts = [p for t in read_transitions(DATA / "train.jsonl") for p in encoder.encode(t.query)]
    layout = replace(scoring_layout(make_mesh(), config.prompt.max_tokens), rows=devices)
    work = sum((packed.work for packed in inference_batches(prompts, layout)), Work())
    assert work.padding <= 0.10
    assert len(layout.lengths) <= 4  # Each of the two models compiles this many shapes.


@pytest.mark.parametrize("count", [4, 12])
def test_a_small_job_fills_rows_of_one_length(tokenizer, count):
    config = load_config("attributor_8b")
    encoder = PromptEncoder(tokenizer, config.prompt, config.kind)
    days = list(read_transitions(DATA / "valid.jsonl"))[::10][:count]
    prompts = [prompt for day in days for prompt in encoder.encode(day.query)]
    usual = replace(scoring_layout(make_mesh(), config.prompt.max_tokens), rows=1)
    fitted = fitted_layout(prompts, usual)
    before, after = (
        sum((packed.work for packed in inference_batches(prompts, layout)), Work())
        for layout in (usual, fitted)
    )
    assert (len(fitted.lengths), after.prompts) == (1, len(prompts))
    assert after.tokens <= before.tokens
    assert after.padding <= 0.06
