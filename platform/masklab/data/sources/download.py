"""Fetching a dataset's files, so that all of them arrive whole or none does."""

import hashlib
import os
import re
import tempfile
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from masklab.data.pool import OnProgress
from masklab.errors import DataError

PAUSES = (0.0, 1.0, 3.0)  # seconds before each round of attempts
TIMEOUTS = (10.0, 30.0)  # seconds to connect, and of silence after that
CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Remote:
    file: str
    urls: tuple[str, ...]
    max_bytes: int
    checksum: str | None = None  # as "md5:..." or "sha256:..."


class _AttemptError(Exception):
    def __init__(self, reason: str, *, may_pass: bool = True) -> None:
        super().__init__(reason)
        self.may_pass = may_pass


def check_downloads_on(name: str, remotes: Sequence[Remote], folder: Path) -> None:
    if _mirror().lower() == "off":
        raise _by_hand(name, remotes, folder, "MASKLAB_MIRROR=off forbids downloading it")


def download(
    name: str, remotes: Sequence[Remote], folder: Path, on_progress: OnProgress | None = None
) -> None:
    """Fetch into `folder`. Half a download must not be found later and taken for a partial copy."""
    check_downloads_on(name, remotes, folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        parent = folder if folder.is_dir() else folder.parent
        with tempfile.TemporaryDirectory(prefix=f".{name}-download-", dir=parent) as scratch:
            staged = Path(scratch) / name
            staged.mkdir()
            for remote in remotes:
                _fetch(name, remote, staged / remote.file, on_progress)
            try:
                staged.rename(folder)
            except OSError:  # the folder holds other files, or another process was quicker
                for remote in remotes:
                    (staged / remote.file).replace(folder / remote.file)
    except _AttemptError as error:
        raise _by_hand(name, remotes, folder, f"downloading it failed: {error}") from error
    except OSError as error:
        raise DataError(
            f"Cannot download {name} into {folder}: {error.strerror}. "
            "Set MASKLAB_DATA to a folder that you can write to."
        ) from error


def _mirror() -> str:
    return os.environ.get("MASKLAB_MIRROR", "").strip().rstrip("/")


def _by_hand(name: str, remotes: Sequence[Remote], folder: Path, cause: str) -> DataError:
    lines = "".join(f"  {remote.urls[0]}\n" for remote in remotes)
    return DataError(
        f"{name} is not in {folder.parent}, and {cause}. Fetch:\n{lines}"
        f"and put {'them' if len(remotes) > 1 else 'it'} in {folder}. For a copy elsewhere, set "
        f"MASKLAB_DATA or run: masklab prepare {name} --from PATH"
    )


def _fetch(name: str, remote: Remote, file: Path, on_progress: OnProgress | None) -> None:
    urls = [f"{_mirror()}/{name}/{remote.file}"] if _mirror() else list(remote.urls)
    reasons = {}
    for pause in PAUSES:
        if urls:
            time.sleep(pause)
        for url in list(urls):
            try:
                _receive(url, remote, file, on_progress)
                _verify(remote, file)
                return
            except _AttemptError as error:
                reasons[re.sub(r"//[^/]*@", "//", url)] = error  # a password is never shown
                if not error.may_pass:
                    urls.remove(url)
    raise _AttemptError("; ".join(f"{url} {reason}" for url, reason in reasons.items()))


def _receive(url: str, remote: Remote, file: Path, on_progress: OnProgress | None) -> None:
    import requests
    from urllib3.exceptions import HTTPError, ReadTimeoutError

    too_large = _AttemptError(f"is over {remote.max_bytes:,} bytes", may_pass=False)
    headers = {"Accept-Encoding": "identity"}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUTS) as response:
            if (status := response.status_code) != 200:
                may_pass = status >= 500 or status in (408, 429)
                raise _AttemptError(f"answered with status {status}", may_pass=may_pass)
            stated = response.headers.get("Content-Length", "")
            n_bytes = int(stated) if stated.isdecimal() else 0
            if n_bytes > remote.max_bytes:
                raise too_large
            with file.open("wb") as out:
                # Undecoded, as some servers call a .gz file an encoding of its contents.
                for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                    out.write(chunk)
                    if out.tell() > remote.max_bytes:
                        raise too_large
                    if on_progress:
                        words = f"downloading {remote.file}, {out.tell() / 1e6:,.1f} MB"
                        on_progress(out.tell() / (n_bytes or remote.max_bytes), words)
                out.flush()
                os.fsync(out.fileno())
    except (requests.Timeout, ReadTimeoutError) as error:
        raise _AttemptError("timed out") from error
    except requests.exceptions.SSLError as error:
        raise _AttemptError("has no trusted, secure connection") from error
    except ValueError as error:
        raise _AttemptError("is no http(s) address (see MASKLAB_MIRROR)", may_pass=False) from error
    except requests.RequestException as error:
        raise _AttemptError("cannot be reached") from error
    except HTTPError as error:
        raise _AttemptError("broke off") from error


def _verify(remote: Remote, file: Path) -> None:
    if remote.checksum:
        algorithm, _, expected = remote.checksum.partition(":")
        with file.open("rb") as content:
            digest = hashlib.file_digest(
                content, lambda: hashlib.new(algorithm, usedforsecurity=False)
            )
        if digest.hexdigest() != expected:
            raise _AttemptError(f"does not match its {algorithm} checksum")
    elif file.suffix == ".zip" and not zipfile.is_zipfile(file):
        raise _AttemptError("is not a whole zip")
