"""Builds queries that GDELT accepts, and that keep a market's subject.

GDELT searches whole articles, so a query can ask for several names at once. It refuses a whole
query if one term is short, so a short name is spelled out or put in a phrase.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from swm_jax.corpus.sources.terms import is_name, search_terms
from swm_jax.corpus.store import Market

SHORTEST, LONGEST = 5, 40  # These limit the characters of a term.
MAX_QUERY = 200  # GDELT states no limit, but has refused queries of 233 characters.
REQUIRED, CONTENDERS = 4, 5  # The most names that an article must have, and may choose from.
ENGLISH = "sourcelang:english"

# For each short name, the longer terms that an article about it is likely to hold.
_SPELLED = {
    name: terms.split(", ")
    for names, terms in {
        "US USA": "United States, American",
        "UK": "United Kingdom, Britain, British",
        "EU": "European Union",
        "UN": "United Nations",
        "UAE": "United Arab Emirates",
        "NATO": "NATO allies, NATO member",
        "Iran": "Iranian, Tehran",
        "Iraq": "Iraqi",
        "Cuba": "Cuban",
        "Peru": "Peruvian",
        "Gaza": "Gaza Strip",
        "Ohio": "Ohioans",
        "Iowa": "Iowans",
        "Utah": "Utahns",
        "NYC": "New York",
        "LA": "Los Angeles",
        "Xi": "Xi Jinping",
        "Elon Musk": "Elon Musk",
        "GOP": "Republican",
        "VP": "vice president",
        "Fed FED FOMC": "Federal Reserve",
        "ECB": "European Central Bank",
        "CPI": "consumer price, inflation",
        "GDP": "gross domestic product",
        "Gold gold": "gold price, gold prices",
        "WTI Oil oil": "crude oil, oil prices",
        "Gas gas": "gas prices, natural gas",
        "temp": "temperature",
        "BTC": "Bitcoin",
        "ETH": "Ethereum",
        "AI": "artificial intelligence",
    }.items()
    for name in names.split()
}


def queries_for(markets: Sequence[Market]) -> list[str]:
    """Returns a query for each event, or several if its contenders do not fit into one."""
    events: dict[str, list[list[str]]] = {}
    for market in markets:
        events.setdefault(market.event_id, []).append(search_terms(market.question))
    queries = (query for questions in events.values() for query in _event_queries(questions))
    return list(dict.fromkeys(filter(None, queries)))


def simpler(query: str) -> str:
    """Returns the query's first term alone, for when GDELT refuses the whole."""
    return '"' + query.split('"')[1] + f'" {ENGLISH}'


def _event_queries(questions: Sequence[list[str]]) -> Iterator[str]:
    counts = Counter(term for terms in questions for term in terms)
    shared = [term for term, count in counts.items() if count > len(questions) / 2]
    if not any(len(term) >= SHORTEST or is_name(term) for term in shared):
        yield from map(_query, questions)
        return
    own = ([term for term in terms if is_name(term) and term not in shared] for terms in questions)
    firsts = list(dict.fromkeys(names[0] for names in own if names))
    # Beside a name such as Eurovision, contenders help only if each of them can be searched for.
    is_named = any(is_name(term) and len(term) >= SHORTEST for term in shared)
    are_few = len(firsts) <= CONTENDERS and all(map(_is_searchable, firsts))
    if len(firsts) < 2 or (is_named and not are_few):
        yield _query(shared if is_named else shared + firsts)
        return
    contenders = [_forms(name, [])[0] for name in firsts]
    for start in range(0, len(contenders), CONTENDERS):
        yield _query(shared, contenders[start : start + CONTENDERS])


def _query(terms: list[str], contenders: Sequence[str] = ()) -> str:
    """An article must have a contender, each of the first names, and one of the other terms."""
    names = list(dict.fromkeys(part for term in filter(is_name, terms) for part in _parts(term)))
    words = [term for term in terms if not is_name(term)]
    if not names and not contenders:
        names, words = _joined(words[:2]), words[2:]
    # A phrase around an unknown short name finds few articles, so it is required only if that name
    # comes first, where the subject stands.
    first = [] if contenders else names[:1]
    required = [name for name in names if name in first or _is_searchable(name)][:REQUIRED]
    context = " ".join(terms).split()
    if others := [_forms(word, context)[0] for word in words if _is_searchable(word)]:
        others += [form for name in names if name not in required for form in _forms(name, context)]
    groups = [list(contenders), *(_forms(name, context) for name in required), others]
    while len(query := " ".join([*map(_any_of, filter(None, groups)), ENGLISH])) > MAX_QUERY:
        next(group for group in reversed(groups) if group).pop()
    return query if any(groups) else ""


def _is_searchable(name: str) -> bool:
    return len(name) >= SHORTEST or name in _SPELLED


def _parts(name: str) -> list[str]:
    """Splits a long name such as "Arizona Senate Election", which few articles write just so."""
    words = re.split(r"(?<! of) (?!\d|of )", name)
    return [name] if len(words) <= 2 else _joined(words)


def _joined(words: Sequence[str]) -> list[str]:
    """Joins each short word to the next, as in "New Jersey", or else to the one before."""
    parts: list[str] = []
    for place, word in enumerate(words, start=1):
        is_short_end = place == len(words) and len(word) < SHORTEST
        is_own = not parts or word in _SPELLED or parts[-1] in _SPELLED
        if not is_own and (len(parts[-1]) < SHORTEST or is_short_end):
            parts[-1] += f" {word}"
        else:
            parts.append(word)
    return parts


def _forms(name: str, context: Sequence[str]) -> list[str]:
    """Returns the terms that stand for a name. Most short ones can be found as in "Nike said"."""
    if len(name) >= SHORTEST:
        return [name]
    after = context[context.index(name) + 1 :] if name in context else []
    phrases = [f"{name} {word}" for word in after if word not in _SPELLED][:1]
    return _SPELLED.get(name, [f"{name} said"]) + [x for x in phrases if len(x) >= SHORTEST]


def _any_of(terms: Sequence[str]) -> str:
    """Terms are quoted so that none acts as an operator. GDELT refuses brackets around just one."""
    quoted = list(dict.fromkeys(f'"{term[:LONGEST]}"' for term in terms))
    return f"({' OR '.join(quoted)})" if quoted[1:] else quoted[0]
