"""The files of a finished model as others get them, with no path of this machine in them."""

import json
from typing import Any

from swm_jax.models.qwen.card import Card, without_path
from swm_jax.models.qwen.folder import CARD, CONFIG, ModelFolder
from swm_jax.support.files import read_json

_SETTINGS = (CONFIG, "tokenizer_config.json")


def without_paths(folder: ModelFolder) -> dict[str, bytes]:
    """Returns the new content of the card, and of each other file that names a path."""
    assert folder.card is not None
    files = {CARD: _encoded(_shared_card(folder, folder.card))}
    for name in (name for name in _SETTINGS if (folder.path / name).exists()):
        # Transformers notes where it read a model from, in keys such as `_name_or_path`.
        stored = read_json(folder.path / name)
        kept = {key: x for key, x in stored.items() if not key.endswith(("_path", "_file"))}
        if kept != stored:
            files[name] = _encoded(kept)
    return files


def _shared_card(folder: ModelFolder, card: Card) -> dict[str, Any]:
    names = {
        "backbone": folder.lineage.backbone_name(card),
        "teachers": tuple(map(without_path, card.teachers)),
    }
    shared, lineage = card.model_copy(update=names), folder.lineage
    if shared != card:
        before = folder.identity(card.prompt.template)
        after = folder.identity_with(shared, card.prompt.template)
        lineage = lineage.model_copy(update={"same_as": {after.hex(): before.hex()}})
    return read_json(folder.path / CARD) | names | {"lineage": lineage.model_dump()}


def _encoded(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
