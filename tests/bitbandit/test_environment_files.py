"""An environment reads the same however it was saved, and a bad one is refused by place."""

import gzip
import io

import polars as pl
import pytest

from bitbandit.simulation.environment import load_environment
from bitbandit_protocol.errors import Invalid

PLAIN = "context,weight,low,high\ncafé,1200,0.8,0.25\n007,300.5,0.125,0.7\nroad,2499.5,0,1\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = PLAIN.splitlines(keepends=True)


def parquet():
    frame = pl.read_csv(PLAIN.encode())
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def loaded(content):
        data = content.encode() if isinstance(content, str) else content
        (path := tmp_path / "world.csv").write_bytes(data)
        return load_environment(str(path))

    return loaded


SAME = {
    "plain": PLAIN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": PLAIN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title rows": "Rates by place\nExported today,,,\n\n" + PLAIN,
    "blank and empty rows": HEADER + "\n" + ",,,\n".join(ROWS) + "  \n\n",
    "header case and spaces": " Context , WEIGHT ,low, high\n" + "".join(ROWS),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "percentages": PLAIN.replace("0.8", "80%").replace("0.125", "12.5 %"),
    "thousands commas": PLAIN.replace("1200", '"1,200"').replace("2499.5", '"2,499.5"'),
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("2499", "2.499"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "gzip": gzip.compress(EUROPEAN.encode()),
    "parquet": parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_world(load, form):
    world = load(SAME[form])
    assert (world.contexts, world.actions) == (["café", "007", "road"], ["low", "high"])
    assert world.frequencies == pytest.approx([0.3, 0.075125, 0.624875])
    assert world.means.ravel() == pytest.approx([0.8, 0.25, 0.125, 0.7, 0, 1])


def test_a_column_of_remarks_is_left_out_with_a_warning(load, caplog):
    world = load("context,weight,a,Notes\nx,1,0.5,checked on 3 May\ny,1,0.25,\n")
    assert (world.actions, world.means.tolist()) == (["a"], [[0.5], [0.25]])
    assert "['Notes']" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("0.7", "1.7"), "row 3, column 'high': '1.7', but a mean reward is from 0"),
        (PLAIN.replace("0.7", ""), "row 3, column 'high': the cell is blank"),
        (PLAIN.replace("0.8", "NaN"), "row 2, column 'low': 'NaN', but a number is needed"),
        ("Title\n\n" + PLAIN.replace("0.7", "good"), "row 5, column 'high': 'good'"),
        (PLAIN.replace("300.5", "-3"), "row 3, column 'weight': '-3', but a weight cannot"),
        (PLAIN.replace("road", "café"), "row 4, column 'context': 'café', which an earlier row"),
        (PLAIN.replace("road", ""), "row 4, column 'context': the cell is blank"),
        (PLAIN.replace("0.7", "0,7"), "row 3 has 5 cells, and the header has 4"),
        (PLAIN.replace("0.7", '"0,7"'), "row 3, column 'high': '0,7', but other cells have a dec"),
        (PLAIN.replace("1200", "12 00"), "row 2, column 'weight': '12 00', but a number"),
        ('context,weight,a\nx,"1,200",1\n', "row 2, column 'weight': '1,200', where the comma"),
        ("context,weight,a,b\nx,1,0.5,n/a\n", "row 2, column 'b': 'n/a'"),
        ("context,weight,a,b\nx,1,0.5,\n", "row 2, column 'b': the cell is blank"),
        ("context,weight,a\nx,1,0.1\ny,2,0.2\nTotal,3,0.3\n", "row 4, column 'context': 'Total'"),
        (PLAIN.replace("high", "low"), "column 3 needs a name of its own"),
        (PLAIN.replace("weight", "share"), "there is no column 'weight'"),
        ("context,weight\nx,1\n", "a column of numbers for each action"),
        ("context,weight,a\nx,0,1\n", "every weight is zero"),
        (HEADER, "no rows below the header"),
        ("", "the file is empty"),
        (PLAIN.encode("cp1252"), "not UTF-8"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(PLAIN.encode())[:-12], "ended before"),
        (b"PK\3\4", "save the table as CSV"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_by_row_and_column(load, content, cause):
    with pytest.raises(Invalid) as refusal:
        load(content)
    assert cause in str(refusal.value).partition("world.csv: ")[2]
