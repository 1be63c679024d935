"""LLMForecasting (Halawi et al., 2024).

The backbone rates the news and summarises the relevant items. A copy of it is tuned on its own best
reasoning, and the forecast is an average over the backbone and that copy.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from swm_jax.baselines.baseline import KnownPrice, Predict, Training
from swm_jax.baselines.language_model import Demonstration, LanguageModel, Tuned
from swm_jax.method.types import NewsItem, Query
from swm_jax.models import wording
from swm_jax.support.errors import SwmError
from swm_jax.support.progress import tracked

RATINGS, RELEVANT = "123456", 4  # An item is relevant if it is rated 4 or more.
MEMBERS = 3  # Each of the two models gives this many forecasts to the average.
KEPT = 3  # One transition gives at most this many demonstrations.


class LlmForecasting(Tuned):
    name: str = "LLMForecasting"
    max_items: PositiveInt = 15
    summary_over: NonNegativeInt = 300  # Only an item with more characters than this is summarised.
    summary_tokens: PositiveInt = 96
    reasoning_tokens: NonNegativeInt = 256
    candidates: PositiveInt = 16  # This many forecasts are sampled for each training transition.

    def fit(self, data: Training) -> Predict:
        model = LanguageModel(self)
        with model.saving_answers(data.scratch):
            train, valid = (
                self._demonstrations(model, split) for split in (data.train, data.valid)
            )
        if not train:
            raise SwmError(
                "No forecast of this backbone beat the last price, so it has nothing to learn "
                "from. Raise --config.candidates, or name a better --backbone."
            )
        self.train(model.module, model.loss, (train, valid), data.scratch / "adapters.pt", 1)

        def predict(query: Query) -> float:
            prompt = self._prompt(model, query)
            both = (
                model.forecasts(prompt, t, MEMBERS, self.reasoning_tokens) for t in (False, True)
            )
            return trimmed_mean([price for forecasts in both for _, price in forecasts])

        return predict

    def _demonstrations(
        self, model: LanguageModel, examples: Sequence[KnownPrice]
    ) -> list[Demonstration]:
        """Samples forecasts, and keeps those that came closer to the target than the last price.

        Each keeps its reasoning, but its price is moved halfway to the target.
        """
        demonstrations = []
        for query, target in tracked("Sampling forecasts", examples):
            prompt = self._prompt(model, query)
            forecasts = model.forecasts(prompt, False, self.candidates, self.reasoning_tokens)
            best = sorted(forecasts, key=lambda forecast: abs(forecast[1] - target))[:KEPT]
            demonstrations += [
                Demonstration(prompt, reasoning, (price + target) / 2)
                for reasoning, price in best
                if abs(price - target) < abs(query.state.last.p - target)
            ]
        return demonstrations

    def _prompt(self, model: LanguageModel, query: Query) -> str:
        summaries = [self._summary(model, query, item) for item in self._relevant(model, query)]
        return (
            f"{wording.market(query, self.max_article)}"
            f"{wording.news(summaries, self.max_article, False)}"
            f"{wording.prices(query)}Weigh the reasons for a rise and for a fall. Then forecast."
        )

    def _relevant(self, model: LanguageModel, query: Query) -> list[NewsItem]:
        """Returns the relevant items, best first, and always at least one.

        An item's rating is the mean of 1 to 6, weighted by the backbone's probability for each.
        """
        start = f"{wording.GUARD}{wording.market(query)}"
        start += "How relevant to this market is the news below? Answer from 1 (not) to 6 (very).\n"
        prompts = [start + wording.news([item], self.max_article, False) for item in query.news]
        ratings = [np.dot(chances, range(1, 7)) for chances in model.rate(prompts, RATINGS)]
        order = sorted(range(len(ratings)), key=lambda i: -ratings[i])[: self.max_items]
        return [query.news[i] for i in order if round(ratings[i]) >= RELEVANT or i == order[0]]

    def _summary(self, model: LanguageModel, query: Query, item: NewsItem) -> NewsItem:
        if len(item.article) <= self.summary_over:
            return item
        prompt = f"{wording.GUARD}{wording.market(query)}{wording.news([item], 8000)}"
        prompt += "Sum up this news in two sentences, keeping what bears on the market."
        return NewsItem(title=model.write(prompt, self.summary_tokens))


def trimmed_mean(values: Sequence[float]) -> float:
    """Returns a mean in which the value furthest from the median has half the usual weight."""
    weights = np.full(len(values), 1 + 0.5 / (len(values) - 1))
    weights[np.abs(np.array(values) - np.median(values)).argmax()] = 0.5
    return float(np.average(values, weights=weights))
