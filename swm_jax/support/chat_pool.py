"""Sends many chat requests at once, and saves each answer in the cache as soon as it arrives."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any, NamedTuple

from swm_jax.support.cache import Answer, AnswerCache, cache_key
from swm_jax.support.chat import ChatClient, CutShort, Unreadable
from swm_jax.support.chat_errors import OverPlan, TooLong
from swm_jax.support.chat_request import ChatRequest, request_key
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure, Rejected
from swm_jax.support.progress import progress

log = logging.getLogger(__name__)

READ_ATTEMPTS = 3  # An unreadable reply is paid for too, so it gets few tries.

Report = Callable[[Failure | None], None]  # It is called with each request's failure, or None.
# A request's error or None, and whether the request before it already had an answer in the cache.
_Outcome = tuple[Exception | None, bool]


class Ask(NamedTuple):
    request: ChatRequest
    read: Callable[[str], Any]  # Turns the reply's text into a value, or raises `Unreadable`.


class Asker:
    def __init__(self, client: ChatClient, cache: AnswerCache) -> None:
        self._client, self._cache, self._repeats_itself = client, cache, False
        # The user's fields may be what turns thinking on or off.
        self._thinks_key = cache_key(client.model, "thinks", *sorted(client.extra.items()))
        self._thinks = bool(cache.get(self._thinks_key))

    def ask_or_miss(self, asks: Sequence[Ask]) -> None:
        """Asks a model that will be scored. Only its own faults may leave an answer missing.

        A fault of the server or the network is raised, so that it does not count against the model.
        """
        failures: list[Failure] = []
        with progress(f"Asking {self._client.model}", len(asks)) as advance:

            def report(failure: Failure | None) -> None:
                failures.extend(filter(None, [failure]))
                advance()

            self.ask_all(asks, report)
        if lost := [failure for failure in failures if not _is_the_models_fault(failure)]:
            raise SwmError(
                f"Requests that failed: {len(lost)}, the last on {lost[-1]}. The other answers are "
                "kept, and the same command asks for these again.",
                file=self._client.address,
            )
        for reason, count in Counter(failure.reason for failure in failures).items():
            log.warning("Answers missing from %s: %d, after %s.", self._client.model, count, reason)

    def ask_all(self, asks: Iterable[Ask], report: Report) -> None:
        """Sends the requests whose answers the cache lacks, and reports how each one ended."""
        self._client.http.stopped.clear()
        # Python waits at exit for the threads of a ThreadPoolExecutor, so a second Ctrl-C could
        # not end the program. The threads of this pool are daemons.
        with ThreadPool(self._client.server.concurrency) as pool:
            try:
                self._watch(self._outcomes(pool, asks), report)
            except BaseException as error:
                self._client.http.stopped.set()
                if isinstance(error, KeyboardInterrupt):
                    log.info("Saving the answers in flight. Press Ctrl-C again to abandon them.")
                pool.close()
                pool.join()
                raise

    def _outcomes(self, pool: ThreadPool, asks: Iterable[Ask]) -> Iterator[_Outcome]:
        """Yields each request's outcome as it ends. `asks` is read only as threads come free."""
        ended: SimpleQueue[tuple[bytes, Exception | None]] = SimpleQueue()
        running: dict[bytes, bool] = {}
        width = 1  # The first request goes alone, so that a wrong key or option is sent only once.
        cached = False
        for ask in asks:
            key = request_key(self._client.model, ask.request, self._client.extra)
            if key in running:
                continue
            follows_cached, cached = cached, self._cache.get(key) is not None
            if not cached:
                running[key] = follows_cached
                pool.apply_async(self._fetch, (key, ask), callback=ended.put)
            if len(running) == width:
                key, error = ended.get()
                yield error, running.pop(key)
                width = self._client.server.concurrency
        while running:
            key, error = ended.get()
            yield error, running.pop(key)

    def _watch(self, outcomes: Iterable[_Outcome], report: Report) -> None:
        """Reports each outcome, and stops at a lasting fault or at too many failures in a row."""
        in_a_row = 0
        for error, follows_cached in outcomes:
            if error is not None and not isinstance(error, Failure):
                raise error
            report(error)
            # A second run sends only the first run's failures, one after another. They were not
            # in a row if a cached answer lies between them, so that resets the count too.
            if error is None or follows_cached:
                in_a_row = 0
            if error is not None and not isinstance(error, Rejected):
                in_a_row += 1
            if in_a_row >= self._client.server.max_failures:
                raise SwmError(
                    f"Requests that failed in a row: {in_a_row}. The last one failed on {error}. "
                    "Fix that, or raise --max-failures to go past them.",
                    file=self._client.address,
                )

    def _fetch(self, key: bytes, ask: Ask) -> tuple[bytes, Exception | None]:
        """Runs in a worker thread, which saves the answer itself so that Ctrl-C cannot lose it."""
        try:
            self._cache.put(key, self._answer(key, ask))
        except Exception as error:
            return key, error
        return key, None

    def _answer(self, key: bytes, ask: Ask) -> Answer:
        """Asks again after an unreadable reply, unless the model has been seen to repeat itself."""
        attempts, unread = min(READ_ATTEMPTS, self._client.http.policy.retries + 1), []
        while True:
            text = None
            try:
                text, settings = self._complete(key, ask.request)
                return Answer(ask.read(text), settings)
            except CutShort:
                raise
            except Unreadable:
                self._repeats_itself |= text in unread
                unread.append(text)
                if self._repeats_itself or len(unread) == attempts:
                    raise

    def _complete(self, key: bytes, request: ChatRequest) -> tuple[str, dict[str, Any]]:
        """Sends a request, with more tokens if the model thinks although it was told not to.

        If the server's context or the plan has no room for those tokens, the usual budget is used.
        """
        if not (wide := self._client.with_room(request)):
            return self._send(key, request)
        if not self._thinks:
            with suppress(CutShort):
                return self._send(key, request)
        try:
            reply = self._send(key, wide)
        except OverPlan:
            with suppress(CutShort):  # It is the plan that is too small, and not the budget.
                return self._send(key, request)
            raise
        except TooLong:
            return self._send(key, request)
        except CutShort:
            self._learn_that_it_thinks()
            raise
        self._learn_that_it_thinks()
        return reply

    def _send(self, key: bytes, request: ChatRequest) -> tuple[str, dict[str, Any]]:
        """Records in the cache that a budget was too small, so that no run pays for it again."""
        if self._cache.get(cache_key(key.hex(), "cut at", budget := self._client.budget(request))):
            raise CutShort(budget)
        try:
            return self._client.complete(request)
        except CutShort as cut:
            self._cache.put(cache_key(key.hex(), "cut at", cut.budget), Answer(True, {}))
            raise

    def _learn_that_it_thinks(self) -> None:
        if not self._thinks:
            self._thinks = True
            log.info("A reply was cut short, so every request now has room for thinking.")
            self._cache.put(self._thinks_key, Answer(True, {}))


def _is_the_models_fault(failure: Failure) -> bool:
    return isinstance(failure, Unreadable | Rejected) and not isinstance(failure, TooLong)
