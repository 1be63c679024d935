"""Importing from pandas, and from the files that pandas and spreadsheets write."""

from datetime import date, time

import pandas as pd
import pytest
from openpyxl import Workbook

from swm_jax.corpus.import_files import ImportOptions, import_files
from swm_jax.support.errors import SwmError
from tests.corpora import daily, markets_in, news_in, prices_in
from tests.helpers import DAY, T0

DAYS = pd.date_range("2026-01-01", periods=3)
SERIES = pd.Series([0.4, float("nan"), 0.55], DAYS)
LONG = pd.DataFrame({"when": DAYS[[0, 0, 1]], "team": ["Elm", "Oak", "Elm"], "p": [0.4, 0.6, 0.5]})
TEAMS = {"Will Elm win?": daily([0.4, 0.5]), "Will Oak win?": daily([0.6])}


@pytest.mark.parametrize(
    "source",
    [
        SERIES,
        SERIES.astype("float32"),
        SERIES.convert_dtypes(),
        SERIES.tz_localize("UTC").tz_convert("Asia/Kolkata"),
        SERIES.to_period("D"),
        SERIES.set_axis(pd.Index(DAYS.date, "date32[pyarrow]")),
        SERIES.reset_index(name="p").set_axis(pd.Index([1, None, 3], "Int64")),
        SERIES.set_axis(DAYS.date),
        SERIES.set_axis([int(T0) + i * DAY for i in range(3)]),
        SERIES.rename("share").reset_index().set_axis([9, 9, 4]),
        [SERIES[:1], SERIES[1:].to_frame("price")],
    ],
)
def test_a_series_keeps_its_dates(corpus, source):
    import_files(source, corpus, question="Q")
    assert prices_in(corpus, "question") == {"Q": daily([0.4, None, 0.55])}


@pytest.mark.parametrize(("zone", "hours"), [(None, 0), ("America/New_York", 5)])
@pytest.mark.parametrize("name", ["price", "close"])
def test_daily_closes_are_from_the_end_of_their_day(corpus, zone, hours, name):
    series = SERIES.tz_localize(zone).rename(name)
    import_files(series, corpus, question="Q", end_of_day=name == "price")
    expected = daily([0.4, None, 0.55], start=T0 + DAY + 3600 * hours)
    assert prices_in(corpus, "question") == {"Q": expected}


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (LONG, {"outcome_column": "team"}),
        (LONG.set_index(["team", "when"])["p"], {"outcome_column": ["team"]}),
        (LONG.pivot(index="when", columns="team", values="p"), {}),
        (LONG.pivot(index="when", columns="team"), {}),
    ],
)
def test_long_and_wide_frames(corpus, source, flags):
    before = source.copy()
    import_files(source, corpus, question="Will {} win?", **flags)
    assert prices_in(corpus, "question") == TEAMS
    assert source.equals(before)


def test_markets_prices_and_news_together(corpus):
    markets = pd.DataFrame({"id": [7.0], "question": "Open?", "rules": None, "tags": [["a", "b"]]})
    prices = SERIES.to_frame("p").assign(market_id=7)
    times = pd.to_datetime(["2026-01-02 09:30", None]).tz_localize("Europe/Berlin")
    news = pd.DataFrame({"story": ["Owl seen", "Undated"], "summary": float("nan")}, times)
    frame = import_files([prices, news, markets], corpus, title_column="story").to_frame()
    (market,) = markets_in(corpus).values()
    assert (market.market_id, market.rules, market.categories) == ("7", "", ("a", "b"))
    (item,) = news_in(corpus)
    assert (item.article, item.published_at) == ("Owl seen", "2026-01-02T08:30:00Z")
    assert frame["kind"].tolist() == ["markets", "prices", "news"]
    assert frame.loc[1, "market_id":].tolist() == [
        *("7", "Open?", 2, 2),
        *DAYS[::2].tz_localize("UTC"),
        *(0.4, 0.55),
    ]
    assert frame.loc[2, ["count", "end"]].tolist() == [1, times[0]]


def test_options_by_position_and_a_plain_path(corpus, tmp_path):
    (file := tmp_path / "poll.csv").write_text("a,b,c\n02/01/2026,40,9")
    options = ImportOptions("Q", "By May", ("b",), "a", "percent", "mdy")
    (report,) = import_files(str(file), str(corpus), options, date_order="dmy")
    assert report.file == str(file)
    assert report.summary == "1 series, 1 prices (1 new), 2026-01-02 to 2026-01-02"
    assert list(prices_in(corpus).values()) == [{T0 + DAY: 0.4}]


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (SERIES.fillna(float("inf")), {}, r"Series, iloc\[1\], price: Cannot read 'inf'"),
        (SERIES.set_axis([*DAYS[:2], pd.NaT]), {}, r"iloc\[2\].*has no date"),
        (SERIES.set_axis(["03/04/2025", "04/04/2025", "05/04/2025"]), {}, "--date-order"),
        (SERIES.reset_index(drop=True), {}, "Name the dates"),
        (SERIES * 100, {}, "--unit"),
        (pd.DataFrame(), {}, "no rows"),
        ({"date": ["2026-01-01"]}, {}, "not a dict"),
        (None, {}, "Give a path"),
        (SERIES, {"unit": "pc"}, "unit: .*'percent'"),
        (SERIES, {"time_colum": "index"}, "time_colum: .*time_column"),
        (SERIES, {"timezone": "Mars/Olympus"}, "Unknown --timezone"),
        (SERIES, {"options": {"unit": "cents"}}, "ImportOptions"),
        (SERIES.to_frame("p").assign(market_id=2.0**60), {}, "id was rounded"),
    ],
)
def test_bad_input(corpus, source, flags, message):
    with pytest.raises(SwmError, match=message):
        import_files(source, corpus, question="Q", **flags)


@pytest.mark.parametrize("dtype", [float, object, "category", "Float64"])
def test_an_id_that_became_a_float_keeps_its_digits(corpus, dtype):
    markets = pd.DataFrame({"id": pd.Series([71.0, 8.0], dtype=dtype), "question": ["A?", "B?"]})
    import_files(markets, corpus)
    assert set(markets_in(corpus)) == {"71", "8"}


def test_a_dry_run_refuses_a_folder_as_a_real_run_does(tmp_path):
    with pytest.raises(SwmError, match="folder"):
        import_files(SERIES, tmp_path, question="Q", dry_run=True)


def test_parquet_keeps_its_index(corpus, tmp_path):
    LONG.set_index("when").to_parquet(file := tmp_path / "teams.parquet")
    import_files(file, corpus, question="Will {} win?", outcome_column="team")
    assert prices_in(corpus, "question") == TEAMS


def test_a_workbook_with_titles_and_several_sheets(corpus, tmp_path):
    book, file = Workbook(), tmp_path / "book.xlsx"
    first, second = date(2026, 1, 1), date(2026, 1, 2)
    sheets = {
        "Teams": [["Our league"], [], ["Date", "Elm", "Oak"], [first, 0.4, 0.6], [second, 0.5]],
        "News": [["Date", "Time", "Headline"], [first, time(9, 30), 'Owl "Al",\nseen']],
        "Draft": [["Two\nlines"], [], [None, "Date", "Price"], [None, first, "soon"]],
    }
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    with pytest.raises(SwmError, match=r"--sheet.* has 'Teams', 'News', 'Draft'\."):
        import_files(file, corpus)
    with pytest.raises(SwmError, match="row 4, Price: Cannot read 'soon'"):
        import_files(file, corpus, sheet="Draft", question="Q")
    import_files(file, corpus, sheet="Teams", question="Will {} win?")
    import_files(file, corpus, sheet="News")
    assert prices_in(corpus, "question") == TEAMS
    (item,) = news_in(corpus)
    assert (item.title, item.published_at) == ('Owl "Al", seen', "2026-01-01T09:30:00Z")


def test_the_size_limit_counts_a_workbook_unzipped(corpus, tmp_path, monkeypatch):
    pd.DataFrame({"date": DAYS, "price": 0.4}).to_excel(file := tmp_path / "book.xlsx", index=False)
    monkeypatch.setattr("swm_jax.corpus.importing.formats.MAX_BYTES", file.stat().st_size + 1)
    with pytest.raises(SwmError, match="over the limit"):
        import_files(file, corpus, question="Q")


@pytest.mark.parametrize("text", ["", "x" * 1000], ids=["many rows", "one long text"])
def test_the_size_limit_counts_parquet_unpacked(corpus, tmp_path, monkeypatch, text):
    frame = pd.DataFrame({"t": T0, "p": 0.4, "note": [text] * (200 if text else 20_000)})
    frame.to_parquet(file := tmp_path / "packed.parquet")
    monkeypatch.setattr("swm_jax.corpus.importing.formats.MAX_BYTES", 100_000)
    assert file.stat().st_size < 100_000
    with pytest.raises(SwmError, match="over the limit"):
        import_files(file, corpus, question="Q")


def test_a_stray_cell_is_named_and_other_sheets_are_not_read(corpus, tmp_path):
    book, file = Workbook(), tmp_path / "book.xlsx"
    for name in ("Clean", "Stray"):
        sheet = book.create_sheet(name)
        sheet.append(["Date", "Price"])
        sheet.append([date(2026, 1, 1), 0.4])
    sheet["XFD3"] = "x"
    book.save(file)
    with pytest.raises(SwmError, match="Cell XFD3"):
        import_files(file, corpus, sheet="Stray", question="Q")
    import_files(file, corpus, sheet="Clean", question="Q")
    assert prices_in(corpus, "question") == {"Q": {T0: 0.4}}


@pytest.mark.parametrize("step", ["importing.formats.from_frame", "import_files.read_prices"])
def test_running_out_of_memory_is_one_message(corpus, monkeypatch, step):
    monkeypatch.setattr(f"swm_jax.corpus.{step}", lambda *_: bytes(2**60))
    with pytest.raises(SwmError, match=r"too large.*Split it"):
        import_files(SERIES, corpus, question="Q")
