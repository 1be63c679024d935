"""Field types that the exchanges' replies share."""

import ast
import json
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import (
    BeforeValidator,
    FiniteFloat,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from swm_jax.support.times import parse_published

T = TypeVar("T")


def _or_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    with suppress(ValidationError):
        return validate(value)


def unquoted(value: Any) -> Any:
    """Reads a list or an object that was written as text, in JSON or as pandas writes a cell."""
    if not isinstance(value, str):
        return value
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(value or "null")
    return value


# A market is still worth having if such a field cannot be read.
Loose = Annotated[T | None, WrapValidator(_or_none)]
Nested = Annotated[T | None, BeforeValidator(unquoted)]
# A field of this type reads an exchange's ISO time as Unix seconds.
Moment = Annotated[
    int | None, BeforeValidator(lambda t: int(parse_published(str(t))) if t else None)
]
LooseNumber = Loose[FiniteFloat]
