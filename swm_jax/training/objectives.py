"""The two objectives: how each turns labelled transitions into examples, and which loss it uses.

The losses themselves are in method/losses.py. All examples are tokenised before training starts.

Axes: N transitions, K outcomes (the news items, then the null outcome), O outputs of the head.
"""

import inspect
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer

from swm_jax.method.candidates import (
    NewsPolicy,
    candidate_scores,
    choose_candidates,
    report_dropped,
)
from swm_jax.method.losses import attributor_loss, world_model_loss
from swm_jax.method.posterior import credible_posterior, posterior
from swm_jax.method.types import Transition
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.qwen.batches import Example, Labels, Pool, stack_labels
from swm_jax.models.qwen.folder import CODE_FILES
from swm_jax.models.qwen.network import count_outputs
from swm_jax.models.qwen.own_head import TRIAL_SIZE, named_head
from swm_jax.models.qwen.tokens import PromptEncoder
from swm_jax.support.errors import SwmError, located
from swm_jax.support.files import as_path
from swm_jax.support.progress import progress
from swm_jax.support.user_code import running
from swm_jax.training.config import TrainConfig
from swm_jax.training.splits import Entry, Splits

log = logging.getLogger(__name__)

EXTRAS = frozenset({"price", "outputs"})


class Lesson(NamedTuple):
    """What an objective takes from one labelled transition."""

    indices: list[int]  # The indices of the news items that get a prompt.
    posterior: np.ndarray  # [K]
    attributed: bool  # Whether any candidate has a score above 0.
    dropped: Counter[str]  # How many items were left out, for each reason.
    weights: Sequence[float] = ()  # These items' share of π, before the loss's settings cut it.


@dataclass(frozen=True, kw_only=True)
class _Loss:
    function: Callable[..., jax.Array]
    extras: frozenset[str] = frozenset()  # A user's function may also take any of EXTRAS, by name.

    def _losses(self, arguments: tuple, outputs: jax.Array, labels: Labels) -> jax.Array:
        outputs = jnp.where(labels.prompted[..., None], outputs, 0)
        extras = {"price": labels.price, "outputs": outputs}
        losses = self.function(*arguments, **{name: extras[name] for name in self.extras})
        if (shape := jnp.shape(losses)) != labels.delta.shape:
            raise ValueError(f"{len(labels.delta)} transitions gave losses of shape {shape}")
        # A micro-batch has empty places for the step's other transitions, which must add nothing.
        return jnp.where(labels.prompted.any(axis=-1), losses, 0)


@dataclass(frozen=True)
class WorldModelObjective(_Loss):
    policy: NewsPolicy
    top_k: int
    include_null: bool

    needs = "news before the cutoff with a score above 0"

    def lesson(self, transition: Transition) -> Lesson:
        indices, scores, dropped = _scored_candidates(transition, self.policy)
        weights = credible_posterior(scores, self.top_k, self.include_null)
        kept = np.flatnonzero(weights[:-1])
        whole = posterior(scores)[kept].tolist()
        return Lesson([indices[i] for i in kept], weights[[*kept, -1]], any(scores), dropped, whole)

    def loss(self, outputs: jax.Array, labels: Labels) -> jax.Array:
        """Returns each transition's loss. Null's effect is fixed at 0. [N, K, O] -> [N]"""
        effects = jnp.where(labels.prompted, outputs[..., 0], 0)
        return self._losses((effects, labels.posterior, labels.delta), outputs, labels)


@dataclass(frozen=True)
class AttributorObjective(_Loss):
    policy: NewsPolicy
    temperature: float

    needs = "news before the cutoff"

    def lesson(self, transition: Transition) -> Lesson:
        indices, scores, dropped = _scored_candidates(transition, self.policy)
        return Lesson(indices, posterior(scores), any(scores), dropped)

    def loss(self, outputs: jax.Array, labels: Labels) -> jax.Array:
        """Returns each transition's loss. Padding is given a weight of 0. [N, K, O] -> [N]"""
        logits = jnp.where(labels.prompted, outputs[..., 0] / self.temperature, -1e30)
        return self._losses((logits, labels.posterior), outputs, labels)


Objective = WorldModelObjective | AttributorObjective


def make_objective(config: TrainConfig, head_outputs: int | None = None) -> Objective:
    """If the head's number of outputs is given, this also checks that the loss suits it."""
    data, loss = config.data, config.loss
    objective: Objective
    if config.kind == "world_model":  # It limits its items by `top_k`, and not by `max_news`.
        policy = NewsPolicy(data.news_cutoff, 0)
        objective = WorldModelObjective(
            policy, loss.top_k, loss.include_null, function=world_model_loss
        )
    else:
        policy = NewsPolicy(data.news_cutoff, data.max_news, config.seed)
        objective = AttributorObjective(policy, loss.temperature, function=attributor_loss)
    if loss.file:
        objective = _with_own_loss(objective, config.own_files["loss"], head_outputs)
    if head_outputs and (head_outputs > 1) != ("outputs" in objective.extras):
        raise SwmError(
            "A head with several outputs needs a loss with an argument named outputs, and such a "
            f"loss needs such a head, as in examples/scaled_head.py. This head has {head_outputs}.",
            field="loss.file",
        )
    return objective


def check_own_files(config: TrainConfig) -> None:
    """Tries the user's head and loss, so that a fault in them is found before any download."""
    count: int | None = 1
    folder = as_path(config.backbone)
    if file := config.own_files.get("head"):
        count = count_outputs(named_head(file), TRIAL_SIZE)
    elif config.backbone not in RELEASE_DATES and (
        not folder.is_dir() or (folder / CODE_FILES["head"]).exists()
    ):
        count = None  # A finished model may bring a head of its own, which is checked as it loads.
    make_objective(config, count)


def _with_own_loss(objective: Objective, path: Path, head_outputs: int | None) -> Objective:
    """Replaces the loss with the user's function of the same name, after trying it on shapes."""
    name, usual = objective.function.__name__, inspect.signature(objective.function).parameters
    remedy = (
        f"The file must define {name}({', '.join(usual)}), which uses jax.numpy to return one "
        "loss for each transition. After those, it may take price and outputs."
    )
    with running(path, remedy, name) as own:
        later = list(inspect.signature(own[name]).parameters)[len(usual) :]
        objective = replace(objective, function=own[name], extras=EXTRAS.intersection(later))
        if "outputs" not in objective.extras or (head_outputs or 1) > 1:
            outputs = jnp.zeros((2, 3, head_outputs or 1))
            jax.eval_shape(objective.loss, outputs, stack_labels([], (2, 3)))
    return objective


def _scored_candidates(
    transition: Transition, policy: NewsPolicy
) -> tuple[list[int], list[float], Counter[str]]:
    candidates = choose_candidates(transition.query, policy)
    scores = candidate_scores(transition, candidates.indices)
    assert scores is not None, "Unlabelled transitions are left out when they are read."
    return candidates.indices, scores, candidates.dropped


@dataclass(frozen=True)
class Course:
    """The examples that a run trains and validates on, and its length. All hosts get the same."""

    pools: list[Pool]
    valid: list[Example]
    steps: int


def make_course(config: TrainConfig, splits: Splits, tokenizer: Tokenizer) -> Course:
    objective = make_objective(config)
    encoder = PromptEncoder(tokenizer, config.prompt, config.kind)
    examples = make_examples(splits.train, objective, encoder, "data.train")
    valid = make_examples(splits.valid, objective, encoder, "data.valid")
    pools = balance(examples, config.data.null_ratio)
    return Course(pools, valid, count_steps(config, pools))


def count_steps(config: TrainConfig, pools: Sequence[Pool]) -> int:
    per_epoch = sum(pool.per_epoch for pool in pools)
    return config.max_steps or math.ceil(config.epochs * per_epoch / config.batch_size)


def make_examples(
    entries: list[Entry], objective: Objective, encoder: PromptEncoder, field: str
) -> list[Example]:
    examples = []
    dropped: Counter[str] = Counter()
    with progress(f"Tokenising {field}", len(entries)) as advance:
        for transition, file, line in entries:
            lesson = objective.lesson(transition)
            dropped += lesson.dropped
            if lesson.indices and transition.delta is not None:
                query = transition.query.only(lesson.indices)
                with located(file, line):
                    prompts = encoder.encode(query)
                published = [item.published or 0 for item in query.news]
                facts = query.state.last.p, published, lesson.weights, transition.event_id, query
                examples.append(
                    Example(prompts, lesson.posterior, transition.delta, lesson.attributed, *facts)
                )
            advance()
    log.info(
        "%s: %d of %d transitions have %s.", field, len(examples), len(entries), objective.needs
    )
    report_dropped(dropped)
    encoder.report_shortened()
    if not any(example.attributed for example in examples):
        raise SwmError(
            "No transition has news before the cutoff with a score above 0. Check the scores "
            "and each item's published_at, or give more transitions.",
            field=field,
        )
    return examples


def balance(examples: list[Example], null_ratio: float) -> list[Pool]:
    """Makes the pools for an epoch.

    An epoch has every attributed example, and up to `null_ratio` null examples for each of them.
    """
    attributed = [example for example in examples if example.attributed]
    null = [example for example in examples if not example.attributed]
    pools = [
        Pool(attributed, len(attributed)),
        Pool(null, min(len(null), round(null_ratio * len(attributed)))),
    ]
    if null:
        log.info(
            "Each epoch has %d attributed transitions and %d null ones.",
            *(pool.per_epoch for pool in pools),
        )
    return [pool for pool in pools if pool.per_epoch]
