"""Matches typed words with questions, whatever their plurals, accents and punctuation."""

import re
import unicodedata
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

from swm_jax.corpus.words import keywords, pairs, spaced, wording, words

SHORTEST_START = 3  # A shorter word, such as "AI", is not taken for the start of "airport".


class Likeness(IntEnum):
    """How well a question fits the typed text. The best comes first."""

    EXACT = 0
    WHOLE_WORDS = 1
    STARTS_OF_WORDS = 2
    SOME_WORDS = 3


def matching(text: str, questions: Mapping[str, str]) -> dict[str, Likeness]:
    """Returns the questions that have all of the words, or else those with the most keywords."""
    found = {key: _likeness(text, question) for key, question in questions.items()}
    if having_all := {key: x for key, x in found.items() if x is not None}:
        return having_all
    stems = _stems(" ".join(keywords(text)))
    counts = {key: _count(stems, question) for key, question in questions.items()}
    most = max(counts.values(), default=0)
    return {key: Likeness.SOME_WORDS for key, count in counts.items() if count == most > 0}


def has_as_typed(question: str, text: str) -> bool:
    """Tells "cuts" from "cut", and "<5%" from ">5%", which `matching` takes for the same."""
    typed = map(re.escape, text.casefold().split())
    return all(re.search(rf"(?<!\w){word}(?!\w)", question.casefold()) for word in typed)


def is_about(question: str, text: str, least: int = 2) -> bool:
    """Says whether the text has this many of the question's keywords, or all that it has."""
    own, wanted = set(_stems(text)), keywords(question)
    shared = [word for word in wanted if own.issuperset(_stems(word))]
    return len(shared) >= min(least, len(wanted)) or len({*pairs(question)} & {*pairs(text)}) > 1


def _likeness(text: str, question: str) -> Likeness | None:
    if wording(text.replace("?", " ")) == wording(question.replace("?", " ")):
        return Likeness.EXACT
    if not (stems := _stems(text)):  # The text is blank, or only signs.
        return Likeness.WHOLE_WORDS if text.strip() in question else None
    own = _stems(question)
    if not (parts := [stem for stem in stems if stem not in own]):
        return Likeness.WHOLE_WORDS
    has_all = all(any(_is_part(part, word) for word in own) for part in parts)
    return Likeness.STARTS_OF_WORDS if has_all else None


def _is_part(part: str, word: str) -> bool:
    if spaced(word) != word:  # In a script with no spaces, a word may start anywhere.
        return part in word
    return len(part) >= SHORTEST_START and not part.isdigit() and word.startswith(part)


def _count(stems: tuple[str, ...], question: str) -> int:
    """A typed word may be the start of a longer one, since the user may still be typing."""
    return sum(any(own.startswith(stem) for own in _stems(question)) for stem in stems)


@lru_cache(2**16)
def _stems(text: str) -> tuple[str, ...]:
    letters = (
        x for x in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(x)
    )
    bare = re.sub(r"['\u2019]s\b|['\u2019]|(?<=\w)\.(?=[a-z])|(?<=\d),(?=\d)", "", "".join(letters))
    return tuple(re.sub(r"(?<=\w{3})(ies|es|s|e|y)$", "", word) for word in words(bare))
