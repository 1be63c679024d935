"""The wording of prompts. The state comes first, so that a transition's prompts share it."""

import string
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from swm_jax.records.fields import plain
from swm_jax.records.times import HOUR, day_of
from swm_jax.records.types import Query

Kind = Literal["world_model", "attributor"]

_PLACEHOLDERS = {
    "state": {"question", "rules", "first_day", "last_day", "prices", "due"},
    "item": {"article", "age"},
    "null": set(),
}


class Template(BaseModel):
    """A prompt is `state`, then `item` for a news item or `null` for no news."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    state: str
    item: str
    null: str = ""

    @model_validator(mode="after")
    def _known_placeholders(self) -> Self:
        for part, known in _PLACEHOLDERS.items():
            text = string.Template(getattr(self, part))
            if not text.is_valid() or not set(text.get_identifiers()) <= known:
                names = "".join(f"${name}, " for name in sorted(known))
                raise ValueError(f"After a $, `{part}` can have only {names}$$ for a dollar sign.")
        return self


class PromptFormat(BaseModel):
    """All that decides a prompt's text. A finished model carries its own."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    template: Template
    window: PositiveInt = 16  # How many of the latest prices are shown.
    max_tokens: PositiveInt = 1024

    def state_text(self, query: Query, rules: str) -> str:
        history = query.state.history[-self.window :]
        return string.Template(self.template.state).substitute(
            question=plain(query.state.question),
            rules=rules or "none given",
            first_day=day_of(history[0].t),
            last_day=day_of(history[-1].t),
            prices=" ".join(f"{price.p:.3f}" for price in history),
            due=f"{datetime.fromtimestamp(query.t, UTC):%Y-%m-%d %H:%M} UTC",
        )

    def item_text(self, article: str, seconds_before_target: float) -> str:
        return string.Template(self.template.item).substitute(
            article=article, age=_age(seconds_before_target)
        )

    def null_text(self) -> str:
        return string.Template(self.template.null).substitute()


def _age(seconds: float) -> str:
    """An age reads more easily than a timestamp, and takes a fifth of the tokens."""
    hours = int(seconds // HOUR)
    count, unit = (hours, "hour") if hours < 24 else (hours // 24, "day")
    return f"{count} {unit}{'' if count == 1 else 's'}"


_STATE = (
    "Prediction market: $question\n"
    "Rules: $rules\n"
    "Prices from $first_day to $last_day: $prices\n"
    "Next price due: $due\n"
)

TEMPLATES: dict[Kind, Template] = {
    # A shallow network learns an effect far sooner when the article ends just before the readout.
    "world_model": Template(state=_STATE, item="News from $age ago: $article\nChange:"),
    "attributor": Template(
        state=_STATE, item="News: $article\nAge: $age\nInfluence:", null="No news.\nInfluence:"
    ),
}
