"""Text files: their encoding, and cutting them into blocks of whole rows."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from masklab.data.limits import MAX_ROW_BYTES, MIB, row_too_long
from masklab.data.sources.packing import Content
from masklab.data.sources.pieces import Spool
from masklab.errors import DataError

LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")
_WINDOWS = (MIB, 3 * MAX_ROW_BYTES)  # bytes to look through for a row's end: at first, and at most
_LEAST_LINES = 3
_MARKS = {  # UTF-32's start as UTF-16's do
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}

FindCut = Callable[[bytes], int | None]  # where in these bytes a row starts, past their first


@dataclass(frozen=True)
class Block:
    read: Callable[[], bytes]
    size: int
    is_first: bool


@dataclass(frozen=True)
class Text:
    content: Content
    encoding: str | None  # None is UTF-8, or else Windows-1252
    head: bytes  # whole lines
    n_bytes: int  # an estimate

    @classmethod
    def of(cls, content: Content, encoding: str | None) -> "Text":
        encoding = _known(encoding) if encoding else None
        wide = _wide_encoding(content.head(200)[0], encoding)
        if wide:
            content, encoding = content.as_utf8(wide), None
        for window in _WINDOWS:
            head, n_bytes = content.head(window)
            if b"\0" in head[:100_000]:
                raise DataError(
                    f"{content.file.label} holds a NUL byte, so it is not a table in a form that "
                    "masklab reads: CSV, TSV, Parquet, Arrow, xlsx or JSON Lines. Save it as one."
                )
            if n_bytes <= len(head):
                return cls(content, encoding, head, n_bytes)
            if max(head.count(b"\n"), head.count(b"\r")) >= _LEAST_LINES:
                end = max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1
                return cls(content, encoding, head[:end], n_bytes)
            if head.lstrip()[:1] == b"[":  # a JSON document needs no lines
                return cls(content, encoding, head, n_bytes)
        raise row_too_long(content.file.label)

    def n_lines(self) -> int:
        """An estimate."""
        n_seen = max(self.head.count(b"\n"), self.head.count(b"\r"), 1)
        return n_seen * self.n_bytes // max(1, len(self.head))

    def blocks(self, start: int, usual: int, find_cut: FindCut, spool: Spool) -> Iterator[Block]:
        """The bytes from `start` on, in blocks of a little over the `usual` size."""
        if self.content.is_plain and not spool.must_hold(self.content.file.location):
            return self._ranges(start, usual, find_cut)
        return self._held(start, usual, find_cut, spool)

    def _ranges(self, first: int, usual: int, find_cut: FindCut) -> Iterator[Block]:
        file, start = self.content.file, first
        while start < file.size:
            end = start + usual
            end += self._cut(partial(file.location.read_range, end), find_cut)
            size = min(end, file.size) - start
            yield Block(partial(file.location.read_range, start, size), size, start == first)
            start = end

    def _held(self, start: int, usual: int, find_cut: FindCut, spool: Spool) -> Iterator[Block]:
        waiting, is_first = bytearray(), True
        with self.content.open() as stream:

            def peek(offset: int, n_bytes: int) -> bytes:
                while len(waiting) < offset + n_bytes and not stream.has_ended:
                    waiting.extend(stream.read(4 * MIB))
                return bytes(memoryview(waiting)[offset : offset + n_bytes])

            peek(0, start)
            del waiting[:start]
            while peek(0, 1):
                end = usual + self._cut(partial(peek, usual), find_cut)
                block = peek(0, end)
                del waiting[:end]
                yield Block(spool.hold(block), len(block), is_first)
                is_first = False

    def _cut(self, peek: Callable[[int], bytes], find_cut: FindCut) -> int:
        for size in _WINDOWS:
            if (cut := find_cut(window := peek(size))) is not None:
                return cut
            if len(window) < size:  # the file ends here
                return len(window)
        if end := LINE_END.search(window):
            return end.end()  # reading the block will name the faulty row
        raise row_too_long(self.content.file.label)


def next_line(window: bytes) -> int | None:
    return end.end() if (end := LINE_END.search(window)) else None


def to_utf8(block: bytes, encoding: str | None, source: str) -> tuple[bytes, list[str]]:
    if encoding is None:
        if block.isascii() or _is_utf8(block):
            return block, []
        note = "The file is not UTF-8, so it is read as Windows-1252. --encoding names another."
        return block.decode("cp1252", errors="replace").encode(), [note]
    try:
        return block.decode(encoding).encode(), []
    except UnicodeError as error:
        raise DataError(f"{source} is not in {encoding}. Correct --encoding.") from error


def _is_utf8(block: bytes) -> bool:
    try:
        pa.array([block], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _known(encoding: str) -> str | None:
    try:
        b"a".decode(encoding, errors="replace")
    except (LookupError, ValueError):
        raise DataError(
            f"--encoding {encoding!r} is not known. Give one such as utf-8, cp1251 or shift_jis."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _wide_encoding(start: bytes, named: str | None) -> str | None:
    for marks, encoding in _MARKS.items():
        if start.startswith(marks):
            return encoding
    if named and named.startswith(("utf-16", "utf-32")) and named.endswith("e"):
        return named
    # Without a mark, Latin text in UTF-16 shows by every other byte being 0.
    for encoding, zeros, letters in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[zeros::2].count(0) > 0.4 * len(start) and 0 not in start[letters::2]:
            return encoding
    return None
