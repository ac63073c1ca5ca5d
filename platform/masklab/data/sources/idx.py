"""MNIST and Fashion-MNIST, whose IDX files have the same names and sizes."""

import math
import struct
import zlib
from dataclasses import replace

import numpy as np

from masklab.data.sources.copies import Copy, Layout
from masklab.data.sources.images import Images, image_table
from masklab.data.sources.published import Reading
from masklab.errors import DataError

N_IMAGES = (60_000, 10_000)
FILES = (
    *("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    *("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
)
# The CRC-32 of a file's first image or first ten labels, which no repacking or cutting changes.
OPENINGS = {
    **dict.fromkeys((0xDEDD88B0, 0x7EB3CD06, 0xC1E3D088), "mnist"),  # all but its training images
    **dict.fromkeys((0xF270BEB5, 0xC7F9E65C, 0x52830860, 0xD87120BE), "fashion-mnist"),
}


def _owner(file: str, content: bytes) -> str | None:
    return OPENINGS.get(zlib.crc32(content[16:800] if "images" in file else content[8:18]))


def idx_layout(name: str, torchvision_folder: str) -> Layout:
    return Layout(
        name=name,
        files=FILES,
        archives=(f"{name}.zip",),
        folders=(f"{torchvision_folder}/raw", torchvision_folder, "raw"),
        is_foreign=lambda file, opening: _owner(file, opening) not in (name, None),
    )


def read_idx(copy: Copy) -> Reading:
    name = copy.layout.name
    owners = {file: _owner(file, content) for file, content in copy.files.items()}
    for file, owner in owners.items():
        if owner not in (name, None):
            raise DataError(
                f"{file} in {copy.source} belongs to {owner}, not {name}: the two name their "
                f"files alike. Keep each in a folder of its own, or run: masklab prepare {owner} "
                f"--from {copy.source}"
            )
    table, splits = image_table(copy, _pair(copy, *FILES[:2]), _pair(copy, *FILES[2:]), N_IMAGES)
    if (name, FILES[0]) == ("mnist", next(iter(owners))):
        del owners[FILES[0]]  # its opening is not on record
    if strange := [file for file, owner in owners.items() if owner is None]:
        note = f"{strange[0]} does not begin as {name}'s does. Check that this copy is {name}."
        table = replace(table, notes=(*table.notes, note))
    return table, splits


def _pair(copy: Copy, images_file: str, labels_file: str) -> list[Images]:
    absent = [file for file in (images_file, labels_file) if file not in copy.files]
    if len(absent) == 2:
        return []
    if absent:
        raise copy.broken(f"{absent[0]} is absent")
    images, labels = _array(copy, images_file, (28, 28)), _array(copy, labels_file, ())
    if len(images) != len(labels):
        raise copy.broken(f"{images_file} has {len(images):,} images for {len(labels):,} labels")
    return [(images, labels.ravel())]


def _array(copy: Copy, file: str, shape: tuple[int, ...]) -> np.ndarray:
    """A row for each item. The header gives the type, the rank and each size, big-endian."""
    content, header = copy.files[file], struct.Struct(f">{2 + len(shape)}I")
    magic, n_items, *sizes = header.unpack(content[: header.size].ljust(header.size, b"\xff"))
    if (magic, *sizes) != (0x801 + len(shape), *shape):
        raise copy.broken(f"{file} is no IDX file of {'28 x 28 images' if shape else 'labels'}")
    if len(content) != (n_bytes := header.size + n_items * math.prod(shape)):
        raise copy.broken(f"{file} has {len(content):,} bytes, and its header says {n_bytes:,}")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(n_items, math.prod(shape))
