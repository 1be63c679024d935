import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from swm_jax import read_transitions, write_transitions
from swm_jax.evaluation.controls import with_pool
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.inference.predictions import Prediction
from swm_jax.method.types import Attribution
from swm_jax.models import trained
from swm_jax.models.qwen.network import split_weights
from swm_jax.support.jsonl import read_jsonl
from tests.helpers import edit_json


def unlike(model, out):
    weights = load_file(shutil.copytree(model, out) / "model.safetensors")
    save_file({name: 1.1 * w for name, w in weights.items()}, out / "model.safetensors")
    edit_json(out / "swm.json", weights_sha256=...)
    return out


def test_ablations_equal_plain_forecasts_and_compute_no_prompt_twice(
    swm, world_model, attributor, data, tmp_path, monkeypatch
):
    records, out = data / "test.jsonl", tmp_path / "ablations.json"
    transitions = list(read_transitions(records))

    def changed(name, update):
        write_transitions(tmp_path / name, [t.model_copy(update=update(t)) for t in transitions])
        return tmp_path / name

    def mase(records, attributor, world_model=world_model):
        forecast_file(records, tmp_path / "rows.jsonl", world_model, attributor)
        return pytest.approx(evaluate(tmp_path / "rows.jsonl")["all"]["mase"], abs=1e-6)

    short = changed("short.jsonl", lambda t: {"history": t.history[-2:]})
    other = changed(
        "other.jsonl", lambda t: {"attributions": (Attribution(news_idx=0, score=0.9),)}
    )
    prior, posterior = mase(records, attributor), mase(records, None)
    small, weak = unlike(world_model, tmp_path / "small"), unlike(attributor, tmp_path / "weak")
    expected = {
        ("World model", "prior", "small"): mase(records, attributor, small),
        ("Attributor", "prior", "weak"): mase(records, weak),
        ("Attributor", "prior", "main"): prior,
        ("World model", "posterior", "large"): posterior,
        ("History window", "posterior", "2"): mase(short, None),
        ("History window", "posterior", "16"): posterior,
        ("Candidate pool", "random order", "all"): prior,
        ("Teacher", "posterior", "first"): mase(other, None),
        ("Controls", "prior", "removed"): 1,
    }

    computed = []

    def score(network, prompts, *rest, original=trained.score_prompts):
        fingerprint = sum(float(abs(w).sum()) for w in split_weights(network)[1].values())
        computed.append({(fingerprint, prompt.tobytes()) for prompt in prompts})
        return original(network, prompts, *rest)

    monkeypatch.setattr(trained, "score_prompts", score)
    command = ["ablate", records, "--out", out, f"--teacher=first={other}"]
    command += [f"--world-model=small={small}", f"--world-model=large={world_model}"]
    command += [f"--attributor=weak={weak}", f"--attributor=main={attributor}"]
    assert "Skipped" not in (printed := swm(*command))
    results = {
        (r["ablation"], r["series"], r["setting"]): r
        for r in json.loads(out.read_text())["results"]
    }
    assert {key: results[key]["all"]["mase"] for key in expected} == expected
    for key in [("World model", "prior", "small"), ("Attributor", "prior", "weak")]:
        assert results[key]["all"]["mase"] != prior
    assert results["Controls", "prior", "shuffled"]["all"]["mase"] != prior
    assert len({result["attributed"]["n"] for result in results.values()}) == 1
    for (_, series, _), result in results.items():
        assert ("text_blind" in result["all"]) == series.startswith("posterior")
        assert f"{result['attributed']['text_blind']['mase']:.3f}" in printed
    assert sum(map(len, computed)) == len(set().union(*computed)) > 0
    computed.clear()
    swm(*command)
    assert not any(computed)


def test_a_pool_equals_a_forecast_from_its_items_alone(world_model, attributor, data, tmp_path):
    def forecast(transitions):
        write_transitions(tmp_path / "in.jsonl", transitions)
        forecast_file(tmp_path / "in.jsonl", tmp_path / "out.jsonl", world_model, attributor)
        return [row for _, row in read_jsonl(tmp_path / "out.jsonl", Prediction)]

    transitions = [t for t in read_transitions(data / "test.jsonl") if any(t.scores)]
    rows = forecast(transitions)
    for order, key in [("prior", "weight"), ("posterior", "score")]:
        best = [max(row.news, key=lambda item: getattr(item, key)).news_idx for row in rows]
        alone = forecast(
            t.model_copy(update={"news": t.news[i : i + 1], "attributions": None})
            for t, i in zip(transitions, best, strict=True)
        )
        pooled = [with_pool(row, 1, order).pred_delta for row in rows]
        assert pooled == pytest.approx([row.pred_delta for row in alone], abs=1e-6)
        nulls = [with_pool(row, 1, order).null_weight for row in rows]
        assert nulls == pytest.approx([row.null_weight for row in alone], abs=1e-6)
