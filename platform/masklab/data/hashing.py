"""A 64-bit hash for each cell of a column. Arrow has no such kernel, and Python's is too slow."""

import hashlib

import numpy as np
import pyarrow as pa

_LONG_TEXT = 128  # bytes; longer cells are few, and go through hashlib
_MASKS = np.array([2 ** (8 * n_bytes) - 1 for n_bytes in range(9)], dtype=np.uint64)


def mix(words: np.ndarray) -> np.ndarray:
    """SplitMix64's step: every bit of a uint64 moves about half the bits of the result."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def hash_cells(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Of numbers or text, plain or as a dictionary. A gap gives 0. Stored ids depend on it."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        by_code = np.append(hash_cells(values.dictionary), np.uint64(0))
        return by_code[values.indices.fill_null(len(by_code) - 1).to_numpy()]
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        numbers = values.cast(pa.float64(), safe=False).fill_null(0.0).to_numpy()
        hashes = mix(numbers.view(np.uint64))
    else:
        hashes = _hash_text(values.cast(pa.large_string()))
    if values.null_count:
        hashes *= values.is_valid().to_numpy(zero_copy_only=False)
    return hashes


def _hash_text(text: pa.Array) -> np.ndarray:
    if not len(text):
        return np.empty(0, np.uint64)
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    content = (data[offsets[0] : offsets[-1]].to_pybytes() if data else b"") + bytes(8)
    word_at = np.ndarray(len(content) - 7, "<u8", content, strides=1)  # 8 bytes from each byte
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    hashes = mix(mix(lengths.astype(np.uint64)) ^ (word_at[starts] & _MASKS[lengths.clip(max=8)]))
    rows = np.flatnonzero((lengths > 8) & (lengths <= _LONG_TEXT))
    for done in range(8, _LONG_TEXT, 8):
        rows = rows[lengths[rows] > done]
        if not len(rows):
            break
        word = word_at[starts[rows] + done] & _MASKS[(lengths[rows] - done).clip(max=8)]
        hashes[rows] = mix(hashes[rows] ^ word)
    for row in np.flatnonzero(lengths > _LONG_TEXT):
        cell = content[starts[row] : starts[row] + lengths[row]]
        hashes[row] = int.from_bytes(hashlib.sha256(cell).digest()[:8])
    return hashes
