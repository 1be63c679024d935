"""A client for OpenAI-compatible chat servers, which learns what each server refuses."""

import json
import logging
import threading
from collections import Counter
from itertools import combinations
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from swm_jax.support.chat_address import chat_url, key_variable
from swm_jax.support.chat_errors import FILTER, Unexplained, refusal
from swm_jax.support.chat_request import ChatRequest
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.errors import SwmError
from swm_jax.support.http import (
    Failure,
    Http,
    HttpPolicy,
    Rejected,
    Reply,
    Transient,
    Unreachable,
    read_key,
    shown,
)

log = logging.getLogger(__name__)

REASONING_TOKENS = 4096  # These are added to the token budget of a model that thinks.
# If leaving out options has failed to help this many times, the fault must be in the prompts.
MAX_FAILED_SEARCHES = 3
# These are the options that a server may refuse, with the likeliest first.
OPTIONS = (
    "chat_template_kwargs",
    "reasoning_effort",
    "response_format",
    "temperature",
    "max_tokens",
)
# This is a third way to turn thinking off. Some servers demand it and others refuse it.
SWITCH = "enable_thinking"
FINISHED_BADLY = ("error", "abort", "insufficient_system_resource")


class Unreadable(Failure):
    """The model replied, and the reply was paid for, but it holds no usable answer."""


class CutShort(Unreadable):
    def __init__(self, budget: int) -> None:
        super().__init__("a reply cut short by the token budget: raise --max-tokens")
        self.budget = budget


class _Piece(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Piece] | None = None
    reasoning: Any = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    refusal: Any = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(piece.text for piece in self.content if piece.type == "text")
        return self.content or ""


class _Choice(BaseModel):
    message: _Message | None = None  # Gemini sends none if it filters a reply, or cuts it short.
    finish_reason: str | None = None

    @property
    def is_filtered(self) -> bool:
        refused = self.message and self.message.refusal and not self.message.text
        return bool(refused) or (self.finish_reason or "").startswith("content_filter")

    @property
    def is_only_thinking(self) -> bool:
        """Whether the model ended its reply by itself, and all of it was taken for thinking."""
        ended = self.finish_reason != "length" and not self.is_filtered
        return bool(
            ended and self.message and self.message.reasoning and not self.message.text.strip()
        )


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class ChatClient:
    def __init__(
        self, model: str, server: ServerSettings, policy: HttpPolicy | None = None
    ) -> None:
        """A `policy` takes the place of the time-out, the retries and the rate in `server`."""
        self.model, self.server, self.extra = model, server, server.extra_body
        policy = policy or HttpPolicy(server.timeout, server.retries, server.requests_per_minute)
        url = chat_url(server.base_url)
        self._url, self.address = url.url, shown(url)
        self._key_variable = key_variable(url)
        self._key = read_key(self._key_variable)
        secret_headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self.http = Http(policy, secret_headers)
        self.tokens: Counter[str] = Counter()  # "input" and "output", as the server reports them.
        self._changed: set[str] = set()  # The options that are left out, and SWITCH if it is added.
        self._failed_searches = 0
        self._reached = self._completed = False
        self._lock = threading.Lock()

    def complete(self, request: ChatRequest) -> tuple[str, dict[str, Any]]:
        """Returns the answer without any thinking, and the settings that the server accepted.

        Raises `Failure` if this request failed, and `SwmError` if all others would too.
        """
        choice, settings = self._ask(request)
        schema = "response_format" in settings and "response_format" not in self.extra
        # LM Studio enforces a schema from the first token, while its model is still thinking.
        if schema and choice.is_only_thinking:
            choice, settings = self._ask(request._replace(schema=None))
            if not choice.is_only_thinking:
                self._learn(("response_format",))
        elif schema:
            settings["response_format"] = "json_schema"
        budget = settings.get("max_tokens") or settings["max_completion_tokens"]
        return _answer(choice, budget), settings

    def budget(self, request: ChatRequest, reasons: bool = False) -> int:
        thinks = reasons or request.think or "max_tokens" in self._changed
        return self.server.max_tokens or request.answer_tokens + REASONING_TOKENS * thinks

    def with_room(self, request: ChatRequest) -> ChatRequest | None:
        """Adds tokens to think in. Returns None if it has them, or if the user set the budget."""
        if self.server.max_tokens or self.budget(request) > request.answer_tokens:
            return None
        return request._replace(answer_tokens=request.answer_tokens + REASONING_TOKENS)

    def _ask(self, request: ChatRequest) -> tuple[_Choice, dict[str, Any]]:
        try:
            completion, settings = self.http.with_retries(lambda: self._post(request))
        except Unreachable as error:
            raise SwmError(
                f"The server has gone ({error.detail}). Start it, and run the same command again.",
                file=self.address,
            ) from None
        with self._lock:
            usage = completion.usage or _Usage()
            self.tokens.update(input=usage.prompt_tokens or 0, output=usage.completion_tokens or 0)
        return completion.choices[0], settings

    def _post(self, request: ChatRequest) -> tuple[_Completion, dict[str, Any]]:
        """Sends a request, and if the server refuses it, finds the fewest options to change.

        Servers word their refusals too differently to parse, and a refused request costs nothing.
        """
        messages = [{"role": "user", "content": request.prompt}]
        refusals = []
        for changes in self._tries(request):
            settings = self._settings(request, changes)
            reply = self._send({"model": self.model, "messages": messages, **settings})
            content = _json(reply)
            if reply.status == 200 and not _holds_error(content):
                self._learn(changes)
                return self._completion(reply, content), settings
            error = refusal(reply, content, self._key, self._key_variable, self.address)
            if not isinstance(error, Unexplained):
                raise error
            refusals.append(error)
        self._failed_searches += 1
        # The first refusal may be of one of our options, and so hide that of the user's field.
        theirs = (error for error in refusals if any(name in error.detail for name in self.extra))
        raise next(theirs, refusals[0])

    def _tries(self, request: ChatRequest) -> list[tuple[str, ...]]:
        """Returns the sets of changes to try, in order. The user's fields are never changed."""
        if self._failed_searches >= MAX_FAILED_SEARCHES:
            return [()]
        usual = self._settings(request, ())
        names = [name for name in (SWITCH, *OPTIONS) if self._settings(request, (name,)) != usual]
        tries = [some for n in range(len(names) + 1) for some in combinations(names, n)]
        # The whole request is tried twice, so that a passing fault is not blamed on an option.
        # Few servers need SWITCH as well as another change, so those tries come last.
        return [(), *sorted(tries, key=lambda some: SWITCH in some and len(some) > 1)]

    def _learn(self, changes: tuple[str, ...]) -> None:
        with self._lock:
            for name in sorted(set(changes) - self._changed):
                if name == SWITCH:
                    log.info("The server needs %s, so it is added to every request.", name)
                else:
                    other = "max_completion_tokens" if name == "max_tokens" else "its own default"
                    log.info("The server cannot use %s, so %s is used instead.", name, other)
            self._changed = self._changed.union(changes)

    def _settings(self, request: ChatRequest, changes: tuple[str, ...]) -> dict[str, Any]:
        changed = self._changed.union(changes)
        # Reasoning models refuse the older name, and may be unable to stop thinking.
        reasons = "max_tokens" in changed
        limit = "max_completion_tokens" if reasons else "max_tokens"
        ours = request.settings | {limit: self.budget(request, reasons)}
        if request.schema:
            schema = {"name": "answer", "strict": True, "schema": request.schema}
            ours["response_format"] = {"type": "json_schema", "json_schema": schema}
        ours = {name: value for name, value in ours.items() if name not in changed}
        if SWITCH in changed:
            ours[SWITCH] = request.think
        return {name: value for name, value in {**ours, **self.extra}.items() if value is not None}

    def _send(self, body: dict[str, Any]) -> Reply:
        try:
            reply = self.http.send("POST", self._url, json=body)
        except Unreachable as error:
            if self._reached:  # The server answered before, so it may only be restarting.
                raise
            raise SwmError(
                f"Cannot connect ({error.detail}). Check --base-url, and that the server is up.",
                file=self.address,
            ) from None
        self._reached = True
        return reply

    def _completion(self, reply: Reply, content: Any) -> _Completion:
        try:
            completion = _Completion.model_validate(content)
        except ValidationError:
            whole = content is not None or reply.body.lstrip().startswith(b"<")
            if self._completed or not whole or (isinstance(content, dict) and "choices" in content):
                raise Transient("a damaged reply") from None
            raise SwmError(
                "The reply is not a chat completion. Check --base-url, which often ends in /v1.",
                file=self.address,
            ) from None
        self._completed = True
        choice = completion.choices[0]
        if choice.finish_reason in FINISHED_BADLY:
            raise Transient("a model that failed midway")
        if not (choice.message or choice.is_filtered or choice.finish_reason == "length"):
            raise Transient("a damaged reply")
        return completion


def _answer(choice: _Choice, budget: int) -> str:
    if choice.is_filtered:
        raise Rejected(FILTER)
    # A chat template may have written the opening tag itself.
    text = (choice.message or _Message()).text.rpartition("</think>")[2].strip()
    if choice.finish_reason == "length" or "<think>" in text:
        raise CutShort(budget)
    if not text:
        raise Unreadable("a reply with no content: check the server's reasoning parser")
    return text


def _json(reply: Reply) -> Any:
    try:
        return json.loads(reply.body)
    except (ValueError, RecursionError):
        return None


def _holds_error(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("error"), dict)
