"""A loss or a head from the user's own file."""

import hashlib
import json
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from scipy.stats import logistic

from swm_jax import SocialWorldModel, SwmError, read_transitions
from swm_jax.method.posterior import credible_posterior
from swm_jax.models.qwen import own_head
from swm_jax.models.qwen.batches import Example, stack_labels
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.support.cache import AnswerCache
from swm_jax.training.config_files import load_config
from swm_jax.training.loop import train
from swm_jax.training.objectives import make_objective
from tests.helpers import ROOT, assert_close, read_lines, tiny_config

# The division makes a micro-batch's empty places NaN, which must reach no loss and no gradient.
LOSS = """
import jax.numpy as jnp

def world_model_loss(effects, posterior, delta):
    errors = jnp.abs(delta[:, None] - effects)
    return (posterior * errors).sum(-1) / posterior.sum(-1)
"""
HEAD = """
from flax import nnx

class Head(nnx.Module):
    def __init__(self, size, rngs):
        last = nnx.Linear(8, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.layers = nnx.Sequential(nnx.Linear(size, 8, rngs=rngs), nnx.tanh, last)

    def __call__(self, states):
        return self.layers(states)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "absolute.py").write_text(LOSS)
    (folder / "narrow.py").write_text(HEAD)
    return {"loss__file": folder / "absolute.py", "network__head": folder / "narrow.py"}


@pytest.fixture(scope="module")
def model(tmp_path_factory, backbone, data, files):
    config = tiny_config("wm_small", backbone, data, packing__rows_per_device=1, **files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return train(config, tmp_path_factory.mktemp("run"))


@pytest.fixture
def trusted(monkeypatch):
    monkeypatch.setenv("SWM_TRUSTED_HEAD", hashlib.sha256(HEAD.encode()).hexdigest())


def test_the_run_validates_with_the_users_loss(model, data, trusted):
    valid = [t for t in read_transitions(data / "valid.jsonl") if any(t.scores)]
    forecasts = SocialWorldModel.load(model).forecast_with_posterior(valid)
    losses = [
        credible_posterior(t.scores) @ abs(t.delta - np.array([*(n.effect for n in f.news), 0]))
        for t, f in zip(valid, forecasts, strict=True)
    ]
    start = read_lines(model.parent / "metrics.jsonl")[0]["valid_loss"]
    assert start == pytest.approx(np.mean([abs(t.delta) for t in valid]), rel=1e-5)
    exported = json.loads((model / "swm.json").read_text())["valid_loss"]
    assert exported == pytest.approx(np.mean(losses), rel=1e-4)
    assert exported != pytest.approx(start, rel=1e-3)


def test_the_head_is_the_users_arithmetic_on_the_states_of_transformers(model, data, trusted):
    served = SocialWorldModel.load(model).world_model
    query = next(t for t in read_transitions(data / "valid.jsonl") if t.news).query
    decoder, w = (
        transformers.AutoModel.from_pretrained(model),
        load_file(model / "head.safetensors"),
    )
    with torch.no_grad():
        prompts = [torch.tensor([prompt.tolist()]) for prompt in served.encoder.encode(query)]
        x = np.array([decoder(prompt).last_hidden_state[0, -1].numpy() for prompt in prompts])
    x = np.tanh(x @ w["score.layers.layers.0.kernel"] + w["score.layers.layers.0.bias"])
    expected = x @ w["score.layers.layers.2.kernel"] + w["score.layers.layers.2.bias"]
    assert_close(served.effects([query])[0], expected[:, 0], 1e-4)


def test_the_run_and_the_card_keep_each_file_and_its_hash(model):
    expected = {
        "head": {"name": "narrow.py", "sha256": hashlib.sha256(HEAD.encode()).hexdigest()},
        "loss": {"name": "absolute.py", "sha256": hashlib.sha256(LOSS.encode()).hexdigest()},
    }
    assert json.loads((model / "swm.json").read_text())["code"] == expected
    assert json.loads((model.parent / "run.json").read_text())["card"]["code"] == expected
    assert [(model / name).read_text() for name in ("head.py", "loss.py")] == [HEAD, LOSS]


def test_a_strangers_head_runs_only_once_it_is_trusted(model, tmp_path, monkeypatch):
    copy, mark = shutil.copytree(model, tmp_path / "copy"), tmp_path / "ran"
    code = f"{HEAD}\nopen({str(mark)!r}, 'w').close()\n"
    (copy / "head.py").write_text(code)
    with pytest.raises(SwmError, match="not the head that was trained"):
        SocialWorldModel.load(copy)
    old, new = (hashlib.sha256(text.encode()).hexdigest() for text in (HEAD, code))
    (copy / "swm.json").write_text((copy / "swm.json").read_text().replace(old, new))
    with pytest.raises(SwmError, match=f"SWM_TRUSTED_HEAD={new}"):
        SocialWorldModel.load(copy)
    assert not mark.exists()
    monkeypatch.setenv("SWM_TRUSTED_HEAD", new)
    SocialWorldModel.load(copy)
    assert mark.exists()


def test_a_run_refuses_changed_code_and_exports_from_its_own_copy(
    swm, model, backbone, data, files, tmp_path
):
    workdir = shutil.copytree(model.parent, tmp_path / "run")
    (tmp_path / "changed.py").write_text(LOSS.replace("abs", "square"))
    changed = files | {"loss__file": tmp_path / "changed.py"}
    with pytest.raises(SwmError, match=r"loss\.file: .*began with the code in .*loss\.py"):
        train(tiny_config("wm_small", backbone, data, **changed), workdir)
    # Naming the head in that config has made it trusted.
    swm("export", workdir, "--out", tmp_path / "out")
    for name in ("head.safetensors", "head.py", "loss.py"):
        assert (tmp_path / "out" / name).read_bytes() == (model / name).read_bytes()
    own = ModelFolder(model).card
    assert ModelFolder(tmp_path / "out").card == own.model_copy(update={"backbone": backbone.name})


@pytest.mark.parametrize(
    ("key", "code", "message"),
    [
        ("loss__file", "x = 1", r"must define world_model_loss\(effects, posterior, delta\)"),
        ("loss__file", LOSS.replace("-1", "None"), r"line 4: .*losses of shape \(\)"),
        ("loss__file", LOSS.replace("jnp.abs", "jnp.absent"), "line 5: AttributeError"),
        (
            "network__head",
            HEAD + "    quantiles = lambda o, p, x: o + x + float('nan')",
            "line 4: .*not numbers",
        ),
        ("network__head", "x = 1", "must define `class Head"),
        ("loss__file", LOSS.replace("delta)", "delta, prize)"), "'prize'.*may take price and"),
        ("network__head", HEAD.replace("(states)", "(states)[..., 0]"), r"outputs of \(2, 3\)"),
        ("network__head", HEAD + "    quantiles = lambda o, p, levels: p", r"gave \(3,\) prices"),
        ("network__head", HEAD.replace("nnx.tanh", "nnx.Dropout(0.1, rngs=rngs)"), "other state"),
    ],
)
def test_a_faulty_file_is_named_before_the_run_begins(backbone, data, tmp_path, key, code, message):
    (tmp_path / "own.py").write_text(code)
    config = tiny_config("wm_small", backbone, data, preflight=False, **{key: tmp_path / "own.py"})
    with pytest.raises(SwmError, match=rf"own\.py.*{message}"):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()


def test_a_head_needs_no_knowledge_of_sharding_and_no_writable_cache(
    backbone, data, tmp_path, monkeypatch
):
    joined = "jnp.concatenate([states[..., 1:], jnp.ones((*states.shape[:-1], 1))], -1)"
    code = "import jax.numpy as jnp" + HEAD.replace("layers(states)", f"layers({joined})")
    (tmp_path / "own.py").write_text(code)
    monkeypatch.setattr(own_head, "usable_cache", lambda name: None)
    config = tiny_config("wm_small", backbone, data, network__head=tmp_path / "own.py", max_steps=1)
    assert (train(config, tmp_path / "run") / "head.py").read_text() == code


def test_a_finished_model_is_given_no_other_head(world_model, data, files, tmp_path):
    with pytest.raises(SwmError, match="keeps the head that it has"):
        train(tiny_config("wm_small", world_model, data, **files), tmp_path / "run")


def test_a_template_that_shows_values_that_no_record_has_is_refused(backbone, data, tmp_path):
    template = "{{ record.known.volume }} {{ news.article }}"
    with pytest.raises(SwmError, match="no training record has the key known"):
        train(tiny_config("wm_small", backbone, data, prompt__template=template), tmp_path / "run")


def test_a_loss_gets_the_last_price_by_its_name():
    config = load_config("wm_small", {"loss.file": ROOT / "examples/log_odds_loss.py"})
    example = Example([np.zeros(1)], np.array([0.75, 0.25]), delta=0.2, price=0.0)
    labels, outputs = stack_labels([example], (2, 3)), np.full((2, 3, 1), 0.1)
    before, ours, after = (np.log((p + 0.02) / (1.02 - p)) for p in (0, 0.1, 0.2))
    by_hand = 0.75 * (after - ours) ** 2 + 0.25 * (after - before) ** 2
    loss = make_objective(config).loss
    assert loss(outputs, labels).tolist() == pytest.approx([by_hand, 0], rel=1e-5)
    assert np.isfinite(jax.grad(lambda x: loss(x, labels).sum())(outputs)).all()


def test_the_usual_arguments_may_have_any_names(tmp_path):
    (tmp_path / "own.py").write_text(LOSS.replace("effects", "outputs").replace("delta", "price"))
    objective = make_objective(load_config("wm_small", {"loss.file": tmp_path / "own.py"}), 1)
    labels = stack_labels([Example([np.zeros(1)], np.array([1, 0]), delta=0.3)], (1, 2))
    assert objective.loss(np.full((1, 2, 1), 0.1), labels).tolist() == pytest.approx([0.2])


SCALED = dict.fromkeys(["network__head", "loss__file"], ROOT / "examples/scaled_head.py")


@pytest.mark.parametrize("key", SCALED)
def test_several_outputs_need_both_their_head_and_their_loss(backbone, data, tmp_path, key):
    config = tiny_config("wm_small", backbone, data, **{key: SCALED[key]})
    with pytest.raises(SwmError, match=r"loss\.file: A head with several outputs"):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()


def test_a_heads_own_distribution_gives_the_ranges(backbone, data, tmp_path):
    model = train(tiny_config("wm_small", backbone, data, **SCALED), tmp_path, True)
    swm = SocialWorldModel.load(model, cache=AnswerCache(None))
    valid = [t for t in read_transitions(data / "valid.jsonl") if any(t.scores)]
    decoder = transformers.AutoModel.from_pretrained(model)
    head, losses = load_file(model / "head.safetensors"), []
    assert abs(head["score.linear.kernel"][:, 1]).max() > 0
    # The second pass takes every output from the cache.
    forecasts = [*swm.forecast_with_posterior(valid), *swm.forecast_with_posterior(valid)]
    for t, forecast in zip(valid * 2, forecasts, strict=True):
        with torch.no_grad():
            prompts = [torch.tensor([p.tolist()]) for p in swm.world_model.encoder.encode(t.query)]
            x = np.array([decoder(prompt).last_hidden_state[0, -1].numpy() for prompt in prompts])
        x, p = x @ head["score.linear.kernel"] + head["score.linear.bias"], t.query.state.last.p
        effects, logs = np.append(x, [[0, 0]], axis=0).T
        changes = logistic(effects / 8, 0.1 * np.sqrt(p * (1 - p) + 0.01) * np.exp(logs))
        losses.append(-credible_posterior(t.scores) @ changes.logpdf(t.delta))
        ranges = (p + np.transpose(changes.interval(0.8))[:-1]).clip(0, 1)
        assert np.array([item.range for item in forecast.news]) == pytest.approx(ranges, abs=1e-4)
    assert ModelFolder(model).card.valid_loss == pytest.approx(np.mean(losses), rel=1e-4)
