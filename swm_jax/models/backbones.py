"""The shapes and release dates of some backbones, so that these need no download."""

from datetime import date

from swm_jax.models.qwen.architecture import Architecture

RELEASE_DATES = {
    **{f"Qwen/Qwen3-{size}": date(2025, 4, 29) for size in ("0.6B", "1.7B", "4B", "8B")},
    **{f"HuggingFaceTB/SmolLM2-{s}-Instruct": date(2024, 11, 1) for s in ("135M", "360M", "1.7B")},
    "HuggingFaceTB/SmolLM3-3B": date(2025, 7, 8),
}


def _qwen3(layers: int, hidden: int, heads: int, intermediate: int) -> Architecture:
    return Architecture.model_validate(
        {
            "model_type": "qwen3",
            "vocab_size": 151_936,
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "num_attention_heads": heads,
            "num_key_value_heads": 8,
            "intermediate_size": intermediate,
            "rope_theta": 1e6,
        }
    )


# These shapes are only for planning. A loaded network is always built from its own config.json.
SHAPES = {
    "Qwen/Qwen3-0.6B": _qwen3(28, 1024, 16, 3072),
    "Qwen/Qwen3-4B": _qwen3(36, 2560, 32, 9728),
    "Qwen/Qwen3-8B": _qwen3(36, 4096, 32, 12288),
}
