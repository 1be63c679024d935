"""Prompts laid out as a trie, so that a shared prefix is computed once.

A row lists its trie depth first. Each token carries its `position`, which is its depth, and its
`end`, the index after its subtree. Token i sees token j when j <= i < end[j], so it sees just the
tokens that come before it in its own prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from swm_jax.inputs.tokens import Prompt


class Rows(NamedTuple):
    """Three int32 arrays, on the host or on the devices. [R rows, T tokens]"""

    tokens: Any
    position: Any
    end: Any


class Packed(NamedTuple):
    rows: Rows
    readout: np.ndarray  # Each prompt's last token, as an index into the flattened rows. [prompts]
    real_tokens: int  # Tokens that are not padding.


@dataclass(frozen=True)
class Layout:
    """The shapes that a batch may take. Each is compiled once, so there are few."""

    rows: int  # A multiple of the device count.
    lengths: tuple[int, ...]  # Ascending. The last holds the longest prompt.
    share: bool = True  # False puts one prompt in each row, which is the oracle for the rest.

    def holds(self, prompts: Sequence[Prompt]) -> bool:
        return len(assign_rows(prompts, self.lengths[-1], self.share)) <= self.rows


def pack(prompts: Sequence[Prompt], layout: Layout) -> Packed:
    """Packs prompts that the layout holds into the shortest rows that will do."""
    longest = max(map(len, prompts))
    for length in [n for n in layout.lengths if n >= longest]:
        members = assign_rows(prompts, length, layout.share)
        if len(members) <= layout.rows:
            break
    count = layout.rows
    assert len(members) <= count, "Split the prompts between batches first."

    # Padding sees only itself.
    tokens, position = np.zeros((2, count, length), np.int32)
    rows = Rows(tokens, position, np.tile(np.arange(1, length + 1, dtype=np.int32), (count, 1)))
    readout = np.zeros(len(prompts), np.int32)
    real_tokens = 0
    for r, indices in enumerate(members):
        last_tokens = _fill_row(Rows(*(array[r] for array in rows)), [prompts[i] for i in indices])
        readout[indices] = r * length + np.array(last_tokens)
        real_tokens += max(last_tokens) + 1
    return Packed(rows, readout, real_tokens)


def assign_rows(prompts: Sequence[Prompt], length: int, share: bool = True) -> list[list[int]]:
    """The prompts of each row, in depth-first order. A tree that overflows goes on in a new row."""
    rows: list[list[int]] = []
    used = 0
    for i in sorted(range(len(prompts)), key=lambda i: prompts[i].tobytes()):
        if rows and share:
            used += len(prompts[i]) - _shared(prompts[rows[-1][-1]], prompts[i])
            if used <= length:
                rows[-1].append(i)
                continue
        rows.append([i])
        used = len(prompts[i])
    return rows


def _fill_row(row: Rows, prompts: list[Prompt]) -> list[int]:
    """Writes sorted prompts into one row, and returns the index of each one's last token."""
    path = np.zeros(0, np.int32)  # Where the previous prompt's tokens lie.
    used = 0
    last_tokens = []
    for prompt in prompts:
        shared = _shared(row.tokens[path], prompt)
        new = np.arange(used, used + len(prompt) - shared)
        used += len(new)
        path = np.concatenate([path[:shared], new])
        row.tokens[new] = prompt[shared:]
        row.position[new] = np.arange(shared, len(prompt))
        row.end[path] = used
        last_tokens.append(int(path[-1]))
    return last_tokens


def _shared(a: Prompt, b: Prompt) -> int:
    n = min(len(a), len(b))
    differences = np.flatnonzero(a[:n] != b[:n])
    return int(differences[0]) if differences.size else n
