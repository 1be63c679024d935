"""The README.md of one exported model or of a pair, which the hub shows as its model card."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import jinja2
import yaml

from swm_jax.corpus.invented_world import INVENTED
from swm_jax.method.intervals import Estimate
from swm_jax.method.text_blind import stored_control
from swm_jax.method.types import NewsItem, Query, State
from swm_jax.models.qwen.card import Card, Lineage, without_path
from swm_jax.models.qwen.own_head import TRUST
from swm_jax.models.qwen.prompts import shown_item
from swm_jax.support.errors import SwmError
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, HOUR, iso_time

TASK = "text-classification"  # The hub has no task for regression on text.
# Each of a card's scores has a label, a note on how to read it, and a description of its baseline.
_SCORES = {
    "mase": ("MASE", "lower is better", "no change"),
    "direction": ("Direction", "the share that is right", "always the commoner direction"),
    "corr": ("Correlation", "with the true change", "a constant"),
    "kl": ("KL", "from the posterior, lower is better", "a constant weight for no news"),
    "recall_at_3": ("Recall@3", "higher is better", "the newest items first"),
}


class Score(NamedTuple):
    key: str
    label: str
    note: str
    baseline_name: str
    value: float
    baseline: float
    control: tuple[float, Estimate] | None  # The text-blind rule's score, and the difference.


@dataclass(frozen=True)
class Section:
    """What the README says about one model."""

    card: Card
    lineage: Lineage
    layers: int  # How many of the backbone's layers it has.
    subfolder: str = ""

    @property
    def title(self) -> str:
        return self.card.kind.replace("_", " ")

    @property
    def teachers(self) -> list[str]:
        return [without_path(name) for name in self.card.teachers]

    @property
    def invented(self) -> bool:
        return INVENTED in self.card.teachers

    @property
    def scores(self) -> list[Score]:
        found = self.card.scores
        return [
            Score(
                key,
                *words,
                found[f"valid_{key}"],
                found[f"baseline_{key}"],
                stored_control(found, key),
            )
            for key, words in _SCORES.items()
            if {f"valid_{key}", f"baseline_{key}"} <= found.keys()
        ]

    @property
    def examples(self) -> list[str]:
        """The prompts of `example_query`, or a placeholder if the template needs other fields."""
        prompt, query = self.card.prompt, example_query(self.card.prompt.window)
        items = [shown_item(query.news[0], query.t, 1000), None]
        try:
            wanted = items if self.card.kind == "attributor" else items[:1]
            return [prompt.text(self.card.kind, query, "", item) for item in wanted]
        except SwmError:
            return ["Fill in the template, and put the prompt here."]


def example_query(window: int) -> Query:
    """Returns the invented market and headline that the README's code asks about."""
    prices = [0.41] * (window - 1) + [0.44]
    state = State.daily("Will the Ashholt bridge open this year?", prices, day=date(2026, 1, 1))
    published = iso_time(state.last.t + 12 * HOUR)
    item = NewsItem(title="Cracks halt all work on the Ashholt bridge", published_at=published)
    return Query(state=state, news=(item,), t=state.last.t + DAY)


def readme(
    sections: Sequence[Section],
    repo: str | None = None,
    licence: str | None = None,
    calibrated: bool = False,
) -> str:
    """Returns the README's text. Its code loads `repo`, or else the folder that it is run in."""
    return _template().render(
        sections=sections,
        source=repo or ".",
        calibrated=calibrated,
        metadata=_metadata(sections, repo, licence),
        trust=TRUST,
    )


def _metadata(sections: Sequence[Section], repo: str | None, licence: str | None) -> dict[str, Any]:
    # The hub offers its own code for a library, which for transformers suits only such a model.
    is_stock = len(sections) == 1 and sections[0].card.head == "linear"
    bases = {plain(name) for s in sections if (name := s.lineage.base_model(s.card))}
    results = [_result(section) for section in sections if section.scores]
    metadata = {
        "library_name": "transformers" if is_stock else "swm_jax",
        "pipeline_tag": TASK,
        "base_model": sorted(bases) if len(bases) > 1 else min(bases, default=None),
        "license": licence,
        "tags": ["social-world-model", "prediction-markets", *(s.card.kind for s in sections)],
        "model-index": results and [{"name": repo or "Social World Model", "results": results}],
    }
    return {key: value for key, value in metadata.items() if value}


def _result(section: Section) -> dict[str, Any]:
    labels = "invented" if section.invented else "model-labelled" if section.teachers else "scored"
    weights = ", with posterior weights" if section.card.kind == "world_model" else ""
    name = f"The run's own validation records ({labels}{weights})"
    return {
        "task": {"type": TASK, "name": section.title.capitalize()},
        "dataset": {"type": "own-records", "name": name, "split": "validation"},
        "metrics": [
            {"type": score.key, "name": score.label, "value": round(score.value, 4)}
            for score in section.scores
        ],
    }


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(literal=_literal, fenced=_fenced, yaml=_yaml, repr=repr)
    return environment.get_template("readme.md.jinja")


def _literal(text: str) -> str:
    """Quotes a user's text as code, so that it is not read as Markdown."""
    return "`{}`".format(plain(text).replace("`", "'") or " ")


def _fenced(text: str, language: str) -> str:
    """Returns a block of code, with a fence that nothing in the text can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def _yaml(content: dict[str, Any]) -> str:
    return yaml.safe_dump(content, sort_keys=False, width=1000).rstrip("\n")
