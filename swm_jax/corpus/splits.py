"""Splits in time: finding each split's files, and keeping later targets out of training."""

import logging
import re
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import chain
from pathlib import Path

from swm_jax.corpus.records import numbered_transitions
from swm_jax.method.types import Transition
from swm_jax.support.cache import cache_key
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.support.times import day_of, iso_time

log = logging.getLogger(__name__)

_SPLITS = {"valid": "val|valid|validation|dev", "test": "test", "train": "train|training"}
_LABELS = {"attributions", "teacher", "labelled_by"}  # Labelling writes only these keys.

VALID_FRACTION = 0.1
ORDINARY_FOLDER = "ordinary"  # Where a build of jumps puts its sample of all days.

Files = dict[str, list[Path]]  # The files of each split, by its name.


def split_of(name: str) -> str | None:
    """Tells a file's split from its name, or else from its folder's."""
    for part in reversed(Path(name).parts[-2:]):
        for split, pattern in _SPLITS.items():
            if re.search(f"(?<![a-z])({pattern})(set)?(?![a-z])", part.casefold()):
                return split
    return None


def find_splits(folder: Path, needed: Sequence[str] = ("train", "test")) -> Files:
    """Finds each split's files by name. A labelled copy is used in place of its original."""
    found = sorted(
        p for p in folder.glob("*.jsonl*") if p.suffix in (".jsonl", ".gz") and p.stat().st_size
    )
    chosen = {stem(path): path for path in sorted(found, key=lambda p: ".labelled" in p.name)}
    files = {
        split: [path for path in chosen.values() if split_of(path.name) == split]
        for split in ("train", "valid", "test")
    }
    for split in needed:
        if not files[split]:
            raise SwmError(
                f"There is no {split}.jsonl here: no file of records has {split} in its name. "
                "Name a folder that has one.",
                file=folder,
            )
    for path in chain(*files.values()):
        check_current(path)
    return files


def splits_in_time(files: Files) -> Files:
    """Refuses training days that run into the test.

    If the validation days lie among the training days, they are trained on instead.
    """
    train, valid, test = (
        [(t.t, file, line) for file in files[split] for line, t in numbered_transitions(file)]
        for split in ("train", "valid", "test")
    )
    if train and test:
        t, file, line = max(train + valid)
        check_before_test(t, min(test)[0], file, line)
    if train and valid and min(valid)[0] < max(train)[0]:
        log.info("The validation days lie amid the training days, so the latest serve instead.")
        return files | {"train": files["train"] + files["valid"], "valid": []}
    return files


def first_held_out(days: Iterable[date], fraction: float = VALID_FRACTION) -> date:
    """Returns the day on which the latest `fraction` of the records starts.

    Whole days are held out, because the markets of one day share their news.
    """
    ordered = sorted(days)
    return ordered[-max(1, round(fraction * len(ordered)))] if ordered else date.max


def hold_out(
    train: Sequence[Transition],
    valid: Sequence[Transition],
    fraction: float = VALID_FRACTION,
    keep_leaks: bool = False,
) -> tuple[list[Transition], list[Transition]]:
    """Returns what to train on and what to validate on. With no `valid`, the latest days serve.

    A transition is not trained on if its history holds a validation target, unless `keep_leaks`.
    """
    first = first_held_out((day_of(t.t) for t in train), fraction)
    valid = list(valid) or [t for t in train if day_of(t.t) >= first]
    held_out = {t.key for t in valid}
    kept = (t for t in train if t.key not in held_out)
    return [t for t in kept if keep_leaks or held_out.isdisjoint(t.history_keys)], valid


def check_before_test(t: float, start: float, file: Location, line: int) -> None:
    """Refuses a training or validation target from the test's `start` on."""
    if t >= start:
        raise SwmError(
            f"This target, at {iso_time(t)}, is not before the test's first, at "
            f"{iso_time(start)}. Split the records by time.",
            file=file,
            line=line,
        )


def ordinary_days(file: Location) -> Path | None:
    """Returns the sample of all days that `swm build` wrote for this file's split, if it did."""
    path = as_path(file)
    sample = path.parent / ORDINARY_FOLDER / f"{stem(path)}.jsonl"
    return sample if sample.is_file() and sample.stat().st_size else None


def check_current(file: Path) -> None:
    """Refuses a labelled copy that differs from the file beside it in anything but its labels.

    That happens when the records are built again, as with other dates or another news cutoff.
    """
    originals = (file.with_name(stem(file) + ending) for ending in (".jsonl", ".jsonl.gz"))
    original = next(filter(Path.is_file, originals), None)
    if original and ".labelled" in file.name:
        check_copy(file, original)


def check_copy(copy: Path, original: Path, whole: bool = True) -> None:
    """Refuses a record that `original` lacks and, if `whole`, one that the copy lacks."""
    copied, current = _contents(copy), _contents(original)
    remedy = (
        f"so the copy may be from an earlier build. Label {original.name} again, which reuses the "
        "cached answers. To use the copy as it is, move it to a folder of its own."
    )
    for line in (line for content, line in copied.items() if content not in current):
        raise SwmError(f"{original} does not have this record, {remedy}", file=copy, line=line)
    for line in (line for content, line in current.items() if whole and content not in copied):
        raise SwmError(f"This lacks line {line} of {original}, {remedy}", file=copy)


def _contents(file: Path) -> dict[bytes, int]:
    """Returns each record's line, by a hash of all that it holds apart from its labels."""
    records = numbered_transitions(file) if file.stat().st_size else ()  # A split may be empty.
    return {cache_key(t.model_dump(mode="json", exclude=_LABELS)): line for line, t in records}


def stem(path: Path) -> str:
    return path.name.partition(".jsonl")[0].removesuffix(".labelled")
