"""Decides which questions may go to a search service, and which of their words to search for."""

import logging
import re
from collections.abc import Iterable
from itertools import groupby

from swm_jax.corpus.store import Market
from swm_jax.corpus.words import is_keyword

log = logging.getLogger(__name__)

EXCHANGES = ("polymarket", "kalshi")

# A word keeps its inner marks, as in O'Brien, S&P and GPT-5. An amount stays whole, and so does a
# name such as "Bank of Japan".
_TOKEN = re.compile(
    r"(?:Bank|Gulf) of (?=[A-Z])\w+"
    r"|\d[\w.,%+]*(?<![.,])|[^\W_]+(?:(?:[.&]|'(?!s\b)|-(?![A-Z]))[^\W_]+)*|\S"
)
# This matches a leading tag, an abbreviation in brackets, a middle initial, and the dots of "U.S.".
_CLUTTER = re.compile(
    r"^\[.*?\]|\([A-Z\d-]+\)(?!$)|(?<=[a-z] )[A-Z]\.(?= [A-Z])"
    r"|(?<=\b[A-Z])\.(?=[A-Z]\.)|(?<=\.[A-Z])\."
)
# Exchanges write these with capitals, although they are no names.
_NO_NAME = re.compile(
    r"(Win|Beat|Hit|Cut|Hike)s?|Winner|Tie|Draw|Odds|Price|Top|Highest|Lowest|FDV"
)
# These belong to the wording of a bet, so news of its subject need not have them.
_FILLER = re.compile(
    r"(?i)next|first|exactly|reach|happen|become|someone|else|officially|following|longer|number"
    r"|many|today|tomorrow|(mon|tues|wednes|thurs|fri|satur|sun)day"
)


def public(markets: Iterable[Market], search_private: bool) -> list[Market]:
    """A search reveals its question, so by default only an exchange's questions are searched."""
    markets = list(markets)
    kept = [market for market in markets if search_private or market.platform in EXCHANGES]
    if len(kept) < len(markets):
        log.warning(
            "Markets left out of the search for news: %s. Their platform is not Polymarket or "
            "Kalshi, so their questions may be private. To send their words to the search service, "
            "add --search-private.",
            f"{len(markets) - len(kept):,}",
        )
    return kept


def is_name(term: str) -> bool:
    return term != term.lower()


def search_terms(question: str) -> list[str]:
    """Returns the question's names, each as one phrase, and its other keywords, in their order.

    Amounts are left out, because articles write them in too many ways.
    """
    tokens: list[str] = []
    for token in _TOKEN.findall(_CLUTTER.sub("", question.replace("\u2019", "'"))):
        follows_name = bool(tokens) and is_name(tokens[-1])
        if follows_name and re.fullmatch(r"\d{1,3}", token):
            tokens[-1] += f" {token}"  # It belongs to the name, as in "GTA 6".
        elif _FILLER.fullmatch(token) and not (follows_name and is_name(token)):
            tokens.append("")
        elif _NO_NAME.fullmatch(token):
            tokens.append(token.lower())
        else:
            tokens.append(token if token[0].isalpha() and is_keyword(token) else "")
    terms: list[str] = []
    for are_names, run in groupby(tokens, is_name):
        words = list(filter(None, run))
        terms += [" ".join(words)] if are_names else words
    return [term for term in dict.fromkeys(terms) if is_name(term) or len(term) > 1]
