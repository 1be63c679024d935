"""Splits text into words, and picks the words of a question that are worth searching for.

The stop words are English only.
"""

import re

_GRAMMAR = """
a about above after again against all also an and another any are as at be because been before being
below between both but by can could did do does during each either for from had has have he her his
how if in into is it its least less more most much neither no nor not of off on once only or other
out over per s same she should so some such than that the their them then there these they this
those through to under until up v vs was were what when where whether which while who whom whose why
will with within would yes
"""
# A question's deadline says nothing about its subject.
_CALENDAR = """
january february march april may june july august september october november december
jan feb mar apr jun jul aug sep sept oct nov dec day week month year
"""
STOP_WORDS = frozenset((_GRAMMAR + _CALENDAR).split())

_WORD = re.compile(r"[^\W_]+")
# This matches the scripts that have no spaces: Thai, Lao, Myanmar, Khmer, kana and Chinese.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]+"
)
_ARTICLES = frozenset({"a", "an", "the"})
_PUNCTUATION = r"\s.,;:!'\"\u2018-\u201d()\[\]|/\-–—。、\uff01\uff0c\uff1a"
# A minus sign and a question mark change the meaning, so neither counts as punctuation.
_SIGNED_WORD = re.compile(rf"(?<!\w)-(?=\d)|[^{_PUNCTUATION}]+")
_DATE_NUMBER = re.compile(r"\d\d?(st|nd|rd|th)?|20\d\d")


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def pairs(text: str) -> list[str]:
    """Returns the pairs of adjacent characters that serve as words in a script with no spaces."""
    runs = _UNSPACED.findall(text)
    return [run[i : i + 2] for run in runs for i in range(max(len(run) - 1, 1))]


def spaced(text: str) -> str:
    """Returns the text without the parts that are in a script with no spaces."""
    return _UNSPACED.sub(" ", text)


def wording(text: str) -> tuple[str, ...]:
    """Returns the text's words without case, punctuation or articles, to recognise a repeat.

    Every other word is kept, because any of them might reverse the meaning.
    """
    return tuple(word for word in _SIGNED_WORD.findall(text.casefold()) if word not in _ARTICLES)


def is_keyword(word: str) -> bool:
    is_acronym = len(word) > 1 and word.isupper()  # "WHO" is a keyword, although "who" is not.
    return is_acronym or not (word.casefold() in STOP_WORDS or _DATE_NUMBER.fullmatch(word))


def keywords(question: str) -> list[str]:
    """Returns the question's distinct keywords, or all of its words if it has no keyword."""
    everything = words(question)
    return list(dict.fromkeys(filter(is_keyword, everything))) or everything
