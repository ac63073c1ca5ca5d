"""From a dataset's name, or a user's file, to a prepared dataset."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from masklab.config import check_name, slug
from masklab.data import moved
from masklab.data.large import LargeDraft, write_large
from masklab.data.names import BUILT_IN as BUILT_IN
from masklab.data.names import TABRED
from masklab.data.pool import OnProgress, Pool
from masklab.data.prepared import (
    Draft,
    OnRows,
    PreparedDataset,
    find_dataset,
    stored_datasets,
    write_dataset,
)
from masklab.data.schema import TableOptions
from masklab.data.sources.files import open_source
from masklab.data.sources.paths import TABLE_ENDINGS
from masklab.data.sources.published import Reading
from masklab.data.sources.registry import REGISTRY, Shipped
from masklab.data.splits import DEFAULT_SPLIT, check_split, draw_splits
from masklab.errors import DataError, suggest
from masklab.storage import Location

_LONG_NAMES = {published.long_name: name for name, published in TABRED.items()}

AnyDraft = Draft | LargeDraft
GetPool = Callable[[], Pool]  # called only for a large table


def short_name(name: str) -> str:
    return _LONG_NAMES.get(name, name)


def is_file_name(text: str) -> bool:
    return text != slug(text) or text.lower().endswith(TABLE_ENDINGS) or os.path.exists(text)


def name_for_file(source: str) -> str:
    """The file's name without its endings, unless a published dataset has that name."""
    # A glob is named after its folder.
    stem = next((bit for bit in reversed(Path(source).parts) if not set(bit) & set("*?")), "")
    while stem.lower().endswith(TABLE_ENDINGS):
        stem = stem.rpartition(".")[0]
    name = slug(stem)
    return f"{name}-file" if short_name(name) in BUILT_IN else name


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
    return select(write(store, draft, on_rows, on_progress=on_progress), options.split)


def write(
    store: Location,
    draft: AnyDraft,
    on_rows: OnRows | None = None,
    *,
    on_progress: OnProgress | None = None,
    get_pool: GetPool = Pool,
) -> PreparedDataset:
    if isinstance(draft, Draft):
        return write_dataset(store, draft, on_rows)
    pool = get_pool() if draft.source.is_large else Pool()
    pool.on_progress = on_progress or pool.on_progress
    return write_large(store, draft, pool)


def read(
    store: Location,
    name: str,
    source: str | None,
    options: TableOptions,
    *,
    on_progress: OnProgress | None = None,
) -> AnyDraft:
    """Writes nothing to the store, so that bad input leaves it as it was."""
    name = short_name(name)
    if source is None and find_dataset(store, name) and name not in BUILT_IN:
        raise DataError(
            f"{name} is prepared already. To prepare it anew, name its file with --from."
        )
    if source is None and name not in BUILT_IN:
        raise unknown_dataset(store, name)
    check_name(name, of="dataset")
    if source is None or name in BUILT_IN:
        reading = _read_built_in(name, source, options, on_progress)
        if isinstance(reading, LargeDraft):
            return reading
        table, splits = reading
    else:
        folds = tuple(f"fold-{index}" for index in range(options.folds or 0))
        _check_split_name(name, options.split, folds or (DEFAULT_SPLIT,))
        if (opened := open_source(source, options)).is_large:
            return LargeDraft(name, opened)
        table = opened.read()
        splits = draw_splits(table, options)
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
    get_pool: GetPool = Pool,
) -> PreparedDataset:
    """A stored dataset. A built-in one, or another split of it, is prepared on first use."""
    name = short_name(name)
    if found := _find(store, name, split):
        return found
    draft = read(store, name, None, TableOptions(split=split), on_progress=on_progress)
    if isinstance(draft, Draft):
        is_usual = draft.split.name == REGISTRY[name].splits[0]
        draft = replace(draft, takes_name=is_usual and not find_dataset(store, name))
    return select(write(store, draft, on_rows, on_progress=on_progress, get_pool=get_pool), split)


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
    return select(stored, split)


def select(dataset: PreparedDataset, split: str | None) -> PreparedDataset:
    return replace(dataset, split=split_name(dataset.info.name, split) or dataset.split)


def _check_split_name(name: str, split: str | None, choices: tuple[str, ...]) -> None:
    if not split or split_name(name, split) in choices:
        return
    if len(choices) == 1:
        raise DataError(f"--split {split}: {name} has only one split, {choices[0]}. Leave it out.")
    raise DataError(f"--split: {name} has no split {split!r}. Choose from: {', '.join(choices)}.")


def _read_built_in(
    name: str, source: str | None, options: TableOptions, on_progress: OnProgress | None
) -> Reading | LargeDraft:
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


__getattr__ = moved("RESERVED")
