"""A teacher with no server. Its score is a language model's probability of Yes against No."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from scipy.special import expit

from swm_jax.labelling import prompts
from swm_jax.labelling.own_prompt import Judgement, OwnPrompt
from swm_jax.labelling.teacher import LabelTask
from swm_jax.method.types import Transition
from swm_jax.models.next_token import NextToken
from swm_jax.models.qwen.chat_format import ChatFormat
from swm_jax.models.qwen.folder import open_language_model
from swm_jax.support.cache import Answer, AnswerCache
from swm_jax.support.chat_pool import Report
from swm_jax.support.errors import Location

PROMPTS_PER_DEVICE = 128  # This many prompts are packed together, to share their prefixes.


class LocalTeacher:
    server, any_server = "", True

    def __init__(
        self, model: Location, threshold: float = 0.5, template: Location | None = None
    ) -> None:
        """A probability under `threshold` becomes 0. Otherwise no transition would be null."""
        self.name, self.threshold = str(model), threshold
        self.tokens: Counter[str] = Counter()
        self._own = OwnPrompt(template, "yes-no") if template else None
        self.prompt_version = self._own.version if self._own else prompts.YES_NO_VERSION
        folder = open_language_model(model)
        self._format = ChatFormat(folder.path)
        self._model = NextToken(folder, {w: self._format.first_token(w) for w in ("Yes", "No")})

    def tasks(self, transition: Transition, wanted: Sequence[int]) -> list[LabelTask]:
        if self._own:
            texts = [self._own.text(transition, [i]) for i in wanted]
        else:
            texts = prompts.yes_no_prompts(transition, wanted)
        # Closing a template's open <think> tag changes the answer, so it is a part of the key.
        closed = ["</think>"] * self._format.closes_thinking
        return [
            LabelTask(self._model.folder.identity(text, *closed), text, (i,))
            for i, text in zip(wanted, texts, strict=True)
        ]

    def answer(self, tasks: Iterable[LabelTask], cache: AnswerCache, report: Report) -> None:
        pending = (task for task in tasks if not cache.get(task.key))
        size, settings = (
            PROMPTS_PER_DEVICE * self._model.mesh.size,
            {"dtype": self._model.dtype.name},
        )
        while chunk := {task.key: task.prompt for task in islice(pending, size)}:
            keys = list(chunk)
            for packed, logits in self._model.logits(self._format.encode(list(chunk.values()))):
                self.tokens.update(input=packed.work.real_tokens)
                for i, (yes, no) in zip(packed.indices, logits, strict=True):
                    cache.put(keys[i], Answer([round(float(expit(yes - no)), 6)], settings))
                    report(None)

    def scores(self, answer: Answer) -> tuple[list[Judgement], dict[str, Any]]:
        """This teacher writes no text, so it gives no reasons."""
        settings = {"threshold": self.threshold, **(self._own.settings if self._own else {})}
        return [(p * (p >= self.threshold), None) for p in answer.value], answer.settings | settings
