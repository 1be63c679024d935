import pytest

from swm_jax.baselines import registry
from tests.helpers import DAY, T0, read_lines, record, write_lines

OWN = """
from swm_jax import Baseline

class LatestTarget(Baseline):
    shift: float = 0
    model: str = "not a server's"

    def fit(self, data):
        latest = max([*data.train, *data.valid], key=lambda example: example.query.t)
        return lambda query: latest.price + self.shift
"""


def on_day(day, market="m1"):
    return record(market_id=market, target={"t": T0 + day * DAY, "p": day / 10})


@pytest.fixture
def run(swm, tmp_path):
    test = write_lines(tmp_path / "test.jsonl", on_day(4))

    def run(name, *flags, code=0):
        output = swm("baseline", name, test, "--out", tmp_path / "out.jsonl", *flags, code=code)
        return output if code else read_lines(tmp_path / "out.jsonl")[0]

    return run


def test_persistence_writes_the_usual_row(run):
    expected = {"method": "Persistence", "pred_delta": 0, "true_price": 0.4, "attributed": True}
    assert run("Persistence").items() >= (expected | {"records": "test.jsonl"}).items()


def test_a_users_method_never_learns_from_a_window_that_holds_a_test_target(run, tmp_path):
    (method := tmp_path / "mine.py").write_text(OWN)
    rival = on_day(4, "another outcome of its event")
    train = write_lines(tmp_path / "train.jsonl", *map(on_day, range(1, 7)), rival)
    row = run(method, "--train", train, "--config.shift=0.01")
    assert (row["method"], row["model_date"]) == ("mine", "2026-01-04")
    assert row["pred_price"] == pytest.approx(0.31)
    method.write_text(OWN + "oops")
    assert "mine.py, line 11: NameError" in run(method, code=2)


def test_a_mended_method_keeps_no_row_of_its_old_code(swm, tmp_path):
    test = write_lines(tmp_path / "test.jsonl", on_day(4), on_day(5))
    train = write_lines(tmp_path / "train.jsonl", on_day(1), on_day(2))
    method, out = tmp_path / "mine.py", tmp_path / "out.jsonl"
    for answer, code in [(f"0.9 if query.t < {T0 + 5 * DAY} else float('nan')", 2), ("0.1", 0)]:
        method.write_text(OWN.replace("latest.price + self.shift", answer))
        swm("baseline", method, test, "--train", train, "--out", out, code=code)
    assert [row["pred_price"] for row in read_lines(out)] == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ridge"], "--train"),
        (["ridge", "--config.penalties=1,10"], "--train"),
        (["lasso"], "No baseline is called 'lasso'"),
        (["llm"], "--model"),
        (["ridge", "--think"], "ridge has only the settings"),
        (["dlinear", "--config.steps=0"], "steps"),
    ],
)
def test_mistakes(run, arguments, message):
    assert message in run(*arguments, code=2)


def test_a_missing_extra_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: name != "neuralforecast")
    assert "needs neuralforecast. In the clone, run pip install '.[baselines]'" in run(
        "fnf", code=2
    )


def test_training_past_the_tests_start_is_refused(run, tmp_path):
    late = on_day(5, "other") | {"event_id": "other"}
    train = write_lines(tmp_path / "train.jsonl", on_day(1), on_day(2), late)
    assert "line 3: This target" in run("ridge", "--train", train, code=2)
