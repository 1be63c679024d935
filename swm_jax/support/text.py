"""Makes users' text safe to put in one line of a prompt or a message."""

import re
import unicodedata

# This matches control characters, and the lone surrogates left when an emoji is cut in half.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# These can reverse the rest of a line, or make XML invalid. The joiners and the direction marks
# are kept, because Arabic, Hebrew, Persian, Indic scripts and emoji need them.
_UNSAFE = re.compile(r"[\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def plain(text: str) -> str:
    """Returns the text as one line without control characters, in Unicode's composed form."""
    text = unicodedata.normalize("NFC", _UNSAFE.sub("", text))
    return " ".join(_CONTROLS.sub(" ", text).split())


def quoted(text: str, limit: int) -> str:
    """Escapes `<`, so that the text can neither close a prompt's tag nor spell <|im_end|>."""
    text = plain(text)
    return text[:limit].replace("<", "&lt;") + (" [cut]" if text[limit:] else "")
