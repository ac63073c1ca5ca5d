"""The preprocessed copy that training reads: made once, shared by all trials, safe to delete."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from masklab.config import digest
from masklab.data.arrays import Arrays, from_arrow, join, to_arrow
from masklab.data.encoding import fit, write_in_order, write_mixed
from masklab.data.pool import Pool
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Encoding
from masklab.data.text import load_text_model, with_text
from masklab.storage import Location

__all__ = ["Arrays", "Encoded", "encode", "from_arrow", "join", "to_arrow"]

ENCODING_VERSION = 2  # raise it when the same settings would give other arrays
PARTS = ("train", "val")
POOLED = "pooled"  # a further part, if rows lack a target: those and the training rows, without y
UNLABELLED = "train-unlabelled"  # a further part: the training rows alone, without y


@dataclass(frozen=True)
class Encoded:
    folder: Location

    def files(self, part: str) -> list[Location]:
        return (self.folder / part).files(".parquet")

    def read(self, part: str, max_rows: int | None = None) -> Arrays:
        """The first rows of "train" are a fair sample, as they are shuffled."""
        return join(map(from_arrow, self._tables(part, max_rows)))

    def labelled_part(self, n_rows: int) -> str:
        """Make a part of the first training rows, so that fewer labels are a subset of more."""
        return self._derive(f"train-{n_rows}", self._tables("train", n_rows))

    def unlabelled_part(self) -> str:
        tables = (table.drop_columns("y") for table in self._tables("train", None))
        return self._derive(UNLABELLED, tables)

    def _derive(self, part: str, tables: Iterator[pa.Table]) -> str:
        if not (commit := self.folder / part / "done").exists():
            for index, table in enumerate(tables):
                (self.folder / part / f"{index:05}.parquet").write_table(table)
            commit.write_bytes(b"")
        return part

    def _tables(self, part: str, n_left: int | None) -> Iterator[pa.Table]:
        for file in self.files(part):
            yield (table := file.read_table().slice(0, n_left))
            if n_left is not None and not (n_left := n_left - len(table)):
                return


def encode(dataset: PreparedDataset, encoding: Encoding, pool: Pool | None = None) -> Encoded:
    """Fit preprocessing and write the arrays, unless that was done before."""
    text_revision = load_text_model(encoding.text_model)[1] if encoding.text_model else None
    pooled = [POOLED] if dataset.rows["unlabelled"] else []
    # It is in the key, so that a folder that was committed without that part is not taken.
    key = digest([ENCODING_VERSION, dataset.split, encoding.model_dump(), text_revision, *pooled])
    store, folder = dataset.store, dataset.store / "cache" / dataset.info.fingerprint / key
    if (folder / "preprocessing.json").exists():
        return Encoded(folder)
    pool, train = pool or Pool(), dataset.files("train")
    preprocessor = fit(dataset, encoding, pool)
    if dataset.is_shuffled:
        write_in_order(preprocessor, train, folder / "train", pool)
    else:
        write_mixed(preprocessor, train, folder / "train", pool, store=store, with_target=True)
    write_in_order(preprocessor, dataset.files("val"), folder / "val", pool)
    if pooled:
        both = train + dataset.files("unlabelled")
        write_mixed(preprocessor, both, folder / POOLED, pool, store=store, with_target=False)
    if encoding.text_model:
        preprocessor = with_text(preprocessor, encoding.text_model)
    preprocessor.save(folder)  # last: this is the commit
    return Encoded(folder)
