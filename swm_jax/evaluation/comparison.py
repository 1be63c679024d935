"""Several methods' forecasts of the same transitions, and the groups that those fall into."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from swm_jax.corpus.store import Corpus
from swm_jax.evaluation.memory import memory_scores
from swm_jax.evaluation.outcomes import outcomes_of, with_outcomes
from swm_jax.evaluation.rows import Rows, bootstrap_of, events_of, key_of, scoring_frame
from swm_jax.inference.predictions import POSTERIOR_METHOD, Prediction, method_name
from swm_jax.method.intervals import Bootstrap, as_json
from swm_jax.method.mixture import Point
from swm_jax.method.text_blind import blind_changes, blind_scores
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.jsonl import read_jsonl

log = logging.getLogger(__name__)

PERSISTENCE = "Persistence"
BY_MODEL = "@"  # This joins a method's name to its model's, as in swm-prior@lr-1e-5.
MOVES = {0.01: "under 0.01", 0.05: "0.01 to 0.05", 0.15: "0.05 to 0.15", np.inf: "0.15 or more"}

# These columns describe the transition, so any method's row can supply them.
_FACTS = ["day", "true_delta", "event_id", "attributed", "records", "categories"]
_FACTS += ["platform", "last_delta", "following_delta", "days"]
_BLIND = ["blind_held_out", "blind_whole"]  # The text-blind rule's forecasts of a method's rows.


@dataclass
class Method:
    """One method's rows that can be scored, and the counts of those that cannot."""

    name: str
    rows: pd.DataFrame
    unscored: int = 0  # Rows with no target price.
    missing: int = 0  # Rows with a target price, but with no readable answer.
    fitted: int = 0  # Rows that are left out because the method was fitted on their days.

    @classmethod
    def of(cls, name: str, rows: Rows, include_fitted: bool = False) -> Self:
        frame = scoring_frame(rows)
        priced = frame.dropna(subset="true_delta")
        answered = priced.dropna(subset="pred_delta")
        kept = answered if include_fitted else answered[~answered["is_fitted"]]
        return cls(
            name,
            kept,
            unscored=len(frame) - len(priced),
            missing=len(priced) - len(answered),
            fitted=len(answered) - len(kept),
        )

    @property
    def model(self) -> str | None:
        return self._named("model")

    @property
    def run(self) -> tuple[str | None, str | None]:
        """A name, and a hash for runs that share it. A baseline is named by its seed."""
        if not self.model and (seed := self._named("model_seed")):
            return f"seed-{seed}", (self._named("model_recipe") or "")[:8]
        return self.model, self._named("model_id")

    def _named(self, column: str) -> str | None:
        """A file that an earlier release began has the name only in its later rows."""
        return ", ".join(self.rows[column].dropna().unique()) or None


def read_method(
    file: Location, include_fitted: bool = False, corpus: Corpus | None = None
) -> Method:
    """Reads one method's file. The column `place` has each row's file and line."""
    lines: dict[tuple[Any, ...], int] = {}
    rows = scoring_frame(_checked_rows(file, lines))
    if corpus:
        rows = with_outcomes(rows, outcomes_of(rows, corpus))
    rows["place"] = pd.Series([(file, line) for line in lines.values()])
    method = Method.of(rows["method"].iloc[0], rows, include_fitted)
    if method.rows.empty:
        fault = (
            "No row has a true_delta to score against. Forecast records that have target prices, "
            "or give a --corpus that has the outcomes."
        )
        if method.fitted:
            until = rows["fitted_until"].iloc[0]
            fault = (
                f"The method was fitted on all of these days, up to {until}. Forecast later "
                "records, or give --include-fitted for a score that is marked as such."
            )
        elif method.missing:
            fault = "Every answer is missing. Forecast again, or use another model."
        raise SwmError(fault, file=file)
    if method.unscored:
        log.warning("%s: rows left unscored: %d with no target price.", file, method.unscored)
    return method


def _checked_rows(file: Location, lines: dict[tuple[Any, ...], int]) -> Iterator[Prediction]:
    """Refuses a second method or a repeated transition, and notes each row's line in `lines`."""
    method = None
    for line, row in read_jsonl(file, Prediction):
        if row.issued_at is not None:
            fault = "This row is a ledger's. Score a ledger alone, with `swm evaluate --corpus`."
            raise SwmError(fault, file=file, line=line)
        method = row.method if method is None else method
        if row.method != method:
            fault = f"Earlier rows are from {method}. Give each method its own file."
            raise SwmError(fault, file=file, line=line)
        if (first := lines.setdefault((row.market_id, row.t, row.days), line)) != line:
            fault = f"Line {first} has the same market_id and t. Keep one of the two."
            raise SwmError(fault, file=file, line=line)
        yield row


def name_by_model(
    files: Sequence[tuple[Location, str | None]], parts: Mapping[Location, Method]
) -> list[tuple[Location, str | None]]:
    """Where unnamed files of one method forecast the same transitions, names each by its model."""
    unnamed = [parts[file] for file, given in files if not given]

    def name(part: Method) -> str | None:
        rivals = [other for other in unnamed if other.name == part.name]
        key = key_of(*(x.rows for x in rivals))
        run, digest = part.run
        if not run or not pd.concat(x.rows[key] for x in rivals).duplicated().any():
            return None
        is_unique = len({x.run for x in rivals if x.run[0] == run}) == 1
        suffix = "" if is_unique or not digest else f"-{digest}"
        return f"{part.name}{BY_MODEL}{run}{suffix}"

    return [(file, given or name(parts[file])) for file, given in files]


def join_methods(
    files: Iterable[tuple[Location, str | None]], parts: Mapping[Location, Method]
) -> list[Method]:
    """Joins the files that have the same name. A file named None takes the name in its rows."""
    methods: dict[str, Method] = {}
    for file, given in files:
        part = parts[file]
        name = given or part.name
        earlier = methods.get(name) or Method(name, part.rows[:0])
        rows = pd.concat([earlier.rows, part.rows], ignore_index=True)
        if rows.duplicated(key_of(rows)).any():
            raise SwmError(
                f"An earlier file has {name}'s forecasts of the same transitions. "
                "Tell the two apart with NAME=FILE.",
                file=file,
            )
        missing, fitted = earlier.missing + part.missing, earlier.fitted + part.fitted
        methods[name] = Method(name, rows, missing=missing, fitted=fitted)
    return list(methods.values())


@dataclass
class Comparison:
    """The transitions that all of the methods forecast, and each method's rows for them."""

    transitions: pd.DataFrame
    methods: dict[str, pd.DataFrame]  # The index of `transitions` gives positions in these frames.
    missing: int = 0  # Transitions that are left out because only some methods forecast them.
    # The methods that differ only in their seed, by a name for all of them together.
    pools: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_attributed: bool = False  # Whether it keeps to the attributed transitions.

    @classmethod
    def of(cls, methods: Sequence[Method]) -> Self:
        key = key_of(*(method.rows for method in methods))
        for method in (method for method in methods if method.rows.duplicated(key).any()):
            raise SwmError(
                f"{method.name} forecasts one target from several days, but some rows do not say "
                "how far ahead they are. Give every row this key.",
                field="horizon",
            )
        columns = list(dict.fromkeys(key + _FACTS))
        by_key = pd.concat([method.rows[columns] for method in methods]).groupby(key)
        shared = by_key.first()[by_key.size() == len(methods)].reset_index()
        rows = {method.name: shared[key].merge(method.rows, on=key) for method in methods}
        for name, own in rows.items():
            if len(differing := shared[(own["true_delta"] - shared["true_delta"]).abs() > 1e-6]):
                market, day = differing[["market_id", "day"]].iloc[0]
                raise SwmError(
                    f"{methods[0].name} and {name} disagree on how market {market} moved on "
                    f"{day}. Forecast the same records with both.",
                    field="true_delta",
                )
            own[_BLIND] = _text_blind(own, shared).T
        return cls(shared, rows, by_key.ngroups - len(shared), _pools(rows))

    def __len__(self) -> int:
        return len(self.transitions)

    @property
    def pooled(self) -> list[str]:
        """The methods' names, with each pool's in place of its runs'."""
        pool_of = {run: pool for pool, runs in self.pools.items() for run in runs}
        return list(dict.fromkeys(pool_of.get(name, name) for name in self.methods))

    def runs(self, name: str) -> Sequence[str]:
        return self.pools.get(name, [name])

    def rows(self, name: str) -> pd.DataFrame:
        return pd.concat(self.methods[run].loc[self.transitions.index] for run in self.runs(name))

    def predicted(self, name: str, column: str = "pred_delta") -> np.ndarray:
        """Returns a method's changes, or for a pool, a row of them for each of its runs."""
        if name in self.pools:
            return np.stack([self.predicted(run, column) for run in self.pools[name]])
        if name == PERSISTENCE and name not in self.methods:
            return np.zeros(len(self))
        return self.methods[name][column].to_numpy()[self.transitions.index]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return bootstrap_of(self.transitions)

    @cached_property
    def memory(self) -> dict[str, dict[str, Any] | None]:
        """Each method's control for memory, or None for a method that has no control."""
        return {name: memory_scores(self.rows(name)) for name in (*self.methods, *self.pools)}

    def scores(self, name: str, against: str | None = None) -> dict[str, Any]:
        """Returns a method's metrics with intervals, or their differences from another method's.

        Metrics that hindsight favours come with their control, as `text_blind`.
        """
        own, other = self.predicted(name), None if against is None else self.predicted(against)
        estimates = self.bootstrap.estimates(own, other)
        scores = {"n": len(self), "events": self.bootstrap.events, **as_json(estimates)}
        if against is None and len(self) and (self.is_attributed or self.uses_posterior(name)):
            blind = np.stack([self.predicted(name, column) for column in _BLIND])
            scores["text_blind"] = blind_scores(self.bootstrap, own, blind)
        return scores

    def uses_posterior(self, name: str) -> bool:
        return bool((self.methods[self.runs(name)[0]]["method"] == POSTERIOR_METHOD).any())

    def subsets(self) -> dict[str, "Comparison"]:
        attributed = self.transitions[self.transitions["attributed"].fillna(False)]
        part = replace(self, transitions=attributed, missing=0, is_attributed=True)
        return {"all": self, "attributed": part}

    def by_file(self) -> dict[str, "Comparison"]:
        return self._grouped(self._labels("records"))

    def by_file_and_exchange(self) -> dict[str, "Comparison"]:
        """SWM-Bench has a file for each exchange, but one of our builds may hold several."""
        files, exchanges = self._labels("records"), self._labels("platform").str.casefold()
        mixed = exchanges.groupby(files).transform("nunique") > 1
        return self._grouped(files.mask(mixed, files + " (" + exchanges + ")"))

    def by_horizon(self) -> dict[int, "Comparison"]:
        """A row that does not tell its horizon counts as a day ahead."""
        groups = self._grouped(self.transitions["days"].fillna(1))
        return {int(days): part for days, part in groups.items()}

    def is_from(self, exchange: str) -> bool:
        """Goes by the file's name where a record names no exchange, as in SWM-Bench."""
        names = self.transitions["platform"].fillna(self._labels("records"))
        return bool(names.str.contains(exchange, case=False, regex=False).all())

    def breakdowns(self) -> dict[str, dict[str, "Comparison"]]:
        """A transition counts in each of its categories, and the largest categories come first."""
        names = self.transitions["categories"].map(lambda names: sorted(set(names or ["none"])))
        categories = self._grouped(names.explode())
        moves = self.transitions["true_delta"].abs().round(9)
        exchanges = self._grouped(self._labels("platform").str.casefold())
        return {
            "file": self.by_file(),
            **({"exchange": exchanges} if len(exchanges) > 1 else {}),
            "category": dict(sorted(categories.items(), key=lambda pair: -len(pair[1]))),
            "move": self._grouped(
                pd.cut(moves, [0, *MOVES], right=False, labels=[*MOVES.values()])
            ),
        }

    def _labels(self, column: str) -> pd.Series:
        return self.transitions[column].fillna("").replace("", "unknown")

    def _grouped(self, labels: pd.Series) -> dict[str, "Comparison"]:
        return {name: self._part(group.index) for name, group in labels.groupby(labels)}

    def _part(self, index: pd.Index) -> "Comparison":
        if len(index) == len(self):  # A part that is the whole shares what was computed for it.
            return self
        return replace(self, transitions=self.transitions.loc[index], missing=0)


def _text_blind(rows: pd.DataFrame, transitions: pd.DataFrame) -> np.ndarray:
    """Fits the rule under a method's own weights, for each file of records and horizon. [2, rows]

    Without the posterior, only attributed transitions get the control, so it learns from those. A
    method that weighs no news forecasts the whole move, which is a weight of 1. So does a
    calibration, whose drift no weight scales.
    """
    is_calibrated = rows["method"].isin([method_name(x, True) for x in get_args(Point)])
    weight = 1 - rows["null_weight"].mask(is_calibrated)
    attributed = transitions["attributed"].astype(float)
    weight = weight.fillna(attributed.fillna(1)).where(
        rows["method"] == POSTERIOR_METHOD, weight.fillna(1) * attributed.fillna(0)
    )
    columns = rows["before_price"].fillna(0.5), weight, transitions["true_delta"]
    arrays = [*(column.to_numpy() for column in columns), events_of(transitions)]
    changes = np.zeros((2, len(rows)))
    for _, group in transitions.groupby(["records", "days"], dropna=False):
        changes[:, group.index] = blind_changes(*(x[group.index] for x in arrays))
    return changes


def _pools(methods: Mapping[str, pd.DataFrame]) -> dict[str, list[str]]:
    """Finds the methods that differ only in their seed. A seed that is given again counts once."""
    found: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}
    for name, rows in methods.items():
        recipes, seeds = rows["model_recipe"], rows["model_seed"]
        if len(rows) and not (recipes.hasnans or seeds.hasnans):
            found.setdefault(tuple(recipes.unique()), {}).setdefault(tuple(seeds.unique()), name)
    pools = (list(runs.values()) for runs in found.values() if len(runs) > 1)
    return {f"{x[0]} and {len(x) - 1} more seed{'s' * (len(x) > 2)}": x for x in pools}
