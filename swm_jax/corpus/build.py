"""From a corpus to files of records, split by time. The same corpus gives the same bytes."""

import heapq
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from swm_jax.corpus.ranking import NewsIndex
from swm_jax.corpus.selection import (
    SelectedDay,
    Selection,
    lot,
    select_days,
    unsearched_at,
    unsearched_events,
)
from swm_jax.corpus.splits import ORDINARY_FOLDER, first_held_out
from swm_jax.corpus.statistics import Tally, statistics_frame, statistics_table
from swm_jax.corpus.store import GROWING, Corpus, Market, Search, Window, open_corpus
from swm_jax.method.types import NewsItem, Transition
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import (
    as_path,
    atomic,
    check_output,
    json_kind,
    locked,
    read_versioned,
    remove_leftovers,
    sha256,
    text_kind,
    write_json,
)
from swm_jax.support.jsonl import encode
from swm_jax.support.progress import progress, tracked
from swm_jax.support.times import DAY, day_of

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST, STATISTICS = "manifest.json", "statistics.md"
SPLITS, LATEST = ("train", "valid", "test"), ("latest",)
# A build of jumps also writes a sample of all days, to calibrate on and to test the intervals on.
ORDINARY, ORDINARY_DAYS = (f"{ORDINARY_FOLDER}/valid", f"{ORDINARY_FOLDER}/test"), 1000
_UNSEARCHED = "days that get no news until `swm collect gnews --days every` has fetched it"


class BuildSettings(Selection):
    split_date: date = date(2025, 11, 1)  # The first test day. The default is the paper's.
    # The first validation day. By default, validation gets the last tenth of the earlier targets.
    valid_date: date | None = None
    max_news: Annotated[int, Field(ge=1, le=1000)] = 30


class Manifest(dict[str, Any]):
    """What a build wrote and what it left out, as in its manifest.json."""

    def to_frame(self) -> "pd.DataFrame":
        """Returns the statistics of the records, with a row for each platform and split."""
        return statistics_frame(self["statistics"])


def build(
    corpus_file: Location,
    out: Location = "records",
    settings: BuildSettings | None = None,
    **changes: Any,
) -> Manifest:
    """Turns a corpus into train.jsonl, valid.jsonl and test.jsonl in the folder `out`.

    Any setting can be given by name, as in `build("corpus.db", days="every",
    split_date="2026-01-01")`, and then overrides the one in `settings`. The names are those of the
    flags of `swm build`, with underscores. With `days="latest"`, the one file is latest.jsonl.

    Returns the manifest, a dict with the `settings`, the `statistics` and the counts of what was
    `left_out`. Its `.to_frame()` has the statistics of each platform and split.
    """
    with located():
        settings = BuildSettings.model_validate(dict(settings or {}) | changes)
    folder = as_path(out)
    if settings.valid_date and settings.valid_date > settings.split_date:
        raise SwmError(
            "Validation comes before the test. Give a day before --split-date.",
            field="--valid-date",
        )
    names = {"jumps": (*SPLITS, *ORDINARY), "every": SPLITS, "latest": LATEST}[settings.days]
    with (
        open_corpus(corpus_file) as corpus,
        corpus.transaction(write=False),
        locked(folder / MANIFEST),
    ):
        earlier = _replaceable(folder, names)
        builder = _Builder(corpus, settings)
        tallies: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        with ExitStack() as stack:
            paths = {name: stack.enter_context(atomic(folder / f"{name}.jsonl")) for name in names}
            with ExitStack() as opened:
                files = {
                    name: opened.enter_context(path.open("wb")) for name, path in paths.items()
                }
                for split, market, transition in builder.transitions():
                    files[split].write(encode(transition))
                    if split not in ORDINARY:
                        tallies[market.platform or "other", split].add(transition)
            if not tallies:
                raise SwmError(builder.why_nothing(), file=corpus_file)
            manifest: dict[str, Any] = {
                "format_version": FORMAT_VERSION,
                "settings": builder.settings.model_dump(mode="json"),
                "corpus_sha256": corpus.sha256(),
                "files_sha256": {f"{name}.jsonl": sha256(path) for name, path in paths.items()},
                "statistics": [
                    {"platform": platform, "split": split, **tallies[platform, split].summary()}
                    for platform, split in sorted(tallies, key=lambda k: (k[0], names.index(k[1])))
                ],
                "left_out": dict(sorted(builder.left_out.items())),
                "caveats": dict(sorted(builder.caveats.items())),
            }
            table = statistics_table("", manifest["statistics"], "platform", "split").to_markdown()
            stack.enter_context(atomic(folder / STATISTICS)).write_bytes(table.encode())
            # If the build stops before all of the new files are in place, the next one must still
            # recognise the old files, so the manifest lists their hashes for now.
            write_json(folder / MANIFEST, manifest | {"replaces_sha256": earlier})
        for name in earlier.keys() - manifest["files_sha256"]:
            (folder / name).unlink()
        write_json(folder / MANIFEST, manifest)
    for name in names:
        if name not in ORDINARY and all(split != name for _, split in tallies):
            log.warning("%s.jsonl is empty. %s", name, builder.split_advice())
    return Manifest(manifest)


class _Builder:
    def __init__(self, corpus: Corpus, settings: BuildSettings) -> None:
        self._corpus, self._markets = corpus, corpus.markets()
        self.settings = settings = settings.for_corpus(corpus)
        self.left_out: Counter[str] = Counter()
        self.caveats: Counter[str] = Counter()
        self._index = NewsIndex(corpus)
        # A first pass reads only prices and times. It counts the days for the progress bar, and
        # finds where validation should start.
        self._days: list[date] = []
        self._total = 0
        for market in self._markets:
            days = select_days(corpus, market, settings, self.left_out)
            self._total += len(days)
            self._days += (
                day_of(d.t)
                for d in days
                if settings.days != "jumps" or self._index.has_news(d.news)
            )
        self._days.sort()
        if settings.days != "latest" and not settings.valid_date:
            self.settings = settings.model_copy(update={"valid_date": self._valid_date()})

    def transitions(self) -> Iterator[tuple[str, Market, Transition]]:
        settings, unsearched = self.settings, set()
        if settings.days == "every":
            unsearched = unsearched_events(self._corpus, settings)
        elif settings.days == "latest":
            unsearched = unsearched_at(self._corpus, settings.now or 0)
        with progress("Building", self._total) as advance:
            for market in self._markets:
                searches = self._corpus.searches(market.market_id)
                for day in select_days(self._corpus, market, settings, Counter()):
                    advance()
                    if self._straddles(day):
                        self.left_out["days whose move would begin in an earlier split"] += 1
                        continue
                    known = self._corpus.as_known_at(market, day.as_of)
                    news = self._news(known, day, unsearched)
                    is_pending = market.event_id not in unsearched and _is_pending(searches, day)
                    if self._keeps(day, bool(news), is_pending):
                        transition = transition_of(known, day, news, settings)
                        yield self._split(day), market, transition
        if self._index.merged:
            self.left_out["candidates that repeat an earlier one's words"] = self._index.merged
        if settings.days == "jumps":
            yield from self._ordinary()

    def _ordinary(self) -> Iterator[tuple[str, Market, Transition]]:
        """Yields a sample of days that is drawn without looking at the move or at the news."""
        first = max(self.settings.valid_date or date.min, self.settings.start or date.min)
        every = self.settings.model_copy(update={"days": "every", "start": first})
        drawn: dict[str, list[tuple[Market, SelectedDay]]] = {"valid": [], "test": []}
        for market in tracked("Sampling ordinary days", self._markets):
            for day in select_days(self._corpus, market, every, Counter()):
                if self._straddles(day):
                    continue
                (some := drawn[self._split(day)]).append((market, day._replace(reason="ordinary")))
                if len(some) > 2 * ORDINARY_DAYS:
                    some[:] = self._sample(some)
        unsearched = unsearched_events(self._corpus, every)
        for split, some in drawn.items():
            for market, day in sorted(self._sample(some), key=lambda x: (x[0].market_id, x[1].t)):
                known = self._corpus.as_known_at(market, day.as_of)
                transition = transition_of(known, day, self._news(known, day, unsearched), every)
                yield f"{ORDINARY_FOLDER}/{split}", market, transition

    def _news(self, market: Market, day: SelectedDay, unsearched: set[str]) -> list[NewsItem]:
        if market.event_id in unsearched:
            self.caveats[("ordinary " if day.reason == "ordinary" else "") + _UNSEARCHED] += 1
            return []
        return self._index.candidates(market.question, day.news, self.settings.max_news)

    def _sample(self, days: list[tuple[Market, SelectedDay]]) -> list[tuple[Market, SelectedDay]]:
        return heapq.nsmallest(ORDINARY_DAYS, days, lambda x: lot(self.settings.seed, x[0], x[1].t))

    def _keeps(self, day: SelectedDay, has_news: bool, pending: bool) -> bool:
        if not has_news and pending and self.settings.days != "every":
            self.left_out["days whose news `swm collect gnews` has yet to fetch"] += 1
        elif not has_news and self.settings.days == "jumps":
            self.left_out["days with no matching news, which --days every would keep"] += 1
        else:
            if pending:
                self.caveats["transitions whose news `swm collect gnews` has not all fetched"] += 1
            if any(close.filled for close in day.history):
                self.caveats["transitions with a filled price"] += 1
            return True
        return False

    def _straddles(self, day: SelectedDay) -> bool:
        """Whether a part of this day's move could also be part of an earlier split's target."""
        first_step = day._replace(t=day.t - (self.settings.horizon - 1) * DAY)
        return self._split(first_step) != self._split(day)

    def _split(self, day: SelectedDay) -> str:
        if day.reason == "latest":
            return "latest"
        if day_of(day.t) >= self.settings.split_date:
            return "test"
        return "valid" if day_of(day.t) >= (self.settings.valid_date or date.max) else "train"

    def _valid_date(self) -> date:
        before = [day for day in self._days if day < self.settings.split_date]
        first = first_held_out(before)
        return first if before and first > before[0] else self.settings.split_date

    def split_advice(self) -> str:
        first, late, last = (self._days[(len(self._days) - 1) * k // 5] for k in (0, 4, 5))
        return (
            f"Targets run from {first} to {last}, and --split-date {late} would test on about a "
            "fifth of them. --valid-date sets where validation starts."
        )

    def why_nothing(self) -> str:
        if not self.left_out:
            return "No day was selected. Add prices, widen --start and --end, or give --days every."
        counts = "; ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f"No transition is left to write. Left out: {counts}. Add prices or news."


def _is_pending(searches: dict[Window, Search], day: SelectedDay) -> bool:
    """Whether a service supplies this market's news, but has not finished with this day."""
    done = (None, GROWING) if day.reason == "latest" else (None,)
    search = searches.get(day.search)
    return bool(searches) and not (search and search.pending in done)


def transition_of(
    market: Market, day: SelectedDay, news: list[NewsItem], settings: BuildSettings
) -> Transition:
    """`market` must be as it was known at `day.as_of`."""
    record: dict[str, Any] = {
        "market_id": market.market_id,
        "event_id": market.event_id,
        "question": market.question,
        "description": market.rules or None,
        "categories": market.categories,
        "history": [
            {"t": c.t, "p": c.p} | ({"filled": True} if c.filled else {}) for c in day.history
        ],
        "news": news,
        "platform": market.platform or None,
        "selection": day.reason,
        "news_cutoff": settings.news_cutoff,
    }
    record |= {"scheduled_end": market.scheduled_end} if market.scheduled_end else {}
    record |= {"known_end": end} if (end := market.known_end(day.history[-1].t)) else {}
    if day.p is not None:
        record |= {"target": {"t": day.t, "p": day.p}, "z_score": day.z}
        record |= {"ending": day.ending} if day.ending else {}
    elif settings.horizon > 1:
        record["target"] = {"t": day.t}
    return Transition.model_validate(record)


def _replaceable(folder: Path, names: tuple[str, ...]) -> dict[str, str]:
    """Returns the hashes of an earlier build's files. Refuses others, which may hold labels."""
    check_output(path := folder / MANIFEST, json_kind("a build's manifest"))
    check_output(folder / STATISTICS, text_kind("a build's statistics", r"\| Platform \| Split "))
    manifest = read_versioned(path, FORMAT_VERSION) if path.exists() else {"files_sha256": {}}
    if "files_sha256" not in manifest:
        raise SwmError("This is not a build's manifest. Move it, or change --out.", file=path)
    ours = [manifest["files_sha256"], manifest.get("replaces_sha256", {})]
    if ours[0] and ("latest.jsonl" in ours[0]) != (names == LATEST):
        raise SwmError(
            f"This folder holds another kind of build, with {next(iter(ours[0]))}. Change --out.",
            file=folder,
        )
    found = {}
    for name in (f"{name}.jsonl" for name in dict.fromkeys((*names, *ORDINARY))):
        remove_leftovers(folder / name)
        if (folder / name).exists():
            found[name] = sha256(folder / name)
            if all(found[name] != hashes.get(name) for hashes in ours):
                raise SwmError(
                    "This file is not as a build left it, and would be lost. "
                    "Move it, or change --out.",
                    file=folder / name,
                )
    return found
