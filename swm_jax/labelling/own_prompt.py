"""A teacher's prompt that the user wrote as a Jinja template.

The template words the task. The last line, which says how to reply, is ours, so that one file
serves every kind of teacher and its replies can always be read.
"""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from swm_jax.labelling import prompts
from swm_jax.method.types import NewsItem, Price, Target, Transition
from swm_jax.models.wording import published
from swm_jax.support.chat import Unreadable
from swm_jax.support.errors import Location
from swm_jax.support.files import as_path
from swm_jax.support.json_replies import json_in_reply, strict_object
from swm_jax.support.templates import Template, Variables, template_text
from swm_jax.support.text import plain, quoted
from swm_jax.support.times import DAY

Mode = Literal["item", "joint", "yes-no"]
Judgement = tuple[float, str | None]  # An item's score, and the teacher's reason for it.

OWN = "own-"  # The version of every such prompt begins with this.
MAX_REASON = 2000

_VARIABLES: Variables = {
    "question": (),
    "rules": (),
    "category": (),
    "history": ("time", "p"),
    "target": ("time", "p"),
    "change": (),
    "news": ("article", "title", "description", "published", "source", "url"),
}
# The reason comes first, so that the score can follow from it.
_JUDGEMENT = '{"reason": "...", "score": N}'
_TERMS = "A reason is one or two sentences, and N is a whole number from 0 to 100."
# Change the 1 in `OwnPrompt.version` whenever this wording changes.
_REPLIES: dict[Mode, str] = {
    "item": f"Reply with only {_JUDGEMENT}. {_TERMS}",
    "joint": f'Reply with only {{"scores": {{"1": {_JUDGEMENT}, ...}}}}, with an entry for each '
    f"news item, numbered from 1 in the order above. {_TERMS}",
    "yes-no": "Answer Yes or No.",
}


class OwnPrompt:
    def __init__(self, file: Location, mode: Mode) -> None:
        """Tries the template on an invented move, so that a fault shows before any download."""
        path = as_path(file)
        text = template_text(path).rstrip()  # Blank lines at the end make it no other prompt.
        self._mode, self._template = mode, Template(text, _VARIABLES, path)
        self.version = f"{OWN}{mode}-1-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        self.settings = {"template": path.name}
        self._template.check_fields()
        self.text(_invented(), [0])

    def text(self, transition: Transition, indices: Sequence[int]) -> str:
        target = transition.target
        assert target is not None, "Without a target there is no move."
        limit = prompts.MAX_JOINT_ARTICLE if self._mode == "joint" else prompts.MAX_TEXT
        values = {
            "question": prompts.question(transition),
            "rules": quoted(transition.description or "", prompts.MAX_TEXT),
            "category": quoted(", ".join(transition.categories or ()), prompts.MAX_TEXT),
            "history": list(map(_price, transition.history[-prompts.WINDOW :])),
            "target": _price(target),
            "change": transition.delta,
            "news": [_item(transition.news[i], limit) for i in indices],
        }
        text = self._template.render(values, f"market {plain(transition.market_id)[:80]}")
        return f"{text.rstrip()}\n{_REPLIES[self._mode]}"

    def schema(self, count: int) -> dict[str, Any]:
        judgement = strict_object({"reason": {"type": "string"}, "score": prompts.SCORE})
        return prompts.joint_schema(count, judgement) if self._mode == "joint" else judgement

    def read(self, text: str, count: int) -> list[Judgement]:
        """A score with no reason is kept, since asking again would only buy the same reply."""
        if self._mode == "joint":
            return list(map(_judgement, prompts.joint_entries(text, count)))
        try:
            return [_judgement(json_in_reply(text, "score"))]
        except Unreadable:
            return [(prompts.read_item(text)[0], None)]


def _judgement(entry: Any) -> Judgement:
    fields = entry if isinstance(entry, dict) else {"score": entry}
    reason = plain(fields["reason"]) if isinstance(fields.get("reason"), str) else ""
    return prompts.fraction(fields.get("score")), reason[:MAX_REASON] or None


def _price(price: Price | Target) -> dict[str, Any]:
    return {"time": datetime.fromtimestamp(price.t, UTC), "p": price.p}


def _item(item: NewsItem, limit: int) -> dict[str, str]:
    names = "article", "title", "description", "source", "url"
    texts = {name: quoted(getattr(item, name) or "", limit) for name in names}
    return texts | {"published": published(item)}


def _invented() -> Transition:
    history = [{"t": 1e9 + i * DAY, "p": 0.4} for i in range(prompts.WINDOW)]
    market = dict.fromkeys(("market_id", "event_id", "question", "description"), "example")
    item = dict.fromkeys(("title", "description", "source"), "Text")
    item["url"] = "https://example.com/news/story"
    move = {"history": history, "target": {"t": 1e9 + prompts.WINDOW * DAY, "p": 0.5}}
    return Transition.model_validate(
        market | move | {"categories": ["A"], "news": [item | {"published_at": "2001-09-24"}]}
    )
