"""TabReD's eight datasets, in any of its three layouts, as a folder or as its archive."""

import csv
import io
import json
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from masklab.data.cells import as_text
from masklab.data.names import TABRED as TABRED
from masklab.data.schema import Roles, Schema, TypedTable
from masklab.data.splits import DEFAULT_SPLIT, Split
from masklab.errors import DataError, first_line

PARTS = ("train", "val", "test")
RECIPES = {
    DEFAULT_SPLIT: "TabReD's default, by time",
    **{f"sliding-window-{i}": f"TabReD's sliding-window-{i}, by time" for i in range(3)},
    **{f"random-{i}": f"TabReD's random-{i}, which ignores time" for i in range(3)},
}
SPLITS = tuple(RECIPES)


def locate(name: str, place: Path) -> Path:
    """The dataset's folder or archive: `place` itself, or an entry of it."""
    published = TABRED[name]
    for parent in (place, place / "tabred", place / "preprocessed"):
        for stem in (published.long_name, name):
            for entry in (stem, f"{stem}.tabred", f"{stem}.tar.gz"):
                if _holds_dataset(parent / entry):
                    return parent / entry
    if _holds_dataset(place):
        return place
    rules = " and this dataset's competition rules accepted" if published.competition else ""
    raise DataError(
        f"{name} is not in {place}. With a Kaggle login{rules}, download it:\n"
        f"  uvx tabred download {published.long_name} --output-path {place}\n"
        f"That gives {place / published.long_name}; {published.long_name}.tabred beside it works "
        f"too. For a copy elsewhere, set MASKLAB_DATA or run: masklab prepare {name} --from PATH"
    )


def _holds_dataset(path: Path) -> bool:
    targets = ("y.npy", "Y.npy", "Y_train.npy")
    return path.is_file() or any((path / target).exists() for target in targets)


class _Files:
    """A dataset's files by lower-case path, which is all that two of the layouts differ in."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.entries: dict[str, Path | bytes]
        if source.is_dir():
            patterns = ("*", "csv/*", "split*/*", "splits/*/*")  # unlike rglob, these follow links
            paths = (path for pattern in patterns for path in source.glob(pattern))
            self.entries = {path.relative_to(source).as_posix().lower(): path for path in paths}
        else:
            self.entries = dict(self._read_archive())

    def _read_archive(self) -> dict[str, bytes]:
        # Read into memory, so that no member's path is ever written to.
        try:
            with tarfile.open(self.source, "r|*") as archive:
                members = {
                    PurePosixPath(member.name.lower()): file.read()
                    for member in archive
                    if member.isfile() and (file := archive.extractfile(member))
                }
        except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"{self.source} is not a whole TabReD archive: {first_line(error)}. Download it "
                "again. To prepare a table of your own, give it another name."
            ) from error
        roots = [path.parent for path in members if path.name in ("y.npy", "y_train.npy")]
        if len(roots) != 1:
            raise DataError(
                f"{self.source} holds {len(roots)} TabReD datasets, not one. "
                "Unpack it, and pass the dataset's folder to --from."
            )
        inside = (path for path in members if path.is_relative_to(roots[0]))
        return {str(path.relative_to(roots[0])): members[path] for path in inside}

    def text(self, name: str) -> str | None:
        entry = self.entries.get(name)
        content = entry.read_bytes() if isinstance(entry, Path) else entry
        return None if content is None else content.decode("utf-8-sig", errors="replace")

    def array(self, name: str) -> np.ndarray:
        if (entry := self.entries.get(name)) is None:
            raise self.broken(f"{name} is absent")
        try:
            return np.asarray(np.load(io.BytesIO(entry) if isinstance(entry, bytes) else entry))
        except (ValueError, OSError, EOFError) as error:  # a pickled array is refused too
            raise self.broken(f"{name} is unreadable ({first_line(error)})") from error

    def block(self, stem: str) -> np.ndarray | None:
        """All rows of one array. TabM's layout keeps a file for each part."""
        if f"{stem}.npy" in self.entries:
            return self.array(f"{stem}.npy")
        if f"{stem}_train.npy" not in self.entries:
            return None
        parts = [self.array(f"{stem}_{part}.npy") for part in PARTS]
        if len({part.shape[1:] for part in parts}) > 1:
            raise self.broken(f"the parts of {stem} differ in their columns")
        return np.concatenate(parts)

    def broken(self, fault: str) -> DataError:
        return DataError(
            f"{self.source} is not a whole TabReD dataset: {fault}. Download it again."
        )


def read_tabred(name: str, source: Path, split: str = DEFAULT_SPLIT) -> tuple[TypedTable, Split]:
    published, files = TABRED[name], _Files(source)
    _check_task(files, name)
    _check_holds_split(files, split)
    y = files.block("y")
    if y is None or y.ndim != 1 or y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        raise files.broken("its target is not one number for each row")
    if published.task == "binary" and not np.isin(y, (0, 1)).all():
        raise files.broken(f"{name}'s target is 0 or 1, and this one is not")
    numeric = _columns(files, "num", len(y))
    # MaskTab's Table 1 counts the binary columns as categorical.
    coded = _columns(files, "bin", len(y)) | _columns(files, "cat", len(y))
    if not (numeric or coded):
        raise files.broken("it has no feature arrays")
    target = _unused("target", numeric | coded)
    columns = {
        **{
            key: pa.array(v, mask=~np.isfinite(v)).cast(pa.float32(), safe=False)
            for key, v in numeric.items()
        },
        **{key: as_text(pa.array(values, from_pandas=True)) for key, values in coded.items()},
        target: as_text(pa.array(y.astype(int))) if published.task == "binary" else y.astype(float),
    }
    time = None
    meta = files.block("x_meta")
    if meta is not None and meta.ndim == 2 and len(meta) == len(y) and meta.dtype.kind in "iuf":
        time = _unused("timestamp", columns)
        columns[time] = meta[:, 0].astype(float)

    # Only the default split's sizes are published.
    sizes = tuple(map(len, _parts(files, DEFAULT_SPLIT, len(y)).values()))
    n_columns = len(numeric) + len(coded)
    whole = (sizes, n_columns) == (published.rows, published.n_columns)
    note = (
        f"Partial: this copy has {sum(sizes):,} rows and {n_columns} columns, and TabReD's has "
        f"{sum(published.rows):,} and {published.n_columns}. Do not compare with published scores."
    )
    schema = Schema(
        numeric=tuple(numeric),
        categorical=tuple(coded),
        target=target,
        task=published.task,
        roles=Roles(time=time),
    )
    table = TypedTable(
        rows=pa.table(columns),
        schema=schema,
        origin="whole" if whole else "partial",
        notes=() if whole else (note,),
    )
    return table, Split(parts=_parts(files, split, len(y)), recipe=RECIPES[split], name=split)


def _unused(name: str, taken: dict[str, np.ndarray]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _check_task(files: _Files, name: str) -> None:
    try:
        info = json.loads(files.text("info.json") or "{}")
        stated = info.get("task_type") or info.get("task", {}).get("type")
    except (ValueError, AttributeError) as error:
        raise files.broken("info.json is unreadable") from error
    expected = "binclass" if TABRED[name].task == "binary" else "regression"
    if stated not in (None, expected):
        raise DataError(
            f"{files.source} holds a {stated} task, and {name} is {expected}. Check the path."
        )


def _columns(files: _Files, kind: str, n_rows: int) -> dict[str, np.ndarray]:
    block = files.block(f"x_{kind}")
    if block is None:
        return {}
    if block.ndim != 2 or len(block) != n_rows:
        raise files.broken(f"x_{kind} has shape {block.shape} for {n_rows} targets")
    if kind == "num" and block.dtype.kind not in "biuf":
        raise files.broken("x_num does not hold numbers")
    # Only the legacy layout has names, in the header of a preview.
    names = next(csv.reader(io.StringIO(files.text(f"csv/x_{kind}.csv") or "")), [])
    names = [name for name in names if name]
    if len(set(names)) != len(names) or len(names) != block.shape[1] or "0" in names:
        names = [f"{kind}_{index}" for index in range(block.shape[1])]
    return dict(zip(names, np.ascontiguousarray(block.T), strict=True))


def _index_files(files: _Files, split: str) -> dict[str, str]:
    legacy = f"split-{split}/train_idx.npy" in files.entries
    pattern = "split-{}/{}_idx.npy" if legacy else "splits/{}/{}.npy"
    return {part: pattern.format(split, part) for part in PARTS}


def _check_holds_split(files: _Files, split: str) -> None:
    held = [name for name in SPLITS if _index_files(files, name)["train"] in files.entries]
    if split in (DEFAULT_SPLIT, *held):
        return
    has = f"has only {', '.join(held) or 'features'}"
    if "y.npy" not in files.entries:
        has = "is in TabM's layout, which has only the default split"
    raise DataError(
        f"--split {split}: {files.source} {has}. Choose another split, or pass a copy from "
        "TabReD's own downloader to --from."
    )


def _parts(files: _Files, split: str, n_rows: int) -> dict[str, np.ndarray]:
    if "y.npy" not in files.entries:
        ends = np.cumsum([len(files.array(f"y_{part}.npy")) for part in PARTS])
        return dict(zip(PARTS, np.split(np.arange(n_rows), ends[:-1]), strict=True))
    stored = {part: files.array(file) for part, file in _index_files(files, split).items()}
    if any(rows.dtype.kind not in "iuf" for rows in stored.values()):
        raise files.broken("its split does not hold row numbers")
    parts = {part: rows.astype(np.int64).ravel() for part, rows in stored.items()}
    used = np.concatenate(list(parts.values()))
    if len(np.unique(used)) != len(used) or ((used < 0) | (used >= n_rows)).any():
        raise files.broken("its split repeats rows, or points past the last one")
    return parts
