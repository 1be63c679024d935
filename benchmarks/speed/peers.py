"""The peers: the same work in PyTorch and stock transformers, as fast as we can make it.

Prompts are sorted by length and padded on the right. Whole prompts then need no mask, so SDPA can
use its fused causal kernel. No vocabulary head is computed, and AdamW is fused.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from speed.sides import Round, Setup, Tokenised
from swm_jax.models.qwen.packing import Work, shared_tokens

HEAD = "score.weight"
# One backward pass covers up to this many batches. More would allow less padding, but all of their
# activations must fit in memory.
BATCHES_PER_BACKWARD = 4
# A batch may have this share of its size as padding. Beyond that, starting another batch is
# cheaper.
MAX_PADDING = {"cpu": 1 / 48, "cuda": 1 / 4}


class _Peer:
    def __init__(self, setup: Setup, stored: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.config, self.batch_tokens = setup.config, setup.peer_batch_tokens
        network = self.config["network"]
        self.device = torch.device("cuda" if setup.platform == "gpu" else "cpu")
        self.dtype = getattr(torch, network["dtype"])
        self.model: Any = transformers.AutoModel.from_pretrained(
            setup.folder, dtype=getattr(torch, stored), attn_implementation="sdpa"
        )
        del self.model.layers[network["layers"] or len(self.model.layers) :]
        self.model.to(self.device)
        self.head = torch.tensor(setup.new_weights[HEAD][0], device=self.device)
        self.max_padding = MAX_PADDING[self.device.type] * self.batch_tokens
        self.work = Work()

    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        return {"compile_seconds": 0.0, "shapes": 0}

    def peak_flops(self) -> float:
        size = 1024 if self.device.type == "cpu" else 8192
        matrix = torch.randn(size, size, dtype=self.dtype, device=self.device)
        seconds = []
        for _ in range(30):
            began = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            seconds.append(time.perf_counter() - began)
        return 2 * size**3 / min(seconds)

    def device_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None

    def outputs(self, prompts: Sequence[np.ndarray]) -> torch.Tensor:
        """Returns each prompt's output, running each prompt as a separate sequence."""
        outputs = torch.zeros(len(prompts), device=self.device)
        for batch in self.batches(prompts):
            tokens, lengths = self.padded([prompts[i] for i in batch], [0] * len(batch))
            outputs[batch] = self.read(self.model(tokens, use_cache=False), lengths)
        return outputs

    def batches(self, texts: Sequence[np.ndarray]) -> Iterator[list[int]]:
        """Groups the texts, longest first, into batches within the limits of size and padding."""
        batch: list[int] = []
        padding = 0
        for i in sorted(range(len(texts)), key=lambda i: -len(texts[i])):
            width = len(texts[batch[0] if batch else i])
            padding += width - len(texts[i])
            full = width * (len(batch) + 1) > self.batch_tokens
            if batch and (full or padding > self.max_padding):
                yield batch
                batch, padding = [], 0
            batch.append(i)
        yield batch

    def padded(
        self, texts: list[np.ndarray], cached: list[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the padded tokens and their lengths. Text i follows `cached[i]` cached tokens."""
        lengths = [len(text) for text in texts]
        tokens = np.stack([np.pad(text, (0, max(lengths) - len(text))) for text in texts])
        keys = sum(n * start + n * (n + 1) // 2 for n, start in zip(lengths, cached, strict=True))
        self.work += Work(real_tokens=sum(lengths), tokens=tokens.size, keys=keys)
        return self.tensor(tokens).long(), self.tensor(lengths)

    def read(self, result: Any, lengths: torch.Tensor) -> torch.Tensor:
        hidden = result.last_hidden_state[torch.arange(len(lengths)), lengths - 1]
        return (hidden.float() * self.head).sum(-1) * self.config["network"]["output_scale"]

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values).to(self.device, non_blocking=True)

    def finish(self, round: Round, values: torch.Tensor) -> tuple[np.ndarray, Work]:
        prompts = [prompt for cases in round for case in cases for prompt in case.prompts]
        work, self.work = self.work + Work(len(prompts), sum(map(len, prompts))), Work()
        return values.detach().cpu().numpy(), work


class PairForecaster(_Peer):
    """A peer that runs one whole sequence for each pair of a state and a news item."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, setup.config["network"]["dtype"])

    @torch.inference_mode()
    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        return self.finish(round, torch.cat([self.forecast(cases) for cases in round]))

    def forecast(self, cases: list[Tokenised]) -> torch.Tensor:
        return self.outputs([prompt for case in cases for prompt in case.prompts])


class CacheForecaster(PairForecaster):
    """A peer that computes each state's keys and values once, and reuses them for its items."""

    def forecast(self, cases: list[Tokenised]) -> torch.Tensor:
        # A state is the prefix that all of a transition's prompts share. It leaves each prompt at
        # least one token of its own.
        states = [
            first[: min(shared_tokens(first, prompt[:-1]) for prompt in case.prompts)]
            for case in cases
            for first in case.prompts[:1]
        ]
        firsts = np.cumsum([0, *(len(case.prompts) for case in cases)])
        outputs = torch.zeros(firsts[-1], device=self.device)
        for batch in self.batches(states):
            places = [k for i in batch for k in range(firsts[i], firsts[i + 1])]
            outputs[places] = self._items([states[i] for i in batch], [cases[i] for i in batch])
        return outputs

    def _items(self, states: list[np.ndarray], cases: list[Tokenised]) -> torch.Tensor:
        tokens, state_lengths = self.padded(states, [0] * len(states))
        cache: Any = transformers.DynamicCache()
        self.model(tokens, cache=cache)
        in_state = torch.arange(tokens.shape[1], device=self.device) < state_lengths[:, None]
        owners = [i for i, case in enumerate(cases) for _ in case.prompts]
        items = [p[len(states[i]) :] for i, case in enumerate(cases) for p in case.prompts]

        outputs = torch.zeros(len(items), device=self.device)
        for batch in self.batches(items):
            own = [owners[k] for k in batch]
            tokens, lengths = self.padded([items[k] for k in batch], [len(states[i]) for i in own])
            rows = self.tensor(own)
            past: Any = transformers.DynamicCache()
            for n, layer in enumerate(cache.layers):
                # The keys and values are assigned, because appending would copy them again.
                past.update(layer.keys[:0, :, :0], layer.values[:0, :, :0], n)
                past.layers[n].keys, past.layers[n].values = layer.keys[rows], layer.values[rows]
            steps = torch.arange(tokens.shape[1], device=self.device)
            result = self.model(
                tokens,
                attention_mask=torch.cat([in_state[rows], torch.ones_like(tokens).bool()], dim=1),
                position_ids=state_lengths[rows, None] + steps,
                cache=past,
            )
            outputs[batch] = self.read(result, lengths)
            del result, past
        return outputs


class PairTrainer(_Peer):
    """A peer that trains on one sequence for each pair, with fp32 weights and autocast for bf16."""

    def __init__(self, setup: Setup) -> None:
        network, settings = setup.config["network"], setup.config["optimizer"]
        super().__init__(setup, network["dtype"] if network["lora_rank"] else "float32")
        if network["remat"]:
            self.model.activation_checkpointing_enable({"use_reentrant": False})
        if network["lora_rank"]:
            self._add_adapters(network["lora_rank"], network["lora_scale"], setup.new_weights)
        self.model.train()
        if self.device.type == "cpu":
            # A batch costs more in training, because it also adds to every weight's gradient.
            self.max_padding *= 4
        self.weights = [w for w in self.model.parameters() if w.requires_grad]
        rate = settings["learning_rate"]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in self.weights if w.ndim > 1]},
            {"params": [w for w in self.weights if w.ndim == 1], "weight_decay": 0.0},
            {"params": [self.head.requires_grad_()], "lr": rate * settings["head_multiplier"]},
        ]
        self.optimizer = torch.optim.AdamW(
            groups,
            lr=rate,
            betas=(settings["b1"], settings["b2"]),
            eps=settings["eps"],
            weight_decay=settings["weight_decay"],
            fused=True,
        )

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        (cases,) = round
        total = torch.zeros((), device=self.device)
        for group in self._groups(cases):
            with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
                outputs = self.outputs([prompt for case in group for prompt in case.prompts])
            by_case = outputs.split([len(case.prompts) for case in group])
            loss = torch.stack(list(map(self._loss, by_case, group))).sum() / len(cases)
            loss.backward()
            total += loss.detach()
        limit = self.config["optimizer"]["clip_norm"]
        norm = torch.nn.utils.clip_grad_norm_([*self.weights, self.head], limit)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return self.finish(round, torch.stack([total, norm]))

    def _groups(self, cases: list[Tokenised]) -> Iterator[list[Tokenised]]:
        """Groups transitions of similar length. Each stays whole, as its loss needs all outputs."""
        group: list[Tokenised] = []
        for case in sorted(cases, key=lambda case: len(case.prompts[0])):
            tokens = sum(len(prompt) for other in (*group, case) for prompt in other.prompts)
            if group and tokens > BATCHES_PER_BACKWARD * self.batch_tokens:
                yield group
                group = []
            group.append(case)
        yield group

    def _loss(self, outputs: torch.Tensor, case: Tokenised) -> torch.Tensor:
        posterior = self.tensor(case.posterior.astype(np.float32))
        if self.config["kind"] == "world_model":
            return posterior @ (case.delta - torch.nn.functional.pad(outputs, (0, 1))) ** 2
        log_q = (outputs / self.config["loss"]["temperature"]).log_softmax(0)
        return torch.nn.functional.kl_div(log_q, posterior, reduction="sum")

    def _add_adapters(self, rank: int, scale: float, new_weights: dict[str, np.ndarray]) -> None:
        import peft

        config = peft.LoraConfig(r=rank, lora_alpha=int(rank * scale), target_modules="all-linear")
        peft.get_peft_model(self.model, config)  # It adapts the model in place.
        for name, stacked in new_weights.items():
            for layer, values in zip(self.model.layers, stacked, strict=False):
                if name != HEAD:
                    path = name.removeprefix("model.layers.").removesuffix(".lora_a")
                    layer.get_submodule(path).lora_A.default.weight.data.copy_(self.tensor(values))
