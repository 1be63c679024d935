"""A world model that starts as the `zero-shot` reader, and trains only its head.

python scripts/train.py --config configs/wm_reader.py --config.data.train=train.jsonl
"""

from ml_collections import ConfigDict

from swm_jax.models.zero_shot.constants import BACKBONE
from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.as_reader(presets.world_model(BACKBONE))
    config.optimizer.learning_rate = 1e-2
    return config
