import json
import time

import pytest

from swm_jax.corpus.selection import Selection
from swm_jax.corpus.sources.gnews import plan_searches, search_query
from swm_jax.corpus.store import open_corpus
from swm_jax.support.times import iso_time
from tests.corpora import daily, fill, news_in, recorded
from tests.helpers import DAY, T0, needs_shared
from tests.web_server import Response

EVERY = ("--days", "every", "--window", 2)
KEY = "k3y-0f-the-us3r"


@pytest.fixture(autouse=True)
def three_days(corpus, monkeypatch):
    monkeypatch.setenv("GNEWS_API_KEY", KEY)
    fill(corpus, daily([0.4, 0.41, 0.42, 0.43, 0.44]), platform="polymarket")


def article(title, published):
    return {"title": title, "publishedAt": published, "url": f"https://example.org/{title}"}


def one_story(asked):
    return {"totalArticles": 1, "articles": [article(f"Bridge {asked['to']}", asked["to"])]}


def pending(corpus):
    with open_corpus(corpus) as opened:
        return len(plan_searches(opened, Selection(days="every", window=2)))


@pytest.mark.parametrize(
    ("question", "query"),
    [
        ("Will the Ashholt Bridge open by May 5?", '("Ashholt Bridge") AND ("open")'),
        ('Fed "cuts" OR hikes: (AT&T)', '("Fed" OR "OR" OR "AT&T") AND ("cuts" OR "hikes")'),
        ("Will Orucoin hit $10,000 or 4.5%?", '("Orucoin") AND ("hit")'),
        ("[Single Market] Will Ada J. Oru visit the U.K.?", '("Ada Oru" OR "UK") AND ("visit")'),
        ("will rates fall sharply", '("rates") AND ("fall" OR "sharply")'),
    ],
)
def test_a_question_becomes_quoted_terms(question, query):
    assert search_query(question) == query


def test_a_long_question_fits_the_services_limit():
    assert 150 < len(search_query(" ".join(f"Name{i} word{i}" for i in range(90)))) <= 200


def test_it_asks_once_for_each_window_that_a_build_needs(web, collect, corpus):
    web.routes["/search"] = one_story
    assert "Windows to search: 3" in collect("gnews", *EVERY, "--dry-run")
    assert not web.requests
    collect("gnews", *EVERY)
    windows = [(iso_time(T0 + (i - 3) * DAY), iso_time(T0 + i * DAY - 1)) for i in (4, 3, 2)]
    assert [(r.body["from"], r.body["to"]) for r in web.requests] == windows
    assert "nothing left" in collect("gnews", *EVERY)
    assert len(web.requests) == len(news_in(corpus)) == 3


def test_a_private_question_is_sent_only_when_asked(web, collect, corpus, own_log):
    fill(corpus, daily([0.4] * 5), market="m2", question="Will Acme acquire Globex?")
    web.routes["/search"] = one_story
    collect("gnews", *EVERY)
    assert {request.body["q"] for request in web.requests} == {
        '("Ashholt") AND ("bridge" OR "open")'
    }
    assert "search for news: 1. " in own_log.text
    assert "--search-private" in own_log.text
    collect("gnews", *EVERY, "--search-private")
    assert "Acme" in web.requests[-1].body["q"]


def test_a_corpus_of_private_questions_says_how_to_search(swm, web, tmp_path):
    private = fill(tmp_path / "private.db", daily([0.4] * 5))
    command = ["collect", "gnews", "--corpus", private, "--base-url", web.url, *EVERY]
    assert "add --search-private" in swm(*command, code=2)
    assert "Windows to search: 3" in swm(*command, "--dry-run", "--search-private")
    assert not web.requests


def test_the_key_goes_only_in_its_header(web, collect, corpus):
    web.routes["/search"] = Response({"errors": [f"{KEY} is not valid"]}, 401)
    message = collect("gnews", *EVERY, code=2)
    assert "Check GNEWS_API_KEY" in message
    (request,) = web.requests
    assert request.headers["X-Api-Key"] == KEY
    assert KEY not in f"{message} {request.body} {corpus.read_bytes()}"


def test_a_spent_quota_keeps_what_came_and_resumes(web, collect, corpus):
    spent = Response({"errors": ["You have reached your request limit"]}, 403)
    web.routes["/search"] = lambda asked: one_story(asked) if len(web.requests) < 2 else spent
    assert "quota is spent" in collect("gnews", *EVERY, code=2)
    assert (len(news_in(corpus)), pending(corpus)) == (1, 2)
    web.routes["/search"] = one_story
    collect("gnews", *EVERY)
    assert (len(news_in(corpus)), pending(corpus), len(web.requests)) == (3, 0, 4)


@pytest.mark.parametrize(
    "reply",
    [
        {"totalArticles": 54, "articles": [], "articlesRemovedFromResponse": {"historical": {}}},
        {"totalArticles": 54, "articles": []},
        Response({"errors": {"q": "syntax error"}}, 400),
        Response(b'{"totalArticles": 0, "articles": []}', sent_bytes=9),
        {"errors": ["Try later"]},
    ],
)
def test_a_refused_or_cut_window_is_never_no_news(web, collect, swm, corpus, tmp_path, reply):
    nothing = {"totalArticles": 0, "articles": []}
    web.routes["/search"] = lambda asked: reply if "01-03T23" in asked["to"] else nothing
    assert "Pending" in collect("gnews", *EVERY, code=1)
    assert pending(corpus) == 1
    swm("build", "--corpus", corpus, "--out", tmp_path, *EVERY)
    caveats = json.loads((tmp_path / "manifest.json").read_text())["caveats"]
    assert [count for caveat, count in caveats.items() if "collect gnews" in caveat] == [3]


def test_pages_follow_the_size_that_the_plan_allows(web, collect, corpus):
    def search(asked):
        first = (int(asked["page"]) - 1) * min(10, int(asked["max"]))
        found = [article(f"Story {i}", asked["to"]) for i in range(25)]
        return {"totalArticles": 25, "articles": found[first : first + 10]}

    web.routes["/search"] = search
    collect("gnews", *EVERY, "--start", "2026-01-05")
    assert (len(news_in(corpus)), len(web.requests)) == (25, 3)


def test_items_outside_the_window_are_dropped(web, collect, corpus):
    times = ["2026-01-04T23:59:59Z", "2026-01-05T00:00:00Z", "2026-01-01T09:00:00Z", None]
    found = [article(f"Story {i}", t) for i, t in enumerate(times)]
    web.routes["/search"] = {"totalArticles": 4, "articles": found}
    assert "outside their window: 3." in collect("gnews", *EVERY, "--start", "2026-01-05")
    assert [item.title for item in news_in(corpus)] == ["Story 0"]


def test_a_window_that_may_still_grow_stays_pending(web, collect, corpus, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 4.25 * DAY)
    web.routes["/search"] = one_story
    assert "under 12 hours old" in collect("gnews", *EVERY, code=1)
    assert (len(news_in(corpus)), pending(corpus)) == (3, 1)


def test_the_latest_window_runs_up_to_now(web, collect, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 4.25 * DAY)
    web.routes["/search"] = one_story
    collect("gnews", "--days", "latest", "--window", 5)
    assert [request.body["to"] for request in web.requests] == ["2026-01-05T05:59:59Z"]


def test_the_latest_windows_take_turns_at_a_small_quota(
    web, collect, swm, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: T0 + 4.25 * DAY)
    fill(
        corpus,
        daily([0.4] * 5),
        market="m2",
        question="Will the Elmby tunnel open?",
        platform="kalshi",
    )
    web.routes["/search"] = Response(b"", 403)
    for left_out in (True, False):
        web.script = [Response({"totalArticles": 0, "articles": []})]
        collect("gnews", "--days=latest", "--window=5", code=2)
        output = swm("build", "--corpus", corpus, "--out", tmp_path, "--days=latest", "--window=5")
        assert ("has yet to fetch" in output) == left_out


@needs_shared
def test_recorded_articles(web, collect, corpus):
    fill(corpus, daily([0.4, 0.5, 0.6], start=1710547200), market="march", platform="kalshi")
    web.routes["/search"] = recorded("gnews_articles_2024")
    collect("gnews", *EVERY, "--end", "2024-12-31", "--articles", 3)
    assert [(item.source, item.published_at[11:]) for item in news_in(corpus)] == [
        ("DAWN.com", "01:45:25Z"),
        ("DAWN.com", "01:45:25Z"),
        ("The Express Tribune", "05:09:33Z"),
    ]
