"""Packs an analyst's files after some invented mornings: a corpus, a ledger, and their scores.

python -m tests.formats.write_mornings tests/formats/mornings/NAME.tar.gz

Add an archive whenever one of these formats gets a new version. Never rewrite an old one.
"""

import json
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np

from swm_jax import SocialWorldModel, brief, evaluate
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.models.dynamics.plain import PlainBand
from tests.corpora import Fan, daily, news
from tests.formats.write_samples import anonymous, swm
from tests.helpers import DAY, T0

FEED = "https://feeds.example.org/feed/t0ken/rss"
NAMES = ("Ada", "Ben", "Cy", "Di", "Ed", "Flo")


def write_mornings():
    rng = np.random.default_rng(0)
    with open_corpus("corpus.db", create=True) as corpus:
        for name in NAMES:
            for rules in ("By June.", "By July."):
                facts = {"exclusive": False, "scheduled_end": T0 + 180 * DAY}
                corpus.add_market(Market(name, name, f"Will {name} win?", rules, **facts))
            prices = (0.5 + rng.normal(0, 0.01, 120).cumsum()).round(3).tolist()
            corpus.add_prices(name, daily(prices))
        corpus.add_news(news(f"{NAMES[i % 6]} leads", T0 + i * DAY + 60) for i in range(120))
        corpus.watch("polymarket.com/event/race", NAMES)
        corpus.note_fetch("GDELT", T0, None)
        if corpus.db.execute("PRAGMA user_version").fetchone() == (3,):
            corpus.note_fetch(FEED, T0, "It failed with 403.")
    plain = SocialWorldModel.load(Fan(), calibration=PlainBand())
    for day in range(104, 118):
        with patch("time.time", return_value=T0 + day * DAY + 3600):
            brief("corpus.db", models=plain, ledger="ledger.jsonl")
    Path("record.json").write_text(json.dumps(evaluate("ledger.jsonl", corpus="corpus.db")))
    swm("calibrate --corpus corpus.db --out ranges.json")


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "x:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        with chdir(scratch):
            write_mornings()
        for name in ("corpus.db", "ledger.jsonl", "record.json", "ranges.json"):
            archive.add(Path(scratch, name), name, filter=anonymous)
