"""Stand-ins on loopback for GDELT and for a feed, as strict as the real ones are reported to be.

Each shows an article only once `time.time()` has reached it. To avoid waiting between requests,
give the command `--requests-per-minute 0`, and patch `gdelt.PAUSE` in a test of the throttle.
"""

import json
import re
import time
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple
from xml.sax.saxutils import escape

from tests.web_server import Response, WebServer

THROTTLE = b"Please limit requests to one every 5 seconds."
_TERM = r'"[^"]*"|[^\s"()]+'


class Article(NamedTuple):
    title: str
    t: float
    text: str
    url: str


class BadQuery(Exception):
    """The message is GDELT's complaint."""


class _NewsServer(WebServer):
    def __init__(self):
        super().__init__(self._respond)
        self.articles = []

    def add(self, title, t, text="", url=None):
        url = url or f"https://news.example/{len(self.articles) + 1}"
        self.articles.append(Article(title, t, text, url))

    def _published(self):
        return sorted((x for x in self.articles if x.t <= time.time()), key=lambda x: -x.t)


class GdeltServer(_NewsServer):
    """Searches the titles and texts of its articles for whole words, with no stemming.

    It answers the next `throttled` requests with its throttle, and refuses any query with a term
    that is in `too_common`. `complaints` lists what it said of each query that it refused.
    """

    def __init__(self):
        super().__init__()
        self.throttled, self.too_common, self.complaints = 0, set(), []

    @property
    def queries(self):
        return [request.body.get("query") for request in self.requests]

    def _respond(self, request):
        if request.path != "/api/v2/doc/doc":
            return Response(b"Not found", 404)
        if self.throttled:
            self.throttled -= 1
            return Response(THROTTLE)
        try:
            found = self._search(request.body)
        except BadQuery as complaint:
            self.complaints.append(str(complaint))
            return Response(str(complaint).encode())
        body = json.dumps({"articles": list(map(_listed, found))} if found else {})
        return Response(body.replace("\\\\", "\\").encode())  # It does not escape a backslash.

    def _search(self, asked):
        groups = read_query(asked.get("query", ""))
        if self.too_common.intersection(term for group in groups for term in group):
            raise BadQuery("One or more of your keywords were too short, too long or too common.")
        if (asked.get("mode"), asked.get("format")) != ("artlist", "json"):
            raise BadQuery("Invalid mode.")
        if not 0 < (most := int(asked.get("maxrecords", 75))) <= 250:
            raise BadQuery("A maximum of 250 records can be returned.")
        start, end = (_moment(asked.get(name, "")) for name in ("startdatetime", "enddatetime"))
        if end - start < 15 * 60:
            raise BadQuery("Timespan is too short.")
        inside = (x for x in self._published() if start <= x.t <= end)
        return [x for x in inside if matches(groups, f"{x.title} {x.text}")][:most]


class FeedServer(_NewsServer):
    """Serves its latest 20 articles as RSS at `address`, whose path holds a private token.

    If `status` is not 200, it answers with an error page that repeats the path.
    """

    TOKEN = "f3K9x2Lq7Zp4"

    def __init__(self):
        super().__init__()
        self.address, self.status = f"{self.url}/feed/{self.TOKEN}/rss", 200

    def _respond(self, request):
        status = self.status if self.url + request.path == self.address else 404
        if status != 200:
            return Response(f"<html>Cannot serve {request.path}</html>".encode(), status)
        items = "".join(
            f"<item><title>{escape(x.title)}</title><link>{escape(x.url)}</link>"
            f"<description>{escape(x.text)}</description>"
            f"<pubDate>{formatdate(x.t, usegmt=True)}</pubDate></item>"
            for x in self._published()[:20]
        )
        body = f'<rss version="2.0"><channel><title>Harbour Post</title>{items}</channel></rss>'
        return Response(body.encode(), headers={"Content-Type": "application/xml; charset=utf-8"})


def read_query(query):
    """Returns the groups of terms, of which an article needs one each, or raises `BadQuery`."""
    if len(query) > 200:
        raise BadQuery("Your query was too short or too long.")
    clause = rf'\((?:"[^"]*"|[^"()])*\)|{_TERM}'
    if re.sub(clause, "", query).strip():  # A bracket is nested, or a mark has no partner.
        raise BadQuery("One or more of your parenthetical clauses had an error in it.")
    groups = []
    for part in re.findall(clause, query):
        terms = re.findall(_TERM, part)
        if part == "OR":
            raise BadQuery("Queries containing OR'd terms must be surrounded by ().")
        if part[0] == "(" and (set(terms[1::2]) != {"OR"} or len(terms) % 2 == 0):
            raise BadQuery("Parentheses may only be used around OR'd statements.")
        if part != "sourcelang:english":
            groups.append([_checked(term) for term in terms[::2]])
    if not groups:
        raise BadQuery("Your query was too short or too long.")
    return groups


def matches(groups, text):
    return all(any(_words(term) in _words(text) for term in group) for group in groups)


def _checked(term):
    """Reports differ on whether a short bare word matches anything, so it is refused too."""
    if term[0] != '"' and not term.isalnum():
        raise BadQuery("One or more of your keywords contained an illegal character.")
    if len(term := term.strip('"').strip()) < 5:
        raise BadQuery("The specified phrase is too short.")
    return term


def _words(text):
    return " " + " ".join(re.findall(r"\w+", text.casefold())) + " "


def _moment(text):
    if not re.fullmatch(r"\d{14}", text):
        raise BadQuery("Invalid query start or end date.")
    return datetime.strptime(text, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()


def _listed(article):
    return {
        "url": article.url,
        "title": " ".join(re.findall(r"\w+|\S", article.title)) + " ",
        "seendate": f"{datetime.fromtimestamp(article.t, UTC):%Y%m%dT%H%M%SZ}",
        "domain": article.url.split("/")[2],
        "language": "English",
    }
