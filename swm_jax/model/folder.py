"""Hugging Face folders: one loader for backbones and finished models, and the export."""

import shutil
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike

from swm_jax.errors import Location, SwmError, located
from swm_jax.files import atomic, read_json, read_versioned, write_json
from swm_jax.hub import local_folder
from swm_jax.inputs.chat_format import TEMPLATE_FILE
from swm_jax.inputs.prompts import Kind
from swm_jax.model.architecture import Architecture
from swm_jax.model.card import FORMAT_VERSION, Card
from swm_jax.model.network import EMBEDDINGS, HEAD, LAYERS, Network, merge_weights, split_weights
from swm_jax.model.sharding import weight_sharding
from swm_jax.model.tensors import INDEX, TensorFiles, save_tensors

CONFIG = "config.json"
CARD = "swm.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    TEMPLATE_FILE,
)

_NAMES = {"world_model": "a world model", "attributor": "an attributor"}


class ModelFolder:
    """A folder or a hub id. Opening it fetches the small files, and the weights wait for `load`."""

    def __init__(self, source: Location) -> None:
        self.source = source
        self.path = local_folder(source, [CONFIG, CARD, *TOKENIZER_FILES])
        if not (self.path / CONFIG).exists() and (self.path / "model" / CONFIG).exists():
            raise SwmError(f"This is a run's folder. Name {self.path / 'model'}.", file=source)
        self.config = read_json(self.path / CONFIG)
        with located(self.path / CONFIG):
            self.architecture = Architecture.model_validate(self.config)
        self.card: Card | None = None
        if (self.path / CARD).exists():
            with located(self.path / CARD):
                self.card = Card.model_validate(read_versioned(self.path / CARD, FORMAT_VERSION))

    def card_of(self, kind: Kind) -> Card:
        """The card, which must be that of a finished model of this kind."""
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

    def load(
        self,
        mesh: Mesh,
        dtype: DTypeLike,
        *,
        layers: int | None = None,
        output_scale: float = 1.0,
        remat: bool = False,
        frozen: Container[str] | None = None,
        head: np.ndarray | float = 0.0,
    ) -> Network:
        """The network on `mesh`, computing in `dtype`. A backbone gets `head` as its head.

        Weights named in `frozen` (by default, all) are stored in `dtype`. The rest are fp32
        masters, as the head always is.
        """
        arch = self.architecture.first_layers(layers)
        files = self._tensor_files()
        _, stored = split_weights(nnx.eval_shape(lambda: Network(self.architecture, dtype)))
        files.check({name: w.shape for name, w in stored.items() if self.card or name != HEAD})

        network = nnx.eval_shape(lambda: Network(arch, dtype, output_scale, remat))
        graph, weights = split_weights(network)
        for name, weight in weights.items():
            master = name == HEAD or (frozen is not None and name not in frozen)
            sharding = weight_sharding(weight.shape, name.startswith(LAYERS), mesh)
            like = jax.ShapeDtypeStruct(
                weight.shape, jnp.float32 if master else dtype, sharding=sharding
            )
            if name != HEAD:
                weights[name] = files.load(name, like)
            elif self.card:
                weights[name] = files.load(name, like) / output_scale
            else:
                weights[name] = jax.device_put(np.full(like.shape, head, like.dtype), sharding)
        return merge_weights(graph, weights)

    def vocabulary_rows(self, tokens: Sequence[int]) -> np.ndarray:
        """The rows of a language model's own head that give these tokens' logits. [tokens, D]"""
        name = EMBEDDINGS if self.config.get("tie_word_embeddings") else "lm_head.weight"
        return self._tensor_files().rows(name, tokens)

    def _tensor_files(self) -> TensorFiles:
        return TensorFiles(local_folder(self.source, ["model*.safetensors", INDEX]))


def export(network: Network, card: Card, backbone: ModelFolder, out: Path) -> None:
    """Writes a folder that transformers loads as a stock `...ForSequenceClassification`."""
    config = network.model.arch.classifier_config(backbone.config)
    with atomic(out) as folder:
        folder.mkdir()
        save_tensors(folder, split_weights(network)[1], network.output_scale)
        write_json(folder / CONFIG, config | _pad_token(backbone.path))
        write_json(folder / CARD, card.model_dump(mode="json"))
        for name in TOKENIZER_FILES:
            if (backbone.path / name).exists():
                shutil.copyfile(backbone.path / name, folder / name)


def _pad_token(folder: Path) -> dict[str, Any]:
    """Transformers finds a padded prompt's end by this id, which Qwen's configs leave out."""
    settings = folder / "tokenizer_config.json"
    pad = read_json(settings).get("pad_token") if settings.exists() else None
    pad = pad["content"] if isinstance(pad, dict) else pad
    added = read_json(folder / "tokenizer.json").get("added_tokens", [])
    ids = {token["content"]: token["id"] for token in added}
    return {"pad_token_id": ids[pad]} if pad in ids else {}
