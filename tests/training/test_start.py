"""What a run compiles before its first step, and what it says of its time."""

import re
import threading
import time

import jax
import numpy as np
import pytest

from swm_jax import SwmError, train
from swm_jax.models.qwen.batches import Example, Pool
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training import start
from swm_jax.training.compiling import compiled_learner, state_bytes
from swm_jax.training.config_files import load_config
from swm_jax.training.fit import preflight
from swm_jax.training.objectives import Course
from swm_jax.training.row_lengths import with_few_lengths
from swm_jax.training.step import make_blueprint
from tests.helpers import tiny_config


def chosen(sizes, lengths, items=1, valid=10, **settings):
    """Returns the lengths for steps of one transition, whose prompts share nothing."""
    examples = [
        Example([np.full(size, k, np.int32) for k in range(items)], np.ones(items), 0.0)
        for size in sizes
    ]
    course = Course([Pool(examples, len(sizes))], [Example([np.zeros(valid)], [1], 0)], len(sizes))
    settings |= {"batch_size": 1, "prompt.max_tokens": 64, "packing.row_lengths": lengths}
    return with_few_lengths(load_config("wm_8b", settings), course, 1).packing.row_lengths


def test_the_lengths_that_pad_least_are_chosen():
    every = (100, 200, 300, 400, 500)
    assert chosen([90, 190, 190, 190, 390], every) == (200, 400)
    assert chosen([90, 90, 90, 190, 390], every) == (100, 400)
    assert chosen([90, 190, 390], every, **{"packing.shapes": 3}) == (100, 200, 400)
    assert chosen([190, 190], every) == (200,)


def test_the_longest_length_holds_every_prompt_and_splits_no_transition():
    assert chosen([90], (100, 200, 300), valid=250) == (100, 300)
    assert chosen([90], (100, 200, 300, 400), items=3) == (300,)


def test_each_program_compiles_once_and_while_the_weights_load(
    backbone, data, tmp_path, monkeypatch, caplog
):
    compiled, loading = [], threading.Event()
    compile_now, read = jax.stages.Lowered.compile, ModelFolder.read

    def compile_later(lowered, options):
        assert loading.wait(300), "The weights did not load until the step had compiled."
        return compile_now(lowered, options)

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_later)
    monkeypatch.setattr(ModelFolder, "read", lambda *a, **k: loading.set() or read(*a, **k))
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    settings = {"packing.row_lengths": "128,160,192,256,512", "packing.rows_per_device": 1}
    settings["packing.shapes"] = 2
    config = tiny_config("wm_small", backbone, data, max_steps=12, **settings)
    jax.monitoring.register_event_duration_secs_listener(listen)
    began = time.perf_counter()
    try:
        with caplog.at_level("INFO", "swm_jax"):
            train(config, tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    elapsed = time.perf_counter() - began

    lengths = re.search(r"for rows of (.*) tokens", caplog.text)[1].split(" and ")
    assert len(lengths) <= 2
    assert [compiled.count(f"jit({name})") for name in ("_add_part", "_apply", "forward")] == [
        len(lengths),
        1,
        1,
    ]
    total, *parts = map(float, re.findall(r"([\d.]+) s\b", caplog.messages[-1]))
    assert len(parts) == 7
    assert total == pytest.approx(sum(parts), abs=0.4)
    assert total <= elapsed + 0.05


def test_no_weights_are_downloaded_for_a_step_that_does_not_fit(
    backbone, data, tmp_path, monkeypatch
):
    config = tiny_config("wm_small", backbone, data)
    state = state_bytes(make_blueprint(config), make_mesh())
    monkeypatch.setattr(preflight, "on_accelerator", lambda: True)
    monkeypatch.setattr(preflight, "device_bytes", lambda: 2 * state)
    monkeypatch.setattr(start, "download_size", lambda *_: 1)
    monkeypatch.setattr(ModelFolder, "read", lambda *_: pytest.fail("It began to download."))
    with pytest.raises(SwmError, match=r"shorter packing\.row_lengths"):
        train(config, tmp_path)


def test_layers_are_recomputed_only_if_the_compiled_step_has_no_room(backbone, data):
    def settle(remat, room):
        config = tiny_config("wm_small", backbone, data, network__remat=remat)
        learner, peak = compiled_learner(config, make_blueprint(config), make_mesh(), room)
        return learner.network.model.remat, peak

    remat, peak = settle("auto", 1e12)
    assert not remat
    assert settle("auto", peak - 1)[0]
    assert settle(True, 1e12)[0]
    assert not settle(False, 0)[0]
