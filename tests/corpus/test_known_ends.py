"""A template sees a market's end as it stood at the last price, and never a later one."""

import pandas as pd
import pytest

from swm_jax import SwmError, build, import_files, read_state, read_transitions
from swm_jax.corpus.lookup import read_markets
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.method.types import Query
from swm_jax.models.qwen.prompts import PromptFormat
from swm_jax.support.times import day_of, iso_time
from tests.helpers import DAY, T0

FIRST, SECOND = T0 + 100 * DAY, T0 + 200 * DAY
PROMPT = PromptFormat(template="{{ known_end.timestamp() | int if known_end }}{{ news or '' }}")


def shown(query):
    text = PROMPT.text("world_model", query.only(()), "", None)
    return int(text) if text else None


def add(corpus, monkeypatch, t, end):
    with monkeypatch.context() as patch, open_corpus(corpus, create=True) as opened:
        patch.setattr("time.time", lambda: t)
        opened.add_market(Market("m", "e", "Q?", scheduled_end=end))
        opened.add_prices("m", {T0 + i * DAY: 0.3 + i / 1000 for i in range(30)})


def built(corpus, folder):
    """Returns what each record shows, by the number of its last price's day."""
    build(corpus, folder, days="every", split_date="2025-01-01")
    records = read_transitions(folder / "test.jsonl")
    return {round((x.history[-1].t - T0) / DAY): shown(x.query) for x in records}


def test_records_and_what_ifs_show_the_end_of_their_own_day(corpus, tmp_path, monkeypatch):
    add(corpus, monkeypatch, T0 + 20 * DAY, FIRST)
    add(corpus, monkeypatch, T0 + 22 * DAY, FIRST)
    before = built(corpus, tmp_path / "before")
    add(corpus, monkeypatch, T0 + 25 * DAY + 1, SECOND)  # This is a second after that day's price.
    days = built(corpus, tmp_path / "after")
    assert [days[i] for i in (19, 20, 25, 26)] == [None, FIRST, FIRST, SECOND]
    # If a later change hid the earlier end, its absence would tell that a change is coming.
    assert all(end == before[i] for i, end in days.items() if i <= 25)
    with open_corpus(corpus) as opened:
        for i, end in days.items():
            day = day_of(T0 + i * DAY)
            for state in (read_state(corpus, "m", day), Snapshot.on(opened, day).state("m")):
                assert shown(Query.of(state, ())) == end
    assert shown(Query.of(read_state(corpus, "m"), ())) == SECOND


def test_an_end_that_was_seen_after_every_price_is_never_shown(corpus, tmp_path, monkeypatch):
    add(corpus, monkeypatch, T0 + 40 * DAY, FIRST)
    assert set(built(corpus, tmp_path / "out").values()) == {None}
    assert shown(Query.of(read_state(corpus, "m"), ())) is None
    assert read_state(corpus, "m").scheduled_end == FIRST


def test_a_table_may_say_since_when_each_end_stood(corpus, tmp_path, monkeypatch):
    add(corpus, monkeypatch, T0, None)
    facts = {
        "market_id": "m",
        "scheduled_end": [iso_time(SECOND), iso_time(FIRST)],
        "end_known_at": [str(day_of(T0 + i * DAY)) for i in (25, 20)],
    }
    import_files(pd.DataFrame(facts), corpus)
    days = built(corpus, tmp_path / "out")
    # A day with no time lasts to its end.
    assert [days[i] for i in (20, 21, 25, 26)] == [None, FIRST, FIRST, SECOND]
    assert read_markets(corpus).scheduled_end[0].timestamp() == SECOND
    with pytest.raises(SwmError, match="end_known_at"):
        import_files(pd.DataFrame(facts | {"end_known_at": "soon"}), corpus)


def test_an_upgraded_corpus_knows_an_end_only_once_it_is_seen_again(corpus, tmp_path, monkeypatch):
    add(corpus, monkeypatch, T0, FIRST)
    with open_corpus(corpus) as opened:
        opened.db.executescript("DROP TABLE known_ends; PRAGMA user_version = 4")
    assert set(built(corpus, tmp_path / "out").values()) == {None}
    add(corpus, monkeypatch, T0 + 25 * DAY, FIRST)
    days = built(corpus, tmp_path / "out")
    assert (days[24], days[25]) == (None, FIRST)


def test_tables_add_up_in_any_order_and_can_be_corrected(corpus, tmp_path, monkeypatch):
    def stood(end, *days, **options):
        facts = {"market_id": "m", "scheduled_end": iso_time(end)}
        facts["end_known_at"] = [iso_time(T0 + i * DAY - 1) for i in days]
        import_files(pd.DataFrame(facts), corpus, **options)
        found = built(corpus, tmp_path / "out")
        return [found[i] for i in (17, 22, 27)]

    add(corpus, monkeypatch, T0, None)
    assert stood(FIRST, 16, 25) == [FIRST] * 3
    assert stood(SECOND, 20) == [FIRST, SECOND, FIRST]
    assert stood(FIRST, 25, replace=True) == [None, None, FIRST]
