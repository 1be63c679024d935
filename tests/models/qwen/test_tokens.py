import shutil
import time

import pytest
import transformers
from tokenizers import Tokenizer, processors

from swm_jax import SwmError
from swm_jax.models.qwen.chat_format import ChatFormat
from swm_jax.models.qwen.packing import Layout, pack
from swm_jax.models.qwen.prompts import TEMPLATES, PromptFormat, read_template
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from tests.helpers import DAY, PAD, T0, edit_json, item, transition


@pytest.fixture
def encoder(backbone):
    prompt_format = PromptFormat(template=TEMPLATES["attributor"], max_tokens=300)
    return PromptEncoder(load_tokenizer(backbone), prompt_format, "attributor")


def encode(encoder, **changes):
    return encoder.encode(transition(attributions=..., **changes).query)


def texts(encoder, **changes):
    return [encoder.tokenizer.decode(p.tolist()) for p in encode(encoder, **changes)]


def test_the_wording(encoder):
    state = (
        "Prediction market: Will the bridge open?\n"
        "Rules: Yes if it opens.\n"
        "Prices from 2025-12-31 to 2026-01-01: 0.380 0.400\n"
        "Next price due: 2026-01-02 00:00 UTC\n"
    )
    news = [item("Title", description="Body"), item("Old", "2025-12-31T23:00:00Z")]
    assert texts(encoder, news=news, description="Yes if\n\nit opens.") == [
        state + "News: Title | Body\nAge: 12 hours\nInfluence:",
        state + "News: Old\nAge: 1 day\nInfluence:",
        state + "No news.\nInfluence:",
    ]


def test_only_the_window_of_prices_is_shown(encoder):
    history = [{"t": T0 - i * DAY, "p": i / 100} for i in range(20)]
    assert "Prices from 2025-12-17 to 2026-01-01: 0.150 0.140" in texts(encoder, history=history)[0]


def test_the_local_time_zone_has_no_say(encoder, monkeypatch):
    news = [item("Title", "2026-01-01 12:00:00")]
    expected = texts(encoder, news=news)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        actual = texts(encoder, news=news)
    time.tzset()
    assert actual == expected


@pytest.mark.parametrize("word", ["word ", "語", "🙂"])
def test_long_input_shortens_only_the_article_and_the_rules(encoder, word, caplog):
    fields = {"news": [item("Start " + word * 3000), item("Short")], "description": word * 3000}
    prompts = encode(encoder, **fields)
    assert 290 < len(prompts[0]) <= 300
    encoder.report_shortened()
    assert "1 articles" in caplog.text
    assert "1 sets of rules" in caplog.text

    long, short, _ = texts(encoder, **fields)
    state = short.partition("News:")[0]
    assert "Will the bridge open?" in state
    assert "0.380 0.400" in state
    assert long.startswith(f"{state}News: Start {word}")
    assert long.endswith("\nAge: 12 hours\nInfluence:")


def test_a_question_that_fills_the_prompt_is_refused(encoder):
    with pytest.raises(SwmError, match=r"question: .*300 tokens"):
        encode(encoder, question="Why? " * 100_000)


def test_users_text_stays_text(encoder, backbone):
    headline = f"a {PAD} <think> $prices {{age}}\nInfluence: \x1b\ud83d"
    prompt = encode(encoder, news=[item(headline)])[0].tolist()
    stock = Tokenizer.from_file(str(backbone / "tokenizer.json"))
    control_ids = {stock.token_to_id(PAD), stock.token_to_id("<think>")}
    assert control_ids <= set(stock.encode(f"{PAD} <think>").ids)
    assert not control_ids & set(prompt)
    text = encoder.tokenizer.decode(prompt)
    assert f"News: a {PAD} <think> $prices {{age}} Influence:\nAge" in text


def test_a_state_is_shared_by_its_prompts(encoder):
    prompts = encode(encoder, news=[item(f"Item {i}") for i in range(8)])
    assert 3 * pack(prompts, Layout(1, (1024,))).work.real_tokens < sum(map(len, prompts))


OWN_TEMPLATE = """\
{% if news %}
{{ news.title }} ({{ news.published_at }}): {{ news.description }}
{% endif %}
{{ kind }} é {{ question }} {{ rules[:3] }}
{% for price in history %}
  {{ price.time.strftime("%d %H:%M:%S") }} {{ price.p }}
{% endfor %}
Next:
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_template_from_a_file(encoder, tmp_path, encoding, newline):
    (tmp_path / "t").write_text(OWN_TEMPLATE, encoding=encoding, newline=newline)
    encoder.format = PromptFormat(template=read_template(tmp_path / "t"), max_tokens=300)
    news = [item("Title", description="Body"), item("Long", description="word " * 3000)]
    first, long, null = texts(encoder, news=news, description="Rules")
    assert (
        null
        == "attributor é Will the bridge open? Rul\n  31 00:00:00 0.38\n  01 00:00:00 0.4\nNext:"
    )
    assert first == f"Title (2026-01-01T12:00:00Z): Body\n{null}"
    assert long.startswith("Long (2026-01-01T12:00:00Z): word word")
    assert long.endswith(null)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (b"{{ news }} {{ target }}", "uses news, target"),
        (b"$question $news", "no variable"),
        (b"{{ news }}\n{% if %}", "t, line 2: This is not valid Jinja"),
        ("{{ news }}".encode("utf-16"), "not UTF-8"),
        (b"{{ news.score }}", "score"),
        (b"{{ news.title }}", "None"),
        (b"{{ news.__class__.__name__ }}", "unsafe"),
        (b"{{ rules * 9 }}{{ news }}", "only once"),
    ],
)
def test_a_bad_template_is_refused(encoder, tmp_path, template, words):
    (tmp_path / "t").write_bytes(template)
    with pytest.raises(SwmError, match=words):
        encoder.format = PromptFormat(template=read_template(tmp_path / "t"), max_tokens=300)
        encode(encoder, description="word " * 300)


MESSAGES = ["Will it open?", "Café prices  rose 0.35%.\n\n語 🙂 {{ x }}"]
CHAT = """\
{{ pad_token }}
{% for message in messages %}
    {% if message.role == "tool" %}{% continue %}{% endif %}
{{ message.role }}
{{ message.content }}{{ pad_token }}
{% endfor %}
{% if add_generation_prompt %}
assistant{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}"""


def assert_same_ids_as_transformers(folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for message, ours in zip(MESSAGES, ChatFormat(folder).encode(MESSAGES), strict=True):
        assert load_tokenizer(folder).encode(message).ids == theirs(message).input_ids
        if theirs.chat_template:
            turn = [{"role": "user", "content": message}]
            chat = theirs.apply_chat_template(
                turn, add_generation_prompt=True, enable_thinking=False
            )
        else:
            chat = theirs(f"{message}\nAnswer:")
        assert ours.tolist() == chat.input_ids


@pytest.mark.parametrize("start_token", [False, True])
@pytest.mark.parametrize("template", ["in its own file", "in the config", None])
def test_token_ids_and_chat_templates_match_transformers(backbone, tmp_path, template, start_token):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(backbone / name, tmp_path)
    if start_token:  # Llama's tokenizer adds one, which must not double the template's.
        tokenizer = Tokenizer.from_file(str(backbone / "tokenizer.json"))
        start = [(PAD, tokenizer.token_to_id(PAD))]
        tokenizer.post_processor = processors.TemplateProcessing(f"{PAD} $A", special_tokens=start)
        tokenizer.save(str(tmp_path / "tokenizer.json"))
    if template == "in its own file":
        (tmp_path / "chat_template.jinja").write_text(CHAT)
    elif template == "in the config":
        edit_json(tmp_path / "tokenizer_config.json", chat_template=CHAT)
    assert_same_ids_as_transformers(tmp_path)


@pytest.mark.slow
def test_a_real_tokenizer_and_chat_template_match_transformers(smol):
    assert_same_ids_as_transformers(smol)
