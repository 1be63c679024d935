"""From News to Forecast (Wang et al., 2024).

An agent selects news by a logic that it wrote itself, and a tuned model writes the price. The agent
then reflects on the model's errors, and rewrites its logic for the next round.
"""

from collections.abc import Sequence

from pydantic import PositiveInt

from swm_jax.baselines.baseline import KnownPrice, Predict, Training
from swm_jax.baselines.language_model import Demonstration, LanguageModel, Tuned
from swm_jax.method.types import NewsItem, Query
from swm_jax.models import wording
from swm_jax.support.progress import tracked
from swm_jax.support.text import quoted

_ASK_LOGIC = "What kinds of news move the price of a prediction market within a day? Be brief."
MAX_LOGIC = 2000  # The agent's logic, and each of its findings, is cut to this many characters.


class Fnf(Tuned):
    name: str = "FNF"
    rounds: PositiveInt = 4  # Each round selects news and tunes. The agent reflects between rounds.
    reviewed: PositiveInt = 8  # Each reflection reads this many of the worst validation errors.
    agent_tokens: PositiveInt = 256

    def fit(self, data: Training) -> Predict:
        model = LanguageModel(self)
        with model.saving_answers(data.scratch):
            return self._best_round(model, data)

    def _best_round(self, model: LanguageModel, data: Training) -> Predict:
        """Runs every round, and returns the forecaster with the least validation error."""
        logics, totals = [model.write(_ASK_LOGIC, self.agent_tokens)], []

        def tuned(round: int) -> Predict:
            def prompt(query: Query) -> str:
                return self._prompt(query, self._select(model, logics[round], query))

            train, valid = (
                [
                    Demonstration(prompt(query), "", price)
                    for query, price in tracked("Selecting", split)
                ]
                for split in (data.train, data.valid)
            )
            model.forget()
            self.train(model.module, model.loss, (train, valid), data.scratch / f"{round}.pt", 1)
            return lambda query: model.forecasts(prompt(query), tuned=True)[0][1]

        for round in range(self.rounds):
            predict = tuned(round)
            errors = [(predict(query) or 0) - price for query, price in data.valid]
            totals.append(sum(map(abs, errors)))
            if round + 1 < self.rounds:
                logics.append(self._reflect(model, logics[-1], data.valid, errors))
        # That round's checkpoint is finished, so this restores its weights without training.
        return tuned(totals.index(min(totals)))

    def _select(self, model: LanguageModel, logic: str, query: Query) -> list[NewsItem]:
        """Returns the items that the agent would keep, and always the one that it rates highest."""
        start = f"{wording.GUARD}{_tagged(logic)}{wording.market(query)}"
        start += "By that logic, could the news below move this market? Answer Yes or No.\n"
        prompts = [start + wording.news([item], self.max_article, False) for item in query.news]
        chances = [yes for yes, _ in model.rate(prompts, ["Yes", "No"])]
        bar = min(0.5, max(chances, default=0))
        return [item for item, chance in zip(query.news, chances, strict=True) if chance >= bar]

    def _prompt(self, query: Query, news: Sequence[NewsItem]) -> str:
        return (
            wording.market(query, self.max_article)
            + wording.news(news, self.max_article, False)
            + wording.prices(query)
        )

    def _reflect(
        self, model: LanguageModel, logic: str, valid: Sequence[KnownPrice], errors: list[float]
    ) -> str:
        findings = []
        for i in sorted(range(len(valid)), key=lambda i: -abs(errors[i]))[: self.reviewed]:
            query = valid[i].query
            kept = self._select(model, logic, query)
            missed = [item for item in query.news if item not in kept]
            review = (
                f"{wording.GUARD}{self._prompt(query, kept)}A forecast from that news was "
                f"{abs(errors[i]):.3f} too {'high' if errors[i] > 0 else 'low'}. It had not seen:\n"
                f"{wording.news(missed, self.max_article, False)}"
                "What kind of news should it have been shown, or spared? Be brief."
            )
            findings.append(f"- {quoted(model.write(review, self.agent_tokens), MAX_LOGIC)}\n")
        return model.write(
            f"{_tagged(logic)}<findings>\n{''.join(findings)}</findings>\n"
            "Rewrite this logic for selecting news in the light of the findings. Be brief.",
            self.agent_tokens,
        )


def _tagged(logic: str) -> str:
    return f"<logic>\n{quoted(logic, MAX_LOGIC)}\n</logic>\n"
