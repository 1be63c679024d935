"""A finished model, loaded and ready to read states and news."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jax.sharding import Mesh

from swm_jax.errors import SwmError
from swm_jax.inputs.packing import Work
from swm_jax.inputs.prompts import Kind
from swm_jax.inputs.tokens import Prompt, PromptEncoder, load_tokenizer
from swm_jax.model.folder import ModelFolder
from swm_jax.model.scoring import compile_scoring, score_prompts, scoring_layout
from swm_jax.model.sharding import compute_dtype
from swm_jax.net.cache import Answer, AnswerCache, cache_key
from swm_jax.progress import Advance, no_progress
from swm_jax.records.types import Query

CACHE_NAME = "outputs-cache.sqlite"


class FinishedModel:
    def __init__(
        self,
        folder: ModelFolder,
        kind: Kind,
        mesh: Mesh,
        template: str | None = None,
        cache: AnswerCache | None = None,
    ) -> None:
        self.folder, self.card, self.mesh = folder, folder.card_of(kind), mesh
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
        self.network = folder.load(mesh, compute_dtype())
        self.layout = scoring_layout(mesh, self.card.prompt.max_tokens)
        self.work = Work()  # All that was computed so far.
        self.cache = cache

    @cached_property
    def identity(self) -> str:
        """Of the weights and the wording, wherever the folder lies."""
        parts = self.card.model_dump_json(), self.encoder.format.template
        return cache_key(self.folder.fingerprint(), *parts).hex()[:16]

    def compile(self) -> None:
        compile_scoring(self.network, self.layout, self.mesh)

    def outputs(self, queries: Sequence[Query], advance: Advance = no_progress) -> list[np.ndarray]:
        """For each query, an output for each news item and, from an attributor, one for no news.

        `advance` moves on by one for each query, as the batches finish.
        """
        groups = [self.encoder.encode(query) for query in queries]
        prompts = [prompt for group in groups for prompt in group]

        values = self._recall(prompts)
        (new,) = np.isnan(values).nonzero()
        advance(len(queries) * (1 - len(new) / max(len(prompts), 1)))

        def on_batch(work: Work) -> None:
            self.work += work
            advance(len(queries) * work.prompts / len(prompts))

        asked = [prompts[i] for i in new]
        values[new] = score_prompts(self.network, asked, self.layout, self.mesh, on_batch)
        if not np.isfinite(values).all():
            raise SwmError(
                "The model's output is not finite, so its weights are damaged. Restore the folder.",
                file=self.folder.source,
            )
        if self.cache:
            for i in new:
                self.cache.put(self._key(prompts[i]), Answer(values[i], {}))
        stops = np.cumsum([len(group) for group in groups], dtype=int)
        return np.split(values, stops)[:-1]

    def _recall(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """NaN where the cache has nothing."""
        answers = (self.cache and self.cache.get(self._key(prompt)) for prompt in prompts)
        return np.array([answer.value if answer else np.nan for answer in answers], float)

    def _key(self, prompt: Prompt) -> bytes:
        return cache_key(self.identity, str(compute_dtype()), prompt.tobytes().hex())
