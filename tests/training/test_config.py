import pytest

from swm_jax import SwmError
from swm_jax.training.config_files import load_config
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("size", "name", "batch"), [("0_6b", "0.6B", 4), ("4b", "4B", 16), ("8b", "8B", 32)]
)
def test_the_papers_values(size, name, batch):
    world_model = load_config(ROOT / "configs" / f"wm_{size}.py")
    attributor = load_config(f"attributor_{size}")

    def recipe(config):
        o = config.optimizer
        return o.learning_rate, o.head_multiplier, o.warmup_steps, config.batch_size, config.epochs

    assert recipe(world_model) == (2e-5, 5, 30, batch, 6)
    assert recipe(attributor) == (1e-5, 1, 0, 28, 1)
    assert attributor.loss.temperature == 0.5
    assert world_model.backbone == attributor.backbone == f"Qwen/Qwen3-{name}"


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/[!_]*.py")), ids=lambda path: path.stem)
def test_every_run_has_ten_steps_to_choose_from(path):
    config = load_config(path)
    for steps in (3, 10, 19, 36, 96, 499, 5000):
        interval = config.steps_between_validations(steps)
        validated = {*range(interval, steps, interval), steps}
        assert config.validations(steps) == len(validated) >= min(10, steps)
        assert interval * config.batch_size <= 1600


def test_an_interval_that_is_given_stands():
    assert load_config("wm_8b", {"validate_every": 50}).steps_between_validations(96) == 50


def test_overrides_are_read_from_text():
    config = load_config(
        "wm_small",
        {
            "optimizer.learning_rate": "1e-3",
            "max_steps": "7",
            "network.layers": "None",
            "network.remat": "True",
            "packing.row_lengths": "(512, 1024)",
            "data.train": "a.jsonl,more/*.jsonl",
        },
    )
    assert (config.optimizer.learning_rate, config.max_steps) == (1e-3, 7)
    assert (config.network.layers, config.network.remat) == (None, True)
    assert config.packing.row_lengths == (512, 1024)
    assert config.data.train == ("a.jsonl", "more/*.jsonl")
    assert config.data.valid == ()  # The config's validation set does not carry over to other data.


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("optimizer.learnig_rate", "1", "nearest is optimizer.learning_rate"),
        ("optimizer.learning_rate", "nan", "finite"),
        ("batch_size", "0", "greater than 0"),
        ("epochs", "many", "number"),
        ("data.news_cutoff", "never", "last-price"),
        ("packing.row_lengths", "64", "whole prompt"),
    ],
)
def test_a_bad_override_is_named(key, value, words):
    with pytest.raises(SwmError, match=f"^{key}: .*{words}"):
        load_config("wm_small", {key: value})


def test_a_users_own_file(tmp_path):
    path = tmp_path / "mine.py"
    text = """from swm_jax.configs import wm_small
def get_config():
    config = wm_small.get_config()
    config.data.train = ["a.jsonl", "b.jsonl"]
    config.{}
    return config
"""
    path.write_text(text.format("max_steps = 3"))
    assert load_config(path).max_steps == 3
    assert load_config(path).data.train == ("a.jsonl", "b.jsonl")
    for mistake, words in [("sead = 1", ", sead: There is no such"), ("no.seed = 1", ", line 5")]:
        path.write_text(text.format(mistake))
        with pytest.raises(SwmError, match=rf"mine\.py{words}"):
            load_config(path)


def test_an_unknown_config_lists_the_shipped_ones():
    with pytest.raises(SwmError, match=r"wm_9b: .*wm_8b, wm_reader, wm_small"):
        load_config("wm_9b")
