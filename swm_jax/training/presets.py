"""The recipes that the files in `configs/` start from. Your own config can start from one too."""

from typing import Any

from ml_collections import ConfigDict

from swm_jax.corpus import swm_bench
from swm_jax.models.qwen.prompts import TEMPLATES, Kind, PromptFormat
from swm_jax.models.zero_shot.head import TEMPLATE
from swm_jax.training.config import TrainConfig

SWM_BENCH = swm_bench.FOLDER


def world_model(backbone: str) -> ConfigDict:
    """Returns the paper's settings for a world model, with a batch of 4 on each of 8 devices."""
    config = _defaults("world_model", backbone=backbone, batch_size=32, epochs=6)
    config.network.output_scale = 0.125  # This is about the size of a price change.
    config.optimizer.learning_rate = 2e-5
    config.optimizer.head_multiplier = 5.0
    config.optimizer.warmup_steps = 30
    return config


def attributor(backbone: str) -> ConfigDict:
    """Returns the paper's settings for an attributor."""
    config = _defaults("attributor", backbone=backbone, batch_size=28, epochs=1)
    config.optimizer.learning_rate = 1e-5
    return config


def for_laptop(config: ConfigDict) -> ConfigDict:
    """Shrinks a config's network and rows, so that a CPU can train it in minutes."""
    config.network.layers = 3
    config.network.freeze_embeddings = True
    config.checkpoint_minutes = 1  # Its checkpoints are small, so saving costs little.
    config.prompt.max_tokens = 512
    config.packing.row_lengths = (512, 640, 768, 1024)
    config.packing.shapes = 4  # Each compiles in seconds, and a single row is hard to fill.
    return config


def as_reader(config: ConfigDict) -> ConfigDict:
    """Starts a config's model as `zero-shot`, and trains only its head."""
    config.network.head = "reader"
    config.prompt.template = TEMPLATE
    config.export_dtype = "bfloat16"  # The backbone was published in bf16, and does not change.
    config.epochs = 6
    config.optimizer.head_multiplier = 1.0
    config.optimizer.weight_decay = 0.0  # Decay would pull it away from the reader.
    config.optimizer.warmup_steps = 0
    return config


def _defaults(kind: Kind, **values: Any) -> ConfigDict:
    prompt = PromptFormat(template=TEMPLATES[kind])
    defaults = TrainConfig(kind=kind, prompt=prompt, **values).model_dump()
    # Types are checked when the config is loaded, which lets a file give one path or a list.
    config = ConfigDict(defaults, type_safe=False)
    config.data.train = swm_bench.TRAIN
    # The paper's validation file is drawn at random from the training days. We leave `data.valid`
    # empty, so that the latest days are held out instead.
    return config
