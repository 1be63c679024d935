"""Suppositions, positions and the week, in the API, over MCP and on the page."""

import asyncio
import json

import pytest
import requests
from playwright.sync_api import expect

from swm_jax import SocialWorldModel
from swm_jax.corpus.lookup import open_markets
from swm_jax.interfaces.answers import Answers
from swm_jax.interfaces.mcp import make_server
from tests.browser import needs_browser, scrolls_sideways, settled
from tests.corpora import Fan, eventful_town

pytestmark = pytest.mark.usefixtures("offline")
TABLE = "market, side, shares\nAda elected, yes, 7100\nBen elected, no, 200"
HELD = [
    {"market": "Ada", "side": "yes", "shares": 7100},
    {"market": "Ben", "side": "no", "shares": 200},
]
PROFIT = -7100 * 0.5 - 200 * 0.62  # Ben, who is at 0.38, wins.


@pytest.fixture
def home(serve, corpus):
    return serve(SocialWorldModel.load(Fan()), corpus=eventful_town(corpus))


@pytest.mark.parametrize("positions", [TABLE, HELD])
def test_the_api(home, positions):
    reply = requests.post(
        f"{home}api/across", json={"suppose": ["Ben=yes"], "positions": positions}
    )
    assert reply.json()["profits"] == pytest.approx({"Ben=yes": PROFIT})
    week = requests.post(f"{home}api/brief", json={"since": "2026-01-15", "positions": positions})
    assert week.json()["brief"]["gain"] == pytest.approx(-200 * 0.08)


def test_the_api_takes_no_text_for_the_name_of_a_file(home, tmp_path):
    (file := tmp_path / "held.csv").write_text(TABLE)
    reply = requests.post(f"{home}api/across", json={"news": ["Ben leads"], "positions": str(file)})
    assert (reply.status_code, "no header" in reply.text) == (422, True)


def test_mcp(corpus):
    with open_markets((), eventful_town(corpus)) as markets:
        server = make_server(Answers(SocialWorldModel.load(Fan()), markets))

        def call(tool, **arguments):
            reply = asyncio.run(server.call_tool(tool, arguments | {"positions": HELD}))
            return json.loads(reply.content[0].text)

        assert call("simulate", suppose=["Ben=yes"])["profits"] == pytest.approx(
            {"Ben=yes": PROFIT}
        )
        assert call("brief", since="2026-01-15")["gain"] == pytest.approx(-16)


@needs_browser
@pytest.mark.parametrize("width", [390, 900, 1400])
def test_the_page_keeps_suppositions_in_its_link_and_positions_out(visit, home, width):
    settled(page := visit(home, {"view": "across"}, viewport={"width": width, "height": 700}))
    page.get_by_text("Your positions").click()
    page.fill("#positions", TABLE)
    page.fill("#suppose", "Ben elected=yes")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#profits tbody tr").last).to_contain_text(f"−{-PROFIT:.2f}")
    assert ("suppose=Ben" in page.url, "7100" in page.url) == (True, False)
    assert not scrolls_sideways(page)
    page.get_by_role("link", name="Brief").click()
    settled(page)
    page.fill("#since", "2026-01-15")
    expect(page).to_have_url(f"{home}#day=2026-01-20&since=2026-01-15")
    expect(page.locator("#brief")).to_contain_text("16.00")
    assert not scrolls_sideways(page)
