"""The `prepare` and `describe` commands."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from masklab.cli.console import bar, say, show, show_json, working
from masklab.cli.description import show_description, show_warnings
from masklab.cluster.placement import LARGE_TABLE_CELLS
from masklab.data import catalog, profile
from masklab.data.catalog import AnyDraft
from masklab.data.pool import Pool
from masklab.data.prepared import PreparedDataset, stored_datasets
from masklab.data.schema import TableOptions
from masklab.experiments.commands import note_preparation
from masklab.storage import Location, open_store

if TYPE_CHECKING:
    from masklab.cluster.site import Site
    from masklab.data.preprocessing import Encoding


def table_options(flags: dict[str, Any]) -> TableOptions:
    """`flags` are a command's parsed values, where a repeatable flag is a tuple."""
    given = {
        field.name: flags[field.name] for field in fields(TableOptions) if flags.get(field.name)
    }
    return TableOptions(**given)


@contextmanager
def _preparing(name: str, site: Site | None) -> Iterator[dict[str, Any]]:
    """The catalog's callbacks. Without a site, one is opened if the table proves large."""
    with working(), ExitStack() as stack, bar(f"Preparing {name}") as update:

        def get_pool() -> Pool:
            from masklab.cluster.site import open_site

            used = site or stack.enter_context(open_site(trains=False))
            say(f"It is large, so Ray Data prepares it on {used}.")
            return used.pool

        yield {
            "on_rows": lambda done, n_rows: update(done / n_rows, f"{done:,} rows"),
            "on_progress": update,
            "get_pool": get_pool,
        }


def open_dataset(
    store: Location, name: str, split: str | None = None, site: Site | None = None
) -> PreparedDataset:
    with _preparing(name, site) as callbacks:
        return catalog.open_dataset(store, name, split=split, **callbacks)


def read_dataset(store: Location, name: str, source: str | None, options: TableOptions) -> AnyDraft:
    with bar(f"Reading {name}") as update:
        return catalog.read(store, name, source, options, on_progress=update)


def preprocess(
    datasets: list[PreparedDataset], encodings: Collection[Encoding], site: Site
) -> None:
    from masklab.data.encoded import encode

    copies = [(dataset, encoding) for dataset in datasets for encoding in encodings]
    for index, (dataset, encoding) in enumerate(copies, start=1):
        pool = site.pool if dataset.n_cells > LARGE_TABLE_CELLS else Pool()
        with bar(f"Preprocessing, copy {index} of {len(copies)}") as pool.on_progress:
            encode(dataset, encoding, pool)


def write_dataset(
    store: Location, draft: AnyDraft, site: Site | None = None, *, words: Sequence[str] = ()
) -> PreparedDataset:
    """`words` are the flags with which `prepare` would read it."""
    earlier = [d.info.fingerprint for d in stored_datasets(store) if d.info.name == draft.name]
    with _preparing(draft.name, site) as callbacks:
        dataset = catalog.write(store, draft, **callbacks)
    if words:
        note_preparation(dataset, words)
    if earlier not in ([], [dataset.info.fingerprint]):
        say(
            f"Note: {draft.name} named another table until now. Its results are kept, and show "
            "again once it is prepared as before, under any name.",
            "yellow",
        )
    return dataset


def summary(dataset: PreparedDataset) -> str:
    schema, rows = dataset.schema, dataset.rows
    target = f"the log of {schema.target!r}" if schema.log_target else repr(schema.target)
    fold = f"In {dataset.split}, " if len(dataset.folds) > 1 else ""
    return (
        f"{dataset.label}: {schema.task} on {target}, from {len(schema.numeric)} numeric and "
        f"{len(schema.categorical)} categorical columns. {fold}{rows['train']:,} rows "
        f"train, {rows['val']:,} validate and {rows['test']:,} test "
        f"(split: {dataset.info.splits[dataset.split].recipe})."
    )


def introduce(dataset: PreparedDataset) -> None:
    say(summary(dataset))
    for note in (*dataset.info.notes, *profile.find_leaks(dataset)):
        say(f"Note: {note}", "yellow")


def prepare(
    name: str, source: str | None, options: TableOptions, *, store: str | None, as_json: bool
) -> None:
    location = open_store(store)
    say(f"Preparing {name}{f' from {source}' if source else ''} into {location}.")
    words = ["--from", source, *options.words()] if source else []
    dataset = write_dataset(location, read_dataset(location, name, source, options), words=words)
    dataset = catalog.select(dataset, options.split)
    description = profile.describe(dataset)
    if as_json:
        show_json(description)
        return
    show(summary(dataset))
    show_warnings(description)
    say(
        f"Next: masklab describe {dataset.info.name}, or masklab compare {dataset.info.name}", "dim"
    )


def describe(name: str, *, split: str | None = None, store: str | None, as_json: bool) -> None:
    dataset = open_dataset(open_store(store), name, split)
    description = profile.describe(dataset)
    if as_json:
        show_json(description)
        return
    show(summary(dataset))
    show_description(description)
