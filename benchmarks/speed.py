"""MaskTab and MET beside FT-Transformer, their plain versions and the machine's matrix multiply.

Usage: python benchmarks/speed.py [--device cpu|cuda] [--threads N] [--widths 32,128,696]

Each contender has a process of its own, and they take turns, so a machine that slows down does so
for all. Figures are medians over the rounds. "Share" is of the matrix multiply, which for training
on a GPU is in bfloat16, though the peers stay in float32. It needs neither Ray nor a network.
"""

import argparse
import itertools
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import torch
from contenders import CONTENDERS, MACHINE, N_ROWS, PLUS, Task, synthetic_table

from masklab.data.rows import Batch, MemoryRows
from masklab.nn.kernels.build import built

PEERS = {"MaskTab": ["plain MaskTab", "FT-Transformer"], "MET": ["plain MET"], PLUS: ["MaskTab"]}
WARM_UP_STEPS = {"cpu": 2, "cuda": 40}  # on a GPU, until a step is compiled and captured


@dataclass
class Result:
    rates: list[float] = field(default_factory=list)  # rows/s in each round
    peak_bytes: int = 0


def serve(name: str, task: Task, orders: Connection) -> None:
    torch.set_num_threads(task.threads)
    preprocessor, rows = synthetic_table(task.n_columns)
    CONTENDERS[name].work(task, preprocessor, _in_turns(rows, task, orders))


def _in_turns(rows: MemoryRows, task: Task, orders: Connection) -> Iterator[Batch]:
    """Batches for as many seconds as each order says. The answer is the rate and the memory."""
    passes = (rows.batches(task.batch_size, shuffle_seed=seed) for seed in itertools.count())
    batches = (b for b in itertools.chain.from_iterable(passes) if len(b) == task.batch_size)
    yield from itertools.islice(batches, WARM_UP_STEPS[task.device])
    rate = 0.0
    while True:
        orders.send((rate, _peak_bytes(task)))
        seconds = orders.recv()
        started, n_rows = _now(task), 0
        while time.perf_counter() - started < seconds:
            yield next(batches)
            n_rows += task.batch_size
        rate = n_rows / (_now(task) - started)


def _now(task: Task) -> float:
    if task.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _peak_bytes(task: Task) -> int:
    if task.device == "cuda":
        return torch.cuda.max_memory_reserved()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def race(names: list[str], task: Task, *, rounds: int, seconds: float) -> dict[str, Result]:
    context = multiprocessing.get_context("spawn")
    lines, results, processes = {}, {name: Result() for name in names}, []
    try:
        for name in names:
            lines[name], theirs = context.Pipe()
            processes.append(context.Process(target=serve, args=(name, task, theirs)))
            processes[-1].start()
            theirs.close()
            lines[name].recv()  # it has warmed up
        for _, name in itertools.product(range(rounds), names):
            lines[name].send(seconds)
            rate, results[name].peak_bytes = lines[name].recv()
            results[name].rates.append(rate)
    except EOFError:
        raise SystemExit(f"{name} died. If for lack of memory, lower --batch-size.") from None
    finally:
        for process in processes:
            process.kill()
            process.join()
    return results


def _ratio(ours: Result, theirs: Result) -> float:
    return statistics.median(a / b for a, b in zip(ours.rates, theirs.rates, strict=True))


def table_rows(task: Task, results: dict[str, Result]) -> Iterator[list[str]]:
    machine = CONTENDERS[MACHINE].flops_per_row(task)
    for name, result in results.items():
        rate, flops = statistics.median(result.rates), CONTENDERS[name].flops_per_row(task)
        place = [f"{task.n_columns} ({task.batch_size})", name]
        if name == MACHINE:
            yield [*place, f"{rate * flops / 1e9:,.0f} GFLOP/s", "", "", ""]
            continue
        share = _ratio(result, results[MACHINE]) * flops / machine
        peers = [peer for peer in PEERS.get(name, []) if peer in results]
        gains = ", ".join(f"{_ratio(result, results[peer]):.2f}x {peer}" for peer in peers)
        figures = [
            f"{rate:,.{int(rate < 100)}f}",
            f"{share:.0%}",
            f"{result.peak_bytes / 2**30:.2f}",
        ]
        yield [*place, *figures, gains]


def _batch_size(n_columns: int, device: str) -> int:
    """On a CPU, about 4,096 cells: with more, the peers fall out of the cache or out of memory."""
    return 128 if device == "cuda" else min(128, 2 ** max(0, (4096 // n_columns).bit_length() - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--widths", default="32,128,696")
    parser.add_argument("--batch-size", type=int, help=f"at most {N_ROWS}")
    transformers = [name for name in CONTENDERS if name != PLUS]  # it needs a larger --batch-size
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=transformers)
    parser.add_argument("--work", nargs="+", choices=["training", "prediction"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Pass --device cpu.")
    if not 1 <= (options.batch_size or 1) <= N_ROWS:
        parser.error(f"--batch-size must be 1 to {N_ROWS}, the rows of the synthetic table.")
    names = list(dict.fromkeys([MACHINE, *options.only]))
    for variable in [name for name in os.environ if name.startswith("MALLOC_")]:
        del os.environ[variable]  # the peers run as their users run them

    if options.device == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        kernels = built().fault or "compiled kernels"
        hardware = f"{processor}, threads: {options.threads}, {kernels}"
    print(f"Synthetic tables. {hardware}. PyTorch {torch.__version__}.")
    for work in options.work or ["training", "prediction"]:
        print(f"\n| Columns (batch) | {work.title()} | Rows/s | Share | Peak GiB | Speed-up |")
        print("|---|---|--:|--:|--:|---|")
        for n_columns in map(int, options.widths.split(",")):
            task = Task(
                n_columns=n_columns,
                batch_size=options.batch_size or _batch_size(n_columns, options.device),
                trains=work == "training",
                device=options.device,
                threads=options.threads,
            )
            results = race(names, task, rounds=options.rounds, seconds=options.seconds)
            for row in table_rows(task, results):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
