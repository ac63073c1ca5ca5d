"""Writing a model folder whole, and carrying one to another process."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from masklab.errors import StoreError, first_line, some
from masklab.runs.bundle import Manifest
from masklab.shipping.card import CARD, README
from masklab.storage import Location, check_folder

MANIFEST, ONNX = "manifest.json", "model.onnx"
SUFFIX = ".safetensors"  # of a model that is pretrained across tables
_DRAFT = ".masklab-draft-"

Packed = dict[str, bytes]  # a folder's files, by name


def names_in(folder: Location) -> list[str]:
    entries = folder.listing(deep=True)
    return [entry.path[len(folder.path) :].lstrip("/") for entry in entries if entry.is_file]


def is_pretrained_file(model: Location) -> bool:
    if model.is_local and Path(model.path).is_file():
        return True
    return model.name.endswith(SUFFIX) and not (model / MANIFEST).exists()


def check_model_folder(folder: Location) -> None:
    if folder.name.endswith(SUFFIX) and is_pretrained_file(folder):
        raise StoreError(
            f"{folder} is no model folder. If it is from pretrain, first run: "
            "masklab finetune FILE DATASET --out DIR"
        )
    if not (folder / MANIFEST).exists():
        state = "has no manifest.json" if folder.exists() else "does not exist"
        raise StoreError(
            f"{folder} is no model folder: it {state}. "
            "Make one with: masklab export METHOD DATASET --out DIR"
        )


def check_replaceable(folder: Location) -> list[str]:
    """The files of an earlier export. Any other file is the user's, so the folder is refused."""
    check_folder(folder, flag="--out")
    names, ours = [name for name in names_in(folder) if not name.startswith(_DRAFT)], set()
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
    """A draft to fill. Its files take the folder's place only if the block ends well."""
    old_names = sorted(check_replaceable(folder), key=lambda name: name != MANIFEST)
    # Files are moved into it, as the folder itself may be a mount, or where the user stands.
    is_new = not folder.exists()
    draft = Path(
        folder.path if folder.is_local else tempfile.gettempdir(), _DRAFT + uuid.uuid4().hex
    )
    try:
        yield Location(str(draft))
        for name in old_names:
            (folder / name).remove()
        if not folder.is_local:
            unpack(pack(Location(str(draft))), folder)
            return
        for name in sorted(names_in(Location(str(draft))), key=lambda name: name == MANIFEST):
            (target := Path(folder.path, name)).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {folder}: {first_line(error)}. Choose another.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            if is_new and folder.is_local:
                Path(folder.path).rmdir()  # only if it is still empty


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
