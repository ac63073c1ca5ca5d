"""Images as a table of permuted pixels (MET's appendix A.5)."""

import numpy as np

from masklab.data.sources.copies import Copy
from masklab.data.sources.published import (
    Reading,
    as_partial,
    check_labels,
    drawn_split,
    make_table,
    permuted,
    with_test_rows,
)

Images = tuple[np.ndarray, np.ndarray]  # pixels (B, C) and labels (B)


def image_table(
    copy: Copy, train: list[Images], test: list[Images], published: tuple[int, int]
) -> Reading:
    """`published` counts the training and test images of a whole copy."""
    n_train, n_test = (sum(len(labels) for _, labels in files) for files in (train, test))
    if not n_train + n_test:
        raise copy.broken("it has no images")
    labels = check_labels(copy, np.concatenate([y for _, y in train + test]), range(10))
    # Transposed a few rows at a time, which stays in the cache and is several times quicker.
    blocks = [x[at : at + 256].T for x, _ in train + test for at in range(0, len(x), 256)]
    pixels = np.empty((len(blocks[0]), len(labels)), dtype=np.uint8)
    np.concatenate(blocks, axis=1, out=pixels)
    columns = permuted({f"pixel_{index}": values for index, values in enumerate(pixels)})
    table = make_table(columns, "label", labels)
    if (n_train, n_test) != published:
        table = as_partial(
            table,
            f"this copy has {n_train:,} training and {n_test:,} test images, and a whole one "
            f"{published[0]:,} and {published[1]:,}",
        )
    if not (n_train and n_test):
        return table, [drawn_split(labels)]
    test_rows = np.arange(n_train, len(labels))
    return table, [with_test_rows(labels, test_rows, "the publisher's test images")]
