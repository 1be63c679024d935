"""What prediction rows call their models. Rows get shared, so a local path is cut to one name."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from swm_jax.inference.predictions import Origin
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.protocols import About
from swm_jax.models.loading import ZERO_SHOT
from swm_jax.models.prompted import PREFIX
from swm_jax.support.cache import cache_key
from swm_jax.support.files import as_path

# A run, a demo and a study give their folders these names, so they tell no model from another.
_GENERIC = {"model", "world_model", "attributor"}


def model_name(models: Iterable[About]) -> str:
    """Names the world model and then the attributor, unless both have the same name."""
    return " + ".join(dict.fromkeys(_without_path(model.name) for model in models))


def with_seeds(
    origin: Origin, models: Collection[About], policy: NewsPolicy, *choices: object
) -> Origin:
    """Adds the models' seeds, and a hash of all else that decides the rows, such as `choices`."""
    if not (seeds := [str(model.seed) for model in models if model.recipe]):
        return origin
    recipes = [model.recipe or model.identity or model.name for model in models]
    key = cache_key(origin.method, recipes, repr((replace(policy, seed=0), choices)))
    return origin._replace(model_recipe=key.hex()[:16], model_seed="+".join(seeds))


def _without_path(name: str) -> str:
    """Turns /home/me/runs/lr-1e-5/model into lr-1e-5. A hub id stays as it is."""
    if name.startswith("hf://"):  # Both models in one repository go by its name.
        return "/".join(part for part in name.split("/")[2:] if part not in _GENERIC)
    prefix = next(filter(name.startswith, (f"{ZERO_SHOT}:", PREFIX)), "")
    rest = name.removeprefix(prefix)
    if not (rest.startswith((os.sep, ".", "~")) or Path(rest).is_dir()):
        return name
    path = as_path(rest).resolve()
    folder = next(each for each in (path, *path.parents) if each.name not in _GENERIC)
    # A home folder has its user's name.
    is_private = folder == as_path("~").resolve() or not folder.name
    return prefix + ("model" if is_private else folder.name)
