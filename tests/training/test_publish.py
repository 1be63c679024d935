"""`swm export --push`, with the real client against an imitation of the hub."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from swm_jax import SocialWorldModel, SwmError, calibrate
from swm_jax.inference.model_names import model_name
from swm_jax.method.protocols import About
from swm_jax.models.qwen import export as exporting
from swm_jax.models.qwen.card import OwnFile, without_path
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.own_head import named_head
from swm_jax.models.qwen.readme import example_query
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training.export_run import export_run
from swm_jax.training.loop import train
from tests.helpers import (
    PAD,
    assert_close,
    edit_json,
    read_lines,
    tiny_config,
    with_random_head,
    write_lines,
)
from tests.hub_server import READ_TOKEN, WRITE_TOKEN, HubServer
from tests.training.test_own_code import HEAD
from tests.web_server import Response

REPO = "ada/swm"
QUERY = example_query(4)


@pytest.fixture
def hub():
    with HubServer() as hub:
        hub.log_in()
        yield hub


@pytest.fixture
def run(world_model, tmp_path):
    return shutil.copytree(world_model.parent, tmp_path / "run")


@pytest.fixture(scope="module")
def calibration(tmp_path_factory, world_model, attributor, past_days):
    path = tmp_path_factory.mktemp("calibration") / "fitted.json"
    calibrate(past_days, path, world_model, attributor)
    return path


@pytest.fixture
def both(world_model, attributor, calibration):
    return attributor.parent, world_model.parent, "--calibration", calibration


def files(hub):
    return hub.repository(REPO).files


def python_blocks(hub):
    tokens = MarkdownIt().parse(files(hub)["README.md"].decode())
    return [token.content for token in tokens if token.info == "python"]


def uploads(hub):
    return [request for request in hub.requests if request.method == "PUT"]


def test_one_model_is_private_and_its_cards_code_gives_our_output(swm, hub, world_model, web):
    assert swm("export", world_model.parent, "--push", REPO) == f"{hub.url}/{REPO}\n"
    assert hub.repository(REPO).private
    assert [*hub.large_files.values()] == [(world_model / "model.safetensors").read_bytes()]
    local, fetched = SocialWorldModel.load(world_model), SocialWorldModel.load(REPO)
    assert fetched.identities == local.identities
    (ours,) = local.world_model.effects([QUERY])
    assert_close(fetched.world_model.effects([QUERY])[0], ours, 1e-6)

    stock, served = python_blocks(hub)
    exec(stock, names := {})
    assert_close(names["outputs"], ours, 1e-4)
    assert len(names["tokenizer"](PAD).input_ids) > 1
    # No vLLM runs here, so this shows only what the card's code sends, and how it reads the reply.
    web.routes["/classify"] = {"data": [{"index": 0, "probs": [-0.25], "num_classes": 1}]}
    exec(served.replace("http://localhost:8000", web.url), names)
    ids = [prompt.tolist() for prompt in local.world_model.encoder.encode(QUERY)]
    assert web.requests[0].body == {"input": ids, "use_activation": False}
    assert names["outputs"] == [-0.25]

    step = json.loads(files(hub)["swm.json"])["step"]
    logged = read_lines(world_model.parent / "metrics.jsonl")
    (mase,) = (row["valid_mase"] for row in logged if row["step"] == step and "valid_mase" in row)
    first = ModelCard(files(hub)["README.md"].decode()).data.eval_results[0]
    assert (first.metric_name, first.metric_value) == ("MASE", round(mase, 4))


def test_both_models_load_with_their_calibration(swm, hub, both, data, tmp_path):
    swm("export", *both, "--push", REPO, "--out", tmp_path / "pair")
    attributor, world_model = (workdir / "model" for workdir in both[:2])
    records, rows = data / "test.jsonl", tmp_path / "rows.jsonl"
    swm("forecast", records, "--models", REPO, "--posterior", "--out", tmp_path / "hindsight.jsonl")
    assert [name for name in hub.downloads if name.endswith(".safetensors")] == [
        f"{REPO}/world_model/model/model.safetensors"
    ]
    local = SocialWorldModel.load(world_model, attributor, calibration=both[3])
    for source in (REPO, tmp_path / "pair"):
        loaded = SocialWorldModel.load(source)
        assert (loaded.identities, loaded.calibration) == (local.identities, local.calibration)
    swm("forecast", records, "--models", REPO, "--level", 0.8, "--out", rows)
    assert all(row["lower"] < row["upper"] for row in read_lines(rows))

    of_world_model, _, of_attributor, _ = python_blocks(hub)
    exec(of_world_model, names := {})
    assert_close(names["outputs"], local.world_model.effects([QUERY])[0], 1e-4)
    exec(of_attributor, names := {})
    (weights,) = local.attributor.weights([QUERY])
    assert_close(np.subtract(names["weights"], 0.5), weights - 0.5, 1e-2)

    # A folder of both is pushed as it is, with its calibration, and a second time changes nothing.
    before = hub.repository(REPO).refs["main"]
    swm("export", tmp_path / "pair", "--push", REPO)
    assert hub.repository(REPO).refs["main"] == before
    hub.die()
    assert SocialWorldModel.load(REPO).calibration == local.calibration  # The cache serves it.


def test_transformers_reads_shards_in_a_subfolder(swm, hub, both, monkeypatch):
    monkeypatch.setattr(exporting, "MIN_FILE_BYTES", 0)
    swm("export", *both[:2], "--dtype", "float32", "--push", REPO)
    assert "world_model/model/model.safetensors.index.json" in files(hub)
    exec(python_blocks(hub)[0], names := {})
    assert_close(
        names["outputs"], SocialWorldModel.load(REPO).world_model.effects([QUERY])[0], 1e-4
    )


def test_a_users_head_goes_along_and_runs_only_if_trusted(
    swm, hub, backbone, world_model, tmp_path, monkeypatch
):
    (code := tmp_path / "head.py").write_text(HEAD)
    digest = hashlib.sha256(HEAD.encode()).hexdigest()
    own = {"head": "own", "code": {"head": OwnFile(name="narrow.py", sha256=digest)}}
    source, card = ModelFolder(backbone), ModelFolder(world_model).card.model_copy(update=own)
    network = with_random_head(source.load(make_mesh(), "float32", 2, head=named_head(code)))
    exporting.export(network, card, source, tmp_path / "out", code=[code])
    (ours,) = SocialWorldModel.load(tmp_path / "out").world_model.effects([QUERY])
    swm("export", tmp_path / "out", "--push", REPO)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a stranger's"))
    with pytest.raises(SwmError, match="was not run"):
        SocialWorldModel.load(REPO)
    monkeypatch.setenv(*re.search(r"`(\w+)=(\w{64})`", files(hub)["README.md"].decode()).groups())
    assert_close(SocialWorldModel.load(REPO).world_model.effects([QUERY])[0], ours, 1e-6)


def test_no_path_stray_file_or_token_is_published(swm, hub, run, backbone, tmp_path):
    model = run / "model"
    edit_json(model / "swm.json", teachers=[f"{tmp_path}/teacher.gguf", "Qwen/Qwen3-32B"])
    edit_json(model / "config.json", _name_or_path=str(backbone))
    edit_json(model / "tokenizer_config.json", vocab_file=f"{backbone}/vocab.json")
    (model / "notes.txt").write_text("Mine")
    swm("export", model, "--push", REPO)
    assert "notes.txt" not in files(hub)
    for name, content in files(hub).items():
        assert str(tmp_path.parent).encode() not in content, name
    card = json.loads(files(hub)["swm.json"])
    assert (card["backbone"], *card["teachers"]) == (
        backbone.name,
        "teacher.gguf",
        "Qwen/Qwen3-32B",
    )

    template = card["prompt"]["template"]
    copy = shutil.copytree(ModelFolder(REPO).checked_path, tmp_path / "copy")
    assert ModelFolder(copy).identity(template) == ModelFolder(model).identity(template)
    edit_json(copy / "swm.json", temperature=2.0)
    assert ModelFolder(copy).identity(template) != ModelFolder(model).identity(template)

    edit_json(model / "config.json", note=WRITE_TOKEN)
    assert "config.json: This holds your token" in swm("export", model, "--push", REPO, code=2)
    assert not any(WRITE_TOKEN.encode() in request.body for request in hub.requests)


def test_a_copy_holds_no_path_and_fits_the_calibration(
    swm, backbone, data, attributor, past_days, tmp_path
):
    base = shutil.copytree(backbone, tmp_path / "secret" / "base")
    edit_json(base / "config.json", _name_or_path=str(base))
    edit_json(base / "tokenizer_config.json", vocab_file=f"{base}/vocab.json")
    rows = (row | {"teacher": f"{base}.gguf"} for row in read_lines(data / "train.jsonl"))
    records, run = write_lines(base.parent / "train.jsonl", *rows), tmp_path / "run"
    model = train(tiny_config("wm_small", base, data, data__train=records), run)
    calibrate(past_days, fitted := tmp_path / "fitted.json", model, attributor)

    copies = tmp_path / "copies"
    swm("export", run, "--out", copies / "best")
    swm("export", run, "--out", copies / "small", "--dtype=bfloat16")
    export_run(run, copies / "from Python")
    swm("export", copies / "best", attributor, "--calibration", fitted, "--out", copies / "pair")
    for path in filter(Path.is_file, copies.rglob("*")):
        assert str(tmp_path.parent).encode() not in path.read_bytes(), path
    assert ModelFolder(copies / "best").card.teachers == ("base.gguf", "a teacher")
    local = SocialWorldModel.load(model, attributor, calibration=fitted)
    for copy in (copies / "best", copies / "from Python"):
        shared = SocialWorldModel.load(copy, attributor, calibration=fitted)
        assert shared.identities == local.identities
    assert SocialWorldModel.load(copies / "pair").calibration == local.calibration


def test_a_backbone_from_the_hub_is_the_base_model(swm, hub, backbone, data, tmp_path):
    hub.add("lab/base", backbone)
    train(tiny_config("wm_small", "lab/base", data), tmp_path)
    swm("export", tmp_path, "--push", REPO, "--public", "--license", "cc-by-4.0")
    assert not hub.repository(REPO).private
    assert files(hub)["swm.json"] == (tmp_path / "model" / "swm.json").read_bytes()
    swm("export", tmp_path, "--push", REPO)  # This keeps the licence.
    card = ModelCard(files(hub)["README.md"].decode())
    assert (card.data.base_model, card.data.license) == ("lab/base", "cc-by-4.0")
    assert "first 2 of the backbone's 3\n- Trained: the head and the layers" in card.text


@pytest.mark.parametrize(
    ("token", "repo", "words"),
    [
        ("", REPO, "no usable token"),
        ("hf_two words", REPO, "no usable token"),
        ("hf_revoked", REPO, "Cannot log in"),
        (READ_TOKEN, REPO, "ada cannot write here"),
        (READ_TOKEN, "ada/exists", "ada cannot write here"),
        (WRITE_TOKEN, "lab/exists", "ada cannot write here"),
        (WRITE_TOKEN, "lab/new", "ada cannot write here"),
        (WRITE_TOKEN, WRITE_TOKEN, "OWNER/NAME"),
        (WRITE_TOKEN, "ada/a b", "OWNER/NAME"),
    ],
)
def test_the_right_to_push_is_checked_before_the_export(swm, hub, run, token, repo, words):
    for name in ("ada/exists", "lab/exists"):
        hub.add(name, {})
    hub.log_in(token)
    message = swm("export", run, "--push", repo, "--out", run / "out", code=2)
    assert words in message and "hf_" not in message
    assert not (run / "out").exists() and len(hub.repositories) == 2


def test_a_token_that_the_hub_repeats_is_not_shown(swm, hub, run):
    hub.interfere = lambda request: Response({"error": f"Bad token {request.token}"}, 403)
    assert "Bad token [token]" in swm("export", run, "--push", REPO, code=2)


def test_an_interrupted_push_is_finished_and_stale_shards_go(swm, hub, run, monkeypatch):
    shutil.rmtree(run / "model")  # The run is now unfinished, so a checkpoint is exported.
    (run / ".to-publish" / "model" / "left by a kill").mkdir(parents=True)
    monkeypatch.setattr(exporting, "MIN_FILE_BYTES", 0)
    hub.interfere = lambda request: "/commit/" in request.path and Response(b"", sent_bytes=0)
    assert "Run the same command again" in swm("export", run, "--push", REPO, code=2)
    assert [*files(hub)] == [".gitattributes"]
    sent = len(uploads(hub))
    hub.interfere = lambda request: None
    swm("export", run, "--push", REPO)
    assert len(uploads(hub)) == sum("-of-" in name for name in files(hub)) == sent > 1
    assert not (run / ".to-publish").exists()

    hub.add(REPO, files(hub) | {"LICENSE": b"Mine"})
    monkeypatch.setattr(exporting, "MIN_FILE_BYTES", 2**30)
    swm("export", run, "--push", REPO, "--dtype", "bfloat16", "--out", run / "out")
    assert {*files(hub)} == {".gitattributes", "LICENSE", *(p.name for p in run.glob("out/*"))}
    assert files(hub)["model.safetensors"] == (run / "out" / "model.safetensors").read_bytes()


def test_what_others_put_there_is_replaced_only_on_request(swm, hub, run, attributor, both):
    def refused(*sources):
        before, sent = files(hub), len(uploads(hub))
        message = swm("export", *sources, "--push", REPO, code=2)
        assert "--replace" in message and (files(hub), len(uploads(hub))) == (before, sent)
        return message

    hub.add(REPO, {"config.json": b"{}", "model-00001-of-00002.safetensors": b"", "notes": b"Mine"})
    assert "config.json, model-00001" in refused(run)
    swm("export", run, "--push", REPO, "--replace")
    assert "model-00001-of-00002.safetensors" not in files(hub)
    refused(attributor.parent)
    edit_json(run / "model" / "swm.json", run="another")
    refused(run)
    refused(*both)
    swm("export", *both, "--push", REPO, "--replace")
    at_root = {name for name in files(hub) if "/" not in name}
    assert at_root == {"README.md", "calibration.json", "notes"}
    assert "remove calibration.json," in refused(*both[:2])
    hub.add(REPO, files(hub) | {"README.md": files(hub)["README.md"].replace(b"## C", b"## Our c")})
    assert "remove README.md," in refused(*both)


def test_a_repository_that_changes_during_the_push_is_left_alone(swm, hub, run):
    def interfere(request):
        if request.method == "PUT":
            hub.add(REPO, {"README.md": b"Theirs"})

    hub.interfere = interfere
    assert "did not finish" in swm("export", run, "--push", REPO, code=2)
    assert files(hub) == {"README.md": b"Theirs"}


def test_a_wrong_request_never_reaches_the_hub(swm, hub, run, both, tmp_path):
    edit_json(run / "model" / "swm.json", step=1)
    for arguments, words in [
        ((run, *both[:1], *both[2:]), "fitted for another world model"),
        ((run, *both[2:]), "goes with both models"),
        ((run, run), "one world model and one attributor"),
        ((*both, "--dtype", "bfloat16"), "would not fit"),
        ((*both, "--step", 4), "its own steps"),
        ((*both, "--out", run), "This would lose"),
        ((run, "--license", "mit\nx: y"), "hub's identifiers"),
        ((tmp_path,), "no run.json"),
    ]:
        assert words in swm("export", *arguments, "--push", REPO, code=2)
    assert "--out FOLDER, --push REPO" in swm("export", run, code=2)
    assert "Give --push" in swm("export", run, "--out", tmp_path / "out", "--public", code=2)
    assert not hub.requests


def test_damaged_weights_are_not_pushed(swm, hub, run):
    path = run / "model" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert "not as it was exported" in swm("export", run, "--push", REPO, code=2)
    assert not uploads(hub)


def test_a_private_repository_needs_the_token_to_load(hub, demo):
    hub.add(REPO, demo, private=True)
    hub.log_in("")
    with pytest.raises(SwmError, match=r"ada/swm: .*HF_TOKEN"):
        SocialWorldModel.load(REPO)


def test_a_run_without_checkpoints_gives_its_finished_model(swm, hub, run, tmp_path):
    shutil.rmtree(run / "checkpoints")
    assert "no checkpoints here" in swm("export", run, "--push", REPO, "--dtype=bfloat16", code=2)
    assert not hub.requests
    weights = (run / "model" / "model.safetensors").read_bytes()
    for source, flags in ((run, ()), (run / "model", ("--push", REPO))):
        swm("export", source, "--out", tmp_path / "copy", *flags)
        assert (tmp_path / "copy" / "model.safetensors").read_bytes() == weights
    assert files(hub)["model.safetensors"] == weights


def test_a_licence_is_kept_only_for_the_same_run(swm, hub, run, attributor):
    swm("export", run, "--push", REPO, "--license=mit")
    swm("export", run, "--push", REPO)
    assert b"license: mit" in files(hub)["README.md"]
    swm("export", attributor, "--push", REPO, "--replace")
    assert b"license: mit" not in files(hub)["README.md"]


def test_each_of_several_teachers_keeps_its_name():
    assert without_path("Qwen/A + /home/me/b + meta/C") == "Qwen/A + b + meta/C"


def test_rows_name_a_pair_on_the_hub_by_its_repository():
    pair = (About(f"hf://{REPO}/{kind}/model") for kind in ("world_model", "attributor"))
    assert model_name(pair) == REPO
