"""The paper's world model on Qwen3-0.6B.

python scripts/train.py --config configs/wm_0_6b.py
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.world_model("Qwen/Qwen3-0.6B")
    config.batch_size = 4  # The paper uses 4 per device, and one device for this size.
    return config
