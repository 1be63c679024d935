"""Says which files in a repository or folder an export may replace, and which are in its way."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from swm_jax.models.loading import CALIBRATION_FILE, SUBFOLDERS
from swm_jax.models.qwen.card import Card
from swm_jax.models.qwen.export import README, is_exported
from swm_jax.models.qwen.folder import CARD
from swm_jax.support.errors import SwmError
from swm_jax.support.files import read_json

_SEAL = "\n<!-- `swm export` replaces this card only if the text above still has the hash {}. -->\n"


class Contents(NamedTuple):
    own: set[str]  # An earlier export of the same runs wrote these.
    in_the_way: set[str]  # These are anyone else's, and would be replaced or be stale.


def survey(
    paths: Collection[str],
    fetch: Callable[[str], Path],
    cards: Mapping[str, Card],
    calibrated: bool,
) -> Contents:
    """`cards` has each new model's card, by its subfolder. Unrelated files are in neither set."""
    contents = Contents(set(), set())
    for subfolder in ("", *SUBFOLDERS.values()):
        here = {
            path for path in map(PurePosixPath, paths) if path.parent == PurePosixPath(subfolder)
        }
        card_path = str(PurePosixPath(subfolder, CARD))
        old, new = _card(fetch(card_path)) if card_path in paths else None, cards.get(subfolder)
        code = [role for card in (old, new) if card for role in card.code]
        files = {str(path) for path in here if is_exported(path.name, code)} - {README}
        is_own = old and new and _run_of(old) == _run_of(new)
        (contents.own if is_own else contents.in_the_way).update(files)
    if README in paths:
        (contents.own if _is_sealed(fetch(README)) else contents.in_the_way).add(README)
    had_pair = any(f"{subfolder}/{CARD}" in paths for subfolder in SUBFOLDERS.values())
    if CALIBRATION_FILE in paths and (had_pair or "" not in cards):
        (contents.own if had_pair and calibrated else contents.in_the_way).add(CALIBRATION_FILE)
    return contents


def sealed(text: str) -> bytes:
    """Ends a README with its own hash, so that a later export can tell whether it was edited."""
    return (text + _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])).encode()


def licence_in(readme: Path) -> str | None:
    """Returns the licence in a README that we wrote, where the metadata comes first."""
    metadata = readme.read_text(encoding="utf-8").partition("\n---\n")[0]
    found = re.search(r"(?m)^license: (\S+)$", metadata)
    return found[1] if found else None


def _is_sealed(readme: Path) -> bool:
    content = readme.read_bytes()
    return content == sealed(content.decode(errors="replace").rpartition("\n<!--")[0])


def _card(path: Path) -> Card | None:
    try:
        return Card.model_validate(read_json(path))
    except (SwmError, ValueError):
        return None


def _run_of(card: Card) -> object:
    """The first release's cards name no run, so their data and loss stand for it."""
    return card.run or (card.kind, card.data_sha256, card.valid_loss)
