"""A language model with LoRA adapters, which the tuned baselines ask questions and train."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import peft
import torch
import transformers
from pydantic import PositiveFloat, PositiveInt

from swm_jax.baselines.fitting import Fitted, device
from swm_jax.baselines.prompted import release_date
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.chat_format import ChatFormat
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.packing import shared_tokens
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.support.cache import Answer, AnswerCache, cache_key
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import local_folder

PRICE_CUE = "\nNext price: 0."
DECIMALS = 3
MAX_CPU_PARAMETERS = 2e9
WEIGHTS_SHARE = 0.7  # We assume that the weights may fill this share of a GPU's memory.


class Tuned(Fitted):
    """A baseline that is built on a pretrained language model, its backbone."""

    always_fp32: ClassVar[bool] = False  # If not, it computes in bf16 on a GPU.

    backbone: str = "Qwen/Qwen3-8B"
    released: date | None = None
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 2e-4
    lora_rank: PositiveInt = 8
    # Each news item, and the rules, are cut to this many characters.
    max_article: PositiveInt = 600

    def pretrained_until(self) -> date | Literal["unknown"]:
        return release_date(self.backbone, self.released)

    def folder(self) -> Path:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        ModelFolder(self.backbone)  # This raises a clear error if we cannot use the backbone.
        return local_folder(self.backbone, ["*.json", "*.jinja", "model*.safetensors"])

    def fetch(self) -> None:
        """Downloads all that a fit will read, and opens the files."""
        ModelFolder(self.backbone).fingerprint()
        load_tokenizer(self.folder())

    def architecture(self) -> Architecture:
        return ModelFolder(self.backbone).architecture

    def parameters(self) -> int:
        """Counts the backbone's matrices, with one table of embeddings."""
        arch = self.architecture()
        heads = 2 * arch.head_dim * (arch.num_attention_heads + arch.num_key_value_heads)
        rows = arch.num_hidden_layers * (heads + 3 * arch.intermediate_size)
        return arch.hidden_size * (rows + arch.vocab_size)

    def check_device(self) -> None:
        """Refuses a backbone that is too large for this machine, without reading its weights."""
        parameters = self.parameters()
        if device().type != "cuda":
            if parameters > MAX_CPU_PARAMETERS:
                raise SwmError(
                    f"PyTorch sees no GPU, and {self.name} would take weeks on a CPU with this "
                    "backbone. Install a build of torch for CUDA, and check the driver.",
                    file=self.backbone,
                )
            return
        needed = parameters * (4 if self.always_fp32 else 2) / WEIGHTS_SHARE
        if needed > (capacity := torch.cuda.get_device_properties(device()).total_memory):
            raise SwmError(
                f"{self.name} needs about {needed / 2**30:.0f} GiB on one GPU, which has "
                f"{capacity / 2**30:.0f} GiB. Use a larger GPU.",
                file=self.backbone,
            )


class Demonstration(NamedTuple):
    """A training example: a prompt, and the reasoning and the price to answer it with."""

    prompt: str
    reasoning: str
    price: float


class LanguageModel:
    """A backbone and its adapters, which are used only in training and where `tuned` is true.

    A batch never holds two transitions, so one transition cannot affect another's forecast.
    """

    def __init__(self, settings: Tuned) -> None:
        folder, self._seed = settings.folder(), settings.seed
        self._answers = AnswerCache(None)
        self._chat, self._tokenizer = ChatFormat(folder), load_tokenizer(folder)
        dtype = torch.bfloat16 if device().type == "cuda" else torch.float32
        self.base: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        if device().type == "cuda":
            self.base.activation_checkpointing_enable({"use_reentrant": False})
        torch.manual_seed(settings.seed)
        rank = settings.lora_rank
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        self.module: Any = peft.get_peft_model(self.base, config).to(device()).eval()
        self._digits = [self.tokens(str(digit))[-1] for digit in range(10)]
        self._untuned = {k: w.clone() for k, w in self.module.state_dict().items() if "lora_" in k}

    @contextmanager
    def saving_answers(self, folder: Path) -> Iterator[None]:
        """Saves the untuned backbone's answers in `folder`, so a stopped fit need not ask again.

        Outside this block they are kept in memory, so no file is open when the folder is removed.
        """
        in_memory = self._answers
        with closing(AnswerCache(folder / "answers.sqlite")) as self._answers:
            yield
        self._answers = in_memory

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def turn(self, prompt: str) -> list[int]:
        """Returns the tokens of the prompt, as a user's turn in the model's chat template."""
        return self._chat.encode([prompt])[0].tolist()

    def forget(self) -> None:
        """Resets the adapters to what they were before any training."""
        self.module.load_state_dict(self._untuned, strict=False)

    def rate(self, prompts: Sequence[str], answers: Sequence[str]) -> list[list[float]]:
        """Returns each answer's probability for each prompt, normalised over these answers."""
        options = [self._chat.first_token(answer) for answer in answers]

        def compute() -> list[list[float]]:
            turns = list(map(self.turn, prompts))
            start = min(shared_tokens(np.array(turns[0]), np.array(turn[:-1])) for turn in turns)
            cache, _ = self._start(turns[0][:start], len(turns))
            ends = [torch.tensor(turn[start:], device=device()) for turn in turns]
            padded = torch.nn.utils.rnn.pad_sequence(ends, batch_first=True)
            hidden = self.base.model(padded, cache=cache).last_hidden_state
            last = hidden[range(len(ends)), [len(end) - 1 for end in ends]]
            return self.base.lm_head(last)[:, options].float().softmax(-1).tolist()

        return self._remembered(compute, "rate", prompts, answers) if prompts else []

    def write(self, prompt: str, max_tokens: int) -> str:
        """Returns the untuned backbone's reply, decoded greedily."""

        def compute() -> str:
            cache, logits = self._start(self.turn(prompt), 1)
            return self._continue(cache, logits, max_tokens, None)[0][0]

        return self._remembered(compute, "write", prompt, max_tokens)

    def forecasts(
        self, prompt: str, tuned: bool, samples: int = 1, reasoning_tokens: int = 0
    ) -> list[tuple[str, float]]:
        """Returns the reasoning and the price of each sample. A single sample is decoded greedily.

        The model can choose only digits for the price, so every answer is readable.
        """

        def compute() -> list[tuple[str, float]]:
            seed = zlib.crc32(f"{self._seed} {tuned} {prompt}".encode())
            random = torch.Generator(device()).manual_seed(seed) if samples > 1 else None
            cache, logits = self._start(self.turn(prompt), samples)
            texts, mask = self._continue(cache, logits, reasoning_tokens, random)
            tokens = torch.tensor([self.tokens(PRICE_CUE)] * samples, device=device())
            prices, digits = torch.zeros(samples), torch.tensor(self._digits, device=device())
            for place in range(1, DECIMALS + 1):
                logits, mask = self._step(cache, tokens, mask, torch.ones_like(tokens))
                chosen = _draw(logits[:, digits], random)
                tokens, prices = digits[chosen, None], prices + chosen.cpu() / 10**place
            return [
                (text, round(p, DECIMALS)) for text, p in zip(texts, prices.tolist(), strict=True)
            ]

        if not tuned:
            return self._remembered(compute, "forecast", prompt, samples, reasoning_tokens)
        with torch.no_grad():
            return compute()

    def loss(self, demonstrations: Sequence[Demonstration]) -> torch.Tensor:
        """Returns the cross-entropy of one demonstration: its reasoning's mean plus its digits'."""
        ((prompt, reasoning, price),) = demonstrations
        decimals = f"{min(price, 1 - 10**-DECIMALS):.{DECIMALS}f}"[2:]
        parts = [self.tokens(reasoning), self.tokens(PRICE_CUE)]
        parts.append([self._digits[int(digit)] for digit in decimals])
        answer = torch.tensor([token for part in parts for token in part], device=device())
        tokens = torch.cat([torch.tensor(self.turn(prompt), device=device()), answer[:-1]])
        logits = self.base(tokens[None], logits_to_keep=len(answer), use_cache=False).logits[0]
        losses = torch.nn.functional.cross_entropy(logits.float(), answer, reduction="none")
        thought, _, digits = losses.split(list(map(len, parts)))
        return thought.sum() / max(len(thought), 1) + digits.mean()

    def _start(self, tokens: list[int], copies: int) -> tuple[Any, torch.Tensor]:
        """Reads a prefix once. Returns its key-value cache and next logits, for `copies` rows."""
        cache = transformers.DynamicCache()
        ids = torch.tensor([tokens], device=device())
        logits = self.base(ids, cache=cache, logits_to_keep=1).logits[:, -1]
        cache.batch_repeat_interleave(copies)
        return cache, logits.expand(copies, -1)

    def _continue(
        self, cache: Any, logits: torch.Tensor, limit: int, random: torch.Generator | None
    ) -> tuple[list[str], torch.Tensor]:
        """Generates up to `limit` tokens in each row.

        Returns the texts, and an attention mask that hides what a row was fed after it had ended.
        """
        mask = torch.ones(len(logits), cache.get_seq_length(), dtype=torch.long, device=device())
        stops = torch.tensor(self.base.generation_config.eos_token_id or [], device=device())
        texts: list[list[int]] = [[] for _ in logits]
        alive = torch.ones(len(logits), dtype=torch.bool, device=device())
        for _ in range(limit):
            tokens = _draw(logits, random)
            if not (alive := alive & ~torch.isin(tokens, stops)).any():
                break
            for i in alive.nonzero().flatten().tolist():
                texts[i].append(int(tokens[i]))
            logits, mask = self._step(cache, tokens[:, None], mask, alive[:, None].long())
        return self._tokenizer.decode_batch(texts), mask

    def _step(
        self, cache: Any, tokens: torch.Tensor, mask: torch.Tensor, real: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the next logits and the longer mask. Tokens with `real` at 0 are padding."""
        mask = torch.cat([mask, real], dim=1)
        positions = mask.cumsum(dim=1)[:, -tokens.shape[1] :] - 1
        output = self.base(tokens, mask, positions, cache=cache, logits_to_keep=1)
        return output.logits[:, -1], mask

    def _remembered(self, compute: Callable[[], Any], *key: Any) -> Any:
        """Returns the cached answer for `key`, or computes it with the adapters turned off."""
        if not (answer := self._answers.get(cache_key(*key))):
            with torch.no_grad(), self.module.disable_adapter():
                self._answers.put(cache_key(*key), answer := Answer(compute(), {}))
        return answer.value


def _draw(logits: torch.Tensor, random: torch.Generator | None) -> torch.Tensor:
    """Samples a token at temperature 0.5. With no generator, it takes the likeliest token."""
    if random is None:
        return logits.argmax(-1)
    return torch.multinomial((2 * logits.float()).softmax(-1), 1, generator=random)[:, 0]
