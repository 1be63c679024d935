"""From a folder of records to the report. Everything is fetched and checked before any training."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask this.

from swm_jax.corpus.records import Locations
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import (
    check_output,
    check_unused,
    json_kind,
    locked,
    read_versioned,
    write_json,
)
from swm_jax.training.step import is_known
from swm_jax.workflows.study import our_needs
from swm_jax.workflows.study.apart import call_apart
from swm_jax.workflows.study.needs import SLOW_BASELINES, Call, StudyNeeds
from swm_jax.workflows.study.records import read_records
from swm_jax.workflows.study.results import REPORT, write_results
from swm_jax.workflows.study.schedule import Schedule, StudyRequest
from swm_jax.workflows.study.steps import BaselineStep, Step

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STUDY = "study.json"
# These settings do not change what is learned. Most are remedies for a run that does not fit.
_FREE_TO_CHANGE = (
    "preflight",
    "replicas",
    "network.remat",
    "packing.",
    "wandb_project",
    "data.max_unlabelled",
)


def reproduce(
    data: Location,
    out: Location,
    preset: str = "cpu",
    skip: Sequence[str] = (),
    methods: Locations = (),
    server: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[str]:
    """Runs every method on a folder of records, and writes `out/report.html`.

    If `data` is a folder called swm-bench, the paper's records are fetched into it as needed.
    `skip` names steps to leave out, and `methods` are files with baselines of your own. `server`
    holds a prompted model's settings, such as `model` and `base_url`. `overrides` apply to every
    training config. Returns what was skipped, and why.
    """
    return run_study(StudyRequest.of(data, out, preset, skip, methods, server, overrides))


def run_study(request: StudyRequest) -> list[str]:
    _check_folder(request)
    # JAX keeps most of a GPU's memory until its process ends, and the baselines need that memory
    # afterwards. But if the caller has already started JAX, a second process would find none left.
    call: Call = _here if backends_are_initialized() else call_apart
    config = request.main_config()
    with locked(request.out / STUDY):
        is_new = not (request.out / STUDY).exists()
        if is_new and "swm" not in request.skip and is_known(config.backbone):
            call(our_needs.check_accelerator, config)  # This needs no download, so it comes first.
        needs = _needs(request, call, request.preset.strict)
        if config.preflight:
            needs.check_disk()
        needs.check_machine()
        needs.fetch()
        write_json(request.out / STUDY, _identity(needs.schedule))
        return _run_stages(needs, call)


def estimate(request: StudyRequest) -> StudyNeeds:
    """Works out what is left to do. This fetches the records and the tokenizers, but no weights."""
    _check_folder(request)
    return _needs(request, _here, strict=False)


def prefetch(request: StudyRequest) -> StudyNeeds:
    """Fetches all that the study will read, so that it can run on a machine that is offline."""
    _check_folder(request)
    needs = _needs(request, _here, request.preset.strict)
    if request.main_config().preflight:
        needs.check_disk(only_downloads=True)
    needs.fetch()
    return needs


def _run_stages(needs: StudyNeeds, call: Call) -> list[str]:
    """Runs the steps that are left, with a report after each stage. Returns what was skipped."""
    schedule, to_come, count = needs.schedule, needs.left, len(needs.left)
    log.info(
        "Everything is checked. Steps to run: %d, with up to %.1f GB more on disk. Apart from "
        "any baselines, they take about %.1f hours.",
        *(count, needs.disk / 1e9, needs.hours),
    )
    if needs.tuned:
        log.info("%s", SLOW_BASELINES)
    failed: dict[Step, str] = {}
    for stage in schedule.stages:
        if not (left := [step for step in stage if step in to_come]):
            continue
        run = call if stage in schedule.our_stages else _here
        reasons = run(_run_steps, left, count - len(to_come) + 1, count)
        failed |= {step: why for step, why in zip(left, reasons, strict=True) if why}
        to_come = [step for step in to_come if step not in left]
        if to_come and not all(reasons) and write_results(schedule, to_come, failed) is not None:
            log.info("The report so far is %s.", schedule.request.out / REPORT)
    if (skipped := write_results(schedule, (), failed)) is None:
        raise SwmError("Every method was skipped. Skip fewer.", field="--skip")
    return skipped


def _run_steps(steps: list[Step], first: int, count: int) -> list[str | None]:
    """Runs the steps, and returns for each why it failed, if it is a baseline that did."""
    reasons: list[str | None] = []
    for number, step in enumerate(steps, first):
        log.info("[%d/%d] %s.", number, count, step.title)
        try:
            step.run()
            reasons.append(None)
        except Exception as error:
            if not isinstance(step, BaselineStep):
                raise
            # One baseline's fault should not cost the others their night.
            is_ours = isinstance(error, SwmError)
            reasons.append(f"{step.name}: {error if is_ours else repr(error)}")
            log.warning("Skipping %s", reasons[-1], exc_info=not is_ours)
    return reasons


def _needs(request: StudyRequest, call: Call, strict: bool) -> StudyNeeds:
    schedule = Schedule(request, read_records(request.data))
    path = request.out / STUDY
    if path.exists() and _fixed(read_versioned(path, FORMAT_VERSION)) != _fixed(
        _identity(schedule)
    ):
        raise SwmError(
            "This study was made with other data or settings. Give another --out.", file=path
        )
    for note in schedule.records.notes:
        log.warning("%s", note)
    for text in schedule.skipped:
        log.info("Leaving out %s", text)
    return StudyNeeds(schedule, call, strict)


def _check_folder(request: StudyRequest) -> None:
    check_output(request.out / STUDY, json_kind("a study", "preset"))
    if not (request.out / STUDY).exists():
        check_unused(
            request.out, ["predictions", "subset", "ablations", "report.*"], "swm reproduce"
        )


def _identity(schedule: Schedule) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "preset": schedule.request.preset.name,
        "overrides": {key: str(value) for key, value in schedule.request.overrides.items()},
        "data_sha256": schedule.records.sha256,
    }


def _fixed(identity: dict[str, Any]) -> dict[str, Any]:
    overrides = identity.get("overrides", {})
    kept = {key: overrides[key] for key in overrides if not key.startswith(_FREE_TO_CHANGE)}
    return identity | {"overrides": kept}


def _here(function: Call, *arguments: Any) -> Any:
    return function(*arguments)
