"""The built-in datasets: how each is found and read, and which splits it has."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from masklab.data.large import LargeDraft
from masklab.data.pool import OnProgress
from masklab.data.schema import TypedTable
from masklab.data.sources import criteo, tabred
from masklab.data.sources.adult import read_adult, read_income
from masklab.data.sources.cifar import CIFAR, read_cifar
from masklab.data.sources.copies import Copy, Layout, find_copy, locate_copy, read_copy
from masklab.data.sources.covtype import COVTYPE, read_covtype
from masklab.data.sources.download import check_downloads_on, download
from masklab.data.sources.idx import idx_layout, read_idx
from masklab.data.sources.obesity import N_FOLDS, OBESITY, read_obesity
from masklab.data.sources.outliers import ARRHYTHMIA, THYROID, read_arrhythmia, read_thyroid
from masklab.data.sources.published import Reading
from masklab.data.sources.remotes import REMOTES
from masklab.data.sources.toy import make_toy
from masklab.data.splits import DEFAULT_SPLIT, Split
from masklab.errors import DataError


def data_folder(source: str | None = None) -> Path:
    """Where to look: --from, else $MASKLAB_DATA, else ./data."""
    place = source or os.environ.get("MASKLAB_DATA") or "data"
    if "://" in place:
        raise DataError(f"A built-in dataset is read from this machine. Copy {place} here first.")
    return Path(os.path.expanduser(place)).absolute()


@dataclass(frozen=True, kw_only=True)
class BuiltIn:
    splits: tuple[str, ...] = (DEFAULT_SPLIT,)  # the first is the usual one

    def check_available(self) -> None:
        """Refuse, without reading any rows, a dataset that `read` would not find."""

    def read(
        self, source: str | None, split: str, on_progress: OnProgress | None
    ) -> Reading | LargeDraft:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Shipped(BuiltIn):
    make: Callable[[], tuple[TypedTable, Split]]

    def read(self, source: str | None, split: str, on_progress: OnProgress | None) -> Reading:
        table, only_split = self.make()
        return table, [only_split]


@dataclass(frozen=True, kw_only=True)
class Downloadable(BuiltIn):
    layout: Layout
    parse: Callable[[Copy], Reading]

    def check_available(self) -> None:
        name = self.layout.name
        if not find_copy(self.layout, data_folder(), is_shared=True):
            check_downloads_on(name, REMOTES[name], data_folder() / name)

    def read(self, source: str | None, split: str, on_progress: OnProgress | None) -> Reading:
        name, place = self.layout.name, data_folder(source)
        found = None if source else find_copy(self.layout, place, is_shared=True)
        if not (source or found):
            download(name, REMOTES[name], place / name, on_progress)
        found = found or locate_copy(self.layout, place)
        if on_progress:
            on_progress(0.0, f"reading {found.name}")
        return self.parse(read_copy(self.layout, found))


@dataclass(frozen=True, kw_only=True)
class Tabred(BuiltIn):
    name: str
    splits: tuple[str, ...] = tabred.SPLITS

    def check_available(self) -> None:
        tabred.locate(self.name, data_folder())

    def read(self, source: str | None, split: str, on_progress: OnProgress | None) -> Reading:
        found = tabred.locate(self.name, data_folder(source))
        table, chosen = tabred.read_tabred(self.name, found, split)
        return table, [chosen]


@dataclass(frozen=True, kw_only=True)
class Criteo(BuiltIn):
    def check_available(self) -> None:
        criteo.locate(data_folder(), is_named=False)

    def read(self, source: str | None, split: str, on_progress: OnProgress | None) -> LargeDraft:
        if source and not os.path.isdir(os.path.expanduser(source)):
            return criteo.open_criteo(source)
        return criteo.open_criteo(str(criteo.locate(data_folder(source), is_named=bool(source))))


REGISTRY: dict[str, BuiltIn] = {
    "adult": Shipped(make=read_adult),
    "toy": Shipped(make=make_toy),
    **{name: Tabred(name=name) for name in tabred.TABRED},
    "criteo": Criteo(),
    "mnist": Downloadable(layout=idx_layout("mnist", "MNIST"), parse=read_idx),
    "fashion-mnist": Downloadable(
        layout=idx_layout("fashion-mnist", "FashionMNIST"), parse=read_idx
    ),
    "cifar10": Downloadable(layout=CIFAR, parse=read_cifar),
    "covtype": Downloadable(layout=COVTYPE, parse=read_covtype),
    "income": Shipped(make=read_income),
    "obesity": Downloadable(
        splits=tuple(f"fold-{index}" for index in range(N_FOLDS)),
        layout=OBESITY,
        parse=read_obesity,
    ),
    "arrhythmia": Downloadable(layout=ARRHYTHMIA, parse=read_arrhythmia),
    "thyroid": Downloadable(layout=THYROID, parse=read_thyroid),
}
