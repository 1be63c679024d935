"""A world model for a laptop CPU: the first layers of SmolLM2-135M.

python scripts/train.py --config configs/wm_small.py --config.data.train=train.jsonl
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.for_laptop(presets.world_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
    config.batch_size = 6
    config.epochs = 2
    config.optimizer.learning_rate = 5e-4
    config.optimizer.head_multiplier = 1.0
    config.optimizer.warmup_steps = 10
    return config
