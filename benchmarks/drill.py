"""The fault drill: real sweeps on a synthetic table, each hit by a fault at a seeded moment.

Usage: python benchmarks/drill.py [--seed N] [--only WORDS] [--keep DIR]

After each, the sweep must end with all its trials and seeds, no finished run lost or repeated, and
no process left. It needs Linux and the test tools, and stays on loopback. "disk full" mounts a
small disk in a namespace of its own, and is skipped where that is not allowed.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from drill_case import Case, Failed
from drill_faults import FAULTS, IN_THE_SPACE, add_node
from rig import BUCKET, Rig, open_rig, sealed_environment

from masklab.storage import Location
from masklab.testing.tables import signal_frame, store_frame

UNSHARE = ["unshare", "--map-root-user", "--mount"]
IN_NAMESPACE = "MASKLAB_DRILL_IN_NAMESPACE"


@dataclass(frozen=True)
class Drill:
    faults: tuple[str, ...]  # in turn, on one sweep
    method: str
    on_cluster: bool  # with a store on S3; else on a Ray of its own, with a folder
    workers: int | None = None

    def __str__(self) -> str:
        workers = f", {self.workers} workers" if self.workers else ""
        place = "cluster and S3" if self.on_cluster else "local Ray and folder"
        return f"{', '.join(self.faults)}: {self.method}{workers}, {place}"


def _each(faults: str, method: str, on_cluster: bool, workers: int | None = None) -> list[Drill]:
    return [Drill((fault,), method, on_cluster, workers) for fault in faults.split(", ")]


DRILLS = [
    *_each("driver killed, Ctrl-C, worker killed, out of memory", "masktab", False),
    *_each("loss gone NaN, disk full, checkpoint cut off, second driver", "masktab", False),
    *_each("disk full", "lightgbm", False),
    *_each("driver killed, node removed, second driver", "xgboost", True),
    *_each("Ctrl-C, store away, node added", "lightgbm", True),
    *_each("worker killed, checkpoint cut off", "catboost", True),
    *_each("driver killed, worker killed, store away", "met", True, 2),
    *_each("node removed, loss gone NaN", "masktab", True, 2),
    *_each("worker killed", "xgboost", True, 2),
    *_each("node removed", "lightgbm", True, 2),
]
# The tests run this one.
QUICK = Drill(("store away", "node removed", "checkpoint cut off"), "lightgbm", True)


def run(drill: Drill, seed: int, folder: Path, env: dict[str, str], rig: Rig | None) -> str:
    """Raises Failed. This process must have `env`'s AWS variables."""
    faults, chance = [FAULTS[name] for name in drill.faults], random.Random(f"{seed}/{drill}")
    with ExitStack() as stack:
        if "disk full" in drill.faults:
            stack.enter_context(_small_disk(folder / "disk"))
        store = Location(f"s3://{BUCKET}/{folder.name}" if rig else str(folder / "disk" / "store"))
        store_frame(store, signal_frame(), folder)
        case = Case(
            drill.method, drill.workers, store, folder, rig.env if rig else env, rig, chance
        )
        stack.callback(case.close)
        for fault in [each for each in faults if each in IN_THE_SPACE]:
            fault(case)
        case.start()
        for fault in [each for each in faults if each not in IN_THE_SPACE]:
            needs_trials = len(faults) > 1 or fault is add_node
            case.reach_a_moment(0 if needs_trials else chance.randint(0, 2))
            fault(case)
        return case.judge()


@contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _enter_namespace() -> bool:
    """Start this command again in a mount namespace, if it can. Returns whether it is in one."""
    if IN_NAMESPACE in os.environ:
        return True
    try:
        subprocess.run([*UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    os.execvpe(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv], os.environ | {IN_NAMESPACE: "1"})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", help="the drills with these words; repeatable")
    parser.add_argument("--keep", type=Path, help="a folder for the drivers' logs")
    given = parser.parse_args()
    drills = [d for d in DRILLS if any(words in str(d) for words in given.only or [""])]
    if not drills:
        parser.error(f"No drill has those words. The faults: {', '.join(FAULTS)}.")
    can_mount, verdicts = _enter_namespace(), []
    with ExitStack() as stack:
        top = given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env, rig = sealed_environment(top.absolute() / "home"), None
        os.environ.update({key: value for key, value in env.items() if key.startswith("AWS_")})
        for drill in drills:
            if "disk full" in drill.faults and not can_mount:
                print(f"skipped  {drill} (it cannot mount a disk)")
                continue
            if drill.on_cluster and not rig:
                rig = stack.enter_context(open_rig(env))
            folder = Path(tempfile.mkdtemp(prefix=f"{DRILLS.index(drill)}-", dir=top)).absolute()
            started = time.monotonic()
            try:
                words = run(drill, given.seed, folder, env, rig if drill.on_cluster else None)
                verdicts.append("passed")
            except (Failed, subprocess.TimeoutExpired) as error:
                words = str(error)
                verdicts.append("FAILED")
            seconds = time.monotonic() - started
            print(f"{verdicts[-1]}   {drill} ({seconds:.0f} s; {words})", flush=True)
    print(f"{verdicts.count('passed')} of {len(verdicts)} passed.")
    sys.exit("FAILED" in verdicts)


if __name__ == "__main__":
    main()
