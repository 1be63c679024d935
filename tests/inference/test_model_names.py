"""Rows name their models, so that a sweep's runs can be told apart."""

import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from swm_jax import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.inference.model_names import model_name
from swm_jax.method.protocols import About
from swm_jax.support import chunks
from tests.analyst.test_own_models import Rules
from tests.helpers import edit_json, every_day, read_lines, write_lines
from tests.reporting.test_report import rows


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (["runs/lr-1e-5/model"], "lr-1e-5"),
        (["{home}/runs/lr-1e-5/model/"], "lr-1e-5"),
        (["runs/demo/world_model/model", "runs/demo/attributor/model"], "demo"),
        (["runs/lr-1e-5/model", "./exported"], "lr-1e-5 + exported"),
        (["model", "."], "model"),
        (["Qwen/Qwen3-0.6B", "zero-shot"], "Qwen/Qwen3-0.6B + zero-shot"),
        (["zero-shot:{home}/weights/smol"], "zero-shot:smol"),
        (
            ["llm:/srv/private/qwen.gguf", "llm:qwen/qwen3:32b"],
            "llm:qwen.gguf + llm:qwen/qwen3:32b",
        ),
    ],
)
def test_a_name_has_no_more_of_a_path_than_it_needs(given, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for folder in ("runs/lr-1e-5", "runs/demo/world_model", "runs/demo/attributor", "."):
        Path(folder, "model").mkdir(parents=True)
    assert model_name(About(each.format(home=tmp_path)) for each in given) == name


def first_column(swm, tmp_path, *arguments):
    swm("report", *arguments, "--out", tmp_path / "r.html")
    page = BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser")
    return [cell.text.rstrip("*~†‡#?") for cell in page.table.tbody("th")], page.text


def test_a_sweep(swm, world_model, data, tmp_path):
    files = []
    for step, run in enumerate(["a/lr-1e-5", "a/lr-2e-5", "b/lr-2e-5"]):
        model = shutil.copytree(world_model, tmp_path / run / "model")
        edit_json(model / "swm.json", step=step)
        files.append(tmp_path / run / "rows.jsonl")
        forecast_file(data / "test.jsonl", files[-1], model, None)
        assert tmp_path.name not in files[-1].read_text()
    names, _ = first_column(swm, tmp_path, *files[:2], "--against", "swm-posterior@lr-2e-5")
    assert names == ["SWM (posterior), lr-1e-5", "SWM (posterior), lr-2e-5"]
    names, _ = first_column(swm, tmp_path, *files)
    ids = [read_lines(file)[0]["model_id"] for file in files]
    assert names[1:] == [f"SWM (posterior), lr-2e-5-{each}" for each in ids[1:]]
    assert "swm-posterior@lr-1e-5" in swm("evaluate", files[0])
    assert list(evaluate(files[:2]).to_frame()["model"].unique()) == ["lr-1e-5", "lr-2e-5"]


def test_files_are_joined_by_model_only_where_they_overlap(swm, tmp_path):
    def file(model, half):
        some = rows("swm-prior", 0.5, model=model)[half::2]
        return write_lines(tmp_path / f"{model}{half}.jsonl", *some)

    names, text = first_column(swm, tmp_path, file("x", 0), file("y", 1))
    assert names == ["SWM (prior)"]
    assert "SWM (prior) is x, y." in text
    sweep = (file(model, half) for half in (0, 1) for model in ("x", 7, None))
    names, text = first_column(swm, tmp_path, *sweep)
    assert names == ["SWM (prior), x", "SWM (prior), 7", "SWM (prior)"]
    assert "covers 12 transitions" in text


def test_a_file_that_was_begun_without_names_is_continued(tmp_path, monkeypatch):
    class Stops(Rules):
        calls = 0

        def effects(self, queries):
            Stops.calls += 1
            if Stops.calls == 2:
                raise KeyboardInterrupt
            return super().effects(queries)

    monkeypatch.setattr(chunks, "CHUNK", 4)
    records, out = write_lines(tmp_path / "r", *every_day(1, 8)), tmp_path / "p"
    with pytest.raises(KeyboardInterrupt):
        forecast_file(records, out, Stops())
    (partial,) = tmp_path.glob(".p.*")
    old = [
        {k: v for k, v in row.items() if k not in ("model", "model_id")}
        for row in read_lines(partial)
    ]
    write_lines(partial, *old)
    forecast_file(records, out, Stops())
    assert [row.get("model") for row in read_lines(out)] == [None] * 4 + ["rules"] * 4
    assert evaluate(out)["model"] == "rules"
