"""The `zero-shot` model: the reader's verdicts give effects, and with the screen, weights."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from swm_jax.method.candidates import worth_reading
from swm_jax.method.protocols import About, Remarks
from swm_jax.method.types import Query
from swm_jax.models.backbones import RELEASE_DATES
from swm_jax.models.qwen.folder import open_language_model
from swm_jax.models.zero_shot import screen
from swm_jax.models.zero_shot.classifier import Classifier, classifier_for, classifier_id
from swm_jax.models.zero_shot.constants import BACKBONE, Constants
from swm_jax.models.zero_shot.reader import Reader, check_question
from swm_jax.models.zero_shot.verdicts import as_the_cause, given_price, typed_weights
from swm_jax.support.cache import AnswerCache, cache_key
from swm_jax.support.errors import Location
from swm_jax.support.hub import download_size

log = logging.getLogger(__name__)

MAX_ITEMS = 3  # Only this many of a day's real items are read, because reading is slow.
MIN_ODDS = 1 / 30  # Nor is one read whose odds against no news are below this.

_TYPED = (
    "zero-shot takes a typed headline as true and new, and reads neither the rules nor the date. "
    "It can misread an indirect cause, a number or a negated question, so check its direction."
)
_REAL = (
    "zero-shot gives real news small effects, since much of it is old or already priced. It reads "
    "only the question and the headline, so trust its range more than its price."
)


class ZeroShot:
    def __init__(self, reader: Reader, constants: Constants) -> None:
        self.reader, self.constants = reader, constants

    @classmethod
    def load(cls, backbone: Location | None, cache: AnswerCache) -> Self:
        reader = Reader(open_language_model(backbone or BACKBONE), cache)
        _announce_download(reader)
        return cls(reader, Constants.shipped())

    @cached_property
    def about(self) -> About:
        constants, backbone = self.constants, str(self.reader.folder.source)
        name, notes = "zero-shot", []
        if backbone != BACKBONE:
            name += f":{backbone}"
            notes.append(
                "This backbone has a head of its own, which nobody has scored. Its sizes and "
                f"weights were fitted for {BACKBONE}."
            )
        identity = cache_key(classifier_id(self.reader), screen.MODEL, constants.model_dump_json())
        return About(
            name,
            identity.hex()[:16],
            RELEASE_DATES.get(backbone),
            constants.last_day,
            longest_step=1,
            data_sha256={"data.train": constants.data_sha256},
            max_items=MAX_ITEMS,
            min_odds=MIN_ODDS,
            two_sizes=True,
            notes=tuple(notes),
        )

    def verdicts(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Returns the chance of each `Verdict`, from No to Yes. [items, 5] for each query."""
        pairs = [(query.state.question, item) for query in queries for item in query.news]
        counts, chances = [len(query.news) for query in queries], np.zeros((0, 5))
        if pairs:  # All queries are read in one call, so that they share batches.
            chances = self._classifier.chances(self.reader.read(pairs).astype(float))
        prices = np.repeat([query.state.last.p for query in queries], counts)
        return np.split(given_price(chances, prices), np.cumsum(counts, dtype=int))[:-1]

    def branches(self, queries: Sequence[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns each verdict's chance if the item is the cause, and its move. [items, 5] twice"""
        moves = (
            self.constants.sizes(x).moves(np.full(len(x.news), x.state.last.p)) for x in queries
        )
        return list(zip(map(as_the_cause, self.verdicts(queries)), moves, strict=True))

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        return [(chances * moves).sum(axis=1) for chances, moves in self.branches(queries)]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Reads all supposed news. Real news is screened, and read only if it may matter."""
        screened = [None if query.supposed else self._screened(query) for query in queries]
        asked = [
            query if logits is None else query.only(for_a_second_look(logits))
            for query, logits in zip(queries, screened, strict=True)
        ]
        return [
            typed_weights(chances) if logits is None else self._real_weights(logits, chances)
            for logits, chances in zip(screened, self.verdicts(asked), strict=True)
        ]

    def remarks(self, query: Query) -> Remarks:
        return Remarks([_TYPED if query.supposed else _REAL])

    def check(self, query: Query) -> None:
        check_question(query.state.question)

    def warm_up(self) -> None:
        self._embed("")
        _ = self._classifier
        self.reader.warm_up()

    def _screened(self, query: Query) -> np.ndarray:
        coefficients = [self.constants.screen[name] for name in screen.FEATURES]
        return screen.features(query, self._embed) @ coefficients

    def _real_weights(self, logits: np.ndarray, chances: np.ndarray) -> np.ndarray:
        coefficients = [self.constants.second_look[name] for name in screen.SECOND_LOOK]
        read = for_a_second_look(logits)
        logits[read] = screen.second_look(logits[read], chances) @ coefficients
        return softmax(np.append(logits, 0))

    @cached_property
    def _classifier(self) -> Classifier:
        return classifier_for(self.reader)

    @cached_property
    def _embed(self) -> screen.Embed:
        return screen.load_embeddings()


def for_a_second_look(logits: np.ndarray) -> list[int]:
    """Returns the indices of the items that are worth reading, given their screened log-odds.

    A single item is always read. It may bear on the question even though the screen finds nothing
    in common between them.
    """
    weights = softmax(np.append(logits, 0))
    return [0] if len(logits) == 1 else worth_reading(weights, MAX_ITEMS, MIN_ODDS)


def _announce_download(reader: Reader) -> None:
    backbone, files = reader.folder.source, reader.folder.first_files(reader.depth)
    if (size := download_size(backbone, files)) != 0:
        amount = "an unknown amount" if size is None else f"{size / 1e9:.2f} GB"
        # A program that has not set up logging shows only warnings, but its user should still be
        # told about a large download.
        level = logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING
        log.log(level, "zero-shot downloads %s from Hugging Face, once: %s.", amount, backbone)
