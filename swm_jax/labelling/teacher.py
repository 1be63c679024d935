"""What a labelling job needs of a teacher."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from swm_jax.net.cache import Answer, AnswerCache
from swm_jax.net.http import Failure
from swm_jax.records.types import Transition

Report = Callable[[Failure | None], None]  # Told of each task: its failure, or None.


class Task(NamedTuple):
    """One prompt. Its answer's value is a list with a number for each of `items`."""

    key: bytes  # In the cache.
    prompt: str
    items: tuple[int, ...]  # Into the transition's news.


class Teacher(Protocol):
    name: str
    prompt_version: str
    server: str  # As the cache knows it. Empty if there is none.

    @property
    def tokens(self) -> Mapping[str, int]:
        """The "input" and "output" tokens used so far."""

    def tasks(self, transition: Transition, wanted: Sequence[int]) -> list[Task]:
        """Tasks that cover the wanted items."""

    def answer(self, tasks: Iterable[Task], cache: AnswerCache, report: Report) -> None:
        """Puts an answer in the cache for each task that has none there."""

    def scores(self, answer: Answer) -> tuple[list[float], dict[str, Any]]:
        """The scores in a cached answer, and the settings to record beside them."""
