"""Groups prompts into packed batches for training and inference, and serves them with grain.

Axes: N transitions, K outcomes (the news items, then the null outcome, then any padding).
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import grain
import numpy as np

from swm_jax.method.types import Query
from swm_jax.models.qwen.packing import Layout, Packed, Rows, Work, assign_batches, fill
from swm_jax.models.qwen.tokens import Prompt

# Labels are padded to at least this many outcomes, so that one compiled step suits most data.
MIN_OUTCOMES = 32


@dataclass(frozen=True, eq=False)
class Example:
    """One transition, ready to train on. Its K outcomes are its items, then the null outcome."""

    prompts: list[Prompt]  # Each outcome has a prompt, except the world model's null outcome.
    posterior: np.ndarray  # [K]
    delta: float  # The change in price.
    attributed: bool = True  # Whether any item has a score above 0.
    price: float = 0.5  # The last price.
    published: Sequence[float] = ()  # Each item's time, which only a baseline uses.
    weights: Sequence[float] = ()  # Each item's share of the whole posterior, for validation.
    event: str = ""  # Validation's intervals are over events.
    query: Query | None = None  # The reader's heads take more from it than the prompts show.


class Labels(NamedTuple):
    """What the loss compares the outputs with. Unused entries are 0, or 0.5 for a price."""

    posterior: Any  # [N, K]
    prompted: Any  # Whether the outcome has a prompt. [N, K]
    delta: Any  # [N]
    price: Any  # The last price. [N]


class Part(NamedTuple):
    """The rows that the devices compute in one call, and where each outcome lies in them."""

    rows: Rows
    slots: Any  # Each outcome's place among the flattened readouts. [N, K]
    present: Any  # Whether the outcome's prompt is in these rows. [N, K]


class MicroBatch(NamedTuple):
    """Some whole transitions. They fill one part, unless a single transition needs several."""

    parts: list[Part]
    labels: Labels
    work: Work


def work_of(batches: Iterable[MicroBatch]) -> Work:
    return sum((batch.work for batch in batches), Work())


def stack_labels(examples: Sequence[Example], shape: tuple[int, int]) -> Labels:
    delta, price = (np.full(shape[0], unused, np.float32) for unused in (0, 0.5))
    labels = Labels(np.zeros(shape, np.float32), np.zeros(shape, bool), delta, price)
    for n, example in enumerate(examples):
        labels.posterior[n, : len(example.posterior)] = example.posterior
        labels.prompted[n, : len(example.prompts)] = True
        delta[n], price[n] = example.delta, example.price
    return labels


def prompts_of(examples: Sequence[Example]) -> list[Prompt]:
    return [prompt for example in examples for prompt in example.prompts]


def outcomes(examples: Sequence[Example]) -> int:
    """Returns the largest number of outcomes that any of the examples has."""
    return max(len(example.posterior) for example in examples)


def micro_batches(examples: Sequence[Example], layout: Layout, width: int) -> list[MicroBatch]:
    """Splits a step's transitions into micro-batches, putting each in the first that has room.

    A transition's prompts stay together, because its loss needs all of their outputs. `width` is K.
    """
    groups: list[list[Example]] = []
    for example in sorted(examples, key=lambda e: -sum(map(len, e.prompts))):
        group = next((g for g in groups if layout.holds(prompts_of([*g, example]))), None)
        if group is None:
            groups.append([example])
        else:
            group.append(example)

    return [_micro_batch(group, layout, (len(examples), width)) for group in groups]


def _micro_batch(examples: list[Example], layout: Layout, shape: tuple[int, int]) -> MicroBatch:
    labels, prompts = stack_labels(examples, shape), prompts_of(examples)
    places = np.flatnonzero(labels.prompted)
    parts, work = [], Work()
    for batch in assign_batches(prompts, layout):
        packed = fill(prompts, batch, layout.rows)
        part = Part(packed.rows, np.zeros(shape, np.int32), np.zeros(shape, bool))
        part.slots.flat[places[packed.indices]] = packed.slots
        part.present.flat[places[packed.indices]] = True
        parts.append(part)
        work += packed.work
    return MicroBatch(parts, labels, work)


@dataclass(frozen=True)
class Pool:
    """Examples that are drawn in shuffled order, `per_epoch` of them in each epoch."""

    examples: Sequence[Example]
    per_epoch: int


def step_examples(pools: Sequence[Pool], batch_size: int, seed: int) -> grain.MapDataset:
    """Returns a dataset whose element i holds the examples of step i.

    They depend only on the seed and on i, so a run that is resumed sees the same batches.
    """
    streams = [
        grain.MapDataset.source(pool.examples).shuffle(seed + i).repeat()
        for i, pool in enumerate(pools)
    ]
    mixed = grain.MapDataset.mix(streams, [pool.per_epoch for pool in pools])
    return mixed.batch(batch_size, batch_fn=list)


def label_width(pools: Sequence[Pool]) -> int:
    """Returns K, which is the same for every step of a run."""
    return max(MIN_OUTCOMES, *(outcomes(pool.examples) for pool in pools))


def training_batches(
    pools: Sequence[Pool], layout: Layout, batch_size: int, seed: int, steps: range
) -> Iterator[list[MicroBatch]]:
    """Yields the micro-batches of each of `steps`, packing ahead in a background thread."""
    width = label_width(pools)
    examples = step_examples(pools, batch_size, seed)[steps.start : steps.stop]
    return _prefetched(examples.map(lambda step: micro_batches(step, layout, width)))


def inference_batches(prompts: Sequence[Prompt], layout: Layout) -> Iterator[Packed]:
    batches = grain.MapDataset.source(assign_batches(prompts, layout))
    return _prefetched(batches.map(lambda batch: fill(prompts, batch, layout.rows)))


def _prefetched(dataset: grain.MapDataset) -> Iterator[Any]:
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)
    with closing(iter(dataset.to_iter_dataset(options))) as batches:
        yield from batches
