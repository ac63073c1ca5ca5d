"""Who does the work on a large table, a piece at a time."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from masklab.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")

OnProgress = Callable[[float, str], None]  # the share done, and a few words on the state


class Pool:
    """This process. masklab.cluster has the pool that spreads the work with Ray Data."""

    sees_local_files = True

    def __init__(self) -> None:
        self.on_progress: OnProgress = lambda share, title: None

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str
    ) -> Iterator[Result]:
        """Results in the order of `items`. They, the function and the items must pickle."""
        self.on_progress(0.0, title)
        for n_done, result in enumerate(self._run(function, items), start=1):
            self.on_progress(n_done / len(items), title)
            yield result

    def _run(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return map(function, items)

    @contextmanager
    def scratch(self, store: Location) -> Iterator[Location]:
        """A folder that every worker sees, for as long as the block lasts."""
        folder = store / "scratch" / uuid.uuid4().hex
        try:
            yield folder
        finally:
            folder.remove_folder()
