"""The brief, a headline across markets, and mistakes that a user makes on the way, in Chromium."""

import json
import subprocess
import threading
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect

from swm_jax import SocialWorldModel, brief, report
from swm_jax.corpus.store import Market, open_corpus
from tests.browser import needs_browser, scrolls_sideways, settled
from tests.corpora import TODAY, Fan, daily, eventful_town, town
from tests.helpers import DAY, MARKUP, T0, write_lines

pytestmark = [needs_browser, pytest.mark.usefixtures("offline")]
PASTED = {"question": "Will Ada win?", "prices": "0.4, 0.46", "date": "2026-01-01"}
PHONE = {"viewport": {"width": 390, "height": 600}}


@pytest.fixture
def home(serve, corpus):
    return serve(SocialWorldModel.load(Fan()), corpus=eventful_town(corpus))


def compare(page, *headlines):
    page.fill("#headlines", "\n".join(headlines))
    page.get_by_role("button", name="Compare").click()
    return settled(page)


def test_the_brief_is_the_front_and_leads_to_a_market(visit, serve, corpus, tmp_path):
    ledger, swm = tmp_path / "ledger", SocialWorldModel.load(Fan())
    brief(eventful_town(corpus), models=swm, now="2026-01-19", ledger=ledger)
    page = visit(serve(swm, corpus=corpus, ledger=ledger), **PHONE, color_scheme="dark")
    settled(page)
    expect(page.locator(".alarm")).to_contain_text("bridge open by June 30")
    expect(page.locator("#record")).to_contain_text("too short to tell")
    expect(page.locator("#record tbody th")).to_have_text(["replayed", "replayed nowcast"])
    expect(page.locator("#brief")).to_contain_text(MARKUP)
    assert page.locator("body :is(img, script)").count() == 0
    outside = page.locator("#brief a:not([href^='#'])").evaluate_all("x => x.map(a => a.href)")
    assert set(outside) == {"https://example.org/ben"}
    assert not scrolls_sideways(page)
    page.locator("#brief").get_by_role("link", name="Will Ben be").first.click()
    expect(page).to_have_title("Will Ben be elected mayor? · Social World Models")


def test_a_headline_across_markets_with_its_total_and_a_readout(visit, serve, corpus):
    page = visit(serve(SocialWorldModel.load(Fan()), corpus=town(corpus)))
    page.get_by_role("link", name="All markets").click()
    compare(page, "Ben is set to be elected mayor")
    expect(page.locator("#across-c0 tbody tr").first).to_contain_text("+0.150")
    expect(page.locator(".total")).to_contain_text("0.900 before and 0.921 after")
    first = page.locator(".panels .chart").first
    expect(first.locator("polygon")).to_have_count(3)
    expect(first.locator(".readout")).to_contain_text("2026-01-27")
    first.press("ArrowLeft")
    expect(first.locator(".readout")).to_contain_text("2026-01-26━ 0.450 (")
    page.get_by_role("link", name="3 outcomes").click()
    expect(page.locator("#across-c0 tbody tr")).to_have_count(3)


def test_a_refreshed_or_replaced_corpus_needs_no_restart(visit, home, corpus, tmp_path):
    page = visit(home, {"market_id": "Cy"})
    assert "Last price 0.100" in settled(page)
    with open_corpus(corpus) as opened:
        opened.add_prices("Cy", {TODAY + DAY: 0.15})
    page.fill("#search", "Cy\n")
    page.press("#search", "Enter")
    expect(page.locator("#summary")).to_contain_text("Last price 0.150")
    town(tmp_path / "new.db", others=1).replace(corpus)
    page.fill("#search", "")
    expect(page.locator("#found-count")).to_have_text("Markets: 7")


def test_an_evenings_price_and_its_time_carry_over_to_the_event(visit, home, corpus):
    with open_corpus(corpus) as opened:
        opened.add_prices("Ada", {TODAY + 18 * 3600: 0.21})
    page = visit(home, {"market_id": "Ada", "news": "Ada leads"})
    assert "Last price 0.210 on 2026-01-20 at 18:00 UTC." in settled(page)
    page.click("#to-event")
    row = page.locator("#across-c0 tr", has_text="Will Ada be elected")
    expect(row.locator("[data-name=Now]")).to_have_text("0.210")
    expect(row.locator("[data-name='As of']")).to_have_text("2026-01-20 at 18:00 UTC")


def test_compare_answers_for_what_the_form_shows(visit, home):
    page = visit(home, PASTED | {"prices": "0.4, 0.42, 41"})
    expect(page.get_by_role("alert")).to_contain_text("Prices: Price 3 is 41")
    page.fill("#prices", "$0.42")
    assert "Last price 0.420" in compare(page, "Ada leads")
    page.fill("#question", "Will Ben win?")
    page.fill("#prices", "Yes\n" + "0.3\n" * 200)
    assert "Last price 0.300" in compare(page, "Ben leads")
    expect(page.locator("#title")).to_have_text("Will Ben win?")
    assert len(page.get_attribute("#chart .history polyline", "points").split()) == 200


def test_a_day_that_is_picked_while_another_market_loads(visit, home):
    page, held = visit(home, {"market_id": "Ada", "news": "Ada leads"}), []
    settled(page)
    page.route("**/api/simulate", lambda route: held.append(route), times=1)
    page.locator("#found").get_by_role("link", name="Will Cy be").click()
    expect(page.get_by_role("status")).to_have_text("Working…")
    expect(page.locator("#headlines")).to_have_value("")
    page.select_option("#day", "2026-01-21")
    for _ in range(4):
        page.press("#day", "ArrowUp")
    assert "Forecast for 2026-01-17" in settled(page)
    expect(page.locator("#title")).to_contain_text("Cy")


def test_every_day_has_numbers_and_a_light_headline_looks_unlikely(visit, home):
    news = ["Ada leads", *(f"Owl {i}" for i in range(29))]
    page = visit(home, PASTED | {"news": news, "days": 3})
    settled(page)
    expect(page.locator("#chart g.unlikely")).to_have_count(29)
    expect(page.locator("#every-day tbody tr")).to_have_count(3)
    expect(page.locator("#chart .readout")).to_contain_text("1 0.610")
    heights = page.locator("#chart g text").evaluate_all("x => x.map(e => e.getBBox().y)")
    assert heights
    assert min(heights) >= 0


def test_a_cleared_number_of_days_stays_out_of_the_link(visit, home):
    page = visit(home, {"market_id": "Ada", "days": 3})
    settled(page)
    page.fill("#days", "")
    page.select_option("#day", "2026-01-18")
    assert "Forecast for 2026-01-18" in settled(page)
    assert page.url.endswith("days=3")


def test_a_wrong_link_or_a_lost_connection_leaves_a_way_on(visit, home):
    page = visit(home, {"market_id": "Ada", "day": "2020-01-01"})
    expect(page.get_by_role("alert")).to_contain_text("no transition on 2020-01-01")
    page.select_option("#day", "2026-01-18")
    assert "Forecast for 2026-01-18" in settled(page)
    page.goto(f"{home}#question=Will")
    expect(page.get_by_role("alert")).to_contain_text("Give a question and its prices")
    page.goto(f"{home}#market_id=")
    expect(page.locator("#brief h2")).to_be_visible()

    link = page.locator("#found").get_by_role("link", name="Will Cy be")
    for way_on in (link.click, lambda: page.fill("#search", "mayor")):
        page.route("**/api/**", lambda route: route.abort())
        link.click()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        page.unroute("**/api/**")
        way_on()
        expect(page.locator("#summary")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()


def test_the_search_forgives_and_shows_price_and_state(visit, home, corpus):
    with open_corpus(corpus) as opened:
        opened.add_market(Market("n", "e", "Will Nicolás lead the U.S. Reserve\u2019s cities?"))
        opened.add_prices("n", daily([0.25] * 18))
    page = visit(home, {"market_id": "n"})
    expect(page.locator("#closed")).to_contain_text("last price is from 2026-01-18")
    for text in ('"bridge"', "Nicolas", "bridges", "Reserve's", "bridge, Kelthorn", "US city"):
        page.fill("#search", text)
        facts = ["0.300, open", "open, event bridge"] if "bridge" in text else ["0.250, last price"]
        expect(page.locator("#found li")).to_have_count(len(facts))
        expect(page.locator("#found")).to_contain_text(facts[0])


def test_on_a_phone_a_notice_covers_nothing_and_an_error_comes_into_view(visit, home):
    page = visit(home, PASTED, **PHONE, permissions=["clipboard-write"])
    settled(page)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Link copied")
    expect(page.locator("#copy")).to_have_text("Copy link")
    compare(page, *["Many"] * 31)
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_leaving_stops_the_work(visit, serve):
    model, started, resume = Fan(), threading.Event(), threading.Event()
    effects = model.effects
    model.effects = lambda queries: started.set() or (resume.wait(60) and effects(queries))
    url = serve(SocialWorldModel.load(model))
    body = PASTED | {"scenarios": {"Long": dict.fromkeys(range(1, 31), "Ada leads")}}
    with pytest.raises(requests.Timeout):
        requests.post(f"{url}api/simulate", json=body, timeout=1)
    assert started.wait(60)
    threading.Timer(1, resume.set).start()
    assert requests.post(f"{url}api/simulate", json=PASTED).ok
    assert len(model.read) == 1


def test_the_docs_calls_run_and_every_field_is_described(visit, serve, corpus):
    url = serve(SocialWorldModel.load(Fan()), corpus=town(corpus))
    page = visit(url)
    page.goto(f"{url}docs")
    expect(page.locator("#ExplainBody")).to_contain_text("market_id (required)")
    expect(page.locator("#AcrossBody")).to_contain_text("at most 60")
    expect(page.locator("#SimulateBody")).to_contain_text("at most 1000 entries")
    for call in page.locator("pre").all_inner_texts():
        answer = json.loads(subprocess.check_output(call, shell=True))
        assert "error" not in answer
    schemas = requests.get(f"{url}openapi.json").json()["components"]["schemas"]
    fields = [(name, *x) for name, s in schemas.items() for x in s.get("properties", {}).items()]
    assert [(name, key) for name, key, field in fields if "description" not in field] == []


def test_the_report_opens_with_the_winner_and_reads_on_a_phone(browser, tmp_path):
    def rows(name, share):
        moves = {f"m{i}": 0.01 * (i % 7 - 3) for i in range(40)}
        own = ({"market_id": k, "true_delta": x, "pred_delta": share * x} for k, x in moves.items())
        return write_lines(tmp_path / name, *(row | {"t": T0, "method": name} for row in own))

    files = [rows("swm-prior", 0.5), rows("ridge", 0.1)]
    report(tmp_path / "other.html", files, against="SWM (prior)")
    page = browser.new_page(**PHONE)
    page.goto(report(tmp_path / "report.html", files)[0].as_uri())
    expect(page.locator("h1 + p")).to_contain_text("SWM (prior) has the lowest error")
    expect(page.locator("h1 + p")).to_contain_text("clearly better than the next, ridge")
    differences = page.locator("figure", has_text="Difference from Persistence")
    expect(differences.locator("tbody tr").first.locator("td").nth(2)).to_have_text("–")
    assert page.locator(".wide img").first.bounding_box()["width"] > 800
    assert not scrolls_sideways(page)
    expect(page.locator("tbody th").first).to_have_css("position", "sticky")
    page.close()


@pytest.mark.slow
def test_real_questions_with_zero_shot(visit, serve, corpus, monkeypatch):
    monkeypatch.undo()  # This takes the real embeddings, and the reader that is already prepared.
    questions = {
        "out": "Jerome Powell out as Fed Chair by May 14?",
        "ice": "Will Canada win the ice hockey final?",
    }
    with open_corpus(corpus, create=True) as opened:
        for key, question in questions.items():
            opened.add_market(Market(key, key, question))
            opened.add_prices(key, daily([0.1] * 20))
    view = {"view": "across", "news": "Powell resigns"}
    page = visit(f"{serve(SocialWorldModel.load(), corpus=corpus)}#{urlencode(view)}")
    first = page.locator("#across-c0 tbody tr").first
    expect(first).to_contain_text("Jerome Powell", timeout=300_000)
    first.get_by_role("link").click()
    expect(page.locator("#what-ifs")).to_contain_text("strong rise")
