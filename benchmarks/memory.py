"""The time and memory of a command, with all the processes that it starts."""

import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

SECONDS_PER_LOOK = 1.0


@dataclass(frozen=True)
class Measured:
    seconds: float
    gib: float  # the peak of the processes' proportional set sizes, so shared pages count once
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gib:.2f} GiB"


def measure(command: list[str], env: dict[str, str] | None = None) -> Measured:
    """Linux only. The command may print little, as its output is read at the end."""
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=SECONDS_PER_LOOK)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, _bytes_used(process.pid))
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with {process.returncode}")
    return Measured(time.monotonic() - started, peak / 2**30, output)


def _bytes_used(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
