"""A trained network, loaded from its folder, as a world model or as an attributor.

Axes: O outputs of the head.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from swm_jax.corpus.invented_world import INVENTED
from swm_jax.method.protocols import About, Remarks
from swm_jax.method.types import Query
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Network, count_outputs
from swm_jax.models.qwen.prompts import Kind
from swm_jax.models.qwen.scoring import (
    compile_scoring,
    fitted_layout,
    score_prompts,
    scoring_layout,
)
from swm_jax.models.qwen.sharding import compute_dtype, make_mesh
from swm_jax.models.qwen.tokens import Prompt, PromptEncoder, load_tokenizer
from swm_jax.support.cache import Answer, AnswerCache, cache_key
from swm_jax.support.errors import SwmError
from swm_jax.support.progress import progress


class TrainedModel:
    def __init__(
        self,
        folder: ModelFolder,
        kind: Kind,
        template: str | None = None,
        cache: AnswerCache | None = None,
    ) -> None:
        self.folder, self.card, self.mesh = folder, folder.card_of(kind), make_mesh()
        prompt = self.card.prompt
        if folder.by_authors:
            if template is None:
                raise SwmError(
                    "The paper's authors' code saved this model, so it expects their wording, "
                    "which swm_jax does not ship. Write it as a template, for --template FILE.",
                    file=folder.source,
                )
            prompt = prompt.model_copy(update={"template": template})
        self.encoder = PromptEncoder(load_tokenizer(folder.tokenizer_path), prompt, kind)
        self.cache = cache
        self.layout = scoring_layout(self.mesh, self.card.prompt.max_tokens)
        # An accelerator computes padding in less time than it takes to compile another length.
        self._fits_rows = self.mesh.devices.flat[0].platform == "cpu"

    @cached_property
    def network(self) -> Network:
        """The weights load at the first prompt, since days with no news need no model."""
        return self.folder.load(self.mesh, compute_dtype())

    @cached_property
    def about(self) -> About:
        card, identity = self.card, self.folder.identity(self.encoder.format.template)
        return About(
            name=str(self.folder.source),
            identity=identity.hex()[:16],
            released=card.backbone_released,
            last_training_date=card.last_training_date,
            fitted_until=card.fitted_until or card.last_training_date,
            news_cutoff=card.news_cutoff,
            longest_step=card.longest_step,
            unlearned=card.unlearned,
            data_sha256=card.data_sha256,
            invented=card.teachers == (INVENTED,),
            recipe=card.recipe,
            seed=card.settings.get("seed"),
        )

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        self.folder.card_of("world_model")
        return [outputs[:, 0] for outputs in self.outputs(queries)]

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        temperature = self.folder.card_of("attributor").temperature
        return [softmax(outputs[:, 0] / temperature) for outputs in self.outputs(queries)]

    def remarks(self, query: Query) -> Remarks:
        limit = self.encoder.format.max_tokens
        return Remarks(
            [f"Shortened to fit {limit} tokens: {x}." for x in self.encoder.fit(query)[1]]
        )

    def check(self, query: Query) -> None:
        self.encoder.room(query)

    def warm_up(self) -> None:
        compile_scoring(self.network, self.layout, self.mesh)
        self._fits_rows = False  # From now on, no answer may wait for the compiler.

    def outputs(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Returns each query's outputs for its items and, for an attributor, null. [prompts, O]"""
        groups = [self.encoder.fit(query)[0] for query in queries]
        prompts = [prompt for group in groups for prompt in group]
        values = self._recall(prompts)
        (new,) = np.isnan(values[:, 0]).nonzero()
        asked = [prompts[i] for i in new]
        with progress(f"Running the {self.card.kind.replace('_', ' ')}", len(asked)) as advance:
            if asked:
                layout = fitted_layout(asked, self.layout) if self._fits_rows else self.layout
                values[new] = score_prompts(
                    self.network, asked, layout, self.mesh, lambda work: advance(work.prompts)
                )
        if not np.isfinite(values).all():
            raise SwmError(
                "The model's output is not finite, so its weights are damaged. Restore the folder.",
                file=self.folder.source,
            )
        if self.cache:
            for i in new:
                self.cache.put(self._key(prompts[i]), Answer(values[i].tolist(), {}))
        stops = np.cumsum([len(group) for group in groups], dtype=int)
        return np.split(values, stops)[:-1]

    def _recall(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Returns each prompt's cached outputs, or NaN if there are none. [prompts, O]"""
        values = np.full((len(prompts), self._head_outputs), np.nan)
        for row, prompt in zip(values, prompts, strict=True):
            if answer := self.cache and self.cache.get(self._key(prompt)):
                row[:] = answer.value
        return values

    @cached_property
    def _head_outputs(self) -> int:
        return count_outputs(self.folder.head(), self.folder.architecture.hidden_size)

    def _key(self, prompt: Prompt) -> bytes:
        return cache_key(self.about.identity, str(compute_dtype()), prompt.tobytes().hex())


class DistributedModel(TrainedModel):
    """A world model whose own head turns its outputs into the quantiles of the next price."""

    def distributions(
        self, queries: Sequence[Query], levels: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        head: Any = self.folder.head()
        return [
            (x[:, 0], head.quantiles(x, np.full(len(x), query.state.last.p), levels))
            for query, x in zip(queries, self.outputs(queries), strict=True)
        ]
