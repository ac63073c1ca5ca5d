"""Every form of a table gives the clean file's dataset, read whole or piece by piece."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from masklab.data import limits
from masklab.data.catalog import prepare
from masklab.data.schema import ROW_ID, TableOptions
from masklab.data.sources import pieces
from masklab.data.sources.files import read_file
from masklab.errors import DataError
from support import signal_frame

FRAME = signal_frame(n_rows=90).replace("green", "vert pâle")
FRAME.insert(0, "code", ["007", "12e34567", "12"] * 30)
FRAME.insert(1, "opened", pd.date_range("2023-12-01", periods=90, freq="2D"))
CLEAN = FRAME.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")
THIRDS = [FRAME[:30], FRAME[30:60], FRAME[60:]]


def dated(form):
    return FRAME.to_csv(index=False, date_format=form).encode()


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
            writer.sheets[name]["B1"] = "Loans, by month"
    return file.getvalue()


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"export/{name}", content)
    return file.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("../table.csv")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def arrow(writer):
    table = pa.Table.from_pandas(FRAME)
    with writer(sink := pa.BufferOutputStream(), table.schema) as out:
        out.write_table(table, max_chunksize=40)
    return sink.getvalue().to_pybytes()


def json_lines(frame):
    return frame.to_json(orient="records", lines=True, date_format="iso").encode()


FORMS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "bars": FRAME.to_csv(index=False, sep="|").encode(),
    "runs of spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NA", quoting=2)
    .replace('" ', '"   ')
    .encode(),
    "all quoted": FRAME.to_csv(index=False, quoting=1).encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr alone": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "combining accents": CLEAN.replace("â", "a\u0302", 1).encode(),
    "title and empty rows": f"Loans,,,,,,,\n\n{CLEAN},,,,,,,\n\n".encode(),
    "excel's separator line": f"sep=,\n{CLEAN}".encode(),
    "header repeated": "".join(third.to_csv(index=False) for third in THIRDS).encode(),
    "totals row": f"{CLEAN}Total,,12.5,3,1,,,\n".encode(),
    "totals and a remark": f"{CLEAN}Sum (all),,1,3,,,,\nMean,,2,,,,,\nBy us,,,,,,,\n".encode(),
    "a database's count": f"{CLEAN}(90 rows)\n".encode(),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=1).replace('","', '", "').encode(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0.1").to_csv().encode(),
    "r's row names": FRAME.set_axis(range(5, 185, 2)).to_csv(index_label=False, quoting=1).encode(),
    "dotted short dates": dated("%d.%m.%y"),
    "index column": FRAME.to_csv().encode(),
    "r's row numbers": FRAME.set_axis(range(1, 91)).to_csv(index_label=False).encode(),
    "separator at line ends": f"{HEADER}\n{BODY.replace(chr(10), ',' + chr(10))}".encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "gaps spelt out": FRAME.to_csv(index=False, na_rep="N/A").encode(),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y 12:00 AM"),
    "dotted dates": dated("%d.%m.%Y"),
    "named months": dated("%d-%b-%Y"),
    "long dates": dated("%B %d, %Y"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"t.csv": CLEAN, "._t.csv": "x"}),
    "tar.gz": tarred(CLEAN.encode()),
    "xlsx": workbook(About=pd.DataFrame({"made by": ["us"], "on": [1]}), Loans=FRAME),
    "json lines": json_lines(FRAME),
    "json lines without nulls": json_lines(FRAME).replace(b',"shape":null', b""),
    "json list": FRAME.to_json(orient="records", date_format="iso", indent=1).encode(),
    "parquet": FRAME.to_parquet(),
    "parquet in row groups": FRAME.to_parquet(row_group_size=20),
    "parquet in a zip": zipped(**{"t.parquet": FRAME.to_parquet()}),
    "parquet with categories": FRAME.astype({"colour": "category"})
    .set_axis(range(180, 0, -2))
    .to_parquet(),
    "arrow": arrow(pa.ipc.new_file),
    "arrow stream": arrow(pa.ipc.new_stream),
}


@pytest.fixture
def fingerprint(store, tmp_path):
    def fingerprint(content, **options):
        if isinstance(content, bytes):
            (tmp_path / "table").write_bytes(content)
            content = tmp_path / "table"
        return prepare(
            store, "t", str(content), TableOptions(target="Y", **options)
        ).info.fingerprint

    return fingerprint


def test_the_clean_file_has_the_frames_values(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    rows = read_file(str(tmp_path / "t.csv"), TableOptions(target="y")).rows.to_pydict()
    opened = FRAME.opened.dt
    expected = FRAME.assign(
        opened=(FRAME.opened - pd.Timestamp(0)).dt.days,
        **{"opened.month": opened.month, "opened.weekday": opened.weekday},
    )
    assert rows == expected.astype(object).where(expected.notna(), None).to_dict("list")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_dataset(fingerprint, store, either_way, form):
    clean, found = fingerprint(CLEAN.encode()), fingerprint(FORMS[form])
    if form in ("semicolons and decimal commas", "day first", "month first"):
        # Their notation is part of the fingerprint, as a model reads later rows by it.
        clean, found = (training_rows(store / "tables" / name) for name in (clean, found))
    assert found == clean


def training_rows(folder):
    shards = [file.read_table().to_pandas() for file in (folder / "default/train").files("")]
    return pd.concat(shards).sort_values(ROW_ID).to_csv(index=False)


def test_a_changed_cell_or_order_of_rows_does_not(fingerprint, either_way):
    changed = [CLEAN, CLEAN.replace("12e34567", "12e34568", 1), FRAME[::-1].to_csv(index=False)]
    assert len({fingerprint(text.encode()) for text in changed}) == 3


def test_folders_and_globs_are_read_in_the_order_of_their_names(fingerprint, either_way, tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    for number, third in zip((1, 2, 10), THIRDS, strict=True):
        third[FRAME.columns[:: 1 if number < 10 else -1]].to_parquet(folder / f"p-{number}.parquet")
    for name in ("_SUCCESS", ".p-1.parquet.crc", "README.md"):
        (folder / name).write_text("not rows")
    assert fingerprint(folder) == fingerprint(CLEAN.encode())
    FRAME.to_csv(folder / "other.csv")
    with pytest.raises(DataError, match=r"several kinds.*\*\.parquet"):
        fingerprint(folder)
    assert fingerprint(folder / "**" / "*.parquet") == fingerprint(CLEAN.encode())
    THIRDS[0].drop(columns="noise").to_parquet(folder / "p-11.parquet")
    with pytest.raises(DataError, match=r"p-11\.parquet lacks 'noise'"):
        fingerprint(folder / "*.parquet")


def test_partition_folders_become_a_column_and_types_are_reconciled(tmp_path):
    for region, x in (("north%20east", [1, 2]), ("south", [0.5, None]), ("west", ["7", "?"])):
        (tmp_path / f"region={region}").mkdir()
        pq.write_table(pa.table({"x": x, "y": [0, 1]}), tmp_path / f"region={region}/0.parquet")
    rows = read_file(str(tmp_path), TableOptions(target="y")).rows
    assert rows["x"].to_pylist() == [1, 2, 0.5, None, 7, None]
    assert rows["region"].to_pylist()[1:3] == ["north east", "south"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace("vert pâle", "зелёный"), {"encoding": "cp1251"}),
        (CLEAN.replace("vert pâle", "緑"), {"encoding": "shift_jis"}),
    ],
    ids=["cp1251", "shift_jis"],
)
def test_other_encodings_are_named(fingerprint, content, options):
    assert fingerprint(content.encode(*options.values()), **options) == fingerprint(
        content.encode()
    )


def test_other_separators_and_sheets_are_named(fingerprint):
    clean, two = fingerprint(CLEAN.encode()), workbook(Old=FRAME[:50], New=FRAME)
    assert fingerprint(CLEAN.replace(",", "~").encode(), separator="~") == clean
    with pytest.raises(DataError, match=r"Pick one sheet .* --member.* Old, New"):
        fingerprint(two)
    assert fingerprint(two, member="New") == clean


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("MAX_COLUMNS", 7, CLEAN.encode(), "8 columns, and the limit is 7"),
        ("MAX_COLUMNS", 7, FORMS["parquet"], "8 columns, and the limit is 7"),
        ("MAX_COLUMNS", 7, FORMS["json lines"], "8 columns, and the limit is 7"),
        ("MAX_UNPACKED_BYTES", 999, FORMS["zip"], "unpacks to more than"),
        ("MAX_UNPACKED_BYTES", 999, FORMS["gzip"], "unpacks to more than"),
        ("MAX_WHOLE_BYTES", 999, FORMS["xlsx"], "must be read in one go"),
        ("ANY_PACKING_BELOW", 0, gzip.compress(b"x,y\n" + b"1,0\n" * 10**6), "500 times its size"),
        ("MIB", 2**20, CLEAN.replace("red", "r" * 2**20 + "ed", 1).encode(), "--drop 'colour'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_past_a_limit_is_refused(fingerprint, monkeypatch, limit, value, content, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match=message):
        fingerprint(content)


def test_an_endless_line_is_refused_before_it_is_all_read(fingerprint, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 10_000)
    noise = np.random.default_rng(0).bytes(25 * 2**20).hex().encode()
    with pytest.raises(DataError, match="a line of over 16 MiB"):
        fingerprint(CLEAN.encode() + noise)
