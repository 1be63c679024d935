"""Which split a file of records belongs to, going by its name."""

import re
from collections.abc import Sequence
from pathlib import Path

from swm_jax.errors import SwmError

_SPLITS = {"valid": "val|valid|validation|dev", "test": "test", "train": "train|training"}

Files = dict[str, list[Path]]  # By split.


def split_of(name: str) -> str | None:
    """From the file's name, or else its folder's."""
    for part in reversed(Path(name).parts[-2:]):
        for split, pattern in _SPLITS.items():
            if re.search(f"(?<![a-z])({pattern})(set)?(?![a-z])", part.casefold()):
                return split
    return None


def find_splits(folder: Path, needed: Sequence[str] = ("train", "test")) -> Files:
    """A labelled copy stands for its original. A build may leave a split's file empty."""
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
    return files


def stem(path: Path) -> str:
    return path.name.partition(".jsonl")[0].removesuffix(".labelled")
