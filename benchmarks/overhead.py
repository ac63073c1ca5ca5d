"""The time that masklab spends on anything but training, through its command line.

Usage: python benchmarks/overhead.py TABLE TARGET [--parts start,sweep,feed]

start  The median wall time of the commands that only read, with bytecode cached.
sweep  The share of a sweep's slot-seconds that lie outside the method's `fit`, until its result is
       written: idle slots, loading, saving, Tune and scoring all count. It is given from Ray being
       up, and from its workers having imported their libraries.
feed   The share of a run in which its Ray Train worker waits for Ray Data, first rows included.
       "streamed" treats the table as too large to keep. The note gives all time outside the run.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = tuple[str, str, str, str]  # what, its target, as measured, and a note

PLATFORM = Path(__file__).resolve().parents[1] / "platform"
AS_IF_LARGE = (
    "import masklab.cli, masklab.cluster.placement as p; p.KEPT_CELLS = 0; masklab.cli.main()"
)
N_REPEATS = 5
# Small nets, as they take rows fastest.
FED: dict[str, dict[str, Any]] = {
    "masktab": {"d_token": 32, "n_blocks": 2, "n_heads": 2, "text_model": "hash"},
    "met": {"d_token": 32, "n_encoder_blocks": 2},
}


@dataclass(frozen=True)
class Ended:
    seconds: float
    out: str
    told: dict[str, float]  # each line of standard error, and its time.time()

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@dataclass(frozen=True)
class Lab:
    folder: Path

    def run(self, *words: object, streamed: bool = False) -> Ended:
        env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        env |= {"PYTHONPATH": str(PLATFORM), "MASKLAB_STORE": str(self.folder / "store")}
        program = ["-c", AS_IF_LARGE] if streamed else ["-m", "masklab"]
        started = time.perf_counter()
        command = [sys.executable, *program, *map(str, words)]
        with (
            (out := self.folder / "stdout").open("w") as file,
            subprocess.Popen(
                command, stdout=file, stderr=subprocess.PIPE, text=True, env=env
            ) as run,
        ):
            told = {line: time.time() for line in run.stderr or ()}
        if run.returncode:
            raise SystemExit(f"masklab {' '.join(map(str, words))} failed:\n{''.join(told)}")
        return Ended(time.perf_counter() - started, out.read_text(), told)

    def document(self, folder: str, name: str) -> Any:
        return json.loads((self.folder / "store" / folder / f"{name}.json").read_text())


def sweep(lab: Lab, arguments: argparse.Namespace) -> Iterator[Row]:
    for method in arguments.methods.split(","):
        ended = lab.run("sweep", method, "table", "--trials", arguments.trials, "--json")
        (n_slots,) = map(int, re.findall(r"(\d+) at a time", "".join(ended.told)))
        result = lab.document("results", "{sweep}.{attempt}".format(**ended.json))
        runs = [*result["trials"], *(final["record"] for final in result["finals"][1:])]
        fitting = sum(run["fit_seconds"] for run in runs) / n_slots
        ray_up = next(at for line, at in ended.told.items() if line.startswith("Ray is up"))
        spans = {"Ray is": result["finished"] - ray_up, "its workers are": result["seconds"]}
        for since, seconds in spans.items():
            what = f"{len(result['trials'])}-trial {method} sweep outside training, once {since} up"
            note = f"of {seconds:.0f} s on {n_slots} slots; the command took {ended.seconds:.0f} s"
            yield what, "under 10%", f"{1 - fitting / seconds:.1%}", note


def feed(lab: Lab, arguments: argparse.Namespace) -> Iterator[Row]:
    for method, settings in FED.items():
        steps = arguments.steps // (3 if method == "met" else 1)  # its steps cost more
        caps = {"max_steps": steps, "epochs": steps, "patience": steps}
        caps |= {"pretrain_epochs": steps} if method == "met" else {}
        flags = [f"--set={key}={value}" for key, value in (settings | caps).items()]
        for kind in ("kept", "streamed"):
            words = ["train", method, "table", "--workers", 1, "--fresh", "--json", *flags]
            ended = lab.run(*words, streamed=kind == "streamed")
            waited, seconds = ended.json["wait_seconds"], ended.json["seconds"]
            note = f"of {seconds:.0f} s; {ended.seconds - seconds:.0f} s to start and stop"
            what = f"Ray Train worker waiting for data: {method}, {kind}"
            yield what, "under 5%", f"{waited / seconds:.1%}", note


def start(lab: Lab, _: argparse.Namespace) -> Iterator[Row]:
    if not (lab.folder / "store" / "results").exists():
        lab.run("sweep", "xgboost", "table", "--trials", 30, "--set", "rounds=20")
    lists = ["methods", "datasets", "studies", "runs", "settings masktab", "settings xgboost"]
    limits = dict.fromkeys(["--help", *(f"list {what}" for what in lists)], 0.5)
    limits |= dict.fromkeys(["describe table", "leaderboard", "leaderboard --out DIR"], 2.0)
    for line, limit in limits.items():
        words = [lab.folder / "out" if word == "DIR" else word for word in line.split()]
        times = [lab.run(*words).seconds for _ in range(1 + N_REPEATS)][1:]  # the first compiles
        note = f"{min(times):.2f} to {max(times):.2f} s"
        yield f"`masklab {line}`", f"{limit:g} s", f"{statistics.median(times):.2f} s", note


PARTS = {"sweep": sweep, "feed": feed, "start": start}  # in this order, so that the store is full


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("target")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--methods", default="masktab,xgboost", help="to sweep")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=1500, help="of each run that is fed")
    arguments = parser.parse_args()
    if unknown := set(wanted := arguments.parts.split(",")) - set(PARTS):
        parser.error(f"--parts has no {unknown.pop()!r}. Choose from: {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.run("prepare", "table", "--from", arguments.table, "--target", arguments.target)
        print("| Measure | Target | Measured | Note |\n|---|---|---|---|")
        for name, part in PARTS.items():
            for row in part(lab, arguments) if name in wanted else ():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
