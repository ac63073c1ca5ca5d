"""A file's bytes, out of whatever it is packed in. Nothing is ever unpacked to a member's path."""

import bz2
import codecs
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from masklab.data.limits import MIB, check_unpacked, check_whole
from masklab.data.sources.paths import File
from masklab.errors import DataError, first_line, suggest

_OPENERS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): lambda raw: gzip.GzipFile(fileobj=raw, mode="rb"),
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.BZ2File,
    (b"\xfd7zXZ\0",): lzma.LZMAFile,
    (b"\x28\xb5\x2f\xfd",): lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_FAULTS = (
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
    *(OSError, EOFError, RuntimeError, pa.ArrowException),
)


@dataclass(frozen=True)
class Content:
    """The bytes of one table."""

    file: File
    is_packed: bool = False
    archive: str | None = None  # "zip", "tar", or "workbook", which its own library unpacks
    member: str | None = None
    wide_encoding: str | None = None  # UTF-16 or UTF-32, which is read as UTF-8

    @classmethod
    def of(cls, file: File, member: str | None, *, usual: Collection[str] = ()) -> "Content":
        """Without a `member`, an archive's is its only file, or one that has a `usual` name."""
        content = cls(file)
        start = content.head(16)[0]
        if start.startswith(_ZIP):
            with content.open() as stream, zipfile.ZipFile(stream.raw) as archive:
                sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            if _WORKBOOK_PARTS & sizes.keys():
                check_unpacked(sum(sizes.values()), file.size, file.label)
                check_whole(sum(sizes.values()), file.label)
                return cls(file, archive="workbook")
            chosen = _choose(list(sizes), file.label, member, usual)
            check_unpacked(sizes[chosen], file.size, file.label)
            return cls(file, is_packed=True, archive="zip", member=chosen)
        content = cls(file, is_packed=any(map(start.startswith, _OPENERS)))
        if content.head(262)[0][257:] != b"ustar":
            return content
        with content.open() as stream, tarfile.open(fileobj=stream.source, mode="r|") as tar:
            names = []
            for entry in tar:
                check_unpacked(entry.offset_data + entry.size, file.size, file.label)
                if entry.isfile():
                    names.append(entry.name)
                    # Going on would unpack the rest.
                    if any(_is_named(entry.name, name) for name in (member, *usual)):
                        break
        return cls(
            file, is_packed=True, archive="tar", member=_choose(names, file.label, member, usual)
        )

    @property
    def is_plain(self) -> bool:
        """Whether any range of it can be read straight from the file."""
        return not (self.is_packed or self.wide_encoding)

    def as_utf8(self, wide_encoding: str) -> "Content":
        return replace(self, wide_encoding=wide_encoding)

    @contextmanager
    def open(self) -> Iterator["Stream"]:
        location = self.file.location
        try:
            with ExitStack() as stack:
                source = raw = stack.enter_context(
                    location.filesystem.open_input_file(location.path)
                )
                if self.archive == "zip":
                    archive = stack.enter_context(zipfile.ZipFile(raw))
                    source = archive.open(self.member or "")
                elif self.is_packed:
                    start = raw.read_at(16, 0)
                    raw.seek(0)
                    opener = next(
                        (o for magic, o in _OPENERS.items() if start.startswith(magic)), None
                    )
                    source = opener(raw) if opener else raw
                if self.archive == "tar":
                    tar = tarfile.open(fileobj=source, mode="r|")  # noqa: SIM115 (owns nothing)
                    source = tar.extractfile(next(e for e in tar if e.name == self.member))
                yield Stream(self, raw, source)
        except _FAULTS as error:
            verb, fix = ("read", "Check the file and your access to it")
            if self.is_packed or isinstance(error, zipfile.BadZipFile):
                verb, fix = ("unpack", "Download or pack it again, without a password")
            raise DataError(
                f"Cannot {verb} {self.file.label}: {first_line(error).rstrip('.')}. {fix}."
            ) from error

    def head(self, n_bytes: int) -> tuple[bytes, int]:
        """The first bytes, and an estimate of how many there are in all."""
        with self.open() as stream:
            start = stream.raw.tell()
            head = stream.read(n_bytes)
            if stream.has_ended:
                return head, len(head)
            return head, len(head) * self.file.size // max(1, stream.raw.tell() - start)

    def whole(self) -> bytes:
        blocks, n_bytes = [], 0
        check_whole(self.head(MIB)[1], self.file.label)
        with self.open() as stream:
            while not stream.has_ended:
                blocks.append(stream.read(64 * MIB))
                check_whole(n_bytes := n_bytes + len(blocks[-1]), self.file.label)
        return b"".join(blocks)


class Stream:
    def __init__(self, content: Content, raw: pa.NativeFile, source: Any) -> None:
        self.content, self.raw, self.source = content, raw, source
        self.has_ended, self._n_read = False, 0
        encoding = content.wide_encoding
        self._decoder = codecs.getincrementaldecoder(encoding)() if encoding else None

    def read(self, n_bytes: int) -> bytes:
        file, block = self.content.file, self.source.read(n_bytes)
        self.has_ended = len(block) < n_bytes
        self._n_read += len(block)
        if self.content.is_packed:
            check_unpacked(self._n_read, file.size, file.label)
        try:
            return self._decoder.decode(block, self.has_ended).encode() if self._decoder else block
        except UnicodeError as error:
            raise DataError(
                f"{file.label} starts as {self.content.wide_encoding} but does not stay so. "
                "Export it again, or name its encoding with --encoding."
            ) from error


def _is_named(entry: str, member: str | None) -> bool:
    return member in (entry, PurePosixPath(entry).name)


def _choose(entries: list[str], source: str, member: str | None, usual: Collection[str]) -> str:
    files = [
        entry
        for entry in entries
        if not entry.endswith("/") and not PurePosixPath(entry).name.startswith(".")
    ]
    if not files:
        raise DataError(f"{source} holds no file. Pack it again.")
    if known := [file for file in files if PurePosixPath(file).name in usual]:
        return known[0]
    if usual and len(files) > 1:
        raise DataError(f"{source} holds no {' or '.join(usual)}. Check the path.")
    fitting = [file for file in files if member is None or _is_named(file, member)]
    if len(fitting) != 1:
        raise DataError(f"Pick one file of {source} with --member. {suggest(member or '', files)}")
    return fitting[0]
