from pathlib import Path

from setuptools import find_packages, setup

# JAX and its extras share one range. JAX is published before its plugins, so without the upper
# bound pip can pick a release that has no CUDA plugin yet, and then try every earlier one.
JAX = ">=0.10.2,<=0.12.1"
APP = ["fastapi>=0.168", "uvicorn>=0.58"]
BASELINES = ["neuralforecast>=3.3", "peft>=0.22", "torch>=2.13"]
MCP = ["mcp>=2.4.1"]
WANDB = ["wandb>=0.32"]

setup(
    name="swm_jax",
    version="0.1.0",
    description="Social World Models in JAX: forecast how news moves a prediction market",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    # configs/ ships inside the package, so that `--config wm_8b` works from any folder.
    packages=[*find_packages(include=["swm_jax*"]), "swm_jax.configs"],
    package_dir={"swm_jax": "swm_jax", "swm_jax.configs": "configs"},
    package_data={
        "swm_jax": [
            "py.typed",
            "**/*.jinja",
            "**/*.json",
            "**/*.css",
            "**/*.safetensors",
            "**/cases/*",
            "**/static/*",
        ]
    },
    entry_points={"console_scripts": ["swm = swm_jax.__main__:main"]},
    install_requires=[
        "beautifulsoup4>=4.13.5",  # Earlier ones decode an empty file as "b''".
        "feedparser>=6.0.11",
        "filelock>=3.20",
        "flax>=0.12.8",
        "grain>=0.2.19",
        "huggingface_hub>=2.8",
        f"jax{JAX}",
        "jinja2>=3.1.6",
        "matplotlib>=3.10",
        "ml_collections>=1.1",
        "numpy>=2.0.2",
        "onnx>=1.19",
        "onnxruntime>=1.22",
        "openpyxl>=3.1.5",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "pandas>=3.0",
        "psutil>=7.0",
        "pyarrow>=21.0",
        "pydantic>=2.14",
        "python-dateutil>=2.9",
        "pyyaml>=6.0.1",
        "requests>=2.33",
        "rich>=15.0",
        "safetensors>=0.8",
        "scipy>=1.15",
        "tenacity>=9.1.2",
        "tensorboardX>=2.6.5",
        "tokenizers>=0.23.3,<1",  # 1.0 has another API, which transformers does not use yet.
        "transformers>=5.27",  # For the exported folders. It does not bring torch.
        "typer>=0.29",
        "urllib3>=2.2",
    ],
    extras_require={
        "cuda": [f"jax[cuda12]{JAX}"],
        "cuda13": [f"jax[cuda13]{JAX}"],  # This one can share an environment with pip's PyTorch.
        "tpu": [f"jax[tpu]{JAX}"],
        "app": APP,
        "baselines": BASELINES,
        "mcp": MCP,
        "wandb": WANDB,
        "dev": [
            *APP,
            *BASELINES,
            *MCP,
            *WANDB,
            "hypothesis",
            "import-linter",
            "ipykernel",
            "markdown-it-py",
            "mypy",
            "nbclient",
            "pandas-stubs",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "tensorboard",
            "torch==2.13.0",
            "types-psutil",
            "types-python-dateutil",
            "types-PyYAML",
            "types-requests",
        ],
    },
)
