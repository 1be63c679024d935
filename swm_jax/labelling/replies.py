"""The shapes of the teacher's replies. Only scores are read, and no scale is ever guessed."""

import re
from typing import Any

from swm_jax.net.chat import Unreadable
from swm_jax.net.replies import read_json, strict_object

_SCORE = {"type": "integer", "minimum": 0, "maximum": 100}
_NO_SCORE = "a reply that is not a whole score from 0 to 100"


def item_schema() -> dict[str, Any]:
    return strict_object({"score": _SCORE})


def joint_schema(count: int) -> dict[str, Any]:
    """Keyed by item, because a model can lose its place in a long list."""
    return strict_object({"scores": strict_object(dict.fromkeys(_ids(count), _SCORE))})


def read_item(text: str) -> list[float]:
    """From `{"score": 85}`, `85`, or prose whose only mention of a score ends it: `Score: 85`."""
    prose = re.search(r"(?:^|[\s*])score\**:[\s*]*([0-9]{1,3})[*.]*$", text, re.IGNORECASE)
    # Quotes, tags and braces suggest that the words are the article's, or a cut object's.
    if prose and text.lower().count("score") == 1 and not re.search(r'["<{]', text):
        return [_fraction(int(prose[1]))]
    content = read_json(text, "score")
    return [_fraction(content.get("score") if isinstance(content, dict) else content)]


def read_joint(text: str, count: int) -> list[float]:
    content = read_json(text, "scores")
    scores = content.get("scores") if isinstance(content, dict) else None
    if isinstance(scores, dict) and set(scores) == set(_ids(count)):
        scores = [scores[number] for number in _ids(count)]
    if not isinstance(scores, list) or len(scores) != count:
        raise Unreadable("a reply without just one score for each item")
    return [_fraction(score) for score in scores]


def _fraction(score: Any) -> float:
    if type(score) is not int or not 0 <= score <= 100:  # 1.0 might be either end of the scale.
        raise Unreadable(_NO_SCORE)
    return score / 100


def _ids(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]
