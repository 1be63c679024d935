import pytest

from swm_jax import NewsPolicy, SwmError, read_transitions
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.trained import TrainedModel
from swm_jax.support import chunks
from tests.helpers import DAY, T0, item, read_lines, record, scored, write_lines


@pytest.fixture
def run(world_model, attributor, tmp_path):
    def run(*records, attributor=attributor, **policy):
        out = tmp_path / "new folder" / "out.jsonl"
        source = write_lines(tmp_path / "in.jsonl", *records)
        forecast_file(source, out, world_model, attributor, NewsPolicy(**policy))
        return read_lines(out)

    return run


def test_a_row(run):
    (row,) = run(record(attributions=scored(0.5, 0)))
    assert (row["market_id"], row["event_id"], row["t"]) == ("m1", "e1", T0 + DAY)
    assert (row["method"], row["news_cutoff"], row["attributed"]) == ("swm-prior", "target", True)
    assert (row["before_price"], row["true_price"]) == (0.4, 0.5)
    assert row["true_delta"] == pytest.approx(0.1)
    assert row["pred_delta"] == pytest.approx(sum(n["weight"] * n["effect"] for n in row["news"]))
    assert row["pred_price"] == pytest.approx(0.4 + row["raw_delta"])
    assert row["null_weight"] + sum(n["weight"] for n in row["news"]) == pytest.approx(1)
    assert [n["posterior"] for n in row["news"]] == pytest.approx([1001 / 2003, 1 / 2003])
    assert [n["title"] for n in row["news"]] == [n["title"] for n in record()["news"]]


def test_no_row_vanishes_and_hindsight_has_no_say(run):
    full, other, bare, priceless, newsless = run(
        record(),
        record(market_id="other", target={"t": T0 + DAY, "p": 0.1}, attributions=scored(0, 1)),
        record(market_id="bare", target=..., attributions=...),
        record(market_id="priceless", target={"t": T0 + DAY}, attributions=scored(None, 1)),
        record(market_id="newsless", news=[], attributions=[]),
    )
    assert other["pred_delta"] == full["pred_delta"] != 0
    for row in (bare, priceless):
        assert (row["t"], row["pred_delta"]) == (T0 + DAY, full["pred_delta"])
        assert row["true_delta"] is row["true_price"] is row["attributed"] is None
    assert (newsless["pred_price"], newsless["attributed"]) == (0.4, False)


def test_records_with_no_news_load_no_weights(run, monkeypatch):
    monkeypatch.setattr(ModelFolder, "load", lambda *_: pytest.fail("The weights were loaded."))
    (row,) = run(record(news=[], attributions=[]))
    assert row["pred_delta"] == 0


def test_the_weight_that_got_no_effect_is_reported(run, caplog):
    (row,) = run(record(), max_effects=1)
    light, heavy = sorted(row["news"], key=lambda item: item["effect"] is not None)
    assert row["unread_weight"] == light["weight"] <= heavy["weight"]
    assert row["pred_delta"] == pytest.approx(heavy["weight"] * heavy["effect"])
    assert f"They held {100 * light['weight']:.1f}%" in caplog.text


def test_the_last_price_cutoff(run):
    news = [item("After the last price"), item("Before it", "2025-12-31T12:00:00Z")]
    (row,) = run(record(news=news), cutoff="last-price")
    assert [n["news_idx"] for n in row["news"]] == [1]
    assert (row["news_cutoff"], row["news_dropped"]) == ("last-price", {"late": 1})
    assert row["attributed"]


def test_the_posterior_reports_unlabelled_transitions(run, caplog):
    rows = run(record(), record(market_id="m2", attributions=scored(None, 0)), attributor=None)
    assert [(row["market_id"], row["method"]) for row in rows] == [("m1", "swm-posterior")]
    assert "1 unlabelled (a score is missing), the first on line 2" in caplog.text
    with pytest.raises(SwmError, match="unlabelled"):
        run(record(attributions=[]), attributor=None)


@pytest.mark.parametrize(
    ("second", "words"),
    [(record(), "Line 1 has the same"), (record(market_id="m2", question="Why? " * 500), "room")],
)
def test_a_bad_record_is_refused_before_any_forecast(run, second, words, monkeypatch):
    monkeypatch.delattr(TrainedModel, "outputs")
    with pytest.raises(SwmError, match=f"line 2.*{words}"):
        run(record(), second)


def test_the_input_is_never_overwritten(world_model, tmp_path):
    path = write_lines(tmp_path / "in.jsonl", record())
    with pytest.raises(SwmError, match="the input itself"):
        forecast_file(path, path, world_model, None)


def test_a_stopped_forecast_continues(world_model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 8)
    records, out = data / "test.jsonl", tmp_path / "stopped" / "out.jsonl"
    forecast_file(records, tmp_path / "unbroken.jsonl", world_model, None)

    outputs, calls = TrainedModel.outputs, []

    def stops_once(model, queries):
        calls.append(len(queries))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return outputs(model, queries)

    monkeypatch.setattr(TrainedModel, "outputs", stops_once)
    with pytest.raises(KeyboardInterrupt):
        forecast_file(records, out, world_model, None)
    (partial,) = out.parent.iterdir()
    assert partial != out
    partial.write_bytes(partial.read_bytes() + b'{"torn": ')

    forecast_file(records, out, world_model, None, NewsPolicy("last-price"))  # Another job.
    forecast_file(records, out, world_model, None)
    assert (calls[:2], calls[5:]) == ([8, 8], [8, 4])  # The other job asks only where it has news.
    assert read_lines(out) == read_lines(tmp_path / "unbroken.jsonl")
    assert [row["t"] for row in read_lines(out)] == [t.t for t in read_transitions(records)]
    assert list(out.parent.iterdir()) == [out]
