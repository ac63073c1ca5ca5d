"""From a dataset's name, or a user's file, to a prepared dataset."""

import os
from pathlib import Path

from masklab.config import check_name, slug
from masklab.data.prepared import (
    Draft,
    OnRows,
    PreparedDataset,
    find_dataset,
    stored_datasets,
    write_dataset,
)
from masklab.data.schema import TableOptions, TypedTable
from masklab.data.sources.adult import read_adult
from masklab.data.sources.files import read_file
from masklab.data.sources.tabred import TABRED, locate, read_tabred
from masklab.data.sources.toy import make_toy
from masklab.data.splits import Split, check_split, draw_split
from masklab.errors import DataError, suggest
from masklab.storage import Location

BUILT_IN = {
    "adult": "UCI Adult census income, shipped with masklab",
    "toy": "MET's synthetic chain of ten columns",
    **{name: f"TabReD {published.long_name}" for name, published in TABRED.items()},
}
# The papers' other datasets. No table of a user's may take a name that stands for one of them.
RESERVED = (
    *("criteo", "mnist", "fashion-mnist", "cifar10", "covtype"),
    *("income", "obesity", "arrhythmia", "thyroid"),
)
_LONG_NAMES = {published.long_name: name for name, published in TABRED.items()}
_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".zip", ".gz")


def short_name(name: str) -> str:
    return _LONG_NAMES.get(name, name)


def is_file_name(text: str) -> bool:
    return text != slug(text) or text.lower().endswith(_TABLE_ENDINGS) or os.path.isfile(text)


def name_for_file(source: str) -> str:
    """The file's name without its endings, unless a published dataset has that name."""
    stem = Path(source).name
    while stem.lower().endswith(_TABLE_ENDINGS):
        stem = stem.rpartition(".")[0]
    name = slug(stem)
    return f"{name}-file" if short_name(name) in (*BUILT_IN, *RESERVED) else name


def prepare(
    store: Location,
    name: str,
    source: str | None = None,
    options: TableOptions | None = None,
    on_rows: OnRows | None = None,
) -> PreparedDataset:
    return write_dataset(store, read(store, name, source, options or TableOptions()), on_rows)


def read(store: Location, name: str, source: str | None, options: TableOptions) -> Draft:
    """Writes nothing, so that bad input leaves the store as it was."""
    name = short_name(name)
    if source is None and find_dataset(store, name) and name not in BUILT_IN:
        raise DataError(
            f"{name} is prepared already. To prepare it anew, name its file with --from."
        )
    if name in RESERVED or (source is None and name not in BUILT_IN):
        raise unknown_dataset(store, name)
    check_name(name, of="dataset")
    if source is None or name in BUILT_IN:
        table, split = _read_built_in(name, source, options)
    else:
        table = read_file(source, options)
        split = draw_split(table)
    check_split(table, split)
    return Draft(name, table, split)


def open_dataset(
    store: Location, name: str, on_rows: OnRows | None = None, *, split: str | None = None
) -> PreparedDataset:
    """A stored dataset. A built-in one is prepared on first use."""
    found = find_dataset(store, short_name(name), split)
    return found or prepare(store, name, options=TableOptions(split=split), on_rows=on_rows)


def check_available(store: Location, name: str, split: str | None = None) -> None:
    """Refuse, without reading any rows, a name that open_dataset would not find."""
    if find_dataset(store, name, split):
        return
    if name in TABRED:
        locate(name, _data_folder())
    elif name not in BUILT_IN:
        raise unknown_dataset(store, name)


def _data_folder(source: str | None = None) -> Path:
    return Path(source or os.environ.get("MASKLAB_DATA") or "data").expanduser().absolute()


def _read_built_in(
    name: str, source: str | None, options: TableOptions
) -> tuple[TypedTable, Split]:
    flags = options.flags() + (["--from"] if source and name not in TABRED else [])
    if flags:
        raise DataError(
            f"{name} is built in, with its own target and split, so {flags[0]} does not apply. "
            f"Leave it out, or prepare your own table under another name, such as my-{name}."
        )
    if name in TABRED:
        return read_tabred(name, locate(name, _data_folder(source)))
    return read_adult() if name == "adult" else make_toy()


def unknown_dataset(store: Location, name: str) -> DataError:
    if name in RESERVED:
        return DataError(
            f"masklab has no reader for {name}, and keeps the name for the published dataset. "
            f"Prepare your copy as: masklab prepare my-{name} --from FILE --target COLUMN"
        )
    if is_file_name(name):
        return DataError(
            f"{name} looks like a file, and a dataset's name is wanted here. Prepare it first: "
            f"masklab prepare {name_for_file(name)} --from {name} --target COLUMN"
        )
    known = [*(dataset.info.name for dataset in stored_datasets(store)), *BUILT_IN]
    return DataError(
        f"There is no dataset {name!r}. {suggest(name, dict.fromkeys(known))} "
        f"For a table of your own: masklab prepare {name} --from FILE --target COLUMN"
    )
