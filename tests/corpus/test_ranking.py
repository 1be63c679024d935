import math

import numpy as np
import pytest

from swm_jax.corpus.ranking import NewsIndex
from swm_jax.corpus.store import Window, open_corpus
from tests.corpora import QUESTION, fill, news
from tests.helpers import DAY, T0


def titles(path, question=QUESTION, limit=30):
    with open_corpus(path) as corpus:
        found = NewsIndex(corpus).candidates(question, Window(T0, T0 + 3 * DAY), limit)
    return [item.title for item in found]


def test_the_window_includes_its_start_and_not_its_end(corpus):
    times = [T0 - 1, T0, T0 + 3 * DAY - 1, T0 + 3 * DAY, "2026-01-02", "2026-01-03"]
    fill(corpus, items=[news(f"Bridge {i}", t) for i, t in enumerate(times)])
    assert titles(corpus) == ["Bridge 1", "Bridge 4", "Bridge 2"]


def test_stems_match_and_stop_words_do_not(corpus):
    texts = ["Bridges are opening", "Will the owl return in May?", "Café shuts", "WHO warns"]
    fill(corpus, items=[news(text, T0 + i) for i, text in enumerate(texts)])
    assert titles(corpus, "Will the bridge open in May?") == texts[:1]
    assert titles(corpus, 'cafe" OR * NEAR(WHO') == texts[2:]


def test_the_order_is_bm25_with_the_windows_own_statistics(corpus):
    rng = np.random.default_rng(0)
    vocabulary, odds = ["ash", "birch", "cedar", "moss"], [0.05, 0.1, 0.2, 0.65]
    texts = [[*rng.choice(vocabulary, 3 + i, p=odds), str(i)] for i in range(25)]
    later = [news(f"ash {i}", T0 + 4 * DAY) for i in range(200)]
    fill(corpus, items=[news(" ".join(text), T0 + i) for i, text in enumerate(texts)] + later)

    def score(text):
        total = 0
        for word in vocabulary[:3]:
            n, f = sum(word in other for other in texts), text.count(word)
            length = len(text) / np.mean([len(other) for other in texts])
            rarity = math.log(1 + (25 - n + 0.5) / (n + 0.5))
            total += rarity * f * 2.2 / (f + 1.2 * (0.25 + 0.75 * length))
        return total

    best = [" ".join(text) for text in sorted(texts, key=score, reverse=True)]
    for limit in (1, 3, 8, 15):
        assert set(titles(corpus, "ash birch cedar?", limit)) == set(best[:limit])


def test_only_repeats_of_the_same_words_merge(corpus):
    story = "The council of Ashholt says that its new bridge will open within 3 weeks, up 5%"
    changes = [("3", "9"), ("will", "will not"), ("will", "fails to"), ("up", "down"), ("5", "-5")]
    others = [story.replace(*change) for change in changes]
    others += [
        "Ashholt sues bridge builder",
        "Bridge builder sues Ashholt",
        "Bridge builder sues Ashholt?",
        "Bridge ขึ้น",
        "Bridge ขั้น",
    ]
    texts = [story, story.upper() + "!", story.removeprefix("The "), *others]
    fill(corpus, items=[news(text, T0 + i) for i, text in enumerate(texts)])
    assert titles(corpus) == [story, *others]


@pytest.mark.parametrize(
    ("question", "match", "other"),
    [
        ("美联储会在三月降息吗", "鲍威尔暗示美联储即将降息", "公园里出现猫头鹰"),
        ("日銀は利上げするか", "日銀総裁が利上げを示唆", "公園でフクロウを発見"),
        ("รัฐบาลจะยุบสภาไหม", "นายกประกาศยุบสภา", "ฝนตก"),
        ("Tesla会破产吗", "Tesla cuts prices", "公园里出现猫头鹰"),
    ],
)
def test_scripts_without_spaces_match(corpus, question, match, other):
    fill(corpus, items=[news(match, T0), news(other, T0 + 1)])
    assert titles(corpus, question) == [match]
