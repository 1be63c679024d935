"""Gives a command a whole group of flags, such as those that say how to ask a chat server."""

import functools
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

from swm_jax.support.chat_settings import ServerSettings

Command = Callable[..., None]

_OFTEN_NEEDED = ("base_url", "max_tokens")
_MORE = " The flags from --extra-body to --max-failures in `swm label --help` work here too."


def with_flags(
    command: Command, parameter: str, flags: Iterable[Parameter], build: Callable[..., Any]
) -> Command:
    """Replaces a command's parameter with flags. `build` makes its value from the changed ones."""
    own = dict(signature(command).parameters)
    del own[parameter]
    added = [flag for flag in flags if flag.name not in own]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        changed = {p.name: values[p.name] for p in added if values[p.name] != p.default}
        command(**{name: values[name] for name in own}, **{parameter: build(**changed)})

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *added)]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def with_server_flags(list_all: bool = False) -> Callable[[Command], Command]:
    """Replaces a command's `server` parameter with a flag for each field of `ServerSettings`."""
    flags = []
    for name, field in ServerSettings.model_fields.items():
        help = f"{field.description}{_MORE if name == 'base_url' and not list_all else ''}"
        hidden = not (list_all or name in _OFTEN_NEEDED)
        option = Option(f"--{name.replace('_', '-')}", help=help, hidden=hidden)
        kind, default = (str, None) if name == "extra_body" else (field.annotation, field.default)
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        flags.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    return lambda command: with_flags(command, "server", flags, _checked)


def _checked(**values: Any) -> dict[str, Any]:
    ServerSettings(**values)
    return values
