"""From a dataset's name, or a user's file, to a prepared dataset."""

import os
from dataclasses import replace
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
from masklab.data.schema import TableOptions
from masklab.data.sources.download import OnProgress
from masklab.data.sources.files import read_file
from masklab.data.sources.published import Reading
from masklab.data.sources.registry import REGISTRY, Shipped
from masklab.data.sources.tabred import TABRED
from masklab.data.splits import DEFAULT_SPLIT, check_split, draw_split
from masklab.errors import DataError, suggest
from masklab.storage import Location

BUILT_IN = {name: built_in.about for name, built_in in REGISTRY.items()}
# No table of a user's may take a name that stands for a dataset of the papers.
RESERVED = ("criteo",)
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
    *,
    on_progress: OnProgress | None = None,
) -> PreparedDataset:
    options = options or TableOptions()
    draft = read(store, name, source, options, on_progress=on_progress)
    return _select(write_dataset(store, draft, on_rows), options.split)


def read(
    store: Location,
    name: str,
    source: str | None,
    options: TableOptions,
    *,
    on_progress: OnProgress | None = None,
) -> Draft:
    """Writes nothing to the store, so that bad input leaves it as it was."""
    name = short_name(name)
    if source is None and find_dataset(store, name) and name not in BUILT_IN:
        raise DataError(
            f"{name} is prepared already. To prepare it anew, name its file with --from."
        )
    if name in RESERVED or (source is None and name not in BUILT_IN):
        raise unknown_dataset(store, name)
    check_name(name, of="dataset")
    if source is None or name in BUILT_IN:
        table, splits = _read_built_in(name, source, options, on_progress)
    else:
        _check_split_name(name, options.split, (DEFAULT_SPLIT,))
        table = read_file(source, options)
        splits = [draw_split(table)]
    for split in splits:
        check_split(table, split)
    return Draft(name, table, splits[0], other_folds=tuple(splits[1:]))


def open_dataset(
    store: Location,
    name: str,
    on_rows: OnRows | None = None,
    *,
    split: str | None = None,
    on_progress: OnProgress | None = None,
) -> PreparedDataset:
    """A stored dataset. A built-in one, or another split of it, is prepared on first use."""
    name = short_name(name)
    if found := _find(store, name, split):
        return found
    draft = read(store, name, None, TableOptions(split=split), on_progress=on_progress)
    is_usual = draft.split.name == REGISTRY[name].splits[0]
    draft = replace(draft, takes_name=is_usual and not find_dataset(store, name))
    return _select(write_dataset(store, draft, on_rows), split)


def check_available(store: Location, name: str, split: str | None = None) -> None:
    """Refuse, without reading any rows, a name or split that open_dataset would not find."""
    name = short_name(name)
    if not _find(store, name, split):
        REGISTRY[name].check_available()


def split_name(name: str, split: str | None) -> str | None:
    """The name under which a split is stored."""
    return DEFAULT_SPLIT if split == "time" and short_name(name) in TABRED else split


def _find(store: Location, name: str, split: str | None) -> PreparedDataset | None:
    """None only if `name` is built in and has that split, but is yet to be prepared with it."""
    if name in REGISTRY:
        _check_split_name(name, split, REGISTRY[name].splits)
        return find_dataset(store, name, split_name(name, split))
    if not (stored := find_dataset(store, name)):
        raise unknown_dataset(store, name)
    _check_split_name(name, split, tuple(stored.info.splits))
    return _select(stored, split)


def _select(dataset: PreparedDataset, split: str | None) -> PreparedDataset:
    return replace(dataset, split=split_name(dataset.info.name, split) or dataset.split)


def _check_split_name(name: str, split: str | None, choices: tuple[str, ...]) -> None:
    if not split or split_name(name, split) in choices:
        return
    if len(choices) == 1:
        raise DataError(f"--split {split}: {name} has only one split, {choices[0]}. Leave it out.")
    raise DataError(f"--split: {name} has no split {split!r}. Choose from: {', '.join(choices)}.")


def _read_built_in(
    name: str, source: str | None, options: TableOptions, on_progress: OnProgress | None
) -> Reading:
    built_in, flags = REGISTRY[name], replace(options, split=None).flags()
    if source and isinstance(built_in, Shipped):
        flags.append("--from")
    if flags:
        raise DataError(
            f"{name} is built in, with its own target and split, so {flags[0]} does not apply. "
            f"Leave it out, or prepare your own table under another name, such as my-{name}."
        )
    _check_split_name(name, options.split, built_in.splits)
    return built_in.read(source, split_name(name, options.split) or built_in.splits[0], on_progress)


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
