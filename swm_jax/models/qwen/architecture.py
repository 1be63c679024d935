"""A decoder's shape, read from and written to a Hugging Face `config.json`."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from swm_jax.support.errors import SwmError

FAMILIES = {"qwen3": "Qwen3", "qwen2": "Qwen2", "llama": "Llama", "smollm3": "SmolLM3"}

# These settings change the computation, and we implement only one value of each.
_FIXED = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "attention_dropout": 0.0,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "is_causal": True,
    "quantization_config": None,
}


class Rope(BaseModel):
    """The settings of the rotary position embeddings."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rope_type: Literal["default", "llama3"] = "default"
    rope_theta: PositiveFloat = 10_000.0
    # Llama 3 divides its lowest frequencies by `factor`, to reach longer contexts.
    factor: PositiveFloat = 1.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    original_max_position_embeddings: PositiveInt = 8192


class Architecture(BaseModel):
    model_config = ConfigDict(frozen=True)

    model_type: str
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt
    rms_norm_eps: PositiveFloat = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_parameters: Rope
    # SmolLM3 gives some layers no rotary positions. Despite its name, this has a 0 for those.
    no_rope_layers: tuple[Literal[0, 1], ...] = ()
    no_rope_layer_interval: PositiveInt = 4  # Without that list, every layer of so many has none.

    @model_validator(mode="before")
    @classmethod
    def _from_config_json(cls, config: dict[str, Any]) -> dict[str, Any]:
        config = {key: value for key, value in config.items() if value is not None}
        # Transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes `rope_parameters`.
        rope_key = "rope_scaling" if "rope_scaling" in config else "rope_parameters"
        for key, kind in {rope_key: dict, "layer_types": list}.items():
            if not isinstance(config.get(key, kind()), kind):
                raise SwmError(f"This should be a {kind.__name__}. Restore the file.", field=key)
        theta = config.get("rope_theta", 2e6 if config.get("model_type") == "smollm3" else 10_000.0)
        rope = {"rope_theta": theta, **config.get(rope_key, {})}
        rope.setdefault("rope_type", rope.pop("type", "default"))

        require("model_type", config.get("model_type"), *FAMILIES)
        require(rope_key, rope["rope_type"], "default", "llama3")
        for key, value in _FIXED.items():
            require(key, config.get(key, value), value)
        require("partial_rotary_factor", rope.pop("partial_rotary_factor", 1.0), 1.0)
        for layer_type in config.get("layer_types", ()):
            require("layer_types", layer_type, "full_attention")

        hidden, heads = config.get("hidden_size"), config.get("num_attention_heads")
        if config["model_type"] == "qwen3":
            config.setdefault("head_dim", 128)
        elif isinstance(hidden, int) and isinstance(heads, int) and heads:
            config.setdefault("head_dim", hidden // heads)
        return {"num_key_value_heads": heads, **config, "rope_parameters": rope}

    @model_validator(mode="after")
    def _lists_every_layer(self) -> Self:
        if 0 < len(self.no_rope_layers) < self.num_hidden_layers:
            raise SwmError("This needs an entry for each layer.", field="no_rope_layers")
        return self

    @property
    def rotary(self) -> tuple[int, ...]:
        """Has a 1 for each layer that rotates its queries and keys, and a 0 for the others."""
        count = self.num_hidden_layers
        if self.model_type != "smollm3":
            return (1,) * count
        usual = tuple(int(i % self.no_rope_layer_interval > 0) for i in range(1, count + 1))
        return self.no_rope_layers[:count] or usual

    @property
    def qkv_bias(self) -> bool:
        return self.model_type == "qwen2" or self.attention_bias

    @property
    def output_bias(self) -> bool:
        return self.model_type != "qwen2" and self.attention_bias

    @property
    def qk_norm(self) -> bool:
        return self.model_type == "qwen3"

    def first_layers(self, count: int | None) -> Self:
        """Returns the same shape with only the first `count` layers. None keeps them all."""
        if count is not None and count > self.num_hidden_layers:
            raise SwmError(
                f"The backbone has only {self.num_hidden_layers} layers. Keep at most that many.",
                field="network.layers",
            )
        return self.model_copy(update={"num_hidden_layers": count or self.num_hidden_layers})

    def export_config(
        self, backbone_config: dict[str, Any], classifier: bool, dtype: str
    ) -> dict[str, Any]:
        """Returns an export's `config.json`, in a form that transformers 4 and 5 both read.

        It describes a classifier with one output if `classifier` is set, and otherwise a bare
        decoder.
        """
        rope = self.rope_parameters.model_dump(exclude_unset=True)
        task = "ForSequenceClassification" if classifier else "Model"
        config: dict[str, Any] = backbone_config | {
            "architectures": [FAMILIES[self.model_type] + task],
            "num_hidden_layers": self.num_hidden_layers,
            "id2label": {"0": "LABEL_0"},
            "label2id": {"LABEL_0": 0},
            "problem_type": "regression",
            "dtype": dtype,
            "torch_dtype": dtype,
            "rope_parameters": rope,
            "rope_theta": rope["rope_theta"],
            "rope_scaling": None if rope["rope_type"] == "default" else rope,
        }
        for key in filter(config.get, ("layer_types", "no_rope_layers")):
            config[key] = config[key][: self.num_hidden_layers]
        return config


def require(key: str, value: Any, *implemented: Any) -> None:
    """Refuses a setting whose value is not among those that we implement."""
    if value not in implemented:
        raise SwmError(
            f"{value!r} is not implemented. Use a model with "
            f"{' or '.join(map(repr, implemented))} here.",
            field=key,
        )
