import json
import subprocess
import sys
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
        "Price (%)\n0.5\n0.8\n1.2",
        "Price in cents\n0,5\n0,8\n1,2",
        "0.5c 0.8 c 1.2C",
        "0,005 €\n0,008 €\n0,012 €",
        "$0.005, $ 0.008, US$0.012",
        "Price 2025\n0.005\n0.008\n0.012",
        "No price\tYes price (%)\n0.995\t0.5\n0.992\t0.8\n0.988\t1.2",
        "Yes\tChange (%)\n0.005\t1\n0.008\t60\n0.012\t50",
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
        ("0.5, 0.8, 1.2%", "Only some prices have a unit"),
        ("No price\n0.6\n0.7", "prices of No"),
        ("date,noPrice\n2026-01-01,0.6", "prices of No"),
        ("Yes,No\n0,1\n1,0", "several columns"),
        ("Yes bid,Yes ask\n0.4,0.5", "several columns"),
        ("0,1", "may be a decimal point"),
        ("0,41,0,44,0,47", "may be a decimal point"),
        ("0.4,0,01", "may be a decimal point"),
        ("41,44", "For cents, write 41%"),
        ("120%", "is 120%, but a price lies between 0 and 100%. Correct it"),
        ("O.4\n0.5", "Cannot read 'O.4'"),
    ],
)
def test_what_is_ambiguous_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_pasted(text)


@pytest.mark.parametrize(
    ("text", "prices"),
    [
        ("0,01", [0.01]),
        ("0,41", [0.41]),
        ("0,41 €", [0.41]),
        ("0,0.01", [0, 0.01]),
        ("Price (%)\n0.5\n0.9", [0.005, 0.009]),
        ("Nominee\n0.5\n0.9", [0.5, 0.9]),
    ],
)
def test_what_could_be_misread(text, prices):
    assert read_pasted(text).prices == prices


def test_reading_prices_does_not_wait_for_pandas():
    program = "import sys, swm_jax.analyst.pasted; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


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
