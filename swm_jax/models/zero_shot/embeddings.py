"""Sentence embeddings, which tell in milliseconds what a text is about."""

import functools
import os
from collections.abc import Callable

import numpy as np
from tokenizers import Tokenizer

from swm_jax.hub import local_folder

MODEL = "Xenova/all-MiniLM-L6-v2"  # The Sentence Transformers model of that name, as ONNX.
FILES = WEIGHTS, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
MAX_TOKENS = 128
REMEMBERED = 20_000  # Texts. Neighbouring days and markets list much the same news.

Embed = Callable[[str], np.ndarray]  # To a vector of length 1.


def load_embeddings() -> Embed:
    # Unless this is set before its import, the library reports its use to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    folder = local_folder(MODEL, FILES)
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle threads would spin, and slow the backbone.
    session = onnxruntime.InferenceSession(folder / WEIGHTS, options, ["CPUExecutionProvider"])

    @functools.lru_cache(REMEMBERED)
    def embed(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return embed
