import logging
from collections import Counter

import pytest

from swm_jax import SwmError
from swm_jax.corpus.sources import rss
from tests.corpora import news_in
from tests.helpers import SHARED, needs_shared
from tests.web_server import Response

MONDAY = "Mon, 02 Mar 2026 09:00:00 GMT"


def entry(title, date=MONDAY, more=""):
    return f"<item><title>{title}</title>{f'<pubDate>{date}</pubDate>' * bool(date)}{more}</item>"


def feed(*items):
    return (
        f'<rss version="2.0"><channel><title>Wire</title>{"".join(items)}</channel></rss>'.encode()
    )


def test_a_feeds_own_date_filter_is_not_trusted(web, collect, corpus):
    later = entry("Later", "Fri, 20 Mar 2026 09:00:00 GMT")
    web.routes["/"] = feed(entry("Inside"), later, entry("Undated", None))
    output = collect("rss", "--start", "2026-03-01", "--end", "2026-03-03")
    assert "dropped as undated: 1." in output
    assert "dropped as outside the dates: 1." in output
    (item,) = news_in(corpus)
    assert (item.title, item.published_at, item.source) == (
        "Inside",
        "2026-03-02T09:00:00Z",
        "Wire",
    )
    assert "New items: 1." in collect("rss")


@pytest.mark.parametrize(
    ("date", "more", "expected"),
    [
        ("Mon, 02 Mar 2026 09:00:00 -0500", "", "2026-03-02T14:00:00Z"),
        ("Mon, 02 Mar 2026 09:00:00 EST", "", "2026-03-02T14:00:00Z"),
        ("Qui, 17 Set 2026 09:00:00 -0300", "", "2026-09-17T12:00:00Z"),
        ("mar, 10 nov 2026 09:00:00 +0100", "", "2026-11-10T08:00:00Z"),
        ("mer., 04 févr. 2026 09:00:00 +0100", "", "2026-02-04T08:00:00Z"),
        ("Mar 02 2026 09:00:00 GMT", "", "2026-03-02T09:00:00Z"),
        ("Mon, 02 Mar 2026 09:00:00", "", "2026-03-02"),
        ("Mon, 02 Mar 2026 09:00:00 CST", "", "2026-03-02"),
        ("Mon, 02 Mar 2026 00:00:00 GMT", "", "2026-03-02"),
        (MONDAY, "<updated>2026-03-04T10:00:00Z</updated>", "2026-03-04T10:00:00Z"),
        ("Mon, 02 Mar 2026 07:00:00 GMT", "", "2026-03-02T07:00:00Z"),
        ("Mon, 02 Mar 2026 07:00:00 GMT", "<link>https://news.google.com/a</link>", "2026-03-02"),
    ],
)
def test_doubt_about_a_time_counts_as_late(web, collect, corpus, date, more, expected):
    web.routes["/"] = feed(entry("Story", date, more))
    collect("rss")
    assert [item.published_at for item in news_in(corpus)] == [expected]


def test_atom_and_markup(web, collect, corpus):
    web.routes["/"] = b"""<feed xmlns="http://www.w3.org/2005/Atom"><entry>
        <title>Q&amp;A: is 3 &lt; 4?</title><updated>2026-03-02T09:00:00Z</updated>
        <summary type="html">&lt;p&gt;It &lt;b&gt;is&lt;/b&gt; &amp;amp; was&lt;/p&gt;</summary>
        </entry></feed>"""
    collect("rss")
    (item,) = news_in(corpus)
    assert (item.title, item.description) == ("Q&A: is 3 < 4?", "It is & was")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"<html><body>Sign in</body></html>", "not a feed"),
        (Response(b"", 404), "status 404"),
        (Response(b"", 302, {"Location": "/bad"}), "over 5 redirects"),
        (Response(b"", 302, {"Location": "mailto:desk"}), "not a web address"),
        (Response(b"", 302, {"Location": "http://["}), "not a web address"),
        (Response(b"", 451), "not available in your country"),
        (Response(b"", 429, {"Retry-After": "7200"}), "a wait of 120 minutes"),
        (feed(entry("A", "pon, 05 paź 2026 09:00:00 +0200")), "dates such as 'pon, 05 paź 2026"),
        (feed(entry("A", None)), "no dated items"),
        (feed(entry("A"), entry("B"), entry("C")), "over 2 items"),
    ],
)
def test_one_bad_feed_spares_the_others(web, collect, corpus, monkeypatch, reply, cause):
    monkeypatch.setattr(rss, "MAX_ITEMS", 2)
    moved = Response(b"", 301, {"Location": "/new"})
    web.routes = {"/bad": reply, "/": moved, "/new": feed(entry("Kept"))}
    output = collect("rss", f"{web.url}/bad?token=s3cret", code=1)
    assert cause in output
    assert "s3cret" not in output
    assert [item.title for item in news_in(corpus)] == ["Kept"]


def test_an_unreadable_date_is_told_from_a_missing_one():
    counts = Counter()
    items = rss.feed_items(feed(entry("Kept"), entry("A", "soon"), entry("B", None)), counts)
    assert [item.title for item in items] == ["Kept"]
    assert counts == {
        "items dropped as their dates are unreadable": 1,
        "items dropped as undated": 1,
    }
    with pytest.raises(SwmError, match="not a feed"):
        rss.feed_items(b"<html></html>", counts)


TOKEN = "t0kenQ7x9Zp4"
PRIVATE = f"/feed/{TOKEN}/rss"


@pytest.mark.parametrize("path", [PRIVATE, "/moved"])
@pytest.mark.parametrize(
    "reply",
    [
        *(Response(f"No {PRIVATE}".encode(), status) for status in (200, 403, 451, 503)),
        Response(f"No {PRIVATE}".encode(), 429, {"Retry-After": "7200"}),
        Response(b"", 302, {"Location": PRIVATE}),
        Response(b"", 404, {"A header with spaces": "is logged with the address"}),
        Response(b"<rss>", sent_bytes=2),
    ],
)
def test_a_failure_shows_no_token(web, swm, corpus, own_log, monkeypatch, path, reply):
    monkeypatch.setattr("swm_jax.support.http.Http._sleep", lambda *_: None)
    own_log.set_level(logging.DEBUG)
    web.routes = {PRIVATE: reply, "/moved": Response(b"", 301, {"Location": PRIVATE})}
    output = swm("collect", "rss", web.url + path, "--corpus", corpus, "--retries=1", code=1)
    assert "from 127.0.0.1" in output
    assert "from 127.0.0.1" in own_log.text
    assert TOKEN not in output + own_log.text


@pytest.mark.parametrize("path", [PRIVATE, f"/?u={TOKEN}", f"/{TOKEN}.xml", "/moved"])
def test_items_keep_no_token(web, swm, corpus, path):
    web.routes[path.split("?")[0]] = web.routes[PRIVATE] = feed(
        entry("A", more=f"<link>https://a.example/?id=1&amp;t={TOKEN}</link>"),
        entry("B", more=f'<link xml:base="{web.url}{PRIVATE}">story</link>'),
        entry("C", more=f"<description>Unsubscribe at a.example/{TOKEN}</description>"),
    ).replace(b"Wire", f"Feed for {TOKEN}".encode())
    web.routes["/moved"] = Response(b"", 301, {"Location": PRIVATE})
    swm("collect", "rss", web.url + path, "--corpus", corpus, "--requests-per-minute=0")
    assert [item.url for item in news_in(corpus)] == ["https://a.example/?id=1", None, None]
    assert TOKEN not in str(news_in(corpus))


def test_the_words_of_an_address_are_no_token(web, swm, corpus):
    title, link = "TechNews on COVID-19 and GPT5turbo", "https://a.example/2026-elections/1"
    web.routes["/TechNews/COVID-19/2026-elections"] = feed(
        entry(title, more=f"<link>{link}</link>")
    )
    address = f"{web.url}/TechNews/COVID-19/2026-elections?q=GPT5turbo"
    swm("collect", "rss", address, "--corpus", corpus)
    assert [(item.title, item.url) for item in news_in(corpus)] == [(title, link)]


@needs_shared
def test_a_recorded_feed(web, collect, corpus):
    web.routes["/"] = (SHARED / "fixtures" / "replies" / "rss_federal_reserve.xml").read_bytes()
    collect("rss")
    _, minutes, statement = news_in(corpus)
    assert "the Board's discount rate" in minutes.title
    assert minutes.description is None  # The feed's description only repeats the title.
    assert statement.published_at == "2026-10-28T18:00:00Z"


@pytest.mark.parametrize(
    "part", ["heron42.birds.example", "@reporter_42", "ELECTIONS", "flu-19-news"]
)
def test_a_public_account_or_topic_keeps_its_links(web, swm, corpus, part):
    link = f"https://a.example/{part}/1"
    web.routes[f"/{part}/rss"] = feed(entry(f"From {part}", more=f"<link>{link}</link>"))
    swm("collect", "rss", f"{web.url}/{part}/rss", "--corpus", corpus)
    assert [(item.title, item.url) for item in news_in(corpus)] == [(f"From {part}", link)]
