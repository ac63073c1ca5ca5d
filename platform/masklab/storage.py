"""Whole-file reads and writes, alike on a folder and on S3.

Arrow is imported where it is used, so that reading a folder's documents is quick to start.
"""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from masklab.config import Document
from masklab.errors import NewerFormat, StoreError, StoreOutage, first_line
from masklab.outages import may_pass, persist

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.fs as pafs

FORMAT = 1  # of everything stored; docs/store.md describes it

D = TypeVar("D", bound=Document)
T = TypeVar("T")


@cache
def _bucket(name: str) -> pafs.FileSystem:
    import pyarrow.fs as pafs

    return pafs.FileSystem.from_uri(f"s3://{name}")[0]


@dataclass(frozen=True)
class Location:
    """An absolute path or an s3:// address. It holds no connection, so it travels to workers."""

    uri: str
    # Seconds to wait for a store that is full or away. Whatever lies below inherits them.
    patience: float = field(default=0.0, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str | Path) -> Location:
        text = str(text).removeprefix("file://")
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise StoreError(f"{text} is neither a folder nor an s3:// address. Give one of those.")
        return cls(str(Path(text).expanduser().absolute()))

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.uri}/{name}", self.patience)

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith("s3://")

    @property
    def path(self) -> str:
        """The address within `filesystem`."""
        return self.uri.removeprefix("s3://")

    @property
    def filesystem(self) -> pafs.FileSystem:
        import pyarrow.fs as pafs

        return pafs.LocalFileSystem() if self.is_local else _bucket(self.path.partition("/")[0])

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    def with_patience(self, seconds: float) -> Location:
        return Location(self.uri, seconds)

    def _persist(self, verb: str, action: Callable[[], T], advice: str = "") -> T:
        failure = f"Cannot {verb} {self}"
        return persist(action, failure=failure, seconds=self.patience, advice=advice)

    def exists(self) -> bool:
        if self.is_local:
            return self._persist("reach", lambda: _exists(self.path))
        import pyarrow.fs as pafs

        found = self._persist("reach", lambda: self.filesystem.get_file_info(self.path))
        return bool(found.type != pafs.FileType.NotFound)

    def files(self, suffix: str) -> list[Location]:
        """The files directly in this folder with the given ending, by name."""
        names = self._names(of_files=True)
        return [self / name for name in names if name.endswith(suffix) and name[0] != "."]

    def folders(self) -> list[Location]:
        return [self / name for name in self._names(of_files=False)]

    def _names(self, *, of_files: bool) -> list[str]:
        if not self.is_local:
            return sorted(e.base_name for e in self.listing(deep=False) if e.is_file == of_files)

        def scan() -> list[os.DirEntry[str]]:
            with suppress(FileNotFoundError, NotADirectoryError):
                return list(os.scandir(self.path))
            return []

        return sorted(e.name for e in self._persist("list", scan) if e.is_file() == of_files)

    def listing(self, *, deep: bool) -> list[pafs.FileInfo]:
        import pyarrow.fs as pafs

        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=deep)
        return self._persist("list", lambda: list(self.filesystem.get_file_info(selector)))

    def remove(self) -> None:
        self._remove(os.unlink if self.is_local else self.filesystem.delete_file)

    def remove_folder(self) -> None:
        self._remove(shutil.rmtree if self.is_local else self.filesystem.delete_dir)

    def _remove(self, delete: Callable[[str], None]) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                delete(self.path)

        self._persist("remove", remove)

    def move_folder(self, to: Location) -> None:
        """Within one store, to a place that is free."""
        import pyarrow.fs as pafs

        try:
            if self.is_local:
                Path(to.path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.path, to.path)
                return
            selector = pafs.FileSelector(self.path, recursive=True)
            for file in self.filesystem.get_file_info(selector):
                if file.is_file:
                    self.filesystem.copy_file(file.path, to.path + file.path[len(self.path) :])
        except OSError as error:
            raise StoreError(f"Cannot write {to}: {first_line(error)}") from error
        self.remove_folder()

    def read_bytes(self) -> bytes:
        def download() -> bytes:
            with self.filesystem.open_input_file(self.path) as file:
                return bytes(file.read())

        return self._persist("read", Path(self.path).read_bytes if self.is_local else download)

    def read_range(self, start: int, size: int) -> bytes:
        """Fewer bytes, or none, at the file's end."""
        try:
            with self.filesystem.open_input_file(self.path) as file:
                size = min(size, file.size() - start)
                return bytes(file.read_at(size, start)) if size > 0 else b""
        except OSError as error:
            raise StoreError(f"Cannot read {self}: {first_line(error)}") from error

    def write_bytes(self, content: bytes, *, durable: bool = True) -> None:
        """A reader sees the whole file or none of it. If durable, it outlasts a power cut too."""

        def write() -> None:
            if self.is_local:
                _replace(Path(self.path), content, durable)
            else:
                with self.filesystem.open_output_stream(self.path, compression=None) as file:
                    file.write(content)

        self._persist("write", write, "Check its permissions and free space.")

    def read_table(self, columns: Sequence[str] | None = None) -> pa.Table:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            if columns is None:
                return pq.ParquetFile(pa.BufferReader(self.read_bytes())).read()
            with self.filesystem.open_input_file(self.path) as file:
                reader = pq.ParquetFile(file)
                # By position: by name, a column "a" would bring "a.b" with it.
                names = {name: index for index, name in enumerate(reader.schema_arrow.names)}
                return reader.reader.read_all([names[name] for name in columns])
        except (pa.ArrowException, OSError, KeyError) as error:
            raise StoreError(f"{self} is damaged. Restore it, or prepare it again.") from error

    def write_table(self, table: pa.Table) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        sink = pa.BufferOutputStream()
        # Without Arrow's schema, a dictionary of text is read back as plain text.
        is_plain = not any(map(pa.types.is_dictionary, table.schema.types))
        pq.write_table(
            table,
            sink,
            compression="zstd",
            store_schema=is_plain,
            write_statistics=False,  # nothing filters by them
            dictionary_pagesize_limit=2**15,  # so that a column of measurements gives up early
        )
        self.write_bytes(sink.getvalue().to_pybytes())

    def check_format(self, found: int) -> None:
        if found > FORMAT:
            raise NewerFormat(
                f"{self} has format {found}, and this masklab reads up to {FORMAT}. "
                "Upgrade masklab."
            )

    def read_document(self, kind: type[D]) -> D:
        try:
            fields = json.loads(self.read_bytes())
            self.check_format(fields["format"])
            return kind.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{self} is damaged. Restore it or delete it.") from error

    def read_if_whole(self, kind: type[D]) -> D | None:
        """None if it is absent or damaged. An outage or a newer format is neither."""
        try:
            return self.read_document(kind)
        except (StoreOutage, NewerFormat):
            raise
        except StoreError:
            return None

    def read_documents(self, kind: type[D]) -> tuple[list[D], list[str]]:
        """Every document in this folder, and a message for each one that cannot be read."""
        documents, faults = [], []
        for file in self.files(".json"):
            try:
                documents.append(file.read_document(kind))
            except StoreOutage:
                raise
            except StoreError as error:
                faults.append(str(error))
        return documents, faults

    def write_document(self, document: Document, *, durable: bool = True) -> None:
        fields = {"format": FORMAT, **document.model_dump(mode="json")}
        self.write_bytes(json.dumps(fields, indent=1).encode(), durable=durable)


def _exists(path: str) -> bool:
    """`os.path.exists` would take a network folder that is away for an empty one."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and may_pass(error):
            raise
        return False
    return True


def _replace(path: Path, content: bytes, durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_folder(folder: Location, *, flag: str) -> None:
    """Refuse a place that could never be written, before any work is done. Creates nothing."""
    if folder.is_local:
        path = Path(folder.path)
        nearest = next(parent for parent in (path, *path.parents) if os.path.exists(parent))
        if not nearest.is_dir():
            raise StoreError(f"{nearest} is a file. Give {flag} a folder.")
        return
    import pyarrow as pa

    bucket = Location(f"s3://{folder.path.partition('/')[0]}")
    try:
        found = bucket.exists()
    except (StoreError, pa.ArrowException) as error:
        cause = first_line(error.__cause__ or error)
        raise StoreError(
            f"Cannot reach {bucket}: {cause}. Check {flag} and your AWS credentials."
        ) from error
    if not found:
        raise StoreError(f"The bucket {bucket} does not exist. Create it, or change {flag}.")


def open_store(uri: str | None) -> Location:
    store = Location.parse(uri or os.environ.get("MASKLAB_STORE") or "~/masklab")
    check_folder(store, flag="--store")
    return store
