import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import jax.numpy as jnp
import pytest

from swm_jax.training import loop
from tests.helpers import ROOT, read_lines, record, tiny_settings, write_lines


def flags(backbone):
    return [f"--config.{key}={value}" for key, value in tiny_settings(backbone).items()]


def test_offline_the_papers_command_says_how_to_get_its_data(tmp_path):
    command = [sys.executable, ROOT / "scripts/train.py", "--config", ROOT / "configs/wm_8b.py"]
    command.append("--config.preflight=False")  # Otherwise the lack of a GPU is named first.
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert "hf download ulab-ai/swm-bench" in result.stderr
    assert "--config.data.train=FILE" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_training_script_on_a_terminal(backbone, data, tmp_path):
    command = [sys.executable, ROOT / "scripts/train.py", "--config", "wm_small", *flags(backbone)]
    command += ["--config.data.train", data / "train.jsonl"]
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
        assert process.stdout.read() == b"runs/wm_small/model\n", shown
    os.close(screen)
    assert b"tokens/s" in shown
    assert (tmp_path / "runs/wm_small/model/model.safetensors").exists()


def test_forecast_then_evaluate(swm, world_model, attributor, data, tmp_path):
    prior, posterior = tmp_path / "prior.jsonl.gz", tmp_path / "posterior.jsonl"
    forecast = ["forecast", data / "test.jsonl", "--world-model", world_model]
    swm(*forecast, "--attributor", attributor, "--out", prior)
    swm(*forecast, "--posterior", "--news-cutoff", "last-price", "--out", posterior)
    assert {row["news_cutoff"] for row in read_lines(posterior)} == {"last-price"}

    first, second = json.loads(swm("evaluate", prior, posterior, "--json"))
    assert (first["file"], first["method"]) == (str(prior), "swm-prior")
    keys = ["n", "events", "mase", "mae", "da", "corr", "intervals"]
    assert list(first["all"]) == keys
    assert list(first["attributed"]) == list(second["all"]) == [*keys, "text_blind"]
    assert (first["all"]["n"], first["attribution"]["n"]) == (20, 20)
    assert (second["method"], second["attribution"]) == ("swm-posterior", None)
    table = swm("evaluate", prior)
    for text in (f"{first['all']['mase']:.3f}", "persistence", "newest first"):
        assert text in table


def test_simulate(swm, world_model, attributor):
    command = ["simulate", "--world-model", world_model, "--question", "Will it open?"]
    command += ["--prices", "0.41, 0.44", "--date", "2026-01-01"]
    command += ["--news", "[/bold] :smile: \x1b[2J", "--news", "Second"]
    first, second = json.loads(swm(*command, "--json"))
    assert first["price"] == pytest.approx(0.44 + first["effect"])
    assert (second["news"], second["weight"]) == ("Second", None)
    assert first["effect"] != second["effect"]

    assert "no clear move" in swm(*command, "--attributor", attributor)
    table = swm(*command)
    assert "[/bold] :smile: [2J" in table
    assert f"{first['effect']:+.3f}" in table


def test_text_outside_the_locale_is_printed_escaped(tmp_path):
    row = {"market_id": "m", "t": 1, "pred_delta": 0, "true_delta": 0.1, "method": "café"}
    command = [sys.executable, "-m", "swm_jax", "evaluate", write_lines(tmp_path / "p", row)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in output


def test_running_out_of_device_memory_gets_one_message(swm, monkeypatch):
    monkeypatch.setattr(loop, "timed_training", lambda *_: jnp.zeros(2**50).block_until_ready())
    assert "A device is out of memory" in swm("train", "--config", "wm_small", code=2)


def test_demo_on_a_folder_of_records(swm, backbone, data, tmp_path):
    own, test = tmp_path / "own", read_lines(data / "test.jsonl")
    own.mkdir()
    rows = read_lines(data / "train.jsonl")
    write_lines(own / "train.jsonl", *(row | {"attributions": None} for row in rows))
    write_lines(own / "train.labelled.jsonl", *rows)
    write_lines(own / "test_a.jsonl", *test[:5])
    write_lines(own / "test_b.jsonl", *test[5:])
    output = swm("demo", "--data", own, "--out", tmp_path, *flags(backbone))
    assert len(read_lines(tmp_path / "predictions.jsonl")) == 20
    assert "persistence" in output
    assert "What if" in output
    assert "INVENTED" not in output


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("evaluate absent.jsonl", "absent.jsonl: There is no such file"),
        ("evaluate .", "a folder"),
        ("evaluate r.jsonl", "r.jsonl, line 1, t: This field is missing"),
        ("forecast r.jsonl --world-model ./m --out o", "either --attributor MODEL or --posterior"),
        ("forecast r.jsonl --world-model ./m --posterior --out o", "no such folder"),
        ("forecast r.jsonl --world-model ./m --posterior --out r.jsonl/o", "Check the path"),
        ("simulate --world-model ./m --question Q --news N --prices 41,44", "divide by 100"),
        (
            "simulate --world-model ./m --question Q --news N --prices 0.4,,0.5",
            "--prices: A price is blank",
        ),
        ("train --config wm_small --config.seed", "value is missing"),
        ("train --config wm_small --seed=1", "--config.KEY=VALUE"),
    ],
)
def test_a_mistake_gets_one_message(swm, tmp_path, monkeypatch, command, words):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "r.jsonl", record())
    (message,) = swm(*command.split(), code=2).splitlines()
    assert message.startswith("Error: ")
    assert words in message
