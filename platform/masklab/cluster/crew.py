"""Ray Train workers that stay up from run to run, as starting them takes longer than many a run."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import ray
import torch
from ray import cloudpickle

from masklab.cluster.data import Dealer, Larder
from masklab.cluster.mailbox import LEADER, Mailbox
from masklab.cluster.placement import Placement
from masklab.cluster.sharing import check_this_node
from masklab.data.rows import Rows
from masklab.errors import Diverged, Interruption, MaskLabError, NewerFormat, RunError, StoreOutage
from masklab.runs.fit import PROCESS_DIED, Job, Stopped, explain, fit
from masklab.runs.spec import RunRecord
from masklab.runs.threads import limit_threads_with_torch
from masklab.storage import Location
from masklab.training.context import Progress
from masklab.training.world import World

T = TypeVar("T")
Report = Callable[[Progress], None]

SECONDS_PER_REPORT = 0.5
CLOSING_SECONDS = 15.0
NO_RESULT = "the workers ended without a result"


@dataclass(frozen=True)
class Worker:
    """What an order finds in the process that carries it out."""

    world: World
    larder: Larder
    report: Report


class Crew:
    """One Ray Train run, whose workers carry out orders together. After a failure, a new one."""

    def __init__(self, placement: Placement, scratch: Location, title: str = "masklab") -> None:
        self._placement, self._scratch, self._title = placement, scratch, title
        self._has_failed = False
        self._ranks = list(range(placement.workers))
        self._trainer: threading.Thread | None = None
        self._is_busy = False

    @property
    def is_sound(self) -> bool:
        """False from the loss of its workers, be they busy or idle, until it starts others."""
        return self._trainer.is_alive() if self._trainer else not self._has_failed

    def start(self) -> None:
        """Returns at once, so that rows can be read while the workers start."""
        if self._trainer is None:
            from masklab.cluster.train import run_trainer  # the workers have no use for it

            # On this node, so that the two are only ever lost together.
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            mailbox = cast(Any, ray.remote(Mailbox)).options(num_cpus=0, label_selector=here)
            self._mailbox = mailbox.remote()
            self._dealer = Dealer(self._placement)
            serve = partial(_serve, self._mailbox, self._placement.threads, self._scratch)
            train = partial(run_trainer, serve, self._placement, title=self._title)
            self._trainer = threading.Thread(
                target=_tell_end, args=(train, self._mailbox), daemon=True
            )
            self._trainer.start()

    def fit(self, job: Job, report: Report) -> RunRecord:
        """A failure is a record too. `report` may raise Stopped."""
        try:
            self._with_rows(partial(_fit, job), job, report)
        except (StoreOutage, NewerFormat):
            raise
        except Exception as error:
            return job.settle_failure(error)
        return job.settle_failure(RunError(NO_RESULT))

    def call(self, function: Callable[[World], T]) -> T:
        """On every worker. Returns the first one's result."""
        self.start()
        return cast(T, self._run([lambda worker: function(worker.world)] * len(self._ranks)))

    def call_with_rows(self, function: Callable[[list[Rows], World], T], job: Job) -> T:
        """`function` gets its worker's share of each of the job's parts."""
        return cast(T, self._with_rows(lambda worker, rows: function(rows, worker.world), job))

    def load(self, job: Job) -> None:
        """Have the workers up, and holding whichever of the job's rows they keep."""
        if self._placement.keeps_rows:
            self.call_with_rows(lambda *_: None, job)
        else:
            self.start()
            self._dealer.prepare(job)
            self.call(lambda _: None)

    def close(self) -> None:
        if self._trainer is not None:
            for _ in range(1 + self._is_busy):  # the first then answers a run that asks to go on
                self._mailbox.post.remote(self._ranks, None)
            self._trainer.join(0 if self._is_busy else CLOSING_SECONDS)
            self._trainer = None

    def _with_rows(
        self, work: Callable[[Worker, list[Rows]], Any], job: Job, report: Report = lambda _: None
    ) -> Any:
        self.start()
        try:
            shares = self._dealer.deal(job)  # held to the end, as a stream lives no longer
        except ray.exceptions.RayError as error:
            raise _as_fault(error) from None
        return self._run([partial(_on_rows, work, job, share) for share in shares], report)

    def _run(self, orders: list[Callable[[Worker], Any]], report: Report = lambda _: None) -> Any:
        mailbox, stopped = self._mailbox, None
        results: dict[int, Any] = {}
        self._is_busy = True
        for rank, order in enumerate(orders):
            # Wrapped, so that the mailbox need not import what the order refers to.
            mailbox.post.remote([rank], [ray.put(order)])
        while len(results) < len(orders):
            kind, *content = self._next_message()
            if kind == "ended":
                self._trainer, self._has_failed = None, True
                raise content[0]
            if kind == "result":
                results[content[0]] = content[1]
                continue
            try:
                report(content[0])
            except Stopped as stop:
                stopped = stop
            if kind == "question":
                mailbox.post.remote(self._ranks, stopped is None)
        self._is_busy = False
        if isinstance(results[0], Stopped | MaskLabError):
            raise results[0]
        return results[0]

    def _next_message(self) -> Any:
        try:
            return cloudpickle.loads(ray.get(self._mailbox.take.remote(LEADER)))
        except ray.exceptions.RayActorError:  # which ends the workers too
            return "ended", Interruption(PROCESS_DIED)


def _tell(mailbox: Any, *message: Any) -> None:
    mailbox.post.remote([LEADER], cloudpickle.dumps(message))


def _tell_end(train: Callable[[], None], mailbox: Any) -> None:
    fault: MaskLabError = RunError(NO_RESULT)
    try:
        train()
    except Exception as error:
        # Once one worker fails the others do too, so the most telling failure comes first.
        failures = [*getattr(error, "worker_failures", {}).values()] or [error]
        faults = [_as_fault(getattr(failure, "_base_exc", failure)) for failure in failures]
        fault = min(faults, key=lambda f: (isinstance(f, Interruption), str(f) != PROCESS_DIED))
    if ray.is_initialized():
        _tell(mailbox, "ended", fault)


def _as_fault(error: BaseException) -> MaskLabError:
    """Lost nodes show as many kinds of error, so all but masklab's own are worth a new attempt."""
    if isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, MaskLabError):
        return error
    has_died = type(error).__name__ == "WorkerHealthCheckFailedError"
    return Interruption(PROCESS_DIED if has_died else explain(error))


def _serve(mailbox: Any, threads: int, scratch: Location, world: World) -> None:
    """A worker's whole life."""
    check_this_node(scratch)
    limit_threads_with_torch(threads)
    worker = Worker(world, Larder(), _Reporter(mailbox, world))
    while order := ray.get(mailbox.take.remote(world.rank)):
        try:
            result = ray.get(order[0])(worker)
        except Stopped:
            result = Stopped()  # a traceback would hold the net's memory through the next run
        except MaskLabError as error:
            # The others may be waiting for this one. But all diverge at the same step.
            if world.size > 1 and not isinstance(error, Diverged):
                raise
            result = error.with_traceback(None)
        _tell(mailbox, "result", world.rank, result)
        if world.device.type == "cuda":  # other trials may share the GPU
            torch.cuda.empty_cache()


def _on_rows(
    work: Callable[[Worker, list[Rows]], Any], job: Job, shares: dict[str, Any], worker: Worker
) -> Any:
    try:
        return work(worker, worker.larder.open(job, shares))
    finally:
        worker.larder.close_streams()


def _fit(job: Job, worker: Worker, rows: list[Rows]) -> None:
    fit(job, *rows, world=worker.world, report=worker.report, waited=worker.larder.waited)


class _Reporter:
    """Several workers ask whether to go on only at a validation, where all are at one step."""

    def __init__(self, mailbox: Any, world: World) -> None:
        self._mailbox, self._world, self._sent = mailbox, world, -math.inf

    def __call__(self, progress: Progress) -> None:
        world, is_due = self._world, time.monotonic() - self._sent > SECONDS_PER_REPORT
        asks = progress.n_checks is not None or (is_due and world.size == 1)
        if world.rank == 0 and (asks or is_due):
            self._sent = time.monotonic()
            _tell(self._mailbox, "question" if asks else "progress", progress)
        if asks and not ray.get(self._mailbox.take.remote(world.rank)):
            raise Stopped
