"""What a request to a chat server asks for, and the key that its answer is cached under."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from swm_jax.support.cache import cache_key
from swm_jax.support.errors import SwmError

# Every request asks for these. Servers differ in how thinking is turned off, so both ways are sent.
SETTINGS = {
    "temperature": 0,
    "chat_template_kwargs": {"enable_thinking": False},
    "reasoning_effort": "none",
}
THINKING = SETTINGS | {
    "chat_template_kwargs": {"enable_thinking": True},
    "reasoning_effort": "medium",
}
_NOT_THE_USERS = {
    "model": "Name the model in the usual way.",
    "messages": "It holds the prompt.",
    "max_tokens": "Give --max-tokens.",
    "max_completion_tokens": "Give --max-tokens.",
}


class ChatRequest(NamedTuple):
    prompt: str
    schema: dict[str, Any] | None  # The JSON schema of the answer, which some servers enforce.
    answer_tokens: int  # The most tokens that a good answer needs.
    think: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return THINKING if self.think else SETTINGS


def extra_fields(given: Mapping[str, Any] | str | None) -> dict[str, Any]:
    """Checks the fields that a user adds to every request, given as a dict or as JSON."""
    try:
        fields = json.loads(given) if isinstance(given, str) else dict(given or {})
        fields = json.loads(json.dumps(fields, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        fault = """Give a JSON object, such as '{"top_k": 1, "enable_thinking": false}'."""
    elif name := next((name for name in _NOT_THE_USERS if name in fields), None):
        fault = f"The field {name} cannot be set here. {_NOT_THE_USERS[name]}"
    elif fields.get("stream"):
        fault = "A streamed reply cannot be read. Leave out the field stream."
    else:
        return fields
    raise SwmError(fault, field="--extra-body")


def request_key(model: str, request: ChatRequest, extra: Mapping[str, Any] | None = None) -> bytes:
    """Returns a request's cache key. It omits the token budget, which changes no whole answer."""
    return cache_key(model, request.prompt, request.schema, {**request.settings, **(extra or {})})


def estimated_tokens(prompt: str) -> int:
    """Counts one token for each run of up to 8 ASCII letters, and one for any other character."""
    return len(re.findall(r"[A-Za-z]{1,8}|\S", prompt)) + 30  # The chat template adds about 30.
