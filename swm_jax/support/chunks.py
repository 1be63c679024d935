"""Cuts a stream into lists, so that work on it needs little memory."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

# A model gets this many queries at once. More would share more prefixes, but need more memory.
CHUNK = 512

T = TypeVar("T")


def chunks(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size or CHUNK)):
        yield chunk
