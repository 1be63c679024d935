"""How a chat server is asked. Labelling, `llm:` models and the prompted baselines all use this."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from swm_jax.support.chat_request import extra_fields
from swm_jax.support.errors import located


class ServerSettings(BaseModel):
    """Each field is also a command-line flag, and its description is that flag's help."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    base_url: str | None = Field(
        None, description="The chat server, such as http://127.0.0.1:8000/v1."
    )
    max_tokens: int | None = Field(
        None, ge=1, description="The most tokens in a reply. Raise it for a model that must think."
    )
    extra_body: Annotated[dict[str, Any], BeforeValidator(extra_fields)] = Field(
        {}, description="""Fields to add to every request, as JSON such as '{"top_k": 1}'."""
    )
    any_server: bool = Field(
        False, description="Reuse the answers that other servers gave for a model of this name."
    )
    concurrency: int = Field(8, ge=1, le=512, description="How many requests to have open at once.")
    requests_per_minute: float = Field(
        0, ge=0, description="The most requests to send in a minute. 0 sets no limit."
    )
    # A model may think for minutes, and a reply that was given up on is still paid for.
    timeout: float = Field(600, gt=0, le=86_400, description="The seconds to wait for a reply.")
    # Seven waits add up to over a minute, which outlasts most rate limits.
    retries: int = Field(7, ge=0, description="How many times to retry a request that fails.")
    max_failures: int = Field(50, ge=1, description="Stop when this many requests fail in a row.")

    def __init__(self, **values: Any) -> None:
        with located():
            super().__init__(**values)


DEFAULT_SERVER = ServerSettings()
