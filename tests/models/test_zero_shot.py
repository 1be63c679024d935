"""Tests `zero-shot` with scripted verdicts, a tiny random backbone, and then the real one."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from swm_jax import ModelSettings, NewsItem, Query, SocialWorldModel, State, SwmError
from swm_jax.environment import usable_cache
from swm_jax.models.zero_shot import classifier, screen
from swm_jax.models.zero_shot import model as zero_shot
from swm_jax.models.zero_shot.cases import InventedCase, read_cases, some_of, training_cases
from swm_jax.models.zero_shot.classifier import Classifier
from swm_jax.models.zero_shot.constants import BACKBONE, Constants
from swm_jax.models.zero_shot.reader import Reader
from swm_jax.models.zero_shot.verdicts import Sizes, Verdict, given_price, typed_weights
from swm_jax.support.cache import AnswerCache
from tests.corpora import word_counts
from tests.helpers import (
    DAY,
    ROOT,
    T0,
    assert_close,
    item,
    read_lines,
    record,
    transition,
    write_lines,
)
from tests.hub_server import HubServer
from tests.method.test_knowledge import calibration
from tests.models.test_reader import in_transformers

QUESTION = "Will the bridge open?"
STATE = State.daily(QUESTION, [0.4], day=date(2026, 1, 1))
BY_HAND = Constants(
    typed=Sizes(step=1, room=0, reach=1),
    real=Sizes(step=0.4, room=0, reach=0.1),
    screen=dict.fromkeys(screen.FEATURES, 0) | {"one": -6, "similarity": 5},
    second_look={"one": -1, "screened": 1, "log_chance_of_a_move": 2},
    last_day=date(2025, 1, 1),
    data_sha256=[],
)
CHANCES = {
    "Lost": (1, 0, 0, 0, 0),
    "Down": (0, 0.8, 0.2, 0, 0),
    "Owl": (0, 0, 0.99, 0, 0.01),
    "Up": (0, 0, 0, 1, 0),
    "Won": (0, 0, 0, 0, 1),
    "Either": (0.5, 0, 0, 0, 0.5),
}


class Scripted(zero_shot.ZeroShot):
    """It looks up its verdict by the first word of the headline."""

    about = zero_shot.About("zero-shot", "new", max_items=3, min_odds=1 / 30, two_sizes=True)

    def __init__(self):
        self.constants, self.asked = BY_HAND, set()

    def verdicts(self, queries):
        self.asked |= {x.title for query in queries for x in query.news}
        rows = ([CHANCES[x.title.split()[0]] for x in query.news] for query in queries)
        return [np.reshape(each, (-1, 5)).astype(float) for each in rows]


def test_typed_effects_ranges_and_weights_by_hand():
    lost, down, owl, up, won, either = SocialWorldModel.load(Scripted()).simulate(STATE, [*CHANCES])
    fall, rise = expit(logit(0.4) + np.array([-1, 1]))
    answers = (lost, down, up, won, either)
    assert [x.price for x in answers] == pytest.approx([0.005, fall, rise, 0.99, 0.4975])
    assert [x.weight for x in (*answers, owl)] == pytest.approx([1, 0.8, 1, 1, 1, 0.01])
    assert down.expected_price == pytest.approx(0.8 * fall + 0.2 * 0.4)
    assert owl.effect == pytest.approx(0.02 * 0.59)  # Not the whole way, as if it were sure.
    # A step of 1 in log-odds has a logistic doubt of 0.45, around a median a little beyond it.
    assert up.range == pytest.approx(expit(logit(rise) + np.log([1 / 9, 9]) * 0.45), abs=0.03)
    assert either.range[0] < 0.01 < 0.98 < either.range[1]
    assert "as true and new" in won.notes[0]


def test_real_news_has_smaller_sizes_and_weights(offline):
    forecast = SocialWorldModel.load(Scripted()).forecast(STATE, ["Won Will the bridge open"])
    rise, (read,) = expit(logit(0.4) + 0.4), forecast.news
    assert read.effect == pytest.approx(rise + 0.1 * (0.99 - rise) - 0.4)
    assert read.weight == pytest.approx(expit(-1 - 6 + 5 * 4 / 20**0.5 + 2 * np.log(1.01)))
    assert "already priced" in forecast.notes[0]


def test_a_headline_that_settles_the_question_overrides_the_others_of_its_day():
    paths = SocialWorldModel.load(Scripted()).roll_out(STATE, {"a": {1: ["Down", "Won", "Owl"]}})
    assert paths.paths["a"][0].expected_price > 0.98
    chances = np.array([[0.2, 0.3, 0.5, 0, 0], [0, 0, 0.6, 0.4, 0]])
    assert typed_weights(chances) == pytest.approx([0.2 + 0.5 * 3 / 7, 0.5 * 4 / 7, 0.3])


@pytest.mark.parametrize("chances", [(0.9, 0.07, 0.01, 0.01, 0.01), (0.6, 0.25, 0.1, 0.02, 0.03)])
def test_a_stray_chance_of_the_opposite_does_not_turn_the_sign(chances):
    typed, prices = Constants.shipped().typed, np.array([0.01, 0.02, 0.1])
    assert (typed.effect(np.array(chances), prices) < 0).all()
    assert (typed.effect(np.array(chances[::-1]), 0.995 - prices) > 0).all()


def test_a_long_shot_needs_more_evidence_to_be_settled():
    chances = np.array([0.1, 0, 0.1, 0, 0.8])
    low, usual, high = given_price(np.tile(chances, (3, 1)), np.array([0.001, 0.02, 0.999]))
    assert usual == pytest.approx(chances)
    assert low == pytest.approx([0.1, 0, 0.1, 0.8 - 1 / 6, 1 / 6])  # Odds of 4 become 4 / 20.
    assert high == pytest.approx([1 / 181, 0.1 - 1 / 181, 0.1, 0, 0.8])
    assert BY_HAND.typed.moves(np.array(0.0005))[Verdict.RAISE] < 0.001


@pytest.mark.parametrize("price", [0, 0.001, 0.007, 0.3, 0.985, 0.999, 1])
def test_at_any_price_the_verdicts_stay_in_order_and_ranges_hold_their_prices(price):
    price, constants = np.array(float(price)), Constants.shipped()
    for sizes in (constants.typed, constants.real):
        prices = price + sizes.moves(price)
        assert prices[0] >= 0 and (np.diff(prices) >= 0).all() and prices[-1] <= 1
        assert prices[Verdict.NOTHING] == price and prices[0] < prices[-1]
    drawn = np.random.default_rng(0).dirichlet([0.2] * 5, 20)
    (model := Scripted()).verdicts = lambda qs: [drawn[[int(x.title) for x in q.news]] for q in qs]
    state = State.daily(QUESTION, [float(price)])
    for x in SocialWorldModel.load(model).simulate(state, list(map(str, range(20)))):
        assert 0 <= x.range[0] <= x.price <= x.range[1] <= 1
        assert 0 <= x.outlook.lower <= x.expected_price <= x.outlook.upper <= 1


def test_the_screens_features_by_hand():
    news = [item("bridge open", "2026-01-01T12:00Z"), item("bridge open now", "2025-12-31T00:00Z")]
    state = State.daily(QUESTION, [0.3, 0.4], day=date(2026, 1, 1))
    query = Query.of(state, [NewsItem(**x) for x in [*news, item("owl", "2026-01-01T00:00Z")]])
    best, second, usual = 2 / 8**0.5, 2 / 12**0.5, np.log((0.1 + 0.02) / 2)
    expected = [
        [1, np.log(0.55), 1, best, 0, np.log(2), usual],
        [1, np.log(2.05), 0, second, second - best, np.log(2), usual],
        [1, np.log(1.05), 1, 0, -best, 0, usual],
    ]
    np.testing.assert_allclose(screen.features(query, word_counts), expected, atol=1e-12)


def test_only_the_few_items_that_might_matter_are_read(offline):
    model = Scripted()
    likely = [f"Up Will the bridge open{' x' * i}" for i in range(3)]
    titles = ["Owl Will the bridge open x x x x x x", *likely, *(f"Owl {i}" for i in range(20))]
    forecast = SocialWorldModel.load(model).forecast(STATE, [NewsItem(**item(x)) for x in titles])
    assert model.asked == set(likely)
    assert likely[0] in [x.title for x in forecast.news if x.effect is not None]
    assert forecast.null_weight + sum(x.weight for x in forecast.news) == pytest.approx(1)
    assert "were not read" in forecast.notes[1]


def test_a_day_with_nothing_worth_reading_stays_still(offline):
    model = Scripted()
    news = [NewsItem(**item(x)) for x in ("Owl one", "Owl two")]
    assert SocialWorldModel.load(model).forecast(STATE, news).delta == 0
    assert not model.asked


def test_a_light_item_explains_only_a_move_that_is_rare_without_news(offline):
    def explained(price):
        prices = [{"t": T0 + DAY * i, "p": p} for i, p in enumerate((0.4, 0.4, price), -1)]
        own = {"question": QUESTION, "history": prices[:2], "target": prices[2]}
        day = transition(news=[item("Up Will the bridge open")], attributions=..., **own)
        explanation = SocialWorldModel.load(Scripted()).explain(day)
        assert explanation.news[0].prior == pytest.approx(0.075, abs=0.001)
        return explanation.explained

    assert [explained(price) for price in (0.406, 0.55, 0.25)] == [False, True, False]


def test_a_calibration_of_real_days_does_not_shrink_a_typed_headline():
    fitted = calibration(model="new")
    fitted = fitted.model_copy(update={"mean": fitted.mean.model_copy(update={"shrink": 0})})
    swm = SocialWorldModel.load(Scripted(), calibration=fitted)
    quiet, won = swm.roll_out(STATE, {"a": ["Won"]}, 3).paths.values()
    assert [day.expected_price for day in won] == pytest.approx(
        [0.99 - 0.01] * 3
    )  # With its drift.
    assert quiet[0].outlook == swm.forecast(STATE, []).outlook


def test_an_earlier_readers_calibration_keeps_its_dynamics():
    class Even:
        def quantiles(self, states, days, levels):
            return np.broadcast_to(levels, (len(states), len(days), len(levels)))

    old = calibration(model="old")
    with pytest.raises(SwmError, match="Run `swm calibrate`"):
        SocialWorldModel.load(Scripted(), calibration=old)
    old = old.model_copy(update={"dynamics": Even()})
    state = State.daily(QUESTION, [0.4, 0.45], day=date(2030, 1, 1))
    kept, alone = (
        SocialWorldModel.load(Scripted(), calibration=x).forecast(state, []) for x in (old, Even())
    )
    assert replace(kept, notes=()) == replace(alone, notes=())
    assert kept.outlook.upper == pytest.approx(0.95, abs=0.01)
    assert "only its ranges are used" in kept.notes[0]
    forward = calibration(model="old", cutoff="last-price").model_copy(update={"dynamics": Even()})
    swm = SocialWorldModel.load(Scripted(), calibration=forward)
    assert swm.forecast(state, ["Won"]).dropped == {"late": 1}
    pair = old.source.model_copy(update={"models": {"world_model": "a", "attributor": "b"}})
    with pytest.raises(SwmError, match="another world model"):
        SocialWorldModel.load(Scripted(), calibration=old.model_copy(update={"source": pair}))
    other = Scripted()
    other.about = zero_shot.About("mine")
    with pytest.raises(SwmError, match="another world model"):
        SocialWorldModel.load(other, calibration=old)


def test_the_heads_fit_is_that_of_torch():
    rng, kinds = np.random.default_rng(0), ["no", "down", "off", "up", "yes"]
    truth = rng.integers(0, 5, 900)
    cases = [InventedCase("Q?", 0.5, kinds[i], [0, 0.3, 0.5, 0.7, 1][i], "a") for i in truth]
    states = 3 * np.eye(5, 8)[truth] + rng.normal(5, 1, (900, 8))
    x = torch.tensor(np.column_stack([(states - states.mean(0)) / states.std(0), [10] * 900]))
    weight = torch.zeros((9, 5), dtype=float, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        total = torch.nn.functional.cross_entropy(x @ weight, torch.tensor(truth), reduction="sum")
        (total := total + classifier.PENALTY * weight.square().sum() / 2).backward()
        return total

    optimizer.step(loss)
    theirs = (classifier.SHARPEN * x @ weight).softmax(1).detach()
    ours = Classifier.fit(states, cases).chances(states)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert (ours.argmax(1) == truth).mean() > 0.9


def test_the_shipped_cases_agree_with_their_kinds_and_a_few_cover_every_verdict():
    cases = training_cases()
    wanted = {"yes": {4}, "no": {0}, "up": {3, 4}, "down": {0, 1}}
    wanted |= {kind: {2} for kind in ("decoy", "same", "off")}
    wrong = [case for case in cases if case.verdict not in wanted.get(case.kind, Verdict)]
    assert len(wrong) < len(cases) / 200
    few = some_of(cases, 200)
    assert 150 < len(few) < 250 and {case.verdict for case in few} == {*Verdict}


@pytest.mark.parametrize("line", ["up\t1.5\tA", "up 0.5 A", "up\t0.5\t", "up\tA\t0.5"])
def test_a_wrong_case_is_named_by_its_line(line, tmp_path):
    (file := tmp_path / "cases.tsv").write_text(f"Q\t0.4\tQ?\n\n{line}\n")
    with pytest.raises(SwmError, match="line 3: Give a kind"):
        read_cases(file)


def test_another_backbone_gets_a_head_once(offline, language_model, monkeypatch):
    def verdicts():
        model = zero_shot.ZeroShot.load(language_model, AnswerCache(None))
        return model.verdicts([Query.of(STATE, ["It opens", "Owl"])])[0]

    first = verdicts()
    assert first.sum(1) == pytest.approx([1, 1]) and (first[0] != first[1]).all()
    with monkeypatch.context() as patch:
        patch.delattr(Classifier, "fit")
        np.testing.assert_array_equal(verdicts(), first)
    (file,) = usable_cache(classifier.FOLDER).glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:100])
    np.testing.assert_array_equal(verdicts(), first)


def test_every_command_takes_it(swm, offline, language_model, past_days, tmp_path):
    models = "--models", f"zero-shot:{language_model}"
    what_if = ["simulate", "--question", QUESTION, "--prices", 0.4, "--news", "It opens", *models]
    (answer,) = json.loads(swm(*what_if, "--json"))
    assert answer["range"][0] < answer["price"] < answer["range"][1]
    assert "were fitted for HuggingFaceTB" in answer["notes"][1]
    table = swm(*what_if)
    assert "{:.2f} to {:.2f}".format(*answer["range"]) in table
    assert f"about {answer['expected_price']:.2f}" in table
    assert "Effect" not in table

    records, rows = (
        write_lines(tmp_path / "r", record(news=[item("It opens")], attributions=...)),
        tmp_path / "p",
    )
    swm("forecast", records, "--out", rows, *models)
    assert 0 < read_lines(rows)[0]["news"][0]["weight"] < answer["weight"]
    assert "It opens" in swm("explain", records, "--market", "m1", "--day", "2026-01-02", *models)
    for command in ("calibrate", "backtest", "ablate"):
        swm(command, past_days, "--out", tmp_path / command, *models)
        assert (tmp_path / command).exists()


def test_a_finished_model_is_no_backbone(offline, world_model):
    with pytest.raises(SwmError, match="Name a language model"):
        SocialWorldModel.load(f"zero-shot:{world_model}")


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_it_is_the_default_and_says_the_size_before_any_fetch(language_model, caplog, level):
    logging.getLogger("swm_jax").setLevel(level)
    with HubServer() as hub:
        files = {path.name: path.read_bytes() for path in language_model.iterdir()}
        hub.add(BACKBONE, files | {"model.safetensors": bytes(2 * 10**7)})
        assert SocialWorldModel.load().world_model.about.name == "zero-shot"
    assert f"downloads 0.02 GB from Hugging Face, once: {BACKBONE}" in caplog.text
    assert not [name for name in hub.downloads if name.endswith("safetensors")]


def test_it_needs_no_torch(language_model):
    program = (
        "import sys, swm_jax as s; from swm_jax.models.zero_shot import classifier; "
        "classifier.MOST_CASES = 20; swm = s.SocialWorldModel.load(sys.argv[1]); "
        "swm.simulate(s.State.daily('Q?', [0.4]), 'a'); "
        "print({'torch', 'transformers'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", program, f"zero-shot:{language_model}"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output(command, text=True, cwd=ROOT, env=environment) == "set()\n"


@pytest.mark.slow
def test_the_real_one_knows_what_settles_a_question_and_matches_transformers(tmp_path, monkeypatch):
    swm = SocialWorldModel.load(settings=ModelSettings(cache=tmp_path / "cache"))
    state = State.daily("Jerome Powell out as Fed Chair by May 14?", [0.027])
    headlines = [
        "Powell resigns",
        "Powell says he will serve out his full term",
        "Owl seen in park",
    ]
    resigns, stays, owl = swm.simulate(state, headlines)
    assert resigns.expected_price > 0.8
    assert stays.expect.endswith("fall")
    assert (owl.expect, owl.weight < 0.05) == ("no clear move", True)
    warsh = State.daily("Will Trump nominate Kevin Warsh as the next Fed chair?", [0.5])
    rivals = ["Trump picks Kevin Hassett to lead the Fed", "Hassett drops out of the Fed race"]
    assert [x.expect.split()[1] for x in swm.simulate(warsh, rivals)] == ["fall", "rise"]

    reader, pairs = swm.world_model.reader, [(state.question, NewsItem(title=x)) for x in headlines]
    in_int8, folder = reader.read(pairs), reader.folder
    ((_, alone),) = reader.backbone.states(reader.prompts(pairs[:1]))
    np.testing.assert_array_equal(alone, in_int8[0])
    del swm, reader  # Holding the models at once would need 12 GiB.
    monkeypatch.setenv("SWM_READER", "exact")
    exact = Reader(folder, None).read(pairs)
    theirs = in_transformers(folder.path, pairs, depth=21)
    assert_close(exact, theirs, 1e-4)
    head = Classifier.load(classifier.FILE)
    np.testing.assert_allclose(head.chances(in_int8), head.chances(theirs), atol=0.05)


@pytest.mark.slow
def test_a_first_fetch_is_measured_and_leaves_no_telemetry(tmp_path):
    program = (
        "from swm_jax.support.hub import download_size; "
        "from swm_jax.models.zero_shot.screen import *; "
        "print(download_size(MODEL, FILES)); embed = load_embeddings(); "
        "print(download_size(MODEL, FILES)); "
        "print(embed('The Fed cuts rates') @ embed('The central bank lowers interest')); "
        "print(embed('The Fed cuts rates') @ embed('An owl is seen'))"
    )
    folders = {"HF_HOME": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | folders)
    before, after, alike, unlike = map(float, printed.split())
    assert (round(before / 1e6), after) == (91, 0)
    assert alike > unlike + 0.3
    assert not (tmp_path / "cache").exists()
