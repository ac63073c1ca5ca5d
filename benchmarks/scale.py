"""`masklab prepare` on synthetic tables, beside a bare pyarrow pass from CSV to Parquet.

Usage: python benchmarks/scale.py FOLDER [--tables criteo-tenth,criteo,homecredit,5000-columns]

FOLDER keeps the generated files and a throwaway store for each. All four take about 20 GB.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
from memory import measure
from synthetic import write_criteo, write_wide

from masklab.data.sources import criteo


@dataclass(frozen=True)
class Table:
    file: str
    write: Callable[[Path], object]
    arguments: tuple[str, ...] = ("wide", "--target", "target")


TABLES = {
    "criteo-tenth": Table("criteo-tenth.txt", partial(write_criteo, share=0.1), ("criteo",)),
    "criteo": Table("criteo.txt", write_criteo, ("criteo",)),
    "homecredit": Table("homecredit.csv", write_wide),
    "5000-columns": Table(
        "5000-columns.csv", partial(write_wide, n_rows=20_000, n_numeric=4500, n_categorical=500)
    ),
}


def bare_pass(file: Path) -> None:
    """Streamed, on all cores, with pyarrow's defaults. It splits, shuffles and checks nothing."""
    if file.suffix == ".txt":
        types = dict.fromkeys(criteo.HEADER, pa.int64())
        reader = pacsv.open_csv(
            file,
            pacsv.ReadOptions(column_names=criteo.HEADER, block_size=2**24),
            pacsv.ParseOptions(delimiter="\t"),
            pacsv.ConvertOptions(
                column_types=types | dict.fromkeys(criteo.CATEGORICAL, pa.string())
            ),
        )
    else:
        reader = pacsv.open_csv(file, pacsv.ReadOptions(block_size=2**26))
    copy = file.with_suffix(".parquet")
    with pq.ParquetWriter(copy, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    copy.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--bare", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.bare:
        bare_pass(arguments.folder / arguments.bare)
        return
    for name in arguments.tables.split(","):
        table, store = TABLES[name], arguments.folder / f"store-{name}"
        if not (file := arguments.folder / table.file).exists():
            table.write(file)
        shutil.rmtree(store, ignore_errors=True)
        bare = measure([sys.executable, __file__, str(arguments.folder), "--bare", table.file])
        command = [sys.executable, "-m", "masklab", "prepare", *table.arguments, "--json"]
        ours = measure([*command, "--from", str(file), "--store", str(store)])
        found = json.loads(ours.output)
        print(
            f"{name} (synthetic), {sum(found['rows'].values()):,} x {len(found['columns']):,}: "
            f"masklab {ours}; bare pyarrow {bare}; {ours.seconds / bare.seconds:.2f} times as long",
            flush=True,
        )


if __name__ == "__main__":
    main()
