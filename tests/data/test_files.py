"""Users' files, as they save them."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from masklab.data.catalog import name_for_file, prepare
from masklab.data.profile import describe
from masklab.data.schema import TableOptions
from masklab.data.sources.files import read_file
from masklab.errors import DataError
from support import real_data, signal_frame

FRAME = signal_frame(n_rows=60).replace("green", "vert pâle")
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        file = tmp_path / "table.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(str(file), TableOptions(**{"target": "y"} | options))

    return read


def column(cells, separator=","):
    return f"x{separator}y\n" + "".join(f'"{c}"{separator}{i % 2}\n' for i, c in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1", "None", "-", "2.5"], {}, [1, None, None, 2.5]),
        (["None", "Norm", "?"], {}, ["None", "Norm", None]),
        (["007", "12"], {}, ["007", "12"]),
        (["12e34567", "1"], {}, ["12e34567", "1"]),
        (["$1,234.50", "-$2", "1e3"], {}, [1234.5, -2, 1000]),
        (["1.234,5", "7"], {}, [1234.5, 7]),
        (["1,234", "7"], {"decimal": "."}, [1234, 7]),
        (["-999.0", "3", "inf"], {"missing": ("-999",)}, [None, 3, None]),
        (["1970-01-03", "1970-01-01 12:00"], {}, [2, 0.5]),
        (["10.0", "20.5", ""], {"categorical": ("x",)}, ["10", "20.5", None]),
        (["01/02/1970", "3/1/70"], {"dates": "dmy"}, [31, 2]),
        (["01/02/1970", "1/13/1970 6:00 PM"], {}, [1, 12.75]),
        (["10/20/30", "20/30/50"], {}, ["10/20/30", "20/30/50"]),
        (["12/31/68", "01/01/70"], {"latest_year": 2000}, [-366, 0]),
        (["1.2.10", "10-12-14"], {}, ["1.2.10", "10-12-14"]),
        (["007", "12"], {"numeric": ("x",)}, [7, 12]),
        (["EU", "NA", "?"], {"not_missing": ("NA",)}, ["EU", "NA", None]),
    ],
)
def test_cells_get_their_right_values(read, cells, options, values):
    assert read(column(cells), **options).rows["x"].to_pylist() == values


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "header but no rows"),
        ("x,x,y\n1,2,0\n", {}, "two columns named 'x'"),
        ("x,y\n1,0\n2,1\n3,1,9\n4,0\n", {}, "Row 4 .* has 3 fields"),
        ("x,y\n1,a\n2,a\n", {}, "only 'a'"),
        ("y\n1\n0\n", {}, "only one column"),
        (b"PAR1 cut short", {}, "damaged Parquet"),
        (b"\x1f\x8b cut short", {}, "Cannot unpack"),
        (b"\x89PNG\x00\x00", {}, "not a table in a form"),
        (CLEAN, {"target": "amont"}, "Did you mean 'amount'"),
        (CLEAN, {"target": None}, "--target"),
        (CLEAN, {"drop": ("color",)}, "--drop: .* Did you mean 'colour'"),
        (CLEAN, {"time": "colour"}, "numbers or dates"),
        (CLEAN, {"time": "gappy"}, "is empty in"),
        (CLEAN, {"weight": "noise"}, "negative"),
        (CLEAN, {"id": "y"}, "both --target and --id"),
        (CLEAN, {"task": "regression"}, "needs numbers"),
        (CLEAN, {"target": "amount", "log_target": True}, "above 0"),
        (CLEAN, {"target": "colour", "task": "binary"}, "needs two classes"),
        (CLEAN.replace("yes", "YES", 2), {}, "both .*'YES'"),
        (CLEAN + ",,,,,All\n", {}, "'All' in a single row"),
        (column([*range(30), "refused"]), {}, "--missing 'refused'"),
        (column([*range(30), "07"]), {}, "--numeric 'x' or --categorical 'x'"),
        (CLEAN, {"numeric": ("colour",)}, "--numeric: 'colour' holds"),
        (column(["1,234", "7"]), {}, "--decimal"),
        (column(["01/02/2024", "03/04/2024"]), {}, "--dates dmy or --dates mdy"),
        (column(["12/15/63", "01/01/70"]), {}, "either century.*--latest-year"),
        (column([f"{n}{'.,'[n % 2]}5" for n in range(30)]), {}, "'x' mixes decimal marks"),
        (column(["13/02/2024", "03/14/2024"]), {}, "day first .* month first"),
        (column([*pd.date_range("2024", periods=30), "soon"]), {}, "holds dates, but also 'soon'"),
        ('x,y\n1,0\n2,"1\n3,1\n', {}, "never closed"),
        ('{"x": 1, "y": 0}\n{"x": 2,\n', {}, "Line 2 .* not a whole JSON object"),
        ('{"x": {"a": 1}, "y": 0}\n{"x": 2, "y": 1}\n', {}, "--drop 'x'"),
        (CLEAN, {"encoding": "klingon"}, "not known"),
        (CLEAN, {"encoding": "ascii"}, "not in ascii"),
        (column(["1.234", "7"], ";"), {}, "--decimal"),
        (column(["2024-02-30", "2024-01-01"]), {}, "'2024-02-30' is not one"),
        (pd.DataFrame({"x": [[1], [2]], "y": [0, 1]}).to_parquet(), {}, "--drop 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_a_type_is_settled_over_the_whole_file(read):
    cells = [*np.arange(50_000) % 5, "unsure"]
    assert read(column(cells)).schema.categorical == ("x",)


def test_decisions_are_told(read):
    notes = read(column(["Red", "red", "blue"])).notes
    assert notes == ("'x' holds both 'Red' and 'red', kept as two categories.",)
    assert read(column(["1", "None"])).notes == ("'None' is read as a gap in 'x'.",)
    assert "'None' is kept as a category" in read(column(["Norm", "None"])).notes[0]
    assert "read as a decimal point" in read(column(["114.900", "7"])).notes[0]
    assert "look like rows" in read('x,y\n"a,0\nb,1\n"c,0\nd,1\n').notes[0]
    assert "--not-missing NA" in read(column(["EU", "NA", "APAC"])).notes[0]


def test_typed_columns_keep_their_meaning(read):
    frame = pd.DataFrame(
        {
            "x": np.float32([-999.9, 1]),
            "wait": pd.to_timedelta(["36h", "0h"]),
            "until": np.array(["9999-12-31", "1970-01-02"], "datetime64[us]"),
            "who": [30_000_000_001.0, None],
            "day": pd.Categorical(["13/01/1970", "02/01/1970"]),
            "y": [0, 1],
        }
    )
    content = frame.to_parquet(use_deprecated_int96_timestamps=True, store_schema=True)
    rows = read(content, missing=("-999.9",), group="who", time="day").rows.to_pylist()
    assert [rows[0][name] for name in frame] == [None, 1.5, 2_932_896, "30000000001", 12, "0"]


def test_a_file_without_a_header_keeps_its_first_row(read):
    rows = read("5,0\n6,1\n", no_header=True, target="column_2").rows
    assert rows.to_pydict() == {"column_1": [5, 6], "column_2": ["0", "1"]}


def test_sparks_escaped_quotes_are_read(read):
    rows = read('x,y\n"say \\"a, b\\"",0\nc,1\nd,1\n').rows
    assert rows["x"].to_pylist() == ['say "a, b"', "c", "d"]


def test_a_zip_of_several_files_needs_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("export/loans.csv", CLEAN)
        archive.writestr("export/codes.csv", "a,b\n")
    with pytest.raises(DataError, match=r"--member.*loans\.csv"):
        read_file(str(tmp_path / "all.zip"), TableOptions(target="y"))
    table = read_file(str(tmp_path / "all.zip"), TableOptions(target="y", member="loans.csv"))
    assert len(table.rows) == 60


def test_a_file_never_takes_a_published_datasets_name():
    names = [name_for_file(path) for path in ("a/adult.csv", "criteo.tsv.gz", "=My loans (1).CSV")]
    assert names == ["adult-file", "criteo-file", "My-loans-1"]


@pytest.mark.parametrize(
    ("path", "options", "task", "n_rows", "n_columns"),
    [
        ("hmeq/hmeq.csv", {"target": "BAD"}, "binary", 5960, 12),
        (
            "ames/house.csv",
            {"target": "SalePrice", "log_target": True, "id": "Id"},
            "regression",
            1460,
            79,
        ),
        (
            "weather-aus/weatherAUS.csv.zip",
            {"target": "RainTomorrow", "time": "Date"},
            "binary",
            142_193,
            22,
        ),
    ],
)
def test_real_tables(store, path, options, task, n_rows, n_columns):
    found = describe(prepare(store, "real", real_data(path), TableOptions(**options)))
    assert (found["task"], sum(found["rows"].values()), len(found["columns"])) == (
        task,
        n_rows,
        n_columns,
    )


def test_the_readers_of_the_first_release_still_work():
    from masklab.data.cells import GAPS, read_column, settle_decimal
    from masklab.data.preprocessing import count_levels
    from masklab.data.sources.delimited import read_delimited

    raw, notes = read_delimited(b"Title\nx;y\n1,5;a\n;a\n", "t.csv", target="y")
    assert (raw.to_pydict(), len(notes)) == ({"x": ["1,5", ""], "y": ["a", "a"]}, 1)
    cells = raw["x"].combine_chunks()
    assert settle_decimal({"x": cells}, GAPS, commas_likely=True) == ","
    assert read_column("x", cells, gaps=GAPS, decimal=",").values.to_pylist() == [1.5, None]
    assert count_levels([raw], ["y"]) == {"y": {"a": 2}}
