"""Loads a training config from a file or by its name, applies overrides, and checks it."""

import difflib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from swm_jax.models.qwen.prompts import check_fields
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.user_code import running
from swm_jax.training.config import TrainConfig


def load_config(
    source: Location | TrainConfig, overrides: Mapping[str, Any] | None = None
) -> TrainConfig:
    """Returns checked training settings.

    `source` is the name of a shipped config, such as "wm_small", the path of a config file, or
    settings that were loaded earlier. `overrides` maps dotted keys, such as
    "optimizer.learning_rate", to values or to their text. Overriding "data.train" also clears
    "data.valid", unless that is overridden too.
    """
    overrides = dict(overrides or {})
    if "data.train" in overrides:  # The config's validation set does not suit other data.
        overrides.setdefault("data.valid", ())
    if not isinstance(source, TrainConfig):
        with located(source):
            source = TrainConfig.model_validate(_run(_find(source)))
    config = changed(source, overrides)
    check_fields(config.prompt.template)
    return config.model_copy(update={"overridden": source.overridden.union(overrides)})


def changed(config: TrainConfig, changes: Mapping[str, Any]) -> TrainConfig:
    """Returns checked settings with new values for these dotted keys."""
    values = config.model_dump()
    keys = list(flatten(values))
    for key, value in changes.items():
        if key not in keys:
            nearest = difflib.get_close_matches(key, keys, n=1, cutoff=0)[0]
            raise SwmError(f"There is no such setting. The nearest is {nearest}.", field=key)
        *sections, name = key.split(".")
        section = values
        for part in sections:
            section = section[part]
        section[name] = None if value in ("None", "none") else value
    with located():
        return TrainConfig.model_validate(values | {"overridden": config.overridden})


def is_chosen(config: TrainConfig, key: str) -> bool:
    """Says whether the user chose a value: by an override, or as one that no shipped config has."""
    ours = [flatten(_run(path))[key] for path in _shipped().values()]
    return key in config.overridden or flatten(config.model_dump())[key] not in ours


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested dicts into one dict with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
    return flat


def _find(source: Location) -> Path:
    if Path(source).is_file():
        return Path(source)
    shipped = _shipped()
    name = str(source).removeprefix("configs/").removesuffix(".py")
    if name not in shipped:
        raise SwmError(f"There is no such config. Name a file, or one of {', '.join(shipped)}.")
    return shipped[name]


def _shipped() -> dict[str, Path]:
    folder = Path(str(resources.files("swm_jax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _run(path: Path) -> dict[str, Any]:
    with running(path, "A config is a Python file whose get_config() returns a ConfigDict.") as own:
        return ConfigDict(own["get_config"]()).to_dict()
