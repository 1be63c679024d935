"""The whole labelling step in one function, which `swm label` also calls."""

import os
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, SkipValidation, validate_call

from swm_jax.labelling.endpoint import EndpointTeacher
from swm_jax.labelling.job import LabelJob, LabelPlan, Summary
from swm_jax.labelling.teacher import Teacher
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.errors import Location, SwmError, located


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
    template: SkipValidation[Location | None] = None,
    local: SkipValidation[Location | None] = None,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5,
    dry_run: bool = False,
    limit: NonNegativeInt | None = None,
    overwrite: bool = False,
    cache: SkipValidation[Location | None] = None,
    **server: Any,
) -> Summary | LabelPlan:
    """Has a teacher score the news in a file of records, and writes the labelled records to `out`.

    The teacher is `model` on the OpenAI-compatible server at `base_url`. These two default to
    OPENAI_MODEL and OPENAI_BASE_URL. OpenAI and the server at OPENAI_BASE_URL get the key in
    OPENAI_API_KEY, and any other has its own variable, such as SWM_API_KEY_OPENROUTER_AI. To use no
    server, give a folder or a hub id as `local`. By default `out` is NAME.labelled.jsonl, beside
    the records. The other keywords are the flags of `swm label`, such as `concurrency`.

    `template` is a Jinja file with a prompt of your own. A teacher on a server then gives a reason
    for each score, and `read_labels` puts them in a table.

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
        if ServerSettings(**server).extra_body or joint or base_url:
            raise SwmError(
                "--local uses no server, so it takes no --joint, --base-url or --extra-body."
            )
        from swm_jax.labelling.local import LocalTeacher  # Only this teacher needs JAX.

        teacher = LocalTeacher(local, threshold, template)
    elif model or dry_run:
        teacher = EndpointTeacher(model or "", base_url, joint, template=template, **server)
    else:
        raise SwmError("Name the teacher with --model or OPENAI_MODEL, or use --local MODEL.")

    job = LabelJob(records, teacher, out, cache=cache, limit=limit, overwrite=overwrite)
    if dry_run:
        return job.plan()
    summary = job.run()
    if fault := summary.stopped_by:
        stop = LabellingStopped(fault.message, file=fault.file, line=fault.line, field=fault.field)
        stop.summary = summary
        raise stop
    return summary
