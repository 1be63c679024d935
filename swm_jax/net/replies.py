"""JSON in a chat model's reply, and the schemas that ask for it."""

import json
import re
from typing import Any


def read_json(text: str) -> Any:
    """None unless the whole reply, or its code fence, is JSON that repeats no key."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text, re.DOTALL)
    try:
        return json.loads(fenced[1] if fenced else text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return None


def strict_object(properties: dict[str, Any]) -> dict[str, Any]:
    """The schema of an object with just these keys."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("A key is repeated.")
    return dict(pairs)
