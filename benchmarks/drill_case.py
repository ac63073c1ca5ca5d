"""One sweep of the fault drill: starting its driver, finding its processes, and judging its end."""

import json
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
from rig import Rig, in_session

from masklab.errors import StoreError
from masklab.runs.spec import RunRecord
from masklab.storage import Location

T = TypeVar("T")

PATIENCE = 240.0
N_SEEDS = 2
TRAINS = re.compile(r"ray::(RayTrainWorker|Slot|\S+ on signal)")
OF_A_SWEEP = re.compile(TRAINS.pattern + r"|ray::(TrainController|Mailbox|Split|Synchron|Placem)")
# Runs of a few seconds, none of which stops early.
_NET = {"d_token": 16, "batch_size": 32, "epochs": 40, "patience": 1000, "dropout": 0.1}
_TREES = {"rounds": 1500, "patience": 10_000}
SETTINGS: dict[str, dict[str, Any]] = {
    "masktab": _NET | {"n_heads": 2, "n_blocks": 1, "text_model": "hash"},
    "met": _NET | {"n_encoder_blocks": 1, "pretrain_epochs": 4, "adv_steps": 1},
    "xgboost": _TREES,
    "lightgbm": _TREES | {"rounds": 3000},
    "catboost": _TREES,
}


class Failed(Exception):
    """The sweep did not come through a fault as it should."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def wait_for(find: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    end = time.monotonic() + seconds
    while not (found := find()):
        expect(time.monotonic() < end, f"waited {seconds:.0f} s for {what}")
        time.sleep(0.1)
    return found


@dataclass
class Case:
    method: str
    workers: int | None
    store: Location
    folder: Path
    env: dict[str, str]
    rig: Rig | None  # else each driver starts a Ray of its own
    chance: random.Random
    space: dict[str, list[Any]] = field(default_factory=lambda: {"lr": [0.01, 0.005, 0.02]})
    doomed: str | None = None  # words of the one trial's error that must fail
    must_resume: bool = False
    must_tell: list[str] = field(default_factory=list)
    timers: list[threading.Timer] = field(default_factory=list)
    drivers: list["subprocess.Popen[bytes]"] = field(default_factory=list)
    finished: set[str] = field(default_factory=set)  # keys of the runs that were seen to be done

    def start(self) -> "subprocess.Popen[bytes]":
        start = {key: values[0] for key, values in self.space.items()}
        fixed = SETTINGS[self.method]
        if self.workers:  # whose steps wait for one another
            fixed = fixed | ({"epochs": 8} if "epochs" in fixed else {"rounds": 120})
        space = {"space": fixed | self.space, "start": start}
        (file := self.folder / "space.yaml").write_text(json.dumps(space))
        words = [sys.executable, "-m", "masklab", "sweep", self.method, "signal", "--json"]
        words += ["--space", str(file), "--seeds", str(N_SEEDS), "--store", self.store.uri]
        words += ["--workers", str(self.workers)] if self.workers else []
        number = len(self.drivers)
        with self._file(number, "out").open("w") as out, self._file(number, "err").open("w") as err:
            driver = subprocess.Popen(
                words,
                stdout=out,
                stderr=err,
                env=self.env | {"MASKLAB_CHECKPOINT_SECONDS": "0.3"},
                start_new_session=True,
                # Started in the background, a process would inherit an ignored SIGINT.
                preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
            )
        self.drivers.append(driver)
        return driver

    def told(self, driver: "subprocess.Popen[bytes] | None" = None) -> str:
        """By one driver, or by all."""
        numbers = [self.drivers.index(driver)] if driver else range(len(self.drivers))
        return "".join(self._file(number, "err").read_text() for number in numbers)

    @property
    def driver(self) -> "subprocess.Popen[bytes]":
        alive = [driver for driver in self.drivers if driver.poll() is None]
        expect(alive, f"the driver ended before the fault:\n{self.told()}")
        return alive[0]

    def records(self) -> list[RunRecord]:
        records, _ = (self.store / "records").read_documents(RunRecord)
        self.finished |= {record.key for record in records if record.status == "done"}
        return records

    def checkpoints(self) -> list[list[Location]]:
        """Of each run that has two."""
        with suppress(StoreError):  # a folder may go while it is listed
            files = (run.files("") for run in (self.store / "checkpoints").folders())
            return [own for own in files if len(own) > 1]
        return []

    def reach_a_moment(self, n_ended: int) -> None:
        """When so many runs have ended, and another has just written a checkpoint."""
        wait_for(lambda: self.driver and len(self.records()) >= n_ended, f"{n_ended} runs")
        known = self.checkpoints()
        wait_for(
            lambda: self.driver and [own for own in self.checkpoints() if own not in known],
            "a checkpoint",
        )

    def processes(self, pattern: re.Pattern[str]) -> list[psutil.Process]:
        leaders = [self.rig.pid] if self.rig else [driver.pid for driver in self.drivers]
        found = []
        for process in (each for leader in leaders for each in in_session(leader)):
            with suppress(psutil.Error):
                found += [process] if pattern.match(" ".join(process.cmdline())) else []
        return found

    def busy_trainers(self) -> list[psutil.Process]:
        on_ray_train = self.rig and (self.workers or "epochs" in SETTINGS[self.method])
        busy = "ray::RayTrainWorker" if on_ray_train else r"ray::\S+ on signal"
        return wait_for(
            lambda: self.processes(re.compile(busy)) if self.driver else [], "a trainer"
        )

    def is_training(self) -> bool:
        return bool(self.processes(TRAINS))

    def judge(self) -> str:
        """Wait for the end, and check it. Returns a few words on what it took."""
        number, driver = next((n, d) for n, d in enumerate(self.drivers) if d.returncode is None)
        expect(driver.wait(PATIENCE) == 0, f"the sweep failed:\n{self.told()}")
        expect("Traceback" not in self.told(), f"a traceback was shown:\n{self.told()}")
        result = json.loads(self._file(number, "out").read_text())
        n_trials = len(next(iter(self.space.values())))
        errors = [trial["error"] for trial in result["trials"] if trial["status"] == "failed"]
        expect(len({trial["run"] for trial in result["trials"]}) == n_trials, "trials are missing")
        expect(
            [self.doomed in e for e in errors] == [True] if self.doomed else not errors, str(errors)
        )
        expect(len(result["seeds"]) == N_SEEDS and result["test"]["auc"] > 0.9, "seeds are missing")

        records = self.records()
        done = Counter(record.spec.run_id for record in records if record.status == "done")
        expect(max(done.values()) == 1, "a finished run was repeated")
        counted = {f"{trial['run']}.{trial['attempt']}" for trial in result["trials"]}
        counted |= {".".join(model.split("/")[-3:-1]) for model in result["models"]}
        expect(self.finished <= counted, "a finished run was lost")
        steps = [record.resumed_step for record in records if record.resumed_step]
        expect(steps or not self.must_resume, "no run went on from a checkpoint")
        for words in self.must_tell:
            expect(words in self.told(), f"{words!r} was not told:\n{self.told()}")
        wait_for(lambda: not self._left(), f"the end of {self._left()}", 60)
        return f"resumed at step {', '.join(map(str, steps))}" if steps else "no run resumed"

    def _left(self) -> list[object]:
        own: list[object] = [p for driver in self.drivers for p in in_session(driver.pid)]
        if self.rig and (held := self.rig.do("cpus_held")):
            own.append(f"{held} CPUs")
        return own + list(self.processes(OF_A_SWEEP))

    def close(self) -> None:
        for timer in self.timers:
            timer.join()
        for process in (each for driver in self.drivers for each in in_session(driver.pid)):
            with suppress(psutil.Error):
                process.kill()

    def _file(self, number: int, stream: str) -> Path:
        return self.folder / f"driver-{number}.{stream}"
