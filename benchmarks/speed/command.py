"""The benchmark's flags, and its steps in order."""

import json
import os
import tempfile
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer
from typer import Argument, Option

from speed import readers, report, sample, weights
from speed.race import race
from speed.sides import Setup, Workload
from swm_jax.corpus.records import read_transitions
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.models.zero_shot import constants
from swm_jax.support.errors import SwmError
from swm_jax.support.hub import local_folder
from swm_jax.training.config_files import load_config

BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# On a CPU, the sides must agree on this many transitions before they are timed. A GPU checks a
# whole round instead, which also warms it up.
CHECKED = 2
# These are the default numbers of transitions in a forecast's round, transitions in a training
# step, and tokens in a peer's batch.
SIZES = {"cpu": (12, 8, 1536), "gpu": (256, 32, 8192)}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def benchmark(
    records: Annotated[str, Argument(help="The labelled records to draw the sample from.")],
    backbone: Annotated[
        str | None, Option(help="The default is SmolLM2-135M-Instruct, and for zero_shot its own.")
    ] = None,
    random_weights: Annotated[
        str | None,
        Option(
            help="Use random weights in the shape of this model, such as Qwen/Qwen3-8B, "
            "with the backbone's tokenizer."
        ),
    ] = None,
    layers: Annotated[int | None, Option(min=1, help="Keep only this many layers.")] = None,
    task: Annotated[
        list[str] | None,
        Option(
            help="What to time: forecast, attributor_step, world_model_step, zero_shot or "
            "zero_shot_50. Repeat the flag for several. By default all are timed, but zero-shot "
            "only on a CPU and without --layers or --random-weights."
        ),
    ] = None,
    items: Annotated[
        int | None, Option(min=1, max=30, help="Give each transition exactly this many news items.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="How many times each side is timed.")] = 3,
    transitions: Annotated[
        int | None, Option(min=1, help="How many transitions each round of forecasts has.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, help="How many transitions each training step has.")
    ] = None,
    peer_batch_tokens: Annotated[
        int | None, Option(min=1, help="The most tokens in one batch of the transformers sides.")
    ] = None,
    lora_rank: Annotated[
        int, Option(min=0, help="Train LoRA adapters of this rank. 0 trains all weights.")
    ] = 0,
    remat: Annotated[
        bool | None,
        Option(help="Recompute each layer in the backward pass. This is the default on a GPU."),
    ] = None,
    device: Annotated[
        Literal["cpu", "gpu"] | None,
        Option(help="Run in fp32 on the CPU, or in bf16 on one GPU. The default is a GPU if any."),
    ] = None,
    pairs: Annotated[
        bool, Option(help="Time forecasts by one sequence a pair too, which is the slowest side.")
    ] = True,
    llama_cpp: Annotated[
        bool,
        Option(help="Also time zero-shot in llama.cpp, after pip install llama-cpp-python gguf."),
    ] = False,
    seed: Annotated[int, Option(min=0)] = 0,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, and send the table to stderr.")
    ] = False,
) -> None:
    """Time swm_jax and stock transformers in turn, on the same weights, prompts and cores.

    Example: python benchmarks/benchmark.py test.jsonl --layers 4 --task forecast
    """
    versions = _versions()
    tasks: list[Workload] = [name for name in get_args(Workload) if not task or name in task]
    if set(task or ()) - set(tasks):
        raise SwmError(f"Name one of {', '.join(get_args(Workload))}.", field="--task")
    everything = list(read_transitions(records))
    platform = device or _platform()
    if not task and (platform == "gpu" or layers or random_weights):
        tasks = [name for name in tasks if name not in readers.CALLS]
    if llama_cpp and not (find_spec("llama_cpp") and find_spec("gguf")):
        raise SwmError("Run pip install llama-cpp-python gguf.", field="--llama-cpp")
    reader, backbone = backbone or constants.BACKBONE, backbone or BACKBONE
    given = (transitions, batch_size, peer_batch_tokens)
    per_round, per_step, per_batch = (a or b for a, b in zip(given, SIZES[platform], strict=True))
    remat = platform == "gpu" if remat is None else remat
    dtype = "float32" if platform == "cpu" else "bfloat16"

    with tempfile.TemporaryDirectory() as scratch:
        folder = ModelFolder(backbone)
        if random_weights:
            folder = weights.random_backbone(random_weights, folder.path, layers, Path(scratch))
        arch = folder.architecture.first_layers(layers)
        tokenizer = load_tokenizer(folder.path)
        path = local_folder(folder.source, ["config.json", "model*.safetensors*"])
        plans = []
        for name in (name for name in tasks if name not in readers.CALLS):
            training = name != "forecast"
            rank = lora_rank * training
            settings = {"network.layers": layers, "network.dtype": dtype, "network.remat": remat}
            settings |= {"network.lora_rank": rank, "optimizer.warmup_steps": 0}
            config = load_config(
                "wm_8b" if name == "world_model_step" else "attributor_8b", settings
            )
            new = weights.new_weights(arch, rank, seed)
            setup = Setup(name, config.model_dump(), path, new, platform, per_batch)
            size = per_step if training else per_round
            sizes = [min(CHECKED, size) if platform == "cpu" else size, *[size] * rounds]
            drawn = sample.shuffled(everything, items, seed)
            check, *timed = sample.make_rounds(name, config, tokenizer, drawn, sizes)
            plans.append((setup, check, timed))
        gguf: dict[str, str] = {}
        for name in (name for name in tasks if name in readers.CALLS):
            drawn = sample.shuffled(everything, None, seed)
            setup, check, timed = readers.reading_plan(name, reader, drawn, rounds)
            readers.Int8Reader(setup).run(check)  # This prepares and stores the int8 weights.
            if llama_cpp:
                depth = setup.config["network"]["layers"]
                setup.config["gguf"] = gguf = gguf or {
                    kind: weights.write_gguf(ModelFolder(reader), depth, kind, Path(scratch, kind))
                    for kind in ("F16", "Q8_0")
                }
            plans.append((setup, check, timed))
        races = {setup.task: race(setup, check, timed, pairs) for setup, check, timed in plans}

    summary: dict[str, Any] = report.summarise(races, arch, "lora" if lora_rank else "full")
    summary |= {
        "backbone": f"{random_weights}, random" if random_weights else backbone,
        "reader": reader,
        "layers": arch.num_hidden_layers,
        "device": platform,
        "dtype": dtype,
        "cores": os.cpu_count(),
        "versions": versions,
    }
    report.print_table(summary, stderr=as_json)
    if as_json:
        print(json.dumps(summary, indent=2))


def _versions() -> dict[str, str]:
    try:
        return {name: version(name) for name in ("jax", "torch", "transformers")}
    except PackageNotFoundError as error:
        raise SwmError(f"The benchmark needs {error.name}. Run pip install '.[dev]'.") from None


def _platform() -> Literal["cpu", "gpu"]:
    import torch

    return "gpu" if torch.cuda.is_available() else "cpu"
