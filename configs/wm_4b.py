"""The paper's world model on Qwen3-4B.

python scripts/train.py --config configs/wm_4b.py
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.world_model("Qwen/Qwen3-4B")
    config.batch_size = 16  # The paper uses 4 per device, and four devices for this size.
    return config
