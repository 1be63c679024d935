"""JSON replies."""

import json
from dataclasses import asdict
from datetime import date
from typing import Any

from fastapi import Response

from swm_jax.app.bodies import Fault


def reply(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """From a dataclass. All in ASCII, because a headline cut inside an emoji has no UTF-8 form."""
    text = json.dumps(asdict(content), default=date.isoformat)
    return Response(text, status, headers, "application/json")


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return reply(Fault(message), status, headers)
