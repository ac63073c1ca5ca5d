"""Waiting for a store that is full or away, so that a long job outlasts it."""

import errno
import logging
import math
import os
import time
from collections.abc import Callable
from typing import TypeVar

from masklab.config import seconds_from_environment
from masklab.errors import StoreError, StoreOutage, first_line

T = TypeVar("T")

PATIENCE = 900.0  # under the half hour after which DDP's other workers give up on one
LONGEST_PAUSE = 5.0
SECONDS_PER_WARNING = 60.0
_PASSING = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE),
    *(errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH),
}
_LASTING_ON_S3 = ("ACCESS_DENIED", "NO_SUCH_BUCKET", "INVALID_ACCESS_KEY", "SIGNATURE_DOES_NOT")

_warned = -math.inf


def patience() -> float:
    return seconds_from_environment("MASKLAB_STORE_PATIENCE", PATIENCE)


def may_pass(error: OSError) -> bool:
    # Arrow gives S3's errors no number.
    if error.errno is None and "AWS Error" in str(error):
        return not any(word in str(error) for word in _LASTING_ON_S3)
    return error.errno in _PASSING


def persist(action: Callable[[], T], *, failure: str, seconds: float, advice: str = "") -> T:
    """Try `action` for so many seconds. `failure` begins the message, as "Cannot read X"."""
    started, pause = time.monotonic(), 0.25
    while True:
        try:
            return action()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else first_line(error)
            message = f"{failure}: {cause.rstrip('.')}."
            if not (seconds and may_pass(error)):
                raise StoreError(f"{message} {advice}".strip()) from error
            if time.monotonic() - started > seconds:
                raise StoreOutage(
                    f"{message} It has been so for {seconds:.0f} s. Once the store is back and "
                    "has room, run the same command again: it continues."
                ) from error
        say_waiting(message)
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def say_waiting(message: str) -> None:
    global _warned
    if time.monotonic() - _warned > SECONDS_PER_WARNING:
        _warned = time.monotonic()
        logging.getLogger("masklab").warning("Waiting for the store. %s", message)
