import pytest

from swm_jax import SwmError
from swm_jax.training.config import DataConfig
from swm_jax.training.config_files import load_config
from swm_jax.training.splits import read_splits
from tests.helpers import DAY, T0, every_day, record, scored, write_lines
from tests.published import MAIN


def ids(entries):
    return [entry.transition.market_id for entry in entries]


def on_day(day, market_id, seconds=0):
    return record(market_id=market_id, target={"t": T0 + day * DAY + seconds, "p": 0.5})


def test_without_a_validation_file_the_latest_days_are_held_out(tmp_path):
    write_lines(tmp_path / "a.jsonl", on_day(9, "late", 5), on_day(1, "first"))
    write_lines(tmp_path / "b.jsonl", on_day(2, "second"), on_day(9, "same day"))
    splits = read_splits(DataConfig(train=str(tmp_path / "*.jsonl")))
    assert (ids(splits.train), ids(splits.valid)) == (["first", "second"], ["late", "same day"])


def test_validation_transitions_are_never_trained_on(tmp_path):
    train = write_lines(tmp_path / "train.jsonl", on_day(1, "a"), on_day(1, "b"))
    valid = write_lines(tmp_path / "valid.jsonl", on_day(1, "b"))
    assert ids(read_splits(DataConfig(train=str(train), valid=str(valid))).train) == ["a"]


def test_what_cannot_be_learned_from_is_counted(tmp_path, caplog):
    path = write_lines(
        tmp_path / "train.jsonl",
        *(on_day(1, "a"), on_day(1, "a"), on_day(2, "b")),
        record(market_id="c", attributions=scored(None, 0.5)),
        record(market_id="d", attributions=...),
        record(market_id="e", target={"t": T0 + DAY}),
    )
    assert ids(read_splits(DataConfig(train=str(path), max_unlabelled=1)).train) == ["a"]
    for count in ("1 repeating", "2 unlabelled", "1 with no target price"):
        assert count in caplog.text


def test_an_unlabelled_file_is_refused(tmp_path):
    path = write_lines(tmp_path / "train.jsonl", record(attributions=[]))
    with pytest.raises(SwmError, match=r"train\.jsonl, data\.train: .*1 unlabelled"):
        read_splits(DataConfig(train=str(path)))


def partly_labelled(path, labelled, total=40):
    rows = [on_day(1 + i, f"m{i}") for i in range(total)]
    unscored = [row | {"attributions": scored(None, None)} for row in rows[labelled:]]
    return write_lines(path, *rows[:labelled], *unscored)


def test_a_file_whose_labelling_stopped_early_is_refused(tmp_path):
    nearly, early = partly_labelled(tmp_path / "a", 38), partly_labelled(tmp_path / "b", 37)
    assert len(read_splits(DataConfig(train=nearly)).train) == 34
    with pytest.raises(SwmError, match=r"b, line 38, data\.train: 3 of the 40 .*no --limit"):
        read_splits(DataConfig(train=early))
    with pytest.raises(SwmError, match=r"data\.valid: 3 of the 40"):
        read_splits(DataConfig(train=nearly, valid=early))


def test_only_scores_that_labelling_could_add_count_as_missing(tmp_path):
    quiet = [record(market_id=f"q{i}", news=[], attributions=...) for i in range(40)]
    write_lines(tmp_path / "quiet.jsonl", *quiet)
    partly_labelled(tmp_path / "train.jsonl", 0)
    partly_labelled(tmp_path / "train.labelled.jsonl", 40)
    assert len(read_splits(DataConfig(train=tmp_path / "*.jsonl")).train) == 36


def test_the_papers_data_is_taken_as_it_was_published(tmp_path):
    (tmp_path / MAIN).mkdir()
    path = partly_labelled(tmp_path / MAIN / "train.jsonl", 20)
    assert len(read_splits(DataConfig(train=path)).train) == 18


@pytest.mark.parametrize(("score", "warned"), [(0.1, True), (0, False)])
def test_data_with_no_null_transition_is_warned_of(tmp_path, caplog, score, warned):
    records = [record(), record(market_id="m2", attributions=scored(score, 0))]
    train = write_lines(tmp_path / "train", *records)
    valid = write_lines(tmp_path / "valid", record(market_id="m3"))
    read_splits(DataConfig(train=str(train), valid=str(valid)))
    assert ("No training transition is null" in caplog.text) == warned


def test_no_training_history_holds_a_validation_target(tmp_path):
    days = list(every_day(1, 8))
    rows = [row | {"attributions": scored(0)} for row in days]
    train, valid = write_lines(tmp_path / "t", *rows), write_lines(tmp_path / "v", rows[1])
    kept = read_splits(DataConfig(train=str(train), valid=str(valid))).train
    assert [entry.line for entry in kept] == [1, 7, 8]


@pytest.mark.parametrize("name", ["wm_8b", "attributor_0_6b"])
def test_the_papers_configs_validate_on_the_latest_days(name):
    assert load_config(name).data.valid == ()
