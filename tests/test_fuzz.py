"""Damaged copies of good input. A parser gives a sound value or our own error, and nothing else.

A parser that refused everything would meet that, so each test first reads the undamaged input.
"""

import io
import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from swm_jax import Calibration, NewsPolicy, SwmError, read_transitions, write_transitions
from swm_jax.analyst.pasted import Prices
from swm_jax.analyst.scenarios import read_scenarios
from swm_jax.corpus.build import BuildSettings, build
from swm_jax.corpus.import_files import ImportOptions, import_files
from swm_jax.evaluation.audit import audit
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.predictions import Origin, prediction_row
from swm_jax.labelling.prompts import read_item, read_joint
from swm_jax.method.candidates import choose_candidates
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import Mixture
from swm_jax.models.calibration.cases import Signals
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.authors import read_head
from swm_jax.models.wording import read_price
from swm_jax.support.chat import Unreadable
from swm_jax.support.errors import located
from tests.corpora import markets_in, news_in, prices_in
from tests.helpers import record, transition

WORDS = (
    *("", "-1", "0", "1e400", "1e308", "nan", "9" * 25, "9" * 5000, "²", "٣", "%", "0,5", "\ufeff"),
    *(
        "0001-01-01",
        "9999-12-31T23:59:59-23:59",
        "1969-12-31",
        "31/02/25",
        "24:00",
        " PM",
        "+99:99",
    ),
    *("\0", "\r", "\n", '"', ",", ";", "\t", "\\ud83d", "[" * 999, "{", "&a ", "*a", ": ", "#"),
)
ODD = st.sampled_from([None, True, -1, 0, 0.5, 10**400, 1e308, float("nan"), "\ud83d", *WORDS])
VALUES = st.recursive(
    ODD,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("t"), inner),
    max_leaves=3,
)


@st.composite
def spliced(draw, *originals):
    data = draw(st.sampled_from([x.encode() if isinstance(x, str) else x for x in originals]))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(data) + 1)))
        new = draw(st.sampled_from([word.encode() for word in WORDS]) | st.binary(max_size=2))
        data = data[:start] + new + data[start + draw(st.sampled_from([0, 1, 2, 4, 10, 999])) :]
    return data


@st.composite
def edited(draw, original):
    """Replaces one value, at any depth."""
    keys = list(original) if isinstance(original, dict) else range(len(original))
    key = draw(st.sampled_from(keys))
    inner, copy = original[key], original.copy()
    deeper = inner and isinstance(inner, dict | list) and draw(st.integers(0, 3))
    copy[key] = draw(edited(inner) if deeper else VALUES)
    return copy


def damaged(*originals):
    as_text = st.one_of(*map(edited, originals)).map(lambda value: json.dumps(value).encode())
    return as_text | spliced(*map(json.dumps, originals))


def accepted(read, refusal=SwmError):
    """Returns what was read, or None for a refusal. Whatever is accepted must then be usable."""
    try:
        return read()
    except refusal:
        return None


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "input"

    def save(data):
        path.write_bytes(data)
        return path

    return save


def test_records(saved):
    original = record(categories=["a"], teacher="t", selection="jump", extra={"a": [1]})
    (read,) = read_transitions(saved(json.dumps(original).encode()))
    assert ([price.p for price in read.history], read.scores) == ([0.38, 0.4], [0.9, 0])

    @given(damaged(original))
    @example(json.dumps(record()).encode())
    def check(data):
        file = saved(data)
        if transitions := accepted(lambda: list(read_transitions(file))):
            audit([file])
            for each in transitions:
                assert all(0 <= price.p <= 1 for price in each.history)
                chosen = choose_candidates(each.query, NewsPolicy()).indices
                assert all(each.news[i].published < each.t for i in chosen)
            write_transitions(file, transitions)
            assert [t.query for t in read_transitions(file)] == [t.query for t in transitions]

    check()


ROW = prediction_row(transition(), Forecast(1e9, 0.4, 0.1), Origin("m", "target", "r", None))
NEWS = [
    {"weight": 0.5, "effect": 0.1, "posterior": 0.9, "score": 0.9, "published_at": "2026-01-01"}
]


def test_prediction_rows(saved):
    row = ROW.model_dump(mode="json")
    original = row | {"news": NEWS, "lower": 0.3, "upper": 0.6, "level": 0.9, "pred_delta": 0.04}
    scores = evaluate(saved(json.dumps(original).encode()), breakdowns=True)
    assert (scores["all"]["n"], scores["all"]["mase"]) == (1, pytest.approx(0.6))

    @given(damaged(original))
    @example(json.dumps(row | {"news": [NEWS[0] | {"published_at": "soon"}]}).encode())
    @example(json.dumps(row | {"lower": -1e308, "upper": 1e308, "level": 0.9}).encode())
    @example(json.dumps(row | {"true_delta": 1e-320}).encode())
    def check(data):
        json.dumps(accepted(lambda: evaluate(saved(data), breakdowns=True)), allow_nan=False)

    check()


DAILY = "date,price\n2025-01-01,0.5\n2025-01-02,0.6\n2025-01-03,0.4\n2025-01-04,0.3\n"
# Each table, with the prices, the headlines or the questions that it holds.
TABLES = {
    "date,price\n2025-01-01,0.5\n2025-01-02 10:00,0.6\n2025-01-03,0.4\n": [0.5, 0.6, 0.4],
    'Date (UTC);Yes;No\n13.01.2025;"41,5%";58%\n14.01.2025;40%;60%\n': [0.415, 0.4],
    "Date (UTC),Ada,Bob\n2025-01-01,0.5,0.25\n2025-01-02,0.5,0.25\n": [0.5, 0.5, 0.25, 0.25],
    "t\tmarket_id\tp\n1735689600\ta\t0.5\n1735776000000\ta\t0.25\n": [0.5, 0.25],
    'published_at,title\n"Jan 5, 2025 3:00 PM EST",A\n2025-01-06T10:00:00+01:00,B\n': ["A", "B"],
    "market_id,question,category\na,Will it?,x;y\n": ["Will it?"],
}
JSON_TABLES = [
    ({"date": "2025-01-01", "price": 0.5, "market_id": "a"}, [0.5]),
    ({"published_at": "2025-01-01T10:00Z", "title": "A", "source": {"name": "Paper"}}, ["A"]),
    ({"market_id": "a", "event_id": "e", "question": "Q?", "categories": ["x"]}, ["Q?"]),
]


def test_tables(saved, corpus, tmp_path):
    def imported(data):
        corpus.unlink(missing_ok=True)
        question = "Will {} win?" if b"Ada" in data else "Will it win?"
        return import_files([saved(data)], corpus, ImportOptions(question=question))

    def built():
        return build(corpus, tmp_path / "built", BuildSettings(days="every", window=1))

    for text, known in [*TABLES.items(), *((json.dumps(x), known) for x, known in JSON_TABLES)]:
        imported(text.encode())
        prices = [p for series in prices_in(corpus).values() for p in series.values()]
        headlines = [item.title for item in news_in(corpus)]
        questions = [market.question for market in markets_in(corpus).values()]
        assert sorted(prices or headlines or questions) == sorted(known)
    imported(DAILY.encode())
    built()
    assert [t.target.p for t in read_transitions(tmp_path / "built/train.jsonl")] == [0.6, 0.4]

    @given(spliced(DAILY, *TABLES) | damaged(*(table for table, _ in JSON_TABLES)))
    @example(b"published_at,title\n2025-01-06T10:00:0-101:00,News\n")
    def check(data):
        if (report := accepted(lambda: imported(data))) is not None:
            assert report
            assert all(0 <= p <= 1 for each in prices_in(corpus).values() for p in each.values())
            accepted(built)  # A sound corpus may still hold too few prices.

    check()


@pytest.mark.parametrize(
    ("read", "known", "fields", "replies"),
    [
        (read_item, [0.85], {"score": 85}, ["85", "It fits. Score: 85"]),
        (
            lambda text: read_joint(text, 2),
            [0.05, 0],
            {"scores": [5, 0]},
            ['```json\n{"scores": {"1": 5, "2": 0}}\n```'],
        ),
        (lambda text: [read_price(text)], [0.5], {"price": 0.5}, ["0.5", 'So {"price": 0.5}']),
    ],
    ids=["item", "joint", "price"],
)
def test_teachers_replies(read, known, fields, replies):
    for reply in (json.dumps(fields), *replies):
        assert read(reply) == known

    @given(spliced(*replies) | damaged(fields))
    def check(data):
        text = data.decode(errors="replace")
        if (scores := accepted(lambda: read(text), Unreadable)) is not None:
            assert [0 <= score <= 1 for score in scores] == [True] * len(known)

    check()


def head_file():
    torch.save({"0.weight": torch.ones(2, 3), "0.bias": torch.ones(2)}, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        return buffer.getvalue(), {name: archive.read(name) for name in archive.namelist()}


HEAD, PARTS = head_file()


def with_pickle(pickled):
    """Puts a pickle inside a sound archive, since a checksum would catch other damage."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in PARTS.items():
            archive.writestr(name, pickled if name.endswith(".pkl") else data)
    return buffer.getvalue()


def test_the_authors_head(saved):
    for original in (HEAD, with_pickle(PARTS["archive/data.pkl"])):
        weight, bias = read_head(saved(original)).values()
        assert (weight.tolist(), bias.tolist()) == ([[1, 1, 1]] * 2, [1, 1])

    @given(spliced(HEAD) | spliced(PARTS["archive/data.pkl"]).map(with_pickle))
    @example(HEAD)
    def check(data):
        for name, array in (accepted(lambda: read_head(saved(data))) or {}).items():
            assert (name[:6], array.dtype) == ("score.", np.float32)

    check()


SCENARIOS = {
    "days": 2,
    "markets": [{"question": "Q", "prices": [0.4], "date": "2026-01-01"}],
    "scenarios": {"a": {"1": ["First"]}, "b": ["Other"]},
}
SCENARIOS_IN_YAML = b"markets:\n- question: Q\n  prices: 0.4\nscenarios:\n  a: x\n"


def test_scenarios(saved):
    ((_, plan),) = read_scenarios(saved(json.dumps(SCENARIOS).encode()))
    assert (plan.length, dict(plan.timelines)) == (2, {"a": {1: ("First",)}, "b": {1: ("Other",)}})
    ((_, plan),) = read_scenarios(saved(SCENARIOS_IN_YAML))
    assert (plan.length, dict(plan.timelines)) == (1, {"a": {1: ("x",)}})

    @given(damaged(SCENARIOS) | spliced(SCENARIOS_IN_YAML))
    def check(data):
        markets = accepted(lambda: read_scenarios(saved(data))) or []
        assert all(1 <= plan.length <= 60 for _, plan in markets)

    check()


LAYER = {"drift": [0.1, 0, 0], "shrink": 1}
BAND = {"usual_volatility": 0.1, "spread": 1, "moved": [-1, 1], "still": [0]}


def test_calibrations(saved):
    original = {"format_version": 1, "kind": "calibration"}
    original |= {"mean": LAYER, "median": LAYER, "band": BAND}
    read = Calibration.load(saved(json.dumps(original).encode()))
    assert (list(read.mean.drift), list(read.band.moved)) == ([0.1, 0, 0], [-1, 1])

    @given(damaged(original))
    @example(json.dumps(original).encode())
    def check(data):
        if calibration := accepted(lambda: Calibration.load(saved(data))):
            mixture = calibration.apply(Signals.of(transition().history), Mixture.still(0.4))
            outlook = mixture.outlook("mean", 0.5)
            assert 0 <= outlook.lower <= outlook.upper <= 1

    check()


SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
)
SCALING = {
    "type": "llama3",
    "factor": 8,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 256,
}
LLAMA = {"model_type": "llama", "rope_scaling": SCALING, "layer_types": ["full_attention"]}


def test_a_backbones_config():
    def read(config):
        with located():
            return Architecture.model_validate(config)

    original = LLAMA | dict.fromkeys(SIZES, 4) | {"hidden_size": 32}
    assert read(original).head_dim == 8

    @given(edited(original))
    @example({"model_type": "llama", "rope_scaling": True})
    @example({"model_type": "llama", "layer_types": 1})
    def check(config):
        if architecture := accepted(lambda: read(config)):
            assert architecture.head_dim > 0

    check()


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=5), st.data())
def test_prices_however_they_are_typed(thousandths, data):
    prices = tuple(n / 1000 for n in thousandths)
    between = data.draw(st.sampled_from([",", ", ", " ", ";", "\t", "\r\n", "\xa0"]))
    text = between.join(map(data.draw(st.sampled_from(["{:.3f}", "{:.1%}"])).format, prices))
    if "," not in between and data.draw(st.booleans()):
        text = text.replace(".", ",")
    assert TypeAdapter(Prices).validate_python(text) == prices
