import gzip
import io

import pandas as pd
import pytest

from fastmlp.tabular import reading
from fastmlp.tabular.reading import find_column, read_table
from fastmlp.tabular.writing import write_csv

HEAD, BODY = (
    "town,size,price,day\n",
    "Nîmes,1200,1.5,2024-01-02\nNone,35,,2024-03-14\nOslo,7,-2.25,2024-05-06\n",
)
CLEAN = HEAD + BODY
EXPECTED = {
    "town": ["Nîmes", "None", "Oslo"],
    "size": [1200, 35, 7],
    "price": [1.5, float("nan"), -2.25],
    "day": pd.to_datetime(["2024-01-02", "2024-03-14", "2024-05-06"]).as_unit("us"),
}
GERMAN = "town;size;price;day\nNîmes;1.200;1,5;02.01.2024\nNone;35;;14.03.2024\nOslo;7;-2,25;06.05.2024\n"
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "german": GERMAN,
    "german with a title": "Sales, by town\nMarch, 2024\n" + GERMAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + GERMAN,
    "titles": "Sales,,,\nExported,2024-06-01,,\n,,,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\nOslo", "\n\n,,,\n  \nOslo") + ",,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": HEAD + BODY.replace("\n", ",\n"),
    "empty margin": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "money": CLEAN.replace("1200", '"1,200"').replace("1.5", "$1.50").replace("-2.25", "($2.25)"),
    "spaces between": CLEAN.replace(",,", ",NA,").replace(",", "   ").replace("\n", " \n "),
    "numpy's header": "# " + CLEAN.replace(",,", ",NA,").replace(",", " "),
    "json lines": pd.DataFrame(EXPECTED).to_json(orient="records", lines=True, date_format="iso"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("case", SAVED)
def test_files_as_people_save_them(read, case):
    pd.testing.assert_frame_equal(read(SAVED[case]), pd.DataFrame(EXPECTED), check_dtype=False)


FOOTERS = {
    "total": "Total,1242,-0.75,\n",
    "total and average": "\nTOTAL (3 towns),1242,,\nAverage,414,-0.38,\n",
    "all": "All,1242,-0.75,\n",
    "bare sums": ",1242,-0.75,\n",
    "source": "Source: town halls, 2024\n",
    "padded note": "* provisional,,,\n",
    "notes after a gap": ",,,\nAll figures are rounded,,,\nand may not add up,,,\n",
    "rule": "-----\n",
    "row count": "(3 rows)\n\n",
    "total, then a note": "Summe,1242,,\nPrinted by the office",
}


@pytest.mark.parametrize("case", FOOTERS)
def test_footers_are_left_out_with_a_warning(read, case):
    with pytest.warns(UserWarning, match="left out"):
        frame = read(CLEAN + FOOTERS[case])
    pd.testing.assert_frame_equal(frame, pd.DataFrame(EXPECTED), check_dtype=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (CLEAN + "Rome,,,\n", 4),
        (CLEAN + "Oslo\n", 4),
        (CLEAN + "Rome\n", 4),
        (CLEAN + "Source Code,2011\n", 4),
        (CLEAN + "Alien: Covenant,,,\n", 4),
        (CLEAN + "Average,410,7,\n", 4),
        ("grade,n\ngood,4\npoor,1\nfair,4\naverage,3\n", 4),
        ("name,2023,city\nann,5,Rome\ncy,pending,Oslo\n" + "bo,7,Bonn\n" * 9, 11),
        ("name,NA,city\ncy,pending,Rome\n" + "bo,7,Oslo\n" * 9, 10),
        ("name,,city\ncy,pending,Oslo\n" + "bo,7,Oslo\n" * 9, 10),
        (CLEAN + "Total,5,1,\n", 4),
        (CLEAN + ",1242,8,\n", 4),
        (CLEAN + "Note: closed,5,1,2024-01-01\n", 4),
        ('n,m,text\n1,2,a\n3,4,"b\nSource: c"\n', 2),
        ("text,label\ngood,a\nbad,b\nNote: fine,\n", 3),
        ("text\ngood\nSource: me\n", 2),
        ("title,n,m\nBug: crash,1,2\nIdea: speed,3,4\nBug: hang,5,6\nBug: typo,,\n", 4),
        ("shop,n\nAldi,1\nLidl,2\nTotal Wine,3\nSpar,4\nCoop,5\nTotal Tools,6\n", 6),
        ("0,1,2\n5,3,4\n0,1,2\n7,7,7\n", 3),
        ("grade,n\naverage,2\npoor,1\ngood,3\naverage,2\n", 4),
    ],
)
def test_rows_that_resemble_footers_are_data(read, content, rows):
    assert len(read(content)) == rows


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("head", [HEAD, HEAD.replace("size", '"floor\nsize"')])
def test_joined_files_repeat_the_header(read, mark, head):
    with pytest.warns(UserWarning, match="repeat the header"):
        frame = read((mark + head + BODY) * 3)
    pd.testing.assert_frame_equal(frame, read(head + BODY * 3))


@pytest.mark.parametrize("label", ["East Total", "Subtotal", "TOTAL"])
@pytest.mark.parametrize("end", ["", "Grand Total,2484,-1.5,\n", "Average,414,,\n"])
def test_subtotals_are_left_out(read, label, end):
    with pytest.warns(UserWarning, match="left out"):
        frame = read(HEAD + (BODY + f"{label},1242,-0.75,\n") * 2 + end)
    pd.testing.assert_frame_equal(frame, read(HEAD + BODY * 2))


@pytest.mark.parametrize("row", ["-,-,-,-", "----,----,-----,---"])
def test_a_row_of_dashes_is_not_data(read, row):
    with pytest.warns(UserWarning, match="dashes"):
        pd.testing.assert_frame_equal(read(f"{HEAD}{row}\n{BODY}"), read(CLEAN))


@pytest.mark.parametrize("separator", ", \t")
def test_a_header_that_lacks_the_rows_names(read, separator):
    frame = read('"a","b"\n"x",1.5,2\n"y",3.5,4\n"z",5,6\n'.replace(",", separator))
    assert frame.to_dict("list") == {"1": ["x", "y", "z"], "a": [1.5, 3.5, 5], "b": [2, 4, 6]}


@pytest.mark.parametrize("row", ['1.5   2\t"a b"', "a    1.5    c"])
def test_aligned_columns_beside_names(read, row):
    assert read(f"{row}\n" * 5, header=False).shape == (5, 3)


@pytest.mark.parametrize("title", ["", "Sales,,\n"])
def test_dates_may_name_columns_of_numbers(read, title):
    assert list(read(title + "shop,Q1 2024,2024-06\na,1,2\nb,3,4\nc,5,6\n")) == ["shop", "Q1 2024", "2024-06"]


def test_long_whole_numbers_are_exact(read):
    assert read("a,b\n12345678901234567,1\n")["a"].tolist() == [12345678901234567]


def test_a_phrase_is_one_column(read):
    assert read("net weight\n5 kg\n7 kg\n").to_dict("list") == {"net weight": [5, 7]}


def test_further_words_for_a_gap(read):
    frame = read("a,b\n1,x\n-999,tbd\ntbd,y\n3,z\n", missing=["-999", "tbd"])
    assert frame.fillna({"a": 0, "b": ""}).to_dict("list") == {"a": [1, 0, 0, 3], "b": ["x", "", "y", "z"]}


def test_long_runs_of_spaces_and_many_equal_names(read):
    """Either took minutes when the work was quadratic."""
    gap = " " * 100_000
    assert read(f"a{gap}b,c\n$1{gap}x,2\n").shape == (1, 2)
    assert reading._column_names(["a"] * 20_000, ())[-1] == "a.19999"


def test_a_note_under_rows_that_start_with_a_hash(read):
    with pytest.warns(UserWarning, match="left out"):
        assert len(read("order,kind,n\n#1,a,1\n#2,b,2\n#3,a,3\nSource: shop,,\n")) == 3


def test_codes_keep_their_spelling_far_below_words(read):
    frame = read("code,n\n" + "A1,1\n" * 50 + "007,2\n" * 600_000)  # pandas reads this in several blocks
    assert frame["code"].value_counts().to_dict() == {"007": 600_000, "A1": 50}


def test_parquet_and_other_encodings(read):
    expected = pd.DataFrame(EXPECTED)
    pd.testing.assert_frame_equal(read(expected.to_parquet()), expected)
    for encoding in ("cp1252", "utf-16"):
        pd.testing.assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding), expected)


COUNTED = "a;b\n" + "".join(f"{n};x\n" for n in range(300))
REFUSED = {
    "empty": ("", "empty"),
    "header only": (HEAD, "no data rows"),
    "no header": (BODY, "header=False"),
    "no header over text": ("a,x\nb,x\na,y\n", "header=False"),
    "units": (HEAD + ",m2,$,\n" + BODY, "units"),
    "units among dashes": ("a,b,c\n-,kg,-\n" + "x,1,y\n" * 5, "units"),
    "broken record": ('{"a": 1}\n{"a": \n', "line 2 is not one JSON object"),
    "json array": ('[\n{"a": 1}\n]', "line 1 is not one JSON object, as in JSON Lines"),
    "a gap among spaces": ("a  b  c\n" + "1  2  3\n" * 9 + "4     6\n", "data row 10 has fewer cells"),
    "a name with a space": ("n  unit price\n" + "1  2.5\n" * 9, "quotation marks around a name"),
    "words under a nameless column": ("a,b,\nx,tbd,tbd\n" + "y,1,2\n" * 5, "x,tbd,tbd"),
    "long row": (CLEAN + "Rome, Italy,1,2,2024-01-01\n", "data row 4 has more cells"),
    "late long row": (COUNTED + "1;2;3;4;5\n", "line 302 has more cells"),
    "open quote": (CLEAN + '"Rome,1,2,2024-01-01\n', "quotation mark"),
    "typo": (COUNTED + "about 5;x\n", "'a', data row 301: 'about 5'"),
    "late 1.234": (COUNTED + "1.234;x\n", "'a'.*'1.234'.*decimal="),
    "day or month": ("a,b\n01/02/2024,x\n", "'a'.*'01/02/2024'.*dayfirst="),
    "cp1252": (CLEAN.encode("cp1252"), "encoding="),
    "workbook": (b"PK\x03\x04", "save the table as CSV"),
    "nested parquet": (pd.DataFrame({"a": [[1, 2]]}).to_parquet(), "'a' holds lists"),
    "cut gzip": (SAVED["gzip"][:-9], "truncated"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_errors_name_the_cause(read, case):
    content, message = REFUSED[case]
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 500)
    with pytest.raises(ValueError, match="limit"):
        read(gzip.compress(b"a,b\n" + b"1,2\n" * 1000))


@pytest.mark.parametrize(
    "labels",
    [["None", "NA", "x"], ["007", "7", "8"], ["None", "1", "2"], ["1.1", "1.10", "2"], ["TRUE", "false"]],
)
def test_labels_are_kept(read, labels):
    assert read("x,y\n" + "".join(f"1,{label}\n" for label in labels), target="Y")["y"].tolist() == labels


def test_whole_labels_stay_whole_beside_missing_ones(read):
    assert list(map(str, read("x,y\n1,0\n2,\n3,1\n", target="y")["y"].dropna())) == ["0", "1"]


def test_one_row_is_read_like_the_training_file(read):
    trained = read("code;size;day\nA1;1.234,5;14/03/2024\n").attrs
    row = read("CODE;Size;day;note\n12;1.200;01/02/2024;03/04/2024\n", infer=False, **trained)
    assert row.to_dict("records") == [
        {"code": "12", "size": 1200, "day": pd.Timestamp("2024-02-01"), "note": "03/04/2024"}
    ]
    with pytest.raises(ValueError, match=r"'size'.*'big'"):
        read("code,size\nA1,big\n", infer=False, **trained)


def test_rows_of_missing_values_and_short_rows_are_data(read):
    assert read("a,b\n1,2\nNA,NA\n,\n3\n4,5\n").fillna(0).to_numpy().tolist() == [
        [1, 2],
        [0, 0],
        [3, 0],
        [4, 5],
    ]


def test_column_names(read):
    frame = read(",a,a,A,Net Price\n0,1,2,3,4\n")
    assert list(frame) == ["1", "a", "a.1", "A", "Net Price"]
    assert [find_column(frame, name) for name in ("A", "net_price")] == ["A", "Net Price"]
    with pytest.raises(ValueError, match=r"'b'.*'Net Price'"):
        find_column(frame, "b")
    with pytest.raises(ValueError, match="two columns"):
        read("a,a\n1,2\n", target="a")
    wrapped = read('"Support \nCalls",Churned?\n1,no\n', target="churned")
    assert list(wrapped) == ["Support Calls", "Churned?"]
    assert list(read("0,1,2\n5,3,4\n")) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("file", "shape", "numbers", "missing"),
    [
        ("adult-train.csv", (32561, 15), 6, 4262),
        ("adult-test.csv", (16281, 15), 6, 2203),
        ("bank-full.csv.gz", (45211, 17), 7, 0),
        ("california_housing.csv", (20640, 10), 9, 207),
        ("letter.csv", (20000, 17), 16, 0),
        ("telco_churn.csv", (7043, 21), 4, 11),
    ],
)
def test_public_tables(shared_data, file, shape, numbers, missing):
    frame = read_table(shared_data / "tables" / file, header="adult" not in file)
    assert (frame.shape, frame.select_dtypes("number").shape[1]) == (shape, numbers)
    assert frame.isna().sum().sum() == missing


def test_written_text_stays_text():
    file = io.StringIO()
    write_csv([("=y", pd.Series(["=1+1", "-1", "-a", "a,b", None])), ("n", [-1.5, 2, 3, 4, 5])], file)
    assert file.getvalue() == "'=y,n\n'=1+1,-1.5\n-1,2.0\n'-a,3.0\n\"a,b\",4.0\n,5.0\n"
