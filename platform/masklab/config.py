"""Base classes for settings and stored documents, and the ids made from them."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from masklab.errors import ConfigError

Scaling = Literal["quantile", "standard", "none"]
Decay = Literal["constant", "cosine"]
Precision = Literal["auto", "fp32", "bf16"]


class Settings(BaseModel):
    """Flat, typed options. A misspelt key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(BaseModel):
    """A value kept in the store as JSON. Unknown keys are skipped, so fields can be added."""

    model_config = ConfigDict(frozen=True, extra="ignore")


def digest(value: Any) -> str:
    """16 hex digits that name a JSON value, whatever the order of its keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set KEY=VALUE` flags. Values stay text until a setting's type converts them."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (piece.strip() for piece in assignment.partition("="))
        if not (key and equals and value):
            raise ConfigError(f"--set {assignment!r} is not KEY=VALUE. Write it like lr=0.001.")
        settings[key] = None if value == "null" else value
    return settings


def seconds_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name)
    with suppress(ValueError):
        if 0 <= (seconds := float(text or default)) < math.inf:
            return seconds
    raise ConfigError(f"{name} is {text!r}. Set it to a number of seconds, such as {default:g}.")


def slug(text: str) -> str:
    """The nearest name that is safe in a path, a page and a spreadsheet cell."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-._")[:80].rstrip("-._") or "table"


def check_name(name: str, *, of: str) -> None:
    if name != slug(name):
        raise ConfigError(
            f"{name!r} cannot name a {of}: use up to 80 letters and digits, with '-', '_' or '.' "
            f"between them, such as {slug(name)!r}."
        )
