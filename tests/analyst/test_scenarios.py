import json
from datetime import date

import pytest

from swm_jax import State, SwmError
from swm_jax.analyst.scenarios import read_scenarios

STATE = State.daily("Will it open?", [0.4, 0.45], day=date(2026, 1, 1))
TEXT = """\
days: 4  # A comment.
markets:
  - question: Will it open?
    prices: [0.4, 0.45]
    date: 2026-01-01
    scenarios:
      No: [First, null, [Café shuts, "Late: again"]]
scenarios:
  2026:
    1: Yes
    Day 6:
      - 007
"""
TIMELINES = {
    "2026": {1: ("Yes",), 6: ("007",)},
    "No": {1: ("First",), 2: (), 3: ("Café shuts", "Late: again")},
}
# These ten short lines stand for a billion values.
NESTED_ALIASES = "a0: &a0 x\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9)
)


@pytest.fixture
def read(tmp_path):
    def read(text, state=None, encoding="utf-8"):
        (tmp_path / "s").write_bytes(text.encode(encoding))
        return read_scenarios(tmp_path / "s", state)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_yaml_however_it_was_saved(read, encoding, line_end):
    ((state, plan),) = read(TEXT.replace("\n", line_end), encoding=encoding)
    assert (state, dict(plan.timelines), plan.length) == (STATE, TIMELINES, 6)


def test_yaml_pasted_with_non_breaking_spaces(read):
    assert read(TEXT.replace(" ", "\xa0")) == read(TEXT)


def test_an_alias_repeats_a_headline(read):
    ((_, plan),) = read("scenarios:\n  a: &news Work halts\n  b: [null, *news]", STATE)
    assert dict(plan.timelines) == {"a": {1: ("Work halts",)}, "b": {1: (), 2: ("Work halts",)}}


def test_json_with_tabs_and_an_escaped_emoji(read):
    text = json.dumps({"scenarios": {"a": {"2": ["Up 🎉 #1", "a/b"]}}}, indent="\t")
    ((_, plan),) = read(text.replace("/", "\\/"), STATE)
    assert dict(plan.timelines) == {"a": {2: ("Up 🎉 #1", "a/b")}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "should be a YAML or JSON mapping"),
        ("scenarios:\n  a:\n    1: Late: again", "line 3: Not valid.*quotes"),
        ("scenarios:\n  a:\n    1:\n      - Late: again", r"line 3, .*a\[1\]: .*in quotes"),
        ("scenarios:\n  a:\n    1: Team is #1 now", "line 3: YAML drops"),
        ("scenarios:\n  a:\n    1: x\n    1: y", "line 4: '1' is given twice"),
        ("scenarios:\n  a:\n    1: x\n    day 1: y", "line 2, .*Day 1 is given twice"),
        ("scenarios:\n  a:\n    0: x", "line 2, .*from 1"),
        ("scenarios:\n  a:\n    61: x", "to 60"),
        ("scenarios:\n  a: [' ']", "line 2, .*empty"),
        ("scenarios:\n  No news: x", "line 2, .*always shown"),
        ("days: 2\nscenario:\n  a: x", "line 2, scenario: .*spelling"),
        ("days: 2", "no scenario"),
        ("markets:\n  - question: Q\n    prices: 41, 44", r"line 3, .*prices: Price 1 .*by 100"),
        (TEXT.replace("2026-01-01", "1/2/26"), "line 5, .*date: .*as 2025-11-30"),
        (TEXT, "either here, or with --question"),
        ("scenarios:\n  a:\n    - Late: again\n    - Fine", r"line 3, .*a\[1\]: .*in quotes"),
        ("scenarios:\n  a:\n    - Fine\n    - ' '", "line 4, .*empty"),
        ("scenarios:\n  null: x", "line 2: A key must be text"),
        ("scenarios:\n  [a, b]: x", "line 2: Not valid"),
        ("a: &a [*a]", "line 1: Not valid.*recursive"),
        (NESTED_ALIASES, "limit of 100,000 values"),
        ("[" * 5000, "Not valid"),
        ("#" * 2**21, "limit of 1 MiB"),
        ("scenarios:\n" + "".join(f"  s{i}: x\n" for i in range(1001)), "1,000 paths"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(read, text, words):
    with pytest.raises(SwmError, match=words):
        read(text, STATE)
