"""Search spaces, read from YAML and checked against their method before anything runs."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from masklab.config import Settings
from masklab.data.preprocessing import Encoding
from masklab.errors import ConfigError, SettingsClash, suggest
from masklab.experiments.yaml_files import MAX_FILE_BYTES as MAX_FILE_BYTES
from masklab.experiments.yaml_files import read_yaml
from masklab.experiments.yaml_files import shipped as shipped
from masklab.methods import METHODS
from masklab.methods.base import PRESET, Method

DEFAULT_TRIALS = 30
_SECTIONS = ("trials", "space", "start")
_FILE_SECTIONS = (*_SECTIONS, "cpu", "gpu", "datasets", "extends")


class Range(Settings):
    low: float
    high: float
    log: bool = False
    integer: bool = False  # decided by the setting's type

    @property
    def middle(self) -> float:
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return round(middle) if self.integer else middle


Dimension = Range | list[Any]
Point = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Space:
    trials: int
    fixed: Point
    dimensions: dict[str, Dimension]
    start: Point  # the first trial

    def first_points(self, n_trials: int) -> list[Point]:
        """What to try before sampling: the start, then the whole grid if the trials cover it."""
        if self.grid_size > n_trials:
            return [self.start]
        grid = (
            dict(zip(self.dimensions, values, strict=True))
            for values in itertools.product(*self.dimensions.values())
        )
        return [self.start, *(point for point in grid if point != self.start)]

    @property
    def middle(self) -> Point:
        return {
            key: each.middle if isinstance(each, Range) else each[len(each) // 2]
            for key, each in self.dimensions.items()
        }

    @property
    def grid_size(self) -> float:
        return math.prod(
            len(d) if isinstance(d, list) else math.inf for d in self.dimensions.values()
        )

    def encodings(self, method: type[Method[Any]], dataset: str) -> set[Encoding]:
        """What the start asks of preprocessing, and what each single choice would."""
        choices = [(k, d) for k, d in self.dimensions.items() if isinstance(d, list)]
        found = set()
        for change in [{}, *({key: value} for key, values in choices for value in values)]:
            with suppress(SettingsClash):
                point = self.fixed | self.start | change
                found.add(method.configure(point, dataset=dataset).encoding())
        return found

    def to_json(self) -> Point:
        dimensions = {
            k: d if isinstance(d, list) else d.model_dump() for k, d in self.dimensions.items()
        }
        return {"space": self.fixed | dimensions, "start": self.start}


def _own_space(method: type[Method[Any]]) -> Path:
    """A method from another package keeps NAME.yaml beside its module."""
    if method.name in METHODS:
        return shipped(method.name)
    path = Path(inspect.getfile(method)).with_name(f"{method.name}.yaml")
    if not path.is_file():
        raise ConfigError(f"{method.name} has no search space. Write {path}, or pass --space FILE.")
    return path


def load_space(
    method: type[Method[Any]],
    *,
    dataset: str,
    on_gpu: bool,
    file: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Space:
    """The method's shipped space, or `file`, with `settings` held fixed."""
    path = Path(file).expanduser() if file else _own_space(method)
    if file == "paper" and not path.is_file():
        path = shipped(f"paper/{method.name}")
        if not path.is_file():
            raise ConfigError(f"No paper's grid ships for {method.name}. Leave out --space.")
    source = str(path) if file else f"{method.name}'s search space"
    trials = DEFAULT_TRIALS
    entries: Point = {}
    start: Point = {}
    for layer in _layers(path, dataset, "gpu" if on_gpu else "cpu"):
        trials = layer.get("trials", trials)
        for section, merged in (("space", entries), ("start", start)):
            for key, value in _mapping(layer.get(section), f"{source}: {section}").items():
                merged[method.setting_name(str(key), source=source)] = value
    if type(trials) is not int or trials < 1:
        raise ConfigError(f"{source}: trials is {trials!r}. Make it a whole number above 0.")
    pinned = {method.setting_name(key, source="--set"): v for key, v in (settings or {}).items()}
    for key, value in pinned.items():
        _typed(method, key, value, "--set")
    entries |= pinned

    fixed, dimensions = {}, {}
    for key, entry in entries.items():
        if isinstance(entry, list | dict):
            dimensions[key] = _dimension(method, key, entry, source)
        else:
            fixed[key] = _typed(method, key, entry, source)
    base = _unchecked_defaults(method, dataset, fixed) | start
    first = {key: _nearest(method, key, base.get(key), d, source) for key, d in dimensions.items()}
    method.configure(fixed | first, dataset=dataset, source=source)
    return Space(trials=trials, fixed=fixed, dimensions=dimensions, start=first)


def _unchecked_defaults(method: type[Method[Any]], dataset: str, fixed: Point) -> Point:
    preset = method.presets.get(fixed.get(PRESET, dataset), {})
    return {**method.Config().model_dump(), **preset}


def _layers(path: Path, dataset: str, hardware: str) -> Iterator[Point]:
    """A file's sections that apply, the most general first."""
    document = _sections(
        read_yaml(path, kind="search space", flag="--space"), _FILE_SECTIONS, str(path)
    )
    if not document:
        raise ConfigError(f"{path} is empty. Give it a 'space:' with a line for each setting.")
    if parent := document.get("extends"):
        known = sorted(file.stem for file in shipped("any").parent.glob("*.yaml"))
        if parent not in known:
            raise ConfigError(f"{path}: no shipped space {parent!r}. {suggest(str(parent), known)}")
        yield from _layers(shipped(parent), dataset, hardware)
    yield document
    yield _sections(document.get(hardware), _SECTIONS, f"{path}: {hardware}")
    by_dataset = _mapping(document.get("datasets"), f"{path}: datasets")
    yield _sections(by_dataset.get(dataset), _SECTIONS, f"{path}: {dataset}")


def _mapping(value: Any, where: str) -> Point:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{where} must be lines of 'key: value', not a {type(value).__name__}.")
    return value or {}


def _sections(value: Any, known: tuple[str, ...], where: str) -> Point:
    sections = _mapping(value, where)
    for key in sections:
        if key not in known:
            raise ConfigError(
                f"{where} has no section {key!r}. {suggest(str(key), known)} "
                "Settings go under 'space:'."
            )
    return sections


def _typed(method: type[Method[Any]], key: str, value: Any, source: str) -> Any:
    """The value as its setting holds it: PyYAML reads 1e-4 as text, and --set gives only text."""
    if isinstance(value, list | dict):
        raise ConfigError(f"{source}: a value of {key} is itself a list or mapping. Make it plain.")
    try:
        config = method.configure({key: value}, source=source).config
    except SettingsClash:  # with another setting's default, which the space may change too
        return int(float(value)) if _is_integer(method, key) else value
    return value if key == PRESET else getattr(config, key)


def _is_integer(method: type[Method[Any]], key: str) -> bool:
    field = method.Config.model_fields.get(key)
    return field is not None and int in (field.annotation, *get_args(field.annotation))


def _dimension(method: type[Method[Any]], key: str, entry: Any, source: str) -> Dimension:
    if isinstance(entry, list):
        if not entry:
            raise ConfigError(f"{source}: {key} is an empty list. Give it at least one choice.")
        return list(dict.fromkeys(_typed(method, key, value, source) for value in entry))
    fault = ConfigError(
        f"{source}: {key} is no valid range. Write {{low: 0.001, high: 0.1, log: true}}, with "
        "low below high, and above 0 if log is true."
    )
    try:
        bounds = Range(**{str(name): value for name, value in entry.items()})
    except ValidationError as error:
        raise fault from error
    ends = [_typed(method, key, end, source) for end in (bounds.low, bounds.high)]
    if bounds.low >= bounds.high or (bounds.log and bounds.low <= 0) or isinstance(ends[0], bool):
        raise fault
    return bounds.model_copy(update={"integer": _is_integer(method, key)})


def _nearest(
    method: type[Method[Any]], key: str, wanted: Any, dimension: Dimension, source: str
) -> Any:
    """The wanted value if the dimension holds it, else one from its middle."""
    wanted = wanted if wanted is None else _typed(method, key, wanted, source)
    if isinstance(dimension, list):
        return wanted if wanted in dimension else dimension[(len(dimension) - 1) // 2]
    inside = isinstance(wanted, int | float) and dimension.low <= wanted <= dimension.high
    return wanted if inside else dimension.middle
