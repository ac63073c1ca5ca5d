"""The `leaderboard` and `list` commands. They only read the store, and import what they use."""

from dataclasses import asdict
from typing import Any

from masklab.cli.console import say, show, show_json, show_table
from masklab.errors import ConfigError
from masklab.methods import ENSEMBLE, ENSEMBLE_SUMMARY, find_settings, method_summaries
from masklab.report.tables import (
    TextTable,
    all_tables,
    duration_text,
    legend,
    scores_text,
)

Listing = tuple[list[dict[str, Any]], list[str], list[list[str]]]  # as JSON; as a header and rows


def show_text_table(table: TextTable) -> None:
    show(f"\n{table.title}: {table.subtitle}", "bold")
    if table.rows:
        show_table(table.header, table.rows, figures=table.figures)
    for note in table.notes:
        show(note, "yellow")


def leaderboard(
    names: list[str],
    *,
    split: str | None = None,
    metric: str | None = None,
    reference: str | None = None,
    out: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    from masklab.experiments.leaderboard import build_leaderboard
    from masklab.storage import Location, check_folder, open_store

    location = open_store(store)
    ranking = build_leaderboard(location, names, split, metric=metric, reference=reference)
    if out:
        from masklab.report.files import write_report

        check_folder(folder := Location.parse(out), flag="--out")
        write_report(ranking, folder)
    if as_json:
        show_json(asdict(ranking))
    elif not ranking.datasets:
        advice = f" on {split!r}. Leave out --split." if split else ". Run: masklab compare adult"
        show(" ".join([*ranking.notes, f"{location} has no finished sweeps{advice}"]))
    else:
        for table in all_tables(ranking):
            show_text_table(table)
        show()
        for note in ranking.notes:
            show(note, "yellow")
        show(legend(ranking), "dim")
        for board in ranking.datasets.values():
            if board.verdict:
                show(f"\nOn {board.label}: {board.verdict.headline}", "bold")
    if out:
        say(f"Report: {folder / 'index.html'}")


def show_list(what: str, method: str | None, *, store: str | None, as_json: bool) -> None:
    if (what == "settings") != (method is not None):
        raise ConfigError("A method goes with settings alone, as in: masklab list settings masktab")
    if method is not None:
        entries, header, rows = _settings(method)
    elif what in ("datasets", "runs"):
        entries, header, rows = (_datasets if what == "datasets" else _runs)(store)
    else:
        entries, header, rows = _methods() if what == "methods" else _studies()
    if as_json:
        show_json(entries)
    elif rows:
        show_table(header, rows, figures=["Rows", "Columns", "Seed", "Time"])
    else:
        show(f"There are no {what}.")


def _methods() -> Listing:
    summaries = method_summaries() | {ENSEMBLE: ENSEMBLE_SUMMARY}
    entries = [{"name": name, "summary": line} for name, line in summaries.items()]
    return entries, ["Method", "What it is"], [list(entry.values()) for entry in entries]


def _studies() -> Listing:
    from masklab.studies.declared import shipped_studies

    studies = shipped_studies().values()
    entries = [study.model_dump(include={"name", "paper", "about"}) for study in studies]
    rows = [[study.name, study.paper or "", study.about] for study in studies]
    return entries, ["Study", "Paper", "What it asks"], rows


def _settings(name: str) -> Listing:
    config, presets = find_settings(name)
    entries = [
        {"name": key, "default": field.default, "meaning": field.description}
        for key, field in config.model_fields.items()
    ]
    if presets:
        meaning = f"Replaces defaults; else the dataset's own. One of {', '.join(presets)}"
        entries.append({"name": "preset", "default": None, "meaning": meaning})
    rows = [
        [e["name"], "null" if e["default"] is None else str(e["default"]), e["meaning"]]
        for e in entries
    ]
    return entries, ["Setting", "Default", "Meaning"], rows


def _datasets(uri: str | None) -> Listing:
    from masklab.data.names import BUILT_IN
    from masklab.data.prepared import stored_datasets, stored_splits
    from masklab.storage import open_store

    store = open_store(uri)
    entries: list[dict[str, Any]] = []
    rows = []
    stored = {dataset.info.name: dataset for dataset in stored_datasets(store)}
    for name in dict.fromkeys([*stored, *BUILT_IN]):
        about = BUILT_IN.get(name, "your table")
        named = [stored[name]] if name in stored else []
        kept = {d.title: d for d in [*named, *stored_splits(store, name), *named]}.values()
        splits = [split for dataset in kept for split in dataset.info.splits]
        entries.append({"name": name, "prepared": bool(named), "about": about, "splits": splits})
        for dataset in named:
            info, n_columns = dataset.info, len(dataset.schema.features)
            entries[-1] |= info.model_dump(include={"origin", "fingerprint"})
            entries[-1] |= {"task": info.table.task, "rows": dataset.rows, "columns": n_columns}
        if not named:
            rows.append([name, "not prepared", "", "", about])
        for dataset in kept:
            size = [f"{sum(dataset.rows.values()):,}", str(len(dataset.schema.features))]
            folds = f", in {len(dataset.folds)} folds" if len(dataset.folds) > 1 else ""
            rows.append([dataset.label, dataset.schema.task, *size, about + folds])
    return entries, ["Dataset", "Task", "Rows", "Columns", "What it is"], rows


def _runs(uri: str | None) -> Listing:
    from masklab.runs.spec import RunRecord
    from masklab.storage import open_store

    records, faults = (open_store(uri) / "records").read_documents(RunRecord)
    for fault in faults:
        say(fault, "yellow")
    records.sort(key=lambda record: record.attempt)
    entries = [
        {
            "name": r.spec.run_id,
            **r.spec.model_dump(exclude={"run_id"}),
            **r.model_dump(exclude={"spec"}),
        }
        for r in records
    ]
    rows = [
        [
            record.spec.run_id,
            record.spec.method,
            record.dataset,
            str(record.spec.seed),
            record.status,
            duration_text(record.seconds),
            record.error or scores_text(record.validation),
        ]
        for record in records
    ]
    return entries, ["Run", "Method", "Dataset", "Seed", "Status", "Time", "Validation"], rows
