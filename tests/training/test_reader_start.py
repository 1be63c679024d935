"""A world model or an attributor that starts as the `zero-shot` reader."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file
from scipy.stats import entropy

from swm_jax import NewsItem, Query, SocialWorldModel, State, SwmError, read_transitions
from swm_jax.method.posterior import credible_posterior, posterior
from swm_jax.models.zero_shot import screen
from swm_jax.models.zero_shot.backbone import Backbone
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.model import ZeroShot
from swm_jax.support.cache import AnswerCache
from swm_jax.training.config_files import load_config
from swm_jax.training.loop import train
from swm_jax.training.reader_start import ReaderLearner
from tests.corpora import word_counts
from tests.helpers import ROOT, assert_close, read_lines, write_lines

CONFIG = ROOT / "configs" / "wm_reader.py"


def run(language_model, data, workdir, valid_change, config=CONFIG, **overrides):
    """Every training price rises by 0.1, and every validation price moves by `valid_change`."""

    def moving(name, change):
        rows = [
            row
            | {"market_id": name + row["market_id"]}
            | {"target": row["target"] | {"p": row["history"][-1]["p"] + change}}
            for row in read_lines(data / "train.jsonl")[:8]
        ]
        return write_lines(workdir.parent / f"{name}.jsonl", *rows)

    settings = {"data.train": moving("train", 0.1), "data.valid": moving("valid", valid_change)}
    settings |= {"backbone": language_model, "batch_size": 4, "epochs": 4, "checkpoint_every": 2}
    settings["optimizer.learning_rate"] = 0.3
    return train(config, workdir, overrides=settings | overrides)


@pytest.fixture(scope="module")
def learned(tmp_path_factory, language_model, data):
    folder = tmp_path_factory.mktemp("learned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        return run(language_model, data, folder / "run", 0.1)


@pytest.fixture
def read_already(learned, monkeypatch):
    """Later runs find every state in the first one's cache, and may not run the backbone."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(learned.parents[1] / "cache"))
    monkeypatch.delattr(Backbone, "states")


def card(model):
    return json.loads((model / "swm.json").read_text())


def test_step_0_gives_the_effects_of_zero_shot(swm, learned, language_model, tmp_path, offline):
    swm("export", learned.parent, "--step", 0, "--out", tmp_path / "start")
    news = [
        NewsItem(title=title, description=description, published_at="2026-01-01T00:00:00Z")
        for title, description in [
            ("Opens", "Cars cross. " * 30),
            ("Owl " * 60, "x"),
            ("{{ a }}", ""),
        ]
    ]
    states = [State.daily("Will the\nbridge open?", [price]) for price in (0.4, 0.0, 0.97)]
    queries = [Query(x, news, x.last.t + 86400, typed) for x in states for typed in (False, True)]
    reader = ZeroShot.load(language_model, AnswerCache(None))
    ours = SocialWorldModel.load(tmp_path / "start").world_model
    assert_close(np.array(ours.effects(queries)), np.array(reader.effects(queries)), 1e-4)
    assert_close(np.array(ours.branches(queries)), np.array(reader.branches(queries)), 1e-4)


def test_the_export_has_learned_what_was_validated(learned, language_model):
    losses = [
        r["valid_loss"] for r in read_lines(learned.parent / "metrics.jsonl") if "valid_loss" in r
    ]
    assert card(learned)["valid_loss"] == min(losses) < 0.8 * losses[0]
    valid = [t for t in read_transitions(learned.parents[1] / "valid.jsonl") if any(t.scores)]
    effects = SocialWorldModel.load(learned).world_model.effects([t.query for t in valid])
    by_hand = [
        credible_posterior(t.scores) @ (t.delta - np.append(mu, 0)) ** 2
        for t, mu in zip(valid, effects, strict=True)
    ]
    assert np.mean(by_hand) == pytest.approx(min(losses), rel=1e-4)
    before, after = (load_file(f / "model.safetensors") for f in (language_model, learned))
    assert all(np.array_equal(before[name], after[name]) for name in after)
    assert len(transformers.AutoModel.from_pretrained(learned).layers) == 3


def test_it_may_know_the_days_that_the_reader_was_fitted_on(learned):
    assert card(learned)["fitted_until"] < "2025-10-31" == card(learned)["last_training_date"]
    trained_on = SocialWorldModel.load(learned).world_model.about.data_sha256["data.train"]
    assert {*trained_on} > {*Constants.shipped().data_sha256}


def test_step_0_is_exported_if_nothing_beats_it(language_model, data, tmp_path, read_already):
    model = run(language_model, data, tmp_path / "run", -0.1)
    start = read_lines(tmp_path / "run/metrics.jsonl")[0]
    assert (card(model)["step"], card(model)["unlearned"]) == (0, start["valid_mase"] > 1)
    assert card(model)["scores"]["valid_mase"] == start["valid_mase"]


def test_a_stopped_run_continues_exactly(learned, language_model, data, tmp_path, read_already):
    step, calls = ReaderLearner.step, iter(range(99))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ReaderLearner, "step", lambda *x: step(*x) if next(calls) < 3 else 1 / 0)
        run(language_model, data, tmp_path / "run", 0.1)
    model = run(language_model, data, tmp_path / "run", 0.1)
    for name in ("head.safetensors", "swm.json"):
        assert (model / name).read_bytes() == (learned / name).read_bytes()


def test_it_trains_further_only_as_a_reader(learned, data, world_model, tmp_path):
    base = shutil.copytree(learned, tmp_path / "base")
    run(base, data, tmp_path / "more", 0.1, max_steps=1)
    start = read_lines(tmp_path / "more/metrics.jsonl")[0]
    assert start["valid_loss"] == pytest.approx(card(learned)["valid_loss"], rel=1e-4)
    with pytest.raises(SwmError, match="only with the config wm_reader"):
        run(base, data, tmp_path / "linear", 0.1, **{"network.head": "linear"})
    with pytest.raises(SwmError, match="did not start as the reader"):
        run(world_model, data, tmp_path / "finished", 0.1)


@pytest.mark.parametrize(
    "change",
    [
        {"network.layers": 2},
        {"network.lora_rank": 2},
        {"prompt.template": "{{ news }}"},
        {"prompt.template": "{{ news }} The answer is now"},
    ],
)
def test_settings_that_would_not_start_as_the_reader_are_refused(change):
    with pytest.raises(SwmError, match=f"{next(iter(change))}: .*wm_reader"):
        load_config(CONFIG, change)


@pytest.fixture(scope="module")
def weigher(learned, language_model, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(learned.parents[1] / "cache"))
        patch.setattr(screen, "load_embeddings", lambda: word_counts)
        return run(language_model, data, learned.parents[1] / "weigher", 0.1, "attributor_reader")


def test_the_attributors_step_0_gives_the_weights_of_zero_shot(
    swm, weigher, language_model, data, tmp_path, offline
):
    swm("export", weigher.parent, "--step", 0, "--out", tmp_path / "start")
    real = [t.query for t in read_transitions(data / "train.jsonl") if t.news]
    queries = real + [replace(query, supposed=True) for query in real[:3]]
    ours = SocialWorldModel.load(f"zero-shot:{language_model}", tmp_path / "start").attributor
    expected = ZeroShot.load(language_model, AnswerCache(None)).weights(queries)
    assert_close(np.concatenate(ours.weights(queries)), np.concatenate(expected), 1e-4)


def test_the_pair_exports_and_loads_with_what_the_attributor_learned(
    swm, learned, weigher, language_model, tmp_path, offline
):
    swm("export", learned.parent, weigher.parent, "--out", tmp_path / "pair")
    pair = SocialWorldModel.load(tmp_path / "pair")
    valid = [t for t in read_transitions(weigher.parents[1] / "valid.jsonl") if t.news]
    weights = pair.attributor.weights([t.query for t in valid])
    kl = np.mean([entropy(posterior(t.scores), q) for t, q in zip(valid, weights, strict=True)])
    assert kl == pytest.approx(card(weigher)["valid_loss"], rel=1e-4)
    assert kl < 0.8 * read_lines(weigher.parent / "metrics.jsonl")[0]["valid_loss"]
    typed = [replace(valid[0].query, supposed=True)]
    expected = ZeroShot.load(language_model, AnswerCache(None)).weights(typed)
    assert_close(pair.attributor.weights(typed)[0], expected[0], 1e-4)
    asked = "--question", "Will the bridge open?", "--prices", 0.4, "--news", "It opens"
    assert "It opens" in swm("simulate", "--models", tmp_path / "pair", *asked)
