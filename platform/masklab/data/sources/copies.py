"""A user's copy of a published dataset: loose files, gzipped or not, or an archive of them."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from masklab.errors import DataError, first_line

MAX_FILE_BYTES = 200_000_000  # unpacked; the largest, covtype.data, is under half of this
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz")
_UNREADABLE = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
    RuntimeError,  # a zip with a password, or an unknown compression
)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a dataset's files are called."""

    name: str
    files: tuple[str, ...]
    is_one_file: bool = False  # then `files` are its other names, and --from may have any name
    archives: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # where its archive or other tools put the files
    # Whether a file's first bytes show it to be another dataset's, despite its name.
    is_foreign: Callable[[str, bytes], bool] = lambda file, opening: False
    advice: str = ""

    def file_named(self, name: str) -> str | None:
        return next((file for file in self.files if _plain(file) == _plain(name)), None)


def _plain(name: str) -> str:
    return name.lower().removesuffix(".gz").replace(".", "-")


@dataclass(frozen=True)
class Copy:
    layout: Layout
    source: Path
    files: dict[str, bytes]  # unpacked, by their names in the layout and in its order

    @property
    def first(self) -> bytes:
        return next(iter(self.files.values()))

    def broken(self, fault: str) -> DataError:
        return _broken(self.layout, self.source, fault)


def _broken(layout: Layout, source: Path, fault: str) -> DataError:
    return DataError(
        f"{source} is not a sound copy of {layout.name}: {fault}. Download it again, or pass "
        f"another copy to --from. To prepare a table of your own, name it my-{layout.name}."
    )


def find_copy(layout: Layout, place: Path, *, is_shared: bool) -> Path | None:
    """The folder or archive that holds the files. A shared place holds other datasets too."""
    own = place / layout.name
    nested = (parent / folder for parent in (own, place) for folder in layout.folders)
    try:
        for folder in (own, *nested, place):
            files = _loose_files(layout, folder)
            if files and not (is_shared and folder != own and _any_foreign(layout, files)):
                return folder
            for archive in layout.archives:
                if (folder / archive).is_file():
                    return folder / archive
    except OSError as error:
        raise DataError(f"Cannot look for {layout.name} in {place}: {error.strerror}.") from error
    return None


def _loose_files(layout: Layout, folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    return {file: p for p in paths if (file := layout.file_named(p.name)) and p.is_file()}


def _any_foreign(layout: Layout, files: dict[str, Path]) -> bool:
    for file, path in files.items():
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                if layout.is_foreign(file, stream.read(1024)):
                    return True
        except _UNREADABLE:
            continue  # reading it in full says what is wrong
    return False


def locate_copy(layout: Layout, source: Path) -> Path:
    """Where --from points. One of a dataset's several files stands for its folder."""
    if source.is_dir():
        if found := find_copy(layout, source, is_shared=False):
            return found
    elif not source.exists():
        raise DataError(f"--from: there is no file or folder {source}.")
    elif layout.is_one_file or _is_archive(source):
        return source
    elif layout.file_named(source.name):
        return source.parent
    raise _holds_none(layout, source)


def _is_archive(file: Path) -> bool:
    return file.name.lower().endswith(_ARCHIVE_ENDINGS)


def _holds_none(layout: Layout, source: Path) -> DataError:
    return DataError(
        f"{source} has none of {layout.name}'s files ({', '.join(layout.files)}). "
        f"{layout.advice or 'Check --from, or leave it out to download them.'}"
    )


def read_copy(layout: Layout, source: Path) -> Copy:
    found: dict[str, bytes] = {}
    try:
        for file, stream in _streams(layout, source):
            content = stream.read(MAX_FILE_BYTES + 1)
            if content.startswith(b"\x1f\x8b"):
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise _broken(layout, source, f"{file} is over {MAX_FILE_BYTES:,} bytes unpacked")
            if found.setdefault(file, content) != content:
                raise DataError(
                    f"{source} holds two different files named {file}. "
                    "Unpack it, and pass the dataset's folder to --from."
                )
    except _UNREADABLE as error:
        raise _broken(layout, source, f"it is unreadable ({first_line(error)})") from error
    if not found:
        raise _holds_none(layout, source)
    return Copy(layout, source, {file: found[file] for file in layout.files if file in found})


def _streams(layout: Layout, source: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Members are read into memory, so that no path in an archive is ever written to."""
    if source.is_dir() or not _is_archive(source):
        paths = _loose_files(layout, source) if source.is_dir() else {layout.files[0]: source}
        for name, path in paths.items():
            with path.open("rb") as stream:
                yield name, stream
    elif source.suffix.lower() == ".zip":
        with zipfile.ZipFile(source) as zipped:
            for entry in zipped.infolist():
                file = layout.file_named(PurePosixPath(entry.filename).name)
                if file and not entry.is_dir():
                    yield file, zipped.open(entry)
    else:
        with tarfile.open(source) as archive:
            for member in archive:
                file = layout.file_named(PurePosixPath(member.name).name)
                if file and member.isfile() and (content := archive.extractfile(member)):
                    yield file, content
            while archive.fileobj and archive.fileobj.read(1 << 20):
                pass  # gzip's checksum is at the very end
