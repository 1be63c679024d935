"""A link holds its day, and a newcomer can read the page at any width, in Chromium."""

import threading
from datetime import date, timedelta

import pytest
import requests
from playwright.sync_api import expect

from swm_jax import SocialWorldModel, brief
from swm_jax.corpus.store import Market, open_corpus
from tests.browser import needs_browser, scrolls_sideways, settled
from tests.corpora import TODAY, Fan, daily, eventful_town, news
from tests.helpers import DAY, T0

pytestmark = [needs_browser, pytest.mark.usefixtures("offline")]
PASTED = {"question": "Will Ada win?", "prices": "0.4, 0.46", "date": "2026-01-01"}
ACROSS = {"view": "across", "news": "Ben leads"}


def window(width):
    return {"viewport": {"width": width, "height": 640}}


@pytest.fixture
def home(serve, corpus):
    return serve(SocialWorldModel.load(Fan()), corpus=eventful_town(corpus))


def test_the_briefs_link_opens_the_move_and_the_weights_after_it(visit, home):
    page = visit(home, **window(390))
    page.locator(".card").get_by_role("link", name="Will Ben be").first.click()
    expect(page.locator("#move")).to_contain_text("rose from 0.300 to 0.380. News that fits")
    expect(page.locator("#move")).to_be_in_viewport(ratio=1)
    why = requests.post(f"{home}api/explain", json={"market_id": "Ben"}).json()["news"][0]
    weights = [f"{why[key]:.0%}" for key in ("prior", "weight")]
    assert weights[0] != weights[1]
    assert page.locator("#news tbody tr").first.locator("td").all_inner_texts()[1:] == weights


def test_every_day_that_has_a_price_opens(visit, home, corpus):
    prices = [0.2, 0.21, 0.5, None, 0.52, *[None] * 9, 0.6, 0.61]
    with open_corpus(corpus) as opened:
        opened.add_market(Market("n", "n", "Will Nia run?"))
        opened.add_prices("n", daily(prices))
        opened.add_news([news("Nia will run", T0 + DAY + 3600)])
    for i, price in enumerate(prices):
        body = {"market_id": "n", "day": str(date(2026, 1, 1) + timedelta(i))}
        for route in ("simulate", "forecast") if price else ():
            market = requests.post(f"{home}api/{route}", json=body).json()["market"]
            # The first price can only be the start of a move.
            assert (market["history"][-1] if i == 0 else market["target"])["p"] == price
            assert market["day"] in market["days"]
    page = visit(home, {"market_id": "n", "day": "2026-01-06"})  # The day before has a price.
    assert "Last price 0.520 on 2026-01-05. Forecast for 2026-01-06" in settled(page)
    page = visit(home, {"market_id": "n", "day": "2026-01-03"})
    expect(page.locator("#move")).to_contain_text("rose from 0.210 to 0.500")
    expect(page.locator("#news")).to_contain_text("Nia will run")
    page = visit(home, ACROSS | {"date": "2026-01-04"})
    page.locator("#across-c0").get_by_role("link", name="Will Ben be").click()
    expect(page.locator("#summary")).to_contain_text("Forecast for 2026-01-05")


@pytest.mark.parametrize("view", [None, ACROSS])
def test_a_link_shows_the_same_prices_tomorrow(visit, home, corpus, view):
    page = visit(home, view)
    assert "0.380" in settled(page)
    expect(page.locator("#as-of")).to_have_value("2026-01-20")
    with open_corpus(corpus) as opened:
        opened.add_prices("Ben", {TODAY + DAY: 0.777})
    shown = settled(visit(page.url))
    assert "0.380" in shown
    assert "0.777" not in shown
    assert "0.777" in settled(visit(home, view))


@pytest.mark.parametrize("view", [None, ACROSS])
def test_a_day_can_be_typed_digit_by_digit(visit, home, view):
    page = visit(home, view, locale="en-US")
    settled(page)
    page.focus("#as-of")
    for key in ("ArrowRight", "0", "5"):
        page.keyboard.press(key)
        settled(page)
    expect(page.locator("#as-of")).to_have_value("2026-01-05")
    assert "=2026-01-05" in page.url
    expect(page.locator("#answers" if view else "#brief h2")).to_contain_text("2026-01-05")
    page.keyboard.press("Backspace")
    page.focus("#search")
    expect(page.locator("#as-of")).to_have_value("2026-01-05")


@pytest.mark.parametrize("view", [None, ACROSS])
def test_back_returns_to_the_same_place(visit, home, view):
    page = visit(home, view, **window(390))
    settled(page)
    link = page.locator("#result a[href^='#market_id']").last
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 300
    link.click()
    expect(page.locator("#summary")).to_be_visible()
    page.go_back()
    expect(page.locator("#summary")).to_be_hidden()
    settled(page)
    assert page.evaluate("scrollY") == top


def test_headlines_and_the_date_go_along(visit, home):
    page = visit(home, PASTED | {"news": "Ada leads"})
    settled(page)
    page.fill("#question", "Will Ada win by May?")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#title")).to_contain_text("by May")
    expect(page.locator("#what-ifs")).to_contain_text("Ada leads")

    page = visit(home, ACROSS | {"event_id": "mayor", "date": "2026-01-18"})
    expect(page.locator("#title")).to_contain_text("the event of “Will Ada be elected mayor?”")
    page.get_by_role("link", name="All markets").click()
    expect(page.locator("#title")).to_contain_text("all markets")
    expect(page.locator("#headlines")).to_have_value("Ben leads")
    expect(page.locator("#as-of")).to_have_value("2026-01-18")


def test_a_headline_that_affects_no_market_says_so(visit, home):
    page = visit(home, {"view": "across", "news": ["Local bakery wins prize", "Ben leads"]})
    bakery, ben = (page.locator("#answers section").nth(i) for i in range(2))
    expect(bakery).to_contain_text("affects no market")
    expect(bakery.locator("table")).to_be_hidden()
    expect(ben).not_to_contain_text("affects no market")


def test_the_chart_has_a_key_and_the_terms_are_explained(visit, home):
    page = visit(home, {"market_id": "Ben", "day": "2026-01-20", "news": "Ben leads"})
    for words in ("Price", "No news", "Ben leads", "Forecast", "What happened", "shaded bands"):
        expect(page.locator("#key")).to_contain_text(words)
    expect(page.locator("#key")).not_to_contain_text("wider")
    page.get_by_text("What the terms mean").click()
    for term in ("Weight", "Not read", "Plain band", "brackets", "Due"):
        expect(page.locator("#terms dt", has_text=term)).to_be_visible()


def test_a_rough_price_near_zero_keeps_its_digits(visit, home):
    def roughly(route):
        answer = route.fetch().json()
        answer["simulations"][0] |= {"range": [0.002, 0.3]}
        answer["simulations"][0]["path"][0] |= {"range": [0.002, 0.3], "expected_price": 0.004}
        route.fulfill(json=answer)

    page = visit(home, PASTED | {"news": "Ada leads"})
    settled(page)
    page.route("**/api/simulate", roughly)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#what-ifs")).to_contain_text("about 0.004")
    expect(page.locator("#what-ifs")).to_contain_text("0.002 to 0.300")


def test_the_brief_shows_its_moves_while_the_models_read(visit, serve, corpus):
    model, resume = Fan(), threading.Event()
    effects = model.effects
    model.effects = lambda queries: resume.wait(60) and effects(queries)
    url = serve(SocialWorldModel.load(model), corpus=eventful_town(corpus))
    page = visit(url, {"day": "2026-01-20"})
    try:
        expect(page.locator("#moves tr", has_text="Will Ben be")).to_contain_text("0.380+0.080")
        expect(page.locator("#progress")).to_contain_text("Readings so far")
        assert not requests.get(f"{url}api/progress?now=2026-01-19").json()["moves"]
    finally:
        resume.set()
    assert "Ben leads" in settled(page)
    expect(page.locator("#moves")).to_have_count(0)
    assert not requests.get(f"{url}api/progress?now=2026-01-20").json()["moves"]


@pytest.mark.parametrize("view", [ACROSS, {"market_id": "Ben", "news": "Ben leads"}])
def test_a_tables_first_column_has_room_at_every_width(visit, home, view):
    page = visit(home, view)
    settled(page)
    for width in (320, 390, 600, 700, 840, 895, 896, 960, 1180, 1280):
        page.set_viewport_size(window(width)["viewport"])
        assert page.locator("#answers tbody th").first.bounding_box()["width"] > 200, width
        expect(page.locator("#answers table").first).to_be_visible()
        assert not scrolls_sideways(page), width


def test_a_phone_shows_the_first_move_the_whole_record_and_the_answer(
    visit, serve, corpus, tmp_path
):
    ledger, swm = tmp_path / "ledger", SocialWorldModel.load(Fan())
    brief(eventful_town(corpus), models=swm, now="2026-01-19", ledger=ledger)
    page = visit(serve(swm, corpus=corpus, ledger=ledger), **window(390))
    settled(page)
    expect(page.locator("#found")).to_be_hidden()
    page.click("#record summary")
    assert page.locator("#record .scroll").evaluate("x => x.scrollWidth === x.clientWidth")
    expect(page.locator("#record td").last).to_be_visible()
    page.fill("#search", "Cy mayor")
    page.locator("#found").get_by_role("link", name="Will Cy be").click()
    expect(page.locator("#chart svg")).to_be_in_viewport(ratio=0.99)
    page.fill("#headlines", "Cy leads")
    page.press("#headlines", "Control+Enter")
    expect(page.locator("#what-ifs tbody tr").first).to_be_in_viewport(ratio=0.99)


def test_a_short_what_if_has_room_after_a_long_history(visit, home):
    page = visit(home, PASTED | {"prices": "0.3, 0.31, " * 200, "news": "Ada leads", "days": 3})
    line = page.locator("#chart .c0 polyline")
    assert line.bounding_box()["width"] > 100
    expect(page.locator("#key")).to_contain_text("drawn wider")
