import json
from datetime import date

import pytest

from swm_jax import NewsItem, SwmError
from swm_jax.analyst.pasted import read_pasted
from tests.chat_server import weigher


@pytest.mark.parametrize(
    "text",
    [
        "0,5%, 0,8%, 1,2%",
        "0,5 % 0,8 % 1,2 %",
        "0.005,0.008,0.012",
        "[0.005 0.008\n 0.012]",
        "0,005; 0,008; 0,012",
        "0,005, 0,008, 0,012",
        "[0.005, 0.008,\n 0.012]",
        "Price\r\n0,005\r\n0,008\r\n0,012\r\n",
        "Yes\tNo\n0.005\t0.995\n0.008\t0.992\n0.012\t0.988",
        "No,Yes\n99.5%,0.5%\n99.2%,0.8%\n98.8%,1.2%",
        "Date\tPrice\n2026-01-03\t0.012\n\t\n2026-01-02\t0.008\n2026-01-01\t0.005",
        'date,yes,no\n2026-01-01,0.005,0.995\n"2026-01-02",0.008,0.992\n2026-01-03,0.012,0.988',
    ],
)
def test_prices_however_they_were_pasted(text):
    assert read_pasted(text) == (
        [0.005, 0.008, 0.012],
        date(2026, 1, 3) if "2026" in text else None,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.4\t0.6\n0.41\t0.59", "several columns"),
        ("0.4,0.6\n0.41,0.59", "several columns"),
        ("0.4\n\n0.41", "Line 2 has no price"),
        ("0.4\t\t0.41", "blank"),
        ("date\tNo\n2026-01-01\t0.6", "prices of No"),
        ("0.4,,0.41", "blank"),
        ("2026-01-01\t0.4\n2026-01-02\t\n2026-01-03\t0.4", "Line 2 has no price"),
        ("2026-01-01,0.4\n2026-01-03,0.4", "2026-01-01 is followed by 2026-01-03"),
        ("01/02/2026\t0.4\n01/03/2026\t0.4", "Write a day as"),
        ("0,5%,0,8%", "Only some prices have a unit"),
    ],
)
def test_what_is_ambiguous_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_pasted(text)


def test_pasted_dates_date_the_state(swm, server, tmp_path):
    server.respond, prices = weigher, "2026-01-01 0.3\n2026-01-02 0.4"
    llm = "simulate", "--models", "llm:m", "--base-url", server.url
    assert "0.400 on 2026-01-02" in swm(
        *llm, "--question", "Q?", "--prices", prices, "--news", "Good"
    )
    content = {"markets": [{"question": "Q?", "prices": prices}], "scenarios": {"a": "Good"}}
    (tmp_path / "s.json").write_text(json.dumps(content))
    assert "2026-01-03" in swm(*llm, "--scenarios", tmp_path / "s.json")


def test_a_time_may_be_unix_seconds_but_not_a_year():
    assert NewsItem(published_at=1767225600.5).published_at == "2026-01-01T00:00:01Z"
    for number in (2026, 1767225600000):
        with pytest.raises(SwmError, match="published_at"):
            NewsItem(published_at=number)
