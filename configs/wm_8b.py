"""The paper's world model on Qwen3-8B.

python scripts/train.py --config configs/wm_8b.py
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    return presets.world_model("Qwen/Qwen3-8B")
