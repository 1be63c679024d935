"""Positions, however they were typed or saved."""

import pandas as pd
import pytest

from swm_jax import SwmError
from swm_jax.analyst.positions import Position, read_positions
from swm_jax.corpus.lookup import open_markets
from tests.corpora import town

HELD = [Position("Ada", "yes", 1200, 0.42), Position("may", "no", 12.5)]


@pytest.fixture
def read(corpus, tmp_path):
    def read(source, encoding="utf-8"):
        if isinstance(source, str):
            (tmp_path / "p.csv").write_text(source, encoding)
        return read_positions(tmp_path / "p.csv" if isinstance(source, str) else source, markets)

    with open_markets((), town(corpus)) as markets:
        yield read


@pytest.mark.parametrize(
    "text",
    [
        "market,side,shares,cost\nAda,yes,1200,0.42\nmay,no,12.5,\n",
        'My book\n\nMarket, Side, Shares, Avg price\nAda elected, YES, "1,200", $0.42\n'
        "bridge by May, No, 12.5\nTotal,,1212.5,\n",
        "shares;market;side;cost (¢)\n1 200;Ada;y;42\n12,5;may;n;-\n",
        "ticker\toutcome\tqty\tcost\r\nAda\tYes\t1200.0\t42¢\r\nmay\tNo\t12.50\t\r\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding) == HELD


def test_a_frame_a_workbook_and_dicts(read, tmp_path):
    frame = pd.DataFrame(map(vars, HELD))
    frame.to_excel(tmp_path / "p.xlsx", index=False)
    assert read(frame) == read(tmp_path / "p.xlsx") == read(frame.to_dict("records")) == HELD


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "p.csv: .*no header that names its columns"),
        ("market,shares\nAda,5\n", "There is no side"),
        ("market,side,shares\nAda,yes,5\nAda,maybe,5\n", "line 3, side: .*yes or no"),
        ("market,side,shares\nAda,yes,-5\n", "line 2, shares: .*the side no"),
        ("market;side;shares\nAda;yes;1.200\n", "thousands or a fraction"),
        ("market,side,shares,cost\nAda,yes,5,42\n", "line 2, cost: .*one share"),
        ("market,side,shares\nbridge,yes,5\n", "line 2, market: 2 markets match"),
        ("market,side,shares\n31,yes,5\n", "No markets match"),
    ],
)
def test_a_doubtful_cell_is_refused_by_its_place(read, text, words):
    with pytest.raises(SwmError, match=words):
        read(text)


def test_gains_by_hand():
    assert [x.gain(0.3, 0.5) for x in HELD] == pytest.approx([240, -2.5])
    assert [x.worth(0.3) for x in HELD] == pytest.approx([360, 8.75])
