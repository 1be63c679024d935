import re
from collections import defaultdict

import pytest

from swm_jax.corpus.sources import gdelt
from swm_jax.corpus.sources.gdelt_queries import queries_for
from swm_jax.corpus.sources.service import Connection
from swm_jax.corpus.store import Market, Window
from swm_jax.support.http import Rejected, Transient
from tests.helpers import DAY, SHARED, T0, needs_shared, read_lines
from tests.news_servers import THROTTLE, BadQuery, GdeltServer, matches, read_query
from tests.web_server import Response

WINDOW = Window(T0, T0 + DAY)
QUERY = '"Ashholt" "bridge" sourcelang:english'


@pytest.fixture
def service():
    with GdeltServer() as server:
        yield server


def titles(service, query=QUERY, retries=0):
    client = gdelt.Gdelt(Connection(service.url, 0, retries))
    return [item.title for item in client.search(query, WINDOW)]


def event_queries(*questions):
    return queries_for([Market(str(i), "e", question) for i, question in enumerate(questions)])


def finds(queries, text):
    return any(matches(read_query(query), text) for query in queries)


@pytest.mark.parametrize(
    ("question", "wanted", "unwanted"),
    [
        ("Will the Fed cut rates?", "The Federal Reserve held rates", "Hotels cut rates"),
        ("Will the Bank of Elmby cut rates?", "Bank of Elmby holds rates", "Elmby bank's rates"),
        ("Will Xi visit the UK?", "Xi Jinping to visit Britain", "The pope may visit Britain"),
        ("U.S. recession in 2031?", "US recession fears grow", "Chile is in recession"),
        ("Will Orucoin hit $10,000 by May 5?", "Orucoin rallies", "10,000 runners set off"),
        ("Will Iran close the port?", "Tehran may close it", "Oslo may close the port"),
        ("Will Zeno beat quarterly earnings?", "Earnings rose, Zeno said", "Earnings rose"),
        (
            "Will a Liberal win Elmby Senate Election?",
            "Liberal leads Senate election in Elmby",
            "Liberal leads Senate election in Ashholt",
        ),
        (
            "[Single Market] Will Ada J. Oru resign?",
            "Ada Oru may resign",
            "Single Market boss may resign",
        ),
        (
            "Will the **high temp in NYC** be 80-81°? (80° to 81°)",
            "New York temperature soars",
            "New York votes",
        ),
        (
            "Will the unemployment rate (U-3) top 4.4%? (Above 4.4%)",
            "The unemployment rate rose",
            "The rate rose",
        ),
        (
            "Orucoin price at 5pm EST? ($9,000 or above)",
            "The price of Orucoin fell",
            "The price of tea fell",
        ),
        (
            "Will the Federal Reserve Cut rates by 25bps? (Cut 25bps)",
            "Federal Reserve holds rates",
            "Banks cut rates",
        ),
        ("Will oil hit $100?", "Oil prices climb", "Storms hit the coast"),
        ("will egg prices rise", "Egg prices ease", "House prices rise"),
        ("Will GTA 6 cost $100+?", "GTA 6 is delayed", "Tickets cost more"),
        (
            "Will Oru's O'Hare deal be signed Saturday?",
            "Oru said an O'Hare deal is signed",
            "A deal is signed Saturday",
        ),
    ],
)
def test_a_query_finds_its_subject_and_not_a_neighbour(question, wanted, unwanted):
    queries = event_queries(question)
    assert (len(queries), finds(queries, wanted), finds(queries, unwanted)) == (1, True, False)


def test_every_contender_is_searched_for_if_the_questions_share_no_name():
    firms = [f"Firm{letter}" for letter in "abcdefghijkl"]
    queries = event_queries(*(f"Will {firm} be the largest company?" for firm in firms))
    assert len(queries) == 3
    assert all(finds(queries, f"{firm} is now the largest") for firm in firms)
    assert not finds(queries, "The largest company of dancers")


def test_an_event_with_a_name_gets_one_query():
    queries = event_queries(*(f"Will Land{x} win Songfest 2031?" for x in "abcdefghijkl"))
    assert queries == ['"Songfest" sourcelang:english']


def test_unrelated_questions_of_one_event_are_searched_apart():
    queries = event_queries("Will Ashholt flood?", "Will Elmby secede?")
    assert finds(queries, "Ashholt flood")
    assert finds(queries, "Elmby to secede")


@pytest.mark.parametrize(
    "question",
    [
        'Will "Oru" (OR NOT "Ada) -win domain:a.example near5:"x y"?',
        " ".join(f"Name{i} word{i}" for i in range(90)),
        "A" * 500 + " or " + "b" * 500,
        "X y Z?",
        "日本銀行は利上げするか",
    ],
)
def test_any_question_gives_a_query_that_is_accepted(question):
    (query,) = event_queries(question)
    assert read_query(query)


@pytest.mark.parametrize(
    "query",
    [
        '"Fed" "rates"',
        '("rates")',
        '("rates" "prices")',
        '"rates" OR "prices"',
        "a-b-c",
        '"rates',
        '("rates" OR ("banks" OR "prices"))',
        "sourcelang:english",
        '"rates" ' * 30,
    ],
)
def test_the_stand_in_refuses_what_gdelt_does(query):
    with pytest.raises(BadQuery):
        read_query(query)


def test_only_matching_articles_in_the_window_arrive(service):
    for title, t in (("Early", T0 - 1), ("Inside", T0 + 9), ("Late", T0 + DAY + 1)):
        service.add(title, t, "The Ashholt bridge")
    service.add("Another bridge", T0 + 9)
    assert titles(service) == ["Inside"]
    assert titles(service, '"Elmby"') == []


@pytest.mark.parametrize(
    "title",
    [
        "Rates hit 4.25% as U.S. adds 150,000 jobs",
        "Russia-Ukraine talks (day 3) end at 10:30 a.m.",
        "S&P 500 gains $1.5 trillion [update]: what's next?",
        "Anti-Oru rally backs state-owned F-16 plant - Reuters",
        "U.S.-led talks on Nagorno-Karabakh",
        "Prices fell in 2025. 3 reasons, 20 charts",
        "By May 5, 2026, rates go up \\ down",
    ],
)
def test_a_title_arrives_as_it_was_written(service, title):
    service.add(title, T0 + 9, "The Ashholt bridge")
    assert titles(service) == [title]


@pytest.mark.parametrize("status", [200, 429])
def test_a_throttle_is_waited_out_with_the_same_query(service, monkeypatch, status):
    waits = []
    monkeypatch.setattr("swm_jax.support.http.Http._sleep", lambda _, wait: waits.append(wait))
    service.add("Ashholt bridge opens", T0 + 9)
    service.script = [Response(THROTTLE, status)]
    assert titles(service, retries=1) == ["Ashholt bridge opens"]
    assert service.queries == [QUERY, QUERY]
    assert max(waits) >= 5
    assert gdelt.API[1] == 60 / 5


def test_a_refused_query_is_asked_again_more_simply(service):
    service.add("Ashholt votes", T0 + 9)
    service.too_common = {"bridge"}
    assert titles(service) == ["Ashholt votes"]
    service.too_common = {"Ashholt"}
    with pytest.raises(Rejected, match="too common"):
        titles(service)
    assert len(service.requests) == 4


@pytest.mark.parametrize("body", [b"", b"<html>Down</html>", b'{"articles": [{"ti', b"[]"])
def test_a_damaged_reply_is_no_fault_of_the_query(service, body):
    service.script = [Response(body)]
    with pytest.raises(Transient, match="damaged"):
        titles(service)


# The check below shares no code with the builder. These capitalised words name no subject.
GENERIC = """
will the a an no neither where single market january february march april may june july august
september october november december saturday president presidential presidency election prime
minister senate house democrat democrats democratic republican republicans party government mayor
fdv high odds
"""
MEANS = {
    "UK": ["United Kingdom", "Britain", "British"],
    "Fed": ["Federal Reserve"],
    "FED": ["Federal Reserve"],
    "Iran": ["Iranian", "Tehran"],
    "Cuba": ["Cuban"],
    "GOP": ["Republican"],
}


def names_subject(questions, queries):
    """The queries name an event's subject if no article can match them without mentioning it.

    The subject is any specific name that is not the United States, which is seldom the point. If
    there is none, it is any of the questions' long words.
    """
    words = {word for text in questions for word in re.findall(r"\w+", text.replace("U.S.", "US"))}
    names = {x for x in words if x != x.lower() and x.lower() not in GENERIC.split()}
    subject = {x for x in names - {"US"} if x[0].isalpha()} or {x for x in words if len(x) > 6}
    mentions = [mention for x in subject for mention in [x, *MEANS.get(x, [])]]
    return all(
        any(all(matches([mentions], term) for term in group) for group in read_query(query))
        for query in queries
    )


def test_the_check_of_subjects_can_fail():
    assert not names_subject(["Will Xi visit the UK?"], ['"visit"'])
    assert not names_subject(["Will a Democrat win Maine?"], ['("Democrat" OR "Maine")'])


@needs_shared
def test_real_events_get_queries_that_are_accepted_and_name_their_subject():
    events = defaultdict(list)
    for market in read_lines(SHARED / "data" / "corpus" / "markets.jsonl"):
        events[market["event_id"]].append(market["question"])
    queries = {event: event_queries(*questions) for event, questions in events.items()}
    assert all(some and all(map(read_query, some)) for some in queries.values())
    lost = [events[x][0] for x, some in queries.items() if not names_subject(events[x], some)]
    assert len(lost) <= 0.05 * len(events), lost
