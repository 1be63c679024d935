import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from swm_jax import SwmError
from swm_jax.support.files import read_json
from swm_jax.workflows.study.apart import call_apart

# The work holds back a signal, as training does, and says when it has started and saved.
PROGRAM = """
from swm_jax.workflows.study.apart import call_apart
WORK = '''
import signal, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(number))
print("started", flush=True)
while not got:
    time.sleep(0.01)
print("saved", *got, flush=True)
'''
call_apart(exec, WORK, {})
print("went on")
"""


def test_results_logs_and_errors_come_back(caplog, tmp_path):
    assert call_apart(os.getppid) == os.getpid()
    call_apart(logging.getLogger("swm_jax.training").info, "Step %d.", 3)
    assert caplog.messages == ["Step 3."]
    with pytest.raises(SwmError, match=r"absent: There is no such file"):
        call_apart(read_json, tmp_path / "absent")
    with pytest.raises(IsADirectoryError, match=str(tmp_path)):
        call_apart(Path.read_text, tmp_path)
    with pytest.raises(RuntimeError, match="division by zero") as fault:
        call_apart(eval, "1 / 0")
    assert "ZeroDivisionError" in fault.value.__notes__[0]
    with pytest.raises(SwmError, match="runs out of memory"):
        call_apart(signal.raise_signal, signal.SIGKILL)


@pytest.mark.parametrize(
    ("number", "output", "code"),
    [
        (signal.SIGTERM, "saved 15\n", 143),
        (signal.SIGINT, "saved 2\n", -2),
        (signal.SIGKILL, "", -9),
    ],
)
def test_a_signal_reaches_the_work_once_and_a_kill_leaves_nothing_running(number, output, code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", PROGRAM]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as first:
        assert first.stdout.readline() == "started\n"
        os.killpg(first.pid, number)  # A terminal signals the whole group.
        # The output ends only when both processes have.
        assert first.communicate(timeout=120)[0] == output
    assert first.returncode == code
