"""An attributor that starts as the `zero-shot` reader, and trains only its head.

python scripts/train.py --config configs/attributor_reader.py --config.data.train=train.jsonl
"""

from ml_collections import ConfigDict

from swm_jax.models.zero_shot.constants import BACKBONE
from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.as_reader(presets.attributor(BACKBONE))
    config.loss.temperature = 1.0  # Any other would not start with the weights of zero-shot.
    config.optimizer.learning_rate = 6e-2
    return config
