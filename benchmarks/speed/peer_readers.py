"""The peers of `zero-shot`: transformers in its fastest type, and llama.cpp.

Like us, both compute only the reader's layers, keep the worked examples' keys and values, and put
several headlines in a pass, with what those share computed once.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from speed.sides import Round, Setup, Tokenised
from swm_jax.models.qwen.packing import Assignment, Rows, Work, fill

HEADLINES_IN_A_PASS = 10  # That is about 400 tokens, beyond which neither peer gains.


class _Peer:
    def __init__(self, setup: Setup) -> None:
        self.examples = setup.new_weights["examples"]

    def prepare(self, rounds: list[Round]) -> dict[str, float]:
        return {}

    def run(self, round: Round) -> tuple[np.ndarray, Work]:
        states = [self.states(row) for call in round for row in self._rows(call)]
        return np.concatenate(states), Work(prompts=sum(map(len, round)))

    def states(self, row: Rows) -> np.ndarray:
        raise NotImplementedError

    def peak_flops(self) -> float:
        return 0.0

    def device_bytes(self) -> None:
        return None

    def _rows(self, cases: list[Tokenised]) -> Iterator[Rows]:
        """Yields rows with no padding, whose readouts are in the order of the prompts."""
        for start in range(0, len(cases), HEADLINES_IN_A_PASS):
            some = cases[start : start + HEADLINES_IN_A_PASS]
            prompts = [p[len(self.examples) :] for case in some for p in case.prompts]
            order = sorted(range(len(prompts)), key=lambda i: prompts[i].tobytes())
            packed = fill(prompts, Assignment(sum(map(len, prompts)) + 512, [order]), 1)
            tokens, position, end = (x[0, : packed.work.real_tokens] for x in packed.rows[:3])
            readout = packed.rows.readout[0, np.argsort(order)]
            yield Rows(tokens, len(self.examples) + position, end, readout)


class TransformersReader(_Peer):
    def __init__(self, setup: Setup) -> None:
        import torch
        import transformers

        super().__init__(setup)
        transformers.logging.disable_progress_bar()
        torch.set_grad_enabled(False)
        self.tensor = torch.as_tensor
        config = transformers.AutoConfig.from_pretrained(setup.folder)
        config.num_hidden_layers = depth = setup.config["network"]["layers"]
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:depth]
        transformers.logging.set_verbosity_error()  # It would list the layers that are left out.
        self.model: Any = transformers.AutoModel.from_pretrained(
            setup.folder, config=config, dtype=_fastest_dtype(), attn_implementation="sdpa"
        )
        self.model.norm.weight.fill_(1)
        self.cache: Any = transformers.DynamicCache()
        self.model(self.tensor(self.examples[None]).long(), cache=self.cache)

    def states(self, row: Rows) -> np.ndarray:
        index = np.arange(len(row.end))
        own = (index <= index[:, None]) & (index[:, None] < row.end)
        mask = np.hstack([np.ones((len(index), len(self.examples)), bool), own])
        states = self.model(
            self.tensor(row.tokens[None]).long(),
            attention_mask=self.tensor(mask[None, None]),
            position_ids=self.tensor(row.position[None]).long(),
            cache=self.cache,
        ).last_hidden_state
        self.cache.crop(-len(index))
        return states[0].float().numpy()[row.readout]


def _fastest_dtype() -> Any:
    """bf16 is about twice as fast as fp32 on some processors, and far slower on others."""
    import torch

    def seconds(dtype: torch.dtype) -> float:
        x, weight = torch.ones((64, 2048), dtype=dtype), torch.ones((4096, 2048), dtype=dtype)
        began = time.perf_counter()
        torch.nn.functional.linear(x, weight)
        return time.perf_counter() - began

    return min([torch.float32, torch.bfloat16], key=lambda x: min(map(seconds, [x] * 10)))


class LlamaCppReader(_Peer):
    """This uses llama.cpp's C interface, in which a token may belong to several sequences."""

    KIND = "F16"
    SEQUENCES = HEADLINES_IN_A_PASS

    def __init__(self, setup: Setup) -> None:
        import llama_cpp

        super().__init__(setup)
        self.llama = llama_cpp
        llama_cpp.llama_backend_init()
        file = setup.config["gguf"][self.KIND].encode()
        model = llama_cpp.llama_model_load_from_file(file, llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max, settings.kv_unified = 2048, self.SEQUENCES, True
        settings.n_threads = settings.n_threads_batch = os.cpu_count()
        settings.embeddings, settings.pooling_type = True, llama_cpp.LLAMA_POOLING_TYPE_NONE
        self.size = llama_cpp.llama_model_n_embd(model)
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.batch = llama_cpp.llama_batch_init(2048, 0, self.SEQUENCES)
        index = np.arange(len(self.examples))
        self._decode(Rows(self.examples, index, 0 * index + len(index), index[-1:]))
        self.memory = llama_cpp.llama_get_memory(self.context)
        for sequence in range(1, self.SEQUENCES):
            llama_cpp.llama_memory_seq_cp(self.memory, 0, sequence, -1, -1)

    def states(self, row: Rows) -> np.ndarray:
        self._decode(row)
        every = (self.llama.llama_get_embeddings_ith(self.context, int(i)) for i in row.readout)
        states = np.array([each[: self.size] for each in every])
        self.llama.llama_memory_seq_rm(self.memory, -1, len(self.examples), -1)
        return states

    def _decode(self, row: Rows) -> None:
        batch = self.batch
        batch.n_tokens = len(row.tokens)
        for i, (token, position, end) in enumerate(zip(*row[:3], strict=True)):
            prompts = np.flatnonzero((i <= row.readout) & (row.readout < end)).tolist()
            batch.token[i], batch.pos[i], batch.logits[i] = token, position, i in row.readout
            batch.n_seq_id[i] = len(prompts)
            for k, prompt in enumerate(prompts):
                batch.seq_id[i][k] = prompt
        if code := self.llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama.cpp refused a batch, with the code {code}.")


class LlamaCppQ8Reader(LlamaCppReader):
    KIND = "Q8_0"
