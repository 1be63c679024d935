"""Many chat requests at once. Each answer is in the cache before anything else happens to it."""

import logging
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple

from swm_jax.errors import SwmError
from swm_jax.net.cache import Answer, AnswerCache
from swm_jax.net.chat import ChatClient, ChatRequest, Unreadable, request_key
from swm_jax.net.http import Failure, Rejected

log = logging.getLogger(__name__)

READ_ATTEMPTS = 3  # Each is paid for, and at temperature 0 they seldom differ.


class Ask(NamedTuple):
    request: ChatRequest
    read: Callable[[str], Any]  # From an answer's text to its value. Raises `Unreadable`.


class Asker:
    def __init__(
        self, client: ChatClient, cache: AnswerCache, concurrency: int, max_failures: int
    ) -> None:
        self._client, self._cache = client, cache
        self._concurrency, self._max_failures = concurrency, max_failures
        self._todo: SimpleQueue[tuple[bytes, Ask] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[bytes, Exception | None]] = SimpleQueue()
        self._in_flight: set[bytes] = set()
        self._failures_in_a_row = 0

    def ask_all(self, asks: Iterable[Ask], report: Callable[[Failure | None], None]) -> None:
        """Sends what the cache lacks, and reports each outcome. Only those in flight are held."""
        self._client.http.stopped.clear()
        # Daemons, unlike an executor's threads, let a second Ctrl-C end the program.
        workers = [
            threading.Thread(target=self._work, daemon=True) for _ in range(self._concurrency)
        ]
        for worker in workers:
            worker.start()
        try:
            width = 1  # The first goes alone, so that a wrong key or parameter is sent but once.
            for ask in asks:
                key = request_key(self._client.model, ask.request)
                if key in self._in_flight:
                    continue
                if self._cache.get(key):
                    # Otherwise a second run would meet all of the first's failures in a row.
                    self._failures_in_a_row = 0
                    continue
                self._in_flight.add(key)
                self._todo.put((key, ask))
                if len(self._in_flight) == width:
                    self._collect(report)
                    width = self._concurrency
            while self._in_flight:
                self._collect(report)
        except KeyboardInterrupt:
            log.info("Saving the answers in flight. Press Ctrl-C again to abandon them.")
            raise
        finally:
            self._client.http.stopped.set()
            for _ in workers:
                self._todo.put(None)
            for worker in workers:
                worker.join()

    def _collect(self, report: Callable[[Failure | None], None]) -> None:
        key, error = self._done.get()
        self._in_flight.remove(key)
        if error is not None and not isinstance(error, Failure):
            raise error
        report(error)
        if not isinstance(error, Rejected):
            self._failures_in_a_row = self._failures_in_a_row + 1 if error else 0
        if self._failures_in_a_row >= self._max_failures:
            raise SwmError(
                f"Requests that failed in a row: {self._max_failures}. The last met {error}. "
                "Mend that, or raise --max-failures to go past them.",
                file=self._client.address,
            )

    def _work(self) -> None:
        for key, ask in iter(self._todo.get, None):
            try:
                self._cache.put(key, self._answer(ask))
                self._done.put((key, None))
            except Exception as error:  # The main thread raises it, or counts it.
                self._done.put((key, error))

    def _answer(self, ask: Ask) -> Answer:
        attempts = min(READ_ATTEMPTS, self._client.http.policy.retries + 1)
        while True:
            try:
                text, settings = self._client.complete(ask.request)
                return Answer(ask.read(text), settings)
            except Unreadable:
                if not (attempts := attempts - 1):
                    raise
