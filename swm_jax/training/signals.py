"""SIGTERM and Ctrl-C, held back until the run has saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swm_jax.models.qwen import hosts


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether any host has been told to stop.

    If one has, every host then exits as that signal would have made it. A second Ctrl-C does not
    wait. A second SIGTERM does, because a scheduler and its launcher may each send one.
    """
    received = 0

    def receive(number: int, frame: object) -> None:
        nonlocal received
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    def anywhere() -> int:
        return int(hosts.from_every_host(received).max())

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    earlier = {number: signal.signal(number, receive) for number in numbers}
    try:
        yield lambda: bool(anywhere())
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if code := anywhere():
        raise KeyboardInterrupt if code == signal.SIGINT else SystemExit(128 + code)
