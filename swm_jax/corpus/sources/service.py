"""What the clients of all services share: the rate limit, errors, paging and a run's counts."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from pydantic import AliasPath, Field, TypeAdapter, create_model

from swm_jax.support.errors import SwmError, located
from swm_jax.support.http import (
    Failure,
    Http,
    HttpPolicy,
    Rejected,
    Reply,
    Transient,
    Unreachable,
    shown,
    web_address,
    without_key,
)
from swm_jax.support.text import plain

log = logging.getLogger(__name__)

MAX_PAGES = 20_000
TIMEOUT = 60
MAX_REPLY_BYTES = 2**26  # This is large because Kalshi lists all of its series in one reply.
FAILURES_IN_A_ROW = 3  # Each has already been retried, so this many mean that the service is down.
KEPT = "Everything that arrived is stored. Run the same command to continue."

T = TypeVar("T")
Paging = tuple[str, str]  # The name of the cursor in a request, and its dotted path in a reply.


@dataclass(frozen=True)
class Connection:
    base_url: str | None = None  # This replaces the service's own address.
    per_minute: float | None = None  # This replaces the service's rate limit. 0 means no limit.
    retries: int = 5


class Refused(Rejected):
    """The service refused one request, with a 4xx status that a retry would not change."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"status {status}", detail)
        self.status = status


class Missing(Refused):
    """The service has nothing at this address."""


class Service:
    def __init__(
        self,
        url: str,
        per_minute: float,
        connection: Connection,
        key: str = "",
        many_hosts: bool = False,
        pause: float = 0,
    ) -> None:
        """`pause` is the least wait, in seconds, after the service asks us to slow down."""
        if not (address := web_address(connection.base_url or url)):
            raise SwmError(
                "Give an address that starts with http:// or https://, with no password.",
                field="--base-url",
            )
        self._url, self.address, self._key = address, shown(address), key
        self._many_hosts, self._pause = many_hosts, pause
        rate = per_minute if connection.per_minute is None else connection.per_minute
        policy = HttpPolicy(TIMEOUT, connection.retries, rate, max_bytes=MAX_REPLY_BYTES)
        headers = {"User-Agent": "swm_jax"} | ({"X-Api-Key": key} if key else {})
        self._http = Http(policy, headers)
        # Until one request has got through, a failure to connect is taken for a wrong address. That
        # does not hold with many hosts, as with feeds.
        self._reached = many_hosts

    def get(self, path: str, shape: type[T], **parameters: Any) -> T:
        """Fetches JSON, and validates it as `shape`.

        Raises `Failure` if only this request failed, and `SwmError` if all others would fail too.
        """
        return self.fetch(self.url_of(path), lambda reply: self._read(reply, shape), parameters)

    def url_of(self, path: str) -> str:
        return self._url._replace(path=(self._url.path or "").rstrip("/") + path).url

    def fetch(self, url: str, read: Callable[[Reply], T], parameters: Any = None) -> T:
        def attempt() -> T:
            try:
                reply = self._http.send("GET", url, params=parameters)
            except Unreachable as error:
                if self._reached:
                    raise
                raise SwmError(
                    f"Cannot connect ({error.detail}). Check the address and the network.",
                    file=self.address,
                ) from None
            self._reached = True
            if reply.status >= 400:
                raise self._refusal(reply)
            return read(reply)

        return self._http.with_retries(attempt)

    def rows(
        self, path: str, key: str, shape: Any, paging: Paging = ("", ""), **parameters: Any
    ) -> Iterator[Any]:
        """Yields the list under `key`, page by page until one has no cursor.

        A short page does not mean that the list ended.
        """
        cursors: set[str] = set()
        for _ in range(MAX_PAGES):
            page = self.get(path, _page(key, shape, paging[1]), **parameters)
            yield from page.rows or ()
            if not page.cursor:
                return
            if page.cursor in cursors:
                raise Failure("a page that came twice", f"the service ignores {paging[0]}")
            cursors.add(page.cursor)
            parameters[paging[0]] = page.cursor
        raise Failure(f"over {MAX_PAGES:,} pages", "choose fewer markets")

    def _read(self, reply: Reply, shape: type[T]) -> T:
        if reply.status >= 300:
            raise SwmError(
                "This address redirects. Give the new one as --base-url.", file=self.address
            )
        try:
            content = json.loads(reply.body)
        except (ValueError, RecursionError):
            raise Transient("a reply that is not JSON", self._quote(reply)) from None
        try:
            with located():
                return TypeAdapter(shape).validate_python(content)
        except SwmError as error:
            detail = without_key(f"{error.field}: {error.message}", self._key)
            raise Failure("a reply of an unknown shape", detail) from None

    def _refusal(self, reply: Reply) -> Exception:
        if reply.status == 451:
            return SwmError(
                "The service is not available in your country (status 451).", file=self.address
            )
        if reply.status in (408, 429) or reply.status >= 500:
            wait = max(reply.retry_after or 0, self._pause if reply.status == 429 else 0)
            return Transient(f"status {reply.status}", self._quote(reply), wait)
        return (Missing if reply.status == 404 else Refused)(reply.status, self._quote(reply))

    def _quote(self, reply: Reply) -> str:
        if self._many_hosts:  # An error page may repeat a feed's address, which may be a secret.
            return ""
        return plain(without_key(reply.body.decode(errors="replace"), self._key)[:200])


@cache
def _page(key: str, shape: Any, cursor: str) -> Any:
    return create_model(
        "Page",
        rows=(list[shape] | None, Field(alias=key)),
        cursor=(str | None, Field(None, validation_alias=AliasPath(*cursor.split(".")))),
    )


@dataclass
class Outcome:
    """Counts what one run collected, and stops the run if the service keeps failing."""

    counts: Counter[str] = field(default_factory=Counter)
    # The requests that are left for the next run, counted by their cause.
    pending: Counter[str] = field(default_factory=Counter)
    _in_a_row: int = 0

    def succeeded(self) -> None:
        self._in_a_row = 0

    def failed(self, failure: Failure, address: str) -> None:
        if not self.pending[failure.reason]:
            log.warning("A request is left for the next run, after %s.", failure)
        self.pending[failure.reason] += 1
        self._in_a_row += not isinstance(failure, Rejected)
        if self._in_a_row == FAILURES_IN_A_ROW:
            raise SwmError(f"The service keeps failing, with {failure}. {KEPT}", file=address)
