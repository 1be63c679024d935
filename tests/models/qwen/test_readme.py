"""The model card. Its code is run on the hub's files in tests/workflows/test_publish.py."""

import jax.numpy as jnp
import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from swm_jax import SocialWorldModel
from swm_jax.models.qwen.card import Card, Lineage, OwnFile
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.export import export
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.prompts import TEMPLATES, PromptFormat
from swm_jax.models.qwen.readme import Section, example_query, readme
from swm_jax.models.qwen.sharding import make_mesh
from tests.helpers import MARKUP, assert_close, with_random_head

CARD = Card(
    kind="world_model",
    prompt=PromptFormat(template=TEMPLATES["world_model"], window=4),
    backbone="lab/base",
    teachers=("a teacher",),
    step=3,
    settings={"network.freeze_embeddings": False, "optimizer.learning_rate": 2e-5},
    scores={"valid_mase": 0.91234, "baseline_mase": 1.0, "valid_corr": 0.3, "baseline_corr": 0.0},
)
LINEAGE = Lineage(hub_id="lab/base", layers=28)
OWN = {"head": OwnFile(name="narrow.py", sha256="ab" * 32)}


def card_text(layers=28, lineage=LINEAGE, **changes):
    return readme([Section(CARD.model_copy(update=changes), lineage, layers)], "ada/wm")


def blocks(text, language):
    return [token.content for token in MarkdownIt().parse(text) if token.info == language]


def test_the_hubs_client_reads_the_metadata():
    data = ModelCard(card_text()).data
    assert (data.base_model, data.library_name) == ("lab/base", "transformers")
    assert (data.pipeline_tag, data.license) == ("text-classification", None)
    scores = {(x.metric_name, x.metric_value, x.dataset_split) for x in data.eval_results}
    assert scores == {("MASE", 0.9123, "validation"), ("Correlation", 0.3, "validation")}
    assert ModelCard(card_text(lineage=Lineage())).data.base_model is None  # It may be a folder.


def test_scores_stand_beside_their_baselines_and_their_limits():
    text = card_text()
    assert "| 0.912 | 1.000 | no change |" in text
    assert all(words in text for words in ("not test results", "model-labelled", "posterior"))
    assert yaml.safe_load(*blocks(text, "yaml")) == CARD.settings
    invented = card_text(teachers=("invented",))
    assert "nothing about real markets" in invented and "model-labelled" not in invented
    assert "model-index" not in card_text(scores={})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "Layers: all 28\n- Trained: every weight"),
        ({"layers": 3}, "only the first 3 of the backbone's 28"),
        ({"lineage": Lineage()}, "28, which may be only"),
        ({"lineage": Lineage(trained_before=True)}, "already trained"),
        ({"settings": {"network.freeze_embeddings": True}}, "embeddings were frozen"),
        ({"lora": Lora(8, 2.0)}, "adapters of rank 8 and scale 2 on the frozen backbone"),
        ({"lora": Lora(8, 2.0)}, "--runner pooling --dtype float32"),
        ({}, "vllm serve ada/wm --runner pooling --dtype bfloat16"),
        ({"head": "reader"}, "only the head. The backbone was frozen"),
        ({"head": "own", "code": OWN}, f"`narrow.py`, with SHA-256 `{'ab' * 32}`"),
    ],
)
def test_it_says_how_the_backbone_was_used(changes, words):
    assert words in card_text(**changes)


@pytest.mark.parametrize("head", ["own", "reader"])
def test_it_gives_no_code_for_a_head_that_only_we_compute(head):
    text = card_text(head=head, code=OWN)
    assert not blocks(text, "python") and "vllm serve" not in text
    assert ModelCard(text).data.library_name == "swm_jax"


def test_the_code_for_an_mlp_head_runs_in_the_folder(backbone, tmp_path, monkeypatch):
    source = ModelFolder(backbone)
    network = with_random_head(source.load(make_mesh(), jnp.float32, 2, head="mlp"))
    export(network, CARD, source, tmp_path / "out")
    (ours,) = SocialWorldModel.load(tmp_path / "out").world_model.effects([example_query(4)])
    monkeypatch.chdir(tmp_path / "out")
    text = (tmp_path / "out" / "README.md").read_text()
    exec(*blocks(text, "python"), names := {})
    assert_close(names["outputs"], ours, 1e-4)
    assert "only the first 2 of the backbone's 3" in text


def test_a_users_text_stays_text():
    hostile = f"x\n---\nlicense: mit\n``` ' \" | [a](b) {MARKUP}\n````\n# Owned\n"
    template = hostile + "{{ news.article }}"
    text = card_text(
        lineage=Lineage(hub_id=hostile),
        teachers=(hostile.replace("/", ""),),
        prompt=PromptFormat(template=template),
        settings={hostile: hostile},
        code={"loss": OwnFile(name=hostile, sha256="0" * 64)},
    )
    card = ModelCard(text)
    assert card.data.license is None
    page = MarkdownIt().render(card.text)
    assert not any(tag in page for tag in ("<img", "<script", "<a ", "Owned</h1>", "<hr"))
    assert blocks(card.text, "jinja") == [template + "\n"]
    assert yaml.safe_load(*blocks(card.text, "yaml")) == {hostile: hostile}
    code = blocks(card.text, "python")[0]
    exec(code[code.index("prompts = [") : code.index("@torch")], names := {})
    assert names["prompts"] == [hostile + "Cracks halt all work on the Ashholt bridge"]


def test_a_template_that_the_example_does_not_suit_still_gets_a_card():
    prompt = PromptFormat(template="{{ news.article }} {{ 1 / (rules | length) }}")
    assert "Fill in the template" in card_text(prompt=prompt)
