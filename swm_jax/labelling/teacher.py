"""The interface that every teacher has, and how a teacher's scores go into a transition."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from swm_jax.labelling.own_prompt import Judgement
from swm_jax.method.types import Attribution, Transition
from swm_jax.support.cache import Answer, AnswerCache
from swm_jax.support.chat_pool import Report


class LabelTask(NamedTuple):
    """One prompt for the teacher. Its answer is a list with one entry for each of `items`."""

    key: bytes  # The answer is cached under this key.
    prompt: str
    items: tuple[int, ...]  # These are indices into the transition's news.
    has_reasons: bool = False


class Teacher(Protocol):
    name: str
    prompt_version: str
    server: str  # The address that its answers are cached under, or "" if it has no server.
    any_server: bool  # Whether what other servers answered for a model of this name will do.

    @property
    def tokens(self) -> Mapping[str, int]:
        """The "input" and "output" tokens used so far."""

    def tasks(self, transition: Transition, wanted: Sequence[int]) -> list[LabelTask]:
        """Returns tasks that together cover the news items at the indices `wanted`."""

    def answer(self, tasks: Iterable[LabelTask], cache: AnswerCache, report: Report) -> None:
        """Puts an answer in the cache for each task that has none there."""

    def scores(self, answer: Answer) -> tuple[list[Judgement], dict[str, Any]]:
        """Returns a cached answer's scores and reasons, and the settings to record beside them."""


def given_scores(transition: Transition, overwrite: bool) -> list[float | None]:
    """Returns each item's score, or None if the teacher is needed. An empty item scores 0."""
    kept = _kept(transition, overwrite)
    return [
        0.0 if score is None and not item.article else score
        for score, item in zip(kept, transition.news, strict=True)
    ]


def with_scores(
    transition: Transition,
    teacher: Teacher,
    answers: Sequence[tuple[LabelTask, Answer]],
    overwrite: bool,
) -> Transition:
    """Returns the transition with the teacher's scores, and a record of who gave them.

    Every item gets an entry, even one with no score, because an omitted item would read as 0.
    """
    if transition.scores is not None and not overwrite:
        return transition
    given = given_scores(transition, overwrite)
    earlier = {entry.news_idx: entry for entry in transition.attributions or ()}
    entries = [_rescored(earlier.get(i), i, score, overwrite) for i, score in enumerate(given)]
    sources = _earlier_sources(transition, overwrite)
    for task, answer in answers:
        judgements, settings = teacher.scores(answer)
        for i, (score, reason) in zip(task.items, judgements, strict=True):
            if given[i] is None:
                said = {"score": score, "reason": reason} if reason else {"score": score}
                entries[i] = entries[i].model_copy(update=said)
        source = {
            "teacher": teacher.name,
            "prompt_version": teacher.prompt_version,
            "settings": settings,
        }
        if source not in sources:
            sources.append(source)

    names = " + ".join(dict.fromkeys(str(source.get("teacher")) for source in sources))
    credit = {"teacher": names or None, "labelled_by": tuple(sources)}
    return transition.model_copy(update={"attributions": tuple(entries), **credit})


def _rescored(
    entry: Attribution | None, i: int, score: float | None, overwrite: bool
) -> Attribution:
    """An earlier reason stays only with its own score. The user's other keys always stay."""
    fields = entry.model_dump(exclude_unset=True) if entry else {}
    if overwrite or score is None:
        fields.pop("reason", None)
    return Attribution.model_validate(fields | {"news_idx": i, "score": score})


def _kept(transition: Transition, overwrite: bool) -> list[float | None]:
    return [None] * len(transition.news) if overwrite else transition.item_scores


def _earlier_sources(transition: Transition, overwrite: bool) -> list[dict[str, Any]]:
    if all(score is None for score in _kept(transition, overwrite)):
        return []
    if transition.labelled_by is None:
        return [{"teacher": transition.teacher or "unknown"}]
    return list(transition.labelled_by)
