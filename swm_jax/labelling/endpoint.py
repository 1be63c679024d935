"""A teacher behind an OpenAI-compatible server."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from swm_jax.labelling import prompts
from swm_jax.labelling.own_prompt import Judgement, OwnPrompt
from swm_jax.labelling.teacher import LabelTask
from swm_jax.method.types import Transition
from swm_jax.support.cache import Answer, AnswerCache
from swm_jax.support.chat import ChatClient
from swm_jax.support.chat_address import server_name
from swm_jax.support.chat_pool import Ask, Asker, Report
from swm_jax.support.chat_request import ChatRequest, request_key
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.errors import Location
from swm_jax.support.http import HttpPolicy

# A reply's token budget. Unused tokens are free, so it has room for a code fence and indentation.
BASE_TOKENS = 48
TOKENS_PER_ITEM = 16
TOKENS_PER_REASON = 160


class EndpointTeacher:
    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        joint: bool = False,
        *,
        template: Location | None = None,
        policy: HttpPolicy | None = None,
        **server: Any,
    ) -> None:
        """`name` is the model's on its server, and `server` has fields of `ServerSettings`.

        With `joint`, one request scores all of a transition's items. With a `template`, the
        teacher gives a reason for each score.
        """
        self.name, self.joint, self.policy = name, joint, policy
        self.settings = ServerSettings(base_url=base_url, **server)
        self._own = OwnPrompt(template, "joint" if joint else "item") if template else None
        ours = prompts.JOINT_VERSION if joint else prompts.ITEM_VERSION
        self.prompt_version = self._own.version if self._own else ours
        self.server = server_name(base_url)
        self.any_server = self.settings.any_server or not self.server
        self.tokens: Counter[str] = Counter()

    def tasks(self, transition: Transition, wanted: Sequence[int]) -> list[LabelTask]:
        if self._own and not self.joint:
            return [self._task(self._own.text(transition, [i]), (i,)) for i in wanted]
        if not self.joint:
            texts = prompts.item_prompts(transition, wanted)
            return [self._task(text, (i,)) for i, text in zip(wanted, texts, strict=True)]
        # Items that have a score are shown too, so that the prompt does not depend on scores.
        items = tuple(i for i, item in enumerate(transition.news) if item.article)
        worded = self._own.text if self._own else prompts.joint_prompt
        return [self._task(worded(transition, items), items)]

    def answer(self, tasks: Iterable[LabelTask], cache: AnswerCache, report: Report) -> None:
        client = ChatClient(self.name, self.settings, self.policy)
        asks = (self._ask(task.prompt, len(task.items)) for task in tasks)
        try:
            Asker(client, cache).ask_all(asks, report)
        finally:
            self.tokens += client.tokens

    def scores(self, answer: Answer) -> tuple[list[Judgement], dict[str, Any]]:
        if self._own:
            return answer.value, answer.settings | self._own.settings
        return [(score, None) for score in answer.value], answer.settings

    def _task(self, prompt: str, items: tuple[int, ...]) -> LabelTask:
        request = self._ask(prompt, len(items)).request
        key = request_key(self.name, request, self.settings.extra_body)
        return LabelTask(key, prompt, items, has_reasons=bool(self._own))

    def _ask(self, prompt: str, count: int) -> Ask:
        budget = BASE_TOKENS + TOKENS_PER_ITEM * count
        if self._own:
            request = ChatRequest(
                prompt, self._own.schema(count), budget + TOKENS_PER_REASON * count
            )
            return Ask(request, partial(self._own.read, count=count))
        if self.joint:
            read = partial(prompts.read_joint, count=count)
            return Ask(ChatRequest(prompt, prompts.joint_schema(count), budget), read)
        return Ask(ChatRequest(prompt, prompts.item_schema(), budget), prompts.read_item)
