"""A run in a thread of its own, so that its actor can tell Ray Tune how it goes."""

import json
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from masklab.cluster.metrics import export
from masklab.errors import MaskLabError
from masklab.metrics import merit
from masklab.runs.fit import Job, Stopped
from masklab.training.context import Progress

GRACE_CHECKS = 4  # validations before a net can be stopped; the worse half goes at 4, 8, 16...

Fit = Callable[[Job, Callable[[Progress], None]], Any]


class Trial:
    """The result goes to the store. Tune hears only what it needs to stop a poor trial."""

    def __init__(self, job: Job, fit: Fit, *, is_judged: bool) -> None:
        self.job, self._is_judged = job, is_judged
        self.progress: Progress | None = None  # the latest
        self._started, self._paused = time.time(), 0.0
        self._news: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._verdict = threading.Semaphore(0)
        self._awaits_verdict = self._must_stop = False
        self._thread = threading.Thread(target=self._run, args=(fit,), daemon=True)
        self._thread.start()

    def step(self, timeout: float | None) -> dict[str, Any]:
        """Go on to the next validation at which it is judged, to its end, or for `timeout`."""
        if self._awaits_verdict:
            self._verdict.release()
        try:
            news = self._news.get(timeout=timeout)
        except queue.Empty:
            news = {}
        self._awaits_verdict = "checks" in news
        seconds = time.time() - self._started
        news |= {"seconds": seconds, "fit_seconds": seconds - self._paused}
        if self.progress and self.progress.best is not None:
            news["best"] = self.progress.best
        if self.progress:
            news["state"] = f"{self.progress.stage} {self.progress.share_done:.0%}"
            news["for_record"] = json.dumps(self.progress.for_record)  # Tune would flatten a dict
        return news

    def stop(self, timeout: float) -> bool:
        """At its next report. Returns whether it has ended."""
        self._must_stop = True
        self._verdict.release()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, fit: Fit) -> None:
        last: dict[str, Any] = {"done": True}
        try:
            with suppress(Stopped):
                fit(self.job, self._report)
        except Exception as error:  # it could not even write a record
            last["fault"] = error if isinstance(error, MaskLabError) else True
        finally:
            self._news.put(last)

    def _report(self, progress: Progress) -> None:
        self.progress, checks, best = progress, progress.n_checks or 0, progress.best
        export(self.job, progress)
        # The scheduler looks only at these, and each question to it idles the CPU for a moment.
        is_rung = checks % GRACE_CHECKS == 0 and (checks // GRACE_CHECKS).bit_count() == 1
        if self._is_judged and is_rung and best is not None and not self._must_stop:
            asked = time.time()
            self._news.put({"checks": checks, "merit": merit(self.job.dataset.schema.metric, best)})
            self._verdict.acquire()
            self._paused += time.time() - asked
        if self._must_stop:
            raise Stopped
