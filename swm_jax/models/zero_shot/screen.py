"""Cheap features that rank a day's news before the language model reads any of it.

They give each item's age, its similarity to the question, how many items tell the same story, and
how much the market usually moves.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from swm_jax.method.types import Query
from swm_jax.models.zero_shot.verdicts import Verdict
from swm_jax.support.hub import local_folder
from swm_jax.support.onnx_sessions import cpu_session
from swm_jax.support.times import DAY

MODEL = "Xenova/all-MiniLM-L6-v2"  # This is the Sentence Transformers model, in ONNX format.
FILES = WEIGHTS, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
MAX_TOKENS = 128
# This many embeddings are cached, because nearby days and markets list much the same news.
REMEMBERED = 20_000

Embed = Callable[[str], np.ndarray]  # It maps a text to a vector of length 1.


@functools.cache
def load_embeddings() -> Embed:
    folder = local_folder(MODEL, FILES)
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    session = cpu_session(folder / WEIGHTS, threads=1)  # A headline is too short to share out.

    @functools.lru_cache(REMEMBERED)
    def embed(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return embed


FEATURES = (
    "one",
    "log_age",
    "after_last_price",
    "similarity",
    "behind_the_best",
    "log_repeats",
    "log_usual_move",
)
SECOND_LOOK = ("one", "screened", "log_chance_of_a_move")
SAME_STORY = 0.6  # Two items tell the same story if their cosine similarity is above this.


def features(query: Query, embed: Embed) -> np.ndarray:
    """Returns a row for each news item, with a column for each name in FEATURES."""
    vectors = np.array([embed(item.article) for item in query.news])
    published = np.array([item.published for item in query.news], float)
    similarity = vectors @ embed(query.state.question)
    columns = (
        np.ones(len(vectors)),
        # The 0.05 days, about an hour, give an age of 0 a logarithm.
        np.log((query.t - published) / DAY + 0.05),
        published >= query.state.last.t,
        similarity,
        similarity - similarity.max(),
        np.log((vectors @ vectors.T > SAME_STORY).sum(axis=1)),
        np.full(len(vectors), np.log(query.state.usual_move)),
    )
    return np.column_stack(columns).astype(float)


def second_look(screened: Any, chances: Any) -> Any:
    """Returns a column for each name in SECOND_LOOK. It also takes JAX's arrays."""
    xp = chances.__array_namespace__()
    moves = 1.01 - chances[..., Verdict.NOTHING]  # The reader can be wrong, however sure it is.
    return xp.stack([xp.ones_like(screened), screened, xp.log(moves)], axis=-1)
