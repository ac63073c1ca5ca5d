"""How far through a stage training is, by steps or by the clock, and the rate that follows."""

import math
import time

from masklab.training.context import Context
from masklab.training.stage import Stage

WARM_UP = 0.05  # of a cosine schedule
SLACK = 0.15  # the share of its time by which a stage may lag before the clock hurries it
STEPS_PER_AGREEMENT = 8  # workers share their clocks this often, as each time costs a wait


class Pace:
    """Short of time, the whole schedule is compressed, so that a cosine still ends at zero."""

    def __init__(
        self,
        stage: Stage,
        context: Context,
        *,
        steps_per_epoch: int,
        n_val: int,
        rows_per_step: int | None = None,
    ) -> None:
        self._rows_per_step = rows_per_step or stage.schedule.batch_size
        self._stage, self._context = stage, context
        self._first: tuple[int, float] | None = None  # the first step timed, and when it ended
        self._n_steps = stage.schedule.count_steps(steps_per_epoch)
        self._n_rows_to_predict = n_val + context.n_rows_after if stage.stop_on == "metric" else 0
        self._by_clock = 0.0
        self._resumed_at = 0.0  # the share done
        self.seconds_per_prediction: float | None = None
        self.step = 0
        self.hurried = False  # whether the clock has changed the result

    def resume(self, step: int, share_done: float) -> None:
        """What is left of the schedule gets the time that is left."""
        self.step, self._resumed_at = step, share_done
        self._by_clock = share_done if self._context.deadline else 0.0

    @property
    def share_done(self) -> float:
        return min(1.0, max(self.step / self._n_steps, self._by_clock))

    @property
    def lr(self) -> float:
        schedule = self._stage.schedule
        if schedule.decay == "constant":
            return schedule.lr
        warm_up = min(1.0, (self.share_done + 1 / self._n_steps) / WARM_UP)
        return schedule.lr * warm_up * (1 + math.cos(math.pi * self.share_done)) / 2

    def seconds_left(self, per_step: float) -> float:
        by_clock = (self._context.deadline or math.inf) - time.time()
        return min((self._n_steps - self.step) * per_step, by_clock * self._stage.time_share)

    def advance(self) -> None:
        self.step += 1
        deadline, world = self._context.deadline, self._context.world
        if deadline is None or (world.size > 1 and self.step % STEPS_PER_AGREEMENT):
            return
        now = time.time()
        if self._first is None:  # the first step sets things up, so it says nothing of the pace
            self._first = (self.step, now)
        first_step, first_time = self._first
        per_step = (now - first_time) / max(1, self.step - first_step)
        # Until it is measured, take predicting a row to cost a third of training on it.
        per_row = self.seconds_per_prediction or per_step / self._rows_per_step / 3
        allowed = (deadline - first_time) * self._stage.time_share
        reserve = min(per_row * self._n_rows_to_predict, 0.8 * allowed)
        used = (now - first_time) / (allowed - reserve) if allowed > 0 else 1.0
        of_rest = world.mean(min(2.0, (used - SLACK) / (1 - SLACK)))
        self._by_clock = max(self._by_clock, self._resumed_at + (1 - self._resumed_at) * of_rest)
        if self._by_clock > self.step / self._n_steps and self.step < self._n_steps:
            self.hurried |= self._by_clock >= 1 or self._stage.schedule.decay != "constant"
