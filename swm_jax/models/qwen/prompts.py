"""The text of the trained networks' prompts.

The market's state comes first, so that all the prompts of a transition share it as a prefix.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator

from swm_jax.method.types import NewsItem, Plain, Query, State, Transition
from swm_jax.support.templates import Template, Variables, template_text
from swm_jax.support.text import plain
from swm_jax.support.times import HOUR

Kind = Literal["world_model", "attributor"]

_STATE = """\
Prediction market: {{ question }}
Rules: {{ rules or "none given" }}
Prices from {{ history[0].time.date() }} to {{ history[-1].time.date() }}:\
{% for price in history %} {{ "%.3f" | format(price.p) }}{% endfor +%}
Next price due: {{ due.strftime("%Y-%m-%d %H:%M") }} UTC
"""

TEMPLATES: dict[Kind, str] = {
    # A shallow network learns an effect far sooner when the article ends just before the readout.
    "world_model": _STATE + "News from {{ news.age }} ago: {{ news.article }}\nChange:",
    "attributor": _STATE
    + "{% if news %}News: {{ news.article }}\nAge: {{ news.age }}\n"
    + "{% else %}No news.\n{% endif %}Influence:",
}

MAX_LABEL = 200  # A source, an address or a field of the record is cut to this many characters.

# A template sees only what is listed here, so a new key in a record can never show it the outcome.
_VARIABLES: Variables = {
    "kind": (),
    "question": (),
    "rules": (),
    "history": ("time", "p"),
    "due": (),
    "known_end": (),
    "news": ("article", "title", "description", "published_at", "age", "source", "url"),
    "category": (),
    "record": ("market_id", "event_id", "platform", "categories", "known"),
}
# A config holds only a template's text, so a fault that shows later finds the file's name here.
_FILES: dict[str, Path] = {}


class PromptFormat(BaseModel):
    """The settings that decide a prompt's text. A finished model stores its own in its card."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    template: str  # The template is written in Jinja.
    window: PositiveInt = 16  # How many of the latest prices are shown.
    max_tokens: PositiveInt = 1024

    @field_validator("template")
    @classmethod
    def _valid(cls, template: str) -> str:
        _compiled(template)
        return template

    def text(self, kind: Kind, query: Query, rules: str, news: dict[str, str] | None) -> str:
        """Renders one prompt. `news` comes from `shown_item`, or is None for the null outcome."""
        state, record = query.state, _shown_record(query.state)
        values = {
            "kind": kind,
            "question": plain(state.question),
            "rules": rules,
            "history": [{"time": _utc(x.t), "p": x.p} for x in state.history[-self.window :]],
            "due": _utc(query.t),
            "known_end": _utc(state.known_end) if state.known_end else "",
            "news": news,
            "category": ", ".join(record["categories"])[:MAX_LABEL],
            "record": record,
        }
        case = f"market {record['market_id']}" if record["market_id"] else "a market"
        case += " with no known_end" * (not state.known_end and "known_end" in self.template)
        return _compiled(self.template).render(values, case + " and no news" * (news is None))


def shown_item(item: NewsItem, t: float, length: int) -> dict[str, str]:
    """Returns the fields that a template sees, with the article cut to `length` characters."""
    assert item.published is not None, "Undated items are never candidates."
    article, title = item.article[:length], plain(item.title or "")
    return {
        "article": article,
        "title": title[:length],
        "description": article[len(f"{title} | ") if title else 0 :],
        "published_at": plain(item.published_at or "")[:40],
        "age": _age(t - item.published),
        "source": _label(item.source)[:length],
        "url": _label(item.url)[:length],
    }


def _shown_record(state: State) -> dict[str, Any]:
    # A what-if may have none of the user's own values. A state that has some must have all that
    # the template names, so that a misspelt name is found.
    known = {plain(key): _shown_value(value) for key, value in state.known} or defaultdict(str)
    return {
        "market_id": _label(state.market_id),
        "event_id": _label(state.event_id),
        "platform": _label(state.platform),
        "categories": list(filter(None, map(_label, state.categories))),
        "known": known,
    }


def _shown_value(value: Plain) -> Plain:
    if value is None or isinstance(value, str):
        return _label(value)
    return "" if isinstance(value, float) and math.isnan(value) else value


def _label(text: str | None) -> str:
    return plain(text or "")[:MAX_LABEL]


def read_template(path: Path) -> str:
    template = template_text(path)
    _FILES[template] = path
    _compiled.cache_clear()
    check_fields(template)
    return template


def check_fields(template: str) -> None:
    """Refuses a wrong field in a new template. A stored model's may have one behind `default`."""
    _compiled(template).check_fields()


def check_template(prompt: PromptFormat, kind: Kind, transitions: Iterable[Transition]) -> None:
    """Refuses a template that fails on a training record, or shows what none of them has."""
    if prompt.template == TEMPLATES[kind]:
        return
    template, queries = _compiled(prompt.template), [x.query for x in transitions]
    if (line := template.line_of("record.known")) and not any(x.state.known for x in queries):
        raise template.fault(
            "The template shows record.known, but no training record has the key known. Put your "
            'values under it, as in "known": {"volume": 1200}.',
            line,
        )
    if (line := template.line_of("known_end")) and not any(x.state.known_end for x in queries):
        raise template.fault(
            "The template shows known_end, but no training record has that key. `swm build` writes "
            "it only if the corpus had the end by the record's last price. If you know since when "
            "each end stood, import that as the column end_known_at, and build again.",
            line,
        )
    # A typed what-if has no end, even if every record has one.
    typed = [replace(x, state=x.state.model_copy(update={"known_end": None})) for x in queries[:1]]
    for query in queries + typed:
        rules, items = plain(query.state.rules), [x for x in query.news if x.published]
        if items:
            prompt.text(kind, query, rules, shown_item(items[0], query.t, MAX_LABEL))
        if kind == "attributor":
            prompt.text(kind, query, rules, None)


@functools.cache
def _compiled(template: str) -> Template:
    return Template(template, _VARIABLES, _FILES.get(template))


def _utc(t: float) -> datetime:
    return datetime.fromtimestamp(t, UTC)


def _age(seconds: float) -> str:
    """Writes an age such as "5 hours". A timestamp would take five times as many tokens."""
    hours = int(seconds // HOUR)
    count, unit = (hours, "hour") if hours < 24 else (hours // 24, "day")
    return f"{count} {unit}{'' if count == 1 else 's'}"
