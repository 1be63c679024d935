"""Calls a function in a second Python process, which gives back all that it held when it ends.

`multiprocessing` would not do: a fork copies threads' locks, and a spawn runs the user's script
again. `subprocess.run` would not either, as on Ctrl-C it kills a training before that has saved.
"""

import logging
import logging.handlers
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from swm_jax.support.errors import SwmError
from swm_jax.support.signals import handling_stops

T = TypeVar("T")


def call_apart(function: Callable[..., T], *arguments: Any) -> T:
    """Returns `function(*arguments)`, which logs, raises and stops just as it would here."""
    pipe, theirs = Pipe()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,  # This closes when we die, however that happens.
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Otherwise it would get Ctrl-C from the terminal as well.
        )
    received: list[int] = []

    def pass_on(number: int) -> None:
        received.append(number)
        child.send_signal(number)

    with child, pipe, handling_stops(pass_on):
        try:
            pipe.send((logging.getLogger("swm_jax").getEffectiveLevel(), function, arguments))
            while isinstance(reply := pipe.recv(), logging.LogRecord):
                logging.getLogger(reply.name).handle(reply)
        except (EOFError, ConnectionError):
            reply = None, _ending(child.wait())
        with suppress(subprocess.TimeoutExpired):  # After this, closing its input ends it.
            child.wait(30)
    result, error = reply
    if received and not isinstance(error, SwmError | OSError):
        error = _ending(-received[0])
    if error:
        raise error
    return result


def _ending(code: int) -> BaseException:
    if code in (-signal.SIGINT, -signal.SIGTERM):
        return KeyboardInterrupt() if code == -signal.SIGINT else SystemExit(128 - code)
    cause = f"ended with exit code {code}"
    if code == -signal.SIGKILL:
        cause = "was killed, as happens when a machine or a job runs out of memory"
    return SwmError(f"The process that did this work {cause}. The same command continues it.")


class _LogSender(logging.handlers.QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        # A progress bar replaces `sys.stderr`, and only this process can write above its own bar.
        if sys.stderr is not sys.__stderr__ and record.name.startswith("swm_jax"):
            print("Warning: " * (record.levelno >= logging.WARNING) + record.msg, file=sys.stderr)
        else:
            self.queue.send(record)  # type: ignore[attr-defined]


def _answer(pipe: Any) -> None:
    def end_with_the_first_process() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_the_first_process, daemon=True).start()
    logging.basicConfig(handlers=[sender := _LogSender(pipe)], format="%(message)s")
    reply: tuple[Any, BaseException | None]
    try:
        level, function, arguments = pipe.recv()
        logging.getLogger("swm_jax").setLevel(level)
        reply = function(*arguments), None
    except BaseException as error:
        reply = None, _portable(error)
    with sender.lock:  # type: ignore[union-attr]
        pipe.send(reply)


def _portable(error: BaseException) -> BaseException:
    """Returns the error as a type that is sure to survive pickling."""
    if isinstance(error, SwmError):
        return SwmError(error.message, file=error.file, line=error.line, field=error.field)
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return error
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, error.strerror, error.filename)
    portable = RuntimeError(str(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


if __name__ == "__main__":
    _answer(Connection(int(sys.argv[1])))
