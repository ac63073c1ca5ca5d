"""From a file to batches: reading, splitting, sharding and preprocessing."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def moved(*names: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the names that it had in a release and `compat` has now."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(name)
        return getattr(import_module("masklab.data.compat"), name)

    return find
