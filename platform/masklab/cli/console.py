"""Talking to the user: progress on standard error, the result on standard output."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

SECONDS_PER_LOG_LINE = 15  # stands in for a bar where there is no terminal

_status = Console(stderr=True, soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Users' names and values stay text: no markup, and no control codes for the terminal."""
    visible = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    return Text(visible, style=style)


def say(text: str, style: str = "") -> None:
    _status.print(_text(text, style))


def has_terminal() -> bool:
    return _status.is_terminal


def complain(text: str) -> None:
    say(text, "red")


def show(text: str = "", style: str = "") -> None:
    console = Console()
    console.print(_text(text, style), soft_wrap=not console.is_terminal)


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: Iterable[str] = ()
) -> None:
    """`figures` are the headings of the columns to align right."""
    table, right = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), set(figures)
    for heading in header:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def working() -> Iterator[None]:
    """Send whatever libraries print to standard error, so that standard output is the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done and a few words on the state."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[state]}", markup=False),
        console=_status,
        transient=True,
        disable=not _status.is_terminal,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = progress.add_task(title, total=None, state="")
    logged = time.monotonic()

    def update(share_done: float, state: str) -> None:
        nonlocal logged
        progress.update(task, total=1.0, completed=min(share_done, 0.999), state=state)
        if progress.disable and time.monotonic() - logged > SECONDS_PER_LOG_LINE:
            logged = time.monotonic()
            say(f"  {title}: {share_done:.0%}, {state}")

    progress.start()
    try:
        yield update
    finally:
        if not progress.disable:
            progress.stop()
