"""A study's runs and measurements on Ray, which starts only if there is something to do."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from masklab.cluster.placement import Placement
from masklab.cluster.site import Site
from masklab.runs.job import Job
from masklab.runs.spec import RunRecord, RunSpec
from masklab.storage import Location
from masklab.studies.measures import Measure
from masklab.studies.running import OnEnd

if TYPE_CHECKING:
    from masklab.cluster.runner import RayRunner

T = TypeVar("T")
Placements = dict[tuple[str, str], Placement]  # by method and fingerprint


class RayWorkers:
    """One placement's processes are up at a time, since they take the whole cluster."""

    def __init__(self, site: Site, store: Location, placements: Placements) -> None:
        self._site, self._store, self._placements = site, store, placements
        self._stack = ExitStack()
        self._runner: RayRunner | None = None

    def fit(self, jobs: list[Job], on_end: OnEnd) -> list[RunRecord]:
        def fit(runner: "RayRunner", own: list[Job]) -> list[RunRecord]:
            return runner.fit([replace(job, threads=runner.threads) for job in own], on_end=on_end)

        return self._in_turn(jobs, [job.spec for job in jobs], fit)

    def measure(self, measures: Sequence[Measure]) -> list[Any]:
        specs = [measure.record.spec for measure in measures]
        return self._in_turn(measures, specs, lambda runner, own: runner.call(own, "Scoring"))

    def close(self) -> None:
        self._stack.close()
        self._runner = None

    def _in_turn(
        self,
        tasks: Sequence[T],
        specs: list[RunSpec],
        work: Callable[["RayRunner", list[T]], list[Any]],
    ) -> list[Any]:
        results: dict[int, Any] = {}
        placements = [self._placements[spec.method, spec.fingerprint] for spec in specs]
        current = self._runner and self._runner.placement
        for placement in sorted(dict.fromkeys(placements), key=lambda each: each != current):
            own = [index for index, each in enumerate(placements) if each == placement]
            done = work(self._runner_for(placement), [tasks[index] for index in own])
            results |= zip(own, done, strict=True)
        return [results[index] for index in range(len(tasks))]

    def _runner_for(self, placement: Placement) -> "RayRunner":
        if self._runner is None or self._runner.placement != placement:
            self.close()
            ray = self._site.ray(self._store, [placement], dashboard=False)
            scratch, _ = self._stack.enter_context(ray)
            from masklab.cluster.runner import RayRunner

            self._runner = self._stack.enter_context(closing(RayRunner(placement, scratch)))
        return self._runner
