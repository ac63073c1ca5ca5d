"""Writing a model folder whole, and carrying one to another process."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from masklab.errors import StoreError, first_line, some
from masklab.runs.bundle import Manifest
from masklab.shipping.card import CARD, README
from masklab.storage import Location, check_folder

MANIFEST, ONNX = "manifest.json", "model.onnx"

Packed = dict[str, bytes]  # a folder's files, by name


def names_in(folder: Location) -> list[str]:
    entries = folder.listing(deep=True)
    return [entry.path[len(folder.path) :].lstrip("/") for entry in entries if entry.is_file]


def check_model_folder(folder: Location) -> None:
    if not (folder / MANIFEST).exists():
        state = "has no manifest.json" if folder.exists() else "does not exist"
        raise StoreError(
            f"{folder} is no model folder: it {state}. "
            "Make one with: masklab export METHOD DATASET --out DIR"
        )


def check_replaceable(folder: Location) -> list[str]:
    """The files of an earlier export. Any other file is the user's, so the folder is refused."""
    check_folder(folder, flag="--out")
    names, ours = names_in(folder), set()
    if CARD in names and (manifest := (folder / MANIFEST).read_if_whole(Manifest)):
        ours = {*manifest.sha256, MANIFEST, CARD, README, ONNX}
    if others := [name for name in names if name not in ours]:
        raise StoreError(
            f"{folder} holds files that are no exported model's: {some(others, limit=3)}. "
            "Choose a new or empty folder."
        )
    return names


@contextmanager
def replacing(folder: Location) -> Iterator[Location]:
    """A draft to fill. It takes the folder's place only if the block ends well."""
    old_names = check_replaceable(folder)
    if not folder.is_local:
        with tempfile.TemporaryDirectory(prefix="masklab-") as draft:
            yield Location(draft)
            for name in sorted(old_names, key=lambda name: name != MANIFEST):
                (folder / name).remove()
            unpack(pack(Location(draft)), folder)
        return
    target = Path(folder.path).resolve()
    new, old = (target.with_name(f".{uuid.uuid4().hex}.tmp") for _ in range(2))
    try:
        yield Location(str(new))
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        except OSError as error:
            if old.exists():
                old.rename(target)
            raise StoreError(
                f"Cannot write {folder}: {first_line(error)}. Choose another."
            ) from error
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def pack(folder: Location, *, only_model: bool = False) -> Packed:
    """The manifest comes last, so that it commits a copy."""
    names = [name for name in names_in(folder) if name != MANIFEST]
    if only_model:
        own = (folder / MANIFEST).read_document(Manifest).sha256
        names = [name for name in names if name in own or name == CARD]
    return {name: (folder / name).read_bytes() for name in [*names, MANIFEST]}


def unpack(files: Packed, folder: Location) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content, durable=False)
