"""Draws a seeded sample of the records, and tokenises it into rounds."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from tokenizers import Tokenizer

from speed.sides import Round, Tokenised, Workload
from swm_jax.method.candidates import NewsPolicy, choose_candidates
from swm_jax.method.types import Attribution, Transition
from swm_jax.models.qwen.prompts import TEMPLATES, Kind, PromptFormat
from swm_jax.models.qwen.tokens import PromptEncoder
from swm_jax.support.errors import SwmError
from swm_jax.training.config import TrainConfig
from swm_jax.training.objectives import make_objective


def shuffled(transitions: list[Transition], items: int | None, seed: int) -> Iterator[Transition]:
    """Yields the transitions that have news, in random order.

    If `items` is given, each transition gets exactly that many items, with invented scores. Those
    that it lacks are borrowed from other transitions.
    """
    rng = np.random.default_rng(seed)
    news = list({item.article: item for t in transitions for item in t.news}.values())
    if items and items > len(news):
        raise SwmError(f"The records have only {len(news)} different items.", field="--items")
    for i in rng.permutation(len(transitions)):
        transition = transitions[i]
        own = [
            transition.news[k] for k in choose_candidates(transition.query, NewsPolicy()).indices
        ]
        if not own:
            continue
        if items:
            seen = {item.article for item in own}
            others = (news[k] for k in rng.permutation(len(news)) if news[k].article not in seen)
            redated = (
                item.model_copy(update={"published_at": like.published_at})
                for item, like in zip(others, cycle(own))
            )
            chosen = (*own, *islice(redated, items))[:items]
            scores = [Attribution(news_idx=k, score=rng.uniform(0.1, 0.9)) for k in range(items)]
            transition = transition.model_copy(update={"news": chosen, "attributions": scores})
        yield transition


def make_rounds(
    task: Workload,
    config: TrainConfig,
    tokenizer: Tokenizer,
    transitions: Iterator[Transition],
    sizes: list[int],
) -> list[Round]:
    """Makes one round of each size. A short file is reused, but never within one round."""
    make = _forecast_cases if task == "forecast" else _training_cases
    cases = list(islice(make(config, tokenizer, transitions), sum(sizes)))
    if not cases:
        needs = "news" if task == "forecast" else "scored news and a target"
        raise SwmError(f"No transition has {needs}, which {task} needs. Give other records.")
    stream = cycle(cases)
    rounds = [list(islice(stream, min(size, len(cases)))) for size in sizes]
    return [[list(by_model) for by_model in zip(*round, strict=True)] for round in rounds]


def _forecast_cases(
    config: TrainConfig, tokenizer: Tokenizer, transitions: Iterator[Transition]
) -> Iterator[list[Tokenised]]:
    kinds: list[Kind] = ["attributor", "world_model"]
    encoders = [PromptEncoder(tokenizer, PromptFormat(template=TEMPLATES[k]), k) for k in kinds]
    for transition in transitions:
        query = transition.query.only(choose_candidates(transition.query, NewsPolicy()).indices)
        yield [Tokenised(encoder.encode(query), np.zeros(0), 0.0) for encoder in encoders]


def _training_cases(
    config: TrainConfig, tokenizer: Tokenizer, transitions: Iterator[Transition]
) -> Iterator[list[Tokenised]]:
    objective = make_objective(config)
    encoder = PromptEncoder(tokenizer, config.prompt, config.kind)
    for transition in transitions:
        if transition.scores is None or transition.delta is None:
            continue
        if (lesson := objective.lesson(transition)).indices:
            prompts = encoder.encode(transition.query.only(lesson.indices))
            yield [Tokenised(prompts, lesson.posterior, transition.delta)]
