"""One headline across a corpus."""

import json
from dataclasses import astuple

import pytest

from swm_jax import SocialWorldModel, SwmError, import_files, read_markets
from swm_jax.corpus.store import Market, open_corpus
from tests.chat_server import weigher
from tests.corpora import TODAY, Fan, daily, markets_in, town
from tests.helpers import DAY, MARKUP

pytestmark = pytest.mark.usefixtures("offline")


def ask(corpus, *args, model=None, **options):
    return SocialWorldModel.load(model or Fan()).simulate_corpus(corpus, *args, **options)


def by_market(result):
    return {entry["market_id"]: entry for entry in result.as_json()}


def test_a_rise_draws_on_the_rivals_and_the_remainder(corpus):
    result = ask(town(corpus), "Ben is set to be elected mayor")
    ben, ada, cy, *rest = result.as_json()
    assert [x["market_id"] for x in (ben, ada, cy)] == ["Ben", "Ada", "Cy"]
    assert (ben["price"], ben["expected_price"]) == pytest.approx((0.5, 0.45))
    assert (ada["price"], ada["expected_price"]) == pytest.approx((0.5 * 5 / 7, 0.5 * 5.5 / 7))
    assert (ada["own_price"], ada["own_effect"], ada["expect"]) == (0.5, 0, "moderate fall")
    assert ada["effect"] == pytest.approx(ada["price"] - 0.5)
    assert ada["lower"] < ada["expected_price"] < ada["upper"]
    assert {x["expect"] for x in rest} == {"no clear move"}
    assert "over" not in by_market(result)
    (total,) = result.totals
    assert astuple(total)[1:] == (
        "mayor",
        3,
        *map(pytest.approx, (0.9, 1.05, 1 - 0.55 / 7, 0.55 / 7)),
    )
    assert result.to_frame()["own_expected_price"][:2].tolist() == pytest.approx([0.45, 0.5])


def test_a_ladder_stays_in_order_on_each_day_of_a_scenario(corpus):
    scenario = {"Rush": {1: "May is the new target", 3: "May it is"}}
    paths = by_market(ask(town(corpus), scenarios=scenario, event="bridge", days=4))
    may, june = ([day["price"] for day in paths[x]["paths"]["Rush"]] for x in ("may", "june"))
    assert may == pytest.approx([0.5, 0.5, 0.7, 0.7]) == june
    assert [x["effect"] for x in paths["june"]["paths"]["Rush"]] == pytest.approx([0.1, 0, 0.2, 0])
    assert [day["price"] for day in paths["june"]["paths"]["no news"]] == [0.4] * 4


def test_a_named_market_keeps_its_own_answer_and_stands_alone(corpus):
    (ben,) = ask(town(corpus), "Ben wins", markets=["Ben"]).as_json()
    assert ben["price"] == ben["own_price"] == pytest.approx(0.5)
    both = ask(corpus, ["mayor quits", "Owl"], markets=["Cy", "Ada"]).as_json()
    assert [x["market_id"] for x in both] == ["Cy", "Cy", "Ada", "Ada"]
    assert both[0]["price"] + both[2]["price"] < both[0]["own_price"] + both[2]["own_price"]


@pytest.mark.parametrize("others", [30, 120])
def test_the_model_reads_25_markets_however_many_there_are(corpus, others):
    ask(town(corpus, others), "Ben is set to be elected mayor", model=(model := Fan()))
    assert len(model.read) == 25
    assert {"Ada", "Ben", "Cy"} <= set(model.read)


def test_nothing_later_than_the_day_changes_the_answer(corpus):
    with open_corpus(town(corpus)) as opened:
        opened.add_prices("Ben", {TODAY: 0.5})  # Later prices could show that this was no trade.
    before = ask(corpus, "Ben wins", day="2026-01-20", days=3).as_json()
    with open_corpus(corpus) as opened:
        opened.add_prices("Ben", daily([0.3, 0.3], TODAY + DAY))
        opened.add_market(Market("Cy", "mayor", "Will Cy be elected mayor?", closed_at=TODAY + DAY))
        opened.add_market(Market("Di", "mayor", "Ben wins?", exclusive=True))
        opened.add_prices("Di", {TODAY + DAY: 0.4})
    assert ask(corpus, "Ben wins", day="2026-01-20", days=3).as_json() == before
    assert ask(corpus, "Ben wins", day="2026-01-20", markets="Ben").impacts[0].state.last.p == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": "nope"}, "No event is called 'nope'"),
        ({"day": "2025-01-01"}, "run from 2026-01-01 to 2026-01-20"),
        ({"event": "mayor", "markets": ["may"]}, "Market may is in event bridge"),
        ({"days": 61}, "days"),
        ({"scenarios": {"a": "b"}}, "either news or scenarios"),
    ],
)
def test_refusals(corpus, options, message):
    with pytest.raises(SwmError, match=message):
        ask(town(corpus), "Ben wins", **options)


@pytest.mark.parametrize("kind", ["png", "svg", "pdf", "html"])
def test_the_command_with_an_llm_and_its_figure(swm, corpus, server, tmp_path, kind):
    server.respond, figure = weigher, tmp_path / f"figure.{kind}"
    command = ["simulate", "--corpus", town(corpus), "--models=llm:m", "--base-url", server.url]
    command += ["--news", f"Good $news$ {MARKUP}", "--days=7", "--figure", figure]
    table = swm(*command, "--event=mayor")
    assert "add up to 0.900 before" in table
    assert b"<script>" not in figure.read_bytes()
    entries = json.loads(swm(*command, "--json"))  # This replaces the first figure.
    assert [len(entry["path"]) for entry in entries] == [7] * len(entries)
    figure.write_text("mine")
    assert "would be lost" in swm(*command, code=2)


def test_the_command_with_trained_models_and_a_scenario(swm, corpus, world_model, tmp_path):
    (file := tmp_path / "s.yaml").write_text("scenarios:\n  Upset:\n    2: Ben leads\n")
    command = ["simulate", "--corpus", town(corpus), "--world-model", world_model]
    found = json.loads(swm(*command, "--scenarios", file, "--event=mayor", "--json"))
    assert sum(x["paths"]["Upset"][1]["price"] for x in found) < 1
    assert "What if: Upset" in swm(*command, "--scenarios", file)


def test_a_table_of_facts_adds_to_the_markets(corpus, tmp_path):
    (facts := tmp_path / "facts.csv").write_text(
        "market_id,event_id,exclusive,scheduled_end,end_seen_open\n"
        "1,,TRUE,2026-05-01T12:00:00Z,false\n2,race,false,2026-05-02,\n3,,,,\n9,,true,,\n"
    )
    (names := tmp_path / "names.csv").write_text(
        "market_id,event_id,question\n1,e,A?\n2,e,B?\n3,e,C?"
    )
    report = import_files([facts, names], corpus)
    assert "1 rows about markets that the corpus does not have" in " ".join(report[1].details)
    import_files(names, corpus)  # A table without the facts leaves them as they are.
    found = [(m.question, m.exclusive) for m in markets_in(corpus).values()]
    assert found == [("A?", True), ("B?", False), ("C?", None)]
    ends = read_markets(corpus)["scheduled_end"].dropna().astype(str).tolist()
    assert ends == ["2026-05-01 12:00:00+00:00", "2026-05-02 23:59:59+00:00"]
    facts.write_text("market_id,exclusive\n1,maybe\n")
    with pytest.raises(SwmError, match=r"line 2.*Write true or false"):
        import_files(facts, corpus)
