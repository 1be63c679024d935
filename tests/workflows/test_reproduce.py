import shutil
from dataclasses import replace

import jax
import pytest
from bs4 import BeautifulSoup

from swm_jax.baselines.registry import NETWORKS
from swm_jax.evaluation.marks import LEGEND
from swm_jax.workflows.presets import CPU, PRESETS
from tests.chat_server import says
from tests.helpers import tiny_settings

OWN = """
from swm_jax import Baseline

class Half(Baseline):
    def fit(self, data):
        return lambda query: 0.5
"""


@pytest.mark.slow
def test_from_records_to_the_report_and_again(swm, server, data, backbone, tmp_path, monkeypatch):
    jax.config.update("jax_disable_most_optimizations", True)  # No number is checked here.
    jax.devices()  # With JAX started, the study stays in this process.
    baselines = {name: {"steps": 2} for name in NETWORKS}
    baselines |= {"chattime": {"backbone": str(backbone), "steps": 1}, "fnf": {"backbone": "/none"}}
    tiny = replace(CPU, baselines=baselines, subset={"train": 4, "valid": 2, "test": 6})
    monkeypatch.setitem(
        PRESETS, "cpu", replace(tiny, attributors={"main": ("attributor_small", {})})
    )
    folder, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "out"
    (folder / "teachers" / "twin").mkdir(parents=True)
    shutil.copy(folder / "test.jsonl", folder / "teachers" / "twin")
    (method := tmp_path / "half.py").write_text(OWN)
    (faulty := tmp_path / "faulty.py").write_text(OWN.replace("0.5", "[][0]"))
    command = ["reproduce", folder, "--out", out, "--method", method, "--method", faulty]
    command += [f"--config.{key}={value}" for key, value in tiny_settings(backbone).items()]
    command += ["--skip=time-llm", "--skip=llmforecasting"]

    def tables():
        page = BeautifulSoup((out / "report.html").read_text(), "html.parser")
        names = [
            [th.text.rstrip("".join(LEGEND)) for th in t.tbody("th")] for t in page("table")[:2]
        ]
        return *names, page.text

    output = swm(*command)
    main, subset, text = tables()
    assert main == [
        "Persistence",
        "Ridge",
        *NETWORKS.values(),
        "half",
        "SWM (prior)",
        "SWM (prior, last price)",
        "SWM (posterior)",
    ]
    assert subset == [*main, "ChatTime"]
    assert "GPT-5.5" not in text  # The paper's table is quoted only beside SWM-Bench.
    for reason in (
        "no --model was named",
        "time-llm: --skip",
        "fnf: /none",
        "Attributor ablation",
        "faulty.py: IndexError",
    ):
        assert reason in output
        assert reason in text
    for ablation in (
        "World model.",
        "History window",
        "Candidate pool",
        "Controls",
        "twin: coverage",
    ):
        assert ablation in text

    def stamps():
        return {
            path: path.stat().st_mtime_ns
            for path in out.glob("*/**/*.*")
            if "json" in path.name and path.name[0] != "."
        }

    before, server.respond = stamps(), lambda request: says('{"price": 0.5}')
    swm(*command, "--model=big", "--base-url", server.url)
    assert stamps().items() > before.items()
    assert set(tables()[0]) - set(main) == {"big", "TimeCAP (big)"}
    swm(*command, "--model=lab/big", "--base-url", server.url, "--skip=swm", "--skip=timecap")
    assert set(tables()[0]) ^ set(main) == {"big (llm-big)", "big (llm-lab-big)", *main[-3:]}
    assert "other data or settings" in swm(*command, "--config.seed=1", code=2)
