"""Protects what a user changed in an earlier output, when the same records are labelled again."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from swm_jax.corpus.records import read_transitions
from swm_jax.method.types import Transition
from swm_jax.support.cache import cache_key
from swm_jax.support.files import OutputKind

log = logging.getLogger(__name__)


def labelled_records(records: Path) -> OutputKind:
    """Recognises an earlier output. It names its teachers, or else is a plain copy of the input."""

    def recognises(path: Path) -> bool:
        if any(transition.labelled_by is not None for transition in read_transitions(path)):
            return True
        return all(a == b for a, b in zip(*map(read_transitions, (path, records)), strict=True))

    return OutputKind("records from `swm label`", recognises)


class Earlier:
    """Compares an earlier output with what this run would write.

    A score that differs from the same teacher's cached answer was corrected by the user, and is
    kept. Any other difference sets `would_be_lost`, so that the caller can keep the old file.
    """

    def __init__(
        self, out: Path, again: Iterable[tuple[Transition, Mapping[int, Collection[float]]]]
    ) -> None:
        """`again` has each transition as the cache labels it now, and its items' cached scores."""
        self._corrections: dict[bytes, dict[int, float]] = {}
        self.would_be_lost = False
        if not (out.exists() and out.stat().st_size):
            return
        earlier = {
            _content(t): (t.item_scores, t.labelled_by, _reasons(t)) for t in read_transitions(out)
        }
        for transition, answered in again:
            scores, teachers, reasons = earlier.pop(key := _content(transition), ((), None, set()))
            pairs = enumerate(zip(scores, transition.item_scores, strict=False))
            changed = {i: old for i, (old, new) in pairs if old is not None and old != new}
            same_teacher = teachers == transition.labelled_by
            # A score that came from the input, another teacher or another server is no correction.
            kept = {
                i: score
                for i, score in changed.items()
                if same_teacher and score not in answered.get(i, ())
                if i in answered or transition.item_scores[i] is None
            }
            if kept:
                self._corrections[key] = kept
            self.would_be_lost |= kept != changed or not reasons <= _reasons(transition)
        self.would_be_lost |= bool(earlier)
        if count := sum(map(len, self._corrections.values())):
            log.info("Scores that were changed in %s, and are kept: %d.", out, count)

    def corrected(self, transition: Transition) -> Transition:
        if not (self._corrections and (changed := self._corrections.get(_content(transition)))):
            return transition
        entries = tuple(
            entry.model_copy(update={"score": changed.get(entry.news_idx, entry.score)})
            for entry in transition.attributions or ()
        )
        return transition.model_copy(update={"attributions": entries})


def _reasons(transition: Transition) -> set[tuple[int, str]]:
    return {(x.news_idx, x.reason) for x in transition.attributions or () if x.reason}


def _content(transition: Transition) -> bytes:
    """Returns a hash of everything in a record except its scores and who gave them."""
    scores = {"attributions", "teacher", "labelled_by"}
    remarks = {x.news_idx: x.model_extra for x in transition.attributions or () if x.model_extra}
    return cache_key(transition.model_dump(exclude=scores), remarks)
