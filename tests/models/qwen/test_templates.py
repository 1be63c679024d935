"""What a user's template sees of a record, on every way that leads to a prompt."""

import json

import pandas as pd
import pytest

from swm_jax import SocialWorldModel, State, SwmError
from swm_jax.analyst.paths import follow
from swm_jax.analyst.scenarios import read_scenarios, typed
from swm_jax.corpus.lookup import read_state
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.method.types import Query
from swm_jax.models.qwen.prompts import PromptFormat, check_template, read_template
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from swm_jax.training.config_files import load_config
from swm_jax.training.objectives import make_course
from swm_jax.training.splits import read_splits
from tests.analyst.test_own_models import Rules
from tests.helpers import DAY, T0, item, record, scored, transition, write_lines

TEMPLATE = (
    "{{ category }}|{{ record.platform }}|{{ record.known.volume }}|{{ news.source }}"
    "|{{ news.url }}|{{ news.title }}"
)
FIELDS = {"categories": ["Roads", "Local\nnews"], "platform": "kalshi", "known": {"volume": 1200}}
NEWS = {"title": "Good", "source": "The\r\nGazette", "url": "https://gazette.invalid/1"}
SHOWN = "Roads, Local news|kalshi|1200|The Gazette|https://gazette.invalid/1|Good"


@pytest.fixture
def render(backbone):
    tokenizer = load_tokenizer(backbone)

    def render(query, template=TEMPLATE, max_tokens=2000):
        prompt_format = PromptFormat(template=template, max_tokens=max_tokens)
        prompts = PromptEncoder(tokenizer, prompt_format, "world_model").encode(query)
        return tokenizer.decode(prompts[0].tolist())

    return render


@pytest.fixture
def model(render):
    class Reads(Rules):
        def effects(self, queries):
            self.read = render(queries[-1])
            return super().effects(queries)

    return Reads()


def test_training_and_every_kind_of_forecast_show_the_same(model, backbone, tmp_path):
    one = {"news": [item(**NEWS)], "attributions": scored(0.9), **FIELDS}
    files = {
        f"data.{split}": str(write_lines(tmp_path / split, record(market_id=split, **one)))
        for split in ("train", "valid")
    }
    config = load_config("wm_small", files | {"prompt.template": TEMPLATE})
    tokenizer = load_tokenizer(backbone)
    course = make_course(config, read_splits(config.data), tokenizer)
    assert tokenizer.decode(course.valid[0].prompts[0].tolist()) == SHOWN

    swm, state = SocialWorldModel.load(model), State.daily("Q?", [0.4], day="2026-01-01", **FIELDS)
    dated = State.from_series("Q?", pd.Series({"2026-01-01": 0.4}), **FIELDS)
    for ask in (
        lambda: forecast_file(tmp_path / "valid", tmp_path / "rows", model),
        lambda: swm.forecast(dated, pd.DataFrame([item(**NEWS)])),
        lambda: swm.simulate(state, pd.DataFrame([NEWS])),
        lambda: swm.simulate(state, [NEWS | {"source": "Another"}, NEWS]),
    ):
        model.read = None
        ask()
        assert model.read == SHOWN


def test_a_corpus_and_a_scenario_file_give_their_markets_fields(model, corpus, tmp_path):
    with open_corpus(corpus, create=True) as opened:
        opened.add_market(Market("m1", "e1", "Q?", "", "kalshi", T0 + DAY, ("Roads",)))
        opened.add_prices("m1", {T0 - DAY: 0.3, T0: 0.4})
    swm = SocialWorldModel.load(model)
    swm.simulate(read_state(corpus, "m1"), "Good")
    assert model.read == "Roads|kalshi||||Good"
    market = {"question": "Q?", "prices": [0.4], "scenarios": {"a": {"2": "Good"}}, **FIELDS}
    (tmp_path / "s.json").write_text(json.dumps({"markets": [market]}))
    follow(swm, typed(*read_scenarios(tmp_path / "s.json")))
    assert model.read == "Roads, Local news|kalshi|1200|||Good"


def test_what_is_absent_is_empty(render):
    assert render(Query.of(State.daily("Q?", [0.4]), ["Good"])) == "|||||Good"
    for known in ({"volume": None}, {"volume": float("nan")}, "not ours"):
        assert render(transition(known=known, platform=7).query).startswith("|||||Bridge")
    assert render(transition(known={"volume": "a\nb"}).query).startswith("||a b|")


def test_nothing_that_tells_the_outcome_changes_a_prompt(render):
    def with_outcome(x):
        return transition(
            history=[{"t": T0, "p": 0.4, "filled": x}],
            target={"t": T0 + DAY, "p": x},
            news=[item("Good", score=x, attribution_score=x)],
            attributions=scored(x),
            future=[{"t": T0 + 2 * DAY, "p": x}],
            **dict.fromkeys(["z_score", "n_future", "closed_at", "outcome", "volume", "after"], x),
            **dict.fromkeys(["selection", "sample_type", "teacher", "news_cutoff"], str(x)),
        ).query

    everything = "{{ [kind, question, rules, history, due, known_end, news, category, record] }}"
    assert render(with_outcome(0.1), everything) == render(with_outcome(0.9), everything)
    assert "'market_id': 'm1', 'event_id': 'e1'" in render(with_outcome(0.1), everything)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ news }}{{ catgory }}", "uses catgory, news.*only .*news, category, record"),
        ("{% if false %}{{ news.sorce }}{% endif %}{{ news }}", "no news.sorce.*age, source, url"),
        ("{{ news['score'] | default(0) }}", "no news.score"),
        ("{{ news }}{{ record.z_score }}", "no record.z_score.*platform, categories, known"),
    ],
)
def test_a_wrong_name_is_refused_with_the_config(template, words):
    with pytest.raises(SwmError, match=words):
        load_config("wm_small", {"prompt.template": template})


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ news }}{{ record.known.volum }}", "no field volum, only volume"),
        ("{{ news }}{{ history[0].price }}", "no field price, only time, p"),
        ("{% set x = news %}{{ x.sorce }}", "no field sorce, only .*source"),
    ],
)
def test_other_wrong_names_are_refused_at_the_first_prompt(render, template, words):
    with pytest.raises(SwmError, match=words):
        render(transition(**FIELDS).query, template)


def test_a_template_may_use_the_new_names_for_its_own_variables(render):
    template = "{% for record in history %}{{ record.p }} {% endfor %}{{ news.get('title') }}"
    assert render(transition().query, template) == "0.38 0.4 Bridge passes its test"


def test_a_long_source_is_cut_with_the_article(render):
    query = transition(news=[item("Good", source="語" * 999), item("Other")]).query
    assert render(query, "{{ news.source }}{{ news.title }} End", 64).endswith(" End")


def test_a_stored_models_template_may_hide_a_wrong_field_behind_default(render):
    assert render(transition().query, "{{ news.author | default('nobody') }}") == "nobody"


def test_training_and_forecasts_show_the_known_end_and_not_the_latest(model, render, tmp_path):
    template = "{{ known_end.date() if known_end else 'unknown' }}|{{ news.title }}"
    ends = {"known_end": T0 + 9 * DAY, "scheduled_end": T0 + 5 * DAY, "news": [item("Good")]}
    ends["attributions"] = scored(0.9)
    assert render(transition(**ends).query.only([0]), template) == "2026-01-10|Good"
    assert render(transition(**ends | {"known_end": ...}).query, template) == "unknown|Good"
    seen = []
    model.effects = lambda queries: seen.extend(queries) or Rules().effects(queries)
    rows = write_lines(tmp_path / "r", record(**ends))
    forecast_file(rows, tmp_path / "rows", model)
    SocialWorldModel.load(model).simulate(transition(**ends).query.state, "Good")
    assert {render(query, template) for query in seen if query.news} == {"2026-01-10|Good"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ scheduled_end }}", "can use only .*known_end"),
        ("{% if false %}{{ news.sorce }}{% endif %}", "no news.sorce"),
        ("{% for x in history if false %}{{ x.price }}{% endfor %}", "no history.price"),
    ],
)
def test_a_fault_in_a_file_names_its_line_as_it_is_read(tmp_path, line, words):
    (tmp_path / "t.jinja").write_text(f"{{{{ news }}}}\n\n{line}\n")
    with pytest.raises(SwmError, match=f"t.jinja, line 3: .*{words}"):
        read_template(tmp_path / "t.jinja")


@pytest.mark.parametrize(
    ("line", "fields", "words"),
    [
        ("{{ known_end }}", {"scheduled_end": T0}, "no training record has that key"),
        ("{{ record.known.volume }}", {}, "no training record has the key known"),
        ("{{ record.known.volum }}", FIELDS, "no field volum, only volume"),
        ("{{ news.title }}", {}, "no news"),
        ("{{ history[0].price }}", {}, "no field price"),
        ("{{ due.dat() }}", {}, "dat"),
        ("{{ known_end.date() }}", {"known_end": T0}, "with no known_end"),
    ],
)
def test_a_fault_that_only_the_records_show_names_its_line_too(tmp_path, line, fields, words):
    (tmp_path / "t.jinja").write_text(f"{{{{ news }}}}\n{line}\n")
    prompt = PromptFormat(template=read_template(tmp_path / "t.jinja"))
    with pytest.raises(SwmError, match=f"t.jinja, line 2: .*{words}"):
        check_template(prompt, "attributor", [transition(**fields)])


def test_a_template_is_tried_only_on_the_users_own_values(tmp_path):
    text = "{{ news.url.split('/')[2] if news.url }} {{ known_end }} {{ record.known.volume }}"
    (tmp_path / "t.jinja").write_text(text)
    prompt = PromptFormat(template=read_template(tmp_path / "t.jinja"))
    good = {"known_end": T0, "known": {"volume": 1}}
    good["attributions"] = None
    with_url = [transition(**good, news=[item("A") | {"url": x}]) for x in ("https://a.b/c", "c")]
    check_template(prompt, "world_model", [transition(), with_url[0]])
    with pytest.raises(SwmError, match="no element 2"):
        check_template(prompt, "world_model", with_url)
