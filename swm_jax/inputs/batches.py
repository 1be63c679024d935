"""Packed batches, served by grain: a step's worth for training, a stream for inference."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import grain
import numpy as np

from swm_jax.inputs.packing import Layout, Packed, Rows, assign_rows, pack
from swm_jax.inputs.tokens import Prompt


@dataclass(frozen=True)
class Example:
    """One transition, ready to train on. Its K outcomes are its items, then the null outcome."""

    prompts: list[Prompt]  # One for each outcome. The world model has none for null.
    posterior: np.ndarray  # [K]
    delta: float
    attributed: bool = True


class Labels(NamedTuple):
    """For N transitions with up to K outcomes each. Unused entries are 0."""

    posterior: Any  # [N, K]
    prompted: Any  # Whether the outcome has a prompt. [N, K]
    delta: Any  # [N]


class MicroBatch(NamedTuple):
    rows: Rows
    readout: np.ndarray  # Where each outcome's prompt ends in the flattened rows. [N, K]
    labels: Labels
    real_tokens: int


def stack_labels(examples: Sequence[Example], shape: tuple[int, int]) -> Labels:
    labels = Labels(
        np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape[0], np.float32)
    )
    for n, example in enumerate(examples):
        labels.posterior[n, : len(example.posterior)] = example.posterior
        labels.prompted[n, : len(example.prompts)] = True
        labels.delta[n] = example.delta
    return labels


def prompts_of(examples: Sequence[Example]) -> list[Prompt]:
    return [prompt for example in examples for prompt in example.prompts]


def outcomes(examples: Sequence[Example]) -> int:
    return max(len(example.posterior) for example in examples)


def micro_batches(examples: Sequence[Example], layout: Layout, width: int) -> list[MicroBatch]:
    """Splits a step's transitions, first fit, never parting one's prompts: they share a loss."""
    groups: list[list[Example]] = []
    for example in sorted(examples, key=lambda e: -sum(map(len, e.prompts))):
        group = next((g for g in groups if layout.holds(prompts_of([*g, example]))), None)
        if group is None:
            groups.append([example])
        else:
            group.append(example)

    batches = []
    for group in groups:
        packed = pack(prompts_of(group), layout)
        labels = stack_labels(group, (len(examples), width))
        readout = np.zeros(labels.prompted.shape, np.int32)
        readout[labels.prompted] = packed.readout
        batches.append(MicroBatch(packed.rows, readout, labels, packed.real_tokens))
    return batches


@dataclass(frozen=True)
class Pool:
    """Examples that are drawn in shuffled order, `per_epoch` of them in each epoch."""

    examples: Sequence[Example]
    per_epoch: int


def step_examples(pools: Sequence[Pool], batch_size: int, seed: int) -> grain.MapDataset:
    """Element i is step i's examples. It depends on the seed and on i, and on nothing else."""
    streams = [
        grain.MapDataset.source(pool.examples).shuffle(seed + i).repeat()
        for i, pool in enumerate(pools)
    ]
    mixed = grain.MapDataset.mix(streams, [pool.per_epoch for pool in pools])
    return mixed.batch(batch_size, batch_fn=list)


def training_batches(
    pools: Sequence[Pool], layout: Layout, batch_size: int, seed: int, steps: range
) -> Iterator[list[MicroBatch]]:
    width = max(outcomes(pool.examples) for pool in pools)
    examples = step_examples(pools, batch_size, seed)[steps.start : steps.stop]
    return _prefetched(examples.map(lambda step: micro_batches(step, layout, width)))


def inference_batches(
    prompts: Sequence[Prompt], layout: Layout
) -> Iterator[tuple[list[int], Packed]]:
    """Each batch, with the indices of the prompts in it. Every prompt is in just one."""

    def to_batch(rows: list[list[int]]) -> tuple[list[int], Packed]:
        indices = [i for row in rows for i in row]
        return indices, pack([prompts[i] for i in indices], layout)

    rows = grain.MapDataset.source(assign_rows(prompts, layout.lengths[-1], layout.share))
    return _prefetched(rows.batch(layout.rows, batch_fn=list).map(to_batch))


def _prefetched(dataset: grain.MapDataset) -> Iterator[Any]:
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)
    with closing(iter(dataset.to_iter_dataset(options))) as batches:
        yield from batches
