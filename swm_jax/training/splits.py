"""The labelled transitions to train on and to validate on."""

import glob
import logging
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from swm_jax.corpus import swm_bench
from swm_jax.corpus.records import numbered_transitions
from swm_jax.corpus.splits import check_current, hold_out
from swm_jax.method.types import Transition
from swm_jax.support.errors import SwmError
from swm_jax.support.files import as_path, sha256
from swm_jax.support.hub import local_file
from swm_jax.training.config import DataConfig

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    transition: Transition
    file: str
    line: int


@dataclass(frozen=True)
class Splits:
    train: list[Entry]
    valid: list[Entry]
    sha256: dict[str, tuple[str, ...]]  # The hashes of the files of `data.train` and `data.valid`.


def read_splits(config: DataConfig, keep_leaks: bool = False, resumes: bool = False) -> Splits:
    """No training history holds a validation target, unless `keep_leaks` says so.

    A file of SWM-Bench that is missing from its default folder is fetched first. A run that
    `resumes` must keep the data that it began with, even if a new run would refuse it.
    """
    files = {
        "data.train": _expand(config.train, "data.train"),
        "data.valid": _expand(config.valid, "data.valid"),
    }
    for file in () if resumes else chain(*files.values()):
        check_current(as_path(file))
    limit = 1 if resumes else config.max_unlabelled
    train = _read(files["data.train"], "data.train", limit)
    given = _read(files["data.valid"], "data.valid", limit) if config.valid else {}
    kept, valid = hold_out(
        [entry.transition for entry in train.values()],
        [entry.transition for entry in given.values()],
        config.valid_fraction,
        keep_leaks,
    )
    if not kept:
        raise SwmError(
            "Nothing is left to train on once validation is set aside. Give transitions "
            "from more days, or a separate data.valid.",
            field="data.train",
        )
    if len(kept) < len(train):
        log.info("Held out of training, for validation: %d transitions.", len(train) - len(kept))
    if all(any(transition.scores or [1]) for transition in kept):
        log.warning(
            "No training transition is null: each has news with a score above 0, so the models "
            "never see a move without a cause. If `swm label --local` gave the scores, raise its "
            "--threshold."
        )
    hashes = {key: tuple(sha256(local_file(name)) for name in files[key]) for key in files}
    return Splits([train[t.key] for t in kept], [(given or train)[t.key] for t in valid], hashes)


def _expand(patterns: tuple[str, ...], field: str) -> list[str]:
    files = []
    for pattern in patterns:
        path = as_path(pattern)
        if swm_bench.hub_address(pattern):
            _fetch(path, field)
        if pattern.startswith("hf://") or path.exists():
            files.append(pattern)
        elif matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
            files.extend(matches)
        else:
            raise SwmError(f"No file matches {pattern}. Check the path.", field=field)
    return files


def _fetch(path: Path, field: str) -> None:
    try:
        swm_bench.fetch([path])
    except SwmError as error:
        error.message += f" Or name your own with --config.{field}=FILE. `swm demo` needs no data."
        raise


def _read(files: list[str], field: str, max_unlabelled: float) -> dict[tuple[str, float], Entry]:
    entries: dict[tuple[str, float], Entry] = {}
    lacking: dict[tuple[str, float], Entry] = {}
    left_out: Counter[str] = Counter()
    for file in files:
        for line, transition in numbered_transitions(file):
            if transition.scores is None:
                left_out["unlabelled (a score is missing)"] += 1
                if transition.news and transition.delta is not None and not _is_published(file):
                    lacking.setdefault(transition.key, Entry(transition, file, line))
            elif transition.delta is None:
                left_out["with no target price"] += 1
            elif transition.key in entries:
                left_out["repeating an earlier market_id and target time"] += 1
            else:
                entries[transition.key] = Entry(transition, file, line)
    counts = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    if not entries:
        raise SwmError(
            f"No transition to learn from: {counts or 'no file is named'}. "
            "Each needs a target price, and scores for its news, which `swm label` gives.",
            file=", ".join(files),
            field=field,
        )
    # A pattern may match both a file and its labelled copy, and then nothing is lost.
    lost = [entry for key, entry in lacking.items() if key not in entries]
    with_news = len(lost) + sum(bool(entry.transition.news) for entry in entries.values())
    if len(lost) > max_unlabelled * with_news:
        raise SwmError(
            f"{len(lost):,} of the {with_news:,} transitions with news lack a score, and this is "
            "the first. Finish with `swm label`, with no --limit. To train on the rest alone, give "
            "--config.data.max_unlabelled=1.",
            file=lost[0].file,
            line=lost[0].line,
            field=field,
        )
    if left_out:
        log.warning("Transitions left out of %s: %s.", field, counts)
    return entries


def _is_published(file: str) -> bool:
    """The paper trained on SWM-Bench as it is, and nobody else can finish its labels."""
    return as_path(file).parent.name in (swm_bench.SUBFOLDER, swm_bench.OTHER_SUBFOLDER)
