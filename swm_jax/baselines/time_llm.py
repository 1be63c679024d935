"""Time-LLM (Jin et al., 2024) maps patches of prices into a frozen backbone's embeddings."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import ClassVar

import torch
from neuralforecast.models import TimeLLM
from pydantic import PositiveFloat, PositiveInt

from swm_jax.baselines.baseline import WINDOW, KnownPrice, Predict, Training, recent_prices
from swm_jax.baselines.fitting import device
from swm_jax.baselines.language_model import Tuned
from swm_jax.baselines.networks import SCALE, next_values
from swm_jax.method.types import Query
from swm_jax.models import wording
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.support.errors import SwmError

# The library cuts its prompt at 2,048 tokens, and puts its statistics last. Our text is cut to this
# many tokens so that those survive.
MAX_CONTEXT = 1800


class TimeLlm(Tuned):
    always_fp32: ClassVar[bool] = True

    name: str = "Time-LLM"
    learning_rate: PositiveFloat = 1e-3
    at_once: PositiveInt = 4  # This many examples share one computation of the text prototypes.

    def fit(self, data: Training) -> Predict:
        network = self._network()
        mapping = network.mapping_layer

        def refresh_prototypes() -> None:
            """Computes the prototypes once. The library would do it again for every example."""
            words = network.word_embeddings.T
            prototypes = torch.nn.functional.linear(words, mapping.weight, mapping.bias)
            mapping.forward = lambda _: prototypes

        # Queries go one at a time, because the library uses one prompt for a whole batch and pads
        # without a mask.
        def price(query: Query) -> torch.Tensor:
            context = wording.market(query, self.max_article)
            context += wording.news(query.news[::-1], self.max_article, False)
            tokens = network.llm_tokenizer.encode(context, add_special_tokens=False)
            network.prompt_prefix = network.llm_tokenizer.decode(tokens[:MAX_CONTEXT])
            return next_values(network, recent_prices(query)[None])

        def loss(examples: Sequence[KnownPrice]) -> torch.Tensor:
            refresh_prototypes()
            return torch.cat([(price(q) - p).abs() for q, p in examples]).sum() / SCALE

        splits = data.train, data.valid
        self.train(network, loss, splits, data.scratch / "network.pt", self.at_once)
        refresh_prototypes()
        return torch.no_grad()(lambda query: price(query).item())

    def _network(self) -> TimeLLM:
        folder = self.folder()
        width = ModelFolder(folder).architecture.hidden_size
        with redirect_stdout(io.StringIO()):
            network = TimeLLM(
                h=1,
                input_size=WINDOW,
                patch_len=4,
                stride=2,
                d_ff=32,
                d_llm=width,
                enc_in=1,
                llm=str(folder),
                random_seed=self.seed,
            )
        # The library silently loads GPT-2 if it cannot load ours.
        if network.llm.name_or_path != str(folder):
            raise SwmError(
                "transformers cannot load this model. Name another --backbone.", file=self.backbone
            )
        if device().type == "cuda":  # At 8B, four long prompts' activations would not fit in 80 GB.
            network.llm.activation_checkpointing_enable({"use_reentrant": False})
        return network.float().to(device())
