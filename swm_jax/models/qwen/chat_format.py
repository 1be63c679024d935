"""Wraps a message in a chat model's control tokens, while the message itself stays plain text.

transformers' `apply_chat_template` cannot do this. It tokenises the template and the message as one
string, so either a headline that contains `<|im_end|>` ends the user's turn, or the template's own
control tokens are split up as well. We render the template around a placeholder, and tokenise the
message separately.
"""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import jinja2.sandbox
import numpy as np
from tokenizers import Tokenizer

from swm_jax.models.qwen.tokens import Prompt, load_tokenizer
from swm_jax.support.errors import SwmError
from swm_jax.support.files import read_json

TEMPLATE_FILE = "chat_template.jinja"

_MESSAGE = "\ue000"  # This private-use character holds the message's place in a template.
_STOPPED_CLOCK = date(2025, 7, 1)


class ChatFormat:
    """Encodes messages with a model's chat template.

    A model that has no template gets the message, followed by a line that begins `Answer:`.
    """

    def __init__(self, folder: Path) -> None:
        self._plain = load_tokenizer(folder)
        stock = Tokenizer.from_file(str(folder / "tokenizer.json"))
        stock.no_truncation()
        stock.no_padding()
        chat = _render(folder)
        self._space = "" if chat else " "
        before, _, after = (chat or f"{_MESSAGE}\nAnswer:").partition(_MESSAGE)
        # Some templates open a thinking block. We close it, or the next token would be the first
        # word of the model's reasoning instead of its answer.
        self.closes_thinking = after.rstrip().endswith("<think>")
        if self.closes_thinking:
            after = after.rstrip() + "\n\n</think>\n\n"
        # A chat template includes any start token. If there is no template, the tokenizer adds it.
        self._before = stock.encode(before, add_special_tokens=not chat).ids
        self._after = stock.encode(after, add_special_tokens=False).ids

    def encode(self, messages: Sequence[str]) -> list[Prompt]:
        """Encodes each message as the user's turn, up to the point where the answer begins."""
        encodings = self._plain.encode_batch_fast(messages, add_special_tokens=False)
        return [np.array(self._before + e.ids + self._after, np.int32) for e in encodings]

    def first_token(self, answer: str) -> int:
        """Returns the token with which the model would begin this answer."""
        return self._plain.encode(self._space + answer, add_special_tokens=False).ids[0]


def _render(folder: Path) -> str | None:
    """Returns the chat template rendered around the placeholder, or None if there is none."""
    path = folder / "tokenizer_config.json"
    settings = read_json(path) if path.exists() else {}
    template = settings.get("chat_template")
    if (folder / TEMPLATE_FILE).exists():
        path = folder / TEMPLATE_FILE
        template = path.read_text(encoding="utf-8")
    if not template:
        return None
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }
    # A prompt must not depend on the day on which it is made. So a template gets no clock, or if it
    # cannot do without one, a clock that stands still.
    if "strftime_now is defined" not in template:
        tokens["strftime_now"] = _STOPPED_CLOCK.strftime
    # The tag `generation` only marks what transformers would train on.
    template = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template)
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    try:
        return environment.from_string(template).render(
            messages=[{"role": "user", "content": _MESSAGE}],
            add_generation_prompt=True,
            enable_thinking=False,
            **tokens,
        )
    except (jinja2.TemplateError, TypeError) as error:
        raise SwmError(
            f"Cannot apply the chat template ({error}). Use another model, or a server.", file=path
        ) from None
