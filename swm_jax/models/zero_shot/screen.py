"""What can be told of a day's news without reading it: each item's age, topic and company."""

import numpy as np

from swm_jax.models.zero_shot.embeddings import Embed
from swm_jax.records.times import DAY
from swm_jax.records.types import Query

FEATURES = ("one", "log_age", "after_last_price", "similarity", "behind_the_best", "log_repeats")
SAME_STORY = 0.6  # The cosine from which two items count as telling one story.


def features(query: Query, embed: Embed) -> np.ndarray:
    """[items, FEATURES]"""
    vectors = np.array([embed(item.article) for item in query.news])
    published = np.array([item.published for item in query.news], float)
    similarity = vectors @ embed(query.state.question)
    columns = (
        np.ones(len(vectors)),
        np.log((query.t - published) / DAY + 0.05),  # About an hour, so that 0 has a logarithm.
        published >= query.state.last.t,
        similarity,
        similarity - similarity.max(),
        np.log((vectors @ vectors.T > SAME_STORY).sum(axis=1)),
    )
    return np.column_stack(columns).astype(float)
