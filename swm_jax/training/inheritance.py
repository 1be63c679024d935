"""The settings that a run takes from the model that it trains further, or from its own start."""

import logging
from typing import Any

from swm_jax.models.qwen.card import Card
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.prompts import TEMPLATES
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import changed, flatten, is_chosen
from swm_jax.training.step import is_known

log = logging.getLogger(__name__)


def with_inherited(config: TrainConfig, began: TrainConfig | None = None) -> TrainConfig:
    """Gives the config a finished backbone's own settings, apart from any that the user chose.

    `began` is the config of a stopped run. Its values stand, since an earlier release may have
    given it others. So does its interval between validations, which decides the best step.
    """
    if began and not (config.validate_every or config.checkpoint_every):
        config = changed(config, began.model_dump(include={"validate_every", "checkpoint_every"}))
    if began and began.starts_as_reader:  # The reader has changed between releases.
        own = flatten(began.model_dump())
        keys = "backbone", "prompt.template", "loss.top_k", "optimizer.learning_rate"
        config = changed(config, {key: own[key] for key in keys if not is_chosen(config, key)})
    if is_known(config.backbone) or not (backbone := ModelFolder(config.backbone)).card:
        return config
    card = backbone.card_of(config.kind)
    if config.starts_as_reader and card.head != "reader":
        return config  # This is refused, with the reason, when the network is built.
    ours, theirs = flatten(config.model_dump()), _settings_of(card)
    if backbone.by_authors:  # Their files hold no template.
        del theirs["prompt.template"]
        if config.prompt.template == TEMPLATES[config.kind]:
            log.warning("The authors' weights expect their own wording. Give it with --template.")
    if began:
        theirs = {key: x for key, x in flatten(began.model_dump()).items() if key in theirs}
    differing = [key for key in theirs if theirs[key] != ours[key]]
    chosen = [key for key in differing if is_chosen(config, key)]
    inherited = {key: theirs[key] for key in differing if key not in chosen}
    if inherited and not began:
        log.info("The backbone keeps its own %s.", ", ".join(inherited))
    if chosen and not began:
        log.warning("The backbone learned with another %s than you give.", " and ".join(chosen))
    return changed(config, inherited)


def _settings_of(card: Card) -> dict[str, Any]:
    """Returns the settings without which a model would not start as the one that was finished."""
    settings = flatten({"prompt": card.prompt.model_dump()})
    settings["data.news_cutoff"] = card.news_cutoff or "target"
    settings["network.layers"] = card.settings.get("network.layers")  # None keeps all that it has.
    if card.kind == "attributor":
        settings["loss.temperature"] = card.temperature
    return settings
