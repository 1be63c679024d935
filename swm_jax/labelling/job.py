"""Turns a file of transitions into a labelled one. Running it again finishes a stopped job.

The file is streamed three times: to check it and count the work, to fill the cache, and to write
the output from the cache. The output therefore does not depend on how many runs it took.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from swm_jax.corpus.records import numbered_transitions, write_transitions
from swm_jax.labelling.agreement import Profile
from swm_jax.labelling.earlier import Earlier, labelled_records
from swm_jax.labelling.own_prompt import OWN
from swm_jax.labelling.teacher import LabelTask, Teacher, given_scores, with_scores
from swm_jax.method.types import Transition
from swm_jax.support.cache import CACHE_NAME, AnswerCache
from swm_jax.support.chat_request import estimated_tokens
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import as_path, check_output, locked, set_aside
from swm_jax.support.http import Failure
from swm_jax.support.hub import local_file
from swm_jax.support.progress import progress

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

UNANSWERED, NO_TARGET, BEYOND_LIMIT = "unanswered", "with no target price", "beyond --limit"
REASON_TOKENS = 40  # This is a guess at the length of a reason, for the estimate of the cost.


@dataclass
class LabelPlan:
    """The work that is left. The tokens are estimates, since we lack the server's tokenizer."""

    transitions: int = 0
    cached: int = 0  # Requests whose answers are already in the cache.
    requests: int = 0  # Requests that are still to be sent.
    tokens: Counter[str] = field(default_factory=Counter)
    idle: Counter[str] = field(default_factory=Counter)  # Transitions with no request, by reason.

    @property
    def why_nothing(self) -> str | None:
        """Says why there is no request to send, or is None if there is one."""
        if self.requests:
            return None
        reasons = "; ".join(f"{count:,} {why}" for why, count in self.idle.most_common())
        return (
            f"There is nothing to ask the teacher. Transitions: {reasons or 'none'}. "
            "--overwrite replaces the scores that the input has"
            + (", and a new --cache FILE asks again for cached ones." if self.cached else ".")
        )

    def to_frame(self) -> "pd.DataFrame":
        """Returns the counts as a table of one row."""
        counts = {"transitions": self.transitions, "cached": self.cached, "requests": self.requests}
        return _one_row(counts, self.tokens)


@dataclass
class Summary:
    """What one run did, and what its output holds."""

    plan: LabelPlan
    out: Path
    cache: Path
    answered: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # Failed requests, by reason.
    missing: Counter[str] = field(default_factory=Counter)  # Missing scores, by reason.
    profile: Profile = field(default_factory=Profile)  # It describes the scores in the output.
    tokens: Counter[str] = field(default_factory=Counter)  # The "input" and "output" tokens used.
    stopped_by: SwmError | None = None

    @property
    def complete(self) -> bool:
        """Whether every item has a score, apart from those beyond the limit."""
        return not (self.missing[UNANSWERED] or self.missing[NO_TARGET])

    def to_frame(self) -> "pd.DataFrame":
        """Returns the figures that `swm label` prints, as a table of one row."""
        figures = {
            "transitions": self.plan.transitions,
            "cached": self.plan.cached,
            "answered": self.answered,
            "failed": self.failures.total(),
            "scores_missing": self.missing.total(),
            "labelled": self.profile.labelled,
            "coverage": self.profile.coverage,
            "top_1_mass": self.profile.top_1_mass,
        }
        return _one_row(figures, self.tokens).astype({"coverage": float, "top_1_mass": float})


class _Work(NamedTuple):
    transition: Transition
    tasks: list[LabelTask]
    allowed: bool  # False beyond the limit, where nothing is asked but cached answers are used.


class LabelJob:
    def __init__(
        self,
        records: Location,
        teacher: Teacher,
        out: Location | None = None,
        *,
        cache: Location | None = None,
        limit: int | None = None,
        overwrite: bool = False,
        any_server: bool = False,
    ) -> None:
        """The teacher is asked about only the first `limit` transitions that need a score.

        With `overwrite`, the scores that the records already have are replaced. With `any_server`,
        the cached answers of other servers are reused, if they gave their model the same name.
        """
        self._server = teacher.server, any_server or teacher.any_server
        self.records, self.teacher, self.limit, self.overwrite = records, teacher, limit, overwrite
        self.out = as_path(out) if out else _beside(records)
        self.cache = as_path(cache) if cache else self.out.parent / CACHE_NAME
        taken = (local_file(records).resolve(), self.cache.resolve())
        if self.out.is_dir() or self.out.resolve() in taken or self.out.name == CACHE_NAME:
            raise SwmError(
                "This is a folder, the input or a cache. Name a new file.", file=self.out
            )
        check_output(self.out, labelled_records(local_file(records)))

    def plan(self, estimate_tokens: bool = True) -> LabelPlan:
        """Checks the whole file and counts the work. It sends nothing and writes nothing."""
        plan, kept = LabelPlan(), set[str]()
        with closing(
            AnswerCache(self.cache if self.cache.exists() else None, *self._server)
        ) as cache:
            for work in self._work():
                transition, tasks, allowed = work
                plan.transitions, before = plan.transitions + 1, plan.requests
                kept |= set() if self.overwrite else _prompts_of(transition)
                for task in {task.key: task for task in tasks if allowed}.values():
                    if cache.get(task.key):
                        plan.cached += 1
                    else:
                        plan.requests += 1
                        plan.tokens.update(_estimated_tokens(task) if estimate_tokens else ())
                if plan.requests == before:
                    plan.idle[_why_idle(work)] += 1
        if plan.requests or plan.cached:
            self._check_one_prompt(kept)
        return plan

    def _check_one_prompt(self, kept: set[str]) -> None:
        """`kept` has the versions of the prompts that gave the scores which the records keep."""
        version = self.teacher.prompt_version
        if not (others := sorted(kept - {version})):
            return
        mixed = f"These records have scores from the prompt {', '.join(others)}, not {version}."
        # A user's prompt is an experiment, which other prompts' scores would spoil.
        if any(name.startswith(OWN) for name in (version, *others)):
            remedy = "Finish them with the same prompt and teacher, or give --overwrite."
            raise SwmError(f"{mixed} {remedy}", file=self.records)
        log.warning("%s Those are kept, unless you give --overwrite.", mixed)

    def run(self) -> Summary:
        """Asks the teacher and writes the output, with a null for each score that is missing.

        A fault that stops the run is raised only if no request has had any result yet. Otherwise
        the output is written, and the fault is returned as the summary's `stopped_by`.
        """
        summary = Summary(self.plan(estimate_tokens=False), self.out, self.cache)
        used_before = Counter(self.teacher.tokens)
        self.cache.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.out), closing(AnswerCache(self.cache, *self._server)) as cache:
            earlier = Earlier(self.out, self._relabelled(cache))
            try:
                if summary.plan.requests:
                    self._ask(cache, summary)
            except SwmError as error:
                if not (summary.answered or summary.failures or summary.plan.cached):
                    raise
                summary.stopped_by = error
            summary.tokens = Counter(self.teacher.tokens) - used_before
            if earlier.would_be_lost:
                log.warning(
                    "The earlier output has other scores or records, so it is kept as %s.",
                    set_aside(self.out),
                )
            write_transitions(self.out, self._labelled(cache, summary, earlier))
        return summary

    def _work(self) -> Iterator[_Work]:
        needy = 0
        for line, transition in numbered_transitions(self.records):
            given = given_scores(transition, self.overwrite)
            wanted = [i for i, score in enumerate(given) if score is None]
            tasks = []
            if wanted and transition.delta is not None:
                needy += 1
                with located(self.records, line):
                    tasks = self.teacher.tasks(transition, wanted)
            yield _Work(transition, tasks, self.limit is None or needy <= self.limit)

    def _ask(self, cache: AnswerCache, summary: Summary) -> None:
        plan, began = summary.plan, time.monotonic()
        log.info(
            "Requests to send to %s: %d. Already in the cache: %d.",
            self.teacher.name,
            plan.requests,
            plan.cached,
        )
        with progress("Labelling", plan.requests) as advance:

            def report(failure: Failure | None) -> None:
                if failure is None:
                    summary.answered += 1
                else:
                    if not summary.failures[failure.reason]:
                        log.warning("A request failed on %s.", failure)
                    summary.failures[failure.reason] += 1
                rate = summary.answered / (time.monotonic() - began)
                advance(status=f"{rate:.1f} answers/s, {summary.failures.total()} failed")

            tasks = (task for work in self._work() if work.allowed for task in work.tasks)
            self.teacher.answer(tasks, cache, report)

    def _from_cache(self, cache: AnswerCache, work: _Work) -> Transition:
        answers = [(task, answer) for task in work.tasks if (answer := cache.get(task.key))]
        return with_scores(work.transition, self.teacher, answers, self.overwrite)

    def _relabelled(self, cache: AnswerCache) -> Iterator[tuple[Transition, dict[int, set[float]]]]:
        """Yields each transition as the cache would label it, with each item's cached scores."""
        for work in self._work():
            answered = defaultdict(set)
            for task in work.tasks:
                for answer in cache.from_all_servers(task.key):
                    judgements, _ = self.teacher.scores(answer)
                    for i, (score, _) in zip(task.items, judgements, strict=True):
                        answered[i].add(score)
            yield self._from_cache(cache, work), answered

    def _labelled(
        self, cache: AnswerCache, summary: Summary, earlier: Earlier
    ) -> Iterator[Transition]:
        for work in self._work():
            _, tasks, allowed = work
            transition = earlier.corrected(self._from_cache(cache, work))
            if missing := sum(entry.score is None for entry in transition.attributions or ()):
                reason = NO_TARGET if not tasks else UNANSWERED if allowed else BEYOND_LIMIT
                summary.missing[reason] += missing
            summary.profile.add(transition.scores)
            yield transition


def _prompts_of(transition: Transition) -> set[str]:
    """Returns the prompts that gave a record's scores, or "unknown" if it does not say."""
    if all(score is None for score in transition.item_scores):
        return set()
    sources = ({},) if transition.labelled_by is None else transition.labelled_by
    return {str(source.get("prompt_version", "unknown")) for source in sources}


def _why_idle(work: _Work) -> str:
    if work.tasks:
        return "with every answer in the cache" if work.allowed else BEYOND_LIMIT
    if not any(item.article for item in work.transition.news):
        return "with no news"
    return NO_TARGET if work.transition.delta is None else "with all of their scores already"


def _beside(records: Location) -> Path:
    """Names the output NAME.labelled.jsonl. For a file on the hub, it is in the current folder."""
    path = as_path(records)
    stem = path.name.removesuffix(".gz").removesuffix(".jsonl")
    folder = Path() if str(records).startswith("hf://") else path.parent
    return folder / f"{stem}.labelled.jsonl{'.gz' if path.suffix == '.gz' else ''}"


def _one_row(figures: dict[str, Any], tokens: Counter[str]) -> "pd.DataFrame":
    import pandas as pd

    used = {"input_tokens": tokens["input"], "output_tokens": tokens["output"]}
    return pd.DataFrame([figures | used])


def _estimated_tokens(task: LabelTask) -> dict[str, int]:
    each = 10 + REASON_TOKENS * task.has_reasons
    return {"input": estimated_tokens(task.prompt), "output": 2 + each * len(task.items)}
