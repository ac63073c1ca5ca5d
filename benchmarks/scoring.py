"""How fast exported models score: a large file, one row, and 50 clients of the server.

Usage: python benchmarks/scoring.py FOLDER MODEL... [--only file|row|server]

The models must be Adult's. The rows are Adult's too, repeated, and are written into FOLDER. The
peer for a file streams it through pyarrow, and scores nothing.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import torch
from memory import measure
from rig import free_port

import masklab
from masklab.data.sources.adult import read_adult

SIZES = (5_000_000, 10_000_000)
N_CLIENTS, REQUESTS_EACH, N_REPEATS = 50, 100, 200
MASKLAB = [sys.executable, "-m", "masklab"]
BARE = """
import sys, pyarrow.csv as csv, pyarrow.parquet as pq
reader = csv.open_csv(sys.argv[1])
with pq.ParquetWriter(sys.argv[2], reader.schema) as writer:
    for batch in reader: writer.write_batch(batch)
"""


def write_rows(rows: pa.Table, file: Path, n_rows: int) -> None:
    with pacsv.CSVWriter(file, rows.schema) as writer:
        for start in range(0, n_rows, len(rows)):
            writer.write_table(rows[: n_rows - start])


def score_files(rows: pa.Table, folder: Path, models: list[str]) -> None:
    out = str(folder / "scores.parquet")
    for n_rows in SIZES:
        write_rows(rows, file := folder / "rows.csv", n_rows)
        commands = {"bare pyarrow": [sys.executable, "-c", BARE, str(file), out]}
        commands |= {m: [*MASKLAB, "predict", m, str(file), "--out", out] for m in models}
        for name, command in commands.items():
            used = measure(command)
            print(
                f"{n_rows:,} rows, {name}: {used}, {n_rows / used.seconds:,.0f} rows/s", flush=True
            )
        file.unlink()


def score_one_row(rows: pa.Table, folder: str) -> None:
    torch.set_num_threads(1)
    model, frame, times = masklab.load(folder), rows[:N_REPEATS].to_pandas(), []
    for index in range(N_REPEATS):
        row, started = frame[index : index + 1], time.perf_counter()
        model.predict(row)
        times.append(time.perf_counter() - started)
    print(f"One row, {folder}: median {1000 * statistics.median(times):.1f} ms", flush=True)


async def load(url: str, records: list[dict], wanted: np.ndarray, n_clients: int) -> str:
    """Each client sends one row at a time, and checks the answer."""
    times, n_errors = [], 0

    async def client(first: int) -> None:
        nonlocal n_errors
        async with aiohttp.ClientSession() as session:
            for index in range(first, first + REQUESTS_EACH):
                started = time.perf_counter()
                async with session.post(url, json=[records[index]]) as reply:
                    shares = (await reply.json())["predictions"][0] if reply.ok else {"": -1}
                times.append(time.perf_counter() - started)
                n_errors += abs([*shares.values()][-1] - wanted[index]) > 1e-5

    started = time.perf_counter()
    await asyncio.gather(*(client(number * REQUESTS_EACH) for number in range(n_clients)))
    median, tail = 1000 * np.quantile(times, [0.5, 0.99])
    rate = len(times) / (time.perf_counter() - started)
    return f"{n_errors} errors, {rate:.0f} requests/s, median {median:.1f} ms, 99% {tail:.0f} ms"


def load_server(rows: pa.Table, folder: str) -> None:
    rows = rows[: N_CLIENTS * REQUESTS_EACH]
    wanted = masklab.load(folder).predict(rows).iloc[:, -1].to_numpy()
    command = [*MASKLAB, "serve", folder, "--port", str(free_port()), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            url = json.loads("".join(next(server.stdout) for _ in range(4)))["address"] + "/predict"
            for n_clients in (1, N_CLIENTS):
                found = asyncio.run(load(url, rows.to_pylist(), wanted, n_clients))
                print(f"{n_clients} at once, {folder}: {found}", flush=True)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--only", choices=["file", "row", "server"])
    given, table = parser.parse_args(), read_adult()[0]
    rows = table.rows.select(table.schema.features)
    if given.only in (None, "file"):
        given.folder.mkdir(parents=True, exist_ok=True)
        score_files(rows, given.folder, given.models)
    for kind, work in (("row", score_one_row), ("server", load_server)):
        for model in given.models if given.only in (None, kind) else ():
            work(rows, model)


if __name__ == "__main__":
    main()
