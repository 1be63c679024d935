"""A labelled copy stands in for its original only while the two hold the same records."""

import gzip

import pytest

from swm_jax import SwmError
from swm_jax.corpus.splits import find_splits
from swm_jax.training.config import DataConfig
from swm_jax.training.splits import read_splits
from swm_jax.workflows.study.records import read_records
from tests.helpers import ROOT, every_day, read_lines, scored, write_lines

DAYS = list(every_day(1, 12))
LABELS = {"attributions": scored(0.5), "teacher": "a teacher", "labelled_by": [{}]}


def labelled(rows):
    return [row | LABELS for row in rows]


def test_a_rebuild_with_another_cutoff_is_refused_until_it_is_labelled(swm, server, tmp_path):
    corpus, out = tmp_path / "corpus.db", tmp_path / "records"
    swm("import", *ROOT.glob("examples/invented-*.csv"), "--corpus", corpus)
    build = ["build", "--corpus", corpus, "--out", out, "--days=every", "--max-news=1"]
    build += ["--valid-date=2026-02-03", "--split-date=2026-02-10"]
    label = ["label", out / "test.jsonl", "--model", "invented", "--base-url", server.url]
    swm(*build)
    swm(*label)
    assert find_splits(out)["test"] == [out / "test.labelled.jsonl"]
    swm(*build, "--news-cutoff=last-price")
    for command in (["demo", "--data"], ["reproduce"]):
        message = swm(*command, out, "--out", tmp_path / "run", code=2)
        assert "test.labelled.jsonl, line 1" in message and "Label test.jsonl again" in message
    swm(*label)
    (chosen,) = find_splits(out)["test"]
    assert [row["news"] for row in read_lines(chosen)] == [
        row["news"] for row in read_lines(out / "test.jsonl")
    ]


@pytest.mark.parametrize(
    ("rebuilt", "words"),
    [
        ([*DAYS[:2], DAYS[2] | {"news": []}], "line 3: .* does not have this record"),
        ([DAYS[0], DAYS[1] | {"description": "New rules"}, DAYS[2]], "line 2: "),
        (DAYS[:4], "lacks line 4 of"),
        ([], "line 1: "),
    ],
)
def test_any_difference_but_the_labels_is_refused(tmp_path, rebuilt, words):
    copy = write_lines(tmp_path / "train.labelled.jsonl", *labelled(DAYS[:3]))
    write_lines(tmp_path / "train.jsonl", *reversed(DAYS[:3]))
    assert find_splits(tmp_path, ["train"])["train"] == [copy]
    write_lines(tmp_path / "train.jsonl", *rebuilt)
    with pytest.raises(SwmError, match=words):
        find_splits(tmp_path, ["train"])
    with pytest.raises(SwmError, match=words):
        read_splits(DataConfig(train=copy))
    assert read_splits(DataConfig(train=copy), resumes=True).train


def test_the_original_may_be_compressed_or_absent(tmp_path):
    copy = write_lines(tmp_path / "train.labelled.jsonl", *labelled(DAYS[:3]))
    assert find_splits(tmp_path, ["train"])["train"] == [copy]
    rebuilt = write_lines(tmp_path / "rebuilt", *DAYS[:2]).read_bytes()
    (tmp_path / "train.jsonl.gz").write_bytes(gzip.compress(rebuilt))
    with pytest.raises(SwmError, match="line 3"):
        find_splits(tmp_path, ["train"])


def test_another_teachers_copy_may_be_shorter_but_not_of_another_build(tmp_path):
    write_lines(tmp_path / "train.jsonl", *DAYS[:6])
    write_lines(tmp_path / "test.jsonl", *DAYS[6:])
    (other := tmp_path / "teachers" / "other").mkdir(parents=True)
    copy = write_lines(other / "test.labelled.jsonl", *labelled(DAYS[6:9]))
    assert read_records(tmp_path).teachers["other"]["test"] == [copy]
    write_lines(tmp_path / "test.jsonl", *(row | {"news": []} for row in DAYS[6:]))
    with pytest.raises(SwmError, match=r"other/test\.labelled\.jsonl, line 1: "):
        read_records(tmp_path)
