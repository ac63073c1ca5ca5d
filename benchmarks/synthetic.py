"""Seeded synthetic tables with the shape of large published ones. They measure speed, not accuracy.

Usage: python benchmarks/synthetic.py criteo PATH [--share 0.1]
       python benchmarks/synthetic.py wide PATH [--rows N] [--numeric N] [--categorical N]
"""

import argparse
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

T = TypeVar("T")

CRITEO_ROWS = 45_840_617
MEASURED_ROWS = 10_000  # all figures but the cardinalities are of the real file's first rows
QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 1)
INTEGERS = (  # I1 to I13: gaps, and the values at QUANTILES
    (4481, (0, 0, 0, 1, 3, 8, 44, 99, 214)),
    (0, (-2, 0, 0, 3, 38, 192, 2214, 3582, 18522)),
    (2037, (0, 1, 2, 7, 21, 52, 303, 2831, 65535)),
    (1978, (0, 1, 2, 4, 10, 20, 44, 79, 280)),
    (494, (0, 12, 272, 2480, 10491, 32443, 312261, 760973, 1618112)),
    (2511, (0, 2, 9, 40, 129, 334, 1733, 3925, 12167)),
    (492, (0, 0, 0, 3, 10, 30, 190, 709, 1658)),
    (10, (0, 0, 2, 7, 20, 35, 48, 70, 682)),
    (492, (0, 2, 10, 41, 123, 308, 1228, 3171, 7335)),
    (4481, (0, 0, 0, 0, 1, 1, 3, 4, 6)),
    (492, (0, 0, 0, 1, 2, 5, 22, 52, 79)),
    (7735, (0, 0, 0, 0, 1, 2, 14, 39, 98)),
    (1978, (0, 1, 2, 5, 13, 27, 74, 223, 770)),
)
CATEGORIES = (  # C1 to C26: gaps, distinct values, rows of the commonest, cardinality at full size
    *((0, 175, 5005, 1460), (0, 386, 1235, 583), (357, 5520, 470, 10_131_227)),
    *((357, 4032, 730, 2_202_608), (0, 56, 6656, 305), (1332, 7, 4593, 24)),
    *((0, 3184, 105, 12_517), (0, 93, 5888, 633), (0, 3, 8871, 3), (0, 2986, 2757, 93_145)),
    *((0, 2084, 203, 5683), (357, 5283, 470, 8_351_593), (0, 1725, 221, 3194)),
    *((0, 24, 3629, 27), (0, 2035, 195, 14_992), (357, 4723, 470, 5_461_306), (0, 9, 4304, 10)),
    *((0, 1149, 510, 5652), (4496, 546, 3310, 2173), (4496, 3, 1990, 4)),
    *((357, 5036, 470, 7_046_547), (8182, 7, 956, 18), (0, 12, 4515, 15)),
    *((357, 2524, 755, 286_181), (4496, 39, 1807, 105), (4496, 1938, 454, 142_572)),
)
ROWS_PER_BLOCK = 16_384
CELLS_PER_BLOCK = 8_000_000
N_STEPS = 2**16  # of an integer column's quantile function

# Fields have a fixed width here. The zero bytes that pad them are taken out at the end.
_LINE = np.dtype(
    [
        ("label", "u1"),
        *((f"I{j}", "u8") for j in range(len(INTEGERS))),
        *(f for j in range(len(CATEGORIES)) for f in ((f"tab{j}", "u1"), (f"C{j}", "u8"))),
        ("end", "u1"),
    ]
)


def write_criteo(path: str | Path, share: float = 1.0, seed: int = 0) -> int:
    """The first `share` of a file in the layout of Criteo's train.txt. It returns the row count."""
    n_rows = max(1, round(share * CRITEO_ROWS))
    with _whole(path) as draft, draft.open("wb") as file:
        for text in _ahead(partial(_criteo_block, seed, n_rows), range(0, n_rows, ROWS_PER_BLOCK)):
            file.write(text.data)
    return n_rows


def _criteo_block(seed: int, n_rows: int, start: int) -> np.ndarray:
    random, size = np.random.default_rng([seed, start]), ROWS_PER_BLOCK
    lines, score = np.zeros(size, _LINE), np.full(size, -1.4)

    @cache
    def is_seen(n_gaps: int) -> np.ndarray:  # as in the real file, equal rates mean the same rows
        return random.random(size) >= n_gaps / MEASURED_ROWS

    for j, (n_gaps, knots) in enumerate(INTEGERS):
        steps = random.integers(0, N_STEPS, size)
        lines[f"I{j}"] = np.where(is_seen(n_gaps), _integer_fields(knots)[steps], _TAB)
        if j % 4 == 0:
            score += (-1) ** (j // 4) * is_seen(n_gaps) * (steps / N_STEPS - 0.5)
    for j, column in enumerate(CATEGORIES):
        n_gaps, n_levels = column[0], column[3]
        ranks = _draw_ranks(random.random(size), *column)
        # Draws alone would miss much of the tail, so each level is also planted once in the file.
        first, last = (
            min(row, CRITEO_ROWS) * n_levels // CRITEO_ROWS for row in (start, start + size)
        )
        spots = np.flatnonzero(is_seen(n_gaps)[: CRITEO_ROWS - start])
        ranks[random.choice(spots, last - first, replace=False)] = (
            n_levels - 1 - np.arange(first, last)
        )
        lines[f"tab{j}"] = ord("\t")
        lines[f"C{j}"] = _hex_names(ranks, j) * is_seen(n_gaps)
        if j % 6 == 1:
            score += 0.5 * is_seen(n_gaps) * (ranks % 2 - 0.5)
    lines["label"] = ord("0") + (random.logistic(size=size) < score)
    lines["end"] = ord("\n")
    text = lines[: n_rows - start].view(np.uint8)
    return text[text != 0]


def _words(texts: list[str], n_bytes: int) -> np.ndarray:
    return np.array(texts, dtype=f"S{n_bytes}").view(f"u{n_bytes}")


_TAB = _words(["\t"], 8)
_HEX = _words([f"{half:04x}" for half in range(2**16)], 4)


@cache
def _integer_fields(knots: tuple[int, ...]) -> np.ndarray:
    logs = np.interp(np.linspace(0, 1, N_STEPS), QUANTILES, np.log1p(np.subtract(knots, knots[0])))
    values = np.expm1(logs).round().astype(int) + knots[0]
    return _words([f"\t{value}" for value in values.tolist()], 8)


def _hex_names(ranks: np.ndarray, column: int) -> np.ndarray:
    """Each step can be undone, so no two ranks share a name."""
    words = (ranks + np.uint32((column + 1) << 24)) * np.uint32(0x9E3779B1)
    words ^= words >> 15
    words *= np.uint32(0x85EBCA6B)
    return _HEX.take(words.view(np.uint16)).view(np.uint64)


def _draw_ranks(
    uniform: np.ndarray, n_gaps: int, n_distinct: int, n_commonest: int, n_levels: int
) -> np.ndarray:
    """Rank 0 has the commonest value's share, and the others follow a power law."""
    head, power = _fit_ranks(n_gaps, n_distinct, n_commonest, n_levels)
    along = (uniform - head).clip(min=0) / (1 - head)
    ranks = (1 + along * (n_levels**power - 1)) ** (1 / power)
    return ranks.astype(np.uint32).clip(max=n_levels - 1) * (uniform >= head)


@cache
def _fit_ranks(
    n_gaps: int, n_distinct: int, n_commonest: int, n_levels: int
) -> tuple[float, float]:
    """Bisect for the power at which the first rows hold as many values as the real ones do."""
    n_planted = MEASURED_ROWS * n_levels / CRITEO_ROWS
    n_drawn = MEASURED_ROWS - n_gaps - n_planted
    edges = np.unique(np.geomspace(1, n_levels, 400).round())
    widths, low, high = np.diff(edges), -12.0, 1.0
    for _ in range(30):
        power = (low + high) / 2
        shares = np.diff(edges**power) / (n_levels**power - 1) / widths
        n_expected = 1 + n_planted - widths @ np.expm1(-shares * (n_drawn - n_commonest))
        low, high = (power, high) if n_expected < n_distinct - 0.1 else (low, power)
    return n_commonest / n_drawn, power


def write_wide(
    path: str | Path,
    n_rows: int = 381_664,
    n_numeric: int = 612,
    n_categorical: int = 84,
    seed: int = 0,
) -> int:
    """A table of HomeCredit's shape, as Parquet or CSV by the ending. It returns the row count."""
    size = max(1, CELLS_PER_BLOCK // (n_numeric + n_categorical))

    def block(start: int) -> pa.Table:
        random = np.random.default_rng([seed, start])
        return _wide_block(random, min(size, n_rows - start), n_numeric, n_categorical)

    schema = block(n_rows).schema
    with _whole(path) as draft:
        if Path(path).suffix.lower() in (".parquet", ".pq"):
            writer = pq.ParquetWriter(draft, schema)
        else:
            bare = pacsv.WriteOptions(quoting_style="none")
            writer = pacsv.CSVWriter(str(draft), schema, write_options=bare)
        with writer:
            for rows in _ahead(block, range(0, n_rows, size)):
                writer.write_table(rows)
    return n_rows


def _wide_block(
    random: np.random.Generator, n_rows: int, n_numeric: int, n_categorical: int
) -> pa.Table:
    columns, score = {}, np.full(n_rows, -3.9)
    thinness = random.uniform(0.4, 1.6, n_rows)  # some rows have far more gaps than others
    for j in range(n_numeric + n_categorical):
        is_gap = random.random(n_rows) < thinness * (j * 7 % 11) * 0.06
        normal = random.standard_normal(n_rows)
        if j < 5 or j == n_numeric:
            score += 0.45 * normal * ~is_gap
        if j >= n_numeric:
            n_levels = 2 + (j - n_numeric) ** 2 % 199
            levels = pa.array([f"level_{level}" for level in range(n_levels)])
            codes = (np.abs(normal + 1) * n_levels / 4).astype(np.int32).clip(max=n_levels - 1)
            columns[f"cat_{j - n_numeric}"] = levels.take(pa.array(codes, mask=is_gap))
        elif j % 3 == 0:
            columns[f"count_{j}"] = pa.array(np.exp(normal + j % 5).astype(np.int64), mask=is_gap)
        elif j % 3 == 1:
            columns[f"amount_{j}"] = pa.array(np.exp(normal + 5 + j % 5).round(2), mask=is_gap)
        else:
            columns[f"ratio_{j}"] = pa.array((normal + 3).round(6), mask=is_gap)
    return pa.table(columns | {"target": (random.logistic(size=n_rows) < score).astype(np.int8)})


def _ahead(make: Callable[[int], T], starts: range) -> Iterator[T]:
    """Blocks in order, made by two threads that never run far ahead of the writer."""
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[T]] = deque()
        for start in starts:
            waiting.append(pool.submit(make, start))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        yield from (block.result() for block in waiting)


@contextmanager
def _whole(path: str | Path) -> Iterator[Path]:
    """A file to write to, which takes the name only once it is complete."""
    draft = Path(path).with_name(f".{Path(path).name}.tmp")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    tables = parser.add_subparsers(dest="table", required=True)
    criteo = tables.add_parser("criteo", help="the layout of Criteo's train.txt")
    criteo.add_argument("--share", type=float, default=1.0, help="of its 45,840,617 rows")
    wide = tables.add_parser("wide", help="HomeCredit's shape, as .csv or .parquet")
    for flag, default in (("--rows", 381_664), ("--numeric", 612), ("--categorical", 84)):
        wide.add_argument(flag, type=int, default=default)
    for table in (criteo, wide):
        table.add_argument("path", type=Path)
        table.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.table == "criteo":
        if not 0 < given.share <= 1:
            parser.error("--share must be above 0 and at most 1")
        n_rows = write_criteo(given.path, given.share, given.seed)
    else:
        counts = (given.numeric, given.categorical)
        if given.rows < 1 or min(counts) < 0 or not sum(counts):
            parser.error("the table needs at least one row and one feature")
        n_rows = write_wide(given.path, given.rows, *counts, given.seed)
    print(f"Wrote {n_rows:,} synthetic rows to {given.path}.")


if __name__ == "__main__":
    main()
