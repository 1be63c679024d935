"""A client for OpenAI-compatible chat servers, which learns what each server refuses."""

import json
import logging
import os
import re
import threading
from collections import Counter
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError
from urllib3.util import Url

from swm_jax.errors import SwmError
from swm_jax.net.access import read_key, shown, web_address
from swm_jax.net.cache import cache_key
from swm_jax.net.http import Failure, Http, HttpPolicy, Rejected, Reply, Transient, Unreachable
from swm_jax.net.refusals import Refusal

log = logging.getLogger(__name__)

OPENAI_URL = "https://api.openai.com/v1"
REASONING_TOKENS = 4096  # Added to the budget of a model that counts hidden reasoning in it.

# What we ask of every server. Each has its own switch for thinking, so both are sent.
SETTINGS = {
    "temperature": 0,
    "chat_template_kwargs": {"enable_thinking": False},
    "reasoning_effort": "none",
}
THINKING = SETTINGS | {
    "chat_template_kwargs": {"enable_thinking": True},
    "reasoning_effort": "medium",
}


class ChatRequest(NamedTuple):
    prompt: str
    schema: dict[str, Any] | None  # Of the answer, for the servers that enforce one.
    answer_tokens: int  # The most that a good answer takes.
    think: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return THINKING if self.think else SETTINGS


class Unreadable(Failure):
    """The model replied, at a cost, but with no usable answer."""


class _Piece(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Piece] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(piece.text for piece in self.content if piece.type == "text")
        return self.content or ""


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def request_key(model: str, request: ChatRequest) -> bytes:
    """Leaves out the address and the token budget, which do not change a finished answer."""
    return cache_key(model, request.prompt, request.schema, request.settings)


def estimated_tokens(prompt: str) -> int:
    """A token for each digit, sign or character outside ASCII, and for up to 8 letters."""
    return len(re.findall(r"[A-Za-z]{1,8}|\S", prompt)) + 30  # 30 for the chat template.


class ChatClient:
    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        policy: HttpPolicy | None = None,
        max_tokens: int | None = None,
    ) -> None:
        """The key comes from OPENAI_API_KEY, and the default address from OPENAI_BASE_URL."""
        self.model, self.max_tokens = model, max_tokens
        self._key = read_key("OPENAI_API_KEY")
        url = _chat_url(base_url or os.environ.get("OPENAI_BASE_URL") or (self._key and OPENAI_URL))
        self._url, self.address = url.url, shown(url)
        secret_headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self.http = Http(policy or HttpPolicy(), secret_headers)
        self.tokens: Counter[str] = Counter()  # "input" and "output", as the server reports them.
        self._refused: set[str] = set()
        self._reached = self._completed = False
        self._lock = threading.Lock()

    def complete(self, request: ChatRequest) -> tuple[str, dict[str, Any]]:
        """The answer without any thinking, and the settings that the server really took.

        Raises `Failure` if this request failed, and `SwmError` if all others would too.
        """
        refused: list[str] = []
        try:
            completion, settings = self.http.with_retries(lambda: self._post(request, refused))
        except Unreachable as error:
            raise SwmError(
                f"The server has gone ({error.detail}). Start it, and run the same command again.",
                file=self.address,
            ) from None
        with self._lock:
            # Only now is it sure that the parameters were at fault, and not the prompt.
            for name in sorted(set(refused) - self._refused):
                instead = "max_completion_tokens" if name == "max_tokens" else "its default"
                log.info("The server refuses %s, so it gets %s.", name, instead)
                self._refused.add(name)
            usage = completion.usage or _Usage()
            self.tokens.update(input=usage.prompt_tokens or 0, output=usage.completion_tokens or 0)
        if "response_format" in settings:
            settings["response_format"] = "json_schema"
        return _answer(completion.choices[0]), settings

    def _post(self, request: ChatRequest, refused: list[str]) -> tuple[_Completion, dict[str, Any]]:
        messages = [{"role": "user", "content": request.prompt}]
        while True:
            settings = self._settings(request, refused)
            reply = self._send({"model": self.model, "messages": messages, **settings})
            content = _json(reply)
            if reply.status == 200 and not _holds_error(content):
                return self._completion(reply, content), settings
            refusal = Refusal.of(reply, content, self._key)
            name = refusal.refused_parameter(settings.keys() - {"max_completion_tokens"})
            if name is None:
                raise refusal.error(self.address)
            refused.append(name)

    def _settings(self, request: ChatRequest, newly_refused: list[str]) -> dict[str, Any]:
        budget = request.answer_tokens + REASONING_TOKENS * request.think
        settings = request.settings | {"max_tokens": self.max_tokens or budget}
        if request.schema:
            schema = {"name": "answer", "strict": True, "schema": request.schema}
            settings["response_format"] = {"type": "json_schema", "json_schema": schema}
        with self._lock:
            refused = self._refused.union(newly_refused)
        if "max_tokens" in refused:  # Reasoning models do, and may be unable to stop thinking.
            budget = self.max_tokens or request.answer_tokens + REASONING_TOKENS
            settings["max_completion_tokens"] = budget
        return {name: value for name, value in settings.items() if name not in refused}

    def _send(self, body: dict[str, Any]) -> Reply:
        try:
            reply = self.http.send("POST", self._url, json=body)
        except Unreachable as error:
            if self._reached:  # It may be restarting.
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
        if completion.choices[0].finish_reason in ("error", "abort"):
            raise Transient("a model that failed midway")
        return completion


def _answer(choice: _Choice) -> str:
    # A chat template may have written the opening tag itself.
    text = choice.message.text.rpartition("</think>")[2].strip()
    if choice.finish_reason == "length" or "<think>" in text:
        raise Unreadable("a reply cut short by the token budget: raise --max-tokens")
    if choice.finish_reason == "content_filter":
        raise Rejected("the server's content filter")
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


def _chat_url(base_url: str) -> Url:
    if not (url := web_address(base_url)):
        raise SwmError(
            "Give the server's address, such as http://127.0.0.1:8000/v1, here or in "
            "OPENAI_BASE_URL. Any key goes in OPENAI_API_KEY.",
            field="--base-url",
        )
    base = (url.path or "").rstrip("/").removesuffix("/chat/completions")
    return url._replace(path=f"{base}/chat/completions")
