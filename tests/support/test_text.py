from xml.etree import ElementTree

import pytest

from swm_jax.support.text import plain


@pytest.mark.parametrize("mark", "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
def test_nothing_is_left_that_reorders_a_line(mark):
    assert plain(f"Cafe{mark}\u0301 up {mark} 12%") == "Café up 12%"


def test_what_is_left_is_valid_in_xml():
    text = plain("".join(chr(n) for n in range(0x10000) if chr(n) not in "<&>"))
    assert ElementTree.fromstring(f"<text>{text}</text>").text == text


@pytest.mark.parametrize(
    "text",
    [
        "\u0645\u06cc\u200c\u0631\u0648\u062f",  # Persian, with a non-joiner.
        "\u0915\u094d\u200d\u0937",  # Devanagari, with a joiner.
        "\u05d0\u200f! C++\u200e \u061c\u0661",  # The three direction marks.
        "\U0001f469\u200d\u2696\ufe0f",  # One emoji.
    ],
)
def test_the_joiners_and_marks_of_real_scripts_stay(text):
    assert plain(text) == text
