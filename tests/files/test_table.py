import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import conformal_core as cc
from conformal_core.data import frames
from conformal_core.files import text, writing
from conformal_core.files.layout import Layout
from conformal_core.files.table import Options, Table
from conformal_core.study import typesetting
from tests.data import read_numbers

VALUES = [1.5, -20.25, 3.0, 1234.5, 1e-12]
ROWS = [["2024-01-0" + str(day + 1), str(value)] for day, value in enumerate(VALUES)]


def written(rows=ROWS, header=("date", "value"), separator=",", end="\n", cell=str):
    return "".join(
        separator.join(map(cell, row)) + end for row in [*([header] if header else []), *rows]
    )


def comma(cell):
    return cell.replace(".", ",")


SAVED = {
    "clean": written(),
    "semicolons and decimal commas": written(separator=";", cell=comma),
    "tabs": written(separator="\t"),
    "tabs and decimal commas": written(separator="\t", cell=comma),
    "byte-order mark": "\ufeff" + written([row[::-1] for row in ROWS], ("value", "date")),
    "CRLF": written(end="\r\n"),
    "CR": written(end="\r"),
    "no last newline": written()[:-1],
    "quoted": written(cell='"{}"'.format),
    "quoted decimal commas": written(cell=lambda cell: f'"{comma(cell)}"'),
    "thousands": written().replace("1234.5", '"1,234.5"'),
    "blank rows": "\n" + written(end="\n\n"),
    "rows of separators": written(end='\n,\n"",""\n'),
    "trailing separators": written(end=",\n"),
    "title": "Flow, by day\n\n" + written(),
    "padded title": "Flow in 2024,\n" + written(),
    "title like the column": "value,\n" + written(),
    "other case and spaces": written(header=(" Date", " VALUE "), separator=", "),
    "other dates": written().replace("2024-01-0", "1/2/0").replace("1/2/03", '"Jan 3, 2024"'),
    "newline in a cell": written().replace("2024-01-02", '"a ""long""\n\nnote"'),
    "hash": written().replace("2024-01-02", "#N/A"),
    "one column": written([row[1:] for row in ROWS], ["value"]),
    "one column of decimal commas": written([row[1:] for row in ROWS], ["value"], cell=comma),
    "JSON Lines": "".join(f'{{"date": "x", "value": {value}}}\n\n' for value in VALUES),
}


@pytest.fixture
def read(tmp_path):
    def read(content, column="value", **options):
        (path := tmp_path / "f.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_numbers(path, [column], Options(**options)).ravel().tolist()

    return read


@pytest.mark.parametrize("block", [7, 2**22])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, monkeypatch, form, block):
    monkeypatch.setattr(text, "BLOCK", block)
    assert read(SAVED[form]) == VALUES


def test_a_column_without_a_header_keeps_its_first_value(read):
    assert read("\n".join(map(str, VALUES)), "1") == VALUES


@pytest.mark.parametrize(
    ("header", "column"), [(("time", "101"), "101"), (("time", "2"), "2"), (("", "0"), "0")]
)
def test_a_header_may_hold_numbers(read, header, column):
    assert read(written(header=header), column) == VALUES


def test_types_are_not_guessed_from_the_first_rows(read):
    assert read("value\n" + "1\n" * 30_000 + "2.6\n")[-1] == 2.6


def test_an_encoding_is_named_and_then_obeyed(read):
    content = written().replace("2024-01-02", "März")
    with pytest.raises(cc.ConformalError, match=r"line 3: .*--encoding"):
        read(content.encode("cp1252"))
    assert (
        read(content.encode("cp1252"), encoding="cp1252")
        == read(content.encode("utf-16"), encoding="utf-16")
        == VALUES
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "a,value\n1,2\n\n3,\n",
            'f.csv, line 4, column "value": the cell is empty. Pass --skip-missing',
        ),
        ('a,value\n"x\ny",2\nb,3\nc,n/a\n', 'line 5, column "value": "n/a" is not a number'),
        ("value\n1\n2\ninf\n", 'line 4, column "value": "inf" is not a number'),
        ("value\nabc\n1\n2\n", 'line 2, column "value": "abc"'),
        ("a,value\n1,2\n3,4\n5,6,7\n", "line 4: it has 3 cells"),
        ("value,a\n1,2\n3\n5,6\n", "line 3: it has 1 cells"),
        ('a,value\nx,1\n"big,3\nx,4\n"big,5\n', "line 3: a quote is out of place"),
        ('value\n1\n""\n3\n', 'line 3, column "value": the cell is empty'),
        ("a,rate\n1,2\n", 'Unknown column "value".*Choices: a, rate'),
        ("value,value\n1,2\n", "2 columns named"),
        ("1,5\n2,5\n", "one number or two"),
        ('value\n"1,234"\n987\n', "thousands or in decimals"),
        ("a;value\nx;1.234\ny;987\n", "thousands or in decimals"),
        ("a;value\nx;1,5\ny;2,5\nz;3.5\n", 'line 4, column "value"'),
        ("a,value\nx,1\ny,2\nTotal,3\n", "line 4: this looks like a summary"),
        ('{"value": 1}\n{"value": \n', "line 2: it is not valid JSON"),
        ('{"value": 1}\n{"other": 2}\n', 'line 2, column "value": the cell is empty'),
        ('{"value": 1}\n{"value": NaN}\n', 'line 2, column "value": "NaN" is not a number. Pass'),
        ("", "no rows"),
        ("value\n", "no rows of data"),
        ("value\n1\n" + "9" * 2**21, "line 3: it is over the limit"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_file_is_named_with_its_line_and_column(read, content, message):
    with pytest.raises(cc.ConformalError, match=message):
        read(content)


def test_the_decimal_mark_can_be_given(read):
    assert read("1,5\n2,5\n", "1", decimal=",") == [1.5, 2.5]
    assert read("1,5\n2,5\n", "2", decimal=".") == [5, 5]
    assert read("a;value\nx;1.234\ny;987\n", decimal=",") == [1234, 987]


def test_workbooks_and_parquet_keep_every_digit_and_every_id(tmp_path):
    ids = ["007", "7", "NA", "1.10", "x"]
    pl.DataFrame({"id": ids, "value": VALUES}).write_parquet(tmp_path / "a[1].parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(
            [["A title"], [], ["id", "value"], *zip(ids, VALUES, strict=True)], 1
        ):
            sheet.write_row(number, 1, row)
    for name in "a[1].parquet", "a.xlsx":
        table = Table(tmp_path / name, ["id", "value"], Options())
        (chunk,) = table.chunks([table.find("value")], {"id": table.find("id")})
        assert (chunk.numbers.ravel().tolist(), chunk.texts["id"].to_list()) == (VALUES, ids)
        (tmp_path / name).write_bytes(b"damaged")
        with pytest.raises(cc.ConformalError, match="Cannot read"):
            read_numbers(tmp_path / name, ["value"])


@given(content=st.text('value,;\t"\n\r 12.-{}:\0é', max_size=60))
def test_any_text_gives_numbers_or_a_clear_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(
        "a,value\n1,2\n" * (len(content) % 2) + content, newline=""
    )
    try:
        assert np.isfinite(read_numbers(path, ["value"])).all()
    except cc.ConformalError as error:
        assert "any.csv" in str(error)


def test_users_text_stays_text():
    names = ["=1+1", "@x", "-2+3", "-1", "a,b"]
    cells = pl.read_csv(
        io.StringIO(writing.as_csv([{"id": name} for name in names])), infer_schema=False
    )
    assert cells["id"].to_list() == ["'=1+1", "'@x", "'-2+3", "-1", "a,b"]
    assert r"\textbackslash{}input\{x\} 5\% \& a\_b" in typesetting.as_latex(
        [["h", "i"], [r"\input{x} 5% & a_b", ""]], ""
    )
    assert r"a\|\<b\>" in typesetting.as_markdown([["h", "i"], ["a|<b>", ""]], "")
    assert writing.printable("a\x1b[2J\n") == r"a\x1b[2J\n"


def test_an_output_has_the_text_that_pythons_own_writer_gives(rng):
    floats = rng.normal(size=300) * 10.0 ** rng.integers(-20, 20, 300)
    floats[:8] = 0.0, -0.0, 1.0, 1e-4, 1e16, np.nan, np.inf, 5e-324
    columns = {
        "float": floats,
        "whole": np.arange(300) - 5,
        "flag": floats > 0,
        "mixed": [None, "", 'a "b"', "a,b", "a\nb", " é ", -1e-7, True, (1, 2), 3] * 30,
    }
    listed = (np.asarray(cells).tolist() for cells in list(columns.values())[:3])
    rows = zip(*listed, columns["mixed"], strict=True)
    csv.writer(expected := io.StringIO()).writerows([columns, *rows])
    assert writing.csv_of(writing.as_cells(columns)).decode() == expected.getvalue()


@given(rows=st.lists(st.lists(st.text('a,"\n é', max_size=4), min_size=2, max_size=2), max_size=4))
def test_any_cells_that_python_quotes_are_read_back(rows):
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows([*r, "x"] for r in rows)
    lines = [line + "\n" for line in buffer.getvalue().split("\n")[:-1]]
    pieces = list(text.pieces(iter(lines), Layout(",", ["a", "b", "c"], 0), True, [0, 1]))
    found = [row[:2] for frame, _ in pieces for row in frame.rows()]
    assert not any(faults for _, faults in pieces)
    assert [[(c or "").strip() for c in row] for row in found] == [
        [cell.strip() for cell in row] for row in rows
    ]


@pytest.mark.parametrize("kind", [pl.Int8, pl.String, pl.Categorical, pl.Enum(["3", "5", "7"])])
def test_a_polars_column_is_numbered_in_the_order_of_its_first_rows(kind):
    column = pl.concat([pl.Series(["7", None]), pl.Series(["3", "7", None])]).cast(kind)
    places, distinct = frames.factorize(column, 5, "ids")
    assert (places.tolist(), distinct) == ([0, 1, 2, 0, 1], column[:3].to_list())
    assert frames.grouped(places, np.bincount(places)).tolist() == [0, 3, 1, 4, 2]


@given(st.lists(st.integers(-1, 6), max_size=8), st.sampled_from([np.array, pd.Series]))
def test_integers_are_numbered_as_a_list_of_them_is(items, container):
    column = container(np.array(items, np.int8))
    places, distinct = frames.factorize(column, len(items), "ids")
    assert distinct == list(dict.fromkeys(items)) and list(column) == items
    assert [distinct[place] for place in places] == items
