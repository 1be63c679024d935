"""Has a frozen language model read a question and a headline, and keeps the state that it ends in.

The model sees an instruction, some worked examples, the question and the headline. It sees no
prices or rules.

Axes: N prompts, D hidden size.
"""

import base64
import math
import os
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import jax
import numpy as np
from tokenizers import Tokenizer

from swm_jax.method.types import NewsItem
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.tokens import Prompt, load_tokenizer
from swm_jax.models.zero_shot.backbone import Backbone, Int8Backbone
from swm_jax.support.cache import Answer, AnswerCache, cache_key
from swm_jax.support.errors import SwmError
from swm_jax.support.progress import progress
from swm_jax.support.text import plain

VARIABLE = "SWM_READER"  # If this is "exact", a CPU reads in fp32 and not in int8.
MAX_QUESTION = MAX_TITLE = 1000  # These limits are in characters.
MAX_ARTICLE = 200  # A description is read only this far, since every word costs time.
DEPTH = Fraction(7, 12)  # A model has made up its mind after this share of its layers.

Pair = tuple[str, NewsItem]  # A question, and an item to read against it.

# These examples are invented. The shipped head was fitted for exactly this wording, so fit it again
# after any change.
_EXAMPLES = (
    (
        "Will the Corran ferry line be privatised by 2030?",
        "Minister hints that a sale of the Corran ferry line is being studied",
        "more likely",
    ),
    (
        "Will Bex Arlow win the Sennet chess title?",
        "Ivan Turek takes the Sennet chess title",
        "certainly no",
    ),
    (
        "Will Yara Dunne be elected mayor of Selby?",
        "Dunne's treasurer is elected to the library board",
        "unchanged",
    ),
    ("Otto Grell out as Wend police chief by June?", "Grell steps down", "certainly yes"),
    (
        "Will Mira Holt be the next prime minister?",
        "Jon Paske surges ahead in leadership poll",
        "less likely",
    ),
    ("Will wheat cost under $9 in May?", "Drought ruins the spring crop", "less likely"),
    (
        "Will Tamsin Roe win the Garth marathon?",
        "Favourite Ada Lind pulls out injured",
        "more likely",
    ),
    (
        "Will the Harl strike end by Friday?",
        "Bettors now give the Harl strike a 60% chance of ending",
        "unchanged",
    ),
    (
        "Will Judge Sill stay on the court through 2030?",
        "Sill announces she is retiring next month",
        "certainly no",
    ),
    (
        "Will Ferrow and Ludd agree a truce by April?",
        "Leaders sign accord to halt the fighting",
        "certainly yes",
    ),
)
ENDING = "The answer is now"
ENTRY = "Question: {}\nHeadline: {}\n" + ENDING
PREAMBLE = (
    "You get a question about the future and a headline. Take the headline as true. Say what it "
    "means for the answer: certainly yes, more likely, unchanged, less likely, or certainly no.\n\n"
) + "".join(f"{ENTRY.format(question, news)} {answer}.\n\n" for question, news, answer in _EXAMPLES)


class Reader:
    """The weights are loaded only when the cache lacks a state."""

    def __init__(self, folder: ModelFolder, cache: AnswerCache | None, whole: bool = False) -> None:
        """If `whole`, it computes all layers, and in fp32."""
        # A finished model has kept only the layers that it needs.
        self.depth = depth_of(folder.architecture, whole or bool(folder.card))
        self.folder, self._cache = folder, cache or AnswerCache(None)
        self._is_exact = _wants_exact() or whole

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.folder.tokenizer_path)

    @cached_property
    def examples(self) -> Prompt:
        """The tokens that begin every prompt."""
        return np.array(self.tokenizer.encode(PREAMBLE + "Question:").ids, np.int32)

    @cached_property
    def backbone(self) -> Backbone:
        if self._is_exact:
            return Backbone(self.folder, self.depth)
        return Int8Backbone(self.folder, self.depth, self.examples)

    def prompts(self, pairs: Sequence[Pair]) -> list[Prompt]:
        texts = [PREAMBLE + entry(*pair) for pair in pairs]
        return [np.array(each.ids, np.int32) for each in self.tokenizer.encode_batch_fast(texts)]

    def read(self, pairs: Sequence[Pair]) -> np.ndarray:
        return self.states(self.prompts(pairs))

    def states(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Returns the hidden state that ends each prompt. Each is cached at once. [N, D]"""
        keys = [cache_key(self.backbone.identity, prompt.tobytes().hex()) for prompt in prompts]
        found = {
            key: np.frombuffer(base64.b64decode(answer.value), np.float32)
            for key in dict.fromkeys(keys)
            if (answer := self._cache.get(key))
        }
        if new := {key: x for key, x in zip(keys, prompts, strict=True) if key not in found}:
            self.warm_up()  # Its own progress comes first.
            order = list(new)
            with progress("Reading headlines", len(new)) as advance:
                for i, state in self.backbone.states([*new.values()]):
                    found[order[i]] = state
                    self._cache.put(order[i], Answer(base64.b64encode(state.data).decode(), {}))
                    advance()
        return np.reshape([found[key] for key in keys], (-1, self.backbone.arch.hidden_size))

    def warm_up(self) -> None:
        _ = self.backbone.layers


def depth_of(arch: Architecture, whole: bool) -> int:
    return arch.num_hidden_layers if whole else math.ceil(DEPTH * arch.num_hidden_layers)


def check_question(question: str) -> None:
    if len(plain(question)) > MAX_QUESTION:
        raise SwmError(
            f"The question is over the limit of {MAX_QUESTION:,} characters. "
            "Move its details into the rules.",
            field="question",
        )


def entry(question: str, item: NewsItem) -> str:
    """Returns the prompt's last entry. Each text is put on one line, so it cannot fake another."""
    check_question(question)
    length = min(max(len(plain(item.title or "")), MAX_ARTICLE), MAX_TITLE)
    return ENTRY.format(plain(question), item.article[:length].rstrip())


def _wants_exact() -> bool:
    named = os.environ.get(VARIABLE, "").strip().lower()
    if named not in ("", "exact"):
        raise SwmError(f"Set this to exact, or leave it unset. It is {named!r}.", field=VARIABLE)
    return bool(named) or jax.default_backend() != "cpu"
