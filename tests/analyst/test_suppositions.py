"""Supposed outcomes and their profits, against arithmetic by hand."""

import json

import pandas as pd
import pytest

from swm_jax import SocialWorldModel, State, SwmError
from tests.chat_server import weigher
from tests.corpora import Fan, town

HELD = "market,side,shares,cost\nAda,yes,100,0.4\nBen elected,no,200,\nx3,yes,50,\nover,yes,9,\n"


@pytest.fixture
def ask(corpus, offline):
    town(corpus)
    return lambda *args, **options: SocialWorldModel(Fan(), Fan()).simulate_corpus(
        corpus, *args, **options
    )


def prices(result):
    return {x.state.market_id: x.path[-1].expected_price for x in result.impacts}


@pytest.mark.parametrize(
    ("suppose", "expected"),
    [
        ({"Ben": "yes"}, {"Ada": 0, "Ben": 1, "Cy": 0}),
        ({"Ada": False}, {"Ada": 0, "Ben": 0.6, "Cy": 0.2}),  # A tenth was left for the unlisted.
        ("Ada=80%", {"Ada": 0.8, "Ben": 0.12, "Cy": 0.04}),
        (["Ada=no", "Ben=0.5"], {"Ada": 0, "Ben": 0.5, "Cy": 0.25}),
        ({"may": "yes"}, {"may": 1, "june": 1}),
        ({"may": "no"}, {"may": 0, "june": 0.1 / 0.7}),
        ({"june": "yes"}, {"may": 0.3 / 0.4, "june": 1}),
        ({"june": 0, "x0": 0.7}, {"may": 0, "june": 0, "x0": 0.7}),
    ],
)
def test_rivals_and_ladders_follow_by_hand(ask, suppose, expected):
    assert prices(ask(suppose=suppose, days=3)) == pytest.approx(expected)


def test_a_pinned_price_has_no_range_and_a_settled_event_never_gets_one(ask):
    for x in ask(suppose={"Ben": "yes"}, days=7).impacts:
        for day in x.path:
            assert (day.outlook.lower, day.outlook.upper) == pytest.approx([day.price] * 2)
    (ada,) = ask(suppose={"Ada": 0.8}, markets="Ada")
    assert ada.outlook.quantiles == pytest.approx([0.8] * 7)


def test_no_headline_moves_a_pinned_market(ask):
    story = {"a": {"suppose": {"Ada": "no"}, 1: "Ada leads", 2: "Ben leads"}}
    found = prices(ask(scenarios=story, event="mayor"))
    assert found["Ada"] == pytest.approx(0)
    assert found["Ben"] > 0.6 > 0.2 > found["Cy"]


@pytest.mark.parametrize(
    ("suppose", "words"),
    [
        (
            ["Ada=yes", "Ben=0.1"],
            "cannot all hold: 'Will Ada be elected mayor.' at 1 and 'Will Ben",
        ),
        (["may=0.5", "june=no"], "cannot all hold: .*May 31.*June 30"),
        (["Ada=yes", "Ada elected=no"], "cannot all hold"),
        ("over=yes", "is not open on"),
        ("Ada=80", "MARKET=0.8"),
        ("Ada", "MARKET=yes"),
    ],
)
def test_refusals(ask, suppose, words):
    with pytest.raises(SwmError, match=words):
        ask(suppose=suppose)


def test_a_pin_beside_a_headline_is_named(ask):
    notes = ask("Owl seen", suppose="Ben=yes").notes
    assert notes[0] == "'Owl seen' supposes that 'Will Ben be elected mayor?' is at 1."


def test_a_typed_market_takes_none():
    with pytest.raises(SwmError, match="Give a corpus"):
        SocialWorldModel(Fan()).roll_out(State.daily("Q?", [0.5]), {"a": {"suppose": "Q=yes"}})


def test_profits_by_hand_and_every_held_market_is_read(ask, tmp_path):
    (file := tmp_path / "held.csv").write_text(HELD)
    result = ask(["Ben leads", "Snow falls"], positions=pd.read_csv(file))
    # Ben goes from 0.3 to 0.45, which takes 1.5 / 7 of Ada's 0.5. The snow adds 0.15.
    assert result.profits == pytest.approx({"Ben leads": -50 * 1.5 / 7 - 30, "Snow falls": 7.5})
    assert all(x.read for x in result.impacts if x.state.market_id in ("Ada", "Ben", "x3"))
    assert result.to_frame()["profit"].sum() == pytest.approx(sum(result.profits.values()))
    assert result.notes[-1].endswith("leave them out: over.")


def test_the_command_needs_no_model(swm, corpus, tmp_path, monkeypatch):
    for name in ("inference.predictor.load_models", "models.zero_shot.screen.load_embeddings"):
        monkeypatch.setattr(f"swm_jax.{name}", None)
    (held := tmp_path / "held.csv").write_text(HELD)
    command = "simulate", "--corpus", town(corpus), "--positions", held
    entries = json.loads(swm(*command, "--suppose", "Ben elected=yes", "--json"))
    profits = {x["market_id"]: x.get("profit") for x in entries}
    assert profits == pytest.approx({"Ada": -50, "Ben": -140, "Cy": None, "x3": 0})
    (file := tmp_path / "s.yaml").write_text(
        "suppose: x3=yes\nscenarios:\n  Ada:\n    suppose: {Ada: yes}\n  Cy:\n    suppose: [Cy=yes]"
    )
    shown = swm(*command, "--scenarios", file)
    total = next(line for line in shown.splitlines() if "Total" in line)
    assert total.split()[-2:] == ["+150.00", "+50.00"]
    assert "Total, without those" in total
    assert max(map(len, shown.splitlines())) <= 100
    ada = next(
        x
        for x in json.loads(swm(*command, "--scenarios", file, "--json"))
        if x["market_id"] == "Ada"
    )
    assert ada["profit"] == pytest.approx({"no news": 0, "Ada": 50, "Cy": -50})
    file.write_text("scenarios:\n  Ada:\n    suppose: Ada=perhaps\n")
    assert "line 2" in swm(*command, "--scenarios", file, code=2)


def test_no_prompt_or_log_has_the_positions(swm, corpus, server, tmp_path, offline, caplog):
    server.respond = weigher
    (held := tmp_path / "held.csv").write_text("market,side,shares,cost\nAda,no,7391,0.6173\n")
    models = "--models=llm:m", "--base-url", server.url
    shown = swm("simulate", "--corpus", town(corpus), *models, "--news=Good", "--positions", held)
    seen = " ".join(request.prompt for request in server.requests) + caplog.text
    assert ("7,391 no" in shown, "Ada" in seen, "7391" in seen or "6173" in seen) == (
        True,
        True,
        False,
    )


def test_three_scenarios_on_five_markets_fit_one_screen(
    swm, corpus, tmp_path, monkeypatch, offline
):
    monkeypatch.setattr(SocialWorldModel, "load", lambda *_: SocialWorldModel(Fan(), Fan()))
    story = {name: {1: f"{name} leads", 4: f"{name} fails"} for name in ("Ada", "Ben", "Snow")}
    (file := tmp_path / "s.json").write_text(json.dumps({"days": 7, "scenarios": story}))
    named = [f"--market={x}" for x in ("Ada", "Ben", "Cy", "may", "x0")]
    for markets in (named, named[:1], []):
        lines = swm(
            "simulate", "--corpus", town(corpus), "--scenarios", file, *markets
        ).splitlines()
        assert (len(lines) <= 45, max(map(len, lines)) <= 100) == (True, True)
    assert "No market is affected" in swm("simulate", "--corpus", corpus, "--news", "Owl seen")
