"""Lays prompts out in passes through the layers, in which what they share is computed once.

Rounding to int8 magnifies the least change in the order of a sum into a visible difference. So a
token's arithmetic must not depend on its neighbours: attention takes one block at a time, and each
key lies at its own position, whichever prompts were read before.

Axes: B blocks, L tokens in a block.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from swm_jax.models.qwen.packing import shared_tokens
from swm_jax.models.qwen.tokens import Prompt
from swm_jax.support.chunks import chunks

BLOCK = 8
SIZES = (6, 12, 24)  # A pass has one of these numbers of blocks, since each has to be compiled.
USUAL_ROOM = 96  # Nearly every question and headline fit in this many tokens.


class Pass(NamedTuple):
    """Each block continues a prompt that the blocks before it have read up to that position."""

    tokens: np.ndarray  # [B, L]
    position: np.ndarray  # [B, L], and -1 for padding.
    ending: np.ndarray  # The number of the prompt that a token ends, or -1. [B, L]


def places(prompt: Prompt, known: Prompt) -> int:
    """Returns how many keys to make room for. Each value has to be compiled, so there are few."""
    room = USUAL_ROOM
    while len(known) + room < len(prompt) + BLOCK:
        room *= 4
    return len(known) + room


def passes(prompts: Sequence[Prompt], known: Prompt, size: int) -> Iterator[Pass]:
    """Covers the prompts that take `size` places. The tokens of `known` have been read already."""
    for some in chunks(_blocks(prompts, known, size), SIZES[-1]):
        count = next(count for count in SIZES if count >= len(some))
        tokens, position, ending = np.full((3, count, BLOCK), -1, np.int32)
        for b, (i, start) in enumerate(some):
            own = np.arange(start, min(start + BLOCK, len(prompts[i])))
            tokens[b, : len(own)], position[b, : len(own)] = prompts[i][own], own
            ending[b, position[b] == len(prompts[i]) - 1] = i
        yield Pass(tokens.clip(0), position, ending)


def _blocks(prompts: Sequence[Prompt], known: Prompt, size: int) -> Iterator[tuple[int, int]]:
    """Yields each block's prompt and start. Sorted, a prompt shares most with the one before."""
    before = known
    for i in sorted(range(len(prompts)), key=lambda i: prompts[i].tobytes()):
        if places(prompt := prompts[i], known) == size:
            for start in range(shared_tokens(before, prompt[:-1]), len(prompt), BLOCK):
                yield i, start
            before = prompt
