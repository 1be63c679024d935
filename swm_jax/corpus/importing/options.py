"""The settings of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from swm_jax.corpus.importing.table import NAMES

ROLES = (*NAMES, "side", "timezone", "ignore")


@dataclass(frozen=True)
class ImportOptions:
    """Holds the flags of `swm import`, whose `--help` describes them. `columns` is `--column`."""

    question: str | None = None
    rules: str = ""
    columns: str | Sequence[str] | None = ()
    time_column: str | Sequence[str] | None = None
    unit: Literal["probability", "percent", "cents", "odds"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: str | None = None
    end_of_day: bool = False
    encoding: str | None = None
    sheet: str | None = None
    keep: Literal["first", "last"] | None = None
    roles: Mapping[str, str | Sequence[str] | None] = field(default_factory=dict)
    replace: bool = False

    def named(self, role: str) -> Sequence[str]:
        names = self.roles.get(role) or {"price": self.columns, "time": self.time_column}.get(role)
        return [names] if isinstance(names, str) else names or ()

    @property
    def all_named(self) -> list[str]:
        return [name for role in ROLES for name in self.named(role)]
