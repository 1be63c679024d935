"""The flags that say how to ask a chat server, and how a command takes a group of flags."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from typer import Option

from swm_jax.interfaces.cli.options import BaseUrl, ExtraBodyJson, MaxTokens
from swm_jax.support.chat_settings import DEFAULT_SERVER

Command = Callable[..., None]
Flags = Mapping[str, inspect.Parameter]


@dataclass(kw_only=True)
class ServerFlags:
    base_url: BaseUrl = None
    max_tokens: MaxTokens = None
    extra_body: ExtraBodyJson = None
    any_server: Annotated[
        bool,
        Option(
            "--any-server",
            help="Reuse the cached answers that other servers gave for a model of this name.",
        ),
    ] = False
    concurrency: Annotated[
        int, Option(min=1, max=512, help="How many requests to have open at once.")
    ] = DEFAULT_SERVER.concurrency
    requests_per_minute: Annotated[
        float, Option(min=0, help="The most requests to send in a minute. 0 sets no limit.")
    ] = DEFAULT_SERVER.requests_per_minute
    timeout: Annotated[
        float, Option(min=0.01, max=86_400, help="How many seconds to wait for a reply.")
    ] = DEFAULT_SERVER.timeout
    retries: Annotated[int, Option(min=0, help="How many times to retry a request that fails.")] = (
        DEFAULT_SERVER.retries
    )
    max_failures: Annotated[
        int, Option(min=1, help="Stop when this many requests fail in a row.")
    ] = DEFAULT_SERVER.max_failures


def _changed(flag: inspect.Parameter, **changes: Any) -> inspect.Parameter:
    kind, option = map(copy.copy, get_args(flag.annotation))
    vars(option).update(changes)
    return flag.replace(annotation=Annotated[kind, option])


SERVER_FLAGS = inspect.signature(ServerFlags).parameters
# These are the same flags, for commands that seldom ask a server. Their help shows only two.
QUIET_SERVER_FLAGS = {name: _changed(flag, hidden=True) for name, flag in SERVER_FLAGS.items()} | {
    "base_url": _changed(
        SERVER_FLAGS["base_url"],
        help="The chat server, such as http://127.0.0.1:8000/v1. The flags from --extra-body to "
        "--max-failures in `swm label --help` work here too.",
    ),
    "max_tokens": SERVER_FLAGS["max_tokens"],
}


def with_flags(parameter: str, flags: Flags) -> Callable[[Command], Command]:
    """Replaces one of a command's parameters with the flags, whose values it gets as a dict."""

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        del own[parameter]
        added = {name: flag for name, flag in flags.items() if name not in own}

        @functools.wraps(command)
        def run(**values: Any) -> None:
            group = {name: values.pop(name) for name in added}
            command(**values, **{parameter: group})

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (own | added).values()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate
