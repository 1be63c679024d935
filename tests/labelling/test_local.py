"""Checks the local teacher against transformers' own chat template and vocabulary head."""

import json

import pytest
import torch
import transformers

from swm_jax import SwmError, read_transitions
from swm_jax.labelling.job import LabelJob
from swm_jax.labelling.local import LocalTeacher
from swm_jax.labelling.prompts import yes_no_prompts
from swm_jax.models.qwen.chat_format import ChatFormat
from tests.helpers import PAD, SMOL, edit_json, item, record, save_backbone, transition, write_lines

NEWS = [item(title) for title in ("Bridge passes its test", "Cracks halt all work", "Owl seen")]
CHAT = """\
{% for message in messages %}
{{ pad_token }}{{ message.role }}
{{ message.content }}{{ pad_token }}
{% endfor %}
{% if add_generation_prompt %}
assistant{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}"""


def expected(folder, words=("Yes", "No"), prompts=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answers = [tokenizer(word).input_ids[0] for word in words]
    probabilities = []
    for prompt in prompts or yes_no_prompts(transition(news=NEWS), range(len(NEWS))):
        if tokenizer.chat_template:
            tokens = tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                enable_thinking=False,
            ).input_ids
        else:
            tokens = tokenizer(prompt + "\nAnswer:").input_ids
        with torch.no_grad():
            logits = model(torch.tensor([tokens])).logits[0, -1]
        probabilities.append(logits[answers].softmax(0)[0].item())
    assert max(probabilities) - min(probabilities) > 1e-3
    return probabilities


def label(tmp_path, model, threshold=0, template=None):
    records = write_lines(tmp_path / "r.jsonl", record(news=NEWS, attributions=...))
    job = LabelJob(records, LocalTeacher(model, threshold, template))
    job.run()
    (labelled,) = read_transitions(job.out)
    return labelled, job.teacher.tokens["input"]


@pytest.mark.parametrize("tied", [True, False])
def test_a_chat_model(tmp_path, tied):
    save_backbone(tmp_path / "m", "qwen3", tie_word_embeddings=tied, shard="100KB")
    (tmp_path / "m/chat_template.jinja").write_text(CHAT)
    assert label(tmp_path, tmp_path / "m")[0].scores == pytest.approx(
        expected(tmp_path / "m"), abs=1e-4
    )


def test_a_base_model(tmp_path, backbone):
    probabilities = expected(backbone, (" Yes", " No"))
    assert label(tmp_path, backbone)[0].scores == pytest.approx(probabilities, abs=1e-4)


def test_a_prompt_of_ones_own_is_not_answered_from_the_defaults_cache(tmp_path, backbone):
    label(tmp_path, backbone)
    (tmp_path / "t.jinja").write_text("Did {{ news[0].title }} do it?\n")
    labelled, _ = label(tmp_path, backbone, template=tmp_path / "t.jinja")
    prompts = [f"Did {x['title']} do it?\nAnswer Yes or No." for x in NEWS]
    assert labelled.scores == pytest.approx(expected(backbone, (" Yes", " No"), prompts), abs=1e-4)
    assert labelled.labelled_by[0]["prompt_version"].startswith("own-yes-no")


@pytest.mark.slow
def test_real_weights(tmp_path, smol):
    assert label(tmp_path, SMOL)[0].scores == pytest.approx(expected(smol), abs=1e-4)


def test_the_state_is_computed_once_and_a_new_threshold_is_free(tmp_path, backbone):
    labelled, tokens = label(tmp_path, backbone)
    alone = ChatFormat(backbone).encode(yes_no_prompts(labelled, [0]))[0]
    assert len(alone) < tokens < 1.6 * len(alone)

    lowest, middle, _ = sorted(labelled.scores)
    again, tokens = label(tmp_path, backbone, threshold=middle)
    assert again.scores == [0 if score == lowest else score for score in labelled.scores]
    assert again.labelled_by[0]["settings"] == {"dtype": "float32", "threshold": middle}
    assert tokens == 0


def test_new_weights_in_the_same_folder_are_asked_afresh(tmp_path):
    save_backbone(tmp_path / "m", "qwen3")
    before = label(tmp_path, tmp_path / "m")[0].scores
    save_backbone(tmp_path / "m", "llama")
    assert label(tmp_path, tmp_path / "m")[0].scores != before


def test_a_message_holds_no_control_token(tmp_path):
    save_backbone(tmp_path, "qwen3")
    edit_json(tmp_path / "tokenizer_config.json", chat_template=CHAT)
    pad = transformers.AutoTokenizer.from_pretrained(tmp_path).pad_token_id
    assert ChatFormat(tmp_path).encode([f"a {PAD} b"])[0].tolist().count(pad) == 2


def test_answers_that_cannot_be_told_apart_are_refused(tmp_path):
    save_backbone(tmp_path, "qwen3")
    model = json.loads((tmp_path / "tokenizer.json").read_text())["model"]
    edit_json(tmp_path / "tokenizer.json", model=model | {"merges": []})
    with pytest.raises(SwmError, match="same token"):
        LocalTeacher(tmp_path)


def test_a_finished_model_is_no_teacher(world_model):
    with pytest.raises(SwmError, match="no vocabulary head"):
        LocalTeacher(world_model)


def test_the_command(swm, backbone, data, tmp_path):
    command = ["label", data / "valid.jsonl", "--overwrite", "--out", tmp_path / "o.jsonl"]
    assert "Coverage: 0.0% of 12" in swm(*command, "--local", backbone, "--threshold", 1)


def test_a_template_that_opens_its_thinking_is_closed(tmp_path):
    save_backbone(tmp_path, "qwen3")
    edit_json(
        tmp_path / "tokenizer_config.json", chat_template="{{ messages[0].content }} A:<think>\n\n"
    )
    (tokens,) = ChatFormat(tmp_path).encode(["Hello"])
    text = transformers.AutoTokenizer.from_pretrained(tmp_path).decode(tokens)
    assert text == "Hello A:<think>\n\n</think>\n\n"


@pytest.mark.parametrize(
    "template, text",
    [
        ("{{ strftime_now('%Y') }}{% generation %}!{%- endgeneration %}", "2025!"),
        ("{{ strftime_now('%Y') if strftime_now is defined else 'Any day' }}", "Any day"),
    ],
)
def test_a_template_that_wants_the_date_gets_the_same_on_every_day(template, text, tmp_path):
    save_backbone(tmp_path, "smollm3")
    edit_json(
        tmp_path / "tokenizer_config.json", chat_template=template + " {{ messages[0].content }}"
    )
    (tokens,) = ChatFormat(tmp_path).encode(["Hello"])
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).decode(tokens) == f"{text} Hello"
