"""Runs ONNX models on the CPU."""

import os
from pathlib import Path
from typing import Any


def cpu_session(model: Path | bytes, threads: int) -> Any:
    # Unless this is set before its import, the library reports its use to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Between two runs its threads would spin, and take the cores from JAX.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
