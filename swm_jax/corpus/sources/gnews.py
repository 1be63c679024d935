"""Searches GNews for each window of news that a build will need."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from pydantic import BaseModel

from swm_jax.corpus.selection import Selection, select_days
from swm_jax.corpus.sources.service import KEPT, Connection, Outcome, Refused, Service
from swm_jax.corpus.sources.terms import is_name, public, search_terms
from swm_jax.corpus.store import GROWING, Corpus, Search, Window
from swm_jax.method.types import NewsItem
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure, Rejected, read_key
from swm_jax.support.progress import tracked
from swm_jax.support.times import HOUR, iso_time, parse_published

API = "https://gnews.io/api/v4", 55  # The free plan allows a request a second.
KEY = "GNEWS_API_KEY"
MAX_QUERY, MAX_PAGE = 200, 100  # GNews limits a query's characters and a page's articles.
DELAY = 12 * HOUR  # The free plan hides news that is more recent than this.


class _Publisher(BaseModel):
    name: str | None = None


class _Article(BaseModel):
    title: str | None = None
    description: str | None = None
    url: str | None = None
    publishedAt: str | None = None
    source: _Publisher | None = None


class _Results(BaseModel):
    totalArticles: int
    articles: list[_Article]
    articlesRemovedFromResponse: Any = None


class PlannedSearch(NamedTuple):
    tries: int
    market_id: str
    query: str
    window: Window
    key: Window  # The corpus records the search under this window, which may run past the present.


def search_query(question: str) -> str:
    """Builds a query for articles with one of the question's names and one of its other words.

    Each term is quoted, so that GNews cannot take it for an operator.
    """
    terms = [term[:90] for term in search_terms(question)]
    names, rest = list(filter(is_name, terms)), list(filterfalse(is_name, terms))
    if not names or not rest:  # With one kind of term, require the first and any one of the others.
        names, rest = terms[:1], terms[1:]
    groups = [group[:20] for group in (names, rest) if group]
    while True:
        query = " AND ".join("(" + " OR ".join(f'"{term}"' for term in g) + ")" for g in groups)
        if len(query) <= MAX_QUERY:
            return query
        max(groups, key=len).pop()


def plan_searches(
    corpus: Corpus, selection: Selection, search_private: bool = False
) -> list[PlannedSearch]:
    """Returns the searches that are not yet done.

    Those with the fewest tries come first, so that one failing window cannot use up the quota every
    day.
    """
    if selection.days == "latest" and selection.now is None:
        selection = selection.model_copy(update={"now": int(time.time())})
    jobs = []
    left_out: Counter[str] = Counter()
    needed = 0
    for market in (markets := public(corpus.markets(), search_private)):
        searches, query = corpus.searches(market.market_id), search_query(market.question)
        for day in select_days(corpus, market, selection, left_out) if query else ():
            needed += 1
            pending, tries = searches.get(day.search, Search("not yet asked", 0))
            if pending and day.news.start < day.news.end:
                jobs.append(PlannedSearch(tries, market.market_id, query, day.news, day.search))
    if not markets and corpus.markets():
        raise SwmError("Every question may be private. To search even so, add --search-private.")
    if not needed:
        raise SwmError(
            "No market has a day that needs news. Collect prices first, or widen --start and --end."
        )
    return sorted(jobs, key=lambda job: (job.tries, -job.window.end))


def collect_gnews(
    corpus: Corpus,
    selection: Selection,
    connection: Connection,
    articles: int = 30,
    language: str = "en",
    search_private: bool = False,
) -> Outcome:
    if not (key := read_key(KEY)) and not connection.base_url:
        raise SwmError("Set this environment variable to your API key from gnews.io.", field=KEY)
    service, outcome = Service(*API, connection, key), Outcome()
    jobs = plan_searches(corpus, selection, search_private)
    # Record every search as pending first, so that a build knows what a stopped run left undone.
    with corpus.transaction():
        for job in jobs:
            if not job.tries:
                corpus.set_search(job.market_id, job.key, Search("not yet asked", 0))
    for job in tracked("Searching", jobs):
        items: list[NewsItem] = []
        failure = None
        try:
            # Unlike `list`, `extend` keeps the items that arrived before a failure.
            items.extend(_search(service, job, articles, language, outcome.counts))
            if job.key.end > time.time() - DELAY:
                raise Rejected(GROWING)
        except Failure as error:
            failure = error
        finally:
            outcome.counts["new items"] += corpus.add_news(items)
        reason = failure.reason if failure else None
        corpus.set_search(job.market_id, job.key, Search(reason, job.tries + 1))
        if failure and (reason, selection.days) != (GROWING, "latest"):
            outcome.failed(failure, service.address)
        else:
            outcome.succeeded()
            outcome.counts["windows searched"] += 1
    return outcome


def _search(
    service: Service, job: PlannedSearch, wanted: int, language: str, counts: Counter[str]
) -> Iterator[NewsItem]:
    """Yields the articles that arrive, and then raises `Failure` if some are missing."""
    start, end = job.window
    asked = {"q": job.query, "from": iso_time(start), "to": iso_time(end - 1), "lang": language}
    size, received = min(wanted, MAX_PAGE), 0
    seen: set[object] = set()
    for page in range(1, wanted + 1):
        results = _ask(service, **asked, sortby="relevance", max=size, page=page)
        before = len(seen)
        for article in results.articles:
            seen.add((article.url, article.title))
            if item := _item(article, job.window):
                yield item
            else:
                counts["items dropped as empty, undated or outside their window"] += 1
        if results.articlesRemovedFromResponse:
            raise Rejected(
                "articles that your plan withholds", "the free plan covers only the last 30 days"
            )
        if len(seen) == before and results.totalArticles:
            break
        received += len(results.articles)
        if received >= min(wanted, results.totalArticles):
            return
        if page == 1:  # The user's plan may allow smaller pages than we asked for.
            size = len(results.articles)
    raise Rejected("a list that was cut short", "if your plan has no paging, give --articles 10")


def _ask(service: Service, **parameters: Any) -> _Results:
    try:
        return service.get("/search", _Results, **parameters)
    except Refused as refusal:
        if refusal.status == 403:
            cause = f"The day's quota is spent, until 00:00 UTC. {KEPT}"
        elif refusal.status == 401 or re.search("api.?key", refusal.detail, re.IGNORECASE):
            cause = f"The key was refused. Check {KEY}."
        elif refusal.status == 404:
            cause = "There is no GNews API at this address. Check --base-url."
        else:
            raise
        raise SwmError(
            f"{cause} The service said: {refusal.detail}", file=service.address
        ) from None


def _item(article: _Article, window: Window) -> NewsItem | None:
    try:
        published = parse_published(article.publishedAt or "")
    except ValueError:
        return None
    item = NewsItem(
        title=article.title,
        description=article.description,
        published_at=article.publishedAt,
        url=article.url,
        source=article.source and article.source.name,
    )
    return item if item.article and window.start <= published < window.end else None
