"""Writes a network as a Hugging Face folder, fetching one tensor from the devices at a time."""

import math
import re
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.card import Card, Lineage
from swm_jax.models.qwen.folder import (
    ADAPTERS,
    CARD,
    CODE_FILES,
    CONFIG,
    HEAD_WEIGHTS,
    TOKENIZER,
    TOKENIZER_FILES,
    ModelFolder,
)
from swm_jax.models.qwen.network import (
    LAYERS,
    Network,
    Weights,
    in_head,
    in_last_layer,
    in_lora,
    split_weights,
)
from swm_jax.models.qwen.readme import Section, readme
from swm_jax.models.qwen.sharing import without_paths
from swm_jax.models.qwen.tensors import INDEX, SINGLE, checksums, file_names
from swm_jax.support.errors import SwmError
from swm_jax.support.files import atomic, read_json, write_json
from swm_jax.support.hub import is_hub_id
from swm_jax.support.progress import progress

README = "README.md"
# A weights file is built in memory, so its size is limited: to this many bytes, or to half of the
# largest stacked weight if that is more.
MIN_FILE_BYTES = 2**28

# This maps each tensor's name in a file to our name for its weight, and its layer's number.
Pieces = dict[str, tuple[str, int]]


def export(
    network: Network,
    card: Card,
    backbone: ModelFolder,
    out: Path,
    dtype: str = "float32",
    code: Iterable[Path] = (),
    to_share: bool = False,
) -> None:
    """Writes the backbone in `dtype`, with any adapters merged in, and the head in fp32.

    The adapters are also written to a file of their own, and the files of `code` are copied. A
    folder `to_share` names no local path. Every host must call this, but only the first one writes.
    """
    check_dtype(dtype, bool(network.lora))
    _, weights = split_weights(network)
    files, total_size = _assign_files(weights, network.head != "linear", dtype)
    config = network.model.arch.export_config(backbone.config, network.head == "linear", dtype)
    head = network.head if isinstance(network.head, str) else card.head
    card = card.model_copy(update={"head": head, "lora": network.lora})
    lineage = _lineage(backbone)
    section = Section(card, lineage, config["num_hidden_layers"])
    folder = out

    def begin() -> None:
        nonlocal folder
        folder = stack.enter_context(atomic(out))
        folder.mkdir()
        write_json(folder / CONFIG, config | _pad_token(backbone.tokenizer_path))
        (folder / README).write_text(readme([section]), encoding="utf-8")
        for path in code:
            shutil.copyfile(path, folder / path.name)
        for name in TOKENIZER_FILES:
            if (backbone.tokenizer_path / name).exists():
                shutil.copyfile(backbone.tokenizer_path / name, folder / name)
        if SINGLE not in files:
            homes = {key: file for file in files if file != HEAD_WEIGHTS for key in files[file]}
            write_json(
                folder / INDEX, {"metadata": {"total_size": total_size}, "weight_map": homes}
            )

    def write(file: str, pieces: Pieces) -> None:
        tensors = {key: _tensor(network, weights, *piece, dtype) for key, piece in pieces.items()}
        hosts.on_first(partial(_save, tensors, folder / file))

    def finish() -> None:
        paths = sorted(folder.glob("*.safetensors"))
        hashes = dict(zip((path.name for path in paths), checksums(paths), strict=True))
        added = {"weights_sha256": hashes, "lineage": lineage.model_dump()}
        write_json(folder / CARD, card.model_dump(mode="json") | added)
        if to_share:
            for name, content in without_paths(ModelFolder(folder)).items():
                (folder / name).write_bytes(content)
        stack.close()

    with ExitStack() as stack, progress("Exporting", len(files)) as advance:
        hosts.on_first(begin)
        for file, pieces in files.items():
            write(file, pieces)
            advance()
        if adapters := {name: hosts.to_host(w) for name, w in weights.items() if in_lora(name)}:
            hosts.on_first(partial(_save, adapters, folder / ADAPTERS))
        hosts.on_first(finish)


def check_dtype(dtype: str, has_adapters: bool) -> None:
    if dtype not in ("float32", "bfloat16"):
        raise SwmError(f"Cannot export as {dtype!r}. Use float32 or bfloat16.", field="dtype")
    if has_adapters and dtype != "float32":
        raise SwmError(
            "If the adapters were merged into bfloat16 weights, much of what they learned would be "
            "rounded away. Export in float32.",
            field="export_dtype",
        )


def check_replaceable(out: Path) -> None:
    """Refuses a folder that holds anything but an earlier export, since it will be replaced."""
    if out.is_file():
        raise SwmError("This is a file. Name a new folder.", file=out)
    found = {path.name for path in out.iterdir()} if out.exists() else set()
    code = read_json(out / CARD).get("code", ()) if CARD in found else ()
    if found and not (CARD in found and all(is_exported(name, code) for name in found)):
        raise SwmError("This folder holds other files. Name a new one, or move them.", file=out)


def is_exported(name: str, code: Iterable[str]) -> bool:
    """Says whether an export writes a file of this name. `code` has the roles in its card.

    A head.py that the card does not name is the user's own.
    """
    names = {CONFIG, CARD, README, INDEX, SINGLE, HEAD_WEIGHTS, ADAPTERS, *TOKENIZER_FILES}
    is_shard = re.fullmatch(r"model-\d{5}-of-\d{5}\.safetensors", name)
    return bool(is_shard) or name in names or name in map(CODE_FILES.get, code)


def _lineage(backbone: ModelFolder) -> Lineage:
    if backbone.card:
        return backbone.lineage.model_copy(update={"trained_before": True, "same_as": {}})
    hub_id = str(backbone.source) if is_hub_id(backbone.source) else None
    return Lineage(hub_id=hub_id, layers=backbone.architecture.num_hidden_layers)


def _assign_files(weights: Weights, head_apart: bool, dtype: str) -> tuple[dict[str, Pieces], int]:
    """Returns each file's tensors, and the total bytes of those that transformers loads."""
    itemsize = jnp.dtype(dtype).itemsize
    limit = max(MIN_FILE_BYTES, max(w.size for w in weights.values()) * itemsize // 2)
    shards: list[Pieces] = []
    used = total = 0
    for name, weight in weights.items():
        if in_lora(name) or (head_apart and in_head(name)):
            continue
        for layer, (key, shape) in enumerate(file_names(name, weight.shape).items()):
            size = math.prod(shape) * (4 if in_head(name) else itemsize)
            if not shards or used + size > limit:
                shards.append({})
                used = 0
            shards[-1][key] = (name, layer)
            used, total = used + size, total + size
    names = [f"model-{n + 1:05d}-of-{len(shards):05d}.safetensors" for n in range(len(shards))]
    files = dict(zip(names if shards[1:] else [SINGLE], shards, strict=True))
    if head_apart:  # Transformers cannot load this head, so it gets a file of its own.
        files[HEAD_WEIGHTS] = {name: (name, 0) for name in weights if in_head(name)}
    return files, total


def _tensor(network: Network, weights: Weights, name: str, layer: int, dtype: str) -> np.ndarray:
    def fetch(name: str) -> np.ndarray:
        # The layer is sliced out on the devices, because JAX holds on to the host's copy of any
        # array that it converts to NumPy.
        weight = weights[name]
        with jax.set_mesh(weight.sharding.mesh):
            piece = _layer_of(weight, layer) if name.startswith(LAYERS) else weight
        return hosts.to_host(piece)

    array = fetch(name)
    module = name.removesuffix(".weight")
    if network.lora and f"{module}.lora_a" in weights:
        change = fetch(f"{module}.lora_b") @ fetch(f"{module}.lora_a")
        array = array.astype(np.float32) + np.float32(network.lora.scale) * change
    if in_last_layer(name):
        array = array * np.float32(network.output_scale)
    return np.asarray(array, np.float32 if in_head(name) else jnp.dtype(dtype))


@jax.jit
def _layer_of(weight: jax.Array, layer: int) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(weight, layer, keepdims=False)


def _save(tensors: dict[str, np.ndarray], path: Path) -> None:
    try:
        # The library would scramble an array that is not contiguous in row-major order.
        contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        save_file(contiguous, path, metadata={"format": "pt"})
        shutil.copymode(path.with_name(CONFIG), path)  # The library ignores the umask.
    except SafetensorError as error:
        raise SwmError(f"Cannot write it ({error}). Check the free space.", file=path) from None


def _pad_token(folder: Path) -> dict[str, Any]:
    """Returns the `pad_token_id` setting, which Qwen's own configs leave out.

    Transformers needs it to find the last token of a padded prompt.
    """
    settings = folder / "tokenizer_config.json"
    pad = read_json(settings).get("pad_token") if settings.exists() else None
    pad = pad["content"] if isinstance(pad, dict) else pad
    added = read_json(folder / TOKENIZER).get("added_tokens", [])
    ids = {token["content"]: token["id"] for token in added}
    return {"pad_token_id": ids[pad]} if pad in ids else {}
