"""How the models that need no training are asked, and where their answers are kept."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date

from pydantic import SkipValidation

from swm_jax.environment import usable_cache
from swm_jax.support.cache import AnswerCache
from swm_jax.support.chat_settings import ServerSettings
from swm_jax.support.errors import Location
from swm_jax.support.files import as_path

ANSWERS = "swm_jax/answers"  # This path is inside the user's cache folder.


@dataclass
class DryRun:
    """A count of the requests that a job would send."""

    requests: set[bytes] = field(default_factory=set)
    cached: set[bytes] = field(default_factory=set)
    tokens: Counter[str] = field(default_factory=Counter)


class ModelSettings(ServerSettings):
    """`zero-shot` uses `cache` and `released`. The other fields are only for `llm:` models."""

    cache: SkipValidation[Location | None] = None  # The default is in the user's cache folder.
    released: date | None = None  # The release date of a pretrained model that we have none for.
    memory_control: bool = True  # Also ask about each past day without its news, to test memory.
    dry_run: DryRun | None = None  # If given, it counts the requests, and none of them is sent.

    def open_cache(self, server: str = "") -> AnswerCache:
        """Opens the cache. If there is no folder to write in, the answers are kept in memory."""
        folder = usable_cache(ANSWERS)
        file = self.cache or (folder and folder / "answers.sqlite")
        if not file:
            return AnswerCache(None)
        (path := as_path(file)).parent.mkdir(parents=True, exist_ok=True)
        return AnswerCache(path, server, self.any_server)
