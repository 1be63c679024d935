"""A world model that starts as the `zero-shot` reader, and trains only its head.

python scripts/train.py --config configs/wm_reader.py --config.data.train=train.jsonl
"""

from ml_collections import ConfigDict

from swm_jax.models.zero_shot.constants import BACKBONE
from swm_jax.models.zero_shot.head import TEMPLATE
from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.world_model(BACKBONE)
    config.network.head = "reader"
    config.prompt.template = TEMPLATE
    config.loss.top_k = 2  # Each item takes time to read, and the rest weigh little.
    config.export_dtype = "bfloat16"  # The backbone was published in bf16, and does not change.
    config.optimizer.learning_rate = 3e-2
    config.optimizer.head_multiplier = 1.0
    config.optimizer.weight_decay = 0.0  # Decay would pull it away from the reader.
    config.optimizer.warmup_steps = 0
    return config
