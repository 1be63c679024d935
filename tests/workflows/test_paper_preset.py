"""The `paper` preset, with tiny backbones, on an invented copy of SWM-Bench from a loopback hub."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import jax
import pytest
from bs4 import BeautifulSoup

from swm_jax.baselines import registry
from swm_jax.baselines.registry import NETWORKS, TUNED
from swm_jax.evaluation.marks import LEGEND
from swm_jax.interfaces.cli.main import main
from swm_jax.workflows.presets import PAPER, PRESETS
from swm_jax.workflows.study.needs import fullest
from swm_jax.workflows.study.records import read_records
from swm_jax.workflows.study.schedule import Schedule, StudyRequest
from swm_jax.workflows.study.steps import Cost
from tests.chat_server import error, says
from tests.helpers import on_devices, tiny_settings
from tests.published import MAIN, NEEDED, OTHER, fetched_records, hub_with, write_published
from tests.web_server import Response

SIZES = ("0.6B", "4B", "8B")
OUT = Path("runs/reproduce-paper")
SETTINGS = tiny_settings("") | {"batch_size": 8, "network.layers": 1, "packing.rows_per_device": 1}
del SETTINGS["backbone"]
COMMAND = ["reproduce", "data/swm-bench", "--preset", "paper"]
COMMAND += [f"--config.{key}={value}" for key, value in SETTINGS.items()]
OURS_ALONE = ["--skip=networks", "--skip=tuned"]

_TUNED = {"backbone": "tiny/tuned", "steps": 1, "batch_size": 1, "validations": 1, "max_article": 9}
TINY_PAPER = replace(
    PAPER,
    **{
        kind: {size: (config, {"backbone": f"tiny/{size}"}) for size, (config, _) in sizes.items()}
        for kind, sizes in (
            ("world_models", PAPER.world_models),
            ("attributors", PAPER.attributors),
        )
    },
    baselines={
        **{name: {"steps": 1} for name in NETWORKS},
        **dict.fromkeys(TUNED, _TUNED),
        "chattime": _TUNED | {"bins": 50},
    },
)
WITH_TINY_PAPER = """
import pickle, sys
from swm_jax.__main__ import main
from swm_jax.workflows.presets import PRESETS
PRESETS["paper"] = pickle.loads(bytes.fromhex(sys.argv[1]))
main(sys.argv[2:])
"""
# On a GPU, a baseline would find no memory left if JAX had started in its process.
BESIDE_JAX = """
import psutil
from jax._src.xla_bridge import backends_are_initialized
from swm_jax import Baseline

class Alone(Baseline):
    def fit(self, data):
        assert not backends_are_initialized() and not psutil.Process().children()
        return lambda query: 0.5
"""


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return write_published(tmp_path_factory.mktemp("published"))


@pytest.fixture
def hub(published, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "paper", TINY_PAPER)
    jax.devices()  # With JAX started, a study stays in this process, which is quicker.
    with hub_with(published) as hub:
        for name in (*SIZES, "tuned"):
            hub.add(f"tiny/{name}", backbone)
        yield hub


def fetched_weights(hub):
    return sorted(name.split("/")[1] for name in hub.downloads if name.endswith(".safetensors"))


def steps_of(table):
    """Reads a dry run's table: each step's hours, hours so far, GB kept and GB at its peak."""
    rows = (re.split(r"\s{2,}", line.strip()) for line in table.splitlines() if line[:2] == "  ")
    return {title: cells for title, *cells in rows if title and title != "Step"}


def report():
    """Returns the methods in each exchange's table, and all of the page's text."""
    page = BeautifulSoup((OUT / "report.html").read_text(), "html.parser")
    tables = [[th.text.rstrip("".join(LEGEND)) for th in t.tbody("th")] for t in page("table")]
    return tables, page.text


@pytest.mark.slow
def test_from_the_fetch_to_the_report_with_a_kill_between(hub, server, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "True")  # No number is checked here.
    Path("alone.py").write_text(BESIDE_JAX)
    server.respond = lambda request: says('{"price": 0.5}')
    preset = deepcopy(TINY_PAPER)
    del preset.world_models["4B"], preset.attributors["4B"]  # One smaller size stands for both.
    command = [sys.executable, "-c", WITH_TINY_PAPER, pickle.dumps(preset).hex(), *COMMAND]
    command += ["--method=alone.py", "--model=big", "--base-url", server.url]
    # One network and one tuned baseline stand for their kinds, which saves two minutes.
    slower = [name for name in (*NETWORKS, *TUNED) if name not in ("dlinear", "chattime")]
    command += [f"--skip={name}" for name in slower]
    ours = ["SWM (prior)", "SWM (prior, last price)", "SWM (posterior)"]

    log, workdir = "", OUT / "world_model-0.6B"
    with subprocess.Popen(command, env=on_devices(8), stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            log += line
            if line.startswith("[1/"):
                assert fetched_records(hub) == NEEDED
                assert fetched_weights(hub) == ["0.6B", "8B", "tuned"]
            if "The report so far" in log and line.startswith("Step 2 of 4"):
                while not (any(workdir.glob("checkpoints/?")) or any(workdir.glob("model"))):
                    time.sleep(0.002)
                run.kill()
    assert run.returncode == -9, log
    assert "Loading onto 8 × cpu" in log
    tables, text = report()
    assert tables[0] == ours
    assert "The study is not finished" in text
    assert not (workdir / "model").exists()
    finished = {path: path.stat().st_mtime_ns for path in OUT.glob("*-8B/model/*")}

    # The rest runs offline, which shows that everything had been fetched.
    hub.requests.clear()
    env = on_devices(8, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Continuing from step" in result.stderr
    assert not hub.requests
    assert finished and all(path.stat().st_mtime_ns == finished[path] for path in finished)
    assert re.findall("Skipped: (.*?):", result.stdout) == [*slower, "Teacher ablation"]
    tables, text = report()
    theirs = ["Persistence", "Ridge", "DLinear", "big", "TimeCAP (big)", "ChatTime", "alone"]
    assert tables[0] == tables[2] == [*theirs, *ours]
    assert "The study is not finished" not in text
    assert sum("GPT-5.5, quoted" in table for table in tables) == 2
    assert "train.jsonl has 60 transitions, where the paper's has 8,546" in text
    assert len(list(OUT.glob("*/model/model.safetensors"))) == 4
    assert len(list(OUT.glob("ablations/*.json"))) == 2
    assert not list(OUT.glob("*/checkpoints"))


@pytest.mark.parametrize("name", ["swm-bench", f"swm-bench/{MAIN}", "renamed"])
def test_the_whole_download_is_read_as_four_files_and_a_second_teacher(hub, published, name):
    shutil.copytree(published, name.partition("/")[0])
    records = read_records(Path(name))
    assert records.is_swm_bench
    assert sorted(file.name for files in records.files.values() for file in files) == NEEDED
    assert {file.parent.name for file in records.counts} == {MAIN}
    assert [file.parent.name for file in records.teachers["Qwen3-32B"]["train"]] == [OTHER]
    assert not hub.requests


def test_a_second_teacher_is_compared_only_where_it_scored_the_same_records(hub, published):
    copy = shutil.copytree(published, Path("data/swm-bench")) / OTHER / "test_kalshi.jsonl"
    copy.write_text(copy.read_text().partition("\n")[2])
    request = StudyRequest.of("data/swm-bench", OUT, "paper")
    schedule = Schedule(request, read_records(request.data))
    *_, taught, kalshi, polymarket = schedule.our_stages[1]
    assert (list(kalshi.teachers), list(polymarket.teachers)) == ([], ["Qwen3-32B"])
    assert {Path(file).parent.name for file in taught.config.data.train} == {OTHER}
    assert "lacks scores for 1 of its transitions" in schedule.skipped[0]


def test_a_copy_of_a_subfolder_is_the_users_own_but_repeats_no_record(hub, published):
    records = read_records(shutil.copytree(published / OTHER, Path("swm-bench")))
    assert not records.is_swm_bench
    assert sorted(file.name for file in records.counts) == NEEDED
    assert not hub.requests


def test_a_dry_run_lists_every_step_and_fetches_no_weights(hub, server, monkeypatch, capsys):
    monkeypatch.setattr("swm_jax.support.progress.SECONDS_BETWEEN_LINES", -1)
    with pytest.raises(SystemExit, match="0"):
        main([*COMMAND, "--dry-run", "--model=big", "--base-url", server.url])
    table, log = capsys.readouterr()
    assert "Tokenising data.train 1/" in log and "Checking steps 1/" in log
    steps = steps_of(table)
    assert list(steps) == [
        *(f"Fetch tiny/{name}" for name in ("8B", "0.6B", "4B", "tuned")),
        *(f"Train the {kind} (8B)" for kind in ("world model", "attributor")),
        *(f"Forecast test_{name}" for name in ("kalshi", "polymarket")),
        *(f"Train the {kind} ({s})" for kind in ("world model", "attributor") for s in SIZES[:2]),
        *(f"Ablate on test_{name}" for name in ("kalshi", "polymarket")),
        *(
            f"Run {x}"
            for x in ("persistence", "ridge", *NETWORKS, "llm-big", "timecap-big", *TUNED)
        ),
        "Total",
    ]
    assert steps["Total"][0] == steps["Ablate on test_polymarket"][1]
    assert "the tuned baselines can take days" in table
    assert "8 device(s), each sustaining 110 TFLOP/s" in table
    assert not (fetched_weights(hub) or server.requests or OUT.exists())


def test_a_dry_run_says_which_download_it_cannot_measure(swm, hub):
    hub.interfere = lambda r: re.search(r"/8B/.*safetensors$", r.path) and Response({}, 403)
    table = swm(*COMMAND, *OURS_ALONE, "--skip=ablations", "--dry-run")
    assert steps_of(table)["Fetch tiny/8B"] == ["unknown", "unknown"]
    assert "Not counted: fetching tiny/8B" in table


def test_the_fullest_disk_counts_what_earlier_steps_kept():
    assert fullest([Cost(0, 30, 243), Cost(0, 30, 243), Cost(0, 16, 130), Cost(0, 1)]) == 303


def test_after_a_prefetch_the_study_needs_no_hub(swm, hub, monkeypatch):
    swm(*COMMAND, "--prefetch")
    assert (fetched_records(hub), fetched_weights(hub)) == (NEEDED, [*SIZES, "tuned"])
    assert not OUT.exists()

    hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    swm(*COMMAND, "--prefetch")
    others = [f"--skip={name}" for name in ("swm", "networks", *TUNED) if name != "chattime"]
    swm(*COMMAND, *others)
    assert report()[0][0] == ["Persistence", "Ridge", "ChatTime"]
    assert not hub.requests
    assert steps_of(swm(*COMMAND, *others, "--dry-run"))["Run chattime"] == ["done"]


@pytest.fixture
def refused(swm, hub):
    """Returns the message of a study that must stop before it trains or records anything."""

    def run(*flags):
        message = swm(*COMMAND, *flags, code=2).splitlines()[-1]
        assert not [path for path in OUT.rglob("[!.]*") if path.is_file()]
        return message

    return run


@pytest.mark.parametrize("name", ["4B", "tuned"])
def test_missing_weights_are_found_first(refused, hub, name):
    del hub.repository(f"tiny/{name}").files["model.safetensors"]
    assert re.search(rf"tiny--{name}.*Cannot read the weights", refused("--skip=networks"))


def test_a_missing_extra_is_found_first(refused, hub, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: name != "peft")
    assert re.search(r"pip install '\.\[baselines\]'.*--skip networks", refused())
    assert not fetched_weights(hub)


def test_a_server_without_the_model_is_found_first(refused, hub, server):
    server.respond = lambda request: error(404, message="The model `big` does not exist.")
    assert "--skip llm" in refused(*OURS_ALONE, "--model=big", "--base-url", server.url)
    assert not fetched_weights(hub)


def test_a_disk_with_room_for_each_step_but_not_for_all_is_found_first(
    refused, hub, backbone, monkeypatch
):
    # The three backbones fit, and so does any one run: it has two checkpoints and an export, or
    # seven copies of the 44% of these weights that it trains.
    room = 4 * (backbone / "model.safetensors").stat().st_size
    usage = shutil.disk_usage(".")._replace(free=room)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "The study needs" in refused(*OURS_ALONE)
    assert not fetched_weights(hub)


def test_a_test_record_that_no_prompt_could_hold_is_found_first(refused, published):
    test = shutil.copytree(published, Path("data/swm-bench")) / MAIN / "test_polymarket.jsonl"
    test.write_text(test.read_text().replace('"question":', '"question":"' + "x " * 300 + '","q":'))
    assert "test_polymarket.jsonl, line 1, question: " in refused(*OURS_ALONE)


def test_a_tuned_baseline_that_would_run_for_weeks_on_a_cpu_is_found_first(refused, hub):
    files = hub.repository("tiny/tuned").files
    shape = {"hidden_size": 4096, "intermediate_size": 99_999}
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | shape).encode()
    assert "PyTorch sees no GPU" in refused("--skip=swm", "--skip=networks")
    assert not fetched_weights(hub)


def test_without_a_gpu_the_real_preset_says_so_before_any_download(refused, hub, monkeypatch):
    monkeypatch.setitem(PRESETS, "paper", PAPER)
    assert "JAX sees no accelerator" in refused("--config.network.layers=36")
    assert not hub.requests


def test_a_missing_logger_is_found_first(refused, hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb.errors", None)
    assert "pip install '.[wandb]'" in refused(*OURS_ALONE, "--config.wandb_project=study")
    assert not fetched_weights(hub)


def test_a_study_continues_after_its_prompted_models_server_has_gone(swm, hub, server):
    command = [*COMMAND, *OURS_ALONE, "--skip=swm", "--model=big", "--base-url", server.url]
    server.respond = lambda request: says('{"price": 0.5}')
    swm(*command)
    server.respond = lambda request: error(404, message="The model `big` does not exist.")
    swm(*command)
    assert "big" in report()[0][0]
