"""CIFAR-10's binary form. Its other form is pickled, and a pickle can run code."""

import numpy as np

from masklab.data.sources.copies import Copy, Layout
from masklab.data.sources.images import Images, image_table
from masklab.data.sources.published import Reading

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
N_IMAGES = (50_000, 10_000)
RECORD_BYTES = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes
TEST_FILE = "test_batch.bin"

CIFAR = Layout(
    name="cifar10",
    files=(*(f"data_batch_{number}.bin" for number in range(1, 6)), TEST_FILE),
    archives=("cifar-10-binary.tar.gz",),
    folders=("cifar-10-batches-bin",),
    advice="The Python form is never read, as a pickle can run code. Leave out --from to download "
    f"the binary form, or fetch it from {URL}",
)


def read_cifar(copy: Copy) -> Reading:
    train = [_batch(copy, file) for file in copy.files if file != TEST_FILE]
    test = [_batch(copy, file) for file in copy.files if file == TEST_FILE]
    return image_table(copy, train, test, N_IMAGES)


def _batch(copy: Copy, file: str) -> Images:
    content = copy.files[file]
    if content.startswith(b"\x80"):
        raise copy.broken(f"{file} is a pickle, which is never read; the binary form is at {URL}")
    if len(content) % RECORD_BYTES:
        raise copy.broken(f"{file} is not made of whole records of {RECORD_BYTES:,} bytes")
    records = np.frombuffer(content, np.uint8).reshape(-1, RECORD_BYTES)
    return records[:, 1:], records[:, 0]
