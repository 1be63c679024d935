"""Files of transitions, in SWM-Bench's format."""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from swm_jax.corpus.horizons import horizon_of
from swm_jax.method.types import Attribution, Transition
from swm_jax.support.errors import Location, SwmError, expected
from swm_jax.support.files import as_path
from swm_jax.support.frames import as_frame, is_pandas, timestamp
from swm_jax.support.jsonl import read_jsonl, write_jsonl

if TYPE_CHECKING:
    import pandas as pd

Locations = Location | Iterable[Location]


def file_list(files: Locations) -> list[Location]:
    """Lets a step that reads several files take just one as well."""
    if is_pandas(files):
        raise SwmError("Give the path of a file, not a pandas table.")
    return list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]


def read_transitions(source: Location) -> Iterator[Transition]:
    """Streams a file, plain or gzipped, from a path or from `hf://datasets/owner/name/path`."""
    return (transition for _, transition in numbered_transitions(source))


def read_labels(source: Location) -> "pd.DataFrame":
    """Returns a row for each news item of a file, with its move, score and the teacher's reason."""
    columns = "market_id event_id time question last_price change news_idx article score reason"
    rows = (row for transition in read_transitions(source) for row in _label_rows(transition))
    frame = as_frame(rows, [*columns.split(), "teacher", "prompt_version"])
    return frame.astype({"change": float, "score": float})


def _label_rows(x: Transition) -> Iterator[dict[str, Any]]:
    versions = dict.fromkeys(str(by.get("prompt_version", "unknown")) for by in x.labelled_by or ())
    market = {"market_id": x.market_id, "event_id": x.event_id, "question": x.question}
    move = {"time": timestamp(x.t), "last_price": x.history[-1].p, "change": x.delta}
    credit = {"teacher": x.teacher, "prompt_version": " + ".join(versions) or None}
    reasons = {entry.news_idx: entry.reason for entry in x.attributions or ()}
    for i, (item, score) in enumerate(zip(x.news, x.item_scores, strict=True)):
        label = {"news_idx": i, "article": item.article, "score": score, "reason": reasons.get(i)}
        yield market | move | label | credit


def numbered_transitions(source: Location) -> Iterator[tuple[int, Transition]]:
    # An omitted score counts as 0 only if the file has some scores. Otherwise it is missing.
    labelled = functools.cache(lambda: has_scores(source))
    for line, transition in read_jsonl(source, Transition):
        as_it_is = transition.attributions is None or labelled()
        yield line, transition if as_it_is else _omitted_as_missing(transition)


def unique_transitions(source: Location) -> Iterator[tuple[int, Transition]]:
    """Like `numbered_transitions`, but refuses a key that is repeated at one horizon."""
    lines: dict[tuple[str, float, int], int] = {}
    for line, transition in numbered_transitions(source):
        if (
            first := lines.setdefault((*transition.key, horizon_of(transition.step)), line)
        ) != line:
            raise SwmError(
                f"Line {first} has the same market_id and target time. Keep one of the two.",
                file=source,
                line=line,
            )
        yield line, transition


def has_scores(source: Location) -> bool:
    return any(
        entry.score is not None
        for _, transition in read_jsonl(source, Transition)
        for entry in transition.attributions or ()
    )


def write_transitions(path: Location, transitions: Iterable[Transition]) -> None:
    """Writes a whole file of records or nothing. It is gzipped if its name ends in `.gz`."""
    remedy = "Make each with Transition(...), or read them with `read_transitions`."
    write_jsonl(as_path(path), (expected(Transition, each, remedy) for each in transitions))


def _omitted_as_missing(transition: Transition) -> Transition:
    given = {entry.news_idx: entry for entry in transition.attributions or ()}
    entries = tuple(
        given.get(i) or Attribution(news_idx=i, score=None) for i in range(len(transition.news))
    )
    return transition.model_copy(update={"attributions": entries})
