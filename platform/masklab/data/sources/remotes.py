"""Where the freely downloadable datasets are, with their checksums."""

from masklab.data.sources import cifar, idx
from masklab.data.sources.download import Remote

MB = 1_000_000
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"


def _idx_files(folders: tuple[str, ...], md5s: tuple[str, ...]) -> tuple[Remote, ...]:
    return tuple(
        Remote(f"{file}.gz", tuple(f"{url}/{file}.gz" for url in folders), 30 * MB, f"md5:{md5}")
        for file, md5 in zip(idx.FILES, md5s, strict=True)
    )


def _uci_file(path: str, max_bytes: int, sha256: str, *other_urls: str) -> Remote:
    urls = (f"{_UCI}/{path}", *other_urls)
    return Remote(path.rpartition("/")[2], urls, max_bytes, f"sha256:{sha256}")


REMOTES: dict[str, tuple[Remote, ...]] = {
    "mnist": _idx_files(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist",
            "https://storage.googleapis.com/cvdf-datasets/mnist",
        ),
        (
            *("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
            *("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
        ),
    ),
    "fashion-mnist": _idx_files(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        ),
        (
            *("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
            *("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
        ),
    ),
    "cifar10": (
        Remote(
            "cifar-10-binary.tar.gz", (cifar.URL,), 180 * MB, "md5:c32a1d4ab5d03f1284b67883e8d87530"
        ),
    ),
    "covtype": (
        _uci_file(
            "covtype/covtype.data.gz",
            12 * MB,
            "614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771",
            "https://ndownloader.figshare.com/files/5976039",
        ),
    ),
    "obesity": (
        Remote(
            "abundance.zip",
            (
                "https://raw.githubusercontent.com/minoh0201/DeepMicro/"
                "8131bc74646cb247b55404d80fdbc7df5b3b7f0b/data/abundance.zip",
            ),
            100 * MB,
        ),
    ),
    "arrhythmia": (
        _uci_file(
            "arrhythmia/arrhythmia.data",
            MB,
            "a7f0f4ca289a4c58b5ed85a9adb793189acd38425828ce3dfbb70adb45f30169",
        ),
    ),
    "thyroid": (
        _uci_file(
            "thyroid-disease/ann-train.data",
            MB,
            "3da53a156bda36cb0c97e9f4b6b111c9226c54c4aa00230de5604b787c47e3a6",
        ),
        _uci_file(
            "thyroid-disease/ann-test.data",
            MB,
            "c649ea19416e78c7996cfaaa2a9e281cb597d4b075aaa68c494fc3e4ee3aa30b",
        ),
    ),
}
