"""The paper's attributor on Qwen3-0.6B.

python scripts/train.py --config configs/attributor_0_6b.py
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    return presets.attributor("Qwen/Qwen3-0.6B")
