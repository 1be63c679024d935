"""HTTP requests with a rate limit, time-outs and retries, whose API keys stay out of the logs."""

import json
import logging
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cache, reduce
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import requests
import tenacity
import urllib3
from urllib3.util import Url, parse_url

from swm_jax.support.chat_settings import DEFAULT_SERVER
from swm_jax.support.errors import SwmError

log = logging.getLogger(__name__)

SHORTEST_KEY = 8  # Local servers take any word as a key, and hiding "x" would garble the log.
_keys: set[str] = set()  # These are the keys that this process has read.
CONNECT_SECONDS = 20  # When it is busy, GDELT is reported to take 12 seconds to connect.
MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 900  # A longer wait means that a quota is spent, so the run stops.

T = TypeVar("T")


def read_key(variable: str) -> str:
    """Reads an API key from the environment, and hides it in every log line from then on."""
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):  # The error from `requests` would quote the key.
        raise SwmError(
            "The key holds a space, a line break or a character outside ASCII. Copy it again.",
            field=variable,
        )
    hide_in_logs(key)
    return key


def hide_in_logs(key: str) -> None:
    if len(key) >= SHORTEST_KEY:
        _keys.add(key)
        _keep_keys_out_of_logs()


@cache
def _keep_keys_out_of_logs() -> None:
    """Covers every logger, because urllib3 logs addresses and any header that it cannot parse."""
    make_record = logging.getLogRecordFactory()

    def make_clean_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        try:
            text = record.getMessage()
        except (TypeError, ValueError, KeyError):  # A faulty log call must not raise here.
            text = f"{record.msg} {record.args}"
        if record.exc_info:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1]))
        # The longest goes first, because one key may be a part of another.
        clean = reduce(without_key, sorted(_keys, key=len, reverse=True), text)
        if clean != text:
            record.msg, record.args, record.exc_info = clean, None, None
        return record

    logging.setLogRecordFactory(make_clean_record)


def without_key(message: str, key: str) -> str:
    """Hides the key, which some servers echo in their errors.

    Call this before shortening a message, or a part of the key might be left in it.
    """
    for secret in filter(None, [key, json.dumps(key)[1:-1], quote(key, safe="")]):
        message = message.replace(secret, "[key]")
    return message


def web_address(text: str) -> Url | None:
    """Parses an address. Returns None unless it is HTTP or HTTPS, with a host and no password."""
    try:
        url = parse_url(text.strip())
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.host and not url.auth else None


def shown(url: Url) -> str:
    """Returns the address without its query string, which may hold a key."""
    return url._replace(query=None, fragment=None).url


@dataclass(frozen=True)
class HttpPolicy:
    timeout: float = DEFAULT_SERVER.timeout  # The seconds allowed for one whole reply.
    retries: int = DEFAULT_SERVER.retries
    per_minute: float = 0  # The most requests a minute, retries included. 0 sets no limit.
    backoff: float = 0.5  # The seconds before the first retry. The wait doubles with each one.
    max_bytes: int = 2**24  # The largest reply that is accepted, once it is decompressed.


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks us to wait, if it says."""
        for header, unit in (("retry-after-ms", 0.001), ("Retry-After", 1)):
            with suppress(KeyError, ValueError):
                return max(0, float(self.headers[header]) * unit)
        moment = parsedate_tz(self.headers.get("Retry-After", ""))
        return max(0, mktime_tz(moment) - time.time()) if moment else None


class Failure(Exception):
    """One request failed, but others may still succeed. Failures are counted by `reason`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason} ({detail})" if detail else reason)
        self.reason, self.detail = reason, detail


class Rejected(Failure):
    """The fault lies in this one request, so it says nothing about the others."""


class Transient(Failure):
    """The same request may succeed later."""

    def __init__(self, reason: str, detail: str = "", retry_after: float | None = None) -> None:
        super().__init__(reason, detail)
        self.retry_after = retry_after or 0


class Unreachable(Transient):
    """No connection could be made."""


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """`requests` prepares a redirect even if it is not to follow it, and fails on a bad one."""


class Http:
    """Many threads may use one `Http`. They share its rate limit and its pauses."""

    def __init__(self, policy: HttpPolicy, secret_headers: Mapping[str, str] | None = None) -> None:
        self.policy = policy
        self.retried: set[str] = set()  # The reasons for which a request has been retried.
        self.stopped = threading.Event()  # Set it to end all waiting, and to send nothing more.
        self._secret_headers = secret_headers or {}
        self._lock = threading.Lock()
        self._thread = threading.local()  # Threads cannot safely share a `requests.Session`.
        self._next_turn = 0.0

    def send(self, method: str, url: str, **arguments: Any) -> Reply:
        """Sends a request once. It follows no redirect, so that a key reaches no other server."""
        self._wait_for_turn()
        deadline = time.monotonic() + self.policy.timeout
        try:
            with self._session(url).request(
                method,
                url,
                timeout=(CONNECT_SECONDS, self.policy.timeout),
                allow_redirects=False,
                stream=True,
                **arguments,
            ) as response:
                body = _body(response, deadline, self.policy.max_bytes)
                return Reply(response.status_code, response.headers, body)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _transient(error) from None

    def with_retries(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` again after each `Transient` failure, until the retries are spent.

        `urllib3.Retry` cannot do this. It never sees the body, which may be damaged or hold an
        error under status 200, and it obeys Retry-After only in the thread that received it.
        """
        first, longest = self.policy.backoff, MAX_BACKOFF_SECONDS
        backoff = tenacity.wait_exponential(first, longest)
        # Without jitter, threads that failed together would all come back together.
        jitter = tenacity.wait_random_exponential(first / 2, longest / 2)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            after=self._hold_back_all_threads,
            stop=tenacity.stop_after_attempt(self.policy.retries + 1),
            wait=lambda state: max(_failure(state).retry_after, backoff(state)) + jitter(state),
            before_sleep=self._log_first_retry,
            sleep=self._sleep,
            reraise=True,
        )(attempt)

    def _session(self, url: str) -> requests.Session:
        """Returns this thread's session for the server, which keeps its connection open."""
        sessions, server = vars(self._thread), urlsplit(url).netloc
        if server not in sessions:
            session = sessions[server] = _Session()
            session.headers.update(self._secret_headers)
            # Read the proxy settings only once. Otherwise `requests` spends a quarter of each
            # request's time on the environment, and lets a .netrc file replace the key.
            settings = session.merge_environment_settings(url, {}, None, None, None)
            session.proxies, session.verify = settings["proxies"], settings["verify"]
            session.trust_env = False
        return sessions[server]

    def _hold_back_all_threads(self, state: tenacity.RetryCallState) -> None:
        """A server's Retry-After applies to all of our requests, not only the one that failed."""
        failure = _failure(state)
        if failure.retry_after > MAX_RETRY_AFTER_SECONDS:
            raise SwmError(
                f"The server asks for a wait of {failure.retry_after / 60:,.0f} minutes: "
                f"{failure}. Run the same command after that."
            )
        with self._lock:
            self._next_turn = max(self._next_turn, time.monotonic() + failure.retry_after)

    def _log_first_retry(self, state: tenacity.RetryCallState) -> None:
        failure = _failure(state)
        with self._lock:
            if failure.reason not in self.retried:
                log.info("Retrying after %s.", failure)
            self.retried.add(failure.reason)

    def _wait_for_turn(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            if self.policy.per_minute:
                self._next_turn = turn + 60 / self.policy.per_minute
        self._sleep(turn - now)

    def _sleep(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise Failure("the run was stopped")


def _body(response: requests.Response, deadline: float, max_bytes: int) -> bytes:
    """Reads a reply by a deadline. `requests` times each read alone, so a trickle never ends."""
    body = bytearray()
    while chunk := response.raw.read1(2**16, decode_content=True):
        body += chunk
        if time.monotonic() > deadline:
            raise Transient("a time-out")
        if len(body) > max_bytes:
            raise Failure(f"a reply of over {max_bytes:,} bytes")
    return bytes(body)


def _transient(error: BaseException) -> Transient:
    """Describes a network error by its root cause, since the others quote the whole address."""
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    detail = getattr(causes[-1], "strerror", None) or type(causes[-1]).__name__
    if any(isinstance(cause, urllib3.exceptions.MaxRetryError) for cause in causes):
        return Unreachable("no connection", detail)
    if isinstance(causes[-1], TimeoutError):
        return Transient("a time-out")
    return Transient("a broken connection", detail)


def _failure(state: tenacity.RetryCallState) -> Transient:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, Transient)
    return failure
