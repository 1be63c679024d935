"""The whole labelling step in one function, which `swm label` also calls."""

import os
from typing import Annotated

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SkipValidation,
    validate_call,
)

from swm_jax.labelling.endpoint import EndpointTeacher
from swm_jax.labelling.job import LabelJob, LabelPlan, Summary
from swm_jax.labelling.teacher import Teacher
from swm_jax.support.chat_request import ExtraBody, extra_fields
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.http import HttpPolicy


class LabellingStopped(SwmError):
    """A fault stopped the run, after which the output was written with the scores so far."""

    summary: Summary


@located()
@validate_call
def label(
    records: SkipValidation[Location],
    out: SkipValidation[Location | None] = None,
    *,
    model: str | None = None,
    base_url: str | None = None,
    joint: bool = False,
    local: SkipValidation[Location | None] = None,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5,
    dry_run: bool = False,
    limit: NonNegativeInt | None = None,
    overwrite: bool = False,
    cache: SkipValidation[Location | None] = None,
    any_server: bool = False,
    concurrency: Annotated[int, Field(ge=1, le=512)] = 8,
    requests_per_minute: NonNegativeFloat = 0,
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 120,
    retries: NonNegativeInt = 7,
    max_failures: PositiveInt = 50,
    max_tokens: PositiveInt | None = None,
    extra_body: SkipValidation[ExtraBody] = None,
) -> Summary | LabelPlan:
    """Has a teacher score the news in a file of records, and writes the labelled records to `out`.

    The teacher is `model` on the OpenAI-compatible server at `base_url`. These two default to
    OPENAI_MODEL and OPENAI_BASE_URL. OpenAI and the server at OPENAI_BASE_URL get the key in
    OPENAI_API_KEY, and any other has its own variable, such as SWM_API_KEY_OPENROUTER_AI. To use no
    server, give a folder or a hub id as `local`. By default `out` is NAME.labelled.jsonl, beside
    the records. The other parameters are the flags of `swm label`.

    Answers are cached as they arrive, so the same call finishes a job that was stopped. A request
    that fails leaves a null score, and makes the summary's `complete` false. A fault that stops
    the whole run, such as a wrong key, raises `SwmError`.

    With `dry_run`, nothing is sent or written, and the result counts the work that is left.
    """
    if not isinstance(records, str | os.PathLike):
        raise SwmError(
            "Give the path of a file. `write_transitions` saves records to one.", field="records"
        )
    model = os.environ.get("OPENAI_MODEL") if model is None else model
    teacher: Teacher
    if local:
        if joint or base_url or extra_body:
            raise SwmError(
                "--local uses no server, so it takes no --joint, --base-url or --extra-body."
            )
        from swm_jax.labelling.local import LocalTeacher  # Only this teacher needs JAX.

        teacher = LocalTeacher(local, threshold)
    elif model or dry_run:
        policy = HttpPolicy(timeout, retries, requests_per_minute)
        extra = extra_fields(extra_body)
        teacher = EndpointTeacher(
            model or "", base_url, joint, concurrency, max_failures, max_tokens, policy, extra
        )
    else:
        raise SwmError("Name the teacher with --model or OPENAI_MODEL, or use --local MODEL.")

    job = LabelJob(
        records, teacher, out, cache=cache, limit=limit, overwrite=overwrite, any_server=any_server
    )
    if dry_run:
        return job.plan()
    summary = job.run()
    if fault := summary.stopped_by:
        stop = LabellingStopped(fault.message, file=fault.file, line=fault.line, field=fault.field)
        stop.summary = summary
        raise stop
    return summary
