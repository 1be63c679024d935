"""Finds a study's records, in a folder of the user's own or in SWM-Bench's published layout."""

from dataclasses import dataclass
from pathlib import Path

from swm_jax.corpus import swm_bench
from swm_jax.corpus.records import unique_transitions
from swm_jax.corpus.splits import Files, check_copy, find_splits, split_of, splits_in_time, stem
from swm_jax.evaluation.audit import audit
from swm_jax.support.files import sha256


@dataclass(frozen=True)
class StudyRecords:
    files: Files  # Validation files that lie amid the training days count as training files.
    teachers: dict[str, Files]  # The copies that other teachers labelled, by the teacher's name.
    is_swm_bench: bool
    counts: dict[Path, int]  # The number of transitions in each of `files`.
    sha256: list[str]
    notes: list[str]  # What a reader of the report should know about the records.


def read_records(data: Path) -> StudyRecords:
    """Finds and checks the records. If `data` stands for SWM-Bench, missing files are fetched."""
    teachers = {path.name: _own(path, "test") for path in sorted(data.glob("teachers/*/"))}
    if folder := _published_folder(data):
        swm_bench.fetch(folder / name for name in swm_bench.NAMES)
        found = _published(folder)
        other = _published(folder.resolve().with_name(swm_bench.OTHER_SUBFOLDER))
        teachers |= {swm_bench.OTHER_TEACHER: other} if other["test"] else {}
    else:
        found = _own(data, "train", "test")
        _check_teachers(teachers, found)
    files = splits_in_time(found)
    checked = audit([file for split in found.values() for file in split])
    counts = {Path(each["file"]): each["transitions"] for each in checked.statistics}
    notes = [f"`swm check` found: {finding}" for finding in checked.findings]
    notes += [
        f"{file.name} has {count:,} transitions, where the paper's has {theirs:,}."
        for file, count in counts.items()
        if folder and (theirs := swm_bench.PAPER_COUNTS[file.name]) != count
    ]
    for test in files["test"]:  # No method could forecast a file with a repeated transition.
        sum(1 for _ in unique_transitions(test))
    hashes = [sha256(f) for each in (found, *teachers.values()) for s in each.values() for f in s]
    return StudyRecords(files, teachers, bool(folder), counts, hashes, notes)


def _check_teachers(teachers: dict[str, Files], found: Files) -> None:
    """Other teachers may have labelled fewer of the records, but not those of another build."""
    ours = {stem(file): file for split in found.values() for file in split}
    for copy in (file for files in teachers.values() for split in files.values() for file in split):
        if stem(copy) in ours:
            check_copy(copy, ours[stem(copy)], whole=False)


def _published_folder(data: Path) -> Path | None:
    """Returns the main teacher's subfolder if `data` is SWM-Bench, whether or not it is there."""
    if swm_bench.SUBFOLDER in (data.name, data.resolve().name):
        return data
    is_named = data.name == Path(swm_bench.FOLDER).name and not data.is_file()
    is_published = is_named or (data / swm_bench.SUBFOLDER).is_dir()
    # Records that the user has put in the folder itself are the ones that they mean.
    is_own = any(split_of(path.name) == "train" for path in data.glob("*.jsonl*"))
    return data / swm_bench.SUBFOLDER if is_published and not is_own else None


def _published(folder: Path) -> Files:
    return {
        split: [folder / name for name in names if (folder / name).exists()]
        for split, names in swm_bench.SPLITS.items()
    }


def _own(folder: Path, *needed: str) -> Files:
    """Leaves out a file that SWM-Bench's naming marks as a part of another, as in a copy of it."""
    files = find_splits(folder, needed)
    parts = {stem(file) + swm_bench.ATTRIBUTED for split in files.values() for file in split}
    return {split: [file for file in files[split] if stem(file) not in parts] for split in files}
