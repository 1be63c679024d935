import json

import pytest

from swm_jax.analyst.explanations import explain
from swm_jax.method.forecast import Forecast, WeighedItem
from swm_jax.method.protocols import About
from tests.helpers import DAY, T0, item, read_lines, record, transition, write_lines


def explained(*outcomes, target=0.5):
    news = tuple(WeighedItem(i, f"Item {i}", None, *x) for i, x in enumerate(outcomes))
    forecast = Forecast(T0 + DAY, 0.4, 0, 1 - sum(x.weight for x in news), news)
    return explain(transition(target={"t": T0 + DAY, "p": target}), forecast, About("mine"))


def test_news_that_fits_explains_the_move():
    result = explained((0.1, -0.2), (0.7, 0.05))
    ranked = [(x.title, x.fits, x.score) for x in result.news]
    assert ranked == [("Item 1", True, 0), ("Item 0", False, 0.9)]
    assert result.explained
    assert result.verdict.endswith("70%, led by: Item 1")


@pytest.mark.parametrize(
    ("outcomes", "target", "words"),
    [
        ([], 0.5, "there is no news"),
        ([(0.3, 0.1)], 0.5, "weight on no news is 70%"),
        ([(0.9, -0.1)], 0.5, "weigh only 0%"),
        ([(0.9, 0.02)], 0.5, "weigh only 0%"),
        ([(0.7, -0.1), (0.2, 0.1)], 0.5, "weigh only 20%"),
        ([(0.9, 0.1)], 0.4, "hardly moved"),
    ],
)
def test_it_says_when_nothing_does(outcomes, target, words):
    result = explained(*outcomes, target=target)
    assert not result.explained
    assert words in result.verdict


def test_the_command_on_records(swm, world_model, attributor, tmp_path):
    other = record(market_id="m2", question="Will the tunnel open?", target=...)
    file = write_lines(tmp_path / "r.jsonl", record(), other)
    models = ["--world-model", world_model, "--attributor", attributor]
    swm("forecast", file, *models, "--out", tmp_path / "rows")
    row = read_lines(tmp_path / "rows")[0]

    def run(market, day="2026-01-02", *flags, code=0):
        return swm("explain", file, *models, "--market", market, "--day", day, *flags, code=code)

    result = json.loads(run("open BRIDGE", "2026-01-02", "--json"))
    weights = sorted((x["weight"] for x in row["news"]), reverse=True)
    assert [x["weight"] for x in result["news"]] == pytest.approx(weights)
    assert result["move"] == pytest.approx(0.1)
    assert "Owl seen in the woods" in run("m1")
    assert "2 markets match" in run("open", code=2)
    assert "Near it: 2026-01-02" in run("m1", "2026-02-01", code=2)
    assert "no move" in run("m2", code=2)


def test_the_command_on_a_corpus(swm, world_model, attributor, corpus, tmp_path):
    prices = "".join(f"2026-01-{day:02},{0.4 + 0.1 * (day > 19):.1f}\n" for day in range(1, 23))
    (tmp_path / "prices.csv").write_text("date,price\n" + prices)
    news = [item("Bridge passes", "2026-01-19T09:00Z"), item("Bridge late", "2026-01-20T09:00Z")]
    files = tmp_path / "prices.csv", write_lines(tmp_path / "news.jsonl", *news)
    swm("import", *files, "--corpus", corpus, "--question", "Will the bridge open?")
    flags = ["--world-model", world_model, "--attributor", attributor, "--market", "bridge"]
    result = json.loads(swm("explain", "--corpus", corpus, *flags, "--day", "2026-01-20", "--json"))
    assert result["move"] == pytest.approx(0.1)
    assert [x["title"] for x in result["news"]] == ["Bridge passes"]
