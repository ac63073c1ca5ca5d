"""Telling through the store that a process is still at work."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from masklab.config import Document
from masklab.errors import StoreError
from masklab.outages import say_waiting
from masklab.runs.spec import new_attempt
from masklab.storage import Location

SILENT_SECONDS = 300.0  # after which a process is taken for dead, however the clocks differ
SECONDS_PER_SIGN = 30.0


class Process(Document):
    host: str
    scope: str  # where its id means something: one boot of a machine, and one container
    pid: int
    born: float

    @classmethod
    def this(cls) -> "Process":
        own = psutil.Process()
        return cls(host=socket.gethostname(), scope=_scope(), pid=own.pid, born=_born(own))

    @property
    def is_alive(self) -> bool | None:
        """None if that cannot be seen from here."""
        if self.scope != _scope():
            return None
        try:
            found = psutil.Process(self.pid)
            return abs(_born(found) - self.born) < 2 and found.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return None

    def seems_alive(self, last_sign: float, *, within: float = SILENT_SECONDS) -> bool:
        return time.time() - last_sign < within if (known := self.is_alive) is None else known


def _born(process: psutil.Process) -> float:
    """Since the boot, so that setting the clock changes nothing."""
    return process.create_time() - psutil.boot_time()


@cache
def _scope() -> str:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


@contextmanager
def every(seconds: float, sign: Callable[[], None]) -> Iterator[None]:
    """Call `sign` from a thread while the block lasts. It goes on after the store has failed."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            try:
                sign()
            except StoreError as error:  # the workers that wait for it cannot tell the user
                say_waiting(str(error))

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(seconds)


class Use(Document):
    """A command that trains on a table, whose cache and checkpoints must therefore stay."""

    fingerprint: str
    process: Process
    time: float


@contextmanager
def using(store: Location, fingerprint: str) -> Iterator[None]:
    file = store.with_patience(0) / "active" / f"{new_attempt()}.json"

    def sign() -> None:
        use = Use(fingerprint=fingerprint, process=Process.this(), time=time.time())
        file.write_document(use, durable=False)

    sign()
    try:
        with every(SECONDS_PER_SIGN, sign):
            yield
    finally:
        with suppress(StoreError):
            file.remove()


def fingerprints_in_use(store: Location) -> set[str]:
    uses, _ = (store / "active").read_documents(Use)
    return {use.fingerprint for use in uses if use.process.seems_alive(use.time)}
