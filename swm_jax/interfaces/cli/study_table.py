"""Prints what a study would need, for `swm reproduce --dry-run`."""

from typing import Any

from swm_jax.support.tables import Table
from swm_jax.training.fit.rates import ASSUMED, DOWNLOAD_RATE
from swm_jax.workflows.study.needs import SLOW_BASELINES, StudyNeeds

HOURS, SO_FAR, KEPT, PEAK = "Hours", "Hours so far", "GB kept", "GB at its peak"


def print_needs(needs: StudyNeeds) -> None:
    request, rows, so_far = needs.schedule.request, list[dict[str, Any]](), 0.0

    def add(title: str, seconds: float | None, kept: float, passing: float = 0) -> None:
        nonlocal so_far
        so_far += (seconds or 0) / 3600
        hours = {} if seconds is None else {HOURS: seconds / 3600, SO_FAR: so_far}
        rows.append({"Step": title, **hours, KEPT: kept / 1e9, PEAK: (kept + passing) / 1e9})

    for backbone, size in needs.downloads.items():
        if backbone in needs.unknown_sizes:
            rows.append({"Step": f"Fetch {backbone}", HOURS: "unknown", KEPT: "unknown"})
        elif size:
            add(f"Fetch {backbone}", size / DOWNLOAD_RATE, size)
    for step in needs.schedule.steps:
        if step in needs.costs:
            add(step.title, *needs.costs[step])
        else:
            rows.append({"Step": step.title, HOURS: "done"})
    fetched = sum(needs.downloads.values())
    kept = fetched + sum(cost.kept for cost in needs.costs.values())
    peak = (needs.disk + fetched) / 1e9
    rows.append({"Step": "Total", HOURS: needs.hours, KEPT: kept / 1e9, PEAK: peak})

    devices, tflops = request.preset.speed
    notes = [
        f"At the peak, {needs.disk / 1e9:,.1f} GB more lie in {request.out}, and "
        f"{fetched / 1e9:,.1f} GB more in the hub's cache (HF_HOME).",
        "A first report is written after the steps that forecast.",
        *(f"Not counted: fetching {name}, whose size is unknown." for name in needs.unknown_sizes),
        *(f"Not counted: {step.title}. {fault}" for step, fault in needs.faults.items()),
        "The baselines' hours are not estimated, and the total leaves them out.",
        *([SLOW_BASELINES] if needs.tuned else []),
        "These are estimates from the records and the models' shapes. No step was timed here.",
        f"Our models use {devices} device(s), each sustaining {tflops:g} TFLOP/s. `swm doctor` "
        "measures the real speed.",
        ASSUMED,
        "A step that was stopped is counted whole, apart from the disk that it already holds.",
    ]
    formats = {HOURS: ".2f", SO_FAR: ".2f", KEPT: "z,.1f", PEAK: "z,.1f"}
    Table(f"The steps of the preset {request.preset.name}", rows, notes, formats).show(45)
