"""Turns prompts into tokens. If a prompt is too long, only its rules and its article are cut."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from swm_jax.method.types import NewsItem, Query
from swm_jax.models.qwen.prompts import Kind, PromptFormat, shown_item
from swm_jax.support.errors import SwmError
from swm_jax.support.text import plain
from swm_jax.support.times import iso_time

log = logging.getLogger(__name__)

Prompt = np.ndarray  # Token ids, int32. [tokens]

MIN_ROOM = 32  # At least this many tokens must be left for the rules and the article together.
MAX_CHARACTERS_PER_TOKEN = 32  # Longer text is cut before it is tokenised, to save time.


def load_tokenizer(folder: Path) -> Tokenizer:
    """Loads the folder's tokenizer without its control tokens, so that all text stays plain.

    We do not load it through transformers, for two reasons. Its `split_special_tokens` still lets a
    headline produce the added tokens that are not marked as special, such as Qwen3's `<think>`. And
    importing it would slow the start of every what-if. Tests check that both give the same ids.
    """
    path = folder / "tokenizer.json"
    try:
        stock = Tokenizer.from_file(str(path))
    except Exception as error:  # The tokenizers library raises a plain Exception.
        raise SwmError(
            f"This is not a valid tokenizer ({error}). Restore the file.", file=path
        ) from None
    tokenizer = Tokenizer(stock.model)
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        if (own := getattr(stock, part)) is not None:
            setattr(tokenizer, part, own)
    return tokenizer


class PromptEncoder:
    def __init__(self, tokenizer: Tokenizer, prompt_format: PromptFormat, kind: Kind) -> None:
        self.tokenizer, self.format, self.kind = tokenizer, prompt_format, kind
        self._shortened: Counter[str] = Counter()

    def encode(self, query: Query) -> list[Prompt]:
        """Returns a prompt for each news item and, for an attributor, a last one for no news."""
        prompts, shortened = self.fit(query)
        self._shortened += shortened
        return prompts

    def fit(self, query: Query) -> tuple[list[Prompt], Counter[str]]:
        """Returns the same prompts as `encode`, with a count of the texts that were shortened."""
        shortened: Counter[str] = Counter()
        # The rules may take half of the room, however long the articles are, so that every item's
        # prompt begins with the same state.
        all_rules = plain(query.state.rules)
        rules = self._cut(all_rules[: self._cap], self.room(query) // 2)
        shortened["sets of rules"] += rules != all_rules and "rules" in self.format.template

        def text(item: NewsItem, length: int) -> str:
            return self.format.text(self.kind, query, rules, shown_item(item, query.t, length))

        texts = [text(item, self._cap) for item in query.news]
        if self.kind == "attributor":
            texts.append(self.format.text(self.kind, query, rules, None))
        prompts = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        for i, item in enumerate(query.news):
            article = item.article[: self._cap]
            while article and (excess := len(prompts[i]) - self.format.max_tokens) > 0:
                article = self._cut(article, -excess)
                prompts[i] = self.tokenizer.encode(text(item, len(article))).ids
            shortened["articles"] += article != item.article
        if not all(0 < len(ids) <= self.format.max_tokens for ids in prompts):
            raise SwmError(
                f"The template must give from 1 to {self.format.max_tokens} tokens once the "
                "article is shortened. Show the rules only once.",
                field="template",
            )
        return [np.array(ids, dtype=np.int32) for ids in prompts], +shortened

    def room(self, query: Query) -> int:
        """Returns how many tokens are left for the rules and the article, or refuses too few."""
        empty = shown_item(NewsItem(published_at=iso_time(query.t)), query.t, 0)
        frame = self.format.text(self.kind, query, "", empty)[: self._cap]
        room = self.format.max_tokens - len(self.tokenizer.encode(frame))
        if room < MIN_ROOM:
            raise SwmError(
                "The question and the prices leave no room for news in a prompt of "
                f"{self.format.max_tokens} tokens. Move the question's details into the rules.",
                field="question",
            )
        return room

    def report_shortened(self) -> None:
        """Logs what was cut since the last report."""
        for what, count in self._shortened.items():
            log.info("Shortened to fit %d tokens: %d %s.", self.format.max_tokens, count, what)
        self._shortened.clear()

    @property
    def _cap(self) -> int:
        return self.format.max_tokens * MAX_CHARACTERS_PER_TOKEN

    def _cut(self, text: str, stop: int) -> str:
        """Returns the part of the text that `tokens[:stop]` covers. `stop` may be negative."""
        offsets = self.tokenizer.encode(text, add_special_tokens=False).offsets
        removed = offsets[stop:]
        return text[: removed[0][0]].rstrip() if removed else text
