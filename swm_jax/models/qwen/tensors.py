"""Reads weights from safetensors files, which hold each layer of a stacked weight separately."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from swm_jax.models.qwen.network import LAYERS
from swm_jax.support.errors import SwmError
from swm_jax.support.files import read_json, sha256
from swm_jax.support.progress import progress

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"

# A file may hold these tensors although the network has no place for them: our head replaces the
# vocabulary head, and the rotary frequencies are computed.
_UNUSED = re.compile(r"lm_head\.weight|.*\.rotary_emb\.inv_freq")
_FLOATS = ("F16", "BF16", "F32", "F64")


def file_names(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """Returns the names and shapes of the tensors in which one of our weights is stored."""
    if not name.startswith(LAYERS):
        return {name: shape}
    return {f"{LAYERS}{i}.{name.removeprefix(LAYERS)}": shape[1:] for i in range(shape[0])}


def checksums(paths: Sequence[Path]) -> list[str]:
    """Returns each file's SHA-256, or an empty string for a file that is missing."""
    found = []
    with ThreadPoolExecutor() as pool, progress("Checksums", len(paths)) as advance:
        for digest in pool.map(lambda path: sha256(path) if path.exists() else "", paths):
            found.append(digest)
            advance()
    return found


def files_holding(folder: Path, wanted: Callable[[str], bool] = bool) -> list[str]:
    """Returns the names of the files in which the wanted tensors lie."""
    if (folder / SINGLE).exists() or not (folder / INDEX).exists():
        return [SINGLE]
    homes = read_json(folder / INDEX).get("weight_map", {})
    return sorted({file for key, file in homes.items() if wanted(_full_name(key))})


def _full_name(key: str) -> str:
    """The names in a bare decoder's file lack the prefix "model."."""
    return f"model.{key}" if key.startswith(("embed_tokens.", "layers.", "norm.")) else key


class TensorFiles:
    """A folder's tensors, or only those that are `wanted`, read a slice at a time."""

    def __init__(self, folder: Path, wanted: Callable[[str], bool] = bool) -> None:
        self.folder = folder
        self._homes: dict[str, tuple[Path, str]] = {}
        for name in files_holding(folder, wanted):
            try:
                with safe_open(folder / name, framework="numpy") as file:
                    keys = file.keys()
            except (FileNotFoundError, SafetensorError) as error:
                raise SwmError(
                    f"Cannot read the weights ({error}). Fetch the model again, as safetensors.",
                    file=folder / name,
                ) from None
            homes = {_full_name(key): (folder / name, key) for key in keys}
            self._homes |= {key: home for key, home in homes.items() if wanted(key)}

    @property
    def names(self) -> list[str]:
        return list(self._homes)

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Checks that the files hold these weights, in these shapes, and no others."""
        expected = {k: s for name in shapes for k, s in file_names(name, shapes[name]).items()}
        for name, shape in expected.items():
            if name not in self._homes:
                raise self._error(name, "This tensor is missing.")
            path, key = self._homes[name]
            with safe_open(path, framework="numpy") as file:
                stored = file.get_slice(key)
                found, dtype = tuple(stored.get_shape()), stored.get_dtype()
            if found != shape:
                raise self._error(name, f"Its shape is {found}, but config.json implies {shape}.")
            if dtype not in _FLOATS:
                raise self._error(name, f"Its type, {dtype}, is not implemented.")
        for name in self._homes:
            if name not in expected and not _UNUSED.fullmatch(name):
                raise self._error(name, "Nothing in config.json explains this tensor.")

    def load(
        self,
        name: str,
        like: jax.ShapeDtypeStruct,
        less: Callable[[int], np.ndarray] | None = None,
    ) -> jax.Array:
        """Reads one weight straight into its shards. `less(i)` is subtracted from layer i."""
        names = list(file_names(name, like.shape))

        def shard(index: tuple[slice, ...] | None) -> np.ndarray:
            assert index is not None
            if not name.startswith(LAYERS):
                return self.read(name, index).astype(like.dtype)
            stacked = np.empty(like.sharding.shard_shape(like.shape), like.dtype)
            for i, layer in enumerate(names):  # Reading all layers at once would double the memory.
                piece = self.read(layer, index[1:])
                stacked[i] = piece - less(i)[index[1:]] if less else piece
            return stacked

        return jax.make_array_from_callback(like.shape, like.sharding, shard)

    def all_bfloat16(self) -> bool:
        types = set()
        for path in {path for path, _ in self._homes.values()}:
            with safe_open(path, framework="numpy") as file:
                types |= {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
        return types == {"BF16"}

    def fingerprint(self) -> str:
        """Hashes samples of the files, which tells sets of weights apart without reading all."""
        digest = hashlib.sha256()
        for path in sorted({path for path, _ in self._homes.values()}):
            with path.open("rb") as file:
                for i in range(64):
                    file.seek(i * path.stat().st_size // 64)
                    digest.update(file.read(2**16))
        return digest.hexdigest()

    def rows(self, name: str, indices: Sequence[int]) -> np.ndarray:
        """Reads a few rows of a matrix, in fp32."""
        if name not in self._homes:
            raise self._error(name, "This tensor is missing.")
        path, key = self._homes[name]
        with safe_open(path, framework="numpy") as file:
            matrix = file.get_slice(key)
            return np.concatenate([matrix[i : i + 1] for i in indices]).astype(np.float32)

    def read(self, name: str, index: tuple[slice, ...] = (slice(None),)) -> np.ndarray:
        path, key = self._homes[name]
        with safe_open(path, framework="numpy") as file:
            return file.get_slice(key)[index]

    def _error(self, name: str, problem: str) -> SwmError:
        remedy = "Use an unquantised model's own config and weights."
        return SwmError(f"{problem} {remedy}", file=self.folder, field=name)
