"""What the docs point at exists."""

import pkgutil
import re

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_functions_are_where_the_docs_say():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    linked = re.findall(r"\(\.\./(swm_jax/[\w/]+)\.py\) `([\w.]+)` \|", text)
    names = re.findall(r"`(swm_jax\.[\w.]+)`", text)
    assert linked and names
    for name in names + [f"{path.replace('/', '.')}:{name}" for path, name in linked]:
        assert callable(pkgutil.resolve_name(name))
