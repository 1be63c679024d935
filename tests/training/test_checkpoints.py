"""What a run saves and when, what it keeps, and where it continues from."""

from contextlib import closing
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from swm_jax import train
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training import loop
from swm_jax.training.checkpoints import Checkpoints, SaveSchedule
from swm_jax.training.config_files import load_config
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.plan import make_plan
from swm_jax.training.step import make_blueprint
from tests.helpers import read_lines, tiny_config

WHOLE, WEIGHTS = 90.8, 30.3  # These are the GB of an 8B checkpoint, and of its weights alone.


def rehearse(config, steps, gb_a_second=1.0):
    """Takes steps of a second, each better than the last, with a disk that writes one at a time.

    Returns the GB written, and the most seconds of steps that a kill at any moment would lose.
    """
    now, free_at, written, safe = 0.0, 0.0, 0.0, [(0.0, 0)]

    def wait():
        nonlocal now
        now = max(now, free_at)

    disk = SimpleNamespace(wait=wait, is_best=lambda loss: True)
    schedule, lost = SaveSchedule(config, steps, disk, lambda: now), 0
    for step in range(1, steps + 1):
        now += 1
        lost = max(lost, step - max(saved for at, saved in safe if at <= now))
        is_due = step % config.steps_between_validations(steps) == 0 or step == steps
        if kind := schedule.to_save(step, 1 / step if is_due else None, stops=False):
            wait()
            size = WHOLE if kind == "whole" else WEIGHTS
            written, free_at = written + size, now + size / gb_a_second
            safe += [(free_at, step)] * (kind != "best")
    return written, lost


def test_a_short_8b_run_writes_only_its_best_weights():
    config, mesh = load_config("wm_8b"), make_mesh()
    assert rehearse(config, 400)[0] == pytest.approx(10 * WEIGHTS)
    # The plan allows for a disk that holds the run up until a whole checkpoint falls due.
    planned = Needs(config, make_blueprint(config), mesh).saves(400, 400)
    assert (planned.whole, planned.weights_only) == (1, 10)
    assert planned.size / 1e9 == pytest.approx(10 * WEIGHTS + WHOLE, rel=0.01)


@pytest.mark.parametrize("gb_a_second", [0.4, 1, 10])
def test_a_kill_in_a_run_of_two_hours_loses_at_most_a_quarter_of_an_hour(gb_a_second):
    written, lost = rehearse(load_config("wm_8b"), 7200, gb_a_second)
    assert 5 * 60 < lost <= 15 * 60
    assert written < 144 * WHOLE / 2


def test_checkpoint_every_saves_everything_at_each_validation():
    assert rehearse(load_config("wm_8b", {"checkpoint_every": 50}), 400)[0] == pytest.approx(
        8 * WHOLE
    )


def test_the_best_step_before_the_point_of_resuming_is_kept_too(tmp_path):
    state = SimpleNamespace(weights={"w": jax.numpy.ones(2)}, optimizer_state=[jax.numpy.ones(2)])
    saves = [(1, 5, "best"), (2, 4, "best"), (3, None, "whole"), (4, 3, "best"), (5, 2, "best")]

    def on_disk():
        return sorted(int(path.name) for path in (tmp_path / "checkpoints").iterdir())

    with closing(Checkpoints(tmp_path)) as saved:
        for step, loss, kind in saves:
            saved.save(step, state, loss, kind)
    assert on_disk() == [2, 3, 5]
    assert [path.parent.name for path in tmp_path.glob("checkpoints/*/optimizer")] == ["3"]
    with closing(Checkpoints(tmp_path)) as saved:
        assert (saved.latest, saved.best, saved.resumable) == (5, 5, 3)
        saved.rewind()
        assert (saved.latest, saved.best) == (3, 2)
        assert (saved.is_best(3.9), saved.is_best(4.1)) == (True, False)
        saved.save(5, state, 4.5, "last")
    assert on_disk() == [2, 5]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_short_run_writes_the_weights_alone_as_planned(backbone, data, tmp_path, monkeypatch):
    settings = {"checkpoint_every": None, "validate_every": 2, "max_steps": 4}
    config, sizes = tiny_config("attributor_small", backbone, data, **settings), []

    class Measured(Checkpoints):
        def is_best(self, valid_loss):
            return True

        def save(self, step, *rest):
            super().save(step, *rest)
            self.wait()
            sizes.append(bytes_in(tmp_path / f"checkpoints/{step}") / 1e9)

    monkeypatch.setattr(loop, "Checkpoints", Measured)
    train(config, tmp_path)
    plan = make_plan(config, make_mesh(), 110)
    assert (plan.whole_checkpoints, plan.weights_checkpoints) == (0, len(sizes)) == (0, 2)
    # Orbax's own files add about a tenth to a model this small.
    assert sum(sizes) == pytest.approx(plan.checkpoint_gb_written, rel=0.15)
    assert sum(sizes) < plan.checkpoint_gb


def test_the_disk_holds_the_worst_order_of_saves(backbone, data, tmp_path, monkeypatch):
    config = tiny_config("attributor_small", backbone, data, checkpoint_every=None, max_steps=9)
    needs, rng = Needs(config, make_blueprint(config), make_mesh()), np.random.default_rng(0)
    # Random bits cannot be compressed. This is large enough that Orbax's own files do not count.
    size, sizes = 2**20, []
    weights, *moments = (jax.numpy.asarray(rng.integers(0, 256, size, np.uint8)) for _ in range(3))
    state = SimpleNamespace(weights={"w": weights}, optimizer_state=moments)

    with closing(Checkpoints(tmp_path)) as saved:
        deleter = saved._manager._checkpoint_deleter  # The disk is fullest just before it runs.
        delete = deleter.delete_steps

        def measured(steps):
            sizes.append(bytes_in(tmp_path))
            delete(steps)

        monkeypatch.setattr(deleter, "delete_steps", measured)
        for save in [(1, 5, "whole"), (2, None, "whole"), (3, 4, "best"), (4, None, "whole")]:
            saved.save(save[0], state, *save[1:])
    assert max(sizes) / size == pytest.approx(needs.disk / needs.weights, rel=0.02)


@pytest.fixture(scope="module")
def whole_run(backbone, data, tmp_path_factory):
    """Returns a config that saves only its best weights, and the model of its unbroken run."""
    settings = {"checkpoint_every": None, "validate_every": 2, "max_steps": 8}
    config = tiny_config("attributor_small", backbone, data, checkpoint_minutes=99, **settings)
    return config, train(config, tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize(("whole_at", "start"), [(3, 3), (None, 0)])
def test_a_run_that_dies_after_saving_only_weights_ends_as_an_unbroken_one(
    whole_run, tmp_path, monkeypatch, caplog, whole_at, start
):
    config, unbroken = whole_run
    assert not list(unbroken.parent.glob("checkpoints/*/optimizer"))

    class Dying(SaveSchedule):
        def to_save(self, step, valid_loss, stops):
            if step == 7:
                raise MemoryError
            return "whole" if step == whole_at else "best" if valid_loss else None

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(loop, "SaveSchedule", Dying)
        train(config, tmp_path / "broken")
    assert (tmp_path / "broken/checkpoints/6").exists()
    with caplog.at_level("INFO", "swm_jax"):
        resumed = train(config, tmp_path / "broken")
    assert ("Continuing from step 3 " in caplog.text) == bool(start)
    for name in ("model.safetensors", "swm.json"):
        assert (resumed / name).read_bytes() == (unbroken / name).read_bytes()
    logs = [read_lines(model.parent / "metrics.jsonl") for model in (resumed, unbroken)]
    np.testing.assert_array_equal(*([row.get("loss", 0) for row in log] for log in logs))
