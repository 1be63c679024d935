"""Finds the candidate news for a question, by BM25 within one window of time.

SQLite's full-text index (FTS5) supplies the word stems and the items that contain each one. We do
not use its ranking, because that counts words over the whole table, so news from later days would
change which earlier items are chosen.
"""

import math
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from swm_jax.corpus.store import TOKENIZER, Corpus, Window
from swm_jax.corpus.words import keywords, pairs, spaced, wording
from swm_jax.method.types import NewsItem

K1, B = 1.2, 0.75  # These are the usual values of BM25's two parameters.

_SCRATCH = (
    "CREATE VIRTUAL TABLE IF NOT EXISTS temp.news_stems USING fts5vocab(main, news_text, instance)",
    f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.question USING fts5(text, tokenize='{TOKENIZER}')",
    "CREATE VIRTUAL TABLE IF NOT EXISTS temp.question_stems USING fts5vocab(temp, question, row)",
)


class _Story(NamedTuple):
    place: int  # The item's position when all of the news is sorted by time.
    item: NewsItem
    wording: tuple[str, ...]


class NewsIndex:
    """Searches the news that the corpus held when this index was created."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self.merged = 0  # Counts the repeated stories that all searches so far have left out.
        for statement in _SCRATCH:
            corpus.db.execute(statement)
        rows = corpus.db.execute("SELECT id, known_at, length FROM news ORDER BY known_at, key")
        table = np.fromiter(rows, np.dtype((np.int64, 3)))
        self._ids, self._times, self._lengths = table.T.copy()
        self._summed_lengths = np.concatenate([[0], self._lengths.cumsum()])
        self._places = np.full(self._ids.max(initial=0) + 1, -1)
        self._places[self._ids] = np.arange(len(self._ids))
        self._stems = lru_cache(16)(self._read_stems)
        self._postings = lru_cache(2**15)(self._read_postings)
        self._story = lru_cache(2**13)(self._read_story)

    def candidates(self, question: str, window: Window, limit: int) -> list[NewsItem]:
        """Returns the best matches in time order. Of a repeated story, the earliest is kept."""
        kept: dict[tuple[str, ...], _Story] = {}
        for place in self._ranked(question, window):
            story = self._story(int(place))
            if story.wording in kept:
                self.merged += 1
            elif len(kept) == limit:
                break
            kept[story.wording] = min(kept.get(story.wording, story), story)
        return [story.item for story in sorted(kept.values())]

    def latest(self, now: float) -> int | None:
        """Returns the time of the newest item up to `now`."""
        count = self._times.searchsorted(now, "right")
        return int(self._times[count - 1]) if count else None

    def has_news(self, window: Window) -> bool:
        first, end = self._times.searchsorted(window)
        return bool(first < end)

    def _ranked(self, question: str, window: Window) -> np.ndarray:
        """Returns the places of the window's items that share a stem with the question.

        The best match comes first, and ties go to the newer item.
        """
        first, end = span = self._times.searchsorted(window)
        count = end - first
        total = self._summed_lengths[end] - self._summed_lengths[first]
        if total <= 0:
            return np.zeros(0, int)
        scores = np.zeros(count)
        for stem in self._stems(question):
            places, repeats = self._postings(stem)
            inside = slice(*places.searchsorted(span))
            places, repeats = places[inside], repeats[inside]
            rarity = math.log(1 + (count - len(places) + 0.5) / (len(places) + 0.5))
            damping = K1 * (1 - B + B * self._lengths[places] * count / total)
            scores[places - first] += rarity * repeats / (repeats + damping)
        matches = scores.nonzero()[0]
        return first + matches[scores[matches].argsort(kind="stable")[::-1]]

    def _read_stems(self, question: str) -> list[str]:
        db = self._corpus.db
        db.execute("DELETE FROM question")
        db.execute("INSERT INTO question VALUES (?)", (" ".join(keywords(spaced(question))),))
        stems = db.execute("SELECT term FROM question_stems ORDER BY term")
        return [stem for (stem,) in stems] + sorted(set(pairs(question)))

    @cached_property
    def _by_pair(self) -> dict[str, list[int]]:
        """Indexes text that is written without spaces, where FTS5 takes a sentence for one word."""
        ids = defaultdict(list)
        query = "SELECT id, title, description FROM news WHERE id < ?"
        for identity, *texts in self._corpus.db.execute(query, (len(self._places),)):
            for pair in pairs(" ".join(filter(None, texts))):
                ids[pair].append(identity)
        return ids

    def _read_postings(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places of the items that contain this stem, and its count in each."""
        if pairs(stem):
            ids = np.array(self._by_pair.get(stem, ()), np.int64)
        else:
            query = "SELECT doc FROM news_stems WHERE term = ? AND doc < ?"
            rows = self._corpus.db.execute(query, (stem, len(self._places)))
            ids = np.fromiter((identity for (identity,) in rows), np.int64)
        return np.unique(self._places[ids], return_counts=True)

    def _read_story(self, place: int) -> _Story:
        item = self._corpus.news_item(int(self._ids[place]))
        return _Story(place, item, wording(item.article))
