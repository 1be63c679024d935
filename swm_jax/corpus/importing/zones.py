"""Reads a time zone that a flag or a cell states, and notices one in a heading."""

import re
import time
import zoneinfo
from collections.abc import Iterable
from datetime import tzinfo
from functools import cache

from dateutil import tz

from swm_jax.corpus.importing.cells import ZONES
from swm_jax.support.times import HOUR

_OFFSET = r"(?:UTC|GMT)? ?([-+−]?)(?:(\d\d?):(\d\d)(?::00)?|(\d\d)(\d\d)|(\d\d?(?:\.\d+)?))"
_LOCAL = (
    r"(?i:\b(A?[ECMPW][SD]?T|[CE]ES?T|[BIJK]ST|HKT|SGT|MSK|MES?Z|NZ[SD]T"
    r"|local|eastern|central|mountain|pacific)\b|(UTC|GMT) ?[-+−]0?[1-9])"
)
_ABOUT_TIMES = r"(?i)\b(all times|time(stamp)?s (are|in|shown)|time ?zone)\b"
# These may stand in brackets after a time's heading without naming a zone other than UTC.
_HARMLESS = r"(?i)utc|gmt|z|zulu|iso|rfc|unix|epoch|[ymdhstap]+|(milli)?seconds?"


def read_zone(text: str) -> tzinfo | None:
    """Reads Europe/Berlin, EST, +01:00 or -8. Returns None for anything else."""
    if match := re.fullmatch(_OFFSET, text, re.IGNORECASE):
        hours, minutes = float(match[2] or match[4] or match[6]), int(match[3] or match[5] or 0)
        offset = round(hours * HOUR + minutes * 60) * (1 if match[1] in "+" else -1)
        return tz.tzoffset(None, offset) if abs(offset) <= 14 * HOUR and minutes < 60 else None
    # dateutil would also take a path, and this computer's own zone by its abbreviation.
    is_name = re.fullmatch(r"(?!localtime)[A-Za-z][\w+/-]*", text) and text not in time.tzname
    return ZONES.get(text.upper()) or (tz.gettz(text) if is_name else None)


def says_utc(headings: list[str]) -> bool:
    return bool(re.search(r"(?i)(utc|gmt)(?! ?[-+−]\d)\b", _words(headings)))


def names_local_time(headings: list[str], captions: Iterable[str], has_clock: bool) -> bool:
    """Tells whether the times' headings, or the table's titles and notes, point to a zone."""
    text = _words(headings)
    in_brackets = re.findall(r"[^\W\d]+", " ".join(re.findall(r"[(\[][^)\]]*", text)))
    # Not every name of a place or a zone can be listed, so doubt any name in brackets.
    if has_clock and any(w[0].isupper() and not re.fullmatch(_HARMLESS, w) for w in in_brackets):
        return True
    text = " ".join([text, *(line for line in captions if re.search(_ABOUT_TIMES, line))])
    return bool(re.search(_LOCAL, text) or re.search(_cities(), text))


def _words(headings: list[str]) -> str:
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])|(?<=UTC|GMT)(?=[A-Z])", " ", " ".join(headings))


@cache
def _cities() -> str:
    places = (name for name in zoneinfo.available_timezones() if re.match(r"(?!Etc)\w+/", name))
    cities = {"NYC?", "Beijing", *(name.rpartition("/")[2].replace("_", " ?") for name in places)}
    return rf"(?i)\b({'|'.join(cities)})\b"
