"""Gut species abundances, from a file that has a column for each person."""

import numpy as np

from masklab.data.names import OBESITY_FOLDS
from masklab.data.sources.copies import Copy, Layout
from masklab.data.sources.published import (
    Reading,
    as_partial,
    make_table,
    permuted,
    read_numbers,
)
from masklab.data.splits import fold_splits

N_PEOPLE, N_SPECIES, N_FOLDS = 253, 465, OBESITY_FOLDS
TARGET, CLASSES = "disease", ("leaness", "obesity")  # as the file spells them

OBESITY = Layout(
    name="obesity",
    files=("abundance_Obesity.txt",),
    is_one_file=True,
    archives=("abundance.zip",),
    folders=("abundance",),
)


def read_obesity(copy: Copy) -> Reading:
    text = copy.first.decode("utf-8-sig", errors="replace")
    lines = [line.partition("\t")[::2] for line in text.splitlines()]
    labels = np.array(dict(lines).get(TARGET, "").split())
    if not len(labels) or not np.isin(labels, CLASSES).all():
        raise copy.broken(f"it has no line {TARGET!r} that holds only {' or '.join(CLASSES)}")
    # The other lines describe the person, and one of them, bmi, defines the label.
    species = [(name.rpartition("|")[2], cells) for name, cells in lines if name.startswith("k__")]
    if not species or len(dict(species)) != len(species):
        raise copy.broken("its species, the lines that start with k__, are absent or repeated")
    numbers = "\n".join(cells or "absent" for _, cells in species).encode()
    shares = read_numbers(copy, numbers, n_fields=len(labels))
    columns = permuted(dict(zip(dict(species), shares, strict=True)))
    table = make_table(columns, TARGET, labels, is_binary=True)
    if (len(labels), len(species)) != (N_PEOPLE, N_SPECIES):
        table = as_partial(
            table,
            f"this copy has {len(labels):,} people and {len(species):,} species, and a whole one "
            f"{N_PEOPLE} and {N_SPECIES}",
        )
    return table, fold_splits(labels == CLASSES[1], N_FOLDS, f"{N_FOLDS} stratified folds")
