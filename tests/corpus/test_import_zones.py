"""A time zone that a table states is applied, or else asked for. It is never ignored."""

import pandas as pd
import pytest

from swm_jax.support.errors import SwmError
from swm_jax.support.frames import news_rows
from tests.corpora import news_in, prices_in
from tests.helpers import DAY, T0


@pytest.mark.parametrize(
    ("name", "zone", "utc"),
    [
        ("timezone", "America/Los_Angeles", "2026-01-02T03:00:00Z"),
        ("Time Zone", "EST", "2026-01-02T00:00:00Z"),
        ("tz", "UTC+2", "2026-01-01T17:00:00Z"),
        ("utc_offset", "-0800", "2026-01-02T03:00:00Z"),
        ("utc_offset", "+05:30", "2026-01-01T13:30:00Z"),
        ("gmtOffset", "-3.5", "2026-01-01T22:30:00Z"),
        ("tz", "", "2026-01-01T19:00:00Z"),
    ],
)
def test_a_column_of_zones_applies_to_news_and_prices(load, corpus, name, zone, utc):
    load(f"published_at,{name},title\n2026-01-01 19:00,{zone},Owl seen")
    load(f"time,{name},share\n2026-01-01 19:00,{zone},0.4", "--question=Q")
    assert [item.published_at for item in news_in(corpus)] == [utc]
    assert prices_in(corpus, "question") == {"Q": {pd.Timestamp(utc).timestamp(): 0.4}}


def test_each_row_has_its_own_zone_unless_its_time_states_one(load, corpus):
    rows = ["2026-01-01,Asia/Tokyo", "2026-01-02 10:00Z,Asia/Tokyo", "2026-01-03 10:00,", ""]
    load("time,tz,p\n" + ",0.4\n".join(rows), "--question=Q", "--timezone=CET")
    expected = [T0 - 9 * 3600, T0 + DAY + 10 * 3600, T0 + 2 * DAY + 9 * 3600]
    assert list(prices_in(corpus, "question")["Q"]) == expected


@pytest.mark.parametrize(
    "head",
    [
        "Time (New York)",
        "time_new_york",
        "Date [Asia/Tokyo]",
        "Time (AEST)",
        "Time (Mumbai)",
        "All times are Eastern\nTime",
    ],
)
def test_a_zone_in_a_heading_is_asked_for(load, corpus, head):
    content = f"{head},title\n2026-01-01 19:00,Owl seen"
    assert "--timezone" in load(content, code=2)
    load(content, "--timezone=America/New_York")
    assert [item.published_at for item in news_in(corpus)] == ["2026-01-02T00:00:00Z"]


@pytest.mark.parametrize(
    "content",
    [
        "Time (UTC),timezone,title\n2026-01-01 19:00,Asia/Tokyo,Owl seen",
        "Time (YYYY-MM-DD HH:MM),title\n2026-01-01 19:00,Owl seen",
        "Source: The New York Times\ntime,title\n2026-01-01 19:00,Owl seen",
        f"pt,title\n{T0 + 19 * 3600:.0f}000,Owl seen",
        "time,timezone,title\n2026-01-01T19:00Z,Somewhere,Owl seen",
    ],
)
def test_times_that_are_in_utc_stay_so(load, corpus, content):
    load(content)
    assert [item.published_at for item in news_in(corpus)] == ["2026-01-01T19:00:00Z"]


@pytest.mark.parametrize(
    ("name", "zone", "words"),
    [
        ("tz", "IST", "line 2, tz: Cannot read 'IST'"),
        ("utc_offset", "-300", "Cannot read '-300'"),
        ("user_timezone", "Asia/Tokyo", "--timezone-column"),
    ],
)
def test_an_unclear_zone_is_refused(load, name, zone, words):
    content = f"time,{name},title\n2026-01-01 19:00,{zone},Owl seen"
    assert words in load(content, code=2)
    load(content, f"--ignore-column={name}")


@pytest.mark.parametrize("shape", [list, pd.DataFrame])
def test_a_forecasts_news_does_not_lose_its_zone_either(shape):
    item = {"title": "Owl seen", "published_at": "2026-01-01 19:00", "timezone": "Asia/Tokyo"}
    with pytest.raises(SwmError, match="'timezone' says Asia/Tokyo"):
        news_rows(shape([item]), timed=True)
    for clear in ({"timezone": "UTC"}, {"published_at": "2026-01-01 19:00+09:00"}):
        assert news_rows(shape([item | clear]), timed=True)[0]["title"] == "Owl seen"


@pytest.mark.parametrize("head", ["utcTime", "UTCTime", "timeGmt"])
def test_a_heading_without_spaces_may_name_a_zone(load, corpus, head):
    load(f"{head},timezone,title\n2026-01-01 19:00,Asia/Tokyo,Owl seen")
    assert [item.published_at for item in news_in(corpus)] == ["2026-01-01T19:00:00Z"]
    assert "--timezone" in load("timeET,title\n2026-01-01 19:00,Owl seen", code=2)
