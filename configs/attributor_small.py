"""An attributor for a laptop CPU: the first layers of SmolLM2-135M.

python scripts/train.py --config configs/attributor_small.py --config.data.train=train.jsonl
"""

from ml_collections import ConfigDict

from swm_jax.training import presets


def get_config() -> ConfigDict:
    config = presets.for_laptop(presets.attributor("HuggingFaceTB/SmolLM2-135M-Instruct"))
    config.batch_size = 4
    config.epochs = 1
    config.optimizer.learning_rate = 2e-4
    config.optimizer.warmup_steps = 10
    return config
