"""Users' Jinja templates for prompts. They run in a sandbox, and each fault names its line."""

import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2.meta
import jinja2.sandbox
from jinja2 import nodes

from swm_jax.support.errors import SwmError
from swm_jax.support.text import plain

# These are the variables that a template may use, each with its fields or those of its items.
Variables = Mapping[str, Sequence[str]]


class _Missing(jinja2.StrictUndefined):
    """Lists the right fields where a wrong one shows only as the template runs."""

    def __init__(
        self,
        hint: str | None = None,
        obj: Any = jinja2.utils.missing,
        name: Any = None,
        **rest: Any,
    ) -> None:
        if hint is None and isinstance(obj, dict):
            hint = f"there is no field {name}, only {', '.join(map(plain, obj))}"
        elif hint is None and isinstance(obj, list) and isinstance(name, str):
            hint = f"a list has no field {name}, so go through it with a for loop"
        super().__init__(hint, obj, name, **rest)


# A template may come with a downloaded model, so it runs in a sandbox.
_JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, undefined=_Missing
)


def template_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SwmError("This is not UTF-8 text. Save it as UTF-8.", file=path) from None
    except OSError as error:
        raise SwmError(f"Cannot read this template ({error.strerror}).", file=path) from None


class Template:
    def __init__(self, text: str, variables: Variables, file: Path | None = None) -> None:
        """Refuses text that is not Jinja, uses an unknown variable, or does not use `news`."""
        self._variables, self._file = variables, file
        try:
            self._tree = _JINJA.parse(text)
            self._compiled = _JINJA.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            fault = f"This is not valid Jinja ({error.message}). Correct it."
            raise self.fault(fault, error.lineno) from None
        names = jinja2.meta.find_undeclared_variables(self._tree)
        if (wrong := sorted(names - set(variables))) or "news" not in names:
            raise self.fault(
                f"The template uses {', '.join(sorted(names)) or 'no variable'}. It must use news, "
                f"and can use only {', '.join(variables)}.",
                min(filter(None, map(self.line_of, wrong)), default=None),
            )

    def render(self, values: Mapping[str, Any], case: str) -> str:
        """`case` says what the values describe, for the message if the template fails on them."""
        try:
            return self._compiled.render(values)
        except Exception as error:  # A user's template can raise any kind of error.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            fault = f"The template failed ({error}) for {case}. Correct it."
            raise self.fault(fault, lines[-1] if lines else None) from None

    def check_fields(self) -> None:
        """Refuses a wrong field or filter, even in a branch that is seldom taken."""
        for name, field, line in self._fields_used():
            fields = self._variables[name]
            if fields and field not in fields and not hasattr(dict, field):
                own = ". Put values of your own under the record's key known" * ("known" in fields)
                fault = f"There is no {name}.{field}. The fields of {name} are {', '.join(fields)}"
                raise self.fault(f"{fault}{own}.", line)
        for used in self._tree.find_all(nodes.Filter):
            if used.name not in _JINJA.filters:
                raise self.fault(f"Jinja has no filter {used.name}. Correct it.", used.lineno)

    def line_of(self, name: str) -> int | None:
        """Returns the first line that uses a variable, or a field such as `record.known`."""
        lines = [x.lineno for x in self._tree.find_all(nodes.Name) if x.name == name]
        lines += (line for x, field, line in self._fields_used() if f"{x}.{field}" == name)
        return min(lines, default=None)

    def fault(self, message: str, line: int | None) -> SwmError:
        if self._file:
            return SwmError(message, file=self._file, line=line)
        # The caller may add the file of a config or of a record, in which this line is not.
        return SwmError(message, field=f"template, line {line}" if line else "template")

    def _fields_used(self) -> Iterator[tuple[str, str, int]]:
        """Finds each `news.x` and `news["x"]`, and each `item.x` in a loop over a variable."""
        bound = Counter(x.name for x in self._tree.find_all(nodes.Name) if x.ctx != "load")
        meant = {name: name for name in self._variables if not bound[name]}
        for loop in self._tree.find_all(nodes.For):
            match loop.target, loop.iter:
                case nodes.Name(name=item), nodes.Name(name=name) if (
                    name in meant and bound[item] == 1 and item not in self._variables
                ):
                    meant[item] = meant[name]
        for found in self._tree.find_all((nodes.Getattr, nodes.Getitem)):
            match found:
                case (
                    nodes.Getattr(node=nodes.Name(name=name), attr=field)
                    | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(field)))
                ) if name in meant:
                    yield meant[name], field, found.lineno
