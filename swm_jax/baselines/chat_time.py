"""ChatTime (Wang et al., 2025) treats prices as a foreign language, with a token for each."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from pydantic import PositiveInt

from swm_jax.baselines.baseline import KnownPrice, Predict, Training, recent_prices
from swm_jax.baselines.fitting import device
from swm_jax.baselines.language_model import LanguageModel, Tuned
from swm_jax.method.types import Query
from swm_jax.models import wording

MIN_RANGE = 0.01  # A flat window is given this range, to avoid dividing by zero.


class PriceBins:
    """Converts prices to tokens and back.

    The window's range of prices is scaled to run from -0.5 to 0.5, and the bins cover -1 to 1.
    """

    def __init__(self, window: np.ndarray, bins: int) -> None:
        self._middle = (window.min() + window.max()) / 2
        self._range, self._bins = max(np.ptp(window), MIN_RANGE), bins

    def tokens(self, prices: np.ndarray) -> np.ndarray:
        scaled = (prices - self._middle) / self._range
        return np.clip((scaled + 1) / 2 * self._bins, 0, self._bins - 1).astype(int)

    def price(self, token: int) -> float:
        return float(self._middle + (2 * (token + 0.5) / self._bins - 1) * self._range)


class ChatTime(Tuned):
    name: str = "ChatTime"
    bins: PositiveInt = 10_000

    def fit(self, data: Training) -> Predict:
        model = LanguageModel(self)
        words = model.base.get_input_embeddings()
        table = model.module.price_words = torch.nn.Parameter(self._new_words(words.weight))

        def logits(query: Query, with_text: bool) -> torch.Tensor:
            """Returns logits for the price after each one in the window. [WINDOW, bins]"""
            window = recent_prices(query)
            inputs = table[PriceBins(window, self.bins).tokens(window)].to(words.weight.dtype)
            if with_text:
                text = torch.tensor(model.turn(self._prompt(query)), device=device())
                inputs = torch.cat([words(text), inputs])
            output = model.base.model(inputs_embeds=inputs[None], use_cache=False)
            return output.last_hidden_state[0, -len(window) :].float() @ table.T

        def loss(examples: Sequence[KnownPrice], with_text: bool) -> torch.Tensor:
            ((query, price),) = examples
            window = recent_prices(query)
            following = PriceBins(window, self.bins).tokens(np.append(window[1:], price))
            losses = torch.nn.functional.cross_entropy(
                logits(query, with_text), torch.tensor(following, device=device()), reduction="none"
            )
            return losses[-1] if with_text else losses.mean()

        # The first stage continues pretraining on prices alone, and the second adds the text.
        for stage, with_text in enumerate((False, True)):
            splits, checkpoint = (data.train, data.valid), data.scratch / f"stage-{stage}.pt"
            self.train(model.module, partial(loss, with_text=with_text), splits, checkpoint, 1)

        @torch.no_grad()
        def predict(query: Query) -> float:
            median = (logits(query, True)[-1].softmax(0).cumsum(0) < 0.5).sum()
            return PriceBins(recent_prices(query), self.bins).price(int(median))

        return predict

    def _prompt(self, query: Query) -> str:
        news = wording.news(query.news, self.max_article, dated=False)
        market = wording.market(query, self.max_article)
        return f"{market}{news}Continue this market's daily prices."

    def _new_words(self, words: torch.Tensor) -> torch.Tensor:
        """Returns the initial embeddings of the price tokens. [bins, D]

        Neighbouring bins start out similar, because with so little data most bins are never seen.
        """
        frequencies, phases = torch.randn(2, words.shape[1]).to(device())
        centres = torch.linspace(-1, 1, self.bins, device=device())[:, None]
        waves = torch.cos(8 * frequencies * centres + 2 * torch.pi * phases)
        return words.mean(0).float() + words.std().float() * waves
