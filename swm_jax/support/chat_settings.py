"""How a chat server is asked. Labelling, `llm:` models and the prompted baselines all use this."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from swm_jax.support.chat_request import extra_fields
from swm_jax.support.errors import located


class ServerSettings(BaseModel):
    """Each field is the flag of the same name, which `swm label --help` describes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    base_url: str | None = None  # The default is OPENAI_BASE_URL.
    max_tokens: PositiveInt | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(extra_fields)] = Field({})
    concurrency: Annotated[int, Field(ge=1, le=512)] = 8
    requests_per_minute: NonNegativeFloat = 0  # Retries count too. 0 sets no limit.
    # A model may think for minutes, and a reply that was given up on is still paid for.
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    retries: NonNegativeInt = 7  # Seven waits add up to over a minute, which outlasts most limits.
    max_failures: PositiveInt = 50  # The run stops after this many failures in a row.

    def __init__(self, **values: Any) -> None:
        with located():
            super().__init__(**values)


DEFAULT_SERVER = ServerSettings()
