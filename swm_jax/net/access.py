"""Addresses and keys as users give them. No message quotes either, since both can be secret."""

import json
import logging
import os
import re
import traceback
from functools import cache
from typing import Any
from urllib.parse import quote

from urllib3.util import Url, parse_url

from swm_jax.errors import SwmError

SHORTEST_KEY = 8  # Local servers take any word as a key, and hiding "x" would garble the log.


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):  # The library's own complaint would quote it.
        raise SwmError(
            "The key holds a space, a line break or a character outside ASCII. Copy it again.",
            field=variable,
        )
    if len(key) >= SHORTEST_KEY:
        _keep_out_of_logs(key)
    return key


@cache
def _keep_out_of_logs(key: str) -> None:
    """Of every logger: the HTTP library logs addresses, and any header that it cannot parse."""
    make_record = logging.getLogRecordFactory()

    def make_clean_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        try:
            text = record.getMessage()
        except (TypeError, ValueError, KeyError):  # A faulty call must not fail its caller.
            text = f"{record.msg} {record.args}"
        if record.exc_info:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1]))
        if (clean := without_key(text, key)) != text:
            record.msg, record.args, record.exc_info = clean, None, None
        return record

    logging.setLogRecordFactory(make_clean_record)


def without_key(message: str, key: str) -> str:
    """Some servers echo the key. Call this before cutting a text, or half of it might stay."""
    for secret in filter(None, [key, json.dumps(key)[1:-1], quote(key, safe="")]):
        message = message.replace(secret, "[key]")
    return message


def web_address(text: str) -> Url | None:
    """None unless it is HTTP or HTTPS, with a host and no password."""
    try:
        url = parse_url(text.strip())
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.host and not url.auth else None


def shown(url: Url) -> str:
    return url._replace(query=None, fragment=None).url  # A query may hold a key.
