"""Which of a sweep's runs have ended, are running or must run again. It keeps the ledger."""

import itertools
import logging
from collections.abc import Callable

from masklab.experiments.ledger import Entry, Ledger, has_its_model
from masklab.experiments.request import Request
from masklab.experiments.results import Trial
from masklab.experiments.spaces import Point
from masklab.metrics import merit
from masklab.runs.job import Job
from masklab.runs.spec import RunRecord
from masklab.runs.tracking import Restarts

log = logging.getLogger("masklab")


class Roster:
    def __init__(self, request: Request, ledger: Ledger, check_lease: Callable[[], None]) -> None:
        self._request, self.ledger, self._check_lease = request, ledger, check_lease
        self.entries: dict[int, Entry] = {}  # of the trials, by number
        self.ended: dict[int, Trial] = {}  # in the order in which they ended
        self.kept: list[int] = []  # those that had ended under an earlier driver
        self.unfinished: list[Entry] = []
        self.best: RunRecord | None = None
        self._done: dict[int, RunRecord] = {}
        self._running: dict[str, tuple[Entry, Job]] = {}  # by attempt
        self._interrupted: dict[int, RunRecord] = {}
        self._restarts = Restarts()

    @property
    def trials(self) -> list[Trial]:
        return list(self.ended.values())

    @property
    def done(self) -> list[RunRecord]:
        return list(self._done.values())

    @property
    def has_room(self) -> bool:
        return len(self.entries) < self._request.n_trials

    def merit(self, validation: dict[str, float]) -> float:
        metric = self._request.dataset.schema.metric
        return merit(metric, validation[metric])

    def first_points(self) -> list[Point]:
        """Those of the space that have not been tried."""
        tried = [entry.point for entry in self.entries.values()]
        return [
            p for p in self._request.space.first_points(self._request.n_trials) if p not in tried
        ]

    def load(self) -> None:
        self.entries = {e.number: e for e in self.ledger.trials(self._request.n_trials)}
        for entry in self.entries.values():
            if entry.clash:
                self._end_in_clash(entry)
            elif record := self.ledger.standing(entry):
                self._end(entry, record)
        while self.best and not has_its_model(self.ledger.store, self.best):
            number = next(n for n, record in self._done.items() if record is self.best)
            del self.ended[number], self._done[number]
            self._choose_best()
        if self.best is None:  # what the clock cut gets another chance
            self.ended = {n: t for n, t in self.ended.items() if t.stopped_by != "clock"}
        self.kept = list(self.ended)
        self.unfinished = [entry for n, entry in self.entries.items() if n not in self.ended]

    def forget_progress(self) -> None:
        """Unfinished trials start again, without their checkpoints."""
        self.unfinished = [entry.model_copy(update={"attempts": []}) for entry in self.unfinished]

    def new_entry(self, point: Point) -> Entry:
        number = next(n for n in itertools.count(1) if n not in self.entries)
        self.entries[number] = Entry(name=f"trial-{number}", number=number, point=point)
        return self.entries[number]

    def begin(self, entry: Entry, job: Job) -> Job:
        attempts = [*entry.attempts, job.attempt]
        changes = {"run": job.spec.run_id, "attempts": attempts, "bound": self.ledger.bound}
        self._write(entry := entry.model_copy(update=changes))
        role = f"{entry.name.partition('-')[0]} {entry.number}"
        job = job.tracked(name=self._request.title, role=role, lineage=attempts[0])
        self._running[job.attempt] = (entry, job)
        return job

    def running_entry(self, job: Job) -> Entry:
        return self._running[job.attempt][0]

    def note_clash(self, entry: Entry, error: str) -> None:
        self._write(entry := entry.model_copy(update={"clash": error}))
        self._end_in_clash(entry)

    def hand_in(self, record: RunRecord, rungs: dict[int, float]) -> bool:
        """Returns whether the trial has ended for good."""
        entry, runs_again = self._judge(record)
        if rungs:
            self._write(entry := entry.model_copy(update={"rungs": entry.rungs | rungs}))
        self.entries[entry.number] = entry
        if runs_again:
            self.unfinished.append(entry)
            self._interrupted[entry.number] = record
        else:
            self._end(entry, record)
        return not runs_again

    def end_search(self) -> None:
        """An interrupted trial for which no time was left counts as failed."""
        for number, record in self._interrupted.items():
            self.ended.setdefault(number, Trial.of(record))

    def kept_seeds(self, jobs: dict[int, Job]) -> tuple[dict[int, RunRecord], list[Entry]]:
        """The records that stand, by seed, and the entries of the others."""
        kept, waiting = {}, []
        for seed, job in jobs.items():
            entry = self.ledger.find(name := f"seed-{seed}-{job.spec.run_id}")
            record = self.ledger.standing(entry) if entry else None
            if record and record.status == "pruned":  # it never got its time
                record = None
            if record and (record.status != "done" or has_its_model(self.ledger.store, record)):
                kept[seed] = record
            else:
                waiting.append(entry or Entry(name=name, number=seed))
        return kept, waiting

    def hand_in_seed(self, record: RunRecord) -> Entry | None:
        """Its entry, if it should run again."""
        entry, runs_again = self._judge(record)
        return entry if runs_again else None

    def _judge(self, record: RunRecord) -> tuple[Entry, bool]:
        entry, job = self._running.pop(record.attempt)
        assert job.tracking is not None
        for note in record.notes:
            log.warning("  %s: %s", job.title, note)
        if runs_again := self._restarts.allow(job.tracking, record):
            log.warning("  %s is interrupted, and will go on: %s", job.title, record.error)
        return entry, runs_again

    def _write(self, entry: Entry) -> None:
        self._check_lease()
        self.ledger.write(entry)

    def _end(self, entry: Entry, record: RunRecord) -> None:
        self.ended[entry.number] = Trial.of(record)
        if record.status == "done":
            self._done[entry.number] = record
            self._choose_best()

    def _end_in_clash(self, entry: Entry) -> None:
        config = self._request.space.fixed | entry.point
        self.ended[entry.number] = Trial(
            run=None, config=config, status="failed", error=entry.clash
        )

    def _choose_best(self) -> None:
        """A tie goes to the lower number, so that a sweep that is continued chooses the same."""
        ranked = sorted(self._done, key=lambda n: (-self.merit(self._done[n].validation), n))
        self.best = self._done[ranked[0]] if ranked else None
