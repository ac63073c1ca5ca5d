"""Errors that are shown to the user as one message, without a traceback."""

import difflib
from collections.abc import Collection, Sequence

OUT_OF_MEMORY = "it ran out of memory. Choose a smaller model or batch, or a larger machine."
_ALLOCATOR_WORDS = ("can't allocate memory", "bad_alloc", "bad_malloc")  # torch's, and the trees'


class MaskLabError(Exception):
    """The user's input is wrong. The message names the cause and the fix."""

    exit_status = 2


class ConfigError(MaskLabError):
    """A method, setting, search space or resource request is wrong."""


class SettingsClash(ConfigError):
    """Each setting is valid, but not together with the others."""


class DataError(MaskLabError):
    """A table cannot be found, read or split."""


class StoreError(MaskLabError):
    """The store cannot be used, or holds a file that this version cannot read."""


class StoreOutage(StoreError):
    """The store stayed full or away for longer than a job would wait."""

    exit_status = 1


class NewerFormat(StoreError):
    """A later masklab wrote the file. Unlike a damaged one, it must not be replaced."""


class RunError(MaskLabError):
    """The input was sound, but training failed."""

    exit_status = 1


class Diverged(RunError):
    """The settings themselves fail, so another attempt would too."""


class Interruption(RunError):
    """A process or a node was lost, so another attempt may well succeed."""


class Replaced(RunError):
    """Another driver has taken over the sweep."""


class DataWarning(UserWarning):
    """Rows were scored, but they are unlike those that the model learned from."""


def is_out_of_memory(error: BaseException) -> bool:
    # By name, so that torch need not be imported.
    names = {kind.__name__ for kind in type(error).__mro__}
    is_typed = bool(names & {"MemoryError", "OutOfMemoryError"})
    return is_typed or any(words in str(error) for words in _ALLOCATOR_WORDS)


def suggest(name: str, known: Collection[str], *, limit: int = 30) -> str:
    """Point from a wrong name to the nearest known one, or else list them."""
    by_lower = {option.lower(): option for option in known}
    for spelling in (name, name.rpartition(".")[2]):
        if close := difflib.get_close_matches(spelling.lower(), by_lower, n=1):
            return f"Did you mean {by_lower[close[0]]!r}?"
    more = f" and {len(known) - limit} more" if len(known) > limit else ""
    return f"Choose from: {', '.join(list(known)[:limit])}{more}."


def listed(entries: Sequence[str], limit: int = 10) -> str:
    more = f" and {len(entries) - limit:,} more" if len(entries) > limit else ""
    return ", ".join(entries[:limit]) + more


def some(names: Sequence[str], *, limit: int = 10) -> str:
    return listed([repr(name) for name in names], limit)


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
