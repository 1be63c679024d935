"""Asks a pretrained language model which of a few tokens comes next.

It runs as our usual network on packed rows. In place of the scalar head, it has the rows of the
model's vocabulary head that belong to those tokens.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from swm_jax.models.qwen.folder import ModelFolder, check_finite
from swm_jax.models.qwen.network import HEAD, Network, merge_weights, split_weights
from swm_jax.models.qwen.packing import Packed
from swm_jax.models.qwen.scoring import scored_batches, scoring_layout
from swm_jax.models.qwen.sharding import compute_dtype, make_mesh, placed
from swm_jax.models.qwen.tokens import Prompt
from swm_jax.support.errors import SwmError

# The lengths are close together, because a large model spends seconds on each hundred tokens of
# padding.
ROW_LENGTHS = (256, 512, 640, 768, 1024, 1536, 2048, 3072, 4096)


class NextToken:
    """Gives the logits of a few answers. The weights are loaded when they are first needed."""

    def __init__(self, folder: ModelFolder, answers: dict[str, int]) -> None:
        """`answers` maps each word to its first token."""
        self.folder, self.tokens = folder, list(answers.values())
        if len(set(self.tokens)) < len(answers):
            raise SwmError(
                f"Two of {', '.join(answers)} begin with the same token. Use another model.",
                file=folder.source,
            )
        self.dtype, self.mesh = compute_dtype(), make_mesh()

    @cached_property
    def network(self) -> Network:
        storage = self.folder.narrowest_dtype()
        graph, weights = split_weights(self.folder.load(self.mesh, self.dtype, storage=storage))
        head = placed(self.folder.vocabulary_rows(self.tokens), weights[HEAD].sharding)
        return merge_weights(graph, weights | {HEAD: head})

    def logits(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Packed, np.ndarray]]:
        """Yields each batch as it finishes, with its prompts' logits. [prompts, answers]"""
        layout = scoring_layout(self.mesh, max(map(len, prompts)), ROW_LENGTHS)
        for packed, logits in scored_batches(self.network, prompts, layout, self.mesh):
            check_finite(logits, self.folder)
            yield packed, logits.astype(float)
