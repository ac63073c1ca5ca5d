"""Reading a stream ahead of the net that trains on it, also across the end of a pass."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from masklab.data.arrays import Arrays

DEPTH = 2  # blocks that lie ready


class Prefetcher:
    """The n-th pass that is asked for is the n-th that is read, so all workers stay in step."""

    def __init__(self, read_pass: Callable[[], Iterable[Arrays]]) -> None:
        self.waited = 0.0  # seconds in which a block was wanted and none was ready
        self._read_pass = read_pass
        self._ready: deque[Arrays | Exception | None] = deque()  # None ends a pass
        self._changed = threading.Condition()
        self._n_asked = self._n_ended = 0  # passes, on the taking side
        self._is_closed = False
        threading.Thread(target=self._read, daemon=True).start()

    def blocks(self) -> Iterator[Arrays]:
        """A new pass. What is left of an earlier one is dropped."""
        with self._changed:
            self._n_asked += 1
            self._changed.notify_all()
        while self._n_ended < self._n_asked:
            if (block := self._take()) is None:
                self._n_ended += 1
            elif self._n_ended == self._n_asked - 1:
                yield block

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._ready.clear()
            self._changed.notify_all()

    def _take(self) -> Arrays | None:
        started = time.perf_counter()
        with self._changed:
            self._changed.wait_for(lambda: self._ready)
            if isinstance(entry := self._ready[0], Exception):
                raise entry
            self._ready.popleft()
            self._changed.notify_all()
        self.waited += time.perf_counter() - started
        return entry

    def _read(self) -> None:
        n_begun = 0
        try:
            while not self._is_closed:
                n_begun += 1
                for block in self._read_pass():
                    self._put(block)
                    if self._is_closed or self._n_asked > n_begun:
                        break
                self._put(None)
        except Exception as error:
            self._put(error)

    def _put(self, entry: Arrays | Exception | None) -> None:
        def has_room() -> bool:
            n_ends = sum(ready is None for ready in self._ready)
            return self._is_closed or max(n_ends, len(self._ready) - n_ends) < DEPTH

        with self._changed:
            self._changed.wait_for(has_room)
            if not self._is_closed:
                self._ready.append(entry)
                self._changed.notify_all()
