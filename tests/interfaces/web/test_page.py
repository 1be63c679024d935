"""Tests the page in headless Chromium."""

from datetime import date
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from swm_jax import ModelSettings, SocialWorldModel, State, read_transitions
from tests.browser import needs_browser, scrolls_sideways, settled
from tests.chat_server import weigher
from tests.helpers import MARKUP

PASTED = {"question": "Will it open?", "prices": "0.4, 0.46", "date": "2026-01-01"}

pytestmark = needs_browser


def test_by_keyboard_from_a_search_to_a_link(visit, url, models, records):
    last = list(read_transitions(records))[4]  # This is the first market's latest day.
    page = visit(url)
    assert "Market brief" in settled(page)
    expect(page.locator("#found-count")).to_have_text("Markets: 6")

    def tab_to(name):
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == name:
                return
        pytest.fail(f"Tab does not reach {name}.")

    tab_to("search")
    page.keyboard.type(f"{last.question.upper()}\n")
    forecast = models.forecast(last.query.state, last.news)
    expect(page.locator("#title")).to_have_text(last.question)
    shown = settled(page)
    for value in (forecast.price, forecast.outlook.lower, forecast.outlook.upper):
        assert f"{value:.3f}" in shown
    heaviest = models.explain(last).news[0]
    expect(page.locator("#news tbody tr").first).to_contain_text(heaviest.title)
    expect(page.locator("#news tbody tr").first).to_contain_text(f"{heaviest.weight:.0%}")
    assert models.explain(last).verdict in shown
    assert "Invented" in shown

    tab_to("headlines")
    page.keyboard.type("Cracks halt work\n\nAll goes well")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    rows = page.locator("#what-ifs tbody tr")
    expect(rows).to_have_count(3)
    (simulation,) = models.simulate(last.query.state, "All goes well")
    expect(rows.nth(1).locator("td").nth(1)).to_have_text(f"{simulation.expected_price:.3f}")
    expect(rows.nth(1).locator("td").nth(4)).to_have_text(f"{simulation.price:.3f}")
    for kind in ("history", "forecast", "no-news", "c0", "c1"):
        expect(page.locator(f"#chart g.{kind}")).to_have_count(1)

    other = visit(page.url)
    assert settled(other) == settled(page)
    assert other.inner_html("#chart") == page.inner_html("#chart")
    page.go_back()
    expect(page.locator("#what-ifs")).to_be_hidden()
    page.select_option("#day", index=0)
    expect(page.locator("#summary")).not_to_contain_text(f"{forecast.outlook.lower:.3f} to")


def test_a_pasted_market_and_a_mistake_in_it(visit, serve, models):
    plain = SocialWorldModel(models.world_model)
    page = visit(serve(plain))
    expect(page.locator("#empty")).to_be_visible()
    page.fill("#question", "Will it open?")
    page.fill("#prices", "40\n46")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text("divide by 100")
    page.fill("#prices", "40%\n46%")
    page.get_by_role("button", name="Show").click()
    assert "Last price 0.460" in settled(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    # The link holds the date, or it would show something else tomorrow.
    day = date.fromisoformat(page.url.partition("date=")[2][:10])
    page.fill("#headlines", "Cracks halt work")
    page.press("#headlines", "Control+Enter")
    (simulation,) = plain.simulate(
        State.daily("Will it open?", [0.4, 0.46], day=day), "Cracks halt work"
    )
    expect(page.locator("#what-ifs")).to_contain_text(f"{simulation.price:.3f}")


def test_headlines_stay_text(visit, url):
    page = visit(url, {"market_id": "a/b #1", "news": [MARKUP]})
    settled(page)
    for place in ("#title", "#what-ifs", "#news", "#found"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("body :is(img, script)").count() == 0


def test_the_waiting_empty_and_error_states(visit, url, gate):
    page = visit(url, PASTED | {"news": "It opens"})
    expect(page.get_by_role("status")).to_have_text("Working…")
    gate.set()
    settled(page)
    expect(page.get_by_role("status")).to_be_empty()
    page.fill("#search", "zebra crossing")
    expect(page.locator("#found-count")).to_contain_text("No market matches")
    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")

    page = visit(url, {"market_id": "open"})
    assert "It went to" not in settled(page)
    page.goto(f"{url}#market_id=absent")
    expect(page.get_by_role("alert")).to_contain_text("No such market")
    expect(page.locator("#chart")).to_be_hidden()


def test_a_refused_what_if_can_be_mended(visit, url):
    page = visit(url, PASTED | {"news": "First", "days": 90})
    settled(page)
    page.fill("#days", "90")
    page.press("#days", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Days ahead")
    page.fill("#days", "2")
    page.press("#days", "Enter")
    expect(page.locator("#chart g.c0")).to_be_visible()
    page.fill("#headlines", "Many\n" * 31)
    page.press("#days", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("limit of 30")
    expect(page.locator("#chart g.history")).to_be_visible()
    expect(page.locator("#chart g.c0")).to_have_count(0)


def test_a_phone_in_dark_mode(visit, url):
    view = {"market_id": "a/b #1", "news": ["x" * 300, "Second"]}
    phone = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}
    page = visit(url, view, **phone)
    settled(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    assert not scrolls_sideways(page)
    page.goto(f"{url}docs")
    assert not scrolls_sideways(page)


def test_the_page_asks_for_the_token_and_keeps_it_out_of_the_link(visit, serve, models):
    page = visit(serve(models, token="sixteen-letters-long"), PASTED)
    expect(page.locator("#token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("token is wrong")
    page.fill("#token", "sixteen-letters-long")
    page.keyboard.press("Enter")
    assert "Last price 0.460" in settled(page)
    assert "sixteen" not in page.url


def test_invented_models_say_so_and_offer_headlines(visit, serve, demo, url):
    view = PASTED | {"question": "Will the Ashholt bridge open this year?"}
    expect(visit(url, view).locator("#invented-models")).to_be_hidden()
    page = visit(serve(SocialWorldModel.load(demo)), view)
    expect(page.locator("#invented-models")).to_be_visible()
    page.get_by_role("button", name="Try three headlines").click()
    expect(page.locator("#what-ifs tbody tr")).to_have_count(4)
    expect(page.locator("#notes")).not_to_contain_text("means nothing")
    page.goto(f"{page.url.partition('#')[0]}#{urlencode(PASTED | {'news': 'It opens'})}")
    expect(page.get_by_role("alert")).to_contain_text("zero-shot")


def test_an_llms_reason_stands_under_its_headline(visit, serve, server):
    server.respond = weigher
    swm = SocialWorldModel.load("llm:m", settings=ModelSettings(base_url=server.url))
    page = visit(serve(swm), PASTED | {"news": ["Good news", "Owl seen"]})
    good, owl = (page.locator("#what-ifs tbody tr").nth(i) for i in range(2))
    expect(good).to_contain_text("It is good.")
    assert good.locator("td").all_inner_texts()[:5] == [
        "moderate rise",
        "0.604",
        "60%",
        "+0.240",
        "0.700",
    ]
    expect(owl.locator("td").first).to_have_text("no clear move")
