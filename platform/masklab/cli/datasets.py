"""The `prepare` and `describe` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from masklab.cli.console import bar, say, show, show_json
from masklab.cli.description import show_description, show_warnings
from masklab.data import catalog, prepared, profile
from masklab.data.prepared import Draft, OnRows, PreparedDataset, stored_datasets
from masklab.data.schema import TableOptions
from masklab.storage import Location, open_store


def table_options(flags: dict[str, Any]) -> TableOptions:
    """`flags` are a command's parsed values, where a repeatable flag is a tuple."""
    given = {
        field.name: flags[field.name] for field in fields(TableOptions) if flags.get(field.name)
    }
    return TableOptions(**given)


@contextmanager
def _preparing(name: str) -> Iterator[OnRows]:
    with bar(f"Preparing {name}") as update:
        yield lambda n_written, n_rows: update(n_written / n_rows, f"{n_written:,} rows")


def open_dataset(store: Location, name: str, split: str | None = None) -> PreparedDataset:
    with _preparing(name) as on_rows:
        return catalog.open_dataset(store, name, on_rows, split=split)


def read_dataset(store: Location, name: str, source: str | None, options: TableOptions) -> Draft:
    with bar(f"Reading {name}"):
        return catalog.read(store, name, source, options)


def write_dataset(store: Location, draft: Draft) -> PreparedDataset:
    earlier = [d.info.fingerprint for d in stored_datasets(store) if d.info.name == draft.name]
    with _preparing(draft.name) as on_rows:
        dataset = prepared.write_dataset(store, draft, on_rows)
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
    return (
        f"{dataset.label}: {schema.task} on {target}, from {len(schema.numeric)} numeric and "
        f"{len(schema.categorical)} categorical columns. {rows['train']:,} rows train, "
        f"{rows['val']:,} validate and {rows['test']:,} test "
        f"(split: {dataset.info.splits[dataset.split].recipe})."
    )


def introduce(dataset: PreparedDataset) -> None:
    say(summary(dataset))
    for note in dataset.info.notes:
        say(f"Note: {note}", "yellow")


def prepare(
    name: str, source: str | None, options: TableOptions, *, store: str | None, as_json: bool
) -> None:
    location = open_store(store)
    say(f"Preparing {name}{f' from {source}' if source else ''} on this machine, into {location}.")
    dataset = write_dataset(location, read_dataset(location, name, source, options))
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
