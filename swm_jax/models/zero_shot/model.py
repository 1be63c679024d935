"""The `zero-shot` model: the reader gives effects, and the screen and the reader give weights."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from swm_jax.method.forecast import moved
from swm_jax.method.mixture import softmax, worth_reading
from swm_jax.method.protocols import About
from swm_jax.method.types import Query
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.qwen.folder import WEIGHT_FILES
from swm_jax.models.zero_shot import screen
from swm_jax.models.zero_shot.constants import Constants
from swm_jax.models.zero_shot.reader import PREAMBLE, Reader, Reading, check_question
from swm_jax.support.cache import AnswerCache
from swm_jax.support.errors import Location
from swm_jax.support.hub import download_size

log = logging.getLogger(__name__)

MAX_ITEMS = 3  # Only this many of a day's items are read, because each takes seconds.

_ROUGH = (
    "zero-shot reads only the question and the headline, and not the rules. It knows direction "
    "better than size, so trust its words and its range more than its prices."
)


class ZeroShot:
    def __init__(self, reader: Reader, constants: Constants) -> None:
        self.reader, self.constants = reader, constants

    @classmethod
    def load(cls, backbone: Location | None, cache: AnswerCache) -> Self:
        constants = Constants.shipped()
        backbone = backbone or constants.backbone
        _announce_download(backbone)
        return cls(Reader(backbone, cache), constants)

    @cached_property
    def about(self) -> About:
        constants, folder = self.constants, self.reader.folder
        backbone = str(folder.source)
        name, notes = "zero-shot", [_ROUGH]
        if backbone != constants.backbone:
            name += f":{backbone}"
            notes.append(
                f"Its sizes, ranges and weights were fitted for {constants.backbone}, and are "
                "untested with this backbone."
            )
        identity = folder.identity(PREAMBLE, screen.MODEL, constants.model_dump_json())
        return About(
            name,
            identity.hex()[:16],
            RELEASE_DATES.get(backbone),
            constants.last_day,
            longest_step=1,
            data_sha256={"data.train": constants.data_sha256},
            max_items=MAX_ITEMS,
            notes=tuple(notes),
        )

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        scale, size = self.constants.scale, self.constants.size
        return [
            moved(q.state.last.p, size.shift(scale.score(r), scale.finality(r))) - q.state.last.p
            for q, r in zip(queries, self.read(queries), strict=True)
        ]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Screens every item, then has the reader take a second look at those that may matter."""
        constants = self.constants
        coefficients = [constants.screen[name] for name in screen.FEATURES]
        logits = [screen.features(query, self._embed) @ coefficients for query in queries]
        chosen = list(map(for_a_second_look, logits))
        readings = self.read([q.only(read) for q, read in zip(queries, chosen, strict=True)])
        for each, read, reading in zip(logits, chosen, readings, strict=True):
            each[read] = constants.scale.second_look(each[read], reading) @ constants.second_look
        return [softmax(np.append(each, 0)) for each in logits]

    def ranges(self, query: Query) -> list[tuple[float, float]]:
        scale, (reading,) = self.constants.scale, self.read([query])
        shifts = self.constants.size.ends(scale.score(reading), scale.finality(reading))
        return [(low, high) for low, high in moved(query.state.last.p, shifts).tolist()]

    def read(self, queries: Sequence[Query]) -> list[Reading]:
        """Reads all queries in one call, so that their prompts share the worked examples."""
        pairs = [(query.state.question, item) for query in queries for item in query.news]
        ends = np.cumsum([len(query.news) for query in queries])
        return [Reading(*x) for x in np.split(np.array(self.reader.read(pairs)), ends[:-1], axis=1)]

    def check(self, query: Query) -> None:
        check_question(query.state.question)

    def warm_up(self) -> None:
        self._embed("")
        self.reader.warm_up()

    @cached_property
    def _embed(self) -> screen.Embed:
        return screen.load_embeddings()


def for_a_second_look(logits: np.ndarray) -> list[int]:
    """Returns the indices of the items that are worth reading, given their screened log-odds.

    A single item, as in a what-if, is always read. It may bear on the question even though the
    screen finds nothing in common between them.
    """
    return [0] if len(logits) == 1 else worth_reading(softmax(np.append(logits, 0)), MAX_ITEMS)


def _announce_download(backbone: Location) -> None:
    sizes = download_size(backbone, WEIGHT_FILES), download_size(screen.MODEL, screen.FILES)
    if sizes != (0, 0):
        size = "an unknown amount" if None in sizes else f"{sum(filter(None, sizes)) / 1e9:.2f} GB"
        # A program that has not set up logging shows only warnings, but its user should still be
        # told about a large download.
        level = logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING
        log.log(
            level,
            "zero-shot downloads %s from Hugging Face, once: %s and %s.",
            *(size, backbone, screen.MODEL),
        )
