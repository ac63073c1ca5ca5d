"""The `status` and `storage` commands."""

import time
from typing import Any

from masklab.cli.console import say, show, show_json, show_table
from masklab.experiments import holdings
from masklab.experiments.lease import Driver
from masklab.report.tables import duration_text, score_text
from masklab.storage import open_store

SILENT_SECONDS = 60.0  # after which a driver on another machine is shown as interrupted


def status(*, everything: bool, store: str | None, as_json: bool) -> None:
    location = open_store(store)
    drivers, faults = (location / "drivers").read_documents(Driver)
    for fault in faults:
        say(fault, "yellow")
    drivers = sorted((d for d in drivers if d.state != "claiming"), key=lambda d: d.serial)
    latest = sorted({d.sweep: d for d in drivers}.values(), key=lambda driver: -driver.time)
    shown = [(d, _state(d)) for d in latest if everything or d.state != "finished"]
    if as_json:
        show_json([_entry(driver, state) for driver, state in shown])
        return
    if not shown:
        rest = f" {len(latest)} have finished: --all lists them." if latest else ""
        show(f"No sweep is running or interrupted in {location}.{rest}")
        return
    header = ["Sweep", "Dataset", "State", "Trials", "Best", "Time", "Driver"]
    rows = [
        [
            driver.name,
            driver.dataset,
            driver.phase if state == "running" else state,
            f"{driver.n_ended} of {driver.n_trials}",
            "-" if driver.best is None else score_text(driver.best),
            duration_text(driver.seconds),
            f"{driver.process.pid} on {driver.process.host}"
            if state == "running"
            else f"{duration_text(max(0.0, time.time() - driver.time))} ago",
        ]
        for driver, state in shown
    ]
    show_table(header, rows, figures=["Trials", "Best", "Time"])
    for driver, state in shown:
        for line in driver.running if state == "running" else ():
            show(f"{driver.name} on {driver.dataset}, {line}")
    if any(state == "interrupted" for _, state in shown):
        show("An interrupted sweep continues when its command is run again.", "dim")


def _state(driver: Driver) -> str:
    if driver.state == "finished":
        return "finished"
    is_alive = driver.process.seems_alive(driver.time, within=SILENT_SECONDS)
    return (
        "running" if driver.is_active and is_alive else "failed" if driver.error else "interrupted"
    )


def _entry(driver: Driver, state: str) -> dict[str, Any]:
    kept = {"name", "sweep", "dataset", "metric", "phase", "best", "seconds", "error"}
    return driver.model_dump(include=kept) | {
        "state": state,
        "trials": driver.n_trials,
        "ended": driver.n_ended,
        "running": driver.running if state == "running" else [],
        "host": driver.process.host,
        "pid": driver.process.pid,
    }


def storage(*, free: bool, unfinished: bool, store: str | None, as_json: bool) -> None:
    location = open_store(store)
    found = holdings.survey(location, unfinished=unfinished)
    if free:
        holdings.free(location, found)
    kinds = {
        kind: {
            "files": sum(holding.n_files for holding in own),
            "bytes": sum(holding.n_bytes for holding in own),
            "freeable": sum(holding.n_bytes for holding in own if holding.can_go),
        }
        for kind in holdings.KINDS
        if (own := [holding for holding in found if holding.kind == kind])
    }
    freeable = sum(kind["freeable"] for kind in kinds.values())
    if as_json:
        show_json({"store": location.uri, "kinds": kinds, "freed": freeable if free else 0})
        return
    if not kinds:
        show(f"{location} holds nothing.")
        return
    header = ["Kind", "Files", "Size", "Freed" if free else "Can be freed"]
    rows = [
        [name, f"{kind['files']:,}", _size(kind["bytes"]), _size(kind["freeable"])]
        for name, kind in kinds.items()
    ]
    show_table(header, rows, figures=header[1:])
    if free:
        show(f"Freed {_size(freeable)}." if freeable else "There was nothing to free.")
    elif freeable:
        show(f"--free deletes {_size(freeable)}, and no dataset, model or result.")
    if (kept := kinds.get("checkpoints")) and kept["bytes"] > kept["freeable"] and not unfinished:
        show("The other checkpoints are of unfinished runs. --unfinished includes them.", "dim")


def _size(n_bytes: float) -> str:
    if not n_bytes:
        return "-"
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.2f} TB"
