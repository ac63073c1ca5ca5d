"""Criteo's display advertising challenge of 2014: train.txt, its archive, or the CSV form."""

import hashlib
from codecs import BOM_UTF8
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from masklab.data.cells import Reading
from masklab.data.dealing import Keys
from masklab.data.large import Drawn, LargeDraft
from masklab.data.plan import Plan
from masklab.data.schema import Origin, Schema, TableOptions
from masklab.data.sides import TEST, TRAIN, VAL, Sides
from masklab.data.sources.delimited import opened
from masklab.data.sources.files import Part, Source
from masklab.data.sources.layout import Layout
from masklab.data.sources.lines import Text
from masklab.data.sources.packing import Content
from masklab.data.sources.paths import File, find_files
from masklab.errors import DataError

N_ROWS = 45_840_617
CUTS = (0.75, 0.80)  # MET's three sizes add up to more rows than there are; its 75% and 20% hold
TARGET = "Label"
NUMERIC = tuple(f"I{number}" for number in range(1, 14))
CATEGORICAL = tuple(f"C{number}" for number in range(1, 27))
HEADER = (TARGET, *NUMERIC, *CATEGORICAL)
# Of the published file's first row. A file of the same size with another is not taken for it.
_FIRST_ROW_SHA256 = "0b4fa98236bf43be"

_TYPES = (pa.string(), *[pa.float64()] * len(NUMERIC), *[pa.string()] * len(CATEGORICAL))
_MEMBERS = ("train.txt", "train.csv")
_FILES = ("train.txt", "train.csv", "*.tar.gz", "*.zip", "train*.txt*", "train*.csv*")
_PLAN = Plan(
    schema=Schema(numeric=NUMERIC, categorical=CATEGORICAL, target=TARGET, task="binary"),
    readings={
        name: Reading("number" if name in NUMERIC else "text") for name in (*HEADER[1:], TARGET)
    },
)


def locate(root: Path, *, is_named: bool) -> Path:
    """In the shared data folder, any train.csv could be another dataset's."""
    for folder in (root / "criteo", root / "dac", *([root] if is_named else [])):
        for pattern in _FILES:
            if found := sorted(folder.glob(pattern)):
                return found[0]
    for archive in ("dac.tar.gz", "kaggle-display-advertising-challenge-dataset.tar.gz"):
        if (root / archive).is_file():
            return root / archive
    raise DataError(
        f"criteo is not in {root}. Its licence must be accepted first, so download the Kaggle "
        "Display Advertising Challenge dataset from Criteo AI Lab (ailab.criteo.com), and put its "
        f"archive or train.txt in {root / 'criteo'}. For a copy elsewhere, set MASKLAB_DATA or "
        "run: masklab prepare criteo --from PATH"
    )


def open_criteo(path: str) -> LargeDraft:
    files, notes = find_files(path)
    parts = [_open(file) for file in files]
    source = Source(path, [part for part, _ in parts], TableOptions(target=TARGET), notes)
    return LargeDraft("criteo", source, _PLAN, partial(_draw, parts[0][1]))


def _open(file: File) -> tuple[Part, list[str]]:
    """The file, and its first row."""
    text = Text.of(Content.of(file, None, usual=_MEMBERS), None)
    first, second = [*text.head.removeprefix(BOM_UTF8).splitlines(keepends=True)[:2], b"", b""][:2]
    separator = "\t" if b"\t" in first else ","
    fields = [
        cell.strip('"') for cell in first.decode(errors="replace").strip("\r\n").split(separator)
    ]
    has_header = tuple(fields[-len(HEADER) :]) == HEADER
    has_id = has_header and len(fields) == len(HEADER) + 1
    if len(fields) != len(HEADER) + has_id or not (has_header or fields[0] in ("0", "1")):
        raise DataError(
            f"{file.label} is not Criteo's train.txt: its first row has {len(fields)} fields, not "
            "a label of 0 or 1, 13 counts and 26 categories. The challenge's test file has no "
            "labels, and is not used. To prepare a table of your own, give it another name."
        )
    layout = Layout(
        source=file.label,
        header=("Id",) * has_id + HEADER,
        separator=separator,
        n_bytes=text.head.index(first) + len(first) * has_header,
        n_lines=int(has_header),
        types=(pa.string(),) * has_id + _TYPES,
    )
    row = (second if has_header else first).decode(errors="replace").strip("\r\n")
    return Part(file, opened(text, layout, [])), row.split(separator)[-len(HEADER) :]


def _draw(first_row: list[str], keys: Keys) -> Drawn:
    labels = set(keys.table.rows[TARGET].unique().to_pylist())
    if odd := labels - {"0", "1"}:
        raise DataError(
            f"Criteo's labels are 0 and 1, and this copy has {odd.pop() or ''!r}. "
            "Download it again."
        )
    side = np.full(len(keys), TEST, dtype=np.int8)
    side[: round(CUTS[1] * len(keys))] = VAL
    side[: round(CUTS[0] * len(keys))] = TRAIN
    origin: Origin = "whole"
    notes: tuple[str, ...] = ()
    is_published = (
        hashlib.sha256("\t".join(first_row).encode()).hexdigest()[:16] == _FIRST_ROW_SHA256
    )
    if len(keys) != N_ROWS:
        origin, notes = (
            "partial",
            (
                f"Partial: this copy has {len(keys):,} rows, and Criteo's has {N_ROWS:,}. "
                "Do not compare with published scores.",
            ),
        )
    elif not is_published:
        origin, notes = (
            "synthetic",
            (
                "This file has Criteo's size but not its first row, so it is taken for a synthetic "
                "one. Do not compare with published scores.",
            ),
        )
    return Drawn(
        splits=[Sides(side=side, recipe="75/5/20 in file order", notes=notes)], origin=origin
    )
