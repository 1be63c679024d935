"""Reads a small YAML or JSON file that a user wrote, and names the line of any mistake in it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import yaml
from bs4 import UnicodeDammit
from pydantic import BaseModel, ValidationError

from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.hub import local_file

MAX_BYTES = 2**20
MAX_VALUES = 100_000  # Every use of a YAML alias counts, since a few can stand for billions.

Content = TypeVar("Content", bound=BaseModel)

_TIGHT_COMMENT = re.compile(r" +#[^\s#]")  # As in "Team is #1", which is hardly meant as a comment.


def read_document(file: Location, content_type: type[Content]) -> Content:
    """Every value stays text until a field of `content_type` reads it, so `No` is not False."""
    text = read_text(file)
    with located(file):
        try:
            loader = _TextLoader(text)
            root = loader.get_single_node()
            content = root and loader.construct_document(root)
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            raise SwmError(
                f"Not valid YAML or JSON{f' ({problem})' if problem else ''}. Indent with spaces, "
                "and put quotes around text that has a colon or starts with a symbol.",
                line=mark and mark.line + 1,
            ) from None
        if root is None or not isinstance(content, dict):
            keys = ", ".join(content_type.model_fields)
            raise SwmError(f"It should be a YAML or JSON mapping, with keys among {keys}.")
    try:
        return content_type.model_validate(content)
    except ValidationError as error:
        with located(file, loader.line_of(root, error.errors()[0])):
            raise


def read_text(file: Location) -> str:
    with local_file(file).open("rb") as raw:
        data = raw.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SwmError(f"Over the limit of {MAX_BYTES >> 20} MiB. Split the file.", file=file)
    if not data:  # The library would warn that it could not decode it.
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = text.replace("\xa0", " ")  # Text from a web page is indented with non-breaking spaces.
    with suppress(ValueError, RecursionError):
        json.loads(text)
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML refuses.
    return text


class _TextLoader(yaml.BaseLoader):
    """PyYAML's loader of plain text, made to refuse input that it would silently drop."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text, self._count = text, 0
        self._values: dict[yaml.Node, Any] = {}

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        self.constructed_objects.clear()  # This makes PyYAML build each alias anew, so it counts.
        self._count += 1
        if self._count > MAX_VALUES:
            raise SwmError(f"Over the limit of {MAX_VALUES:,} values. Split the file.")
        self._values[node] = super().construct_object(node, deep)
        return self._values[node]

    def construct_scalar(self, node: Any) -> Any:
        if node.style is None:  # The text has no quotes around it.
            if node.value in ("", "~", "null"):
                return None
            if _TIGHT_COMMENT.match(self._text, node.end_mark.index):
                raise SwmError(
                    "YAML drops everything after this #. Put the text in quotes, or if it is a "
                    "comment, put a space after the #.",
                    line=node.end_mark.line + 1,
                )
        # JSON escapes an emoji as two surrogates, which PyYAML does not join.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if (name := self._values[key]) is None or name in seen:
                problem = f"{name!r} is given twice. Keep one." if name else "A key must be text."
                raise SwmError(problem, line=key.start_mark.line + 1)
            seen.add(name)
        return mapping

    def line_of(self, node: yaml.Node, fault: Mapping[str, Any]) -> int | None:
        """Follows the path of a pydantic error as far as the file has it, and returns that line."""
        line = None
        for step in fault["loc"]:
            found = []
            if isinstance(node, yaml.MappingNode):
                found = [pair for pair in node.value if self._values[pair[0]] == str(step)]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                # A validator may have renumbered the list, so look for the faulty value first.
                faulty = [entry for entry in node.value if self._values[entry] == fault["input"]]
                found = [(entry, entry) for entry in faulty or node.value[step : step + 1]]
            if not found:
                break
            start, node = found[0]
            line = start.start_mark.line + 1
        return line
