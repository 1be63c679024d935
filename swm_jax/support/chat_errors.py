"""Works out what a chat server's error means. Each server words and numbers them differently."""

import json
import re
from typing import Any

from swm_jax.support.chat_address import key_remedy
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure, Rejected, Reply, Transient, without_key
from swm_jax.support.text import plain

FILTER = "the server's content filter"

_BILLING = "insufficient_quota|credit.balance|spend_limit_exceeded|billing_(hard_limit|not_active)"
_TOO_LONG = "context.(length|size|window)|prompt is too long"
_FILTERED = "content.(filter|policy)|moderation|flagged|data.inspection.failed"
_OVER_PLAN = "request too large.*tokens per min"
_BAD_KEY = "(invalid|incorrect).api.key|api.key.(not.valid|invalid)"
_BAD_MODEL = r"model\W*\S*\W*(not.found|does not exist)|(invalid|unknown|not a valid).model"


class Unexplained(Failure):
    """The server refuses something in the request, which may be one of our options."""


class TooLong(Rejected):
    """The prompt does not fit in the context that the server was started with."""


class OverPlan(TooLong):
    """One request needs more tokens than the account may use in a minute, so no wait helps."""


def refusal(
    reply: Reply, content: Any, api_key: str, key_variable: str, address: str
) -> Failure | SwmError:
    """Returns a `SwmError` if every other request would fail too, and otherwise a `Failure`.

    `content` is the reply's JSON, or None if it has none.
    """
    status, codes, said = _read_error(reply, content)
    message = plain(without_key(said, api_key)[:300])  # Only this is shown, since it has no key.

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, f"{codes} {said[:2000]}", re.IGNORECASE))

    # A filter's message may quote the prompt and so match any pattern, so it is tested first.
    if says(_FILTERED) and status < 429:
        return Rejected(FILTER, message)
    if says(_OVER_PLAN) or (status == 413 and says("rate.limit")):
        return OverPlan(
            "a request over the plan's rate limit of tokens per minute: raise that limit, or "
            "lower --max-tokens",
            message,
        )
    if says(_BILLING) or (status == 402 and reply.retry_after is None):
        cause = "The account is out of credit or quota. Check its billing."
    elif status in (402, 408, 409, 429) or (status >= 500 and not says(_TOO_LONG)):
        return Transient(f"status {status}", message, reply.retry_after)
    elif status == 413 or says(_TOO_LONG):
        return TooLong("a prompt too long for the server's context", message)
    elif status in (401, 403) or says(_BAD_KEY):
        cause = f"Access was refused. {key_remedy(key_variable)}"
    elif says(_BAD_MODEL):
        cause = "The server has no such model. Check --model."
    elif status in (404, 405) or 300 <= status < 400:
        cause = "Nothing answers here. Check --base-url, which often ends in /v1, and --model."
    else:
        return (Unexplained if status in (400, 422) else Failure)(f"status {status}", message)
    return SwmError(f"{cause} The server said, with status {status}: {message}", file=address)


def _read_error(reply: Reply, content: Any) -> tuple[int, str, str]:
    """Returns the error's status, its codes, and the server's own words, which may hold the key."""
    error = content.get("error") or content if isinstance(content, dict) else {}
    error = error if isinstance(error, dict) else {"message": error}
    said = error.get("message") or error.get("detail") or reply.body.decode(errors="replace")
    said = said if isinstance(said, str) else json.dumps(said)
    if isinstance(metadata := error.get("metadata"), dict) and "raw" in metadata:
        said += f": {metadata['raw']}"  # OpenRouter passes its provider's error on here.
    status = reply.status
    if status == 200:  # OpenRouter has sent its status before it knows of the error.
        status = error["code"] if isinstance(error.get("code"), int) else 500
    return status, " ".join(str(error.get(name) or "") for name in ("param", "code", "type")), said
