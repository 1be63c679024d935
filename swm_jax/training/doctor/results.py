"""What the doctor's checks find, and how the results of several hosts become one."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from swm_jax.models.qwen import hosts
from swm_jax.support.errors import SwmError
from swm_jax.training.fit.preflight import Unfit

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["passed", "skipped", "failed"]


@dataclass(frozen=True)
class CheckResult:
    name: str = ""
    status: Status = "passed"
    detail: str = ""
    remedy: str | None = None  # Every failure has one.
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found. `ok` says that no check failed, though some may have been skipped."""

    ok: bool
    backbone: str
    checks: list[CheckResult]

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each check."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.checks))


def passed(detail: str, **figures: Any) -> CheckResult:
    return CheckResult(detail=detail, figures=figures)


def skipped(reason: str) -> CheckResult:
    return CheckResult(status="skipped", detail=reason)


def outcome(check: Callable[[], CheckResult], remedy: str) -> CheckResult:
    """Runs a check, and makes a result of any error. `remedy` is for errors that give none."""
    try:
        return check()
    except Unfit as error:
        return CheckResult(status="failed", detail=error.problem, remedy=error.remedy)
    except SwmError as error:
        return CheckResult(status="failed", detail=str(error), remedy=remedy)
    except Exception as error:  # Drivers and libraries can raise anything.
        return CheckResult(status="failed", detail=f"{cause(error)}.", remedy=remedy)


def cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return ": ".join(filter(None, [type(error).__name__, first_line[:300]]))


def worst_of_hosts(own: CheckResult) -> CheckResult:
    """Returns the worst of every host's result, so that they all go on in the same way."""
    statuses, details, remedies = map(hosts.exchange, (own.status, own.detail, own.remedy or ""))
    status = max(statuses, key=get_args(Status).index)
    if len(set(statuses)) == 1:
        return own
    host: int = statuses.index(status)
    changes: dict[str, Any] = {"status": status, "remedy": remedies[host] or None, "figures": {}}
    return replace(own, detail=f"On host {host}: {details[host]}", **changes)
