"""Loads a Hugging Face folder: a backbone, a model that we trained, or one of the authors'."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike
from safetensors import SafetensorError
from safetensors.numpy import load_file

from swm_jax.models.qwen import authors
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.card import FORMAT_VERSION, Card, Lineage
from swm_jax.models.qwen.chat_format import TEMPLATE_FILE
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.network import (
    EMBEDDINGS,
    HEAD,
    LAYERS,
    Blueprint,
    Head,
    Network,
    Weights,
    in_head,
    in_last_layer,
    in_lora,
    merge_weights,
    new_weight,
    split_weights,
)
from swm_jax.models.qwen.own_head import stored_head
from swm_jax.models.qwen.prompts import Kind
from swm_jax.models.qwen.sharding import placed
from swm_jax.models.qwen.tensors import INDEX, TensorFiles, checksums, files_holding
from swm_jax.support.cache import cache_key
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import as_path, read_json, read_versioned
from swm_jax.support.hub import local_folder
from swm_jax.support.progress import progress

CONFIG = "config.json"
CARD = "swm.json"
HEAD_WEIGHTS = "head.safetensors"  # Transformers loads only a linear head, so others are kept here.
CODE_FILES = {"head": "head.py", "loss": "loss.py"}  # These are copies of the user's own files.
ADAPTERS = "adapters.safetensors"
TOKENIZER = "tokenizer.json"
TOKENIZER_FILES = (TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", TEMPLATE_FILE)

_SMALL_FILES = (
    CONFIG,
    CARD,
    INDEX,
    *TOKENIZER_FILES,
    *CODE_FILES.values(),
    authors.SETTINGS,
    authors.ADAPTER,
)
WEIGHT_FILES = ("model*.safetensors", INDEX, HEAD_WEIGHTS, ADAPTERS, authors.HEAD_FILE)
_NAMES = {"world_model": "a world model", "attributor": "an attributor"}


class ModelFolder:
    """A model in a local folder or on the hub.

    Opening it fetches only the small files. The weights are fetched when they are first needed.
    `card` is None for a plain backbone.
    """

    def __init__(self, source: Location) -> None:
        self.source = source
        self.path = local_folder(source, _SMALL_FILES)
        if not (self.path / CONFIG).exists() and (self.path / "model" / CONFIG).exists():
            raise SwmError(f"This is a run's folder. Name {self.path / 'model'}.", file=source)
        self.by_authors = (self.path / authors.SETTINGS).exists()
        self.card = authors.read_card(self.path) if self.by_authors else None
        self.lineage = Lineage()
        if (self.path / CARD).exists():
            with located(self.path / CARD):
                stored = read_versioned(self.path / CARD, FORMAT_VERSION)
                self.card = Card.model_validate(stored)
                self.lineage = Lineage.model_validate(stored.get("lineage", {}))
        self.config = read_json(self.path / CONFIG)
        with located(self.path / CONFIG):
            self.architecture = Architecture.model_validate(self.config)

    @cached_property
    def tokenizer_path(self) -> Path:
        """The folder that holds the tokenizer. The authors save none, so we use the backbone's."""
        if not self.by_authors or (self.path / TOKENIZER).exists():
            return self.path
        assert self.card is not None
        try:
            return local_folder(self.card.backbone, TOKENIZER_FILES)
        except SwmError:
            raise SwmError(
                f"There is no {TOKENIZER} here, and that of {self.card.backbone} cannot be "
                "fetched. Copy it into this folder.",
                file=self.source,
            ) from None

    def card_of(self, kind: Kind) -> Card:
        """Returns the card, after checking that this is a finished model of the given kind."""
        if self.card is None:
            raise SwmError(
                f"There is no {CARD} here, so this is not {_NAMES[kind]}. "
                "Name the `model` folder that `swm train` wrote.",
                file=self.source,
            )
        if self.card.kind != kind:
            raise SwmError(
                f"This is {_NAMES[self.card.kind]}, but {_NAMES[kind]} is needed. "
                "Check that the two are not swapped.",
                file=self.source,
            )
        return self.card

    def head(self) -> Head:
        """Returns a finished model's head. If that is a user's own, this runs its file."""
        assert self.card is not None
        if self.card.head == "own":
            return stored_head(self.path / CODE_FILES["head"], self.card.code["head"].sha256)
        if self.card.head == "reader":
            raise SwmError(
                "This model began as the zero-shot reader, so it trains further only with the "
                "config wm_reader or attributor_reader.",
                file=self.source,
            )
        return self.card.head

    def load(
        self, mesh: Mesh, dtype: DTypeLike, layers: int | None = None, **settings: Any
    ) -> Network:
        """Loads the whole network onto `mesh`. `settings` are passed on to `Blueprint`."""
        adapters = {}
        if self.card:
            settings["head"] = settings.get("head") or self.head()
            # In bf16 the adapters are kept separate, because their small changes would be rounded
            # away in the merged weights.
            if self.card.lora and np.dtype(dtype).itemsize < 4:
                settings["lora"] = self.card.lora
                adapters = load_file(self.checked_path / ADAPTERS)
        blueprint = Blueprint(self.architecture.first_layers(layers), dtype, **settings)
        graph, shapes = blueprint.outline(mesh)
        return merge_weights(graph, self.read(blueprint, shapes, mesh, adapters=adapters))

    def read(
        self,
        blueprint: Blueprint,
        shapes: Weights,
        mesh: Mesh,
        seed: int = 0,
        adapters: Weights | None = None,
    ) -> Weights:
        """Reads the weights that `shapes` names, one at a time, straight into their shards.

        A plain backbone gets a newly initialised head, and any adapters are new as well. If stored
        `adapters` are given, they are used instead, and are subtracted from the weights that they
        were merged into.
        """
        if not shapes:
            return {}
        files, adapters = self.checked_tensors(), adapters or {}
        _, every = blueprint.outline(mesh)
        head_shapes = {name: w.shape for name, w in every.items() if in_head(name)}
        head = self._head(head_shapes, files) if self.card else blueprint.new_head(seed)

        weights = {}
        with progress("Loading weights", len(shapes)) as advance:
            for name, like in shapes.items():
                if name in head:
                    scale = blueprint.output_scale if in_last_layer(name) else 1.0
                    weights[name] = placed(head[name] / np.float32(scale), like.sharding)
                elif name in adapters:
                    weights[name] = placed(adapters[name][: like.shape[0]], like.sharding)
                elif in_lora(name):
                    weights[name] = placed(new_weight(name, like.shape, seed), like.sharding)
                else:  # Wait for each transfer, or reading would fill the host's memory.
                    merged = _merged_into(name, adapters, blueprint.lora)
                    weights[name] = files.load(name, like, merged).block_until_ready()
                advance()
        return weights

    @cached_property
    def tensors(self) -> TensorFiles:
        return TensorFiles(self._weights_path)

    def checked_tensors(self) -> TensorFiles:
        """Returns the files, after checking that they hold the weights that the config implies."""
        _, stored = split_weights(nnx.eval_shape(lambda: Network(self.architecture, jnp.float32)))
        linear = self.card is not None and self.card.head == "linear"
        files = TensorFiles(self.checked_path)
        files.check({name: w.shape for name, w in stored.items() if linear or not in_head(name)})
        return files

    def first_files(self, layers: int) -> list[str]:
        """Returns the names of the files that hold the embeddings and the first layers."""
        return files_holding(self.path, partial(_is_among_first, layers))

    def first_tensors(self, layers: int) -> TensorFiles:
        """Returns the embeddings and the first layers, checked. A backbone fetches no more."""
        names = self.first_files(layers)
        path = self.checked_path if self.card else local_folder(self.source, names)
        wanted, arch = partial(_is_among_first, layers), self.architecture.first_layers(layers)
        _, stored = split_weights(nnx.eval_shape(lambda: Network(arch, jnp.float32)))
        files = TensorFiles(path, wanted)
        files.check({n: w.shape for n, w in stored.items() if n.startswith((EMBEDDINGS, LAYERS))})
        return files

    def vocabulary_rows(self, tokens: Sequence[int]) -> np.ndarray:
        """Returns the rows of the vocabulary head that give these tokens' logits. [tokens, D]"""
        name = EMBEDDINGS if self.config.get("tie_word_embeddings") else "lm_head.weight"
        return self.tensors.rows(name, tokens)

    def narrowest_dtype(self) -> DTypeLike | None:
        """Returns bf16 if the weights were published so. It halves their memory at no loss."""
        return jnp.bfloat16 if self.tensors.all_bfloat16() else None

    def fingerprint(self) -> str:
        """Returns a hash of samples of the weights, which is the same wherever they are copied."""
        return self.tensors.fingerprint()

    def identity(self, *usage: Any) -> bytes:
        """Returns a key that changes whenever this model or `usage`, such as its prompt, changes.

        Stored calibrations and cached answers hold these keys, so their values must not change.
        """
        if self.card is None:
            return cache_key(*self._version, *usage)
        key = self.identity_with(self.card, *usage).hex()
        return bytes.fromhex(self.lineage.same_as.get(key, key))

    def identity_with(self, card: Card, *usage: Any) -> bytes:
        """A finished model is known by its content, so that a calibration still fits a copy."""
        return cache_key(*self._version, card.identity_json(), *usage)

    @cached_property
    def _version(self) -> list[Any]:
        if self.card:
            return [self.fingerprint()]
        # A backbone is known without its weights, so that cached answers need no download.
        if not as_path(self.source).is_dir():
            return [(str(self.source), self.path.name)]  # A hub snapshot is named after its commit.
        files = sorted([*self.path.glob("*.safetensors"), *self.path.glob("*.json")])
        return [[(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]]

    @cached_property
    def _weights_path(self) -> Path:
        return local_folder(self.source, WEIGHT_FILES)

    @cached_property
    def checked_path(self) -> Path:
        """The weights' folder, after its files have been checked against the card's checksums.

        An interrupted copy can leave a file that has the right size but ends in zeros.
        """
        expected = self.card.weights_sha256 if self.card else {}
        paths = [self._weights_path / Path(name).name for name in expected]
        for path, wanted, found in zip(paths, expected.values(), checksums(paths), strict=True):
            if found != wanted:
                raise SwmError(
                    "This file is missing, or is not as it was exported. Copy it again, or if you "
                    f"changed it on purpose, remove weights_sha256 from {CARD}.",
                    file=path,
                )
        return self._weights_path

    def _head(self, shapes: dict[str, tuple], files: TensorFiles) -> dict[str, np.ndarray]:
        assert self.card is not None
        if self.card.head == "linear":
            return {HEAD: files.rows(HEAD, [0])}
        path = self._weights_path / (authors.HEAD_FILE if self.by_authors else HEAD_WEIGHTS)
        try:
            head = authors.read_head(path) if self.by_authors else load_file(path)
        except (FileNotFoundError, SafetensorError) as error:
            raise SwmError(f"Cannot read the head ({error}). Fetch it again.", file=path) from None
        if {name: array.shape for name, array in head.items()} != shapes:
            raise SwmError("The head does not fit this backbone. Fetch both again.", file=path)
        return head


def open_language_model(source: Location) -> ModelFolder:
    folder = ModelFolder(source)
    if folder.card:
        raise SwmError(
            "A finished model has no vocabulary head. Name a language model.", file=source
        )
    return folder


def check_finite(outputs: np.ndarray, folder: ModelFolder) -> None:
    if not np.isfinite(outputs).all():
        raise SwmError("The model's output is not finite. Fetch it again.", file=folder.source)


def _is_among_first(layers: int, name: str) -> bool:
    return name.startswith((EMBEDDINGS, *(f"{LAYERS}{i}." for i in range(layers))))


def _merged_into(
    name: str, adapters: Weights, lora: Lora | None
) -> Callable[[int], np.ndarray] | None:
    """Returns a function from a layer's number to what the adapters added to this weight.

    Returns None if the weight has no adapter.
    """
    a, b = (adapters.get(f"{name.removesuffix('.weight')}.lora_{part}") for part in "ab")
    if lora is None or a is None or b is None:
        return None
    return lambda layer: np.float32(lora.scale) * (b[layer] @ a[layer])
