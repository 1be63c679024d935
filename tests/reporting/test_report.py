import base64
import csv
import re
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from swm_jax import SwmError
from swm_jax.reporting.report import write_report
from tests.helpers import DAY, T0, read_lines, record, scored, write_lines

NASTY = '=cmd|" <script>alert(1)</script> $x^$ \\input{a} *b* [c](d) 100%'


def rows(method, share, count=12, **fields):
    return [
        {"method": method, "market_id": f"m{i}", "t": T0 + i * DAY, "true_delta": move}
        | {"pred_delta": share * move, "attributed": i < 6, "records": "test.jsonl", **fields}
        for i in range(count)
        for move in [(-1) ** i * 0.02 * (i + 1)]
    ]


@pytest.fixture
def report(swm, tmp_path):
    def run(*methods, flags=(), code=0):
        files = [write_lines(tmp_path / f"{i}.jsonl", *method) for i, method in enumerate(methods)]
        output = swm("report", *files, "--out", tmp_path / "r.html", *flags, code=code)
        return output if code else BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser")

    return run


def figures(tmp_path):
    with (tmp_path / "r.tables.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_format_has_the_scores_and_the_marks(report, tmp_path):
    page = report(
        rows("old", 0.75, model_date="2025-12-31"),
        rows("young", 0.5, model_date="2026-01-03"),
        rows("hosted", 0, model_date="unknown", unreadable=True),
        rows("swm-posterior", 0.9),
    )
    names = [cell.text for cell in page.table.tbody.find_all("th")]
    assert names == ["old", "young†", "hosted‡§", "SWM (posterior)*"]
    assert "young, 3 of 12" in page.text
    first = figures(tmp_path)[0]
    assert [first[key] for key in ("method", "subset", "metric", "n")] == [
        "old",
        "All",
        "MASE",
        "12",
    ]
    assert [float(first[key]) for key in ("value", "lower", "upper")] == pytest.approx([0.25] * 3)
    assert page.table.tbody.td.text == "0.250[0.250, 0.250]"
    assert "| old | 0.250 [0.250, 0.250] |" in (tmp_path / "r.tables.md").read_text()
    assert r"young\dag{} & \shortstack{$0.500$" in (tmp_path / "r.tables.tex").read_text()


def test_the_verdict_names_what_it_leaves_out_and_whom_a_mark_is_on(report):
    def verdict(*methods):
        return report(*methods).select_one(".verdict").text

    hindsight, left_out = rows("swm-posterior", 0.9), "use hindsight: SWM (posterior)."
    assert verdict(rows("ridge", -0.1), hindsight) == (
        "Here no method did better than predicting no change. This leaves out the methods that "
        + left_out
    )
    text = verdict(rows("ridge", 0.1), rows("reader", 0.5, news_cutoff="target"), hindsight)
    assert text.startswith("Here reader has the lowest error, with a MASE of 0.500")
    assert "the next, ridge. reader is marked ~: A nowcast" in text and text.endswith(left_out)
    alone = verdict(hindsight[:3])
    assert "too few events to be sure of it. SWM (posterior) is marked *: Uses scores" in alone
    assert "leaves out" not in alone


def test_evaluate_prints_the_reports_own_figures(swm, report, tmp_path):
    def lines(text, start):
        found = (line.replace("|", " ").split() for line in text.splitlines())
        return [line for line in found if re.match(start, " ".join(line))]

    fields = {"before_price": 0.5, "lower": 0.4, "upper": 0.6, "level": 0.9, "no_news_delta": 0.01}
    day, week = (rows("a", share, horizon=days, **fields) for share, days in ((0.5, 1), (0.2, 7)))
    report(day + week)
    printed, written = swm("evaluate", tmp_path / "0.jsonl"), (tmp_path / "r.tables.md").read_text()
    horizons = lines(printed, r"\d days? ahead")
    assert [line[:5] for line in horizons] == [
        ["1", "day", "ahead", "12", "0.500"],
        ["7", "days", "ahead", "12", "0.800"],
    ]
    assert [["a", *line] for line in horizons] == lines(written, r"a \d days? ahead")
    (control,) = lines(printed, "Shown no news")
    assert [control] == lines(written, "Shown no news")
    # After the number of transitions come MASE and MAE with their intervals, and then Direction.
    assert lines(printed, "all, minus Persistence")[0][10] == "-"
    assert "Persistence calls no direction" in printed

    page = report(day + week, rows("b", 0.9, horizon=1) + rows("b", 0.6, horizon=7))
    table = page.find("figcaption", string="Scores by horizon").find_next("tbody")
    assert [[cell.text[:5] for cell in row(["th", "td"])[:5]] for row in table("tr")] == [
        ["a", "1 day", "12", "0.500", "0.417"],
        ["b", "1 day", "12", "0.100", ""],
        ["a", "7 day", "12", "0.800", "0.417"],
        ["b", "7 day", "12", "0.400", ""],
    ]


def test_methods_are_compared_on_the_same_transitions(report, tmp_path):
    whole, part = rows("a", 0.5), rows("b", 0.5, count=8)
    assert "8 transitions in common (a 12, b 8)" in report(whole, part, code=2)
    assert "Left out: 4 transitions" in report(whole, part, flags=["--common"]).text
    assert "NAME=FILE" in report(whole, part[:1], whole, code=2)
    report(whole, flags=["--subset", f"renamed={write_lines(tmp_path / 'b.jsonl', *part)}"])
    assert {
        (f["table"], f["method"], f["n"]) for f in figures(tmp_path) if f["subset"] == "All"
    } == {
        ("Scores on test.jsonl", "a", "12"),
        ("Scores on the subset of test.jsonl", "a", "8"),
        ("Scores on the subset of test.jsonl", "renamed", "8"),
        ("Difference from Persistence on test.jsonl", "a", "12"),
        ("Difference from Persistence on the subset of test.jsonl", "a", "8"),
        ("Difference from Persistence on the subset of test.jsonl", "renamed", "8"),
    }
    report(whole[2:], flags=["--subset", tmp_path / "b.jsonl"])
    assert "Left out of the subset: 2 transitions" in (tmp_path / "r.tables.tex").read_text()


def test_each_file_of_records_gets_its_own_table(report):
    second = [row | {"records": "kalshi.jsonl"} for row in rows("a", 0.1)[6:]]
    page = report(rows("a", 0.5, count=6), second)
    assert [table.tbody.td.text[:5] for table in page.find_all("table")[:2]] == ["0.900", "0.500"]


def test_users_text_stays_text_and_nothing_is_fetched(report, tmp_path):
    case = {"question": NASTY, "history": [{"t": T0 - DAY, "p": 0.5}], "null_weight": 0.4}
    case |= {"news": [{"title": NASTY, "weight": 0.6, "effect": 0.1}], "categories": [NASTY, "x"]}
    page = report(rows(NASTY, 0.5, **case), flags=["--title", NASTY])
    assert page.title.text == page.h3.text == page.table.tbody.th.text == NASTY
    assert [cell.text for cell in page.find_all("tbody")[-1].tr(["th", "td"])] == [
        NASTY,
        "0.600",
        "+0.100",
        "–",
    ]
    assert not page.select("script, link, [href]")
    for image in page.find_all("img"):
        svg = base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"))
        assert not ElementTree.fromstring(svg).findall(".//{*}script")

    assert {figure["method"] for figure in figures(tmp_path)} == {"'" + NASTY, ""}
    markdown = MarkdownIt().enable("table").render((tmp_path / "r.tables.md").read_text())
    assert BeautifulSoup(markdown, "html.parser").td.text == NASTY
    latex = (tmp_path / "r.tables.tex").read_text()
    assert r"\$x\textasciicircum{}\$ \textbackslash{}input\{a\}" in latex
    assert r"100\%" in latex


def test_each_case_study_shows_the_row_that_its_rule_chose(report):
    case = {"history": [{"t": T0 - DAY, "p": 0.5}], "news": [{"title": "N", "weight": 1}]}
    forecasts = [row | {"question": row["market_id"]} for row in rows("a", 0.5, count=5, **case)]
    forecasts[1]["pred_delta"] = 0.3
    page = report(forecasts[:2:-1], forecasts[:3])
    assert [(h.text, h.find_next("p").text.partition(".")[0]) for h in page("h3")] == [
        ("m4", "The largest gain over persistence"),
        ("m1", "The largest loss to persistence"),
        ("m2", "The median gain"),
    ]


def test_python_may_name_the_files_in_any_form(tmp_path):
    file, out = str(write_lines(tmp_path / "a.jsonl", *rows("a", 0.5))), str(tmp_path / "r.html")
    for predictions, name in [(file, "a"), ([file], "a"), ({file: "Mine"}, "Mine")]:
        assert write_report(out, predictions)[0] == tmp_path / "r.html"
        assert {figure["method"] for figure in figures(tmp_path)} == {name, ""}  # Rates have none.
    with pytest.raises(SwmError, match="predictions: Give at least one file"):
        write_report(out)


def test_one_file_under_two_names(swm, tmp_path):
    row = {"market_id": "m", "t": 86_400, "pred_delta": 0.1, "true_delta": 0.2}
    rows = write_lines(tmp_path / "x.jsonl", row | {"news_cutoff": "target"})
    swm("report", f"A={rows}", f"B={rows}", "--out", tmp_path / "r.html")
    assert (
        "~ A nowcast, which reads news up to the target's time: A; B."
        in (tmp_path / "r.tables.md").read_text()
    )


def captions(page):
    return [caption.text for caption in page.select("figcaption.table")]


def test_the_exchanges_of_one_file_are_scored_apart(swm, report, tmp_path):
    records = [
        record(market_id=f"m{i}", target={"t": T0 + DAY, "p": p}, platform=platform)
        for i, (platform, p) in enumerate([("kalshi", 0.5), ("Kalshi", 0.7), ("polymarket", 0.35)])
    ]
    out = tmp_path / "rows.jsonl"
    swm("baseline", "persistence", write_lines(tmp_path / "test.jsonl", *records), "--out", out)
    old = [row | {"method": "old", "platform": None} for row in read_lines(out)]
    assert "MASE by exchange" in captions(report(old, read_lines(out)))
    assert {
        f["table"]: float(f["value"])
        for f in figures(tmp_path)
        if (f["method"], f["subset"], f["metric"], f["table"][:6])
        == ("old", "All", "MAE", "Scores")
    } == pytest.approx(
        {"Scores on test.jsonl (kalshi)": 0.2, "Scores on test.jsonl (polymarket)": 0.05}
    )


def test_the_papers_table_follows_each_exchanges_scores_and_is_marked(tmp_path):
    def page(*names, **options):
        forecasts = [row | {"records": names[i % len(names)]} for i, row in enumerate(rows("a", 1))]
        write_report(tmp_path / "r.html", write_lines(tmp_path / "a.jsonl", *forecasts), **options)
        return BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser")

    names = "test_kalshi.jsonl", "test_polymarket_final.jsonl"
    kalshi, polymarket = (f"Quoted from the paper's Table 2: {x}" for x in ("Kalshi", "Polymarket"))
    assert "uoted" not in page(*names).body.text
    assert captions(page("test.jsonl", swm_bench=True))[1:3] == [polymarket, kalshi]
    assert polymarket not in captions(page(names[0], swm_bench=True))
    both = page(*names, swm_bench=True)
    assert captions(both)[:4] == [
        f"Scores on {names[0]}",
        kalshi,
        f"Scores on {names[1]}",
        polymarket,
    ]
    assert [" ".join(x.text for x in table("tr")[-2]) for table in both.select(".quoted")] == [
        "SWM (prior), quoted 1.013 0.061 0.589 0.167 0.800 0.084 0.845 0.380",
        "SWM (prior), quoted 1.141 0.049 0.535 0.088 0.933 0.071 0.685 0.307",
    ]
    assert {f["n"] for f in figures(tmp_path) if f["table"] == kalshi} == {"760", ""}
    assert figures(tmp_path)[0]["n"] == "6"
    for ending in ("md", "csv", "tex"):
        assert (tmp_path / f"r.tables.{ending}").read_text().count("GPT-5.5, quoted") >= 2


def test_the_rates_by_hand(swm, report, tmp_path):
    days = [  # The price before the last, the target, the price after it, and the teacher's score.
        (0.45, 0.5, 0.45, 0.9),  # Turns, and exactly half is taken back.
        (0.35, 0.5, 0.46, 0.9),  # Goes on, and less than half is taken back.
        (0.35, 0.3, 0.9, 0),  # Turns, and is more than undone.
        (0.45, 0.3, 0.1, 0),  # Goes on, twice.
        (0.4, 0.6, 0.4, None),  # Follows no move, is undone, and is unlabelled.
        (0.45, 0.4, 0.3, 0),  # Is no move.
        (0.3, 0.2, None, 0.1),  # Turns, and has no later price.
    ]
    records = [
        record(
            market_id=f"m{i}",
            history=[{"t": T0 - DAY, "p": before}, {"t": T0, "p": 0.4}],
            target={"t": T0 + DAY, "p": target},
            future=[{"t": T0 + 2 * DAY, "p": after}, {"t": T0 + 3 * DAY, "p": 0}] if after else [],
            attributions=scored(score, 0),
        )
        for i, (before, target, after, score) in enumerate(days)
    ]
    out = tmp_path / "rows.jsonl"
    swm("baseline", "persistence", write_lines(tmp_path / "test.jsonl", *records), "--out", out)
    assert "our own readings" in report(read_lines(out)).text
    rates = [f for f in figures(tmp_path) if not f["method"]]
    assert {f["metric"]: (round(float(f["value"]) * int(f["n"]), 9), f["n"]) for f in rates} == {
        "Attributed transitions": (3, "6"),
        "Moves that are reverted": (3, "5"),
        "Attributed moves that are reverted": (1, "2"),
        "Moves that turn": (3, "5"),
        "Attributed moves that turn": (2, "3"),
    }


@pytest.mark.parametrize("future", ["soon", [7], [{"t": T0 + 9 * DAY, "p": 0.1}], [{"p": 40}]])
def test_a_rate_that_the_records_cannot_give_is_left_out(swm, report, tmp_path, future):
    records, out = write_lines(tmp_path / "t", record(future=future)), tmp_path / "rows.jsonl"
    swm("baseline", "persistence", records, "--out", out)
    assert "following_delta" not in read_lines(out)[0]
    if future == "soon":
        page = report(read_lines(out)).text
        assert "Moves that turn" in page
        assert "Moves that are reverted" not in page
