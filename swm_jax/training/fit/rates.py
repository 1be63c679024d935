"""The rates that estimates of time assume."""

from typing import NamedTuple

DISK_RATE, DOWNLOAD_RATE = 1e9, 1e8  # These are in bytes a second.
COMPILE_SECONDS = 50  # Compiling the 8B step for one row length took this long on two cores.
COMPILED_LAYER = 2e8  # That model has about this many parameters in a layer.
ASSUMED = (
    f"The times assume that the disk moves {DISK_RATE / 1e9:g} GB/s, that downloads run at "
    f"{DOWNLOAD_RATE / 1e6:g} MB/s, and that a row length compiles in up to {COMPILE_SECONDS} s. "
    "They are added up, though a run overlaps some of them."
)


class Speed(NamedTuple):
    devices: int
    tflops: float  # The model TFLOP/s that each device sustains on rows with no padding.
