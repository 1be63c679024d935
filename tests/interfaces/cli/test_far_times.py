"""A time at the edge of the calendar gets a message, and no traceback."""

import pytest

from tests.corpora import town


@pytest.mark.parametrize("now", ["0001-01-01T00:00+23:59", "9999-12-31T23:59-23:59", "0001-01-01"])
def test_a_moment(swm, corpus, tmp_path, now):
    flags = ["--corpus", town(corpus), "--now", now]
    assert "Check the year" in swm("brief", *flags, code=2)
    assert "Check the year" in swm("build", *flags, "--days=latest", "--out", tmp_path, code=2)


def test_a_day(swm, corpus, server):
    flags = ["--corpus", corpus, "--base-url", server.url, "--start=0001-01-01"]
    assert "Check the year" in swm("collect", "polymarket", *flags, code=2)
